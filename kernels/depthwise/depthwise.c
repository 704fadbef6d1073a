/* Convolutions with one input channel in each group: their instances, and their launches. */
#include <math.h>

#include "kernels/common/slices.h"
#include "kernels/depthwise/schedule.h"
#include "kernels/family.h"

extern const family_t depthwise_family;

/* The loaded tensors must hold a run's groups side by side. */
static int longest_run(const problem_t *problem, int run) {
    const tensor_t *source = &problem->tensors[source_slot(problem)];
    const tensor_t *target = &problem->tensors[target_slot(problem)];
    while (run > 1 && (target->lengths[AXIS_C] > 1 || target->lengths[AXIS_G] % run != 0 ||
                       tensor_vector_width(source, AXIS_G) < run ||
                       (problem->op == OP_BWD_WEIGHT && tensor_vector_width(target, AXIS_G) < run)))
        run /= 2;
    return run;
}

/* The length, near `wanted`, of equal pieces that cover `total`. */
static int even_piece(int64_t total, int64_t wanted) {
    return (int)divide_up(total, divide_up(total, wanted));
}

typedef struct {
    int run, strip, ahead, prefetch;
} shape_t;

/* Whole columns have no halo, and short tiles fill the device: one instance for each. */
static void offer(instance_list_t *list, const problem_t *problem, const target_t *target, shape_t shape) {
    static const int threads_per_processor[] = {300, 700, 2800, 8000};
    schedule_t plain = depthwise_describe(problem);
    int64_t rows = depthwise_periods(&plain.params.height);
    int choices[INSTANCE_CHOICES] = {
        longest_run(problem, shape.run), even_piece(depthwise_periods(&plain.params.width), shape.strip),
        plain.has_layers ? 1 : shape.ahead, (int)rows, target->vendor == VENDOR_NVIDIA ? shape.prefetch : 0};
    if (plain.params.width.targets == 1 && !plain.has_layers && plain.rows.filter < 16)
        choices[CHOICE_AHEAD] *= 2;
    schedule_t whole = depthwise_schedule(choices, problem, target);
    int64_t threads = whole.tiles * (whole.params.channels / whole.run);
    /* The weight gradient gains nothing from the shortest. */
    for (int i = 0; i < (problem->op == OP_BWD_WEIGHT ? 3 : 4); i++) {
        int64_t wanted = divide_up(rows, divide_up(threads_per_processor[i] * target->processors, threads));
        int64_t shortest = (i == 0 ? 1 : i < 3 ? 3 : 2) * plain.open_rows;
        choices[CHOICE_ROWS] = even_piece(rows, larger_of(wanted, shortest));
        schedule_t schedule = depthwise_schedule(choices, problem, target);
        if (depthwise_fits(&schedule, target))
            instance_add(list, &depthwise_family, choices, "run=%d,strip=%d,ahead=%d,rows=%d,prefetch=%d",
                         choices[CHOICE_RUN], choices[CHOICE_STRIP], choices[CHOICE_AHEAD],
                         choices[CHOICE_ROWS], choices[CHOICE_PREFETCH]);
    }
}

/* Each list ends with a run of 0. */
static const shape_t *shapes_for(const problem_t *problem) {
    static const shape_t small[] = {{2, 7, 3, 0}, {4, 4, 3, 0}, {4, 4, 1, 2}, {4, 2, 3, 0}, {0}};
    static const shape_t strided[] = {{4, 2, 2, 0}, {4, 2, 1, 2}, {4, 1, 2, 0}, {2, 4, 2, 0}, {0}};
    static const shape_t large[] = {{2, 7, 1, 1}, {1, 7, 1, 1}, {2, 7, 1, 2}, {1, 4, 1, 1}, {0}};
    static const shape_t small_weight[] = {{2, 7, 3, 0}, {4, 4, 3, 0}, {4, 4, 2, 0}, {8, 2, 2, 0},
                                           {4, 7, 1, 0}, {4, 7, 1, 2}, {8, 2, 1, 2}, {8, 2, 2, 2},
                                           {2, 4, 2, 2}, {0}};
    static const shape_t strided_weight[] = {{4, 2, 2, 0}, {8, 2, 1, 0}, {4, 1, 2, 0}, {8, 1, 2, 0}, {0}};
    static const shape_t large_weight[] = {{2, 7, 1, 0}, {1, 7, 1, 0},  {1, 4, 1, 0}, {2, 7, 2, 0},
                                           {2, 5, 2, 0}, {2, 10, 1, 0}, {0}};
    const int64_t *filter = filter_lengths(problem);
    bool weight = problem->op == OP_BWD_WEIGHT;
    if (filter[AXIS_H] * filter[AXIS_W] > 9)
        return weight ? large_weight : large;
    if (problem->stride[WIDTH] > 1)
        return weight ? strided_weight : strided;
    return weight ? small_weight : small;
}

