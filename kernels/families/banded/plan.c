#include <assert.h>

#include "kernels/common/slices.h"
#include "kernels/families/banded/shape.h"

static void bind_images(launch_t *launch, banded_images_t *images, const placed_tensor_t *placed) {
    const int64_t *lengths = placed->tensor.lengths, *strides = placed->tensor.strides;
    int size = dtype_size(placed->tensor.type);
    *images = (banded_images_t){
        .bytes = (unsigned)tensor_extent(&placed->tensor),
        .channel_stride = (unsigned)strides[AXIS_G] * size,
        .strides = {(int)strides[AXIS_N] * size, (int)strides[AXIS_D] * size, (int)strides[AXIS_H] * size,
                    (int)strides[AXIS_W] * size},
        .lengths = {(int)lengths[AXIS_N], (int)lengths[AXIS_D], (int)lengths[AXIS_H], (int)lengths[AXIS_W]}};
    launch_bind(launch, &images->data, placed->place);
}

static void define_stack(launch_t *launch, const char *name, const banded_stack_t *stack) {
    launch_print(launch, "#define %s %d, %d, %d, %d, %d, %d, ", name, stack->span[ALONG_D],
                 stack->span[ALONG_H], stack->span[ALONG_W], stack->box[ALONG_D], stack->box[ALONG_H],
                 stack->box[ALONG_W]);
    launch_print(launch, "%d, %d, %d, %d, %d, %d, ", stack->row_pitch, stack->strip_pitch, stack->plane_pitch,
                 stack->image_pitch, stack->channel_pitch, stack->run_pitch);
    launch_print(launch, "%d, %d, %d, %d\n", stack->pixels, stack->run, stack->channels_last, stack->ahead);
}

static void define_shape(launch_t *launch, const banded_layer_t *layer, const banded_shape_t *shape) {
    const banded_tiling_t *tiling = &shape->tiling;
    launch_define_type(launch, "CKD_ELEMENT_T", layer->problem.tensors[layer->source].type);
    launch_define(launch, "CKD_THREADS", tiling->threads);
    launch_define(launch, "CKD_RESIDENT_BLOCKS", tiling->resident);
    launch_define(launch, "CKD_CHANNELS", tiling->channels);
    launch_define(launch, "CKD_IMAGES", tiling->images);
    launch_define(launch, "CKD_PLANES", tiling->planes);
    launch_define(launch, "CKD_STRIPS", tiling->strips);
    launch_define(launch, "CKD_STRIP", tiling->strip);
    launch_define(launch, "CKD_PIECES", tiling->pieces);
    for (int i = 0; i < SPATIAL_AXES; i++)
        launch_print(launch, "#define CKD_FILTER_%c %d\n#define CKD_DILATION_%c %d\n", "DHW"[i],
                     shape -> filter[i], "DHW"[i], layer -> dilation[i]);
    launch_define(launch, "CKD_SHIFT", layer->shift);
    launch_define(launch, "CKD_CHUNKS", layer->chunks);
    define_stack(launch, "CKD_SOURCE", &shape->source);
    define_stack(launch, "CKD_TARGET", &shape->target);
}

static launch_t *add_launch(recipe_t *recipe, const banded_layer_t *layer, const banded_shape_t *shape,
                            const target_t *target, const epilogue_t *epilogue) {
    launch_t *launch = recipe_kernel(
        recipe,
        layer->is_weight ? "kernels/families/banded/correlate.hip" : "kernels/families/banded/convolve.hip",
        layer->is_weight ? "banded_correlate" : "banded_convolve", sizeof(banded_params_t));
    banded_params_t *params = launch->params;
    placed_tensor_t sources = placed_tensor(&layer->problem, recipe, layer->source);
    placed_tensor_t targets = placed_tensor(&layer->problem, recipe, layer->target);
    bind_images(launch, &params->source, &sources);
    bind_images(launch, &params->target, &targets);
    params->pad = (banded_point_t){0, layer->pad[ALONG_D], layer->pad[ALONG_H], layer->pad[ALONG_W]};
    params->channels = layer->channels;
    params->tiles = (int)shape->tiles;
    params->tiles_deep = make_divisor(shape->tiles_along[ALONG_D]);
    params->tiles_down = make_divisor(shape->tiles_along[ALONG_H]);
    params->tiles_across = make_divisor(shape->tiles_along[ALONG_W]);
    params->slabs = make_divisor(shape->slabs);
    params->turns = (int)shape->turns;
    epilogue_plan(launch, &params->epilogue, epilogue);
    define_shape(launch, layer, shape);
    launch->grid[0] = shape->slabs * shape->turns;
    launch->threads = shape->tiling.threads;
    launch->shared_bytes = shape->shared_bytes;
    launch->uses_pdl = target_is_hopper(target);
    return launch;
}

