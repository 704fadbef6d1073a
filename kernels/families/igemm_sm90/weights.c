/* Plans weights.hip: the weight gradient as a product; a tiling's layout; its cost; the tilings worth
 * pricing; and the launches. */
#include <limits.h>
#include <math.h>
#include <stdlib.h>

#include "kernels/common/slices.h"
#include "kernels/families/igemm_sm90/parts.h"
#include "kernels/families/igemm_sm90/restate.h"
#include "kernels/families/igemm_sm90/tiling.h"
#include "kernels/families/igemm_sm90/weights_params.h"
#include "kernels/families/igemm_sm90/window.h"

enum {
    RUN = 4,
    MAX_SPAN = 8,
    MAX_COLUMNS = 256,
    MAX_HALO = 64,
    GROUP_BYTES = 16,
    LEAST_SPARE_STEPS = 4,
    MOST_MERGED_ACCUMULATORS = 128
};
enum { USUAL_SLICES_BYTES = 20 << 20 };  /* a large tile for each multiprocessor */
enum { SLICES_SHARED_BYTES = 11 << 10 }; /* for two blocks of the next launch */

/* Those of a step were fitted to 11,700 timings on an H100: the blocks of a merging cluster have no operand
 * in common, and get much less from the cache. For the last two lines no measurement is on record. */
static const double l2_bytes_per_clock = 9300, merging_l2_bytes_per_clock = 5350;
static const double block_bytes_per_clock = 72, load_latency = 2200, straddling = 1.6;
static const double stored_per_clock = 10, merged_per_clock = 6, merge_latency = 270;
static const double wave_latency = 600, merging_wave_latency = 2400;

/* What does not depend on the tile. */
typedef struct {
    const problem_t *problem;
    problem_t restated; /* which that may be */
    const target_t *target;
    int rounds;     /* each takes the next images of the batch */
    tensor_t dy, x; /* as TMA reads them */
    const int64_t *dw;
    window_t dy_window, x_window;
    bool has_planes;
    int parts, span, x_pixels, plane_step_pixels;
    int64_t taps, channel_panels, panel_count, step_count;
    copies_t copies;
    double bytes;
} product_t;

/* What follows from it. */
typedef struct {
    int64_t channel_panels, panel_count, row_tiles, column_tiles;
    int64_t jobs, blocks, blocks_with_one_job, spare_steps;
    int x_channels, x_panels, x_panel_pitch, stage_pitch, stages;
} layout_t;

static int slice_count(const product_t *product, const tiling_t *tiling) {
    return product->rounds * tiling->splits / merged_splits(tiling);
}

/* The reductions are done by the pass that sums slices, even if there is only one. */
static bool has_slices(const product_t *product, const tiling_t *tiling) {
    return slice_count(product, tiling) > 1 || epilogue_has_reductions(product->problem);
}

static int thread_accumulators(const tiling_t *tiling) {
    return tiling->m_tiles * tiling->columns / 2;
}

static int x_panel_channels(const product_t *product, const tiling_t *tiling) {
    return product->span > 1                 ? tiling->columns / product->span
           : tiling->options & OPTION_NARROW ? PANEL_CHANNELS / 2
                                             : PANEL_CHANNELS;
}

static int panels_per_warpgroup(const product_t *product, const tiling_t *tiling) {
    return product->span > 1 ? 1 : (int)divide_up(tiling->columns, x_panel_channels(product, tiling));
}

static double storing_clocks(const tiling_t *tiling) {
    double accumulators = tile_rows(tiling) * tile_columns(tiling);
    return accumulators / stored_per_clock +
           (merged_splits(tiling) > 1 ? merge_latency + accumulators / merged_per_clock : 0);
}

static double multiplying_clocks(const tiling_t *tiling) {
    return STEP_PIXELS / 16.0 * tiling->m_tiles * tiling->warpgroups_down * tiling->warpgroups_across *
           wgmma_clocks(tiling->columns);
}

