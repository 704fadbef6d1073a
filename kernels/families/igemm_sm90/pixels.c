/* Plans pixels.hip: a forward or backward-data problem as a product; a tiling's layout; its cost; the tilings
 * worth pricing; and the launches. */
#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/common/repack.h"
#include "kernels/common/slices.h"
#include "kernels/families/igemm_sm90/parts.h"
#include "kernels/families/igemm_sm90/phases.h"
#include "kernels/families/igemm_sm90/restate.h"
#include "kernels/families/igemm_sm90/tiling.h"

enum { MAX_BOX_PIXELS = 256, LEAST_GROUP_BYTES = 32, LONG_SPAN = 5, RUN = 8, SMALL_FILTER_BYTES = 1 << 20 };

/* What does not depend on the tile. */
typedef struct {
    const problem_t *problem;
    problem_t restated; /* which that may be */
    const target_t *target;
    slot_t image_slot;
    tensor_t image, filter; /* as TMA reads them */
    const tensor_t *result;
    bool has_planes, transposes_filter;
    int filter_axis;
    phases_t phases;
    int parts, span, phase_count;
    int64_t groups, points, depth_bytes;
    int64_t taps, most_taps; /* of all phases, and of the longest; once for each term */
    int store, extra_count;
    bool pairs_rows; /* see pixels.hip */
    slot_t residual; /* a D tensor that differs from pixel to pixel; or SLOT_COUNT */
    copies_t copies;
    double bytes;
} product_t;

/* What follows from it. */
typedef struct {
    int store, chunk, buffers;
    int64_t channel_tiles, pixel_tiles, depth_steps, work_count, units;
    int inner_phases, cluster;
    int image_boxes, box_pixels, image_bytes, filter_bytes, staging_bytes, positions_bytes;
    int stages, filter_slots;
} layout_t;

static bool has_residual(const product_t *product) {
    return product->residual != SLOT_COUNT;
}

static bool has_whole_runs(const tensor_t *tensor) {
    int run = MAX_ALIGNMENT / dtype_size(tensor->type);
    return tensor_vector_width(tensor, AXIS_C) == run && tensor->lengths[AXIS_C] % run == 0;
}

/* Whether one of the grid's points j, j + 1, j + 8 and j + 9 is always a real pixel, to be a thread's pivot.
 */
static bool gaps_are_short(const product_t *product) {
    const int64_t *lengths = product->result->lengths + AXIS_D, *grid = product->phases.window.grid;
    int64_t gap = 0;
    for (int axis = 0; axis < SPATIAL_AXES; axis++) {
        int64_t phases = product->phases.axes[axis].phase_count.value;
        gap = grid[axis] - lengths[axis] / phases;
        if (gap > 0 && axis != ALONG_W)
            return false;
    }
    int64_t real = grid[ALONG_W] - gap;
    return gap == 0 || (gap == 1 && real > 0) || (gap <= 8 && real >= 8);
}

/* Chooses how tiles leave. */
static void choose_store(product_t *product) {
    const problem_t *problem = product->problem;
    const tensor_t *result = product->result;
    int size = dtype_size(result->type);
    bool is_unaligned = size == 2 && result->strides[AXIS_C] == 1 && !has_whole_runs(result) &&
                        (tensor_vector_width(result, AXIS_C) == 1 || result->lengths[AXIS_C] % 2 == 0);
    bool in_registers = size <= 2 && (has_whole_runs(result) || is_unaligned) &&
                        (!problem->centred || gaps_are_short(product));
    bool gapless = !is_unaligned && product->phase_count == 1 && pixels_are_rows(result) &&
                   memcmp(product->phases.window.grid, result->lengths + AXIS_D,
                          sizeof product->phases.window.grid) == 0;
    product->pairs_rows = size == 1 && product->parts == 1 && !product->transposes_filter &&
                          can_pair_rows(&product->filter, product->filter_axis);
    bool staged_in_order = size == 2 || product->pairs_rows;
    product->residual = SLOT_COUNT;
    for (slot_t slot = SLOT_D0; slot <= SLOT_D7; slot++) {
        const tensor_t *d = &problem->tensors[slot];
        if (tensor_is_per_channel(d))
            continue;
        in_registers &= !has_residual(product) && !is_unaligned && staged_in_order &&
                        dtype_size(d->type) == size && has_whole_runs(d);
        gapless &= pixels_are_rows(d) && has_aligned_rows(d, AXIS_C);
        product->residual = slot;
    }
    if (in_registers)
        product->store = gapless && staged_in_order ? STORE_TMA : STORE_PACKED;
    else
        product->store =
            result->strides[AXIS_C] > 1 && !epilogue_has_sums(problem) ? STORE_ACC_CHANNELS_FIRST : STORE_ACC;
}

