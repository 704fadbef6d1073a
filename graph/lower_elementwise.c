#include <math.h>
#include <stdio.h>

#include "graph/lower.h"

/* A subexpression gets a step of its own if that computes it this many times less often. */
enum { HOISTING_GAIN = 4 };

/* Results lie as the tensors that they are made from, and the planner's own before the caller's. */
static ref_t with_order_of_operands(const formula_t *formula, const ref_t *like) {
    const ref_t *model = NULL;
    for (const ref_t *operand = formula->operands; operand < formula->operands + formula->operand_count;
         operand++)
        if (!ref_broadcasts(operand) &&
            (!model || (model->storage->argument != INTERNAL && operand->storage->argument == INTERNAL)))
            model = operand;
    return model ? *model
                 : ref_dense(like->rank, like->lengths,
                             like->rank > 3 ? order_channels_last(like->rank) : order_row_major());
}

/* With length 1 on the axes that none of these operands varies along. */
static ref_t common_shape(const formula_t *formula, unsigned operands, const ref_t *like) {
    ref_t shape = {.rank = like->rank};
    for (int axis = 0; axis < like->rank; axis++) {
        shape.lengths[axis] = 1;
        for (int i = 0; i < formula->operand_count; i++)
            if (operands >> i & 1 && formula->operands[i].strides[axis])
                shape.lengths[axis] = like->lengths[axis];
    }
    return shape;
}

/* Such as a batchnorm's scale and shift, which stay in f32. */
static void hoist(flow_t *flow, formula_t *formula, int root, const ref_t *like) {
    expr_node_t *node = &formula->expr.nodes[root];
    unsigned operands = formula_operands_below(formula, root);
    if (expr_arity(node->kind) == 0 || operands == 0 || formula->operand_count == FORMULA_OPERANDS)
        return;
    ref_t shape = common_shape(formula, operands, like);
    formula_t part;
    if (ref_elements(&shape) > ref_elements(like) / HOISTING_GAIN ||
        !formula_rewrite(&part, formula, root, NULL)) {
        for (int i = 0; i < expr_arity(node->kind); i++)
            hoist(flow, formula, node->arguments[i], like);
        return;
    }
    for (int i = 0; i < part.operand_count; i++)
        memcpy(part.operands[i].lengths, shape.lengths, sizeof shape.lengths);
    ref_t hoisted = flow_compute(flow, &part, with_order_of_operands(&part, &shape), DTYPE_F32);
    formula->operands[formula->operand_count] = ref_broadcast(&hoisted, like, 0);
    *node = (expr_node_t){.kind = EXPR_TENSOR, .index = (uint8_t)formula->operand_count++};
}

ref_t emit_formula(flow_t *flow, const char *text, const ref_t *operands, const double *scalars,
                   const ref_t *like, dtype_t type) {
    formula_t formula;
    formula_parse(&formula, text, operands, scalars);
    if (flow_fuses(flow)) {
        formula_t hoisted = formula;
        hoist(flow, &hoisted, hoisted.expr.count - 1, like);
        formula_substitute(&formula, &hoisted, NULL);
    }
    return flow_compute(flow, &formula, with_order_of_operands(&formula, like), type);
}

ref_t emit_cast(flow_t *flow, ref_t x, dtype_t type) {
    if (x.storage->type == type)
        return x;
    ref_t compact = ref_compact(x), cast = flow_copy(flow, &compact, type, ref_order(&x));
    return ref_broadcast(&cast, &x, 0);
}

ref_t converted_input(const lowering_t *lowering, const node_t *node, dtype_t type) {
    const network_t *network = lowering->flow->network;
    const node_t *input = node_input(network, node, 0);
    bool widens = flow_fuses(lowering->flow) && input->kind == NODE_CAST && input->shape.type == DTYPE_F32 &&
                  dtype_is_float(node_input(network, input, 0)->shape.type);
    ref_t x = input_ref(lowering, widens ? input : node, 0);
    return emit_cast(lowering->flow, x, type ?: x.storage->type);
}

ref_t lower_cast(lowering_t *lowering, const node_t *node) {
    return converted_input(lowering, node, node->shape.type);
}

ref_t lower_elementwise(lowering_t *lowering, const node_t *node) {
    ref_t like = ref_dense(node->shape.rank, node->shape.lengths, order_row_major()), operands[MAX_D_TENSORS];
    for (int i = 0; i < node->input_count; i++) {
        ref_t input = input_ref(lowering, node, i);
        operands[i] = ref_broadcast(&input, &like, like.rank - input.rank);
    }
    return emit_formula(lowering->flow, node->expression, operands, node->s, &like, node->shape.type);
}

ref_t lower_batchnorm(lowering_t *lowering, const node_t *node) {
    ref_t operands[6] = {input_ref(lowering, node, 0)};
    for (int i = 1; i < 6; i++) {
        ref_t vector = i < 5 ? input_ref(lowering, node, i) : input_value(lowering, node, 0)->owed_bias;
        operands[i] = ref_broadcast(&vector, &operands[0], 1);
    }
    char text[96];
    const char *scale = operands[1].storage ? "(x1/sqrt(x4+s0))" : "(1/sqrt(x4+s0))";
    snprintf(text, sizeof text, "x0*%s+(%s-%s*%s)", scale, operands[2].storage ? "x2" : "0",
             operands[5].storage ? "(x3-x5)" : "x3", scale);
    return emit_formula(lowering->flow, text, operands, &node->eps, &operands[0], node->shape.type);
}

