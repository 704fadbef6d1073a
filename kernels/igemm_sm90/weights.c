/* Plans weights.hip: backward weight. */
#include "kernels/common/slices.h"
#include "kernels/igemm_sm90/weights_layout.h"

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
    params->plane_steps = make_divisor(divide_up(plane_pixels(&product->x), STEP_PIXELS));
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
    params->x_panel_bytes = product->x_pixels * PANEL_ROW_BYTES;
    params->stage_pitch = layout->stage_pitch;
    params->stages = make_divisor(layout->stages);
}

void weights_plan(const tiling_t *tiling, const problem_t *problem, const target_t *target,
                  recipe_t *recipe) {
    product_t product;
    layout_t layout;
    weights_derive(tiling, problem, target, &product, &layout);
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
    print_wgmma(launch, tiling->columns, product.dy.type, product.x.type, !product.has_planes,
                !product.has_planes);
    launch_define(launch, "CKD_HAS_PLANES", product.has_planes);
    launch_define(launch, "CKD_SPAN", product.span);
    launch_define(launch, "CKD_IS_PERSISTENT", layout.jobs > layout.blocks || layout.spare_steps > 0);
    launch_define(launch, "CKD_MERGED", merged_splits(tiling));
    params->policy = cache_policy(tiling->options & OPTION_DROP);
    launch_define(launch, "CKD_WHOLE_RUNS", has_slices(problem, tiling) || product.dw[AXIS_C] % RUN == 0);
    fill_params(params, &product, tiling, &layout);
    params->slice_stride = slices.stride;
    epilogue_plan(launch, &params->epilogue, &epilogue);
    launch->threads = (tiling->row_teams * tiling->column_teams + 1) * WARPGROUP_THREADS;
    launch->grid[0] = layout.blocks;
    launch->shared_bytes = layout.stages * layout.stage_pitch + BARRIER_BYTES;

    tensor_map_t map = product.has_planes
                           ? planes_map(&product.dy, BLOCK_CHANNELS)
                           : window_map(&product.dy_window, &product.dy, PANEL_ROW_BYTES, STEP_PIXELS);
    launch_bind_map(launch, &params->dy, dy, &map);
    map = product.has_planes ? planes_map(&product.x, BLOCK_CHANNELS)
                             : window_map(&product.x_window, &product.x, PANEL_ROW_BYTES, product.x_pixels);
    launch_bind_map(launch, &params->x, x, &map);
    if (tiling->options & OPTION_EARLY) {
        bind_head(launch, &params->heads[0], dy, &product.dy);
        bind_head(launch, &params->heads[1], x, &product.x);
    }
    if (has_slices(problem, tiling))
        slices_finish(recipe, problem, target, &slices);
}
