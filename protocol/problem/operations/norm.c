/* Group, instance, layer and RMS norm. */
#include <inttypes.h>

#include "protocol/problem/draft.h"

#define SAVED (SLOT(MEAN) | SLOT(INV_STD))
#define AFFINE (SLOT(SCALE) | SLOT(BIAS))
#define CHANNEL_GRADIENTS (SLOT(DSCALE) | SLOT(DBIAS) | SLOT(SUM))

static bool add_if_given(draft_t *draft, slot_t slot, unsigned allowed) {
    const int64_t channels[AXES] = {1, 1, draft->stated.in_channels, 1, 1, 1};
    return !is_given(draft, slot) || add_typed(draft, slot, channels, DTYPE_F32, allowed);
}

static bool add_forward(draft_t *draft, const int64_t data[AXES]) {
    const int64_t planes[AXES] = {1, data[AXIS_N], data[AXIS_C], 1, 1, 1};
    if (is_given(draft, SLOT_SUM) && (draft->problem->per_pixel || draft->problem->rms))
        return tensor_fail(draft, SLOT_SUM, "", STATUS_INVALID, "goes with neither per_pixel nor rms");
    return add_typed(draft, SLOT_Y, data, draft->stated.type, RESULT_TYPES) &&
           add_if_given(draft, SLOT_BIAS, FLOAT_TYPES) &&
           add_pair(draft, SLOT_SUM, planes, DTYPE_F32, TYPE(F32));
}

static bool add_backward(draft_t *draft, const int64_t data[AXES]) {
    const expr_t *expr = &draft->problem->dy_expr;
    if (expr_names(expr, SLOT_MASK))
        return FAIL(draft->failure, STATUS_INVALID, "problem.dy_expr: only bn_bwd has a mask");
    return add_typed(draft, SLOT_DY, data, draft->stated.type, FLOAT_TYPES) &&
           add_typed(draft, SLOT_DX, data, draft->stated.type, FLOAT_TYPES) &&
           (!expr_names(expr, SLOT_Y) || add_if_given(draft, SLOT_BIAS, FLOAT_TYPES)) &&
           add_if_given(draft, SLOT_DSCALE, FLOAT_TYPES) && add_if_given(draft, SLOT_DBIAS, FLOAT_TYPES) &&
           add_if_given(draft, SLOT_SUM, TYPE(F32));
}

static bool build(draft_t *draft) {
    const description_t *stated = &draft->stated;
    if (stated->in_channels % stated->groups)
        return FAIL(draft->failure, STATUS_INVALID,
                    "problem.groups: %" PRId64 " does not divide the %" PRId64 " channels", stated->groups,
                    stated->in_channels);
    if (stated->per_pixel && stated->groups > 1)
        return FAIL(draft->failure, STATUS_INVALID, "problem.groups: must be 1 with per_pixel");
    int64_t data[AXES] = {1, stated->batch, stated->in_channels};
    int64_t groups[AXES] = {1, stated->batch, stated->groups};
    for (int axis = 0; axis < SPATIAL_AXES; axis++) {
        data[AXIS_D + axis] = stated->input[axis];
        groups[AXIS_D + axis] = stated->per_pixel ? stated->input[axis] : 1;
    }
    draft->problem->norm_groups = stated->groups;
    return add_typed(draft, SLOT_X, data, stated->type, FLOAT_TYPES) &&
           (stated->op == OP_NORM ? add_forward : add_backward)(draft, data) &&
           add_if_given(draft, SLOT_SCALE, FLOAT_TYPES) &&
           add_pair(draft, SLOT_MEAN, groups, DTYPE_F32, TYPE(F32));
}

static void describe(const problem_t *problem, description_t *described) {
    described->groups = problem->norm_groups;
}

/* Nominal. */
static double flops_per_output(const problem_t *problem) {
    return problem->op == OP_NORM ? 5 : 8;
}

/* clang-format off */
#define NORM                                                                                                 \
    .fields = FIELD(GROUPS) | FIELD(PER_PIXEL) | FIELD(RMS) | FIELD(DITHER), .operand = SLOT_X,              \
    .input = SLOT_X, .build = build, .describe = describe, .flops_per_output = flops_per_output

const operation_t norm_operation = {
    NORM, .expressions = TAKES(EPILOGUE), .output = SLOT_Y, .result = SLOT_Y, .in_place = SLOT(X),
    .optional = AFFINE | SAVED | SLOT(SUM) | SLOT(SUM_SQ), .writes = SAVED};
const operation_t norm_bwd_operation = {
    NORM, .expressions = TAKES(DY), .output = SLOT_DY, .result = SLOT_DX, .in_place = SLOT(DY),
    .optional = AFFINE | CHANNEL_GRADIENTS, .writes = CHANNEL_GRADIENTS};
/* clang-format on */
