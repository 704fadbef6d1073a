/* How an instance's choices divide batchnorm's matrix among blocks, and the launches that follow from that.
 */
#ifndef CKD_KERNELS_BATCHNORM_SCHEDULE_H
#define CKD_KERNELS_BATCHNORM_SCHEDULE_H

#include "kernels/families/batchnorm/matrix.h"
#include "kernels/family.h"

typedef enum { ONE_PASS, SINGLE_BLOCK, MULTI_BLOCK, CLUSTER, LAUNCHES } scheme_t;

/* An instance may mark data at their last use, and ask for the next slice while its team adds up the sums. */
enum { KEEP_STREAMING = 1, KEEP_PREFETCH = 2 };

/* The depth is the rows of a thread for ONE_PASS, the blocks of a team for CLUSTER, the number of LAUNCHES,
 * and for MULTI_BLOCK the size that a team aims at for its share of a slice, in percent of its room on chip.
 * The run is that of a matrix that straddles planes, or else 0. */
enum { CHOICE_SCHEME, CHOICE_LANES, CHOICE_THREADS, CHOICE_DEPTH, CHOICE_KEEPING, CHOICE_RUN };

/* Blocks this small serve short runs, whose few registers let more threads hide the latency. */
enum { NARROW_THREADS = 128 };

typedef struct {
    scheme_t scheme;
    int lanes, threads, block_rows, batch, blocks_per_processor, launches, keeping;
    int prefetch_steps, sum_batch;
    int64_t slices, teams, parts, steps, kept_steps;
    int64_t shared_bytes;
} schedule_t;

schedule_t batchnorm_schedule(const int *choices, const matrix_t *matrix, const target_t *target);
bool batchnorm_schedule_fits(const schedule_t *schedule, const target_t *target);
void batchnorm_plan(const schedule_t *schedule, const matrix_t *matrix, const target_t *target,
                    recipe_t *recipe);

/* What holds dy after its expression. */
dtype_t batchnorm_gradient_type(const problem_t *problem);

static inline int size_of(const matrix_t *matrix, slot_t slot) {
    return dtype_size(matrix->problem.tensors[slot].type);
}

static inline int real_size(const matrix_t *matrix) {
    return (int)larger_of(size_of(matrix, SLOT_X), sizeof(float));
}

static inline bool has_statistics(const problem_t *problem) {
    return problem->op == OP_BN_INFER ||
           problem_has(problem, problem->op == OP_BN_BWD ? SLOT_MEAN : SLOT_SUM);
}

static inline bool takes_one_pass(const problem_t *problem) {
    return problem->op != OP_BN_BWD && has_statistics(problem);
}

static inline int channel_sums(const problem_t *problem) {
    return problem->op == OP_BN_BWD && !has_statistics(problem) ? 4 : 2;
}

/* How many columns' worth of channels a slice's tables have room for: a power of two. */
static inline int table_lanes(const matrix_t *matrix, int lanes) {
    int room = 1;
    while (!matrix->plane && room < lanes)
        room *= 2;
    return room;
}

/* 0 unless runs straddle planes. */
static inline int slice_planes(const matrix_t *matrix, int lanes) {
    return matrix->plane ? lanes * matrix->run / matrix->plane : 0;
}

#endif
