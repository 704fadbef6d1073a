#include "protocol/problem/build.h"

#include <stdio.h>
#include <string.h>

#include "protocol/problem/draft.h"
#include "protocol/problem/names.h"

/* Copies the kept fields between `from` and `to`, a description and a problem. */
#define COPY_NUMBER(name) to->name = (__typeof__(to->name))from->name;
#define COPY_FLAG COPY_NUMBER
#define COPY_LIST(name) memcpy(to->name, from->name, sizeof to->name);
#define IF_KEPT(code) code
#define IF_USED(code)
#define COPY_FIELD(id, name, shape, least, most, fallback, fate) IF_##fate(COPY_##shape(name))

static bool check_fields(const description_t *described, bool mirrored, failure_t *failure) {
    const operation_t *operation = operations[described->op];
    if (!described->type)
        return FAIL(failure, STATUS_INVALID, "problem.type: is missing");
    if (described->rank == 0 && operation->needs_image)
        return FAIL(failure, STATUS_INVALID, "problem.input: %s needs 1 to 3 spatial lengths",
                    operation->needs_image);
    for (field_t field = 0; field < FIELD_COUNT; field++) {
        const field_rule_t *rule = &field_rules[field];
        bool stated = COMMON_FIELDS >> field & 1 || !field_is_default(described, field);
        int64_t least = mirrored && field == FIELD_PAD_RIGHT ? -rule->most : rule->least;
        if (stated ? !((COMMON_FIELDS | operation->fields) >> field & 1) : operation->required >> field & 1)
            return FAIL(failure, STATUS_INVALID, "problem.%s: %s", rule->name,
                        stated ? "unknown key" : "is missing");
        for (int i = 0; stated && i < field_length(described, field); i++)
            if (!check_range(failure, rule->name, field_numbers(described, field)[i], least, rule->most))
                return false;
    }
    return true;
}

/* Also gives the slots that they name. */
static bool parse_expressions(draft_t *draft, uint64_t *named) {
    problem_t *problem = draft->problem;
    for (int index = 0; index < PROBLEM_EXPRESSIONS; index++) {
        expr_field_t field = problem_expression(problem, index, true);
        expr_t *expr = (expr_t *)field.expr;
        const char *text = draft->stated.expressions[mirror_expression(problem->transposed, index)];
        char path[32];
        stpcpy(stpcpy(path, "problem."), field.name);
        if (*text && !expr_parse(text, &field.scope, path, expr, draft->failure))
            return false;
        if (expr->count && !(operations[problem->op]->expressions >> index & 1))
            return FAIL(draft->failure, STATUS_INVALID, "%s: %s takes no such expression", path,
                        op_names[draft->stated.op]);
        /* The value alone changes nothing, except that to reduce acc is not to reduce the result. */
        if (expr->count == 1 && expr->nodes[0].kind == EXPR_VALUE && expr != &problem->reduced)
            memset(expr, 0, sizeof *expr);
        for (int i = 0; i < expr->count; i++)
            if (expr->nodes[i].kind == EXPR_TENSOR)
                *named |= UINT64_C(1) << expr->nodes[i].index;
    }
    return true;
}

/* Adds the tensors that expressions name, and refuses any that is described but has no part. */
static bool add_other_tensors(draft_t *draft, uint64_t named) {
    problem_t *problem = draft->problem;
    for (slot_t slot = 0; slot < SLOT_COUNT; slot++) {
        if ((named & EXPRESSION_SLOTS) >> slot & 1) {
            slot_t parent = slot >= SLOT_D0 ? result_slot(problem->op) : slot - slot % (OPERAND_EXTRAS + 1);
            const tensor_t *like = &problem->tensors[parent];
            if (!add_tensor(draft, slot, like->lengths, like->type, like))
                return false;
        } else if (is_given(draft, slot) && !problem_has(problem, slot)) {
            return tensor_fail(draft, slot, "", STATUS_INVALID,
                               "neither this operation nor its expressions use such a tensor");
        }
    }
    return true;
}

