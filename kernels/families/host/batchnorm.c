/* Batchnorm on the host. Every pass has a task for each run of channels and part of their elements; a pass
 * leaves its sums by part, and later ones add them up in order. */
#include <math.h>
#include <string.h>

#include "kernels/families/host/evaluate.h"
#include "kernels/family.h"

typedef enum { PASS_MEAN, PASS_VARIANCE, PASS_GRADIENTS, PASS_RESULT } pass_t;
typedef enum { SUM_X, SUM_SQUARED_DEVIATION, SUM_DY, SUM_DY_NORMALISED, SUM_KINDS } sum_kind_t;

typedef struct {
    bound_problem_t bound;
    double *sums; /* [kind][part][run of channels][width] */
    pass_t pass;
    run_grid_t channels, elements;
    int width; /* the most channels in a run: 1 where runs lie along a reduced axis */
    int parts;
    double count; /* of one channel's elements */
} batchnorm_t;

typedef struct {
    int64_t index;
    int part;
    run_t run; /* of channels */
    double mean[MAX_RUN], variance[MAX_RUN], inv_std[MAX_RUN], scale[MAX_RUN], bias[MAX_RUN];
} task_t;

static bool measures_statistics(const problem_t *problem) {
    return problem->op == OP_BN_TRAIN ? !problem_has(problem, SLOT_SUM)
                                      : problem->op == OP_BN_BWD && !problem_has(problem, SLOT_MEAN);
}

static double *sums_of(const batchnorm_t *norm, sum_kind_t kind, int part, int64_t index) {
    return &norm->sums[(((int64_t)kind * norm->parts + part) * norm->channels.count + index) * norm->width];
}

static void add_up(const batchnorm_t *norm, const task_t *task, sum_kind_t kind, double *totals) {
    for (int i = 0; i < task->run.count; i++) {
        totals[i] = 0;
        for (int part = 0; part < norm->parts; part++)
            totals[i] += sums_of(norm, kind, part, task->index)[i];
    }
}

static void divide_by_count(const batchnorm_t *norm, const task_t *task, double *values) {
    for (int i = 0; i < task->run.count; i++)
        values[i] /= norm->count;
}

static void moments_from_sums(const batchnorm_t *norm, task_t *task) {
    run_load(&norm->bound, SLOT_SUM, &task->run, task->mean);
    run_load(&norm->bound, SLOT_SUM_SQ, &task->run, task->variance);
    divide_by_count(norm, task, task->mean);
    for (int i = 0; i < task->run.count; i++) {
        double variance = task->variance[i] / norm->count -
                          (norm->bound.problem.centred ? 0 : task->mean[i] * task->mean[i]);
        task->variance[i] = variance < 0 ? 0 : variance;
    }
}

/* As much of them as the earlier passes have made known. */
static void find_statistics(const batchnorm_t *norm, task_t *task) {
    const bound_problem_t *bound = &norm->bound;
    if (measures_statistics(&bound->problem)) {
        if (norm->pass > PASS_MEAN)
            add_up(norm, task, SUM_X, task->mean);
        if (norm->pass > PASS_VARIANCE)
            add_up(norm, task, SUM_SQUARED_DEVIATION, task->variance);
        divide_by_count(norm, task, task->mean);
        divide_by_count(norm, task, task->variance);
    } else if (bound->problem.op == OP_BN_TRAIN) {
        moments_from_sums(norm, task);
    } else if (bound->problem.op == OP_BN_INFER) {
        run_load(bound, SLOT_RUNNING_MEAN, &task->run, task->mean);
        run_load(bound, SLOT_RUNNING_VAR, &task->run, task->variance);
    } else {
        run_load(bound, SLOT_MEAN, &task->run, task->mean);
        run_load(bound, SLOT_INV_STD, &task->run, task->inv_std);
        return;
    }
    for (int i = 0; i < task->run.count; i++)
        task->inv_std[i] = 1 / sqrt(task->variance[i] + bound->scalars[SCALAR_EPS]);
}

