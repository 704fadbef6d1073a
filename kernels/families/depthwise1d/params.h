#ifndef CKD_KERNELS_DEPTHWISE1D_PARAMS_H
#define CKD_KERNELS_DEPTHWISE1D_PARAMS_H

#include "kernels/common/divisor_params.h"
#include "kernels/common/epilogue_params.h"

enum {
    ROW_THREADS = 128,
    ROW_CHUNK = 8,       /* elements: 16 bytes */
    ROW_SPARE_LANES = 2, /* at the end of a wave, which only load for the others */
};

/* `data` is aligned to a chunk. The rest is in elements. */
typedef struct {
    void *data;
    int channel_stride, image_stride, length;
} row_tensor_t;

/* The source is x, or dy in backward data. The target is y, dx or dy. */
typedef struct {
    epilogue_params_t epilogue;
    view_t filter; /* mirrored in backward data */
    row_tensor_t source, target;
    int pad, jobs;
    divisor_t segments; /* of a row */
    divisor_t channels;
    long long slice_stride;
} row_params_t;

#endif