static void list_instances(const problem_t *problem, const target_t *target, instance_list_t *list) {
    if (target->vendor == VENDOR_HOST || !op_is_conv(problem->op) || !depthwise_suits(problem))
        return;
    for (const shape_t *shape = shapes_for(problem); shape->run; shape++)
        offer(list, problem, target, *shape);
}

static double estimate(const instance_t *instance, const problem_t *problem, const target_t *target) {
    const double launch_us = 3, instructions_per_us = 150e3, full_threads = 384, load_instructions = 6;
    schedule_t schedule = depthwise_schedule(instance->choices, problem, target);
    const depthwise_params_t *params = &schedule.params;
    double threads = (double)schedule.tiles * params->channels / schedule.run;
    double step = (double)schedule.rows.filter * schedule.columns.filter * instance->choices[CHOICE_STRIP] *
                      schedule.run +
                  load_instructions * (schedule.rows.down * schedule.source_columns + params->width.tile);
    double instructions = threads * step * params->steps * params->filter_depth * params->summed_channels;
    double bytes = (double)(tensor_extent(&problem->tensors[source_slot(problem)]) +
                            tensor_extent(&problem->tensors[target_slot(problem)]));
    double busy = fmin(threads / (full_threads * target->processors), 1);
    double arithmetic_us = instructions / (instructions_per_us * target->processors);
    return launch_us + fmax(arithmetic_us, bytes / target->bytes_per_us + 0.1 * arithmetic_us) / sqrt(busy);
}

/* Backward data walks the filter from its last tap. */
static placed_tensor_t mirror(placed_tensor_t filter) {
    for (int axis = AXIS_D; axis < AXES; axis++) {
        int64_t last = (filter.tensor.lengths[axis] - 1) * filter.tensor.strides[axis];
        filter.place = place_plus(filter.place, last * dtype_size(filter.tensor.type));
        filter.tensor.strides[axis] *= -1;
    }
    return filter;
}

