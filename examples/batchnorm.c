/* Batchnorm's three passes, with the arguments and types of Composable Kernel's examples. */
#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "support/array.h"
#include "support/example.h"

static const char USAGE[] =
    "training|inference|backward [-D N,H,W,C | --small] [-v 0|1] [ARGUMENT]...\n"
    "  training   TYPE UPDATE_RUNNING SAVE_STATISTICS INIT TIME MULTI_BLOCK\n"
    "  inference  TYPE INIT TIME\n"
    "  backward   TYPE USE_SAVED INIT TIME MULTI_BLOCK\n"
    "Arguments may be left off from the end.\n"
    "  -D, --inOutLengths  the tensor's lengths (default: 128,16,16,1024)\n"
    "  -v, --verify        check the results (default: 1)\n"
    "  TYPE                0 f16 (the default), 1 f32, 3 int8 (inference only), 5 bf16, 6 f64\n"
    "  INIT                0 zeros, 1 ones, 2 integers, 3 decimals (the default)\n"
    "  MULTI_BLOCK         whether several blocks share each channel's sum (default: the tuner's choice)\n"
    "  the others          0 or 1 (the default)\n";

enum { TYPE, RUNNING, SAVED, INIT, TIME, MULTI_BLOCK, SETTINGS };

typedef struct {
    ckd_op_t op;
    int64_t lengths[4];
    bool verify;
    int64_t settings[SETTINGS];
} options_t;

static void read_lengths(char *text, int64_t lengths[4]) {
    for (int axis = 0; axis < 4; axis++)
        lengths[axis] = number_argument(text ? strsep(&text, ",") : "", 1, INT32_MAX, "each of N,H,W,C");
    if (text)
        usage(USAGE);
}

static options_t read_options(int argc, char **argv) {
    static const struct {
        const char *name;
        int count, settings[SETTINGS];
    } passes[] = {{"training", 6, {TYPE, RUNNING, SAVED, INIT, TIME, MULTI_BLOCK}},
                  {"inference", 3, {TYPE, INIT, TIME}},
                  {"backward", 5, {TYPE, SAVED, INIT, TIME, MULTI_BLOCK}}};
    static const char *const names[SETTINGS] = {"TYPE", "UPDATE_RUNNING", "SAVE_STATISTICS or USE_SAVED",
                                                "INIT", "TIME",           "MULTI_BLOCK"};
    options_t options = {.lengths = {128, 16, 16, 1024}, .verify = true, .settings = {0, 1, 1, 3, 1, -1}};
    if (take_flag(&argc, argv, "--small"))
        memcpy(options.lengths, (int64_t[]){8, 12, 12, 16}, sizeof options.lengths);
    int pass = 0, given = 0;
    while (argc > 1 && pass < COUNT_OF(passes) && strcmp(argv[1], passes[pass].name) != 0)
        pass++;
    if (argc < 2 || pass == COUNT_OF(passes) || take_flag(&argc, argv, "--help"))
        usage(USAGE);
    options.op = CKD_BN_TRAIN + pass;
    for (int i = 2; i < argc; i++) {
        if (i + 1 < argc && (strcmp(argv[i], "-D") == 0 || strcmp(argv[i], "--inOutLengths") == 0)) {
            read_lengths(argv[++i], options.lengths);
        } else if (i + 1 < argc && (strcmp(argv[i], "-v") == 0 || strcmp(argv[i], "--verify") == 0)) {
            options.verify = number_argument(argv[++i], 0, 1, "-v");
        } else if (given < passes[pass].count && argv[i][0] != '-') {
            int setting = passes[pass].settings[given++];
            options.settings[setting] = number_argument(argv[i], 0,
                                                        setting == TYPE   ? 6
                                                        : setting == INIT ? 3
                                                                          : 1,
                                                        names[setting]);
        } else {
            usage(USAGE);
        }
    }
    return options;
}

static ckd_problem_t describe(const options_t *options) {
    static const ckd_type_t types[] = {CKD_F16, CKD_F32, 0, CKD_I8, 0, CKD_BF16, CKD_F64};
    const int64_t *settings = options->settings;
    ckd_problem_t problem = {
        .size = sizeof problem,
        .op = options->op,
        .type = types[settings[TYPE]],
        .rank = 2,
        .batch = options->lengths[0],
        .input = {options->lengths[1], options->lengths[2]},
        .in_channels = options->lengths[3],
        .biased_variance = true,
    };
    if (!problem.type)
        usage(USAGE);
    if (options->op == CKD_BN_TRAIN && settings[RUNNING])
        problem.with |= CKD_WITH_RUNNING_STATS;
    if (options->op != CKD_BN_INFER && settings[SAVED])
        problem.with |= CKD_WITH_SAVED_STATS;
    if (options->op == CKD_BN_BWD) { /* CK keeps the scale in the data's type, and the gradients wide */
        problem.tensors[CKD_SCALE].type = problem.type;
        problem.tensors[CKD_DY].type = problem.tensors[CKD_DX].type =
            problem.type == CKD_F64 ? CKD_F64 : CKD_F32;
    }
    return problem;
}