static bool add_halo(product_t *product) {
    int64_t span = product->dw[AXIS_W], reach = product->x_window.reach[ALONG_W];
    if (span < 2 || span > MAX_SPAN || reach > MAX_HALO || product->x_window.step[ALONG_W] > 1)
        return false;
    product->span = (int)span;
    product->x_pixels += (int)reach;
    /* dy's rows grow alike, by zeros. */
    window_add_halo(&product->x_window, &product->x);
    product->dy_window.grid[ALONG_W] = product->x_window.grid[ALONG_W];
    return true;
}

/* Three parts outgrow their operand. If the workspace cannot hold them, it takes half of the batch at a time.
 */
static void split_operands(product_t *product) {
    const problem_t *problem = product->problem;
    product->x = image_in_parts(&problem->tensors[SLOT_X], product->parts);
    product->dy = image_in_parts(&problem->tensors[SLOT_DY], product->parts);
    int64_t bytes = tensor_extent(&product->x) + tensor_extent(&product->dy),
            images = product->x.lengths[AXIS_N];
    if (images > 1 && problem->split_k == 0 && !workspace_is_modest(problem, bytes + USUAL_SLICES_BYTES, 1)) {
        product->rounds = 2;
        product->x.lengths[AXIS_N] = product->dy.lengths[AXIS_N] = divide_up(images, 2);
    }
}

/* This and layout_of are false for what the kernel cannot run. */
static bool product_of(const problem_t *problem, const target_t *target, int options, product_t *product) {
    *product = (product_t){.problem = &product->restated,
                           .restated = *problem,
                           .target = target,
                           .rounds = 1,
                           .parts = operand_parts(problem),
                           .span = 1,
                           .x_pixels = STEP_PIXELS};
    if (options & OPTION_SWAPPED && !swap_operands(&product->restated))
        return false;
    problem = product->problem;
    product->dy = readable_image(&problem->tensors[SLOT_DY], GROUP_BYTES);
    product->x = readable_image(&problem->tensors[SLOT_X], GROUP_BYTES);
    product->dw = problem->tensors[SLOT_DW].lengths;
    product->dy_window = window_of_pixels(&problem->tensors[SLOT_DY]);
    product->x_window = window_of_input(problem);
    if (product->parts > 1)
        split_operands(product);
    product->has_planes = multiplies_planes(problem);
    product->plane_step_pixels = PANEL_ROW_BYTES / dtype_size(product->x.type);
    if (product->has_planes)
        product->x = problem->tensors[SLOT_X], product->dy = problem->tensors[SLOT_DY];
    if ((options & OPTION_HALO && !add_halo(product)) || !window_fits(&product->x_window, &product->x) ||
        !window_fits(&product->dy_window, &product->dy))
        return false;
    product->taps = product->dw[AXIS_D] * product->dw[AXIS_H] * product->dw[AXIS_W];
    product->channel_panels = divide_up(product->dw[AXIS_C], PANEL_CHANNELS);
    product->panel_count = product->channel_panels * product->taps / product->span;
    product->step_count =
        product->has_planes
            ? product->x.lengths[AXIS_N] * divide_up(plane_pixels(&product->x), product->plane_step_pixels)
            : divide_up(window_points(&product->x_window, &product->x), STEP_PIXELS);

    count_copy(&product->copies, &problem->tensors[SLOT_DY], &product->dy, target);
    count_copy(&product->copies, &problem->tensors[SLOT_X], &product->x, target);
    double read = (double)product->step_count * STEP_PIXELS * 2 *
                  (double)(product->taps * product->dw[AXIS_G] * product->dw[AXIS_C]);
    product->bytes = fmin(read, (double)tensor_extent(&product->x)) + (double)tensor_extent(&product->dy);
    product->bytes *= (double)terms_of(product->parts) / product->parts; /* each term is a sweep of its own */
    return tensor_elements(&problem->tensors[SLOT_DW]) < INT_MAX;
}

