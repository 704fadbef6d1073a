/* Fused expressions, as trees. Client text ends at the parser: everything later works from the tree. */
#ifndef CKD_PROTOCOL_PROBLEM_EXPR_H
#define CKD_PROTOCOL_PROBLEM_EXPR_H

#include <stdbool.h>
#include <stdint.h>

enum { EXPR_MAX_TEXT = 1024, EXPR_MAX_NODES = 96, EXPR_MAX_DEPTH = 24 };

/* Kind, spelling, number of arguments. Comparisons give 1 or 0. min, max, clamp and relu pass NaN on. */
#define EXPR_KIND_LIST(X)                                                                                    \
    X(CONSTANT, "", 0) /* `constant` */                                                                      \
    X(VALUE, "", 0)    /* the value being transformed: acc, x0, w0 or dy0 */                                 \
    X(TENSOR, "", 0)   /* the element of the tensor in slot `index` */                                       \
    X(SCALAR, "", 0)   /* run-time scalar `index` */                                                         \
    X(ADD, "+", 2)                                                                                           \
    X(SUBTRACT, "-", 2)                                                                                      \
    X(MULTIPLY, "*", 2)                                                                                      \
    X(DIVIDE, "/", 2)                                                                                        \
    X(NEGATE, "-", 1)                                                                                        \
    X(LESS, "<", 2)                                                                                          \
    X(LESS_EQUAL, "<=", 2)                                                                                   \
    X(GREATER, ">", 2)                                                                                       \
    X(GREATER_EQUAL, ">=", 2)                                                                                \
    X(EQUAL, "==", 2)                                                                                        \
    X(NOT_EQUAL, "!=", 2)                                                                                    \
    X(SELECT, "select", 3) /* select(c, a, b): a where c is not 0, else b */                                 \
    X(MIN, "min", 2)                                                                                         \
    X(MAX, "max", 2)                                                                                         \
    X(CLAMP, "clamp", 3) /* clamp(v, low, high) = min(max(v, low), high) */                                  \
    X(ABS, "abs", 1)                                                                                         \
    X(SQRT, "sqrt", 1)                                                                                       \
    X(EXP, "exp", 1)                                                                                         \
    X(LOG, "log", 1)                                                                                         \
    X(POW, "pow", 2)                                                                                         \
    X(TRUNC, "trunc", 1)                                                                                     \
    X(RELU, "relu", 1)                                                                                       \
    X(LEAKY_RELU, "leaky_relu", 2) /* leaky_relu(v, slope) */                                                \
    X(ELU, "elu", 2)               /* elu(v, alpha) */                                                       \
    X(SIGMOID, "sigmoid", 1)                                                                                 \
    X(TANH, "tanh", 1)                                                                                       \
    X(SILU, "silu", 1)                                                                                       \
    X(GELU, "gelu", 1) /* the exact form, with erf */                                                        \
    X(GELU_TANH, "gelu_tanh", 1)                                                                             \
    X(RSQRT, "rsqrt", 1)                                                                                     \
    X(ROUND, "round", 1) /* ties to even */                                                                  \
    X(ERF, "erf", 1)                                                                                         \
    X(SOFTPLUS, "softplus", 1)                                                                               \
    X(MISH, "mish", 1)                                                                                       \
    X(HARDSWISH, "hardswish", 1)                                                                             \
    X(FMA, "fma", 3) /* fma(a, b, c) = a*b + c, rounded once */

#define EXPR_ENUMERATOR(id, spelling, arity) EXPR_##id,
typedef enum { EXPR_KIND_LIST(EXPR_ENUMERATOR) EXPR_KIND_COUNT } expr_kind_t;
#undef EXPR_ENUMERATOR

typedef struct {
    uint8_t kind;         /* expr_kind_t */
    uint8_t arguments[3]; /* earlier nodes */
    uint8_t index;
    /* An int32: an integer tensor, an integer value, or the wrapping + or - of two such nodes. Every other
     * node converts its arguments to f32 (f64 for f64 data) and rounds once; nothing is contracted. */
    bool integer;
    double constant;
} expr_node_t;

/* Arguments come before their users, and the last node is the result. No nodes: the value unchanged. */
typedef struct {
    int count;
    expr_node_t nodes[EXPR_MAX_NODES];
} expr_t;

#endif