/* This and layout_of are false for what the kernel cannot run. */
static bool product_of(const problem_t *problem, const target_t *target, int options, product_t *product) {
    bool forward = problem->op == OP_FWD;
    *product = (product_t){.problem = problem,
                           .target = target,
                           .image_slot = forward ? SLOT_X : SLOT_DY,
                           .result = &problem->tensors[result_slot(problem->op)],
                           .parts = operand_parts(problem),
                           .groups = problem->tensors[SLOT_W].lengths[AXIS_G],
                           .has_planes = options & OPTION_PLANES,
                           .span = 1};
    if (options & (OPTION_PLANES | OPTION_COPIED)) {
        product->restated = *problem;
        if (!(product->has_planes ? flatten_planes : put_channels_last)(&product->restated))
            return false;
        if (options & OPTION_COPIED)
            count_copy(&product->copies, product->result, &product->restated.tensors[SLOT_DX], target);
        product->problem = problem = &product->restated;
        product->result = &problem->tensors[result_slot(problem->op)];
    }
    const tensor_t *image = &problem->tensors[product->image_slot], *filter = &problem->tensors[SLOT_W];
    product->image =
        product->parts > 1 ? image_in_parts(image, product->parts) : readable_image(image, LEAST_GROUP_BYTES);
    if (product->has_planes)
        product->image = *image;
    product->transposes_filter = !forward && dtype_size(product->image.type) == 2;
    product->filter_axis = forward || product->transposes_filter ? AXIS_C : AXIS_N;
    product->filter = product->parts > 1 ? filter_in_parts(filter, product->parts)
                                         : readable_filter(filter, product->filter_axis);
    if (!phases_of(problem, &product->phases))
        return false;
    if (product->has_planes)
        product->phases.window.grid[ALONG_W] = round_up(image->lengths[AXIS_W], SQUARE);
    if (options & OPTION_HALO)
        product->span = phases_add_halo(&product->phases, &product->image);
    if (product->span == 0 || !window_fits(&product->phases.window, &product->image))
        return false;

    product->phase_count = phases_count(&product->phases);
    product->taps = terms_of(product->parts) * phases_taps(&product->phases);
    product->most_taps = terms_of(product->parts) * phases_most_taps(&product->phases);
    product->points = window_points(&product->phases.window, &product->image);
    product->depth_bytes = product->image.lengths[AXIS_C] * dtype_size(product->image.type);
    choose_store(product);
    count_copy(&product->copies, image, &product->image, target);
    count_copy(&product->copies, filter, &product->filter, target);
    double read = (double)(product->points * product->taps * product->span) *
                  (double)(product->depth_bytes * product->groups);
    product->bytes = fmin(read, (double)tensor_extent(&product->image)) +
                     (double)tensor_extent(&product->filter) + (double)tensor_extent(product->result);
    for (int i = 0; i < MAX_D_TENSORS; i++) {
        product->extra_count += problem_has(problem, SLOT_D0 + i);
        product->bytes += (double)tensor_extent(&problem->tensors[SLOT_D0 + i]);
    }
    return true;
}

