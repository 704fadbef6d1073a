/* How a depthwise problem is cut into the tiles of threads, and those into blocks. */
#ifndef CKD_KERNELS_DEPTHWISE_SCHEDULE_H
#define CKD_KERNELS_DEPTHWISE_SCHEDULE_H

#include "kernels/depthwise/depthwise_params.h"
#include "kernels/target.h"
#include "protocol/problem.h"

/* A thread's channels; its columns of y or dy; the steps whose loads are in flight; its rows of y or dy; and
 * how many steps beyond its loads it asks the cache for. */
enum { CHOICE_RUN, CHOICE_STRIP, CHOICE_AHEAD, CHOICE_ROWS, CHOICE_PREFETCH };

enum { DEPTH, HEIGHT, WIDTH };

/* An axis as the kernel's registers see it, with the dilation taken out. */
typedef struct {
    int filter, down, up, phase;
} dense_axis_t;

typedef struct {
    problem_t problem; /* a 1-D one runs along H */
    depthwise_params_t params;
    dense_axis_t rows, columns;
    int run, ahead, prefetch;
    int source_columns, open_rows;
    bool has_layers, ragged;
    int registers;
    int64_t tiles, tile_blocks, shared_bytes;
} schedule_t;

static inline slot_t source_slot(const problem_t *problem) {
    return problem->op == OP_BWD_DATA ? SLOT_DY : SLOT_X;
}

static inline slot_t target_slot(const problem_t *problem) {
    return problem->op == OP_BWD_DATA ? SLOT_DX : output_slot(problem->op);
}

static inline slot_t other_slot(const problem_t *problem) {
    return problem->op == OP_BWD_WEIGHT ? SLOT_DY : SLOT_W;
}

static inline const int64_t *filter_lengths(const problem_t *problem) {
    return problem->tensors[filter_slot(problem->op)].lengths;
}

bool depthwise_suits(const problem_t *problem);

/* Without its tiles, which are an instance's choice. */
schedule_t depthwise_describe(const problem_t *problem);
schedule_t depthwise_schedule(const int *choices, const problem_t *problem, const target_t *target);
bool depthwise_fits(const schedule_t *schedule, const target_t *target);

/* The length of the axis in the units of CHOICE_STRIP and CHOICE_ROWS. */
int64_t depthwise_periods(const depthwise_axis_t *axis);

void problem_swap_axes(problem_t *problem, int a, int b);

#endif
