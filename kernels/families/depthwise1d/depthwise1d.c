/* Plans rows.hip: short depthwise filters on channels-first 1-D tensors, as state-space models have them. */
#include <stdlib.h>

#include "kernels/common/slices.h"
#include "kernels/families/banded/shape.h"
#include "kernels/families/depthwise1d/params.h"

enum { SHORTEST_ROW = 128 };

static bool has_rows(const tensor_t *tensor) {
    return tensor->lengths[AXIS_N] == 1 && tensor->lengths[AXIS_D] == 1 && tensor->strides[AXIS_W] == 1 &&
           tensor->lengths[AXIS_W] >= SHORTEST_ROW && tensor->alignment == MAX_ALIGNMENT &&
           dtype_size(tensor->type) == 2;
}

/* The images are then along H. */
static bool layer_of(const problem_t *problem, banded_layer_t *layer) {
    if (!banded_layer_of(problem, layer))
        return false;
    const tensor_t *source = &layer->problem.tensors[layer->source],
                   *target = &layer->problem.tensors[layer->target];
    return has_rows(source) && has_rows(target) && source->lengths[AXIS_H] == target->lengths[AXIS_H] &&
           layer->filter[ALONG_D] * layer->filter[ALONG_H] == 1 && layer->pad[ALONG_D] == 0 &&
           layer->pad[ALONG_H] == 0 && layer->filter[ALONG_W] <= ROW_CHUNK + 1 &&
           layer->dilation[ALONG_W] == 1 &&
           (layer->is_weight ? problem->split_k == 0
                             : layer->extras_are_per_channel && !epilogue_has_reductions(problem));
}

static banded_layer_t known_layer(const problem_t *problem) {
    banded_layer_t layer;
    if (!layer_of(problem, &layer))
        abort(); /* it was listed for this problem */
    return layer;
}

static int64_t images_of(const banded_layer_t *layer) {
    return layer->problem.tensors[layer->target].lengths[AXIS_H];
}

/* Of a row that starts at the end of a chunk. */
static int64_t rounds_of(const banded_layer_t *layer, const target_t *target) {
    return divide_up(layer->problem.tensors[layer->target].lengths[AXIS_W] + ROW_CHUNK - 1,
                     (int64_t)(target->wave_size - ROW_SPARE_LANES) * ROW_CHUNK);
}

static void list_instances(const problem_t *problem, const target_t *target, instance_list_t *list) {
    enum { MOST_ROUNDS = 3 }; /* on an H200, 2 and 5 were slower */
    banded_layer_t layer;
    if (target->vendor == VENDOR_HOST || !layer_of(problem, &layer))
        return;
    int64_t all = rounds_of(&layer, target);
    int rounds = (int)divide_up(all, divide_up(all, MOST_ROUNDS));
    instance_add(list, &depthwise1d_family, (int[INSTANCE_CHOICES]){rounds}, "rounds=%d", rounds);
}

static double cost(const instance_t *instance, const problem_t *problem, const target_t *target) {
    const double launch_us = 3, round_instructions = 60, exposed = 0.15; /* guesses */
    banded_layer_t layer = known_layer(problem);
    int64_t segments = divide_up(rounds_of(&layer, target), instance->choices[0]);
    double rounds = (double)(images_of(&layer) * layer.channels * segments * (instance->choices[0] + 1));
    double clocks = rounds * (round_instructions + ROW_CHUNK * layer.filter[ALONG_W]) * target->wave_size /
                    (target->lanes_per_clock * target->processors);
    double bytes = (double)(tensor_extent(&problem->tensors[layer.source]) +
                            tensor_extent(&problem->tensors[layer.target]));
    return launch_us + overlapped(clocks / target->clocks_per_us, bytes / target->bytes_per_us, exposed) +
           (layer.is_weight ? slices_cost(problem, target, (int)(images_of(&layer) * segments)) : 0);
}

static void bind_rows(launch_t *launch, row_tensor_t *rows, const placed_tensor_t *placed) {
    *rows = (row_tensor_t){.channel_stride = (int)placed->tensor.strides[AXIS_G],
                           .image_stride = (int)placed->tensor.strides[AXIS_H],
                           .length = (int)placed->tensor.lengths[AXIS_W]};
    launch_bind(launch, &rows->data, placed->place);
}

static launch_t *add_launch(recipe_t *recipe, const banded_layer_t *layer, int rounds, const target_t *target,
                            const epilogue_t *epilogue) {
    launch_t *launch = recipe_kernel(recipe, "kernels/families/depthwise1d/rows.hip", "depthwise_rows",
                                     sizeof(row_params_t));
    row_params_t *params = launch->params;
    placed_tensor_t sources = placed_tensor(&layer->problem, recipe, layer->source),
                    targets = placed_tensor(&layer->problem, recipe, layer->target);
    bind_rows(launch, &params->source, &sources);
    bind_rows(launch, &params->target, &targets);
    params->pad = layer->pad[ALONG_W] - layer->shift;
    params->segments = make_divisor(divide_up(rounds_of(layer, target), rounds));
    params->channels = make_divisor(layer->channels);
    params->jobs = (int)(images_of(layer) * layer->channels * params->segments.value);
    epilogue_plan(launch, &params->epilogue, epilogue);
    launch_define_type(launch, "CKD_ELEMENT_T", sources.tensor.type);
    launch_define(launch, "CKD_IS_WEIGHT", layer->is_weight);
    launch_define(launch, "CKD_TAPS", layer->filter[ALONG_W]);
    launch_define(launch, "CKD_ROUNDS", rounds);
    launch->threads = ROW_THREADS;
    launch->grid[0] = divide_up(params->jobs, ROW_THREADS / target->wave_size);
    launch->uses_pdl = target_is_hopper(target);
    return launch;
}

static void plan(const instance_t *instance, const problem_t *problem, const target_t *target,
                 recipe_t *recipe) {
    banded_layer_t layer = known_layer(problem);
    int rounds = instance->choices[0];
    if (layer.is_weight) {
        problem_t by_group = banded_by_group(&layer);
        slices_t slices = slices_reserve(
            recipe, &by_group, (int)(images_of(&layer) * divide_up(rounds_of(&layer, target), rounds)));
        epilogue_t epilogue = slices_epilogue(&slices);
        row_params_t *params = add_launch(recipe, &layer, rounds, target, &epilogue)->params;
        params->slice_stride = slices.stride;
        slices_finish(recipe, &by_group, target, &slices);
        return;
    }
    epilogue_t epilogue = epilogue_of(&layer.problem, recipe);
    epilogue.run_axis = AXIS_W;
    launch_t *launch = add_launch(recipe, &layer, rounds, target, &epilogue);
    placed_tensor_t filter = banded_filter(&layer, recipe);
    view_bind(launch, &((row_params_t *)launch->params)->filter, &filter);
}

const family_t depthwise1d_family = {
    .name = "depthwise1d", .list = list_instances, .cost = cost, .plan = plan};
