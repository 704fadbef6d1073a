#ifndef CKD_KERNELS_COMMON_EPILOGUE_PARAMS_H
#define CKD_KERNELS_COMMON_EPILOGUE_PARAMS_H

/* Strides are in elements, in the order G, N, C, D, H, W. */
typedef struct {
    void *data;
    long long strides[6];
} view_t;

typedef struct {
    view_t result;
    view_t extras[8];
    float scalars_f32[8];
    double scalars_f64[8];
    unsigned *amax_bits;
    float *partial_sums; /* [row][sum, sum of squares][channel] */
    long long channels;  /* of all groups */
} epilogue_params_t;

#endif