static bool divide_work(const product_t *product, const tiling_t *tiling, layout_t *layout) {
    layout->cluster = tiling->shares == SHARES_NOTHING ? 1 : 2;
    layout->channel_tiles = divide_up(product->result->lengths[AXIS_C], tile_rows(tiling));
    layout->pixel_tiles = divide_up(product->points, tile_columns(tiling));
    if (tiling->shares == SHARES_COLUMNS && layout->channel_tiles % 2 != 0)
        return false;
    if (tiling->shares != SHARES_NOTHING) {
        int64_t *paired = tiling->shares == SHARES_ROWS ? &layout->pixel_tiles : &layout->channel_tiles;
        *paired = divide_up(*paired, 2);
    }
    layout->depth_steps = divide_up(product->depth_bytes, tiling->row_bytes);
    int64_t filter_tiles = layout->channel_tiles * product->groups;
    double all_tiles =
        (double)filter_tiles * (double)layout->pixel_tiles * tiling->splits * product->phase_count;
    if (all_tiles > INT_MAX / 2.0 || layout->depth_steps * product->taps * tiling->splits > INT_MAX / 2)
        return false;

    /* A block that keeps its filter, or its channels' sums, must meet the same channels in every round. */
    int64_t tiles = filter_tiles * layout->pixel_tiles * tiling->splits,
            units = product->target->processors / layout->cluster;
    bool resident = tiling->options & OPTION_RESIDENT;
    if (resident || (epilogue_has_sums(product->problem) && tiling->splits == 1))
        units = larger_of(units / filter_tiles, 1) * filter_tiles;
    /* Phases in a row share their pixels of dy and even out the blocks' work, if there are tiles enough. */
    layout->inner_phases = resident || 4 * tiles >= 3 * units ? product->phase_count : 1;
    layout->work_count = tiles * (product->phase_count / layout->inner_phases);
    layout->units = smaller_of(units, layout->work_count);
    return true;
}

static void count_stages(const product_t *product, const tiling_t *tiling, layout_t *layout) {
    int row_bytes =
        layout->store >= STORE_ACC ? ACC_PITCH * 4 : PANEL_CHANNELS * dtype_size(product->result->type);
    layout->staging_bytes = (int)round_up(2LL * layout->buffers * layout->chunk * row_bytes, SWIZZLE_PERIOD);
    int64_t room =
        product->target->shared_bytes - BARRIER_BYTES - layout->positions_bytes - layout->staging_bytes;
    bool resident = tiling->options & OPTION_RESIDENT;
    int64_t steps = product->taps * layout->depth_steps;
    int64_t stages = resident ? (room - steps * layout->filter_bytes) / layout->image_bytes
                              : room / (layout->image_bytes + layout->filter_bytes);
    layout->stages = (int)larger_of(0, smaller_of(stages, MAX_STAGES));
    layout->filter_slots = resident ? (int)steps : layout->stages;
}

static bool suits_staging(const product_t *product, const tiling_t *tiling, const layout_t *layout) {
    if (tiling->columns % layout->chunk != 0)
        return false;
    if (layout->store >= STORE_ACC)
        return layout->chunk <= 32 && layout->buffers == 2;
    int size = dtype_size(product->result->type), chunks = tiling->columns / layout->chunk * tiling->m_tiles;
    if (layout->chunk < 32 || layout->chunk * size > 128 || layout->chunk * size * layout->buffers > 512)
        return false;
    if (!has_residual(product))
        return layout->buffers == 2 || (layout->buffers == 4 && layout->store == STORE_TMA);
    /* Bytes leave room for the next tile's residual too. */
    return layout->buffers <= larger_of(chunks, 2) ||
           (size == 1 && layout->store == STORE_TMA && layout->buffers == 2 * chunks);
}

/* Takes the largest staging buffers that cost no stage, or that leave plenty. A residual waits in them, and
 * is worth a stage more. */
static void divide_shared_memory(const product_t *product, const tiling_t *tiling, layout_t *layout) {
    static const struct {
        int chunk, buffers;
    } sizes[] = {{16, 2}, {32, 2},           {32, 3}, {32, 4},  {64, 2}, {32, 5}, {32, 6}, {64, 3},
                 {96, 2}, {32, MAX_BUFFERS}, {64, 4}, {128, 2}, {64, 6}, {96, 4}, {128, 4}};
    int plenty = has_residual(product) ? 4 : 5;
    layout_t best = {0};
    for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++) {
        layout->chunk = sizes[i].chunk, layout->buffers = sizes[i].buffers;
        if (!suits_staging(product, tiling, layout))
            continue;
        count_stages(product, tiling, layout);
        if (layout->stages >= smaller_of(best.stages, plenty))
            best = *layout;
    }
    *layout = best;
}

