#ifndef CKD_KERNELS_BATCHNORM_BATCHNORM_PARAMS_H
#define CKD_KERNELS_BATCHNORM_BATCHNORM_PARAMS_H

#include "kernels/common/divisor_params.h"
#include "kernels/common/epilogue_params.h"

enum { BATCHNORM_PIVOTS = 3, BATCHNORM_COUNTER_PITCH = 32 };

/* Numbers for each of a slice's channels; two_pass.hip has the map of shared memory. */
enum { BATCHNORM_TABLES = 8, BATCHNORM_MOST_SUMS = 4 };
enum { BATCHNORM_CLUSTER_TABLES = BATCHNORM_TABLES + 10 * BATCHNORM_MOST_SUMS };

/* dy_expr's `acc` and `mask` are printed as extras with these numbers, which no real one has. */
enum { BATCHNORM_ACC_EXTRA = 8, BATCHNORM_MASK_EXTRA = 9 };

/* Axes are in the order of matrix.h. */
typedef struct {
    epilogue_params_t epilogue;
    view_t x, dy, dresidual, mask;
    /* One element for each channel; null where the problem has none. */
    view_t scale, bias, dscale, dbias, mean, inv_std, running_mean, running_var, sum, sum_sq;
    double eps, momentum;
    double inverse_count;   /* of one channel's elements */
    double variance_factor; /* from the biased variance to the running one */
    int centred;            /* sum_sq is about the mean */

    divisor_t pieces[6]; /* the runs or elements along each axis */
    long long columns, rows;
    long long pivots[BATCHNORM_PIVOTS]; /* rows */

    /* Where runs straddle planes, a slice has any number of columns, but one column's worth of channels. */
    divisor_t plane, lanes;
    int channels, channels_in_slice;
    int plane_pivots[BATCHNORM_PIVOTS];

    int lane_shift; /* a slice's tables have room for 2^lane_shift columns' channels */
    int block_rows; /* that a block takes at a step */
    long long slices;
    divisor_t teams;    /* of blocks; each takes a slice at a time */
    int parts;          /* the blocks in a team */
    int part_rows;      /* from one block's first row to the next block's */
    int step_rows;      /* from one of a thread's rows to its next */
    int steps;          /* the most rows of one slice that a thread has */
    int kept_steps;     /* how many of them stay on chip between the passes */
    int prefetch_steps; /* of the next slice, asked for while the team meets */
    int summed_parts;   /* in partial_sums */
    void *partial_sums; /* [slice][part][channel] */
    void *totals;       /* [slice][channel] */
    void *centres;      /* [slice][channel] */
    unsigned *arrivals; /* a counter for each team */
} batchnorm_params_t;

#endif
