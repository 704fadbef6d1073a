/* The thirteen fused convolutions of Composable Kernel's client examples, each as one expression. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "support/conv.h"
#include "support/example.h"

static const char USAGE[] = "[--small] [--compare] [--list] [NAME]...\n"
                            "Runs the named fusions, or all of them, in each of their types.\n"
                            "  --small    a tiny shape instead of CK's\n"
                            "  --compare  also time the same convolution unfused\n"
                            "  --list     print the names\n";

/* All are 3-D, with a 3x3x3 filter and pads of 1. Channels are counted for one group. */
typedef struct {
    int64_t groups, batch, k, c, input[3];
} shape_t;

static const shape_t GROUPED = {32, 64, 64, 32, {14, 14, 14}}, DENSE = {1, 64, 128, 64, {28, 28, 3}},
                     WEIGHTS = {32, 32, 32, 32, {14, 14, 14}}, SMALL = {2, 2, 8, 8, {3, 4, 5}};

/* Of the two operands and the result; lists end with zeros. */
typedef ckd_type_t types_t[3];
static const types_t HALF[] = {{CKD_F16, CKD_F16, CKD_F16}, {0}},
                     FP8[] = {{CKD_E4M3, CKD_E4M3, CKD_E4M3}, {0}};
static const types_t FP8_PAIRINGS[] = {{CKD_E4M3, CKD_E4M3, CKD_E4M3},
                                       {CKD_E5M2, CKD_E5M2, CKD_E4M3},
                                       {CKD_E4M3, CKD_E5M2, CKD_E4M3},
                                       {CKD_E5M2, CKD_E4M3, CKD_E4M3},
                                       {0}};
static const types_t COMMON[] = {{CKD_F16, CKD_F16, CKD_F16},
                                 {CKD_BF16, CKD_BF16, CKD_BF16},
                                 {CKD_F32, CKD_F32, CKD_F32},
                                 {CKD_I8, CKD_I8, CKD_I8},
                                 {0}};

/* The epilogues again, in C. Each rises with acc. */
typedef double formula_t(double acc, const double *d, const double *s);
#define FORMULA(name, value)                                                                                 \
    static double name(double acc, const double *d, const double *s) {                                       \
        (void)d, (void)s;                                                                                    \
        return value;                                                                                        \
    }
FORMULA(plain, acc)
FORMULA(scale, (s[0] * acc))
FORMULA(bilinear, (s[0] * acc + s[1] * d[0]))
FORMULA(convscale, (acc * s[0] * s[1] * s[2]))
FORMULA(convscale_add, ((acc * s[0] * s[1] + d[0]) * s[2]))
FORMULA(convscale_relu, (fmax(acc * s[0] * s[1], 0) * s[2]))
FORMULA(convinvscale, (acc / s[0] / s[1] / s[2]))
FORMULA(scaleadd_relu, fmax(s[0] * acc + s[1] * d[0] + d[1], 0))

typedef struct {
    const char *name;
    ckd_op_t op;
    const shape_t *shape;
    const types_t *types;
    const char *epilogue;
    formula_t *formula;
    double s[3];
    const char *amax_of, *x_expr, *w_expr;
} fusion_t;

/* clang-format off */
static const fusion_t FUSIONS[] = {
    {"fwd_scale", CKD_FWD, &GROUPED, HALF, "s0*acc", scale, .s = {2}},
    {"fwd_bilinear", CKD_FWD, &GROUPED, HALF, "s0*acc + s1*d0", bilinear, .s = {2, 2}},
    {"fwd_convscale", CKD_FWD, &DENSE, FP8_PAIRINGS, "acc*s0*s1*s2", convscale, .s = {0.5, 0.3, 0.8}},
    {"fwd_convscale_add", CKD_FWD, &DENSE, FP8, "(acc*s0*s1 + d0)*s2", convscale_add, .s = {0.5, 0.3, 0.8}},
    {"fwd_convscale_relu", CKD_FWD, &DENSE, FP8, "relu(acc*s0*s1)*s2", convscale_relu, .s = {0.5, 0.3, 0.8}},
    {"fwd_convscale_reduce", CKD_FWD, &DENSE, FP8, "acc*s0*s1*s2", convscale, .s = {0.5, 0.3, 0.8},
     .amax_of = "acc*s0*s1"},
    {"fwd_convinvscale", CKD_FWD, &DENSE, FP8, "acc/s0/s1/s2", convinvscale, .s = {0.9, 0.7, 0.8}},
    {"fwd_scaleadd_ab", CKD_FWD, &GROUPED, COMMON, "acc", plain, .s = {1.5, 1.5},
     .x_expr = "s0*x0 + x1", .w_expr = "s1*w0 + w1"},
    {"fwd_scaleadd_scaleadd_relu", CKD_FWD, &GROUPED, COMMON, "relu(s0*acc + s1*d0 + d1)", scaleadd_relu, .s = {2, 2}},
    {"bwd_data_scale", CKD_BWD_DATA, &GROUPED, HALF, "s0*acc", scale, .s = {2}},
    {"bwd_data_bilinear", CKD_BWD_DATA, &GROUPED, HALF, "s0*acc + s1*d0", bilinear, .s = {2, 2}},
    {"bwd_weight_scale", CKD_BWD_WEIGHT, &WEIGHTS, HALF, "s0*acc", scale, .s = {2}},
    {"bwd_weight_bilinear", CKD_BWD_WEIGHT, &WEIGHTS, HALF, "s0*acc + s1*d0", bilinear, .s = {2, 2}},
};

