#ifndef CKD_KERNELS_IGEMM_COST_H
#define CKD_KERNELS_IGEMM_COST_H

#include "kernels/igemm/plan.h"

/* Roughly, in microseconds. */
double igemm_cost(const igemm_config_t *config, const gemm_t *gemm, const target_t *target);

/* How many blocks one processor holds at once. */
int igemm_resident_blocks(const igemm_config_t *config, const gemm_t *gemm, const target_t *target);

#endif
