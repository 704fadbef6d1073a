#include "kernels/arch/base.hip"
#include "kernels/common/divisor_params.h"

CKD_DEVICE int quotient(int dividend, const divisor_t &divisor) {
    const u32_t high = (u32_t)((u64_t)(u32_t)dividend * divisor.multiplier >> 32);
    return (int)((high + (u32_t)dividend) >> divisor.shift);
}

// Takes the lowest digit off a mixed-radix index, and returns it.
CKD_DEVICE int peel(int &index, const divisor_t &radix) {
    const int rest = quotient(index, radix), digit = index - rest * (int)radix.value;
    index = rest;
    return digit;
}

CKD_DEVICE int peel(i64_t &index, const divisor_t &radix) {
    const i64_t rest = (i64_t)((u64_t)index / radix.value), digit = index - rest * radix.value;
    index = rest;
    return (int)digit;
}
