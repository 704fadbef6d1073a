#include "kernels/reference/bounds.h"

#include <math.h>

#include "kernels/reference/element.h"

static const bounds_t nothing = {0, INFINITY, -INFINITY, false};

static void include(bounds_t *bounds, double point) {
    if (isnan(point))
        bounds->maybe_nan = true;
    if (point < bounds->low)
        bounds->low = point;
    if (point > bounds->high)
        bounds->high = point;
}

static bool is_empty(bounds_t bounds) {
    return bounds.low > bounds.high;
}

bounds_t bounds_around(double value, double radius) {
    if (isfinite(value) && !isfinite(radius))
        return (bounds_t){value, -INFINITY, INFINITY, true};
    bounds_t bounds = nothing;
    bounds.value = value;
    include(&bounds, isfinite(value) ? value - radius : value);
    include(&bounds, isfinite(value) ? value + radius : value);
    return bounds;
}

bounds_t bounds_round(bounds_t bounds, dtype_t type) {
    bounds_t rounded = nothing;
    rounded.value = bounds.value;
    if (!is_empty(bounds)) {
        include(&rounded, element_round(type, bounds.low));
        include(&rounded, element_round(type, bounds.high));
    }
    if (bounds.maybe_nan)
        include(&rounded, element_round(type, NAN));
    return rounded;
}

double bounds_reach(bounds_t bounds, double from) {
    if (is_empty(bounds) || (bounds.low == from && bounds.high == from && !bounds.maybe_nan))
        return 0;
    return bounds.maybe_nan ? INFINITY : fmax(fabs(bounds.low - from), fabs(bounds.high - from));
}

bool bounds_admit(bounds_t bounds, double found) {
    return isnan(found) ? bounds.maybe_nan : found >= bounds.low && found <= bounds.high;
}

/* Between these points of each argument, every operator is monotonic. */
typedef struct {
    double at[8];
    int count;
} points_t;

static void add_if_inside(points_t *points, bounds_t bounds, double point) {
    if (point >= bounds.low && point <= bounds.high)
        points->at[points->count++] = point;
}

static const double minimum_of[EXPR_KIND_COUNT] = {[EXPR_SILU] = -1.2784645427610738,
                                                   [EXPR_GELU] = -0.7517915246935645,
                                                   [EXPR_GELU_TANH] = -0.7524614220710162,
                                                   [EXPR_MISH] = -1.1924312145154952,
                                                   [EXPR_HARDSWISH] = -1.5};

static points_t turning_points(expr_kind_t kind, bounds_t argument, bounds_t other) {
    points_t points = {.count = 0};
    add_if_inside(&points, argument, argument.low);
    if (argument.high > argument.low)
        add_if_inside(&points, argument, argument.high);
    /* The order of a sum decides the sign of a zero. */
    add_if_inside(&points, argument, 0.0);
    add_if_inside(&points, argument, -0.0);
    if (minimum_of[kind] != 0)
        add_if_inside(&points, argument, minimum_of[kind]);
    if (kind == EXPR_EQUAL || kind == EXPR_NOT_EQUAL)
        add_if_inside(&points, argument, other.low);
    if (argument.maybe_nan)
        points.at[points.count++] = NAN;
    return points;
}

/* In roundings: how far a math library may miss. */
static double function_error(expr_kind_t kind, double argument, double result) {
    static const int of_result[EXPR_KIND_COUNT] = {
        [EXPR_SQRT] = 4,      [EXPR_EXP] = 16,  [EXPR_LOG] = 16,       [EXPR_ELU] = 16,
        [EXPR_SIGMOID] = 16,  [EXPR_TANH] = 16, [EXPR_SILU] = 16,      [EXPR_RSQRT] = 16,
        [EXPR_SOFTPLUS] = 16, [EXPR_MISH] = 16, [EXPR_HARDSWISH] = 16, [EXPR_ERF] = 32};
    if (kind == EXPR_POW)
        return result == 0 ? 0 : 16 * fabs(result) * (1 + fabs(log(fabs(result))));
    if (kind == EXPR_GELU || kind == EXPR_GELU_TANH) /* far below zero, 1 + erf cancels */
        return 16 * fabs(argument);
    return of_result[kind] * fabs(result);
}

