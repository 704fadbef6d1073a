/* What a problem is, once validated. Plain data: it can be copied, and holds no address. */
#ifndef CKD_PROTOCOL_PROBLEM_PROBLEM_H
#define CKD_PROTOCOL_PROBLEM_PROBLEM_H

#include <stdbool.h>
#include <stdint.h>

#include "protocol/problem/dtype.h"
#include "protocol/problem/expr.h"

typedef enum {
#define OPERATION(id, name, kind) OP_##id,
#include "protocol/problem/operations/operations.def"
#undef OPERATION
    OP_COUNT
} op_t;

/* Every tensor has six axes, and missing ones have length 1: a 1-D problem uses W, a 2-D one H and W.
 *     x, dx  (G, N, C, D, H, W)     w, dw  (G, K, C, Z, Y, X)     y, dy  (G, N, K, D, H, W)
 * C and K count one group's channels. Batchnorm has G = 1; its parameters and statistics have length 1 on
 * the axes that it reduces. */
enum { AXIS_G, AXIS_N, AXIS_C, AXIS_D, AXIS_H, AXIS_W, AXES };
enum { SPATIAL_AXES = 3, MAX_D_TENSORS = 8, OPERAND_EXTRAS = 3, MASK_BITS = 8, MAX_ALIGNMENT = 16 };

/* The tensors that a problem can name. An operand's extras follow it, and have its lengths. ckd.h has the
 * same numbers, so add at the end. */
/* clang-format off */
#define SLOT_LIST(F)                                                                                         \
    F(X, "x") F(X1, "x1") F(X2, "x2") F(X3, "x3")                                                            \
    F(W, "w") F(W1, "w1") F(W2, "w2") F(W3, "w3")                                                            \
    F(DY, "dy") F(DY1, "dy1") F(DY2, "dy2") F(DY3, "dy3")                                                    \
    F(Y, "y") F(DX, "dx") F(DW, "dw")                                                                        \
    /* with the result's lengths */                                                                          \
    F(D0, "d0") F(D1, "d1") F(D2, "d2") F(D3, "d3") F(D4, "d4") F(D5, "d5") F(D6, "d6") F(D7, "d7")          \
    /* f32 reductions: one element; then one for each (G, C) of the result */                                \
    F(AMAX, "amax") F(SUM, "sum") F(SUM_SQ, "sum_sq")                                                        \
    F(SCALE, "scale") F(BIAS, "bias") F(DSCALE, "dscale") F(DBIAS, "dbias")                                  \
    F(MEAN, "mean") F(INV_STD, "inv_std") F(RUNNING_MEAN, "running_mean") F(RUNNING_VAR, "running_var")       \
    /* batchnorm: a bit for each element of y, MASK_BITS channels to a byte; and dy after its expression */  \
    F(MASK, "mask") F(DRESIDUAL, "dresidual")                                                                  \
    /* max pooling: the number of the tap that each element of y came from, as an unsigned byte */           \
    F(ARGMAX, "argmax")

/* clang-format on */

#define SLOT_ENUMERATOR(id, name) SLOT_##id,
typedef enum { SLOT_LIST(SLOT_ENUMERATOR) SLOT_COUNT } slot_t;
#undef SLOT_ENUMERATOR

/* Sets of slots. */
#define SLOT(id) (UINT64_C(1) << SLOT_##id)
#define SLOT_RANGE(first, last) (2 * SLOT(last) - SLOT(first))
#define EXPRESSION_SLOTS (SLOT_RANGE(X1, X3) | SLOT_RANGE(W1, W3) | SLOT_RANGE(DY1, DY3) | SLOT_RANGE(D0, D7))
#define VECTOR_SLOTS                                                                                         \
    SLOT_RANGE(AMAX, RUNNING_VAR) /* reductions, parameters and statistics: always packed                    \
                                   */

typedef struct {
    dtype_t type;  /* DTYPE_NONE: the problem has no such tensor */
    int alignment; /* of its address, in bytes: a power of two from the element size to MAX_ALIGNMENT */
    int64_t lengths[AXES]; /* each below 2^31; only the batch may be 0 */
    int64_t strides[AXES]; /* in elements, never negative; 0 on an axis of length 1, or to broadcast */
} tensor_t;

