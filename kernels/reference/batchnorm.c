/* Batchnorm, a channel at a time. Every quantity carries how far a correct kernel may miss it. */
#include <math.h>
#include <string.h>

#include "base/allocate.h"
#include "kernels/reference/element.h"
#include "kernels/reference/operations.h"
#include "kernels/reference/statistics.h"

typedef struct {
    const reference_t *reference;
    int32_t at[AXES];  /* in the parameters */
    int64_t box[AXES]; /* the lengths of its part of x */
    double count, roundoff;
    measured_t mean, variance, inv_std, dbias, dscale;
} channel_t;

static int64_t sum_length(const problem_t *problem) {
    const tensor_t *x = &problem->tensors[SLOT_X];
    return problem->op == OP_BN_INFER ? 1 : problem->per_activation ? x->lengths[AXIS_N] : tensor_pixels(x);
}

static bool is_reduced(const problem_t *problem, int axis) {
    return axis == AXIS_N || (axis >= AXIS_D && !problem->per_activation);
}

static double parameter(const channel_t *channel, slot_t slot) {
    return read_element(channel->reference, slot, channel->at);
}

static void measure_statistics(channel_t *channel) {
    double rough, rest, variance;
    read_moments(channel->reference, runs_start(channel->at, channel->box), 0, &rough, &variance);
    read_moments(channel->reference, runs_start(channel->at, channel->box), isfinite(rough) ? rough : 0,
                 &rest, &variance);
    double mean = isfinite(rough) ? rough + rest : rough;
    variance = isfinite(rough) ? fmax(variance - rest * rest, 0) : NAN;
    channel->mean.value = mean, channel->variance.value = variance;
    allow_for_summing(&channel->mean, &channel->variance, channel->count, channel->roundoff);
}

static void statistics_from_sums(channel_t *channel) {
    double mean = parameter(channel, SLOT_SUM) / channel->count;
    double mean_square = parameter(channel, SLOT_SUM_SQ) / channel->count;
    double variance = mean_square - (channel->reference->problem->centred ? 0 : mean * mean);
    channel->mean = (measured_t){mean, 4 * channel->roundoff * fabs(mean)};
    channel->variance = (measured_t){variance < 0 ? 0 : variance, 12 * channel->roundoff * fabs(mean_square)};
}

static void find_statistics(channel_t *channel) {
    const problem_t *problem = channel->reference->problem;
    if (problem->op == OP_BN_BWD && problem_has(problem, SLOT_MEAN)) {
        channel->mean.value = parameter(channel, SLOT_MEAN);
        channel->inv_std.value = parameter(channel, SLOT_INV_STD);
        return;
    }
    if (problem->op == OP_BN_INFER) {
        channel->mean.value = parameter(channel, SLOT_RUNNING_MEAN);
        channel->variance.value = parameter(channel, SLOT_RUNNING_VAR);
    } else if (problem_has(problem, SLOT_SUM)) {
        statistics_from_sums(channel);
    } else {
        measure_statistics(channel);
    }
    double eps = channel->reference->inputs->scalars[SCALAR_EPS];
    channel->inv_std = inverse_deviation(channel->variance, eps, channel->roundoff);
}

static measured_t normalise(const channel_t *channel, double x) {
    return standardise(x, channel->mean, channel->inv_std, channel->roundoff);
}

static measured_t forward(const channel_t *channel, const int32_t at[AXES]) {
    measured_t normal = normalise(channel, read_element(channel->reference, SLOT_X, at));
    return scale_and_shift(normal, parameter(channel, SLOT_SCALE), parameter(channel, SLOT_BIAS),
                           channel->roundoff);
}

static double mask_bit(const reference_t *reference, const int32_t at[AXES]) {
    int32_t byte_at[AXES];
    memcpy(byte_at, at, sizeof byte_at);
    byte_at[AXIS_C] /= MASK_BITS;
    return (uint8_t)(int)read_element(reference, SLOT_MASK, byte_at) >> at[AXIS_C] % MASK_BITS & 1;
}

static bounds_t dy_bounds(const channel_t *channel, double dy, const int32_t at[AXES]) {
    const reference_t *reference = channel->reference;
    const expr_t *expr = &reference->problem->dy_expr;
    expr_inputs_t inputs;
    inputs.scalars = reference->inputs->scalars;
    for (const expr_node_t *node = expr->nodes; node < expr->nodes + expr->count; node++) {
        if (node->kind != EXPR_TENSOR)
            continue;
        if (node->index == SLOT_Y) {
            measured_t acc = forward(channel, at);
            inputs.tensors[SLOT_Y] = acc.value, inputs.acc_error = acc.error;
        } else {
            inputs.tensors[node->index] =
                node->index == SLOT_MASK ? mask_bit(reference, at) : read_element(reference, node->index, at);
        }
    }
    return bounds_interpret(expr, bounds_around(dy, 0), &inputs, problem_arithmetic(reference->problem));
}

