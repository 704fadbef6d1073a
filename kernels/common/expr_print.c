#include "kernels/common/expr_print.h"

#include <inttypes.h>
#include <string.h>

#define EXPR_ROW(id, spelling, arity) {#id, arity},
static const struct {
    const char *name;
    int arity;
} kinds[] = {EXPR_KIND_LIST(EXPR_ROW)};

static void print_constant(launch_t *launch, double constant) {
    /* As bits, which keeps infinities, signed zeros and every digit, whatever the locale. */
    uint64_t bits;
    memcpy(&bits, &constant, sizeof bits);
    launch_print(launch, "real_t(bit_cast<double>(0x%" PRIx64 "ull))", bits);
}

/* Whether a node's value differs from element to element. */
static bool varies(const expr_node_t *node, const bool *earlier_vary) {
    bool found = node->kind == EXPR_VALUE || node->kind == EXPR_TENSOR;
    for (int i = 0; i < kinds[node->kind].arity; i++)
        found |= earlier_vary[node->arguments[i]];
    return found;
}

static void print_call(launch_t *launch, const expr_node_t *node, const bool *vary) {
    bool shares_divisor = node->kind == EXPR_DIVIDE && vary[node->arguments[0]] && !vary[node->arguments[1]];
    launch_print(launch, shares_divisor ? "divider." : "expr::");
    for (const char *letter = kinds[node->kind].name; *letter; letter++)
        launch_print(launch, "%c", *letter == '_' ? '_' : *letter - 'A' + 'a');
    launch_print(launch, "(");
    for (int i = 0; i < kinds[node->kind].arity; i++)
        launch_print(launch, node->integer ? "%sv%d" : "%sreal_t(v%d)", i ? ", " : "", node->arguments[i]);
    launch_print(launch, ")");
}

static void print_node(launch_t *launch, const expr_node_t *node, slot_t first_extra, const bool *vary) {
    switch (node->kind) {
    case EXPR_CONSTANT:
        print_constant(launch, node->constant);
        break;
    case EXPR_VALUE:
        launch_print(launch, "expr::widen(value)");
        break;
    case EXPR_TENSOR:
        launch_print(launch, "expr::widen(extras.t%d[i])", node->index - (int)first_extra);
        break;
    case EXPR_SCALAR:
        launch_print(launch, "scalars[%d]", node->index);
        break;
    default:
        print_call(launch, node, vary);
    }
}

void expr_define(launch_t *launch, const char *macro, const expr_t *expr, slot_t first_extra) {
    if (!expr || expr->count == 0) {
        launch_print(launch, "#define %s return expr::widen(value);\n", macro);
        return;
    }
    launch_print(launch, "#define %s", macro);
    bool vary[EXPR_MAX_NODES] = {0};
    for (int i = 0; i < expr->count; i++) {
        vary[i] = varies(&expr->nodes[i], vary);
        launch_print(launch, " \\\n    const auto v%d = ", i);
        print_node(launch, &expr->nodes[i], first_extra, vary);
        launch_print(launch, ";");
    }
    launch_print(launch, " \\\n    return v%d;\n", expr->count - 1);
}