static void mark_integers(const problem_t *problem, expr_t *expr, slot_t source) {
    for (int i = 0; i < expr->count; i++) {
        expr_node_t *node = &expr->nodes[i];
        if (node->kind == EXPR_VALUE)
            node->integer = op_is_conv(problem->op) && dtype_is_integer(problem->tensors[source].type);
        else if (node->kind == EXPR_TENSOR)
            node->integer = node->index != SLOT_MASK && dtype_is_integer(problem->tensors[node->index].type);
        else if (node->kind == EXPR_ADD || node->kind == EXPR_SUBTRACT)
            node->integer =
                expr->nodes[node->arguments[0]].integer && expr->nodes[node->arguments[1]].integer;
    }
}

static bool build(const description_t *described, bool mirrored, problem_t *to, failure_t *failure) {
    draft_t draft = {*described, to, failure};
    const description_t *from = &draft.stated;
    memset(to, 0, sizeof *to);
    description_fill_defaults(&draft.stated);
    if (!check_fields(from, mirrored, failure))
        return false;
    FIELD_LIST(COPY_FIELD)
    to->spatial_rank = from->rank;
    to->op = from->op;
    to->op = client_op(to);
    uint64_t named = 0;
    if (!parse_expressions(&draft, &named) || !operations[to->op]->build(&draft) ||
        !add_other_tensors(&draft, named))
        return false;
    to->dither &= to->tensors[SLOT_DX].type == DTYPE_BF16;
    /* Both operands are integers, or neither is. */
    for (int index = 0; index < PROBLEM_EXPRESSIONS; index++)
        mark_integers(to, (expr_t *)problem_expression(to, index, false).expr, first_operand(to->op));
    return true;
}

bool problem_build(const description_t *described, problem_t *problem, failure_t *failure) {
    return build(described, false, problem, failure);
}

bool problem_build_mirrored(const description_t *described, problem_t *problem, failure_t *failure) {
    if (!build(described, operations[described->op]->fields & FIELD(TRANSPOSED), problem, failure))
        return false;
    for (int axis = 0; axis < SPATIAL_AXES; axis++)
        problem->transposed |= problem->pad_right[axis] < 0;
    description_t as_client;
    problem_describe(problem, &as_client);
    return problem_build(&as_client, problem, failure);
}

void problem_describe(const problem_t *from, description_t *to) {
    const operation_t *operation = operations[from->op];
    const int64_t *x = from->tensors[from->transposed ? operation->output : operation->input].lengths;
    *to = (description_t){.op = client_op(from),
                          .type = from->tensors[operation->operand].type,
                          .layout = problem_layout(from),
                          .rank = from->spatial_rank,
                          .batch = x[AXIS_N],
                          .in_channels = x[AXIS_G] * x[AXIS_C],
                          .input = {x[AXIS_D], x[AXIS_H], x[AXIS_W]}};
    FIELD_LIST(COPY_FIELD)
    if (operation->describe)
        operation->describe(from, to);
    for (int index = 0; index < PROBLEM_EXPRESSIONS; index++) {
        expr_field_t field = problem_expression(from, index, true);
        expr_print(field.expr, &field.scope, to->expressions[mirror_expression(from->transposed, index)]);
    }
    for (slot_t slot = 0; slot < SLOT_COUNT; slot++) {
        const tensor_t *tensor = &from->tensors[slot];
        described_tensor_t *described = &to->tensors[client_slot(from, slot)];
        if (!problem_has(from, slot))
            continue;
        *described = (described_tensor_t){true, tensor->type, .alignment = tensor->alignment % MAX_ALIGNMENT};
        if (!slot_is_vector(slot))
            described->layout = tensor_layout(tensor, slot_is_filter(from, slot)) ?: LAYOUT_STRIDED;
        if (described->layout == LAYOUT_STRIDED)
            memcpy(described->strides, tensor->strides, sizeof described->strides);
    }
}