/* Where it is stored, the sums and dx are of the stored value. */
static measured_t gradient(const channel_t *channel, double dy, const int32_t at[AXES]) {
    const problem_t *problem = channel->reference->problem;
    dtype_t stored = problem->tensors[SLOT_DRESIDUAL].type;
    if (problem->dy_expr.count == 0)
        return (measured_t){stored ? element_round(stored, dy) : dy, 0};
    bounds_t bounds = dy_bounds(channel, dy, at);
    double value = stored ? element_round(stored, bounds.value) : bounds.value;
    return (measured_t){value, bounds_reach(stored ? bounds_round(bounds, stored) : bounds, value)};
}

static void find_gradients(channel_t *channel) {
    const reference_t *reference = channel->reference;
    double x[RUN_LENGTH], dy[RUN_LENGTH], mean = channel->mean.value, inv_std = channel->inv_std.value;
    sum_t dbias = {0}, centred = {0};
    for (runs_t runs = runs_start(channel->at, channel->box); runs_next(&runs);) {
        read_run(reference, SLOT_X, runs.at, runs.axis, 1, runs.count, x);
        read_run(reference, SLOT_DY, runs.at, runs.axis, 1, runs.count, dy);
        for (int i = 0; i < runs.count; i++, runs.at[runs.axis]++) {
            measured_t g = gradient(channel, dy[i], runs.at);
            sum_add(&dbias, g.value);
            sum_add(&centred, g.value * (x[i] - mean));
            dbias.uncertainty += g.error;
            centred.uncertainty += g.error * fabs(x[i] - mean);
        }
    }
    dtype_t arithmetic = problem_arithmetic(reference->problem);
    channel->dbias = (measured_t){dbias.total, sum_error(&dbias, arithmetic, false)};
    /* A kernel may centre x on an estimate of the mean, and correct the sum afterwards. */
    double spread = 1 / fabs(inv_std), rounded_mean = 4 * channel->roundoff * fabs(mean);
    double error = sum_error(&centred, arithmetic, false) + 4 * channel->roundoff * sum_scale(&centred) +
                   (channel->mean.error + rounded_mean) * sum_scale(&dbias) +
                   (channel->mean.error > 0 ? 4 * spread * channel->dbias.error : 0);
    channel->dscale = (measured_t){centred.total * inv_std, error * (fabs(inv_std) + channel->inv_std.error) +
                                                                fabs(centred.total) * channel->inv_std.error};
}

static measured_t backward(const channel_t *channel, const int32_t at[AXES]) {
    measured_t normal = normalise(channel, read_element(channel->reference, SLOT_X, at));
    measured_t g = gradient(channel, read_element(channel->reference, SLOT_DY, at), at);
    double shift = channel->dbias.value / channel->count, slope = channel->dscale.value / channel->count;
    double inner = g.value - shift - normal.value * slope;
    double error = g.error + 2 * normal.error * fabs(slope) +
                   (channel->dbias.error + (fabs(normal.value) + normal.error) * channel->dscale.error) /
                       channel->count +
                   8 * channel->roundoff * (fabs(g.value) + fabs(shift) + fabs(normal.value * slope));
    measured_t inv_std = channel->inv_std;
    double scale = parameter(channel, SLOT_SCALE);
    return (measured_t){scale * inv_std.value * inner,
                        fabs(scale) *
                            ((fabs(inv_std.value) + inv_std.error) * error + inv_std.error * fabs(inner))};
}

static measured_t running(const channel_t *channel, slot_t slot) {
    double old = parameter(channel, slot), momentum = channel->reference->inputs->scalars[SCALAR_MOMENTUM];
    if (channel->count == 0)
        return (measured_t){old, 0};
    measured_t fresh = slot == SLOT_RUNNING_MEAN ? channel->mean : channel->variance;
    double weight = momentum;
    if (slot == SLOT_RUNNING_VAR && !channel->reference->problem->biased_variance && channel->count > 1)
        weight *= channel->count / (channel->count - 1);
    return (measured_t){(1 - momentum) * old + weight * fresh.value,
                        fabs(weight) * fresh.error +
                            6 * channel->roundoff * (fabs(old) + fabs(weight * fresh.value))};
}

