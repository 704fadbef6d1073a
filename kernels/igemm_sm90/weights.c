/* Plans weights.hip: backward weight. */
#include <limits.h>
#include <math.h>
#include <stdlib.h>

#include "kernels/common/repack.h"
#include "kernels/common/slices.h"
#include "kernels/igemm_sm90/tiling.h"
#include "kernels/igemm_sm90/weights_params.h"
#include "kernels/igemm_sm90/window.h"

enum {
    ALONG_W = SPATIAL_AXES - 1,
    MAX_SPAN = 4,
    MAX_HALO = 32,
    GROUP_BYTES = 16,
    RUN = 4,
    MOST_MERGED_SUMS = 128
};

/* What does not depend on the tile. */
typedef struct {
    const problem_t *problem;
    const target_t *target;
    tensor_t dy, x; /* as the copy engine reads them */
    const int64_t *dw;
    window_t dy_window, x_window;
    int span, x_pixels;
    int64_t channel_panels, panel_count, step_count, copied_bytes;
    double copy_cost, bytes;
} product_t;

/* What follows from it. */
typedef struct {
    int64_t row_tiles, column_tiles, blocks;
    int x_panels, x_panel_pitch, stage_pitch, stages;
} layout_t;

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

static bool product_of(const problem_t *problem, const target_t *target, bool halo, product_t *product) {
    *product = (product_t){.problem = problem,
                           .target = target,
                           .dy = readable_image(&problem->tensors[SLOT_DY], GROUP_BYTES),
                           .x = readable_image(&problem->tensors[SLOT_X], GROUP_BYTES),
                           .dw = problem->tensors[SLOT_DW].lengths,
                           .dy_window = window_of_pixels(&problem->tensors[SLOT_DY]),
                           .x_window = window_of_input(problem),
                           .span = 1,
                           .x_pixels = STEP_PIXELS};
    if ((halo && !add_halo(product)) || !window_fits(&product->x_window, &product->x) ||
        !window_fits(&product->dy_window, &product->dy))
        return false;
    int64_t taps = product->dw[AXIS_D] * product->dw[AXIS_H] * product->dw[AXIS_W];
    product->channel_panels = divide_up(product->dw[AXIS_C], BLOCK_CHANNELS);
    product->panel_count = product->channel_panels * taps / product->span;
    product->step_count = divide_up(window_points(&product->x_window, &product->x), STEP_PIXELS);

    const tensor_t *operands[][2] = {{&problem->tensors[SLOT_DY], &product->dy},
                                     {&problem->tensors[SLOT_X], &product->x}};
    for (int i = 0; i < 2; i++) {
        if (operand_is_copied(operands[i][0], operands[i][1])) {
            product->copied_bytes += tensor_extent(operands[i][1]);
            product->copy_cost += repack_cost(operands[i][0], operands[i][1], target);
        }
    }
    double read = (double)product->step_count * STEP_PIXELS * 2 *
                  (double)(taps * product->dw[AXIS_G] * product->dw[AXIS_C]);
    product->bytes = fmin(read, (double)tensor_extent(&product->x)) + (double)tensor_extent(&product->dy);
    return tensor_elements(&problem->tensors[SLOT_DW]) < INT_MAX;
}

static bool layout_of(const product_t *product, const tiling_t *tiling, layout_t *layout) {
    layout->x_panels =
        tiling->column_teams * (product->span > 1 ? 1 : (int)divide_up(tiling->columns, BLOCK_CHANNELS));
    layout->row_tiles = divide_up(product->dw[AXIS_N], tile_rows(tiling));
    layout->column_tiles = divide_up(product->panel_count, layout->x_panels);
    layout->blocks = layout->row_tiles * layout->column_tiles * product->dw[AXIS_G] * tiling->splits;
    layout->x_panel_pitch = (int)round_up(product->x_pixels, 8) * PANEL_ROW_BYTES;
    layout->stage_pitch =
        tile_rows(tiling) / BLOCK_CHANNELS * PANEL_BYTES + layout->x_panels * layout->x_panel_pitch;
    layout->stages =
        (int)smaller_of((product->target->shared_bytes - BARRIER_BYTES) / layout->stage_pitch, MAX_STAGES);
    if (tiling->shares != SHARES_NOTHING) {
        int64_t *paired = tiling->shares == SHARES_ROWS ? &layout->column_tiles : &layout->row_tiles;
        if (*paired % 2 != 0)
            return false;
        *paired /= 2;
    }
    return layout->stages >= 3 && layout->blocks < INT_MAX;
}

static int slice_count(const tiling_t *tiling) {
    return tiling->splits / merged_splits(tiling);
}

/* The reductions are done by the pass that sums slices, even if there is only one. */
static bool has_slices(const problem_t *problem, const tiling_t *tiling) {
    return slice_count(tiling) > 1 || epilogue_has_reductions(problem);
}