/* Each direction's two operands and result. */
static const ckd_slot_t SLOTS[][3] = {
    [CKD_FWD] = {CKD_X, CKD_W, CKD_Y},
    [CKD_BWD_DATA] = {CKD_DY, CKD_W, CKD_DX},
    [CKD_BWD_WEIGHT] = {CKD_X, CKD_DY, CKD_DW},
};
/* clang-format on */

static ckd_problem_t unfused_problem(ckd_op_t op, const shape_t *shape, const types_t types) {
    ckd_problem_t problem = {
        .size = sizeof problem,
        .op = op,
        .type = types[0],
        .rank = 3,
        .batch = shape->batch,
        .groups = shape->groups,
        .in_channels = shape->groups * shape->c,
        .out_channels = shape->groups * shape->k,
        .input = {shape->input[0], shape->input[1], shape->input[2]},
        .filter = {3, 3, 3},
        .pad_left = {1, 1, 1},
        .pad_right = {1, 1, 1},
    };
    for (int i = 0; i < 3; i++)
        problem.tensors[SLOTS[op][i]].type = types[i];
    return problem;
}

static array_t random_input(ckd_type_t type, int64_t count) {
    return array_input(type, count, -1, 1, false);
}

/* Adds the fusion to the problem, and makes all of its tensors. */
static void fuse(const fusion_t *fusion, ckd_problem_t *problem, array_t *arrays) {
    const ckd_slot_t *slots = SLOTS[fusion->op];
    conv_elements_t elements = conv_elements(problem);
    const int64_t counts[CKD_TENSORS] = {[CKD_X] = elements.x,  [CKD_DX] = elements.x, [CKD_W] = elements.w,
                                         [CKD_DW] = elements.w, [CKD_Y] = elements.y,  [CKD_DY] = elements.y};
    ckd_type_t result_type = problem->tensors[slots[2]].type;
    for (int i = 0; i < 2; i++)
        arrays[slots[i]] = random_input(problem->tensors[slots[i]].type, counts[slots[i]]);
    arrays[slots[2]] = array_output(result_type, counts[slots[2]]);

    problem->epilogue = fusion->epilogue;
    ckd_type_t d_type = result_type == CKD_I8 || result_type == CKD_E4M3 ? CKD_F32 : result_type;
    if (strstr(fusion->epilogue, "d0")) {
        problem->tensors[CKD_D0].type = d_type;
        arrays[CKD_D0] = random_input(d_type, counts[slots[2]]);
    }
    if (strstr(fusion->epilogue, "d1")) {
        problem->tensors[CKD_D1] = (ckd_tensor_t){.type = d_type, .layout = CKD_CHANNEL};
        arrays[CKD_D1] = random_input(d_type, problem->out_channels);
    }
    if (fusion->amax_of) {
        problem->reduce = fusion->amax_of;
        problem->with = CKD_WITH_AMAX;
        arrays[CKD_AMAX] = array_output(CKD_F32, 1);
    }
    if (fusion->x_expr) {
        problem->x_expr = fusion->x_expr;
        problem->w_expr = fusion->w_expr;
        arrays[CKD_X1] = random_input(problem->type, elements.x);
        arrays[CKD_W1] = random_input(problem->type, elements.w);
    }
}

/* Changes only the host's idea of the operand, to what the convolution saw. */
static void apply_scaleadd(array_t *operand, double factor, const array_t *extra) {
    for (int64_t i = 0; i < operand->period; i++)
        operand->pattern[i] =
            round_to(operand->type, (float)(factor * operand->pattern[i]) + (float)extra->pattern[i]);
}