/* What x is computed by, if that is one elementwise step with a floating result. */
static const formula_t *formula_of(const ref_t *x) {
    const step_t *writer = x->storage->writer;
    return writer && writer->op == OP_ELEMENTWISE && ref_equal(x, &writer->y) &&
                   dtype_is_float(x->storage->type)
               ? &writer->epilogue
               : NULL;
}

/* Whether it is a*b + c with b and c broadcast, as the result of an int8 product is. */
static bool scales_and_shifts(const formula_t *formula) {
    const expr_node_t *nodes = formula->expr.nodes;
    return formula->expr.count == 5 && nodes[2].kind == EXPR_MULTIPLY && nodes[4].kind == EXPR_ADD &&
           formula->operand_count == 3 && ref_broadcasts(&formula->operands[1]) &&
           ref_broadcasts(&formula->operands[2]);
}

/* If the formula adds two dequantized values, gives their integers, each one's factor in steps of the result,
 * and what the three zero points come to. False too if f32 would lose that to cancellation. */
static bool adds_quantized(const flow_t *flow, const formula_t *formula, const node_t *quantize,
                           ref_t integers[2], double scalars[3]) {
    const double largest_factor = 256;
    if (formula->expr.count != 3 || formula->expr.nodes[2].kind != EXPR_ADD || formula->operand_count != 2)
        return false;
    scalars[2] = (double)quantize->zero_point;
    for (int i = 0; i < 2; i++) {
        quantized_t term;
        if (!find_quantized(flow, &formula->operands[i], &term) || term.scales.storage)
            return false;
        integers[i] = term.integers;
        scalars[i] = (float)(term.node->scale[0] / quantize->scale[0]);
        scalars[2] -= scalars[i] * (double)term.node->zero_point;
    }
    return fabs(scalars[0]) + fabs(scalars[1]) <= largest_factor;
}

/* A division costs an epilogue more than all the rest, so only values that come from outside get one. */
static ref_t emit_quantize(flow_t *flow, const node_t *node, ref_t x) {
    bool divides = x.storage->is_input || x.storage->constant || !flow_fuses(flow);
    const double scalars[] = {divides ? node->scale[0] : 1 / node->scale[0], (double)node->zero_point};
    const formula_t *formula = divides ? NULL : formula_of(&x);
    if (formula && scales_and_shifts(formula))
        return emit_formula(flow, "fma(x0,x1*s0,x2*s0+s1)", formula->operands, scalars, &x, DTYPE_I8);
    ref_t integers[2];
    double folded[3];
    if (formula && adds_quantized(flow, formula, node, integers, folded))
        return emit_formula(flow, "fma(x0,s0,fma(x1,s1,s2))", integers, folded, &x, DTYPE_I8);
    return emit_formula(flow, divides ? "round(x0/s0)+s1" : "fma(x0,s0,s1)", &x, scalars, &x, DTYPE_I8);
}

ref_t lower_quantize(lowering_t *lowering, const node_t *node) {
    flow_t *flow = lowering->flow;
    ref_t x = input_ref(lowering, node, 0);
    quantized_t before;
    if (find_quantized(flow, &x, &before) && !before.scales.storage && x.storage->type == DTYPE_F32 &&
        before.node->scale[0] == node->scale[0] && before.node->zero_point == node->zero_point)
        return before.integers;
    ref_t y = emit_quantize(flow, node, x);
    y.storage->writer->quantizes = true;
    return y;
}

ref_t emit_dequantize(flow_t *flow, const node_t *node, ref_t integers, ref_t scales) {
    bool is_i8 = integers.storage->type == DTYPE_I8;
    char text[16];
    snprintf(text, sizeof text, "%s*%s", node->zero_point ? "(x0-s1)" : "x0", scales.storage ? "x1" : "s0");
    formula_t formula;
    formula_parse(&formula, text, (ref_t[]){integers, scales},
                  (double[]){node->scale[0], (double)node->zero_point});
    ref_t y = flow_compute(flow, &formula, integers, node->shape.type);
    if (is_i8 && formula.operand_count == 1 + (scales.storage != NULL))
        y.storage->writer->dequantizes = node;
    return y;
}

ref_t lower_dequantize(lowering_t *lowering, const node_t *node) {
    ref_t x = input_ref(lowering, node, 0), scales = input_ref(lowering, node, 1);
    return emit_dequantize(lowering->flow, node, x,
                           scales.storage ? ref_broadcast(&scales, &x, (int)node->axis) : scales);
}

bool find_quantized(const flow_t *flow, const ref_t *ref, quantized_t *quantized) {
    const step_t *writer = ref->storage->writer;
    if (!writer || !writer->dequantizes || !flow_fuses(flow))
        return false;
    const formula_t *formula = &writer->epilogue;
    *quantized = (quantized_t){.node = writer->dequantizes};
    return ref_compose(ref, &writer->y, &formula->operands[0], &quantized->integers) &&
           (formula->operand_count == 1 ||
            ref_compose(ref, &writer->y, &formula->operands[1], &quantized->scales));
}