/* Gives the blocks equal work, or nearly. A merging cluster uses up its ring, and so has one job. */
static bool share_jobs(const product_t *product, const tiling_t *tiling, layout_t *layout) {
    int64_t cluster = tiling->shares == SHARES_NOTHING ? 1 : 2, splits = full_splits(tiling);
    bool has_spare = splits < tiling->splits;
    layout->blocks_with_one_job = merged_splits(tiling) > 1 ? layout->jobs
                                  : has_spare               ? layout->jobs / tiling->splits * splits
                                                            : 0;
    layout->blocks = layout->blocks_with_one_job;
    layout->spare_steps = 0;
    int64_t left = (layout->jobs - layout->blocks) / cluster,
            seats = (product->target->processors - layout->blocks) / cluster;
    if (left == 0 || seats <= 0)
        return left == 0;
    int64_t rounds = divide_up(left, seats);
    layout->blocks += divide_up(left, rounds) * cluster;
    if (!has_spare)
        return true;
    int64_t lost_steps = (int64_t)((double)(rounds - 1) * storing_clocks(tiling) /
                                   (terms_of(product->parts) * multiplying_clocks(tiling)));
    layout->spare_steps = (product->step_count - splits * lost_steps) / (splits * rounds + 1);
    return layout->spare_steps >= LEAST_SPARE_STEPS;
}

static bool layout_of(const product_t *product, const tiling_t *tiling, layout_t *layout) {
    int warpgroup_panels = panels_per_warpgroup(product, tiling);
    layout->x_panels = tiling->warpgroups_across * warpgroup_panels;
    /* A warpgroup whose last panel is not full keeps within one tap. */
    layout->x_channels = x_panel_channels(product, tiling);
    layout->channel_panels = tiling->columns % layout->x_channels == 0
                                 ? divide_up(product->dw[AXIS_C], layout->x_channels)
                                 : divide_up(product->dw[AXIS_C], tiling->columns) * warpgroup_panels;
    layout->panel_count = product->panel_count / product->channel_panels * layout->channel_panels;
    layout->row_tiles = divide_up(product->dw[AXIS_N], tile_rows(tiling));
    layout->column_tiles = divide_up(layout->panel_count, layout->x_panels);
    layout->jobs = layout->row_tiles * layout->column_tiles * product->dw[AXIS_G] * tiling->splits;
    layout->x_panel_pitch = (int)round_up(2LL * product->x_pixels * layout->x_channels, SWIZZLE_PERIOD);
    layout->stage_pitch =
        tile_rows(tiling) / PANEL_CHANNELS * PANEL_BYTES + layout->x_panels * layout->x_panel_pitch;
    int spared = thread_accumulators(tiling) <= FEW_ACCUMULATORS && has_slices(product, tiling)
                     ? SLICES_SHARED_BYTES
                     : 0;
    layout->stages = (int)smaller_of(
        (product->target->shared_bytes - spared - BARRIER_BYTES) / layout->stage_pitch, MAX_STAGES);
    if (tiling->shares != SHARES_NOTHING) {
        int64_t *paired = tiling->shares == SHARES_ROWS ? &layout->column_tiles : &layout->row_tiles;
        if (*paired % 2 != 0)
            return false;
        *paired /= 2;
    }
    return layout->stages >= 3 && layout->jobs < INT_MAX / 2 && share_jobs(product, tiling, layout);
}

static void derive(const tiling_t *tiling, const problem_t *problem, const target_t *target,
                   product_t *product, layout_t *layout) {
    if (!product_of(problem, target, tiling->options, product) || !layout_of(product, tiling, layout))
        abort(); /* only tilings that pass both are offered */
}

/* Clusters of four or more leave some multiprocessors over: an H100 holds 120 of their blocks, not 132. */
static int64_t usable_processors(const target_t *target, int merged) {
    return merged > 2 ? larger_of(target->processors * 10 / 11, merged) : target->processors;
}

