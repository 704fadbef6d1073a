/* An int8 convolution, requantized channel by channel as Composable Kernel does it. Lists the instances that
 * support it, times each, and runs the best. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "support/conv.h"
#include "support/example.h"

static ckd_plan_t plan_fastest(const ckd_problem_t *problem, const ckd_args_t *args) {
    ckd_instance_t *instances;
    int count;
    check(ckd_prefetch(ckd, problem, NULL));
    check(ckd_instances(ckd, problem, args, &instances, &count));
    printf("Found %d instances\n", count);

    ckd_result_t best = {.microseconds = INFINITY};
    ckd_plan_t plan;
    for (int i = 0; i < count; i++) {
        ckd_options_t options = {.size = sizeof options, .instance = instances[i].name};
        check(ckd_plan(ckd, problem, args, &options, &plan, NULL));
        ckd_result_t result = time_plan(plan);
        check(ckd_release_plan(ckd, plan));
        print_perf("Perf", &result);
        if (result.microseconds < best.microseconds)
            best = result;
    }
    free(instances);
    print_perf("Best Perf", &best);
    check(ckd_plan(ckd, problem, NULL, &(ckd_options_t){sizeof(ckd_options_t), .instance = best.instance},
                   &plan, NULL));
    return plan;
}

int main(int argc, char **argv) {
    bool small = take_flag(&argc, argv, "--small");
    if (argc > 1)
        usage("[--small]\n");
    int64_t groups = small ? 2 : 4, k = small ? 8 : 32, c = small ? 16 : 64, side = small ? 9 : 71;
    ckd_problem_t problem = {
        .size = sizeof problem,
        .op = CKD_FWD,
        .type = CKD_I8,
        .rank = 2,
        .batch = small ? 2 : 4,
        .groups = groups,
        .in_channels = groups * c,
        .out_channels = groups * k,
        .input = {side, side},
        .filter = {3, 3},
        .stride = {2, 2},
        .pad_left = {1, 1},
        .pad_right = {1, 1},
        .epilogue = "trunc(d0*acc)", /* toward zero, as CK does; the store saturates */
        .tensors[CKD_D0] = {.type = CKD_F32, .layout = CKD_CHANNEL},
    };

    example_start();
    conv_elements_t elements = conv_elements(&problem);
    array_t x = array_input(CKD_I8, elements.x, -128, 127, true);
    array_t w = array_input(CKD_I8, elements.w, -128, 127, true);
    array_t scales = array_input(CKD_F32, problem.out_channels, 2e-4, 1e-3, false);
    array_t trial_y = array_output(CKD_I8, elements.y), y = array_output(CKD_I8, elements.y);
    ckd_args_t args = CKD_ARGS_INIT;
    args.x = x.ref;
    args.w = w.ref;
    args.d[0] = scales.ref;
    args.y = trial_y.ref;

    ckd_plan_t plan = plan_fastest(&problem, &args);
    args.y = y.ref;
    check(ckd_run(ckd, plan, &args, NULL));

    for (int64_t sample = 0; sample < sample_count(y.count); sample++) {
        int64_t index = sample_index(sample, y.count);
        float scale = (float)array_value(&scales, index % scales.count);
        array_expect(&y, "y", index, truncf(scale * (float)conv_sum(&problem, &x, &w, index).value), 0);
    }
    report_checks();

    array_free(&x);
    array_free(&w);
    array_free(&scales);
    array_free(&trial_y);
    array_free(&y);
    return example_end();
}