/* The most promising instance of the kind asked for. It has no name if the tuner is to choose. */
static void choose_instance(const ckd_problem_t *problem, int64_t multi_block, ckd_instance_t *chosen) {
    ckd_instance_t *instances;
    int count;
    check(ckd_instances(ckd, problem, NULL, &instances, &count));
    *chosen = (ckd_instance_t){0};
    for (int i = count - 1; i >= 0 && multi_block >= 0; i--)
        if (strstr(instances[i].name, multi_block ? "multi_block" : "single_block"))
            *chosen = instances[i];
    free(instances);
    if (multi_block >= 0 && !*chosen->name)
        die("no %s-block instance supports this problem", multi_block ? "multi" : "single");
}

/* One value for each channel, by the formulas. */
typedef struct {
    double *mean, *variance, *inv_std, *dbias, *dscale;
} statistics_t;

static statistics_t compute_statistics(const array_t *arrays, int64_t channels, double eps) {
    double *all = calloc(5 * channels, sizeof *all);
    if (!all)
        die("out of memory");
    statistics_t s = {all, all + channels, all + 2 * channels, all + 3 * channels, all + 4 * channels};
    const array_t *x = &arrays[CKD_X], *dy = &arrays[CKD_DY];
    int64_t rows = x->count / channels;
    for (int64_t row = 0; row < rows; row++)
        for (int64_t c = 0; c < channels; c++)
            s.mean[c] += array_value(x, row * channels + c);
    for (int64_t c = 0; c < channels; c++)
        s.mean[c] /= (double)rows;
    for (int64_t row = 0; row < rows; row++)
        for (int64_t c = 0; c < channels; c++) {
            double centred = array_value(x, row * channels + c) - s.mean[c];
            double gradient = dy->count ? array_value(dy, row * channels + c) : 0;
            s.variance[c] += centred * centred / (double)rows;
            s.dbias[c] += gradient;
            s.dscale[c] += gradient * centred;
        }
    for (int64_t c = 0; c < channels; c++) {
        s.inv_std[c] = 1 / sqrt(s.variance[c] + eps);
        s.dscale[c] *= s.inv_std[c];
    }
    return s;
}

static array_t input(const options_t *options, ckd_type_t type, int64_t count) {
    int64_t init = options->settings[INIT];
    return init < 2 ? array_input(type, count, (double)init, (double)init, true)
                    : array_input(type, count, -5, 5, init == 2);
}

/* The caller frees the statistics' `mean`. */
static statistics_t make_tensors(const options_t *options, const ckd_problem_t *problem, double eps,
                                 array_t *arrays) {
    int64_t channels = problem->in_channels;
    int64_t count = problem->batch * problem->input[0] * problem->input[1] * channels;
    ckd_type_t wide = problem->type == CKD_F64 ? CKD_F64 : CKD_F32;
    bool backward = problem->op == CKD_BN_BWD;
    arrays[CKD_X] = input(options, problem->type, count);
    arrays[CKD_SCALE] = input(options, backward ? problem->type : wide, channels);
    if (backward) {
        arrays[CKD_DY] = input(options, wide, count);
        arrays[CKD_DX] = array_output(wide, count);
        arrays[CKD_DSCALE] = array_output(wide, channels);
        arrays[CKD_DBIAS] = array_output(wide, channels);
    } else {
        arrays[CKD_BIAS] = input(options, wide, channels);
        arrays[CKD_Y] = array_output(problem->type, count);
    }
    if (problem->op == CKD_BN_INFER || problem->with & CKD_WITH_RUNNING_STATS) {
        arrays[CKD_RUNNING_MEAN] = array_input(wide, channels, -1, 1, false);
        arrays[CKD_RUNNING_VAR] = array_input(wide, channels, 0.5, 2, false);
    }
    statistics_t statistics = compute_statistics(arrays, channels, eps);
    if (problem->with & CKD_WITH_SAVED_STATS) {
        arrays[CKD_MEAN] =
            backward ? array_of(wide, channels, statistics.mean) : array_output(wide, channels);
        arrays[CKD_INV_STD] =
            backward ? array_of(wide, channels, statistics.inv_std) : array_output(wide, channels);
    }
    return statistics;
}