static launch_t *add_launch(recipe_t *recipe, const schedule_t *schedule, const target_t *target,
                            const epilogue_t *epilogue) {
    enum { PROCESSOR_REGISTERS = 65536, REGISTER_SLACK = 6, MOST_RESIDENT = 6 };
    const problem_t *problem = &schedule->problem;
    bool weight = problem->op == OP_BWD_WEIGHT;
    launch_t *launch =
        recipe_kernel(recipe, weight ? "kernels/depthwise/weight.hip" : "kernels/depthwise/correlate.hip",
                      weight ? "depthwise_weight" : "depthwise_correlate", sizeof(depthwise_params_t));
    depthwise_params_t *params = launch->params;
    *params = schedule->params;
    params->tiles = (int)schedule->tiles;
    placed_tensor_t source = placed_tensor(problem, recipe, source_slot(problem));
    placed_tensor_t other = placed_tensor(problem, recipe, other_slot(problem));
    if (problem->op == OP_BWD_DATA)
        other = mirror(other);
    const tensor_t *targets = &problem->tensors[target_slot(problem)];
    params->source_row_pitch = source.tensor.strides[AXIS_H] * params->height.dilation;
    params->target_row_pitch = targets->strides[AXIS_H] * params->height.spacing.value;
    view_bind(launch, &params->source, &source);
    view_bind(launch, &params->other, &other);
    epilogue_plan(launch, &params->epilogue, epilogue);

    int resident =
        PROCESSOR_REGISTERS / DEPTHWISE_THREADS / (schedule->registers + (weight ? 0 : -REGISTER_SLACK));
    launch_define_type(launch, "CKD_SOURCE_T", source.tensor.type);
    launch_define_type(launch, "CKD_OTHER_T", other.tensor.type);
    /* As constants these are part of the instructions; as parameters they add a third to a step. */
    launch_define(launch, "CKD_SOURCE_PITCH", source.tensor.strides[AXIS_W] * params->width.dilation);
    launch_define(launch, "CKD_TARGET_PITCH", targets->strides[AXIS_W] * params->width.spacing.value);
    launch_define(launch, "CKD_RUN", schedule->run);
    launch_define(launch, "CKD_STRIP", params->width.tile);
    launch_define(launch, "CKD_PREFETCH", schedule->prefetch);
    launch_define(launch, "CKD_AHEAD", schedule->ahead);
    launch_define(launch, "CKD_FILTER_H", schedule->rows.filter);
    launch_define(launch, "CKD_FILTER_W", schedule->columns.filter);
    launch_define(launch, "CKD_DOWN_H", schedule->rows.down);
    launch_define(launch, "CKD_DOWN_W", schedule->columns.down);
    launch_define(launch, "CKD_UP_H", schedule->rows.up);
    launch_define(launch, "CKD_UP_W", schedule->columns.up);
    launch_define(launch, "CKD_PHASE_W", schedule->columns.phase);
    launch_define(launch, "CKD_IS_RAGGED", schedule->ragged);
    launch_define(launch, "CKD_IS_MULTIPLIED", params->multiplier.value > 1);
    launch_define(launch, "CKD_HAS_LAYERS", schedule->has_layers);
    launch_define(launch, "CKD_BLOCKS_PER_PROCESSOR",
                  target->vendor == VENDOR_NVIDIA ? smaller_of(larger_of(resident, 1), MOST_RESIDENT) : 1);
    launch->grid[0] = schedule->tile_blocks * params->slabs.value;
    launch->threads = DEPTHWISE_THREADS;
    launch->shared_bytes = schedule->shared_bytes;
    launch->starts_early = target_is_hopper(target);
    return launch;
}

static void plan_weight(recipe_t *recipe, const schedule_t *schedule, const target_t *target) {
    /* Slices run along C, so there the groups take its place. */
    problem_t by_group = schedule->problem;
    problem_swap_axes(&by_group, AXIS_G, AXIS_C);
    slices_t slices = slices_reserve(recipe, &by_group, (int)schedule->tile_blocks);
    epilogue_t epilogue = slices_epilogue(&slices);
    launch_t *launch = add_launch(recipe, schedule, target, &epilogue);
    depthwise_params_t *params = launch->params;
    params->slices = slices.count;
    params->slice_stride = slices.stride;
    launch->grid[1] = params->filter_depth;
    slices_finish(recipe, &by_group, target, &slices);
}

static void plan(const instance_t *instance, const problem_t *problem, const target_t *target,
                 recipe_t *recipe) {
    schedule_t schedule = depthwise_schedule(instance->choices, problem, target);
    if (problem->op == OP_BWD_WEIGHT) {
        plan_weight(recipe, &schedule, target);
        return;
    }
    epilogue_t epilogue = epilogue_of(&schedule.problem, recipe);
    epilogue.run_axis = AXIS_G;
    epilogue_reserve_rows(recipe, &epilogue, schedule.tiles, false);
    add_launch(recipe, &schedule, target, &epilogue);
    epilogue_finish_reductions(recipe, &epilogue);
}

const family_t depthwise_family = {
    .name = "depthwise", .list = list_instances, .cost = estimate, .plan = plan};