/* Walks the task's elements: call it with `*next` at 0 first. It loads x less the mean. */
static bool next_run(const batchnorm_t *norm, const task_t *task, int64_t *next, run_t *run,
                     double *centred) {
    int64_t index = part_start(norm->elements.count, norm->parts, task->part) + (*next)++;
    if (index >= part_start(norm->elements.count, norm->parts, task->part + 1))
        return false;
    *run = task->run;
    run_locate(&norm->elements, index, run);
    run_load(&norm->bound, SLOT_X, run, centred);
    for (int i = 0; i < run->count; i++)
        centred[i] -= task->mean[norm->width > 1 ? i : 0];
    return true;
}

static void find_acc(const batchnorm_t *norm, const task_t *task, int count, const double *centred,
                     double *acc) {
    for (int i = 0; i < count; i++) {
        int channel = norm->width > 1 ? i : 0;
        acc[i] = centred[i] * task->inv_std[channel] * task->scale[channel] + task->bias[channel];
    }
}

/* The pass that sums them stores dresidual, and both passes use it as stored. */
static void load_gradients(const batchnorm_t *norm, const task_t *task, const run_t *run,
                           const double *centred, double *values) {
    const bound_problem_t *bound = &norm->bound;
    bool stores = problem_has(&bound->problem, SLOT_DRESIDUAL);
    if (!stores || norm->pass == PASS_GRADIENTS) {
        double acc[MAX_RUN];
        if (problem_has(&bound->problem, SLOT_BIAS))
            find_acc(norm, task, run->count, centred, acc);
        run_load(bound, SLOT_DY, run, values);
        evaluate_gradients(bound, run, acc, values);
        if (stores)
            run_store(bound, SLOT_DRESIDUAL, run, values);
    }
    if (stores)
        run_load(bound, SLOT_DRESIDUAL, run, values);
}

static double *cleared_sums(const batchnorm_t *norm, const task_t *task, sum_kind_t kind) {
    return memset(sums_of(norm, kind, task->part, task->index), 0, task->run.count * sizeof(double));
}

static void sum_moment(const batchnorm_t *norm, const task_t *task) {
    bool squares = norm->pass == PASS_VARIANCE;
    double centred[MAX_RUN], *sums = cleared_sums(norm, task, squares ? SUM_SQUARED_DEVIATION : SUM_X);
    run_t run;
    for (int64_t next = 0; next_run(norm, task, &next, &run, centred);)
        for (int i = 0; i < run.count; i++)
            sums[norm->width > 1 ? i : 0] += squares ? centred[i] * centred[i] : centred[i];
}

static void sum_gradients(const batchnorm_t *norm, const task_t *task) {
    double *dbias = cleared_sums(norm, task, SUM_DY), *dscale = cleared_sums(norm, task, SUM_DY_NORMALISED);
    double centred[MAX_RUN], gradients[MAX_RUN];
    run_t run;
    for (int64_t next = 0; next_run(norm, task, &next, &run, centred);) {
        load_gradients(norm, task, &run, centred, gradients);
        for (int i = 0; i < run.count; i++) {
            int channel = norm->width > 1 ? i : 0;
            dbias[channel] += gradients[i];
            dscale[channel] += gradients[i] * centred[i] * task->inv_std[channel];
        }
    }
}

static void store_if_wanted(const batchnorm_t *norm, const task_t *task, slot_t slot, const double *values) {
    if (task->part == 0 && problem_has(&norm->bound.problem, slot))
        run_store(&norm->bound, slot, &task->run, values);
}

static void update_running(const batchnorm_t *norm, const task_t *task, slot_t slot, const double *values,
                           double factor) {
    if (task->part != 0 || !problem_has(&norm->bound.problem, slot))
        return;
    double running[MAX_RUN], momentum = norm->bound.scalars[SCALAR_MOMENTUM];
    run_load(&norm->bound, slot, &task->run, running);
    for (int i = 0; i < task->run.count; i++)
        running[i] = (1 - momentum) * running[i] + momentum * factor * values[i];
    run_store(&norm->bound, slot, &task->run, running);
}

