#ifndef CKD_KERNELS_PACKED_SM90_PARAMS_H
#define CKD_KERNELS_PACKED_SM90_PARAMS_H

#include "kernels/common/epilogue_params.h"

/* An entry of weights.hip's table has an offset in shared memory below this bit, and flags from it on. */
enum { FIRST_FLAG = 18 };

enum { REDUCTION_BYTES = 20 }; /* at most, of a thread's sums of one channel */

/* shape.h explains the image and the grid. */
typedef struct {
    const char *image;
    char *grid;
    char *filter; /* for dw, the first slice */
    int image_pixels, grid_pixels;
    long long slice_stride;
    epilogue_params_t epilogue;
} packed_params_t;

#endif
