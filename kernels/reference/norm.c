/* Group, instance, layer and RMS norm. A group is the elements that share statistics: some channels of one
 * image, or all those of one pixel. Each group that the samples need is summed once. */
#include <string.h>

#include "base/allocate.h"
#include "kernels/reference/operations.h"
#include "kernels/reference/statistics.h"
#include "protocol/problem/layout.h"

static const double roundoff = 0x1p-24;

typedef struct {
    int64_t index; /* as in the saved statistics */
    measured_t mean, inv_std;
    measured_t shift, slope; /* backward: the group's means of scale*g, and of that times h */
} group_t;

typedef struct {
    const reference_t *reference;
    sample_t *samples;
    int64_t box[AXES]; /* a group's lengths */
    double count;      /* of its elements */
    group_t *groups;   /* those that the samples need, in order */
    int64_t group_count;
} job_t;

/* A tensor that the problem lacks is `absent` throughout. */
static void read_or_fill(const job_t *job, slot_t slot, double absent, const runs_t *runs, double *values) {
    if (problem_has(job->reference->problem, slot))
        read_run(job->reference, slot, runs->at, runs->axis, 1, runs->count, values);
    else
        for (int i = 0; i < runs->count; i++)
            values[i] = absent;
}

static int64_t groups_along(const job_t *job, int axis) {
    return job->reference->problem->tensors[SLOT_X].lengths[axis] / job->box[axis];
}

static int64_t group_index(const job_t *job, const int32_t element[AXES]) {
    int64_t index = 0;
    for (int axis = AXIS_N; axis < AXES; axis++)
        index = index * groups_along(job, axis) + element[axis] / (int32_t)job->box[axis];
    return index;
}

static int compare_groups(const void *left, const void *right) {
    const group_t *a = left, *b = right;
    return (a->index > b->index) - (a->index < b->index);
}

static const group_t *find_group(const job_t *job, int64_t index) {
    return bsearch(&(group_t){.index = index}, job->groups, job->group_count, sizeof *job->groups,
                   compare_groups);
}

static group_t saved_group(const job_t *job, int64_t index) {
    const reference_inputs_t *inputs = job->reference->inputs;
    group_t group = {.index = index};
    if (!job->reference->problem->rms)
        inputs->read(inputs->context, SLOT_MEAN, index, 0, 1, &group.mean.value);
    inputs->read(inputs->context, SLOT_INV_STD, index, 0, 1, &group.inv_std.value);
    return group;
}

static void moments_from_sums(const job_t *job, const int32_t origin[AXES], double *mean, double *variance) {
    double channels = (double)job->box[AXIS_C], pixels = job->count / channels;
    int32_t at[AXES];
    memcpy(at, origin, sizeof at);
    *mean = *variance = 0;
    for (; at[AXIS_C] < origin[AXIS_C] + channels; at[AXIS_C]++)
        *mean += read_element(job->reference, SLOT_SUM, at) / job->count;
    for (at[AXIS_C] = origin[AXIS_C]; at[AXIS_C] < origin[AXIS_C] + channels; at[AXIS_C]++) {
        double distance = read_element(job->reference, SLOT_SUM, at) / pixels - *mean;
        *variance +=
            (read_element(job->reference, SLOT_SUM_SQ, at) + pixels * distance * distance) / job->count;
    }
}

static void find_statistics(const job_t *job, const int32_t origin[AXES], group_t *group) {
    const problem_t *problem = job->reference->problem;
    bool given_sums = problem_has(problem, SLOT_SUM);
    measured_t mean = {0}, variance = {0};
    double rest;
    if (given_sums)
        moments_from_sums(job, origin, &mean.value, &variance.value);
    else
        read_moments(job->reference, runs_start(origin, job->box), 0, problem->rms ? &rest : &mean.value,
                     &variance.value);
    if (!given_sums && !problem->rms)
        read_moments(job->reference, runs_start(origin, job->box), mean.value, &rest, &variance.value);
    allow_for_summing(&mean, &variance, given_sums ? (double)job->box[AXIS_C] : job->count, roundoff);
    group->mean = problem->rms ? (measured_t){0} : mean;
    group->inv_std = inverse_deviation(variance, job->reference->inputs->scalars[SCALAR_EPS], roundoff);
}

/* One element of the backward pass. */
typedef struct {
    double scale;
    measured_t h, g;
} element_t;

typedef struct {
    double x[RUN_LENGTH], dy[RUN_LENGTH], scale[RUN_LENGTH], bias[RUN_LENGTH];
} operands_t;

