/* A convolution as igemm.hip's matrix product, an instance's free choices, and the launches that follow. */
#ifndef CKD_KERNELS_IGEMM_PLAN_H
#define CKD_KERNELS_IGEMM_PLAN_H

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
    bool wide_indices, wide_offsets; /* 64 bits */
} gemm_t;

/* If `packed`, an operand that cannot be read 16 bytes at a time is replaced by a copy that can. */
void gemm_init(gemm_t *gemm, const problem_t *problem, const target_t *target, bool packed);

static inline int gathered_operand(const gemm_t *gemm) {
    return gemm->problem.op == OP_BWD_WEIGHT ? OPERAND_B : OPERAND_A;
}

/* Whether its channels, and so its loads, lie along the lines of the product and not along its depth. */
static inline bool is_transposed(const gemm_t *gemm, int operand) {
    return gemm->problem.op == OP_BWD_WEIGHT || (gemm->problem.op == OP_BWD_DATA && operand == OPERAND_B);
}

/* Within a stride phase of backward data, taps are this far apart. */
int64_t tap_period(const problem_t *problem, int axis);

typedef struct {
    int16_t rows, columns, depth; /* of a block's tile, in elements */
    int16_t waves_down, waves_across, waves_deep;
    int16_t stages;
    int16_t cluster; /* blocks that share a tile's sum, and add it up in their shared memory */
    int32_t slices;  /* clusters or blocks that share it, and add it up in a second launch */
    bool packed;
    bool woven; /* woven.hip's loop: one stage, or more with direct loads */
} igemm_config_t;

static inline int igemm_threads(const igemm_config_t *config, const target_t *target) {
    return config->waves_down * config->waves_across * config->waves_deep * target->wave_size;
}

/* Tiles of the result, over all groups and phases. */
static inline int64_t igemm_tiles(const igemm_config_t *config, const gemm_t *gemm) {
    return divide_up(gemm->rows, config->rows) * divide_up(gemm->columns, config->columns) * gemm->groups *
           gemm->phases;
}

/* The most that one block takes. */
static inline int64_t igemm_steps(const igemm_config_t *config, const gemm_t *gemm) {
    return divide_up(divide_up(gemm->depth, config->depth), (int64_t)config->cluster * config->slices);
}

int igemm_shared_bytes(const igemm_config_t *config, const gemm_t *gemm, const target_t *target);
void igemm_plan(const igemm_config_t *config, const gemm_t *gemm, const target_t *target, recipe_t *recipe);

#endif