static bool layout_of(const product_t *product, const tiling_t *tiling, layout_t *layout) {
    *layout = (layout_t){.store = tiling->splits > 1 ? STORE_ACC : product->store};
    if ((product->has_planes && (tiling->warpgroups_down > 1 || tiling->shares == SHARES_COLUMNS)) ||
        !divide_work(product, tiling, layout))
        return false;
    int pixels = tile_columns(tiling) + (product->span > 1 ? (int)product->phases.window.reach[ALONG_W] : 0);
    layout->image_boxes =
        (tile_columns(tiling) > MAX_BOX_PIXELS && !product->has_planes) || tiling->shares == SHARES_COLUMNS
            ? 2
            : 1;
    layout->box_pixels = (int)round_up(divide_up(pixels, layout->image_boxes), 8);
    layout->image_bytes = layout->image_boxes * layout->box_pixels * tiling->row_bytes;
    layout->filter_bytes = product->span * tile_rows(tiling) * tiling->row_bytes;
    if (layout->store != STORE_TMA)
        layout->positions_bytes = 2 * tiling->columns * (int)sizeof(int64_t) *
                                  (1 + (tiling->splits > 1 ? 0 : product->extra_count));
    divide_shared_memory(product, tiling, layout);
    return layout->stages >= 3;
}

static void derive(const tiling_t *tiling, const problem_t *problem, const target_t *target,
                   product_t *product, layout_t *layout) {
    if (!product_of(problem, target, tiling->options, product) || !layout_of(product, tiling, layout))
        abort(); /* only tilings that pass both are offered */
}

/* The L2 cache's rate was raised until it matched timings on an H100. The others are guesses. */
static const double l2_bytes_per_clock = 7500, block_bytes_per_clock = 64, load_latency = 900;
static const double step_overhead = 10, store_overhead = 300, exposed_loading = 0.1, exposed_tail = 0.3;
static const double stored_per_clock[] = {
    [STORE_TMA] = 24, [STORE_PACKED] = 16, [STORE_ACC] = 6, [STORE_ACC_CHANNELS_FIRST] = 4};

/* The clocks that one stage takes, when `active` blocks each load `loaded_bytes` of its `stage_bytes`. */
static double stage_clocks(const tiling_t *tiling, int products, double stage_bytes, double loaded_bytes,
                           int stages, double active, const target_t *target) {
    double count = products * tiling->m_tiles * tiling->warpgroups_down * tiling->warpgroups_across;
    double tensor = count * tiling->columns / 2;
    double transposed = tiling->options & OPTION_PLANES ? 2.0 * tile_columns(tiling) * tiling->row_bytes : 0;
    double shared =
        (count * 32 * (64 + tiling->columns) + stage_bytes / 2 + transposed) / target->shared_bytes_per_clock;
    double loading = fmax(loaded_bytes * active / l2_bytes_per_clock, stage_bytes / block_bytes_per_clock);
    double bound = fmax(fmax(tensor, shared), fmax(loading, load_latency / (stages - 1)));
    return bound + exposed_loading * loading + step_overhead;
}

