// Special functions. NVRTC has them built in; AMD's live in a device library that a bare clang lacks.
#include "kernels/arch/base.hip"

namespace special {

#if CKD_PTX

#define CKD_BUILT_IN(name, function)                                                                         \
    template <typename T, typename... Rest> CKD_DEVICE T name(T first, Rest... rest) {                       \
        if constexpr (same_type<T, f32_t>)                                                                   \
            return function##f(first, rest...);                                                              \
        else                                                                                                 \
            return function(first, rest...);                                                                 \
    }

CKD_BUILT_IN(exp_minus_one, expm1)
CKD_BUILT_IN(hyperbolic_tangent, tanh)
CKD_BUILT_IN(error_complement, erfc)
CKD_BUILT_IN(power, pow)

#else

template <typename T> CKD_DEVICE T exp_minus_one(T value) {
    if (!(absolute(value) < T(0.5)))
        return exponential(value) - 1;
    T series = 1;
    CKD_UNROLL
    for (int term = same_type<T, f32_t> ? 8 : 15; term > 1; term--)
        series = multiply_add(series, value * (T(1) / term), T(1));
    return series * value;
}

template <typename T> CKD_DEVICE T hyperbolic_tangent(T value) {
    const T change = exp_minus_one(-2 * absolute(value)), magnitude = -change / (change + 2);
    return value < 0 ? -magnitude : magnitude;
}

// A Taylor series near zero, and Laplace's continued fraction in the tails.
template <typename T> CKD_DEVICE T error_complement(T value) {
    constexpr bool single = same_type<T, f32_t>;
    const T size = absolute(value), square = size * size;
    const T gaussian = exponential(-square) * T(0.5641895835477562869); // over the root of pi
    T tail;
    if (size < T(single ? 1.25 : 2)) {
        T series = 1;
        for (int term = single ? 13 : 32; term > 0; term--)
            series = multiply_add(series, square * (T(2) / (2 * term + 1)), T(1));
        tail = 1 - 2 * size * gaussian * series;
    } else {
        T fraction = size;
        for (int term = single ? 28 : 60; term > 0; term--)
            fraction = size + T(0.5) * term / fraction;
        tail = gaussian / fraction;
    }
    return value < 0 ? 2 - tail : tail;
}

// In f64, since the logarithm's error is multiplied by the exponent.
template <typename T> CKD_DEVICE T power(T base, T exponent) {
    const bool whole = toward_zero(exponent) == exponent;
    const bool odd = whole && toward_zero(exponent / 2) != exponent / 2;
    if (exponent == 0 || base == 1 || (base == -1 && whole))
        return base == -1 && odd ? -1 : 1;
    if (base < 0 && !whole && base > -T(__builtin_inf()))
        return T(__builtin_nan(""));
    const T magnitude = (T)exponential((f64_t)exponent * logarithm(absolute((f64_t)base)));
    return odd && bit_cast<i64_t>((f64_t)base) < 0 ? -magnitude : magnitude;
}

#endif

} // namespace special
