#include "kernels/reference/interpret.h"

#include <math.h>

static double lesser(double a, double b) {
    return isnan(a) || a < b ? a : b;
}

static double greater(double a, double b) {
    return isnan(a) || a > b ? a : b;
}

#define EACH(kind, formula)                                                                                  \
    case EXPR_##kind:                                                                                        \
        for (int i = 0; i < count; i++)                                                                      \
            out[i] = (formula);                                                                              \
        break

void expr_apply_each(expr_kind_t kind, dtype_t arithmetic, int count, const double *a, const double *b,
                     const double *c, double *out) {
    switch (kind) {
        EACH(ADD, a[i] + b[i]);
        EACH(SUBTRACT, a[i] - b[i]);
        EACH(MULTIPLY, a[i] * b[i]);
        EACH(DIVIDE, a[i] / b[i]);
        EACH(NEGATE, -a[i]);
        EACH(LESS, a[i] < b[i]);
        EACH(LESS_EQUAL, a[i] <= b[i]);
        EACH(GREATER, a[i] > b[i]);
        EACH(GREATER_EQUAL, a[i] >= b[i]);
        EACH(EQUAL, a[i] == b[i]);
        EACH(NOT_EQUAL, a[i] != b[i]);
        EACH(SELECT, a[i] != 0 ? b[i] : c[i]);
        EACH(MIN, lesser(a[i], b[i]));
        EACH(MAX, greater(a[i], b[i]));
        EACH(CLAMP, lesser(greater(a[i], b[i]), c[i]));
        EACH(ABS, fabs(a[i]));
        EACH(SQRT, sqrt(a[i]));
        EACH(EXP, exp(a[i]));
        EACH(LOG, log(a[i]));
        EACH(POW, pow(a[i], b[i]));
        EACH(TRUNC, trunc(a[i]));
        EACH(RELU, greater(a[i], 0));
        EACH(LEAKY_RELU, a[i] < 0 ? a[i] * b[i] : a[i]);
        EACH(ELU, a[i] > 0 ? a[i] : b[i] * expm1(a[i]));
        EACH(SIGMOID, 1 / (1 + exp(-a[i])));
        EACH(TANH, tanh(a[i]));
        EACH(SILU, a[i] / (1 + exp(-a[i])));
        EACH(GELU, 0.5 * a[i] * erfc(-a[i] * M_SQRT1_2));
        EACH(GELU_TANH, a[i] / (1 + exp(-1.5957691216057307117 * (a[i] + 0.044715 * a[i] * a[i] * a[i]))));
        EACH(RSQRT, 1 / sqrt(a[i]));
        EACH(ROUND, rint(a[i]));
        EACH(ERF, erf(a[i]));
        EACH(SOFTPLUS, fmax(a[i], 0) + log1p(exp(-fabs(a[i]))));
        EACH(MISH, a[i] * tanh(log1p(exp(a[i]))));
        EACH(HARDSWISH, a[i] * fmin(fmax(a[i] + 3, 0), 6) / 6);
        /* Alone of the exact operations, this could miss f32's result by way of f64's. */
        EACH(FMA,
             arithmetic == DTYPE_F64 ? fma(a[i], b[i], c[i]) : fmaf((float)a[i], (float)b[i], (float)c[i]));
    default:
        break;
    }
}

double expr_apply(expr_kind_t kind, dtype_t arithmetic, double a, double b, double c) {
    double result = NAN;
    expr_apply_each(kind, arithmetic, 1, &a, &b, &c, &result);
    return result;
}
