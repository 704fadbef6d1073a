/* Division by a run-time constant, as a multiplication. Good for dividends and divisors below 2^31. */
#ifndef CKD_KERNELS_COMMON_DIVISOR_PARAMS_H
#define CKD_KERNELS_COMMON_DIVISOR_PARAMS_H

typedef struct {
    unsigned value, multiplier, shift;
} divisor_t;

#ifndef __cplusplus
static inline divisor_t make_divisor(long long value) {
    unsigned shift = 0;
    while ((1LL << shift) < value)
        shift++;
    unsigned long long excess = (1ULL << shift) - (unsigned long long)value;
    return (divisor_t){(unsigned)value, (unsigned)((excess << 32) / (unsigned long long)value + 1), shift};
}
#endif

#endif