/* Run-time values are no part of a problem, or of its key: s0 to s7, then batchnorm's two. */
enum { EXPR_SCALARS = 8, SCALAR_EPS = EXPR_SCALARS, SCALAR_MOMENTUM, SCALAR_COUNT };
enum { SCALAR_FILL = 7 }; /* a pad's constant */

typedef enum { SAMPLE_NEAREST, SAMPLE_NEAREST_EXACT, SAMPLE_LINEAR, SAMPLE_CORNERS } sampling_t;
enum { SPACING_BITS = 32 };

typedef struct {
    op_t op;
    int spatial_rank; /* 1 to 3; batchnorm and elementwise 0 to 3 */
    tensor_t tensors[SLOT_COUNT];

    /* Convolution and pooling, in the order D, H, W. Kernels take the output's size from its tensor, not from
     * pad_right, which a transposed problem's output padding can make negative. */
    int64_t stride[SPATIAL_AXES], dilation[SPATIAL_AXES], pad_left[SPATIAL_AXES], pad_right[SPATIAL_AXES];
    /* The client stated this as a transposed convolution, so its names for x and y, and for fwd and bwd_data,
     * mirror the ones here. Only names depend on it. */
    bool transposed;
    bool tf32;   /* f32 operands may be rounded to tf32 */
    int split_k; /* bwd_weight: the number of slices of the sum, or 0 for the tuner's choice */

    bool centred;   /* sum_sq is of distances from the mean. bn_train, which reads it, takes this too. */
    bool per_image; /* each image has its own sum and sum_sq */

    int64_t window[SPATIAL_AXES]; /* pooling: its lengths, whose product is below 2^31 */
    bool exclude_padding;         /* avg_pool divides by the number of elements that are inside x */

    sampling_t sampling;           /* upsampling */
    int64_t spacing[SPATIAL_AXES]; /* likewise: see sample_spacing */
    bool reflect;                  /* a pad mirrors x */

    bool per_activation;  /* batchnorm reduces N alone */
    bool biased_variance; /* running_var takes the biased variance, as in CK */

    /* The other norms, whose tensors have G = 1. */
    int64_t norm_groups; /* of channels, each with statistics of its own */
    bool per_pixel;      /* and so has each pixel, rather than each image */
    bool rms;            /* the mean is taken to be 0 */

    bool dither; /* a norm's dx, in bf16, is dithered before it is rounded */

    expr_t epilogue; /* of acc, d0 to d7: gives y, dx or dw. Not in bn_bwd. */
    expr_t reduced;  /* of the same: what amax, sum and sum_sq reduce. No nodes: the result as stored. */
    /* Of an operand and its extras. In a convolution the value is rounded to the operand's type; bn_bwd, the
     * only batchnorm with one (dy_expr), rounds it only to store dresidual. That expression may also name
     * SLOT_MASK, for the element's bit, and SLOT_Y, for the forward pass's acc, which is computed from x. */
    expr_t x_expr, w_expr, dy_expr;
} problem_t;

enum {
    EXPRESSION_EPILOGUE,
    EXPRESSION_REDUCE,
    EXPRESSION_X,
    EXPRESSION_W,
    EXPRESSION_DY,
    PROBLEM_EXPRESSIONS
};
#define TAKES(expression) (1u << EXPRESSION_##expression)

struct draft;
struct description;

/* All that the protocol knows of an operation. Each is defined in operations/. */
typedef struct {
    uint64_t fields, required; /* sets of FIELD(), beside the common ones */
    const char *needs_image;   /* if it must have a spatial axis, what the refusal calls it */
    unsigned expressions;      /* a set of TAKES() */

    slot_t operand;       /* the input whose type is the problem's */
    slot_t input, output; /* in x's and in y's place, whichever way it runs */
    slot_t result;        /* the main tensor that it writes */
    /* Sets of SLOT(). Any other tensor that a problem has is only read. */
    uint64_t writes, updates; /* beside the result; what is updated is also read */
    uint64_t optional;
    uint64_t in_place; /* inputs that may be the very same memory as the result, as any D tensor may */

    bool (*build)(struct draft *draft); /* adds its tensors, with their lengths and types */
    /* Recovers the fields that problem_t does not keep, but for the common ones. May be NULL. */
    void (*describe)(const problem_t *problem, struct description *described);
    double (*flops_per_output)(const problem_t *problem);
} operation_t;