static void read_operands(const job_t *job, const runs_t *runs, operands_t *operands) {
    read_or_fill(job, SLOT_X, 0, runs, operands->x);
    read_or_fill(job, SLOT_DY, 0, runs, operands->dy);
    read_or_fill(job, SLOT_SCALE, 1, runs, operands->scale);
    read_or_fill(job, SLOT_BIAS, 0, runs, operands->bias);
}

static element_t element_of(const job_t *job, const group_t *group, const operands_t *operands, int i,
                            const int32_t at[AXES]) {
    const expr_t *expr = &job->reference->problem->dy_expr;
    element_t element = {operands->scale[i],
                         standardise(operands->x[i], group->mean, group->inv_std, roundoff),
                         {operands->dy[i], 0}};
    if (expr->count == 0)
        return element;
    measured_t acc = scale_and_shift(element.h, element.scale, operands->bias[i], roundoff);
    expr_inputs_t inputs;
    inputs.scalars = job->reference->inputs->scalars;
    inputs.tensors[SLOT_Y] = acc.value, inputs.acc_error = acc.error;
    for (slot_t slot = SLOT_DY1; slot <= SLOT_DY3; slot++)
        if (problem_has(job->reference->problem, slot))
            inputs.tensors[slot] = read_element(job->reference, slot, at);
    bounds_t g = bounds_interpret(expr, bounds_around(operands->dy[i], 0), &inputs, DTYPE_F32);
    element.g = (measured_t){g.value, bounds_reach(g, g.value)};
    return element;
}

/* Adds weight*g and weight*g*h. Rounding x - mean costs a term only a few last places of its own. */
static void add_gradient(sum_t *plain, sum_t *projected, element_t element, double weight) {
    sum_add(plain, weight * element.g.value);
    sum_add(projected, weight * element.g.value * element.h.value);
    plain->uncertainty += fabs(weight) * element.g.error;
    projected->uncertainty += fabs(weight * element.h.value) * element.g.error;
}

static measured_t total_over(const sum_t *sum, double divisor) {
    return (measured_t){sum->total / divisor,
                        (sum_error(sum, DTYPE_F32, false) + 4 * roundoff * sum_scale(sum)) / divisor};
}

static void find_gradient_means(const job_t *job, const int32_t origin[AXES], group_t *group) {
    operands_t operands;
    sum_t plain = {0}, projected = {0};
    for (runs_t runs = runs_start(origin, job->box); runs_next(&runs);) {
        read_operands(job, &runs, &operands);
        for (int i = 0; i < runs.count; i++, runs.at[runs.axis]++)
            add_gradient(&plain, &projected, element_of(job, group, &operands, i, runs.at),
                         operands.scale[i]);
    }
    group->shift = job->reference->problem->rms ? (measured_t){0} : total_over(&plain, job->count);
    group->slope = total_over(&projected, job->count);
}

static void compute_group(const void *context, int64_t place) {
    const job_t *job = context;
    group_t *group = &job->groups[place];
    int32_t origin[AXES] = {0};
    int64_t rest = group->index;
    for (int axis = AXIS_W; axis >= AXIS_N; rest /= groups_along(job, axis--))
        origin[axis] = (int32_t)(rest % groups_along(job, axis) * job->box[axis]);
    if (job->reference->problem->op == OP_NORM) {
        find_statistics(job, origin, group);
    } else {
        *group = saved_group(job, group->index);
        find_gradient_means(job, origin, group);
    }
}

static measured_t dx_of(const group_t *group, element_t element) {
    measured_t h = element.h, shift = group->shift, slope = group->slope;
    double scaled = element.scale * element.g.value, explained = h.value * slope.value;
    double error = fabs(element.scale) * element.g.error + shift.error + 2 * h.error * fabs(slope.value) +
                   (fabs(h.value) + h.error) * slope.error +
                   8 * roundoff * (fabs(scaled) + fabs(shift.value) + fabs(explained));
    return (measured_t){group->inv_std.value * (scaled - shift.value - explained),
                        fabs(group->inv_std.value) * error};
}

