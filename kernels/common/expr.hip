// The words that expr_print.c uses: one function for each kind of node.
#include "kernels/common/special.hip"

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
CKD_DEVICE real_t divide(real_t a, real_t b) {
    return ::divide(a, b);
}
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
    return b != b ? b : smaller(a, b);
}
CKD_DEVICE real_t max(real_t a, real_t b) {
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

CKD_DEVICE real_t relu(real_t a) {
    return a < 0 ? 0 : a;
}
CKD_DEVICE real_t leaky_relu(real_t a, real_t slope) {
    return a < 0 ? ::multiply(a, slope) : a;
}
CKD_DEVICE real_t elu(real_t a, real_t alpha) {
    return a < 0 ? ::multiply(alpha, special::exp_minus_one(a)) : a;
}
CKD_DEVICE real_t sigmoid(real_t a) {
    return 1 / (1 + exponential(-a));
}
CKD_DEVICE real_t tanh(real_t a) {
    return special::hyperbolic_tangent(a);
}
CKD_DEVICE real_t silu(real_t a) {
    return a / (1 + exponential(-a));
}
CKD_DEVICE real_t gelu(real_t a) {
    return ::multiply(real_t(0.5) * a, special::error_complement(a * real_t(-0.7071067811865475244)));
}

} // namespace expr