static measured_t output(const channel_t *channel, const sample_t *sample) {
    switch (sample->slot) {
    case SLOT_DX:
        return backward(channel, sample->at);
    case SLOT_MEAN:
        return channel->mean;
    case SLOT_INV_STD:
        return channel->inv_std;
    case SLOT_DSCALE:
        return channel->dscale;
    case SLOT_DBIAS:
        return channel->dbias;
    default:
        return running(channel, sample->slot);
    }
}

static bounds_t expected(const channel_t *channel, const sample_t *sample) {
    const reference_t *reference = channel->reference;
    bounds_t bounds;
    if (sample->slot == SLOT_DRESIDUAL) {
        bounds = dy_bounds(channel, read_element(reference, SLOT_DY, sample->at), sample->at);
    } else {
        measured_t measured = sample->slot == SLOT_Y ? forward(channel, sample->at) : output(channel, sample);
        if (sample->slot == SLOT_DX && reference->problem->dither)
            measured = dithered(measured);
        bounds = bounds_around(measured.value, measured.error);
    }
    if (sample->slot == SLOT_Y)
        bounds = apply_expr(reference, &reference->problem->epilogue, bounds, sample->at);
    return bounds_round(bounds, reference->problem->tensors[sample->slot].type);
}

/* A bit whose y may lie on either side of 0 may have either value. The highest bit is the sign. */
static bounds_t expected_mask(const channel_t channels[MASK_BITS], const int32_t at[AXES]) {
    unsigned value = 0, sure = 0, possible = 0;
    for (int bit = 0; bit < MASK_BITS; bit++) {
        sample_t y = {.slot = SLOT_Y};
        memcpy(y.at, at, sizeof y.at);
        y.at[AXIS_C] = channels[bit].at[AXIS_C];
        bounds_t bounds = expected(&channels[bit], &y);
        value |= (unsigned)!(bounds.value <= 0) << bit;
        sure |= (unsigned)(bounds.low > 0) << bit;
        possible |= (unsigned)(bounds.high > 0 || bounds.maybe_nan) << bit;
    }
    return (bounds_t){(int8_t)value, (int8_t)(sure | (possible & 0x80)), (int8_t)(sure | (possible & 0x7f)),
                      false};
}

static channel_t channel_at(const reference_t *reference, const int32_t at[AXES]) {
    const problem_t *problem = reference->problem;
    channel_t channel = {.reference = reference,
                         .count = (double)sum_length(problem),
                         .roundoff = unit_roundoff(problem_arithmetic(problem))};
    for (int axis = 0; axis < AXES; axis++) {
        channel.at[axis] = is_reduced(problem, axis) ? 0 : at[axis];
        channel.box[axis] = is_reduced(problem, axis) ? problem->tensors[SLOT_X].lengths[axis] : 1;
    }
    if (channel.count > 0)
        find_statistics(&channel);
    if (channel.count > 0 && problem->op == OP_BN_BWD)
        find_gradients(&channel);
    return channel;
}

typedef struct {
    const reference_t *reference;
    sample_t *samples;
    int64_t *starts; /* of each channel's samples, and the end of the last */
} job_t;

/* The mask's samples go by its bytes, each of which needs several channels. */
static void compute_channel(const void *context, int64_t index) {
    const job_t *job = context;
    sample_t *first = job->samples + job->starts[index], *end = job->samples + job->starts[index + 1];
    int count = first->slot == SLOT_MASK ? MASK_BITS : 1;
    channel_t channels[MASK_BITS];
    for (int i = 0; i < count; i++) {
        int32_t at[AXES];
        memcpy(at, first->at, sizeof at);
        at[AXIS_C] = at[AXIS_C] * count + i;
        channels[i] = channel_at(job->reference, at);
    }
    for (sample_t *sample = first; sample < end; sample++)
        sample->expected = count > 1 ? expected_mask(channels, sample->at) : expected(channels, sample);
}

static bool same_channel(const problem_t *problem, const sample_t *a, const sample_t *b) {
    for (int axis = 0; axis < AXES; axis++)
        if (!is_reduced(problem, axis) && a->at[axis] != b->at[axis])
            return false;
    return (a->slot == SLOT_MASK) == (b->slot == SLOT_MASK);
}

static void reference_batchnorm(const reference_t *reference, sample_t *samples, int64_t count) {
    job_t job = {reference, samples, new_zeroed(1, (count + 1) * sizeof *job.starts)};
    int64_t channels = 0;
    for (int64_t i = 0; i < count; i++)
        if (i == 0 || !same_channel(reference->problem, &samples[i - 1], &samples[i]))
            job.starts[channels++] = i;
    job.starts[channels] = count;
    parallel_for(channels, reference->threads, compute_channel, &job);
    free(job.starts);
}

const definition_t batchnorm_definition = {reference_batchnorm, sum_length, .sampled_by_channel = true};