/* The bytes that one block asks of the L2 cache in a step. Rows that straddle its lines cost more. */
static double loaded_bytes(const product_t *product, const tiling_t *tiling, const layout_t *layout) {
    int64_t rows = product->dw[AXIS_N], channels = product->dw[AXIS_C];
    double dy = (double)smaller_of(tile_rows(tiling), rows) * STEP_PIXELS * 2;
    double x = (double)layout->x_panels * product->x_pixels * 2 * (double)channels /
               (double)divide_up(channels, layout->x_channels);
    if (rows > PANEL_CHANNELS && rows % PANEL_CHANNELS != 0)
        dy *= straddling;
    if (channels > PANEL_CHANNELS &&
        (channels % PANEL_CHANNELS != 0 ||
         (tiling->columns % PANEL_CHANNELS != 0 && !(tiling->options & OPTION_NARROW))))
        x *= straddling;
    return dy / (tiling->shares == SHARES_ROWS ? 2 : 1) + x / (tiling->shares == SHARES_COLUMNS ? 2 : 1);
}

static double step_clocks(const product_t *product, const tiling_t *tiling, const layout_t *layout,
                          double active) {
    double l2_rate = merged_splits(tiling) > 1 ? merging_l2_bytes_per_clock : l2_bytes_per_clock;
    double loading = fmax(loaded_bytes(product, tiling, layout) * active / l2_rate,
                          layout->stage_pitch / block_bytes_per_clock);
    /* Narrow panels leave shared memory little time for the stages that arrive. */
    if (layout->x_channels < PANEL_CHANNELS)
        loading = fmax(loading, multiplying_clocks(tiling) * (64 + tiling->columns) / (2 * tiling->columns) +
                                    layout->stage_pitch / product->target->shared_bytes_per_clock);
    return fmax(fmax(multiplying_clocks(tiling), loading), load_latency / (layout->stages - 1));
}

static double cost_of(const product_t *product, const tiling_t *tiling, const layout_t *layout) {
    int merged = merged_splits(tiling);
    double active = (double)smaller_of(layout->blocks, usable_processors(product->target, merged));
    double jobs = layout->spare_steps > 0 ? active : (double)layout->jobs, waves = ceil(jobs / active);
    double steps = terms_of(product->parts) *
                   ceil((double)(product->step_count - layout->spare_steps) / full_splits(tiling));
    double clocks = waves * (steps * step_clocks(product, tiling, layout, active) + storing_clocks(tiling)) +
                    (waves - 1) * (merged > 1 ? merging_wave_latency : wave_latency);
    /* A last wave that is not full leaves memory idle too. */
    double bytes = product->bytes * waves * active / jobs;
    return product->rounds *
               (product->copies.cost + launch_cost(tiling, clocks, active, bytes, product->target)) +
           (has_slices(product, tiling)
                ? slices_cost(product->problem, product->target, slice_count(product, tiling))
                : 0);
}

static void offer(const product_t *product, tiling_t tiling, int64_t splits, offers_t *offers) {
    layout_t layout;
    int merged = merged_splits(&tiling);
    if (splits > INT_MAX / 2 || splits % merged != 0)
        return;
    tiling.splits = (int)splits;
    if (!workspace_is_modest(product->problem, product->copies.bytes, slice_count(product, &tiling)))
        return;
    for (tiling.shares = SHARES_NOTHING; tiling.shares <= (merged > 1 ? SHARES_NOTHING : SHARES_COLUMNS);
         tiling.shares++)
        if (layout_of(product, &tiling, &layout))
            offers_add(offers, &tiling, cost_of(product, &tiling, &layout));
}

/* No more splits than a cluster adds up; and as many as fill half a wave, three quarters, one or two. */
static void offer_splits(const product_t *product, tiling_t tiling, offers_t *offers) {
    static const int quarter_waves[] = {2, 3, 4, 8};
    layout_t layout;
    if (!layout_of(product, &tiling, &layout))
        return;
    if (product->problem->split_k > 0) {
        offer(product, tiling, product->problem->split_k, offers);
        return;
    }
    int64_t merged = merged_splits(&tiling), previous = 0;
    for (int i = -1; i < 4; i++) {
        int64_t wanted =
            i < 0 ? merged
                  : usable_processors(product->target, (int)merged) * quarter_waves[i] / 4 / layout.jobs;
        int64_t splits = smaller_of(wanted, larger_of(product->step_count / 2, 1)) / merged * merged;
        if (splits > previous)
            offer(product, tiling, previous = splits, offers);
    }
    tiling.options |= OPTION_SPARE;
    if (merged == 1 && layout.jobs < product->target->processors)
        offer(product, tiling, product->target->processors / layout.jobs + 1, offers);
}

