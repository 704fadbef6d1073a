/* Host kernels move data a run at a time: a few neighbouring elements along one axis. */
#ifndef CKD_KERNELS_HOST_RUN_H
#define CKD_KERNELS_HOST_RUN_H

#include "kernels/recipe.h"

enum { MAX_RUN = 64, EVERY_AXIS = (1 << AXES) - 1 };

typedef struct {
    int64_t at[AXES]; /* the first element */
    int axis;
    int count;
} run_t;

/* Cuts some axes of a tensor into numbered runs, in about the order of its memory. */
typedef struct {
    int order[AXES]; /* innermost first; runs lie along order[0] */
    int64_t lengths[AXES];
    unsigned axes; /* a bit for each axis that is walked */
    int64_t count;
} run_grid_t;

/* A problem with its addresses and scalars: the first part of every host kernel's parameters. */
typedef struct {
    problem_t problem;
    char *data[SLOT_COUNT];
    double scalars[SCALAR_COUNT];
} bound_problem_t;

/* Appends a launch with a copy of `params`, which start with a bound_problem_t, and binds that part. */
launch_t *host_launch(recipe_t *recipe, host_kernel_t kernel, const void *params, size_t params_size,
                      const place_t places[SLOT_COUNT], int64_t tasks);

run_grid_t run_grid(const tensor_t *tensor, unsigned axes);

/* Sets the coordinates of the grid's axes and leaves the others, so two grids can locate one run. */
void run_locate(const run_grid_t *grid, int64_t index, run_t *run);

/* For a kernel that computes each run of the result by itself. */
typedef void (*run_kernel_t)(const bound_problem_t *bound, const run_t *run);
void launch_over_runs(recipe_t *recipe, run_kernel_t kernel, const problem_t *problem,
                      const place_t places[SLOT_COUNT]);

/* A double holds every value of every type exactly. */
void run_load(const bound_problem_t *bound, slot_t slot, const run_t *run, double *values);
void run_store(const bound_problem_t *bound, slot_t slot, const run_t *run, const double *values);

/* Changes a run of dx if the problem asks for `dither`. */
void run_dither(const bound_problem_t *bound, const run_t *run, double *values);

/* For the operands of a convolution, whose types all fit a float. */
void load_floats(dtype_t type, const char *data, int64_t offset, int64_t stride, int count, float *values);

static inline int64_t offset_of(const int64_t strides[AXES], const int64_t at[AXES]) {
    int64_t offset = 0;
    for (int axis = 0; axis < AXES; axis++)
        offset += at[axis] * strides[axis];
    return offset;
}

static inline int at_most(int64_t value, int limit) {
    return value < limit ? (int)value : limit;
}

/* Where part `index` starts, of `parts` nearly equal parts of `total`. */
static inline int64_t part_start(int64_t total, int64_t parts, int64_t index) {
    return index * (total / parts) + (index < total % parts ? index : total % parts);
}

#endif
