/* The norms on the host. One pass finds each group's terms; later ones use them for the channels' gradients,
 * and for the result, which may replace an input. */
#include <math.h>
#include <string.h>

#include "kernels/families/host/evaluate.h"
#include "kernels/family.h"

enum { MOST_TASKS = 64 };

typedef struct {
    double mean, inv_std;
    double shift, slope; /* backward: the group's means of scale*g, and of that times h */
} terms_t;

typedef struct {
    bound_problem_t bound;
    terms_t *terms; /* of each group */
    tensor_t group; /* x, cut to one */
    int64_t groups;
} norm_t;

/* What is known of a run's elements. */
typedef struct {
    const terms_t *terms[MAX_RUN];
    double h[MAX_RUN], scale[MAX_RUN], acc[MAX_RUN], g[MAX_RUN];
} elements_t;

static int64_t groups_along(const norm_t *norm, int axis) {
    return norm->bound.problem.tensors[SLOT_X].lengths[axis] / norm->group.lengths[axis];
}

static const terms_t *terms_at(const norm_t *norm, const int64_t at[AXES]) {
    int64_t index = 0;
    for (int axis = AXIS_N; axis < AXES; axis++)
        index = index * groups_along(norm, axis) + at[axis] / norm->group.lengths[axis];
    return &norm->terms[index];
}

static void load_elements(const norm_t *norm, const run_t *run, elements_t *elements) {
    const bound_problem_t *bound = &norm->bound;
    run_load(bound, SLOT_X, run, elements->h);
    bool scales = problem_has(&bound->problem, SLOT_SCALE), shifts = problem_has(&bound->problem, SLOT_BIAS);
    if (scales)
        run_load(bound, SLOT_SCALE, run, elements->scale);
    if (shifts)
        run_load(bound, SLOT_BIAS, run, elements->acc);
    run_t element = *run;
    for (int i = 0; i < run->count; i++, element.at[run->axis]++) {
        bool enters_group = i == 0 || element.at[run->axis] % norm->group.lengths[run->axis] == 0;
        const terms_t *terms = enters_group ? terms_at(norm, element.at) : elements->terms[i - 1];
        elements->terms[i] = terms;
        elements->h[i] = (elements->h[i] - terms->mean) * terms->inv_std;
        elements->scale[i] = scales ? elements->scale[i] : 1;
        elements->acc[i] = elements->h[i] * elements->scale[i] + (shifts ? elements->acc[i] : 0);
    }
    if (bound->problem.op == OP_NORM_BWD) {
        run_load(bound, SLOT_DY, run, elements->g);
        evaluate_gradients(bound, run, elements->acc, elements->g);
    }
}

static double dx_of(const elements_t *elements, int i) {
    const terms_t *terms = elements->terms[i];
    return terms->inv_std *
           (elements->scale[i] * elements->g[i] - terms->shift - elements->h[i] * terms->slope);
}

/* Run `index` of a box that starts at `origin`. */
static run_t run_in_box(const run_grid_t *box, int64_t index, const int64_t origin[AXES]) {
    run_t run;
    run_locate(box, index, &run);
    for (int axis = 0; axis < AXES; axis++)
        run.at[axis] += origin[axis];
    return run;
}

/* The group's mean of x - center, or of its square. Given sums stand for their channel's elements. */
static double moment(const norm_t *norm, const int64_t origin[AXES], double center, bool squares) {
    const bound_problem_t *bound = &norm->bound;
    bool given = problem_has(&bound->problem, SLOT_SUM);
    tensor_t box = given ? (tensor_t){.lengths = {1, 1, norm->group.lengths[AXIS_C], 1, 1, 1}} : norm->group;
    run_grid_t grid = run_grid(&box, EVERY_AXIS);
    double count = (double)tensor_elements(&norm->group), weight = count / (double)tensor_elements(&box);
    double values[MAX_RUN], spreads[MAX_RUN] = {0}, total = 0;
    for (int64_t index = 0; index < grid.count; index++) {
        run_t run = run_in_box(&grid, index, origin);
        run_load(bound, given ? SLOT_SUM : SLOT_X, &run, values);
        if (given)
            run_load(bound, SLOT_SUM_SQ, &run, spreads);
        for (int i = 0; i < run.count; i++) {
            double distance = values[i] / weight - center;
            total += squares ? weight * distance * distance + spreads[i] : weight * distance;
        }
    }
    return total / count;
}

static void find_gradient_means(const norm_t *norm, const int64_t origin[AXES], terms_t *terms) {
    run_grid_t grid = run_grid(&norm->group, EVERY_AXIS);
    double plain = 0, projected = 0, count = (double)tensor_elements(&norm->group);
    for (int64_t index = 0; index < grid.count; index++) {
        elements_t elements;
        run_t run = run_in_box(&grid, index, origin);
        load_elements(norm, &run, &elements);
        for (int i = 0; i < run.count; i++) {
            plain += elements.scale[i] * elements.g[i];
            projected += elements.scale[i] * elements.g[i] * elements.h[i];
        }
    }
    terms->shift = norm->bound.problem.rms ? 0 : plain / count;
    terms->slope = projected / count;
}

