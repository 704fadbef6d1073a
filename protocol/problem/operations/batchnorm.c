#include <string.h>

#include "protocol/problem/draft.h"

#define SAVED (SLOT(MEAN) | SLOT(INV_STD))
#define RUNNING (SLOT(RUNNING_MEAN) | SLOT(RUNNING_VAR))

static bool add_mask(draft_t *draft, const int64_t data[AXES]) {
    const problem_t *problem = draft->problem;
    if (data[AXIS_C] % MASK_BITS || problem->per_activation || problem->tensors[SLOT_X].type == DTYPE_F64)
        return tensor_fail(draft, SLOT_MASK, "", STATUS_INVALID,
                           "needs a multiple of 8 channels, and neither per_activation nor f64");
    int64_t bytes[AXES];
    memcpy(bytes, data, sizeof bytes);
    bytes[AXIS_C] /= MASK_BITS;
    return add_typed(draft, SLOT_MASK, bytes, DTYPE_I8, TYPE(I8));
}

static bool add_gradients(draft_t *draft, const int64_t data[AXES], const int64_t kept[AXES],
                          dtype_t statistic, unsigned floats) {
    const expr_t *expr = &draft->problem->dy_expr;
    dtype_t type = draft->stated.type;
    bool recomputes = expr_names(expr, SLOT_Y);
    if (recomputes && !is_given(draft, SLOT_MEAN))
        return FAIL(draft->failure, STATUS_INVALID,
                    "problem.dy_expr: acc needs the tensors mean and inv_std");
    return add_typed(draft, SLOT_DY, data, type, floats) && add_typed(draft, SLOT_DX, data, type, floats) &&
           (recomputes ? add_pair : add_typed)(draft, SLOT_SCALE, kept, statistic, floats) &&
           add_pair(draft, SLOT_DSCALE, kept, statistic, floats) &&
           add_pair(draft, SLOT_MEAN, kept, statistic, 1u << statistic) &&
           (!expr_names(expr, SLOT_MASK) || add_mask(draft, data)) &&
           (!is_given(draft, SLOT_DRESIDUAL) || add_typed(draft, SLOT_DRESIDUAL, data, type, floats));
}

static bool build(draft_t *draft) {
    problem_t *problem = draft->problem;
    op_t op = problem->op;
    int64_t data[AXES] = {1, draft->stated.batch, draft->stated.in_channels};
    int64_t kept[AXES] = {1, 1, draft->stated.in_channels};
    for (int axis = 0; axis < SPATIAL_AXES; axis++) {
        data[AXIS_D + axis] = draft->stated.input[axis];
        kept[AXIS_D + axis] = problem->per_activation ? draft->stated.input[axis] : 1;
    }
    if (!add_typed(draft, SLOT_X, data, draft->stated.type,
                   FLOAT_TYPES | TYPE(F64) | (op == OP_BN_INFER ? TYPE(I8) : 0)))
        return false;
    bool wide = problem->tensors[SLOT_X].type == DTYPE_F64;
    dtype_t statistic = wide ? DTYPE_F64 : DTYPE_F32;
    unsigned floats = wide ? TYPE(F64) : FLOAT_TYPES;
    if (problem->centred && (op != OP_BN_TRAIN || !is_given(draft, SLOT_SUM_SQ)))
        return FAIL(draft->failure, STATUS_INVALID, "problem.centred: needs bn_train, and the tensor sum_sq");
    problem->biased_variance &= op == OP_BN_TRAIN && is_given(draft, SLOT_RUNNING_VAR);

    if (op == OP_BN_BWD)
        return add_gradients(draft, data, kept, statistic, floats);
    if (!add_typed(draft, SLOT_Y, data, draft->stated.type, wide ? TYPE(F64) : RESULT_TYPES) ||
        !add_pair(draft, SLOT_SCALE, kept, statistic, floats) ||
        !add_pair(draft, SLOT_RUNNING_MEAN, kept, statistic, floats))
        return false;
    if (op == OP_BN_INFER)
        return true;
    bool takes_sums = !wide && !problem->per_activation;
    return add_pair(draft, SLOT_MEAN, kept, statistic, 1u << statistic) &&
           (!is_given(draft, SLOT_MASK) || add_mask(draft, data)) &&
           (!takes_sums || add_pair(draft, SLOT_SUM, kept, DTYPE_F32, TYPE(F32)));
}

/* Nominal. */
static double flops_per_output(const problem_t *problem) {
    return problem->op == OP_BN_TRAIN ? 5 : problem->op == OP_BN_INFER ? 2 : 8;
}

/* clang-format off */
#define BATCHNORM                                                                                            \
    .fields = FIELD(PER_ACTIVATION) | FIELD(BIASED_VARIANCE) | FIELD(CENTRED) | FIELD(DITHER),               \
    .operand = SLOT_X, .input = SLOT_X, .build = build, .flops_per_output = flops_per_output

const operation_t bn_train_operation = {
    BATCHNORM, .expressions = TAKES(EPILOGUE), .output = SLOT_Y, .result = SLOT_Y, .in_place = SLOT(X),
    .optional = SAVED | RUNNING | SLOT(SUM) | SLOT(SUM_SQ) | SLOT(MASK),
    .writes = SAVED | SLOT(MASK), .updates = RUNNING};
const operation_t bn_infer_operation = {
    BATCHNORM, .expressions = TAKES(EPILOGUE), .output = SLOT_Y, .result = SLOT_Y, .in_place = SLOT(X)};
const operation_t bn_bwd_operation = {
    BATCHNORM, .expressions = TAKES(DY), .output = SLOT_DY, .result = SLOT_DX, .in_place = SLOT(DY),
    .optional = SAVED | SLOT(DRESIDUAL), .writes = SLOT(DSCALE) | SLOT(DBIAS) | SLOT(DRESIDUAL)};
/* clang-format on */