problem_t banded_by_group(const banded_layer_t *layer) {
    problem_t by_group = layer->problem;
    for (int slot = 0; slot < SLOT_COUNT; slot++)
        banded_swap_axes(&by_group.tensors[slot], AXIS_G, AXIS_C);
    return by_group;
}

placed_tensor_t banded_filter(const banded_layer_t *layer, const recipe_t *recipe) {
    placed_tensor_t filter = placed_tensor(&layer->problem, recipe, SLOT_W);
    for (int axis = AXIS_D; axis < AXES && layer->problem.op == OP_BWD_DATA; axis++) {
        int64_t last = (filter.tensor.lengths[axis] - 1) * filter.tensor.strides[axis];
        filter.place = place_plus(filter.place, last * dtype_size(filter.tensor.type));
        filter.tensor.strides[axis] *= -1;
    }
    return filter;
}

static void plan_weight(recipe_t *recipe, const banded_layer_t *layer, const banded_shape_t *shape,
                        const target_t *target) {
    problem_t by_group = banded_by_group(layer);
    slices_t slices = slices_reserve(recipe, &by_group, (int)shape->turns * shape->team);
    epilogue_t epilogue = slices_epilogue(&slices);
    launch_t *launch = add_launch(recipe, layer, shape, target, &epilogue);
    banded_params_t *params = launch->params;
    params->filter_planes = layer->filter[ALONG_D];
    params->filter_rows = layer->filter[ALONG_H];
    params->parts_down = make_divisor(shape->parts[ALONG_H]);
    params->slice_stride = slices.stride;
    launch->grid[1] = shape->parts[ALONG_D] * shape->parts[ALONG_H];
    slices_finish(recipe, &by_group, target, &slices);
}

static void plan_convolution(recipe_t *recipe, const banded_layer_t *layer, const banded_shape_t *shape,
                             const target_t *target) {
    const problem_t *problem = &layer->problem;
    const banded_tiling_t *tiling = &shape->tiling;
    epilogue_t epilogue = epilogue_of(problem, recipe);
    epilogue.run_axis = layer->exit == BANDED_UNROUNDED ? AXIS_G : AXIS_W;
    /* Sums come from each group of lines, or from each thread. */
    epilogue_reserve_rows(recipe, &epilogue,
                          layer->exit == BANDED_DIRECT
                              ? shape->tiles * shape->groups
                              : shape->turns * tiling->threads * shape->target.run / tiling->channels);
    launch_t *launch = add_launch(recipe, layer, shape, target, &epilogue);
    placed_tensor_t filter = banded_filter(layer, recipe);
    view_bind(launch, &((banded_params_t *)launch->params)->filter, &filter);
    int lane_run = target->vendor == VENDOR_NVIDIA ? 2 : 4;
    launch_define(launch, "CKD_EXIT", layer->exit);
    launch_define(launch, "CKD_RESULT_ROW_STRIDE",
                  layer->exit == BANDED_DIRECT ? epilogue.result.tensor.strides[AXIS_H] : 0);
    launch_define(launch, "CKD_EXTRAS_ARE_PER_CHANNEL", layer->extras_are_per_channel);
    launch_define(launch, "CKD_IS_RAGGED", problem->tensors[layer->target].lengths[AXIS_W] % lane_run != 0);
    epilogue_finish_reductions(recipe, &epilogue);
}

void banded_plan(const instance_t *instance, const problem_t *problem, const target_t *target,
                 recipe_t *recipe) {
    banded_tiling_t tiling = banded_tiling_of(instance);
    banded_layer_t layer;
    banded_shape_t shape;
    bool fits = banded_layer_of(problem, &layer) && banded_shape_of(&layer, &tiling, target, &shape);
    assert(fits);
    if (fits)
        (layer.is_weight ? plan_weight : plan_convolution)(recipe, &layer, &shape, target);
}
