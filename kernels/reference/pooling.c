/* acc is the maximum or the mean over a window, whose elements lie at
 *     input = output * stride + tap * dilation - pad_left
 * The backward pass sends each element of dy back to its window. */
#include <math.h>
#include <string.h>

#include "kernels/reference/operations.h"
#include "kernels/reference/sources.h"

/* False in the padding. */
static bool find_input(const problem_t *problem, const int32_t output[AXES], const int32_t tap[AXES],
                       int32_t input[AXES]) {
    memcpy(input, output, AXES * sizeof *input);
    for (int spatial = 0, axis = AXIS_D; axis < AXES; spatial++, axis++) {
        int64_t at = output[axis] * problem->stride[spatial] + tap[axis] * problem->dilation[spatial] -
                     problem->pad_left[spatial];
        if (at < 0 || at >= problem->tensors[SLOT_X].lengths[axis])
            return false;
        input[axis] = (int32_t)at;
    }
    return true;
}

static bounds_t pooled(const reference_t *reference, const int32_t at[AXES]) {
    const problem_t *problem = reference->problem;
    const int64_t window[AXES] = {1, 1, 1, problem->window[0], problem->window[1], problem->window[2]};
    int32_t tap[AXES] = {0}, input[AXES];
    double largest = -INFINITY;
    sum_t sum = {0};
    do {
        if (!find_input(problem, at, tap, input))
            continue;
        double value = read_element(reference, SLOT_X, input);
        largest = expr_apply(EXPR_MAX, DTYPE_F64, largest, value, 0);
        sum_add(&sum, value);
    } while (next_position(tap, window));
    if (problem->op != OP_AVG_POOL)
        return bounds_around(largest, 0);
    double count = fmax((double)(problem->exclude_padding ? sum.terms : window_elements(problem)), 1);
    return bounds_around(sum.total / count, sum_error(&sum, DTYPE_F32, false) / count);
}

/* As PyTorch chooses: the first of equals, but the last NaN. */
static bounds_t largest_tap(const reference_t *reference, const int32_t at[AXES]) {
    const problem_t *problem = reference->problem;
    const int64_t window[AXES] = {1, 1, 1, problem->window[0], problem->window[1], problem->window[2]};
    int32_t tap[AXES] = {0}, input[AXES];
    double largest = -INFINITY;
    int chosen = -1;
    for (int number = 0; number < window_elements(problem); number++, next_position(tap, window)) {
        if (!find_input(problem, at, tap, input))
            continue;
        double value = read_element(reference, SLOT_X, input);
        if (chosen < 0 || value > largest || isnan(value)) {
            largest = value;
            chosen = number;
        }
    }
    return bounds_around((int8_t)(chosen < 0 ? 0 : chosen), 0);
}

static void reference_pooling(const reference_t *reference, sample_t *samples, int64_t count) {
    compute_each(reference, samples, count, pooled);
    for (int64_t i = 0; i < count; i++)
        if (samples[i].slot == SLOT_ARGMAX)
            samples[i].expected = largest_tap(reference, samples[i].at);
}

static void add_gradient(const reference_t *reference, const int32_t output[AXES], const int32_t input[AXES],
                         sum_t *sum) {
    const problem_t *problem = reference->problem;
    int64_t number = 0, divisor = 1;
    for (int axis = 0; axis < SPATIAL_AXES; axis++) {
        int64_t tap = tap_meeting(problem, axis, output[AXIS_D + axis], input[AXIS_D + axis]);
        if (tap < 0)
            return;
        number = number * problem->window[axis] + tap;
        divisor *= counted_taps(problem, axis, output[AXIS_D + axis]);
    }
    if (problem->op == OP_AVG_POOL_BWD)
        sum_add(sum, read_element(reference, SLOT_DY, output) / (double)divisor);
    else if ((uint8_t)(int)read_element(reference, SLOT_ARGMAX, output) == number)
        sum_add(sum, read_element(reference, SLOT_DY, output));
}

static bounds_t unpooled(const reference_t *reference, const int32_t at[AXES]) {
    window_range_t ranges[SPATIAL_AXES];
    int64_t counts[AXES] = {1, 1, 1};
    for (int axis = 0; axis < SPATIAL_AXES; axis++) {
        ranges[axis] = windows_around(reference->problem, axis, at[AXIS_D + axis]);
        counts[AXIS_D + axis] = ranges[axis].end - ranges[axis].first;
        if (counts[AXIS_D + axis] <= 0)
            return bounds_around(0, 0);
    }
    int32_t step[AXES] = {0}, output[AXES] = {0, at[AXIS_N], at[AXIS_C]};
    sum_t sum = {0};
    do {
        for (int axis = 0; axis < SPATIAL_AXES; axis++)
            output[AXIS_D + axis] = (int32_t)ranges[axis].first + step[AXIS_D + axis];
        add_gradient(reference, output, at, &sum);
    } while (next_position(step, counts));
    return bounds_around(sum.total, sum_error(&sum, DTYPE_F32, false));
}

static void reference_unpooling(const reference_t *reference, sample_t *samples, int64_t count) {
    compute_each(reference, samples, count, unpooled);
}

const definition_t pooling_definition = {reference_pooling, .sum_length = window_elements};
const definition_t unpooling_definition = {reference_unpooling, .sum_length = window_elements};
