#include "kernels/families/host/run.h"

#include <string.h>

#include "kernels/common/dither_params.h"
#include "kernels/reference/element.h"

launch_t *host_launch(recipe_t *recipe, host_kernel_t kernel, const void *params, size_t params_size,
                      const place_t places[SLOT_COUNT], int64_t tasks) {
    launch_t *launch = recipe_host_kernel(recipe, kernel, params_size);
    bound_problem_t *bound = memcpy(launch->params, params, params_size);
    for (int slot = 0; slot < SLOT_COUNT; slot++)
        if (problem_has(&bound->problem, (slot_t)slot))
            launch_bind(launch, &bound->data[slot], places[slot]);
    for (int scalar = 0; scalar < SCALAR_COUNT; scalar++)
        launch_bind_f64(launch, &bound->scalars[scalar], scalar);
    launch->grid[0] = (uint32_t)tasks;
    return launch;
}

/* Axes that a walk does not move along in memory come last. */
static int64_t walking_rank(const tensor_t *tensor, int axis) {
    return tensor->strides[axis] == 0 ? INT64_MAX - tensor->lengths[axis] : tensor->strides[axis];
}

run_grid_t run_grid(const tensor_t *tensor, unsigned axes) {
    run_grid_t grid = {.axes = axes, .count = 1};
    for (int axis = 0; axis < AXES; axis++) {
        int place = axis;
        for (; place > 0 && walking_rank(tensor, grid.order[place - 1]) > walking_rank(tensor, axis); place--)
            grid.order[place] = grid.order[place - 1];
        grid.order[place] = axis;
        grid.lengths[axis] = tensor->lengths[axis];
    }
    for (int axis = 0; axis < AXES; axis++)
        if (axes >> axis & 1)
            grid.count *= divide_up(grid.lengths[axis], axis == grid.order[0] ? MAX_RUN : 1);
    return grid;
}

void run_locate(const run_grid_t *grid, int64_t index, run_t *run) {
    run->axis = grid->order[0];
    for (int place = 0; place < AXES; place++) {
        int axis = grid->order[place];
        if (!(grid->axes >> axis & 1))
            continue;
        int step = place == 0 ? MAX_RUN : 1;
        int64_t steps = divide_up(grid->lengths[axis], step);
        run->at[axis] = index % steps * step;
        index /= steps;
        if (place == 0)
            run->count = at_most(grid->lengths[axis] - run->at[axis], MAX_RUN);
    }
}

enum { RUNS_PER_TASK = 64 };

typedef struct {
    bound_problem_t bound;
    run_grid_t grid;
    run_kernel_t kernel;
} walk_t;

static void walk_runs(const void *params, int64_t task) {
    const walk_t *walk = params;
    int64_t first = task * RUNS_PER_TASK;
    for (int i = 0; i < at_most(walk->grid.count - first, RUNS_PER_TASK); i++) {
        run_t run;
        run_locate(&walk->grid, first + i, &run);
        walk->kernel(&walk->bound, &run);
    }
}

void launch_over_runs(recipe_t *recipe, run_kernel_t kernel, const problem_t *problem,
                      const place_t places[SLOT_COUNT]) {
    walk_t walk = {
        {.problem = *problem}, run_grid(&problem->tensors[result_slot(problem->op)], EVERY_AXIS), kernel};
    host_launch(recipe, walk_runs, &walk, sizeof walk, places, divide_up(walk.grid.count, RUNS_PER_TASK));
}

typedef union {
    uint32_t bits;
    float value;
} float_bits_t;

/* Without branches, so that loops over it vectorise. */
static inline float widen_f16(uint32_t half) {
    uint32_t magnitude = half & 0x7fff;
    uint32_t normal = (magnitude << 13) + (112U << 23) + (magnitude >= 0x7c00 ? 112U << 23 : 0);
    uint32_t subnormal = (float_bits_t){.value = (float)(int)magnitude * 0x1p-24F}.bits;
    uint32_t is_subnormal = -(uint32_t)(magnitude < 0x400);
    return (float_bits_t){(half & 0x8000) << 16 | (subnormal & is_subnormal) | (normal & ~is_subnormal)}
        .value;
}

void load_floats(dtype_t type, const char *data, int64_t offset, int64_t stride, int count, float *values) {
    switch (type) {
    case DTYPE_F16:
        for (int i = 0; i < count; i++)
            values[i] = widen_f16(((const uint16_t *)data)[offset + i * stride]);
        break;
    case DTYPE_BF16:
        for (int i = 0; i < count; i++)
            values[i] = (float_bits_t){(uint32_t)((const uint16_t *)data)[offset + i * stride] << 16}.value;
        break;
    case DTYPE_F32:
        for (int i = 0; i < count; i++)
            values[i] = ((const float *)data)[offset + i * stride];
        break;
    case DTYPE_I8:
        for (int i = 0; i < count; i++)
            values[i] = ((const int8_t *)data)[offset + i * stride];
        break;
    default:
        for (int i = 0; i < count; i++)
            values[i] = (float)element_load(type, data, offset + i * stride);
    }
}

void run_load(const bound_problem_t *bound, slot_t slot, const run_t *run, double *values) {
    const tensor_t *tensor = &bound->problem.tensors[slot];
    int64_t offset = offset_of(tensor->strides, run->at), stride = tensor->strides[run->axis];
    if (tensor->type == DTYPE_F64 || tensor->type == DTYPE_I32) {
        for (int i = 0; i < run->count; i++)
            values[i] = element_load(tensor->type, bound->data[slot], offset + i * stride);
        return;
    }
    float narrow[MAX_RUN];
    int count = run->count;
    load_floats(tensor->type, bound->data[slot], offset, stride, count, narrow);
    for (int i = 0; i < count; i++)
        values[i] = narrow[i];
}

void run_store(const bound_problem_t *bound, slot_t slot, const run_t *run, const double *values) {
    const tensor_t *tensor = &bound->problem.tensors[slot];
    int64_t offset = offset_of(tensor->strides, run->at), stride = tensor->strides[run->axis];
    for (int i = 0; i < run->count; i++)
        element_store(tensor->type, bound->data[slot], offset + i * stride, values[i]);
}

void run_dither(const bound_problem_t *bound, const run_t *run, double *values) {
    const int64_t *strides = bound->problem.tensors[SLOT_DX].strides;
    for (int i = 0; bound->problem.dither && i < run->count; i++) {
        uint32_t bits = DITHER_PHASE_BITS(offset_of(strides, run->at) + i * strides[run->axis]);
        float phase;
        memcpy(&phase, &bits, sizeof phase);
        values[i] *= 1 + (2.0 * phase - 3) * DITHER_REACH;
    }
}
