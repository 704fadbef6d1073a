/* Each node is computed in double and then rounded. For + - * / and sqrt of floats that gives exactly the
 * float result, so one evaluator serves f32, f64 and int32. */
#include "kernels/families/host/evaluate.h"

#include <string.h>

void round_to_arithmetic(const problem_t *problem, int count, double *values) {
    if (problem->tensors[SLOT_X].type != DTYPE_F64)
        for (int i = 0; i < count; i++)
            values[i] = (float)values[i];
}

static void fill(double *values, int count, double value) {
    for (int i = 0; i < count; i++)
        values[i] = value;
}

static void evaluate_operation(const problem_t *problem, const expr_t *expr, int index, int count,
                               double nodes[][MAX_RUN]) {
    const expr_node_t *node = &expr->nodes[index];
    double converted[3][MAX_RUN] = {0}, results[MAX_RUN] = {0};
    const double *arguments[3] = {converted[0], converted[1], converted[2]};
    for (int i = 0; i < expr_arity(node->kind); i++) {
        const double *argument = nodes[node->arguments[i]];
        if (expr->nodes[node->arguments[i]].integer && !node->integer) {
            memcpy(converted[i], argument, count * sizeof(double));
            round_to_arithmetic(problem, count, converted[i]);
        } else {
            arguments[i] = argument;
        }
    }
    expr_apply_each(node->kind, problem_arithmetic(problem), count, arguments[0], arguments[1], arguments[2],
                    results);
    for (int i = 0; node->integer && i < count; i++)
        results[i] = wrap_int32(results[i]);
    memcpy(nodes[index], results, count * sizeof(double));
}

static void load_mask_bits(const bound_problem_t *bound, const run_t *run, double *bits) {
    run_t element = *run;
    for (int i = 0; i < run->count; i++, element.at[run->axis]++) {
        run_t byte = element;
        byte.at[AXIS_C] /= MASK_BITS;
        uint8_t stored =
            bound->data[SLOT_MASK][offset_of(bound->problem.tensors[SLOT_MASK].strides, byte.at)];
        bits[i] = stored >> element.at[AXIS_C] % MASK_BITS & 1;
    }
}

static void evaluate_nodes(const bound_problem_t *bound, const expr_t *expr, const run_t *run,
                           const double *acc, double *values) {
    double nodes[EXPR_MAX_NODES][MAX_RUN];
    for (int index = 0; index < expr->count; index++) {
        const expr_node_t *node = &expr->nodes[index];
        if (node->kind == EXPR_CONSTANT)
            fill(nodes[index], run->count, node->constant);
        else if (node->kind == EXPR_SCALAR)
            fill(nodes[index], run->count, bound->scalars[node->index]);
        else if (node->kind == EXPR_VALUE)
            memcpy(nodes[index], values, run->count * sizeof(double));
        else if (node->kind == EXPR_TENSOR && node->index == SLOT_Y && acc)
            memcpy(nodes[index], acc, run->count * sizeof(double));
        else if (node->kind == EXPR_TENSOR && node->index == SLOT_MASK)
            load_mask_bits(bound, run, nodes[index]);
        else if (node->kind == EXPR_TENSOR)
            run_load(bound, (slot_t)node->index, run, nodes[index]);
        else
            evaluate_operation(&bound->problem, expr, index, run->count, nodes);
        if (!node->integer)
            round_to_arithmetic(&bound->problem, run->count, nodes[index]);
    }
    memcpy(values, nodes[expr->count - 1], run->count * sizeof(double));
}

void evaluate_run(const bound_problem_t *bound, const expr_t *expr, const run_t *run, double *values) {
    if (expr->count > 0)
        evaluate_nodes(bound, expr, run, NULL, values);
}

void evaluate_gradients(const bound_problem_t *bound, const run_t *run, const double *acc, double *values) {
    if (bound->problem.dy_expr.count > 0)
        evaluate_nodes(bound, &bound->problem.dy_expr, run, acc, values);
}