static void offer_merges(const product_t *product, const tiling_t *tiling, offers_t *offers) {
    static const int merges[] = {0, OPTION_MERGE_2, OPTION_MERGE_4, OPTION_MERGE_8};
    for (int i = 0; i < (thread_accumulators(tiling) > MOST_MERGED_ACCUMULATORS ? 1
                         : product->parts > 1                                   ? 2
                                                                                : 4);
         i++) {
        tiling_t merging = *tiling;
        merging.options |= merges[i];
        /* Each block of the cluster owns as many of a thread's runs. */
        if (thread_accumulators(tiling) / RUN % merged_splits(&merging) == 0)
            offer_splits(product, merging, offers);
    }
}

static void offer_warpgroups(const product_t *product, tiling_t tiling, offers_t *offers) {
    static const int warpgroups[][2] = {{1, 1}, {2, 1}, {1, 2}, {3, 1}, {1, 3}};
    int64_t warpgroup_panels = panels_per_warpgroup(product, &tiling);
    for (size_t i = 0; i < sizeof warpgroups / sizeof *warpgroups; i++) {
        tiling.warpgroups_down = warpgroups[i][0], tiling.warpgroups_across = warpgroups[i][1];
        int count = tiling.warpgroups_down * tiling.warpgroups_across, most_accumulators = count == 2   ? 192
                                                                                           : count == 3 ? 96
                                                                                                        : 64;
        if (count == 1 && product->span > 1 && product->span == product->taps)
            most_accumulators = MAX_COLUMNS / 2; /* a larger tile would leave few tiles, and many slices */
        if ((tiling.warpgroups_across - 1) * warpgroup_panels >= product->panel_count)
            continue;
        for (tiling.m_tiles = 1; tiling.m_tiles <= (tiling.warpgroups_down == 2 ? 2 : 1) &&
                                 thread_accumulators(&tiling) <= most_accumulators &&
                                 tile_rows(&tiling) < product->dw[AXIS_N] + PANEL_CHANNELS;
             tiling.m_tiles++)
            offer_merges(product, &tiling, offers);
    }
}

/* Panels of half the width are tried where they pad the channels less, or whole ones are too wide. */
static void offer_halos(const problem_t *problem, const target_t *target, tiling_t tiling, offers_t *offers) {
    product_t product;
    if (!product_of(problem, target, tiling.options, &product))
        return;
    tiling.columns = product.span * PANEL_CHANNELS;
    if (!(tiling.options & OPTION_SWAPPED) && tiling.columns <= MAX_COLUMNS)
        offer_warpgroups(&product, tiling, offers);
    tiling.columns /= 2;
    if (2 * tiling.columns > MAX_COLUMNS ||
        (product.dw[AXIS_C] < 2LL * PANEL_CHANNELS &&
         round_up(product.dw[AXIS_C], PANEL_CHANNELS / 2) % PANEL_CHANNELS != 0))
        offer_warpgroups(&product, tiling, offers);
}

void weights_offer(const problem_t *problem, const target_t *target, offers_t *offers) {
    product_t product;
    tiling_t tiling = {.row_bytes = 2 * STEP_PIXELS, .splits = 1};
    if (!product_of(problem, target, 0, &product))
        return;
    for (tiling.columns = 64; tiling.columns <= 256 && tiling.columns / PANEL_CHANNELS <= product.panel_count;
         tiling.columns += 64)
        offer_warpgroups(&product, tiling, offers);
    /* Tiles that divide a tap exactly need not fill their last panel. */
    int64_t channels = round_up(product.dw[AXIS_C], 32);
    for (tiling.columns = 32; tiling.columns < 256; tiling.columns += 64)
        if (channels == tiling.columns || (tiling.columns > 32 && channels % tiling.columns == 0))
            offer_warpgroups(&product, tiling, offers);
    tiling.options = OPTION_NARROW;
    for (tiling.columns = 96; tiling.columns <= 160 && tiling.columns <= channels && product.taps == 1 &&
                              !product.has_planes && product.parts == 1;
         tiling.columns += 64)
        offer_warpgroups(&product, tiling, offers);
    tiling.options = OPTION_HALO;
    offer_halos(problem, target, tiling, offers);
    tiling.options |= OPTION_SWAPPED;
    offer_halos(problem, target, tiling, offers);
}