static double cost_of(const product_t *product, const tiling_t *tiling, const layout_t *layout) {
    double active = fmin((double)layout->blocks, product->target->processors),
           waves = ceil((double)layout->blocks / active);
    double dy = fmin(tile_rows(tiling), (double)product->dw[AXIS_N]) * STEP_PIXELS * 2;
    double x = (double)layout->x_panels * product->x_pixels * 2 * (double)product->dw[AXIS_C] /
               (double)product->channel_panels;
    double loaded =
        dy / (tiling->shares == SHARES_ROWS ? 2 : 1) + x / (tiling->shares == SHARES_COLUMNS ? 2 : 1);
    double stage =
        stage_clocks(tiling, STEP_PIXELS / 16, layout->stage_pitch, loaded, layout->stages, active);
    double storing = tile_rows(tiling) * tile_columns(tiling) / 12.0 + (merged_splits(tiling) > 1 ? 800 : 0);
    double clocks =
        waves * (ceil((double)product->step_count / tiling->splits) * stage + storing) + (waves - 1) * 3000;
    return product->copy_cost + launch_cost(clocks, active, product->bytes, product->target) +
           (tiling->shares != SHARES_NOTHING ? 0.3 : 0) +
           (has_slices(product->problem, tiling)
                ? slices_cost(product->problem, product->target, slice_count(tiling))
                : 0);
}

static void offer_merged(const product_t *product, tiling_t tiling, int option, offers_t *offers) {
    layout_t layout;
    tiling.options |= option;
    int merged = merged_splits(&tiling);
    if (product->problem->split_k == 0)
        tiling.splits -= tiling.splits % merged;
    if (tiling.blocks * tiling.columns / 2 > MOST_MERGED_SUMS || tiling.splits == 0 ||
        tiling.splits % merged != 0 ||
        !workspace_is_modest(product->problem, product->copied_bytes, slice_count(&tiling)))
        return;
    if (layout_of(product, &tiling, &layout))
        offers_add(offers, &tiling, cost_of(product, &tiling, &layout));
}

static void offer(const product_t *product, tiling_t tiling, int64_t splits, offers_t *offers) {
    layout_t layout;
    if (splits > INT_MAX / 2)
        return;
    tiling.splits = (int)splits;
    offer_merged(product, tiling, OPTION_MERGE_2, offers);
    offer_merged(product, tiling, OPTION_MERGE_4, offers);
    if (!workspace_is_modest(product->problem, product->copied_bytes, tiling.splits))
        return;
    for (tiling.shares = SHARES_NOTHING; tiling.shares <= SHARES_COLUMNS; tiling.shares++)
        if (layout_of(product, &tiling, &layout))
            offers_add(offers, &tiling, cost_of(product, &tiling, &layout));
}

/* As many splits as fill one wave or two; half a wave, which halves the partial sums; and none. */
static void offer_splits(const product_t *product, tiling_t tiling, offers_t *offers) {
    layout_t layout;
    if (!layout_of(product, &tiling, &layout))
        return;
    if (product->problem->split_k > 0) {
        offer(product, tiling, product->problem->split_k, offers);
        return;
    }
    int64_t previous = 1;
    offer(product, tiling, 1, offers);
    for (int half_waves = 1; half_waves <= 4; half_waves *= 2) {
        int64_t splits =
            smaller_of(product->target->processors * half_waves / 2 / layout.blocks, product->step_count / 2);
        if (splits > previous)
            offer(product, tiling, previous = splits, offers);
    }
}

static void offer_teams(const product_t *product, tiling_t tiling, offers_t *offers) {
    static const int teams[][2] = {{1, 1}, {2, 1}, {1, 2}, {3, 1}, {1, 3}};
    int64_t team_panels = product->span > 1 ? 1 : divide_up(tiling.columns, BLOCK_CHANNELS);
    for (size_t i = 0; i < sizeof teams / sizeof *teams; i++) {
        tiling.row_teams = teams[i][0], tiling.column_teams = teams[i][1];
        int team_count = tiling.row_teams * tiling.column_teams, most_sums = team_count == 2   ? 192
                                                                             : team_count == 3 ? 96
                                                                                               : 64;
        if ((tiling.column_teams - 1) * team_panels >= product->panel_count)
            continue;
        for (tiling.blocks = 1; tiling.blocks <= (tiling.row_teams == 2 ? 2 : 1) &&
                                tiling.blocks * tiling.columns / 2 <= most_sums &&
                                tile_rows(&tiling) < product->dw[AXIS_N] + BLOCK_CHANNELS;
             tiling.blocks++)
            offer_splits(product, tiling, offers);
    }
}