static void find_terms(const norm_t *norm, int64_t index) {
    const bound_problem_t *bound = &norm->bound;
    terms_t *terms = &norm->terms[index];
    float *mean = (float *)bound->data[SLOT_MEAN], *inv_std = (float *)bound->data[SLOT_INV_STD];
    int64_t origin[AXES] = {0};
    for (int64_t axis = AXIS_W, rest = index; axis >= AXIS_N; rest /= groups_along(norm, (int)axis--))
        origin[axis] = rest % groups_along(norm, (int)axis) * norm->group.lengths[axis];
    if (bound->problem.op == OP_NORM_BWD) {
        *terms = (terms_t){bound->problem.rms ? 0 : mean[index], inv_std[index], 0, 0};
        find_gradient_means(norm, origin, terms);
        return;
    }
    terms->mean = bound->problem.rms ? 0 : moment(norm, origin, 0, false);
    terms->inv_std = 1 / sqrt(moment(norm, origin, terms->mean, true) + bound->scalars[SCALAR_EPS]);
    /* As they are saved, so that the backward pass finds the same acc. */
    *terms = (terms_t){(float)terms->mean, (float)terms->inv_std, 0, 0};
    if (problem_has(&bound->problem, SLOT_MEAN))
        mean[index] = (float)terms->mean, inv_std[index] = (float)terms->inv_std;
}

static void find_all_terms(const void *params, int64_t task) {
    const norm_t *norm = params;
    int64_t end = part_start(norm->groups, MOST_TASKS, task + 1);
    for (int64_t index = part_start(norm->groups, MOST_TASKS, task); index < end; index++)
        find_terms(norm, index);
}

static void sum_channel(const void *params, int64_t channel) {
    static const slot_t slots[] = {SLOT_DSCALE, SLOT_DBIAS, SLOT_SUM};
    const norm_t *norm = params;
    tensor_t box = norm->bound.problem.tensors[SLOT_X];
    box.lengths[AXIS_C] = 1, box.strides[AXIS_C] = 0;
    run_grid_t grid = run_grid(&box, EVERY_AXIS);
    run_t place = {.at[AXIS_C] = channel, .count = 1};
    double totals[3] = {0};
    for (int64_t index = 0; index < grid.count; index++) {
        elements_t elements;
        run_t run = run_in_box(&grid, index, place.at);
        load_elements(norm, &run, &elements);
        for (int i = 0; i < run.count; i++) {
            totals[0] += elements.g[i] * elements.h[i];
            totals[1] += elements.g[i];
            totals[2] += dx_of(&elements, i);
        }
    }
    for (int i = 0; i < 3; i++)
        if (problem_has(&norm->bound.problem, slots[i]))
            run_store(&norm->bound, slots[i], &place, &totals[i]);
}

static void write_results(const void *params, int64_t task) {
    const norm_t *norm = params;
    const problem_t *problem = &norm->bound.problem;
    run_grid_t grid = run_grid(&problem->tensors[SLOT_X], EVERY_AXIS);
    int64_t end = part_start(grid.count, MOST_TASKS, task + 1);
    for (int64_t index = part_start(grid.count, MOST_TASKS, task); index < end; index++) {
        elements_t elements;
        run_t run;
        run_locate(&grid, index, &run);
        load_elements(norm, &run, &elements);
        for (int i = 0; problem->op == OP_NORM_BWD && i < run.count; i++)
            elements.acc[i] = dx_of(&elements, i);
        evaluate_run(&norm->bound, &problem->epilogue, &run, elements.acc);
        run_dither(&norm->bound, &run, elements.acc);
        run_store(&norm->bound, result_slot(problem->op), &run, elements.acc);
    }
}

static void list_instances(const problem_t *problem, const target_t *target, instance_list_t *list) {
    if (target->vendor == VENDOR_HOST && op_is_norm(problem->op))
        instance_add(list, &host_norm_family, (int[INSTANCE_CHOICES]){0}, "groups");
}

static double estimate(const instance_t *instance, const problem_t *problem, const target_t *target) {
    const double elements_per_us = 50;
    (void)instance;
    return (double)tensor_elements(&problem->tensors[SLOT_X]) / elements_per_us / target->processors;
}

static void add_pass(recipe_t *recipe, host_kernel_t pass, const norm_t *norm, place_t terms, int64_t tasks) {
    launch_t *launch = host_launch(recipe, pass, norm, sizeof *norm, recipe->places, tasks);
    launch_bind(launch, &((norm_t *)launch->params)->terms, terms);
}

static void plan(const instance_t *instance, const problem_t *problem, const target_t *target,
                 recipe_t *recipe) {
    (void)instance, (void)target;
    const tensor_t *x = &problem->tensors[SLOT_X];
    norm_t norm = {.bound.problem = *problem, .group = norm_group(problem)};
    norm.groups = tensor_elements(x) / tensor_elements(&norm.group);
    place_t terms = recipe_workspace(recipe, norm.groups * (int64_t)sizeof(terms_t));
    add_pass(recipe, find_all_terms, &norm, terms, at_most(norm.groups, MOST_TASKS));
    if (norm_sums_channels(problem))
        add_pass(recipe, sum_channel, &norm, terms, x->lengths[AXIS_C]);
    add_pass(recipe, write_results, &norm, terms, MOST_TASKS);
}

const family_t host_norm_family = {
    .name = "host_norm", .list = list_instances, .cost = estimate, .plan = plan};
