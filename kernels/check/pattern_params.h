/* Test data as a function of position, so that the host knows any element of a tensor that a device filled.
 */
#ifndef CKD_KERNELS_CHECK_PATTERN_PARAMS_H
#define CKD_KERNELS_CHECK_PATTERN_PARAMS_H

#ifdef __cplusplus
#define CKD_PATTERN_FUNCTION CKD_DEVICE
#else
#define CKD_PATTERN_FUNCTION static inline
#endif

/* Uniform over (low + i) * step, for i below span. Every such value is exact in a float and in the tensor's
 * own type, so no rounding can tell host from device. */
typedef struct {
    unsigned key;
    int low;
    unsigned span;
    float step;
} pattern_t;

CKD_PATTERN_FUNCTION unsigned pattern_hash(unsigned key, long long index) {
    unsigned bits = key + (unsigned)index * 0x9E3779B1U + (unsigned)(index >> 32) * 0x632BE5ABU;
    bits = (bits ^ bits >> 16) * 0x85EBCA6BU;
    bits = (bits ^ bits >> 13) * 0xC2B2AE35U;
    return bits ^ bits >> 16;
}

CKD_PATTERN_FUNCTION int pattern_pick(pattern_t pattern, long long index) {
    return (int)((unsigned long long)pattern_hash(pattern.key, index) * pattern.span >> 32);
}

CKD_PATTERN_FUNCTION float pattern_value(pattern_t pattern, long long index) {
    return (float)(pattern.low + pattern_pick(pattern, index)) * pattern.step;
}

#endif