static void verify(const fusion_t *fusion, const ckd_problem_t *problem, array_t *arrays) {
    const ckd_slot_t *slots = SLOTS[fusion->op];
    const array_t *result = &arrays[slots[2]];
    if (fusion->x_expr) {
        apply_scaleadd(&arrays[CKD_X], fusion->s[0], &arrays[CKD_X1]);
        apply_scaleadd(&arrays[CKD_W], fusion->s[1], &arrays[CKD_W1]);
    }
    for (int64_t sample = 0; sample < sample_count(result->count); sample++) {
        int64_t index = sample_index(sample, result->count);
        double d[2] = {0, 0};
        for (int i = 0; i < 2; i++)
            if (arrays[CKD_D0 + i].count)
                d[i] = array_value(&arrays[CKD_D0 + i], index % arrays[CKD_D0 + i].count);
        conv_sum_t sum = conv_sum(problem, &arrays[slots[0]], &arrays[slots[1]], index);
        double low = fusion->formula(sum.value - sum.slack, d, fusion->s);
        double high = fusion->formula(sum.value + sum.slack, d, fusion->s);
        array_expect(result, "result", index, (low + high) / 2, (high - low) / 2 + 1e-6 * fabs(high));
    }
    if (fusion->amax_of) { /* scaled and rounded, it is the largest result */
        double scaled = array_read(&arrays[CKD_AMAX], 0) * fusion->s[2];
        expect("amax", 0, scaled, array_read_amax(result), scaled / 16);
    }
    report_checks();
}

static ckd_plan_t plan_with(const ckd_problem_t *problem, const fusion_t *fusion, const array_t *arrays) {
    ckd_args_t args = CKD_ARGS_INIT;
    memcpy(args.s, fusion->s, sizeof fusion->s);
    for (int slot = 0; slot < CKD_TENSORS; slot++)
        args.tensors[slot] = arrays[slot].ref;
    ckd_plan_t plan;
    check(ckd_plan(ckd, problem, &args, NULL, &plan, NULL));
    return plan;
}

static void time_and_release(const char *label, ckd_plan_t plan) {
    ckd_result_t result = time_plan(plan);
    print_perf(label, &result);
    check(ckd_release_plan(ckd, plan));
}

static void run(const fusion_t *fusion, const types_t types, bool small, bool compare) {
    printf("%s, %s x %s -> %s: %s\n", fusion->name, type_name(types[0]), type_name(types[1]),
           type_name(types[2]), fusion->x_expr ? fusion->x_expr : fusion->epilogue);
    const ckd_problem_t unfused = unfused_problem(fusion->op, small ? &SMALL : fusion->shape, types);
    ckd_problem_t problem = unfused;
    array_t arrays[CKD_TENSORS] = {0};
    fuse(fusion, &problem, arrays);

    time_and_release("Perf", plan_with(&problem, fusion, arrays));
    verify(fusion, &problem, arrays);

    if (compare) {
        array_t main_arrays[CKD_TENSORS] = {0};
        for (int i = 0; i < 3; i++)
            main_arrays[SLOTS[fusion->op][i]] = arrays[SLOTS[fusion->op][i]];
        time_and_release("Unfused", plan_with(&unfused, fusion, main_arrays));
    }
    for (int slot = 0; slot < CKD_TENSORS; slot++)
        array_free(&arrays[slot]);
}

static const fusion_t *find_fusion(const char *name) {
    for (int i = 0; i < COUNT_OF(FUSIONS); i++)
        if (strcmp(FUSIONS[i].name, name) == 0)
            return &FUSIONS[i];
    fprintf(stderr, "There is no fusion \"%s\".\n", name);
    usage(USAGE);
}

int main(int argc, char **argv) {
    bool small = take_flag(&argc, argv, "--small"), compare = take_flag(&argc, argv, "--compare");
    if (take_flag(&argc, argv, "--help"))
        usage(USAGE);
    if (take_flag(&argc, argv, "--list")) {
        for (int i = 0; i < COUNT_OF(FUSIONS); i++)
            puts(FUSIONS[i].name);
        return 0;
    }
    for (int i = 1; i < argc; i++)
        find_fusion(argv[i]);

    example_start();
    for (int i = 0; i < (argc > 1 ? argc - 1 : COUNT_OF(FUSIONS)); i++) {
        const fusion_t *fusion = argc > 1 ? find_fusion(argv[i + 1]) : &FUSIONS[i];
        for (const types_t *types = fusion->types; (*types)[0]; types++)
            run(fusion, *types, small, compare);
    }
    return example_end();
}
