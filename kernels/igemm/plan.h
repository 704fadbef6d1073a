/* The free choices of an igemm instance, and the launches that follow from them. */
#ifndef CKD_KERNELS_IGEMM_PLAN_H
#define CKD_KERNELS_IGEMM_PLAN_H

#include "kernels/igemm/gemm.h"

typedef struct {
    int16_t rows, columns, depth; /* of a block's tile, in elements */
    int16_t waves_down, waves_across, waves_deep;
    int16_t stages;
    int16_t cluster; /* blocks that share a tile's sum, and add it up in their shared memory */
    int32_t slices;  /* clusters or blocks that share it, and add it up in a second launch */
    bool packed;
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