static double cost_of(const product_t *product, const tiling_t *tiling, const layout_t *layout) {
    double active = fmin((double)layout->units * layout->cluster, product->target->processors);
    double rounds = ceil((double)layout->work_count * layout->cluster / active);
    double steps = (double)(product->taps * layout->depth_steps) / tiling->splits;
    double block_steps = rounds * steps, tiles = rounds * layout->inner_phases;
    if (layout->inner_phases < product->phase_count) {
        double longest = (double)(product->most_taps * layout->depth_steps) / tiling->splits;
        block_steps = fmax(longest, block_steps / product->phase_count + (rounds > 1 ? longest / 3 : 0));
    }

    double filled = (double)product->depth_bytes / (double)(layout->depth_steps * tiling->row_bytes);
    double filter = layout->filter_bytes / (tiling->options & OPTION_RESIDENT ? rounds : 1);
    double loaded = filled * (filter / (tiling->shares == SHARES_ROWS ? 2 : 1) +
                              layout->image_bytes / (tiling->shares == SHARES_COLUMNS ? 2.0 : 1.0));
    double products = block_steps * stage_clocks(tiling, product->span * tiling->row_bytes / 32,
                                                 filter + layout->image_bytes, loaded, layout->stages, active,
                                                 product->target);
    double storing =
        store_overhead + 64.0 * tiling->m_tiles * tiling->columns / stored_per_clock[layout->store];
    if (layout->store == STORE_ACC_CHANNELS_FIRST)
        storing *= fmax(product->phases.axes[ALONG_W].phase_count.value / 2.0, 1);
    bool takes_turns = tiling->warpgroups_down * tiling->warpgroups_across == 1;
    /* A scheduler issues one instruction a clock, for one warp of each consumer that is storing. */
    storing += tiling->m_tiles * tiling->columns / 2.0 * fused_instructions(product->problem) *
               (takes_turns ? 1 : 2);
    double clocks = takes_turns ? fmax(products, (products + (tiles - 1) * storing) / 2) + storing
                                : products + tiles * storing;
    /* The last tile's results leave when nothing is left to hide them. */
    double tail = active * tile_rows(tiling) * tile_columns(tiling) * 2 / product->target->bytes_per_us;
    return product->copies.cost + launch_cost(tiling, clocks, active, product->bytes, product->target) +
           exposed_tail * tail +
           (tiling->splits > 1 ? slices_cost(product->problem, product->target, tiling->splits) : 0);
}

static void offer(const product_t *product, const tiling_t *tiling, offers_t *offers) {
    layout_t layout;
    if (workspace_is_modest(product->problem, product->copies.bytes, tiling->splits) &&
        layout_of(product, tiling, &layout))
        offers_add(offers, tiling, cost_of(product, tiling, &layout));
}

static void offer_schedules(const product_t *product, tiling_t tiling, offers_t *offers) {
    enum { LEAST_SPLIT_STEPS = 4 };
    int64_t tiles = divide_up(product->result->lengths[AXIS_C], tile_rows(&tiling)) * product->groups *
                    divide_up(product->points, tile_columns(&tiling));
    int64_t steps = product->most_taps * divide_up(product->depth_bytes, tiling.row_bytes);
    int splits = (int)smaller_of(product->target->processors / tiles / product->phase_count,
                                 steps / LEAST_SPLIT_STEPS);
    for (tiling.shares = SHARES_NOTHING; tiling.shares <= SHARES_COLUMNS; tiling.shares++) {
        tiling_t resident = tiling, split = tiling;
        resident.options |= OPTION_RESIDENT;
        split.splits = splits;
        offer(product, &tiling, offers);
        if (tiling.shares != SHARES_ROWS && tiles > product->target->processors)
            offer(product, &resident, offers);
        if (splits > 1)
            offer(product, &split, offers);
    }
}

/* Of a thread's 232 registers, the rest go to addresses and the epilogue. */
static int most_accumulators(const product_t *product) {
    if (dtype_is_fp8(product->image.type))
        return 96;
    return (product->store >= STORE_ACC || product->has_planes ? 128 : 192) -
           (product->problem->centred ? 32 : 0);
}

static void offer_tiles(const product_t *product, tiling_t tiling, offers_t *offers) {
    static const int warpgroups[][2] = {{2, 1}, {1, 2}, {1, 1}};
    int64_t channels = product->result->lengths[AXIS_C];
    for (int i = 0; i < 3; i++) {
        tiling.warpgroups_down = warpgroups[i][0], tiling.warpgroups_across = warpgroups[i][1];
        for (tiling.m_tiles = 1; tiling.m_tiles <= 3 && tile_rows(&tiling) < channels + PANEL_CHANNELS;
             tiling.m_tiles++)
            for (tiling.columns = 32;
                 tiling.columns <= 256 && tiling.m_tiles * tiling.columns / 2 <= most_accumulators(product);
                 tiling.columns += 32)
                /* Side by side, two warpgroups of two M tiles can as well stand the other way. */
                if (tiling.warpgroups_across == 1 || tiling.m_tiles != 2 || tiling.columns > 128)
                    offer_schedules(product, tiling, offers);
    }
}

/* Wide rows load faster, so narrower ones are tried only where they pad the sum less, or a stage has many
 * taps. With groups, padding would be the next group's channels. */
