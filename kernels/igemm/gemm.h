/* A convolution seen as a matrix product; work.hip has the table of rows, columns and depth. */
#ifndef CKD_KERNELS_IGEMM_GEMM_H
#define CKD_KERNELS_IGEMM_GEMM_H

#include "kernels/family.h"

enum { OPERAND_A, OPERAND_B, OPERANDS };

typedef struct {
    /* The problem, less the leading axes that can count as batch. */
    problem_t problem;
    slot_t slots[OPERANDS];
    tensor_t operands[OPERANDS]; /* as the kernel reads them */
    bool is_copy[OPERANDS];      /* packed into the workspace first */
    int widths[OPERANDS];        /* channels that one load moves */

    matrix_unit_t unit;
    int stored_size; /* of an element in shared memory */

    int64_t rows, columns, groups, phases;
    int64_t depth;    /* of the phase with the most taps */
    int64_t channels; /* of the gathered operand */
    int64_t pixels[SPATIAL_AXES], taps[SPATIAL_AXES], phase_counts[SPATIAL_AXES]; /* within one phase */
    bool has_phases;
    bool wide_indices; /* 64 bits */
} gemm_t;

/* If `packed`, an operand that cannot be read 16 bytes at a time is replaced by a copy that can. */
void gemm_init(gemm_t *gemm, const problem_t *problem, const target_t *target, bool packed);

static inline int gathered_operand(const gemm_t *gemm) {
    return gemm->problem.op == OP_BWD_WEIGHT ? OPERAND_B : OPERAND_A;
}

/* Within a stride phase of backward data, taps are this far apart. */
int64_t tap_period(const problem_t *problem, int axis);

#endif
