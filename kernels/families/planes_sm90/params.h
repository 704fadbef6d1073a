#ifndef CKD_KERNELS_PLANES_SM90_PARAMS_H
#define CKD_KERNELS_PLANES_SM90_PARAMS_H

#include "kernels/common/divisor_params.h"
#include "kernels/common/epilogue_params.h"

enum {
    PLANES_THREADS = 256,
    PLANES_TILE = 128,
    PLANES_STEP_PIXELS = 64,
    PLANES_PARTS = 3,
    PLANES_STAGES = 2
};
enum { PLANES_PANEL_BYTES = PLANES_TILE * PLANES_STEP_PIXELS * 2 }; /* one part of one operand */

typedef struct {
    const float *data;
    long long image_stride, channel_stride;
    int channels;
} planes_t;

typedef struct {
    epilogue_params_t epilogue;
    planes_t dy, x;
    divisor_t row_tiles, column_tiles, plane_steps;
    int plane_pixels, steps, splits;
    long long slice_stride;
} planes_params_t;

#endif