void pixels_offer(const problem_t *problem, const target_t *target, offers_t *offers) {
    static const int kinds[] = {0, OPTION_HALO, OPTION_PLANES, OPTION_COPIED};
    for (size_t i = 0; i < sizeof kinds / sizeof *kinds; i++) {
        product_t product;
        if (!product_of(problem, target, kinds[i], &product))
            continue;
        int64_t least_padded = INT64_MAX;
        for (int row_bytes = 128; row_bytes >= (product.has_planes ? 128 : 32); row_bytes /= 2) {
            int64_t padded = round_up(product.depth_bytes, row_bytes);
            if ((row_bytes > 32 && 2 * product.depth_bytes <= row_bytes) ||
                (product.image.lengths[AXIS_G] > 1 && padded != product.depth_bytes) ||
                ((double)padded > 0.8 * (double)least_padded && (product.span < LONG_SPAN || row_bytes < 64)))
                continue;
            least_padded = padded;
            offer_tiles(&product, (tiling_t){.row_bytes = row_bytes, .splits = 1, .options = kinds[i]},
                        offers);
        }
    }
}

double pixels_cost(const tiling_t *tiling, const problem_t *problem, const target_t *target) {
    product_t product;
    layout_t layout;
    derive(tiling, problem, target, &product, &layout);
    return cost_of(&product, tiling, &layout);
}

static void fill_params(pixels_params_t *params, const product_t *product, const tiling_t *tiling,
                        const layout_t *layout) {
    params->walk = window_walk(&product->phases.window, &product->image);
    memcpy(params->axes, product->phases.axes, sizeof params->axes);
    params->channel_tiles = make_divisor(layout->channel_tiles);
    params->groups = make_divisor(product->groups);
    params->pixel_tiles = make_divisor(layout->pixel_tiles);
    params->splits = make_divisor(tiling->splits);
    params->work_count = (int)layout->work_count;
    params->inner_phases = make_divisor(layout->inner_phases);
    params->shares = tiling->shares;
    params->policy = cache_policy(tiling->options & OPTION_EVICT_FIRST);
    params->channels = (int)product->result->lengths[AXIS_C];
    params->images = (int)product->result->lengths[AXIS_N];
    params->pixels = (int)product->points;
    params->group_depth = (int)product->image.strides[AXIS_G];
    params->depth_steps = (int)layout->depth_steps;
    params->stages = make_divisor(layout->stages);
    params->filter_slots = make_divisor(layout->filter_slots);
    params->filter_loads = tiling->options & OPTION_RESIDENT ? layout->filter_slots : INT_MAX;
    params->image_bytes = layout->image_bytes;
    params->image_boxes = layout->image_boxes;
    params->box_pixels = layout->box_pixels;
    params->filter_offset = layout->staging_bytes;
    params->image_offset = params->filter_offset + layout->filter_slots * layout->filter_bytes;
    params->positions_offset = params->image_offset + layout->stages * layout->image_bytes;
    params->barriers_offset = params->positions_offset + layout->positions_bytes;
}

static bool pairs_rows(const product_t *product, const layout_t *layout) {
    return product->pairs_rows && layout->store < STORE_ACC;
}

static void define_constants(launch_t *launch, const product_t *product, const tiling_t *tiling,
                             const layout_t *layout) {
    print_wgmma(launch, tiling->columns, product->filter.type, product->image.type,
                product->transposes_filter, false);
    launch_define(launch, "CKD_HAS_PLANES", product->has_planes);
    launch_define(launch, "CKD_HAS_PHASES", product->phase_count > 1);
    launch_define(launch, "CKD_IS_SPLIT", tiling->splits > 1);
    launch_define(launch, "CKD_SPAN", product->span);
    launch_define(launch, "CKD_ROW_BYTES", tiling->row_bytes);
    launch_define(launch, "CKD_OPERAND_BYTES", dtype_size(product->image.type));
    launch_define(launch, "CKD_TRANSPOSED_FILTER", product->transposes_filter);
    launch_define(launch, "CKD_PAIRS_ROWS", pairs_rows(product, layout));
    launch_define(launch, "CKD_PROMOTES", dtype_is_fp8(product->image.type));
    launch_define(launch, "CKD_STORE", layout->store);
    launch_define(launch, "CKD_CHUNK", layout->chunk);
    launch_define(launch, "CKD_BUFFERS", layout->buffers);
    launch_define(launch, "CKD_WHOLE_RUNS", product->result->lengths[AXIS_C] % RUN == 0);
}