void weights_offer(const problem_t *problem, const target_t *target, offers_t *offers) {
    product_t product;
    tiling_t tiling = {.row_bytes = 2 * STEP_PIXELS, .splits = 1};
    if (!product_of(problem, target, false, &product))
        return;
    for (tiling.columns = 64; tiling.columns <= 256 && tiling.columns / BLOCK_CHANNELS <= product.panel_count;
         tiling.columns += 64)
        offer_teams(&product, tiling, offers);
    /* A tile of exactly one tap need not fill its last panel. */
    tiling.columns = (int)smaller_of(round_up(product.dw[AXIS_C], 32), 256);
    if (tiling.columns % BLOCK_CHANNELS != 0)
        offer_teams(&product, tiling, offers);
    if (product_of(problem, target, true, &product)) {
        tiling.columns = product.span * BLOCK_CHANNELS;
        tiling.options = OPTION_HALO;
        offer_teams(&product, tiling, offers);
    }
}

static void derive(const tiling_t *tiling, const problem_t *problem, const target_t *target,
                   product_t *product, layout_t *layout) {
    if (!product_of(problem, target, tiling->options & OPTION_HALO, product) ||
        !layout_of(product, tiling, layout))
        abort(); /* only tilings that pass both are offered */
}

double weights_cost(const tiling_t *tiling, const problem_t *problem, const target_t *target) {
    product_t product;
    layout_t layout;
    derive(tiling, problem, target, &product, &layout);
    return cost_of(&product, tiling, &layout);
}

static void fill_params(weights_params_t *params, const product_t *product, const tiling_t *tiling,
                        const layout_t *layout) {
    params->dy_walk = window_walk(&product->dy_window, &product->dy);
    params->x_walk = window_walk(&product->x_window, &product->x);
    params->row_tiles = make_divisor(layout->row_tiles);
    params->column_tiles = make_divisor(layout->column_tiles);
    params->groups = make_divisor(product->dw[AXIS_G]);
    params->splits = tiling->splits;
    params->step_count = (int)product->step_count;
    params->shares = tiling->shares;
    params->channel_panels = make_divisor(product->channel_panels);
    for (int axis = 0; axis < SPATIAL_AXES; axis++) {
        params->taps[axis] = make_divisor(product->dw[AXIS_D + axis] / (axis == ALONG_W ? product->span : 1));
        params->dilation[axis] = (int)product->problem->dilation[axis];
    }
    params->panel_count = (int)product->panel_count;
    params->rows = (int)product->dw[AXIS_N];
    params->channels = (int)product->dw[AXIS_C];
    params->group_rows = (int)product->dy.strides[AXIS_G];
    params->group_channels = (int)product->x.strides[AXIS_G];
    params->x_panel_pitch = layout->x_panel_pitch;
    params->x_panel_bytes = product->x_pixels * PANEL_ROW_BYTES;
    params->stage_pitch = layout->stage_pitch;
    params->stages = make_divisor(layout->stages);
}

void weights_plan(const tiling_t *tiling, const problem_t *problem, const target_t *target,
                  recipe_t *recipe) {
    product_t product;
    layout_t layout;
    derive(tiling, problem, target, &product, &layout);
    place_t dy = operand_place(recipe, target, problem, SLOT_DY, &product.dy);
    place_t x = operand_place(recipe, target, problem, SLOT_X, &product.x);
    slices_t slices = {0};
    epilogue_t epilogue = epilogue_of(problem, recipe);
    if (has_slices(problem, tiling)) {
        slices = slices_reserve(recipe, problem, slice_count(tiling));
        epilogue = slices_epilogue(&slices);
    }

    launch_t *launch = tiling_launch(recipe, tiling, "kernels/igemm_sm90/weights.hip", "convolve_weights",
                                     sizeof(weights_params_t));
    weights_params_t *params = launch->params;
    print_wgmma(launch, tiling->columns, product.dy.type, product.x.type, true, true);
    launch_define(launch, "CKD_SPAN", product.span);
    launch_define(launch, "CKD_MERGED", merged_splits(tiling));
    params->policy = cache_policy(tiling->options & OPTION_DROP);
    launch_define(launch, "CKD_WHOLE_RUNS", has_slices(problem, tiling) || product.dw[AXIS_C] % RUN == 0);
    fill_params(params, &product, tiling, &layout);
    params->slice_stride = slices.stride;
    epilogue_plan(launch, &params->epilogue, &epilogue);
    launch->threads = (tiling->row_teams * tiling->column_teams + 1) * WARPGROUP_THREADS;
    launch->grid[0] = layout.blocks;
    launch->shared_bytes = layout.stages * layout.stage_pitch + BARRIER_BYTES;

    tensor_map_t map = window_map(&product.dy_window, &product.dy, PANEL_ROW_BYTES, STEP_PIXELS);
    map.l2_promotion_bytes = tiling->options & OPTION_WIDE ? 256 : 128;
    launch_bind_map(launch, &params->dy, dy, &map);
    map = window_map(&product.x_window, &product.x, PANEL_ROW_BYTES, product.x_pixels);
    map.l2_promotion_bytes = tiling->options & OPTION_WIDE ? 256 : 128;
    launch_bind_map(launch, &params->x, x, &map);
    if (has_slices(problem, tiling))
        slices_finish(recipe, problem, target, &slices);
}