static void include_result(bounds_t *bounds, expr_kind_t kind, double a, double b, double c,
                           dtype_t arithmetic) {
    double result = expr_apply(kind, arithmetic, a, b, c);
    double error = isfinite(result) ? function_error(kind, a, result) * unit_roundoff(arithmetic) : 0;
    if (error > 0) /* an intermediate may overflow or be flushed where the result is nearly subnormal */
        error += arithmetic == DTYPE_F64 ? 0x1p-1010 : 0x1p-118;
    include(bounds, result - error);
    include(bounds, result + error);
}

static bounds_t apply(const expr_node_t *node, const bounds_t *earlier, dtype_t arithmetic) {
    bounds_t arguments[3] = {0};
    points_t points[3] = {{.count = 1}, {.count = 1}, {.count = 1}};
    int count = expr_arity(node->kind);
    for (int i = 0; i < count; i++) {
        arguments[i] = earlier[node->arguments[i]];
        if (!node->integer)
            arguments[i] = bounds_round(arguments[i], arithmetic);
    }
    for (int i = 0; i < count; i++)
        points[i] = turning_points(node->kind, arguments[i], arguments[i == 0]);

    bounds_t result = nothing;
    result.value =
        expr_apply(node->kind, DTYPE_F64, arguments[0].value, arguments[1].value, arguments[2].value);
    if (node->kind == EXPR_POW && arguments[0].low < 0 && arguments[1].low < arguments[1].high)
        return (bounds_t){result.value, -INFINITY, INFINITY, true};
    for (int a = 0; a < points[0].count; a++)
        for (int b = 0; b < points[1].count; b++)
            for (int c = 0; c < points[2].count; c++)
                include_result(&result, node->kind, points[0].at[a], points[1].at[b], points[2].at[c],
                               arithmetic);
    return result;
}

bounds_t bounds_wrap(bounds_t bounds) {
    bounds_t wrapped = {wrap_int32(bounds.value), wrap_int32(bounds.low), wrap_int32(bounds.high), false};
    if (wrapped.high - wrapped.low != bounds.high - bounds.low) {
        wrapped.low = INT32_MIN;
        wrapped.high = INT32_MAX;
    }
    return wrapped;
}

static bounds_t evaluate(const expr_node_t *node, const bounds_t *earlier, bounds_t value,
                         const expr_inputs_t *inputs, dtype_t arithmetic) {
    switch (node->kind) {
    case EXPR_CONSTANT:
        return bounds_around(node->constant, 0);
    case EXPR_VALUE:
        return value;
    case EXPR_TENSOR:
        return bounds_around(inputs->tensors[node->index], node->index == SLOT_Y ? inputs->acc_error : 0);
    case EXPR_SCALAR:
        return bounds_around(inputs->scalars[node->index], 0);
    default:
        return apply(node, earlier, arithmetic);
    }
}

bounds_t bounds_interpret(const expr_t *expr, bounds_t value, const expr_inputs_t *inputs,
                          dtype_t arithmetic) {
    bounds_t nodes[EXPR_MAX_NODES], result = value;
    for (int i = 0; i < expr->count; i++) {
        result = evaluate(&expr->nodes[i], nodes, value, inputs, arithmetic);
        result = expr->nodes[i].integer ? bounds_wrap(result) : bounds_round(result, arithmetic);
        nodes[i] = result;
    }
    return result;
}

void sum_add_bounds(sum_t *sum, bounds_t term) {
    sum_add(sum, term.value);
    sum->uncertainty += bounds_reach(term, term.value);
}

void sum_merge(sum_t *sum, const sum_t *part) {
    sum->peak = fmax(sum->peak, fabs(sum->total) + part->peak);
    sum->total += part->total;
    sum->magnitudes += part->magnitudes;
    sum->squares += part->squares;
    sum->uncertainty += part->uncertainty;
    sum->terms += part->terms;
}

/* A random walk strays a few times the root of its squares from the straight line to its end. */
double sum_scale(const sum_t *sum) {
    return fmin(sum->magnitudes, sum->peak + 3 * sqrt(sum->squares));
}

/* Roundings to nearest add up as a random walk does; truncations all lean one way, once or twice for each
 * instruction's worth of terms. Neither can exceed the textbook bound, with a whole last place a step. */
double sum_error(const sum_t *sum, dtype_t arithmetic, bool truncating) {
    double terms = (double)sum->terms;
    double roundings = 8 + 2 * sqrt(terms) + (truncating ? terms / 4 : 0);
    double error = fmin(roundings * sum_scale(sum), 2 * (terms + 1) * sum->magnitudes);
    return error * unit_roundoff(arithmetic) + sum->uncertainty;
}