void pixels_plan(const tiling_t *tiling, const problem_t *problem, const target_t *target, recipe_t *recipe) {
    product_t product;
    layout_t layout;
    derive(tiling, problem, target, &product, &layout);
    slot_t result = result_slot(problem->op);
    repack_t copy = {.to = placed_tensor(problem, recipe, result)};
    problem = product.problem;
    if (tiling->options & OPTION_COPIED)
        recipe->places[result] = recipe_workspace(recipe, tensor_extent(product.result));
    copy.from = placed_tensor(problem, recipe, result);
    place_t image = operand_place(recipe, target, problem, product.image_slot, &product.image);
    place_t filter = operand_place(recipe, target, problem, SLOT_W, &product.filter);
    slices_t slices = {0};
    epilogue_t epilogue = epilogue_of(problem, recipe);
    if (tiling->splits > 1) {
        slices = slices_reserve(recipe, problem, tiling->splits);
        epilogue = slices_epilogue(&slices);
    } else {
        /* Each warpgroup has a row of partial sums, or each warp where accumulators are staged. */
        int64_t blocks =
            layout.units / (layout.channel_tiles * product.groups) * (tiling->shares == SHARES_ROWS ? 2 : 1);
        epilogue_reserve_rows(recipe, &epilogue,
                              blocks * (layout.store >= STORE_ACC ? 8 : 2) / tiling->warpgroups_down);
    }

    launch_t *launch = tiling_launch(recipe, tiling, product.parts, "kernels/families/igemm_sm90/pixels.hip",
                                     "convolve_pixels", sizeof(pixels_params_t));
    pixels_params_t *params = launch->params;
    define_constants(launch, &product, tiling, &layout);
    fill_params(params, &product, tiling, &layout);
    params->slice_stride = slices.stride;
    epilogue_plan(launch, &params->epilogue, &epilogue);
    /* A large filter would hold up the first stage. */
    if (tiling->options & OPTION_PREFETCH || tensor_extent(&product.filter) <= SMALL_FILTER_BYTES)
        bind_head(launch, &params->heads[0], filter, &product.filter);
    if (tiling->options & OPTION_PREFETCH)
        bind_head(launch, &params->heads[1], image, &product.image);
    launch->threads = 3 * WARPGROUP_THREADS;
    launch->grid[0] = layout.units * layout.cluster;
    launch->shared_bytes = params->barriers_offset + BARRIER_BYTES;

    tensor_map_t map = product.has_planes ? planes_map(&product.image, SQUARE)
                                          : window_map(&product.phases.window, &product.image,
                                                       tiling->row_bytes, layout.box_pixels);
    launch_bind_map(launch, &params->image, image, &map);
    map = product.transposes_filter
              ? filter_map(&product.filter, AXIS_C, 2 * PANEL_CHANNELS, tiling->row_bytes / 2)
          : pairs_rows(&product, &layout)
              ? paired_filter_map(&product.filter, product.filter_axis, tiling->row_bytes)
              : filter_map(&product.filter, product.filter_axis, tiling->row_bytes, PANEL_CHANNELS);
    launch_bind_map(launch, &params->filter, filter, &map);
    if (layout.store == STORE_TMA) {
        map = result_map(product.result, layout.chunk);
        launch_bind_map(launch, &params->result, epilogue.result.place, &map);
    }
    if (layout.store == STORE_TMA && has_residual(&product)) {
        map = result_map(&problem->tensors[product.residual], layout.chunk);
        launch_bind_map(launch, &params->residual, recipe->places[product.residual], &map);
    }

    if (tiling->splits > 1)
        slices_finish(recipe, problem, target, &slices);
    else
        epilogue_finish_reductions(recipe, &epilogue);
    if (tiling->options & OPTION_COPIED)
        repack_plan(recipe, target, &copy);
}