/* dscale, dbias or sum. A kernel may sum the terms of dx apart. */
static measured_t channel_total(const job_t *job, const sample_t *sample) {
    int64_t box[AXES];
    memcpy(box, job->reference->problem->tensors[SLOT_X].lengths, sizeof box);
    box[AXIS_C] = 1;
    if (box[AXIS_N] == 0)
        return (measured_t){0};
    operands_t operands;
    sum_t plain = {0}, projected = {0}, dx = {0};
    group_t group = {.index = -1};
    for (runs_t runs = runs_start(sample->at, box); runs_next(&runs);) {
        read_operands(job, &runs, &operands);
        for (int i = 0; i < runs.count; i++, runs.at[runs.axis]++) {
            int64_t index = group_index(job, runs.at);
            if (index != group.index)
                group = sample->slot == SLOT_SUM ? *find_group(job, index) : saved_group(job, index);
            element_t element = element_of(job, &group, &operands, i, runs.at);
            add_gradient(&plain, &projected, element, 1);
            if (sample->slot != SLOT_SUM)
                continue;
            sum_add(&dx, group.inv_std.value * element.scale * element.g.value);
            sum_add(&dx, -group.inv_std.value * group.shift.value);
            sum_add(&dx, -group.inv_std.value * element.h.value * group.slope.value);
            dx.uncertainty += dx_of(&group, element).error;
        }
    }
    return total_over(sample->slot == SLOT_DBIAS    ? &plain
                      : sample->slot == SLOT_DSCALE ? &projected
                                                    : &dx,
                      1);
}

static bool is_saved(slot_t slot) {
    return slot == SLOT_MEAN || slot == SLOT_INV_STD;
}

static int64_t group_of_sample(const job_t *job, const sample_t *sample) {
    return is_saved(sample->slot) ? tensor_offset(&job->reference->problem->tensors[SLOT_MEAN], sample->at)
                                  : group_index(job, sample->at);
}

static measured_t output(const job_t *job, const sample_t *sample) {
    if (slot_is_vector(sample->slot) && !is_saved(sample->slot))
        return channel_total(job, sample);
    const group_t *group = find_group(job, group_of_sample(job, sample));
    if (is_saved(sample->slot))
        return sample->slot == SLOT_MEAN ? group->mean : group->inv_std;
    operands_t operands;
    runs_t one = {.count = 1};
    memcpy(one.at, sample->at, sizeof one.at);
    read_operands(job, &one, &operands);
    element_t element = element_of(job, group, &operands, 0, sample->at);
    return sample->slot == SLOT_DX ? dx_of(group, element)
                                   : scale_and_shift(element.h, element.scale, operands.bias[0], roundoff);
}

static void compute_sample(const void *context, int64_t index) {
    const job_t *job = context;
    const problem_t *problem = job->reference->problem;
    sample_t *sample = &job->samples[index];
    measured_t measured = output(job, sample);
    if (sample->slot == SLOT_DX && problem->dither)
        measured = dithered(measured);
    bounds_t bounds = bounds_around(measured.value, measured.error);
    bounds.maybe_nan |= slot_is_vector(sample->slot) && isinf(measured.value);
    if (sample->slot == SLOT_Y)
        bounds = apply_expr(job->reference, &problem->epilogue, bounds, sample->at);
    sample->expected = bounds_round(bounds, problem->tensors[sample->slot].type);
}

/* Counts the groups that the samples need, and lists them if there is a list. Some may come twice. */
static int64_t list_groups(const job_t *job, int64_t sample_count, group_t *list) {
    const problem_t *problem = job->reference->problem;
    int64_t all = tensor_elements(&problem->tensors[SLOT_X]) / (int64_t)job->count, count = 0, last = -1;
    bool last_summed = false;
    for (const sample_t *sample = job->samples; sample < job->samples + sample_count; sample++) {
        bool sums = sample->slot == SLOT_SUM;
        int64_t first = group_of_sample(job, sample);
        if (sample->slot == SLOT_DSCALE || sample->slot == SLOT_DBIAS ||
            (first == last && sums == last_summed))
            continue;
        last = first, last_summed = sums;
        for (int64_t index = first; index < all; index += sums ? problem->norm_groups : all, count++)
            if (list)
                list[count].index = index;
    }
    return count;
}

static void reference_norm(const reference_t *reference, sample_t *samples, int64_t count) {
    tensor_t box = norm_group(reference->problem);
    job_t job = {reference, samples, .count = (double)tensor_elements(&box)};
    memcpy(job.box, box.lengths, sizeof job.box);
    job.groups = new_zeroed(list_groups(&job, count, NULL), sizeof *job.groups);
    int64_t listed = list_groups(&job, count, job.groups);
    qsort(job.groups, listed, sizeof *job.groups, compare_groups);
    for (int64_t i = 0; i < listed; i++)
        if (i == 0 || job.groups[i].index != job.groups[i - 1].index)
            job.groups[job.group_count++] = job.groups[i];
    parallel_for(job.group_count, reference->threads, compute_group, &job);
    parallel_for(count, reference->threads, compute_sample, &job);
    free(job.groups);
}

static int64_t sum_length(const problem_t *problem) {
    tensor_t box = norm_group(problem);
    return tensor_elements(&box);
}

const definition_t norm_definition = {reference_norm, sum_length, .sampled_by_group = true};
