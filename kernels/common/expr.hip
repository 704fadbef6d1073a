// The words that expr_print.c uses: one function for each kind of node.
#include "kernels/common/activations.hip"

namespace expr {

using real_t = CKD_REAL_T;

template <typename T> CKD_DEVICE choose_t<is_integer<T>, int, real_t> widen(T value) {
    return convert<choose_t<is_integer<T>, int, real_t>>(value);
}

CKD_DEVICE int add(int a, int b) {
    return (int)((u32_t)a + (u32_t)b);
}
CKD_DEVICE int subtract(int a, int b) {
    return (int)((u32_t)a - (u32_t)b);
}
CKD_DEVICE real_t add(real_t a, real_t b) {
    return ::add(a, b);
}
CKD_DEVICE real_t subtract(real_t a, real_t b) {
    return ::subtract(a, b);
}
CKD_DEVICE real_t multiply(real_t a, real_t b) {
    return ::multiply(a, b);
}
CKD_DEVICE real_t fma(real_t a, real_t b, real_t c) {
    return multiply_add(a, b, c);
}
CKD_DEVICE real_t divide(real_t a, real_t b) {
    return ::divide(a, b);
}

// These divide by a number that is the same for all elements.
struct divider_t {
    CKD_DEVICE real_t divide(real_t a, real_t b) const {
        return ::divide(a, b);
    }
};

// NVIDIA's division branches, so that no two overlap. A rounded reciprocal and one correction give the same
// bits (Brisebarre, Muller and Raina, 2004), while nothing comes near the ends of f32's range.
struct quick_divider_t {
    static constexpr u32_t least_allowed = (127u - 64) << 24, most_allowed = (127u + 64) << 24;
    u32_t below_least = ~0u, most = 0; // twice the bits of the dividends' magnitudes
    bool divisors_fit = true;

    CKD_DEVICE f32_t divide(f32_t a, f32_t b) {
        const u32_t magnitude = 2 * bit_cast<u32_t>(a);
        below_least = smaller(below_least, magnitude - 1); // zero wraps round, and is harmless
        most = larger(most, magnitude);
        divisors_fit &= b > 0x1p-48f && b < 0x1p48f; // a negative one would lose the sign of a zero
        const f32_t inverse = moderate_reciprocal(b), guess = ::multiply(a, inverse);
        return multiply_add(-multiply_add(guess, b, -a), inverse, guess);
    }

    CKD_DEVICE bool was_exact() const {
        return divisors_fit && below_least >= least_allowed && most <= most_allowed;
    }
};

// Cheaper still, for the divisions that end an expression: this leaves them undone, and bounds their result
// by two products. Rounding keeps order, so where both bounds round to one byte, so does the result.
struct deferring_divider_t {
    f32_t product = 1, margin = 0x1p-23f;
    bool divisors_fit = true; // so that no step leaves f32's range unless the result leaves a byte's

    CKD_DEVICE f32_t divide(f32_t a, f32_t b) {
        product = ::multiply(product, b);
        margin += 0x1p-23f; // this rounding, and the true division's
        divisors_fit &= absolute(product) > 0x1p-48f && absolute(product) < 0x1p48f;
        return a;
    }

    // `Side` is -1 for the bound nearer to zero, or 1.
    template <int Side> CKD_DEVICE f32_t bound(f32_t dividend) const {
        const f32_t inverse = moderate_reciprocal(product);
        return ::multiply(dividend, multiply_add(inverse, Side * margin, inverse));
    }
};

CKD_DEVICE real_t negate(real_t a) {
    return -a;
}

CKD_DEVICE real_t less(real_t a, real_t b) {
    return a < b;
}
CKD_DEVICE real_t less_equal(real_t a, real_t b) {
    return a <= b;
}
CKD_DEVICE real_t greater(real_t a, real_t b) {
    return a > b;
}
CKD_DEVICE real_t greater_equal(real_t a, real_t b) {
    return a >= b;
}
CKD_DEVICE real_t equal(real_t a, real_t b) {
    return a == b;
}
CKD_DEVICE real_t not_equal(real_t a, real_t b) {
    return a != b;
}
CKD_DEVICE real_t select(real_t condition, real_t a, real_t b) {
    return condition != 0 ? a : b;
}

CKD_DEVICE real_t min(real_t a, real_t b) {
#if CKD_PTX >= 800
    if constexpr (same_type<real_t, f32_t>)
        return ptx::smaller_or_nan((f32_t)a, (f32_t)b);
#endif
    return b != b ? b : smaller(a, b);
}
CKD_DEVICE real_t max(real_t a, real_t b) {
#if CKD_PTX >= 800
    if constexpr (same_type<real_t, f32_t>)
        return ptx::larger_or_nan((f32_t)a, (f32_t)b);
#endif
    return b != b ? b : larger(a, b);
}
CKD_DEVICE real_t clamp(real_t a, real_t low, real_t high) {
    return expr::min(expr::max(a, low), high);
}

CKD_DEVICE real_t abs(real_t a) {
    return absolute(a);
}
CKD_DEVICE real_t sqrt(real_t a) {
    return square_root(a);
}
CKD_DEVICE real_t rsqrt(real_t a) {
    return special::inverse_root(a);
}
CKD_DEVICE real_t erf(real_t a) {
    return special::error_function(a);
}
CKD_DEVICE real_t exp(real_t a) {
    return exponential(a);
}
CKD_DEVICE real_t log(real_t a) {
    return logarithm(a);
}
CKD_DEVICE real_t pow(real_t a, real_t b) {
    return special::power(a, b);
}
CKD_DEVICE real_t trunc(real_t a) {
    return toward_zero(a);
}
CKD_DEVICE real_t round(real_t a) {
    return special::nearest_whole(a);
}

CKD_DEVICE real_t relu(real_t a) {
    return expr::max(a, 0);
}
CKD_DEVICE real_t leaky_relu(real_t a, real_t slope) {
    return a < 0 ? ::multiply(a, slope) : a;
}
CKD_DEVICE real_t elu(real_t a, real_t alpha) {
    return a < 0 ? ::multiply(alpha, special::exp_minus_one(a)) : a;
}
CKD_DEVICE real_t sigmoid(real_t a) {
    return special::logistic(a);
}
CKD_DEVICE real_t tanh(real_t a) {
    return special::hyperbolic_tangent(a);
}
CKD_DEVICE real_t silu(real_t a) {
    return ::multiply(a, special::logistic(a));
}
CKD_DEVICE real_t gelu(real_t a) {
    return ::multiply(a, special::normal_distribution(a));
}
CKD_DEVICE real_t gelu_tanh(real_t a) {
    const real_t slope = multiply_add(a * a, real_t(0.071354816272600248776), real_t(1.5957691216057307117));
    return ::multiply(a, sigmoid(a * slope));
}
CKD_DEVICE real_t softplus(real_t a) {
    return special::soft_plus(a);
}
CKD_DEVICE real_t mish(real_t a) {
    return ::multiply(a, special::mish_gate(a));
}
CKD_DEVICE real_t hardswish(real_t a) {
    return ::multiply(a, smaller(larger(::add(a, real_t(3)), real_t(0)), real_t(6)) * (real_t(1) / 6));
}

} // namespace expr
