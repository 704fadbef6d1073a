/* The gradient of a 2-D convolution's filter in f16, with its long sum cut into slices (split-K). */
#include "support/conv.h"
#include "support/example.h"

static const char USAGE[] =
    "[--small | N K C Y X H W STRIDE_H STRIDE_W DILATION_H DILATION_W LEFT_H LEFT_W RIGHT_H RIGHT_W] "
    "[SPLIT_K]\n"
    "The default is 128 256 1024 3 3 14 14 2 2 1 1 0 0 0 0. With no SPLIT_K, or 0, the tuner chooses.\n";

enum { SHAPE_ARGUMENTS = 15, FIRST_PAD = 11 };

static ckd_problem_t read_arguments(int argc, char **argv) {
    static const char *const names[SHAPE_ARGUMENTS] = {
        "N",        "K",          "C",          "Y",      "X",      "H",       "W",      "STRIDE_H",
        "STRIDE_W", "DILATION_H", "DILATION_W", "LEFT_H", "LEFT_W", "RIGHT_H", "RIGHT_W"};
    bool small = take_flag(&argc, argv, "--small");
    if (take_flag(&argc, argv, "--help"))
        usage(USAGE);
    int64_t v[SHAPE_ARGUMENTS] = {
        small ? 8 : 128, small ? 16 : 256, small ? 32 : 1024, 3, 3, 14, 14, 2, 2, 1, 1};
    int next = 1;
    for (; !small && argc > SHAPE_ARGUMENTS && next <= SHAPE_ARGUMENTS; next++)
        v[next - 1] = number_argument(argv[next], next <= FIRST_PAD, INT32_MAX, names[next - 1]);
    if (argc > next + 1)
        usage(USAGE);
    return (ckd_problem_t){
        .size = sizeof(ckd_problem_t),
        .op = CKD_BWD_WEIGHT,
        .type = CKD_F16,
        .rank = 2,
        .batch = v[0],
        .out_channels = v[1],
        .in_channels = v[2],
        .filter = {v[3], v[4]},
        .input = {v[5], v[6]},
        .stride = {v[7], v[8]},
        .dilation = {v[9], v[10]},
        .pad_left = {v[11], v[12]},
        .pad_right = {v[13], v[14]},
        .split_k = argc > next ? (int)number_argument(argv[next], 0, 1024, "SPLIT_K") : 0,
    };
}

int main(int argc, char **argv) {
    ckd_problem_t problem = read_arguments(argc, argv);
    example_start();
    conv_elements_t elements = conv_elements(&problem);
    array_t x = array_input(CKD_F16, elements.x, -1, 1, false);
    array_t dy = array_input(CKD_F16, elements.y, -1, 1, false);
    array_t dw = array_output(CKD_F16, elements.w);
    ckd_args_t args = CKD_ARGS_INIT;
    args.x = x.ref;
    args.dy = dy.ref;
    args.dw = dw.ref;

    ckd_plan_t plan;
    check(ckd_plan(ckd, &problem, &args, NULL, &plan, NULL));
    ckd_result_t result = time_plan(plan);
    print_perf("Perf", &result);

    for (int64_t sample = 0; sample < sample_count(dw.count); sample++) {
        int64_t index = sample_index(sample, dw.count);
        conv_sum_t sum = conv_sum(&problem, &x, &dy, index);
        array_expect(&dw, "dw", index, sum.value, sum.slack);
    }
    report_checks();

    array_free(&x);
    array_free(&dy);
    array_free(&dw);
    return example_end();
}