/* `size` is that of the terms which make up the value. */
static void expect_near(const array_t *arrays, ckd_slot_t slot, const char *name, int64_t index, double exact,
                        double size) {
    double precision = arrays[CKD_X].type == CKD_F64 ? 1e-11 : 1e-4;
    if (arrays[slot].count)
        array_expect(&arrays[slot], name, index, exact, precision * (fabs(exact) + size));
}

static void verify_channel(const ckd_args_t *args, const array_t *arrays, const statistics_t *s, int64_t c,
                           double rows) {
    expect_near(arrays, CKD_MEAN, "mean", c, s->mean[c], 1);
    expect_near(arrays, CKD_INV_STD, "inv_std", c, s->inv_std[c], 0);
    expect_near(arrays, CKD_DBIAS, "dbias", c, s->dbias[c], 3 * sqrt(rows));
    expect_near(arrays, CKD_DSCALE, "dscale", c, s->dscale[c], 3 * sqrt(rows));
    if (!arrays[CKD_RUNNING_MEAN].count)
        return;
    double mean = array_value(&arrays[CKD_RUNNING_MEAN], c),
           variance = array_value(&arrays[CKD_RUNNING_VAR], c);
    expect_near(arrays, CKD_RUNNING_MEAN, "running_mean", c, mean + args->momentum * (s->mean[c] - mean), 1);
    expect_near(arrays, CKD_RUNNING_VAR, "running_var", c,
                variance + args->momentum * (s->variance[c] - variance), 0);
}

static void verify(const ckd_problem_t *problem, const ckd_args_t *args, const array_t *arrays,
                   const statistics_t *s) {
    int64_t channels = problem->in_channels, count = arrays[CKD_X].count;
    double rows = (double)count / (double)channels;
    bool inference = problem->op == CKD_BN_INFER;
    for (int64_t c = 0; c < channels && !inference; c++)
        verify_channel(args, arrays, s, c, rows);
    for (int64_t sample = 0; sample < sample_count(count); sample++) {
        int64_t i = sample_index(sample, count), c = i % channels;
        double mean = inference ? array_value(&arrays[CKD_RUNNING_MEAN], c) : s->mean[c];
        double inv_std =
            inference ? 1 / sqrt(array_value(&arrays[CKD_RUNNING_VAR], c) + args->eps) : s->inv_std[c];
        double scale = array_value(&arrays[CKD_SCALE], c);
        double normal = (array_value(&arrays[CKD_X], i) - mean) * inv_std, size = 1 + fabs(scale) * inv_std;
        if (problem->op == CKD_BN_BWD) {
            double gradient = array_value(&arrays[CKD_DY], i) - (s->dbias[c] + normal * s->dscale[c]) / rows;
            expect_near(arrays, CKD_DX, "dx", i, scale * inv_std * gradient, size);
        } else {
            expect_near(arrays, CKD_Y, "y", i, scale * normal + array_value(&arrays[CKD_BIAS], c), size);
        }
    }
    report_checks();
}

int main(int argc, char **argv) {
    options_t options = read_options(argc, argv);
    ckd_problem_t problem = describe(&options);
    example_start();
    ckd_instance_t chosen;
    choose_instance(&problem, options.settings[MULTI_BLOCK], &chosen);

    ckd_args_t args = CKD_ARGS_INIT;
    args.eps = FLT_EPSILON;
    array_t arrays[CKD_TENSORS] = {0};
    statistics_t statistics = make_tensors(&options, &problem, args.eps, arrays);
    for (int slot = 0; slot < CKD_TENSORS; slot++)
        args.tensors[slot] = arrays[slot].ref;

    ckd_options_t choice = {.size = sizeof choice, .instance = chosen.name};
    ckd_plan_t plan;
    check(ckd_plan(ckd, &problem, &args, &choice, &plan, NULL));
    check(ckd_run(ckd, plan, NULL, NULL));
    /* Before the timing, each run of which updates the running statistics again. */
    if (options.verify)
        verify(&problem, &args, arrays, &statistics);
    if (options.settings[TIME]) {
        ckd_result_t result = time_plan(plan);
        print_perf("Perf", &result);
    }

    free(statistics.mean);
    for (int slot = 0; slot < CKD_TENSORS; slot++)
        array_free(&arrays[slot]);
    return example_end();
}
