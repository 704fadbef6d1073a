/* The launches of pixels.hip: forward and backward data. */
#include <limits.h>
#include <string.h>

#include "kernels/common/slices.h"
#include "kernels/igemm_sm90/pixels_layout.h"

enum { RUN = 8, SMALL_FILTER_BYTES = 1 << 20 };

static void fill_params(pixels_params_t *params, const product_t *product, const tiling_t *tiling,
                        const layout_t *layout) {
    params->walk = window_walk(&product->phases.window, &product->image);
    memcpy(params->axes, product->phases.axes, sizeof params->axes);
    params->channel_tiles = make_divisor(layout->channel_tiles);
    params->groups = make_divisor(product->image.lengths[AXIS_G]);
    params->pixel_tiles = make_divisor(layout->pixel_tiles);
    params->splits = make_divisor(tiling->splits);
    params->work_count = (int)layout->work_count;
    params->inner_phases = make_divisor(layout->inner_phases);
    params->shares = tiling->shares;
    params->policy = cache_policy(tiling->options & OPTION_DROP);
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

static void define_constants(launch_t *launch, const product_t *product, const tiling_t *tiling,
                             const layout_t *layout) {
    print_wgmma(launch, tiling->columns, product->filter.type, product->image.type,
                product->transposes_filter, false);
    launch_define(launch, "CKD_HAS_PHASES", product->phase_count > 1);
    launch_define(launch, "CKD_IS_SPLIT", tiling->splits > 1);
    launch_define(launch, "CKD_SPAN", product->span);
    launch_define(launch, "CKD_ROW_BYTES", tiling->row_bytes);
    launch_define(launch, "CKD_OPERAND_BYTES", dtype_size(product->image.type));
    launch_define(launch, "CKD_TRANSPOSED_FILTER", product->transposes_filter);
    launch_define(launch, "CKD_PROMOTES", dtype_is_fp8(product->image.type));
    launch_define(launch, "CKD_STORE", layout->store);
    launch_define(launch, "CKD_CHUNK", layout->chunk);
    launch_define(launch, "CKD_BUFFERS", layout->buffers);
    launch_define(launch, "CKD_WHOLE_RUNS", product->result->lengths[AXIS_C] % RUN == 0);
}

void pixels_plan(const tiling_t *tiling, const problem_t *problem, const target_t *target, recipe_t *recipe) {
    product_t product;
    layout_t layout;
    pixels_derive(tiling, problem, target, &product, &layout);
    place_t image = operand_place(recipe, target, problem, product.image_slot, &product.image);
    place_t filter = operand_place(recipe, target, problem, SLOT_W, &product.filter);
    slices_t slices = {0};
    epilogue_t epilogue = epilogue_of(problem, recipe);
    if (tiling->splits > 1) {
        slices = slices_reserve(recipe, problem, tiling->splits);
        epilogue = slices_epilogue(&slices);
    } else {
        /* Each warpgroup has a row of partial sums, or each warp where the sums are staged. */
        int64_t blocks = layout.units / (layout.channel_tiles * product.image.lengths[AXIS_G]) *
                         (tiling->shares == SHARES_ROWS ? 2 : 1);
        epilogue_reserve_rows(recipe, &epilogue,
                              blocks * (layout.store >= STORE_SUMS ? 8 : 2) / tiling->row_teams, false);
    }

    launch_t *launch = tiling_launch(recipe, tiling, "kernels/igemm_sm90/pixels.hip", "convolve_pixels",
                                     sizeof(pixels_params_t));
    pixels_params_t *params = launch->params;
    define_constants(launch, &product, tiling, &layout);
    fill_params(params, &product, tiling, &layout);
    params->slice_stride = slices.stride;
    epilogue_plan(launch, &params->epilogue, &epilogue);
    /* A large filter would hold up the first stage. */
    if (tiling->options & OPTION_EARLY || tensor_extent(&product.filter) <= SMALL_FILTER_BYTES)
        bind_head(launch, &params->heads[0], filter, &product.filter);
    if (tiling->options & OPTION_EARLY)
        bind_head(launch, &params->heads[1], image, &product.image);
    launch->threads = 3 * WARPGROUP_THREADS;
    launch->grid[0] = layout.units * layout.cluster;
    launch->shared_bytes = params->barriers_offset + BARRIER_BYTES;

    tensor_map_t map =
        window_map(&product.phases.window, &product.image, tiling->row_bytes, layout.box_pixels);
    launch_bind_map(launch, &params->image, image, &map);
    map = product.transposes_filter
              ? filter_map(&product.filter, AXIS_C, 2 * BLOCK_CHANNELS, tiling->row_bytes / 2)
              : filter_map(&product.filter, product.filter_axis, tiling->row_bytes, BLOCK_CHANNELS);
    launch_bind_map(launch, &params->filter, filter, &map);
    if (layout.store == STORE_BULK) {
        map = result_map(product.result, layout.chunk);
        launch_bind_map(launch, &params->result, epilogue.result.place, &map);
    }
    if (layout.store == STORE_BULK && has_residual(&product)) {
        map = result_map(&problem->tensors[product.residual], layout.chunk);
        launch_bind_map(launch, &params->residual, recipe->places[product.residual], &map);
    }

    if (tiling->splits > 1)
        slices_finish(recipe, problem, target, &slices);
    else
        epilogue_finish_reductions(recipe, &epilogue);
}