static void store_statistics(const batchnorm_t *norm, const task_t *task) {
    bool corrects = !norm->bound.problem.biased_variance && norm->count > 1;
    store_if_wanted(norm, task, SLOT_MEAN, task->mean);
    store_if_wanted(norm, task, SLOT_INV_STD, task->inv_std);
    update_running(norm, task, SLOT_RUNNING_MEAN, task->mean, 1);
    update_running(norm, task, SLOT_RUNNING_VAR, task->variance,
                   corrects ? norm->count / (norm->count - 1) : 1);
}

static void normalise(const batchnorm_t *norm, const task_t *task) {
    const bound_problem_t *bound = &norm->bound;
    double values[MAX_RUN];
    run_t run;
    for (int64_t next = 0; next_run(norm, task, &next, &run, values);) {
        find_acc(norm, task, run.count, values, values);
        evaluate_run(bound, &bound->problem.epilogue, &run, values);
        run_store(bound, SLOT_Y, &run, values);
    }
    if (bound->problem.op == OP_BN_TRAIN)
        store_statistics(norm, task);
}

static void propagate(const batchnorm_t *norm, const task_t *task) {
    double dbias[MAX_RUN] = {0}, dscale[MAX_RUN] = {0}, centred[MAX_RUN], values[MAX_RUN];
    add_up(norm, task, SUM_DY, dbias);
    add_up(norm, task, SUM_DY_NORMALISED, dscale);
    run_t run;
    for (int64_t next = 0; next_run(norm, task, &next, &run, centred);) {
        load_gradients(norm, task, &run, centred, values);
        for (int i = 0; i < run.count; i++) {
            int channel = norm->width > 1 ? i : 0;
            double explained = dbias[channel] + centred[i] * task->inv_std[channel] * dscale[channel];
            values[i] = task->scale[channel] * task->inv_std[channel] * (values[i] - explained / norm->count);
        }
        run_dither(&norm->bound, &run, values);
        run_store(&norm->bound, SLOT_DX, &run, values);
    }
    store_if_wanted(norm, task, SLOT_DBIAS, dbias);
    store_if_wanted(norm, task, SLOT_DSCALE, dscale);
}

static void run_pass(const void *params, int64_t index) {
    const batchnorm_t *norm = params;
    task_t task = {.index = index % norm->channels.count, .part = (int)(index / norm->channels.count)};
    task.run.count = 1;
    run_locate(&norm->channels, task.index, &task.run);
    find_statistics(norm, &task);
    run_load(&norm->bound, SLOT_SCALE, &task.run, task.scale);
    if (problem_has(&norm->bound.problem, SLOT_BIAS))
        run_load(&norm->bound, SLOT_BIAS, &task.run, task.bias);
    if (norm->pass <= PASS_VARIANCE)
        sum_moment(norm, &task);
    else if (norm->pass == PASS_GRADIENTS)
        sum_gradients(norm, &task);
    else if (norm->bound.problem.op == OP_BN_BWD)
        propagate(norm, &task);
    else
        normalise(norm, &task);
}