extern const operation_t *const operations[OP_COUNT];

static inline bool op_is_conv(op_t op) {
    return op == OP_FWD || op == OP_BWD_DATA || op == OP_BWD_WEIGHT;
}

static inline bool op_is_batchnorm(op_t op) {
    return op == OP_BN_TRAIN || op == OP_BN_INFER || op == OP_BN_BWD;
}

static inline bool op_is_norm(op_t op) {
    return op == OP_NORM || op == OP_NORM_BWD;
}

static inline bool op_is_pooling(op_t op) {
    return op == OP_MAX_POOL || op == OP_AVG_POOL || op == OP_ELEMENTWISE;
}

static inline bool op_is_unpooling(op_t op) {
    return op == OP_MAX_POOL_BWD || op == OP_AVG_POOL_BWD;
}

static inline bool op_is_resampling(op_t op) {
    return op == OP_UPSAMPLE || op == OP_PAD;
}

/* Upsampling: how far apart y's pixels are on a spatial axis, in x's. The problem's `spacing` is that times
 * 2^SPACING_BITS, or 0 if it follows from the lengths. */
float sample_spacing(const problem_t *problem, int axis);

static inline int64_t window_elements(const problem_t *problem) {
    return problem->window[0] * problem->window[1] * problem->window[2];
}

static inline bool problem_has(const problem_t *problem, slot_t slot) {
    return problem->tensors[slot].type != DTYPE_NONE;
}

/* Both are true of running statistics in training, and false of a tensor that the problem lacks. */
bool problem_reads(const problem_t *problem, slot_t slot);
bool problem_writes(const problem_t *problem, slot_t slot);

double problem_flops(const problem_t *problem);

/* Each tensor once: broadcast ones at their stored size, and only the pixels of x that some window touches.
 */
double problem_bytes(const problem_t *problem);

static inline bool expr_names(const expr_t *expr, slot_t slot) {
    for (int i = 0; i < expr->count; i++)
        if (expr->nodes[i].kind == EXPR_TENSOR && expr->nodes[i].index == slot)
            return true;
    return false;
}

/* A norm's x, cut to the first of the groups of elements that share statistics. */
static inline tensor_t norm_group(const problem_t *problem) {
    tensor_t group = problem->tensors[SLOT_X];
    group.lengths[AXIS_N] = 1;
    group.lengths[AXIS_C] /= problem->norm_groups;
    for (int axis = 0; axis < AXES; axis++) {
        group.lengths[axis] = axis >= AXIS_D && problem->per_pixel ? 1 : group.lengths[axis];
        group.strides[axis] *= group.lengths[axis] > 1;
    }
    return group;
}

static inline bool norm_sums_channels(const problem_t *problem) {
    return problem->op == OP_NORM_BWD && (problem_has(problem, SLOT_DSCALE) ||
                                          problem_has(problem, SLOT_DBIAS) || problem_has(problem, SLOT_SUM));
}

static inline slot_t first_operand(op_t op) {
    return operations[op]->operand;
}

static inline slot_t input_slot(op_t op) {
    return operations[op]->input;
}

static inline slot_t filter_slot(op_t op) {
    return op == OP_BWD_WEIGHT ? SLOT_DW : SLOT_W;
}

static inline slot_t output_slot(op_t op) {
    return operations[op]->output;
}

static inline slot_t result_slot(op_t op) {
    return operations[op]->result;
}

static inline int64_t tensor_elements(const tensor_t *tensor) {
    int64_t count = 1;
    for (int axis = 0; axis < AXES; axis++)
        count *= tensor->lengths[axis];
    return count;
}

/* Bytes from the first element to the end of the last. Validation has shown that this cannot overflow. */
static inline int64_t tensor_extent(const tensor_t *tensor) {
    if (tensor_elements(tensor) == 0)
        return 0;
    int64_t last = 0;
    for (int axis = 0; axis < AXES; axis++)
        last += (tensor->lengths[axis] - 1) * tensor->strides[axis];
    return (last + 1) * dtype_size(tensor->type);
}

#endif