double weights_cost(const tiling_t *tiling, const problem_t *problem, const target_t *target) {
    product_t product;
    layout_t layout;
    derive(tiling, problem, target, &product, &layout);
    return cost_of(&product, tiling, &layout);
}

static bool has_matrices(const product_t *product) {
    return !product->has_planes && product->parts == 1 && product->dw[AXIS_G] == 1 &&
           window_walk(&product->dy_window, &product->dy).rank == 2 &&
           window_walk(&product->x_window, &product->x).rank == 2;
}

static void fill_params(weights_params_t *params, const product_t *product, const tiling_t *tiling,
                        const layout_t *layout) {
    params->dy_walk = window_walk(&product->dy_window, &product->dy);
    params->x_walk = window_walk(&product->x_window, &product->x);
    /* Blocks that read the same part of the larger operand should be neighbours: it is worth up to 40%. */
    params->rows_are_inner = tensor_elements(&product->dy) / product->taps <= tensor_elements(&product->x);
    params->inner_tiles = make_divisor(params->rows_are_inner ? layout->row_tiles : layout->column_tiles);
    params->outer_tiles = make_divisor(params->rows_are_inner ? layout->column_tiles : layout->row_tiles);
    params->groups = make_divisor(product->dw[AXIS_G]);
    params->splits = full_splits(tiling);
    params->spare_steps = (int)layout->spare_steps;
    params->least_steps = (int)((product->step_count - layout->spare_steps) / params->splits);
    params->longer_splits = (int)((product->step_count - layout->spare_steps) % params->splits);
    params->jobs = (int)layout->jobs;
    params->blocks_with_one_job = (int)layout->blocks_with_one_job;
    params->plane_steps = make_divisor(divide_up(plane_pixels(&product->x), product->plane_step_pixels));
    params->plane_step_pixels = product->plane_step_pixels;
    params->shares = tiling->shares;
    params->channel_panels = make_divisor(layout->channel_panels);
    for (int axis = 0; axis < SPATIAL_AXES; axis++) {
        params->taps[axis] = make_divisor(product->dw[AXIS_D + axis] / (axis == ALONG_W ? product->span : 1));
        params->dilation[axis] = (int)product->problem->dilation[axis];
    }
    params->panel_count = (int)layout->panel_count;
    params->rows = (int)product->dw[AXIS_N];
    params->channels = (int)product->dw[AXIS_C];
    params->group_rows = (int)product->dy.strides[AXIS_G];
    params->group_channels = (int)product->x.strides[AXIS_G];
    params->x_panel_pitch = layout->x_panel_pitch;
    params->x_panel_bytes = product->x_pixels * 2 * layout->x_channels;
    params->stage_pitch = layout->stage_pitch;
    params->stages = make_divisor(layout->stages);
}

/* Leaves the round's images in `slot`, as TMA reads them. A pass fills up a short round with zeros. */
static void place_round(recipe_t *recipe, const product_t *product, int round, slot_t slot, place_t place) {
    const tensor_t *readable = slot == SLOT_X ? &product->x : &product->dy;
    problem_t problem = *product->problem;
    tensor_t *operand = &problem.tensors[slot];
    int64_t first = round * readable->lengths[AXIS_N];
    operand->lengths[AXIS_N] = smaller_of(operand->lengths[AXIS_N] - first, readable->lengths[AXIS_N]);
    recipe->places[slot] = place_plus(place, first * operand->strides[AXIS_N] * dtype_size(operand->type));
    operand_place(recipe, product->target, &problem, slot, readable);
}

