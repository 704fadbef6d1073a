/* The statistics that batchnorm and the other norms share, with how far a correct kernel may miss them. */
#ifndef CKD_KERNELS_REFERENCE_STATISTICS_H
#define CKD_KERNELS_REFERENCE_STATISTICS_H

#include <math.h>

#include "kernels/common/dither_params.h"

typedef struct {
    double value, error;
} measured_t;

/* For `count` elements with these exact moments. The variance's error grows with the mean only through the
 * mean's own, so that a kernel which subtracts two large sums fails where the mean dwarfs the spread. */
static inline void allow_for_summing(measured_t *mean, measured_t *variance, double count, double roundoff) {
    double relative = roundoff * (16 + sqrt(count) / 2), spread = sqrt(variance->value);
    mean->error = relative * (fabs(mean->value) + 4 * spread);
    variance->error = 4 * relative * variance->value + mean->error * (spread + mean->error);
}

static inline measured_t inverse_deviation(measured_t variance, double eps, double roundoff) {
    double inv_std = 1 / sqrt(variance.value + eps);
    double highest = 1 / sqrt(fmax(variance.value - variance.error, fmin(variance.value, 0)) + eps);
    double lowest = 1 / sqrt(variance.value + variance.error + eps);
    return (measured_t){inv_std, fmax(highest - inv_std, inv_std - lowest) + 8 * roundoff * inv_std};
}

/* (x - mean) * inv_std, or x * inv_std - mean * inv_std. */
static inline measured_t standardise(double x, measured_t mean, measured_t inv_std, double roundoff) {
    double error = (inv_std.value + inv_std.error) * mean.error + fabs(x - mean.value) * inv_std.error +
                   4 * roundoff * (fabs(x) + fabs(mean.value)) * fabs(inv_std.value);
    return (measured_t){(x - mean.value) * inv_std.value, error};
}

static inline measured_t scale_and_shift(measured_t normal, double scale, double bias, double roundoff) {
    return (measured_t){scale * normal.value + bias, fabs(scale) * normal.error + 4 * roundoff * fabs(bias)};
}

/* Times any of the factors that `dither` may take. */
static inline measured_t dithered(measured_t dx) {
    return (measured_t){dx.value, dx.error + DITHER_REACH * (fabs(dx.value) + dx.error)};
}

#endif
