#ifndef CKD_KERNELS_COMMON_REDUCE_PARAMS_H
#define CKD_KERNELS_COMMON_REDUCE_PARAMS_H

#include "kernels/common/divisor_params.h"
#include "kernels/common/epilogue_params.h"

enum { REDUCE_CHANNELS = 8, REDUCE_ROWS = 64, NARROWEST_WAVE = 32 };

/* A null output is not wanted. */
typedef struct {
    const float *partial_sums;
    long long rows, channels;
    divisor_t group_channels;
    view_t sum, sum_sq;
    unsigned *amax_bits;
    float *amax;
} reduce_params_t;

#endif