/* A pass of its own, since a byte's channels may be different tasks' in the one that writes y. */
static void write_mask(const void *params, int64_t part) {
    const batchnorm_t *norm = params;
    const tensor_t *y = &norm->bound.problem.tensors[SLOT_Y];
    run_grid_t grid = run_grid(&norm->bound.problem.tensors[SLOT_MASK], EVERY_AXIS);
    for (int64_t index = part_start(grid.count, norm->parts, part);
         index < part_start(grid.count, norm->parts, part + 1); index++) {
        run_t bytes, byte;
        double values[MAX_RUN];
        run_locate(&grid, index, &bytes);
        byte = bytes;
        for (int i = 0; i < bytes.count; i++, byte.at[bytes.axis]++) {
            int64_t first =
                offset_of(y->strides, byte.at) + byte.at[AXIS_C] * (MASK_BITS - 1) * y->strides[AXIS_C];
            float stored[MASK_BITS];
            load_floats(y->type, norm->bound.data[SLOT_Y], first, y->strides[AXIS_C], MASK_BITS, stored);
            unsigned bits = 0;
            for (int bit = 0; bit < MASK_BITS; bit++)
                bits |= (unsigned)!(stored[bit] <= 0) << bit;
            values[i] = (int8_t)bits;
        }
        run_store(&norm->bound, SLOT_MASK, &bytes, values);
    }
}

static batchnorm_t describe(const instance_t *instance, const problem_t *problem) {
    const tensor_t *x = &problem->tensors[SLOT_X];
    unsigned kept = problem->per_activation ? EVERY_AXIS & ~(1U << AXIS_N) : 1U << AXIS_G | 1U << AXIS_C;
    batchnorm_t norm = {.bound.problem = *problem,
                        .channels = run_grid(x, kept),
                        .elements = run_grid(x, EVERY_AXIS & ~kept),
                        .count = 1};
    int run_axis = norm.channels.order[0];
    norm.width = kept >> run_axis & 1 ? at_most(x->lengths[run_axis], MAX_RUN) : 1;
    norm.parts = at_most(norm.elements.count, instance->choices[0]);
    for (int axis = 0; axis < AXES; axis++)
        norm.count *= kept >> axis & 1 ? 1 : (double)x->lengths[axis];
    return norm;
}

static void list_instances(const problem_t *problem, const target_t *target, instance_list_t *list) {
    static const int part_counts[] = {1, 16};
    if (target->vendor != VENDOR_HOST || !op_is_batchnorm(problem->op))
        return;
    for (size_t i = 0; i < sizeof part_counts / sizeof *part_counts; i++)
        instance_add(list, &host_batchnorm_family, (int[INSTANCE_CHOICES]){part_counts[i]}, "%s,parts=%d",
                     part_counts[i] > 1 ? "multi_block" : "single_block", part_counts[i]);
}

static double estimate(const instance_t *instance, const problem_t *problem, const target_t *target) {
    const double elements_per_us = 100;
    batchnorm_t norm = describe(instance, problem);
    int threads = at_most(norm.channels.count * norm.parts, target->processors);
    return norm.parts + (double)tensor_elements(&problem->tensors[SLOT_X]) / elements_per_us / threads;
}

static void plan(const instance_t *instance, const problem_t *problem, const target_t *target,
                 recipe_t *recipe) {
    (void)target;
    batchnorm_t norm = describe(instance, problem);
    int64_t tasks = norm.channels.count * norm.parts;
    bool sums_anything = measures_statistics(problem) || problem->op == OP_BN_BWD;
    place_t sums =
        recipe_workspace(recipe, sums_anything * SUM_KINDS * tasks * norm.width * (int64_t)sizeof(double));
    for (norm.pass = measures_statistics(problem) ? PASS_MEAN : PASS_GRADIENTS; norm.pass <= PASS_RESULT;
         norm.pass++) {
        if (norm.pass == PASS_GRADIENTS && problem->op != OP_BN_BWD)
            continue;
        launch_t *launch = host_launch(recipe, run_pass, &norm, sizeof norm, recipe->places, tasks);
        if (sums_anything)
            launch_bind(launch, &((batchnorm_t *)launch->params)->sums, sums);
    }
    if (problem->op == OP_BN_TRAIN && problem_has(problem, SLOT_MASK))
        host_launch(recipe, write_mask, &norm, sizeof norm, recipe->places, norm.parts);
}

const family_t host_batchnorm_family = {
    .name = "host_batchnorm", .list = list_instances, .cost = estimate, .plan = plan};