static void plan_product(recipe_t *recipe, const product_t *product, const tiling_t *tiling,
                         const layout_t *layout, const epilogue_t *epilogue, int64_t slice_stride) {
    place_t dy = recipe->places[SLOT_DY], x = recipe->places[SLOT_X];
    launch_t *launch =
        tiling_launch(recipe, tiling, product->parts, "kernels/families/igemm_sm90/weights.hip",
                      "convolve_weights", sizeof(weights_params_t));
    weights_params_t *params = launch->params;
    print_wgmma(launch, tiling->columns, product->dy.type, product->x.type, !product->has_planes,
                !product->has_planes);
    launch_define(launch, "CKD_HAS_PLANES", product->has_planes);
    launch_define(launch, "CKD_IS_SWAPPED", (tiling->options & OPTION_SWAPPED) != 0);
    launch_define(launch, "CKD_SPAN", product->span);
    launch_define(launch, "CKD_X_CHANNELS", layout->x_channels);
    launch_define(launch, "CKD_IS_PERSISTENT", layout->jobs > layout->blocks || layout->spare_steps > 0);
    launch_define(launch, "CKD_MERGED", merged_splits(tiling));
    params->policy = cache_policy(tiling->options & OPTION_EVICT_FIRST);
    launch_define(launch, "CKD_WHOLE_RUNS", has_slices(product, tiling) || product->dw[AXIS_C] % RUN == 0);
    fill_params(params, product, tiling, layout);
    launch_define(launch, "CKD_IS_MATRIX", has_matrices(product));
    params->slice_stride = slice_stride;
    epilogue_plan(launch, &params->epilogue, epilogue);
    launch->threads = (tiling->warpgroups_down * tiling->warpgroups_across + 1) * WARPGROUP_THREADS;
    launch->grid[0] = layout->blocks;
    launch->shared_bytes = layout->stages * layout->stage_pitch + BARRIER_BYTES;

    tensor_map_t map = product->has_planes
                           ? planes_map(&product->dy, PANEL_CHANNELS)
                           : window_map(&product->dy_window, &product->dy, PANEL_ROW_BYTES, STEP_PIXELS);
    launch_bind_map(launch, &params->dy, dy, &map);
    map = product->has_planes
              ? planes_map(&product->x, PANEL_CHANNELS)
              : window_map(&product->x_window, &product->x, 2 * layout->x_channels, product->x_pixels);
    launch_bind_map(launch, &params->x, x, &map);
    if (tiling->options & OPTION_PREFETCH) {
        bind_head(launch, &params->heads[0], dy, &product->dy);
        bind_head(launch, &params->heads[1], x, &product->x);
    }
}

void weights_plan(const tiling_t *tiling, const problem_t *problem, const target_t *target,
                  recipe_t *recipe) {
    product_t product;
    layout_t layout;
    derive(tiling, problem, target, &product, &layout);
    bool is_swapped = tiling->options & OPTION_SWAPPED;
    place_t dy = recipe->places[is_swapped ? SLOT_X : SLOT_DY],
            x = recipe->places[is_swapped ? SLOT_DY : SLOT_X];
    slices_t slices = {0};
    epilogue_t epilogue = epilogue_of(product.problem, recipe);
    if (has_slices(&product, tiling)) {
        slices = slices_reserve(recipe, product.problem, slice_count(&product, tiling));
        epilogue = slices_epilogue(&slices);
    }
    int64_t kept_bytes = recipe->workspace_bytes;
    for (int round = 0; round < product.rounds; round++) {
        recipe->workspace_bytes = kept_bytes;
        place_round(recipe, &product, round, SLOT_DY, dy);
        place_round(recipe, &product, round, SLOT_X, x);
        plan_product(recipe, &product, tiling, &layout, &epilogue, slices.stride);
        epilogue.result.place.offset +=
            slices.count / product.rounds * slices.stride * (int64_t)sizeof(float);
    }
    if (has_slices(&product, tiling))
        slices_finish(recipe, product.problem, target, &slices);
}
