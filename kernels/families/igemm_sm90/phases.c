#include "kernels/families/igemm_sm90/phases.h"

#include <limits.h>

#include "kernels/recipe.h"

/* Long filters are common in one dimension, where nothing else spares their taps a load each. */
enum { MAX_SPAN = 3, MAX_HALO = 32, MAX_1D_SPAN = 11, MAX_1D_HALO = 64 };

/* dx's index stride * j + residue takes tap r from dy's index j + (residue + pad - r * dilation) / stride,
 * where that division is exact. Taps are listed from the last, so that their offsets rise. */
static bool split_axis(const problem_t *problem, int index, phases_t *phases) {
    axis_t *axis = &phases->axes[index];
    int64_t stride = problem->stride[index], dilation = problem->dilation[index];
    int64_t taps = problem->tensors[SLOT_W].lengths[AXIS_D + index],
            factor = common_divisor(stride, dilation);
    int64_t starts[MAX_STRIDE], lower = INT64_MAX, end = INT64_MIN;
    if (stride > MAX_STRIDE)
        return false;
    axis->phase_count = make_divisor(stride);
    axis->offset_step = (int)(dilation / factor);
    axis->tap_step = -(int)(stride / factor);

    phase_t found[MAX_STRIDE] = {0};
    for (int residue = 0; residue < stride; residue++) {
        found[residue].residue = residue;
        for (int64_t tap = 0; tap < taps; tap++) {
            int64_t distance = residue + problem->pad_left[index] - tap * dilation;
            if (distance % stride != 0)
                continue;
            starts[residue] = distance / stride;
            lower = smaller_of(lower, starts[residue]), end = larger_of(end, starts[residue]);
            found[residue].first_tap = tap;
            found[residue].tap_count++;
        }
    }
    /* The longest first, which evens out the last wave. */
    for (int residue = 0; residue < stride; residue++) {
        int i = residue;
        found[residue].first_offset = found[residue].tap_count ? starts[residue] - lower : 0;
        for (; i > 0 && axis->phases[i - 1].tap_count < found[residue].tap_count; i--)
            axis->phases[i] = axis->phases[i - 1];
        axis->phases[i] = found[residue];
    }
    phases->window.grid[index] = divide_up(axis->result_length, stride);
    phases->window.lower[index] = lower;
    phases->window.step[index] = 1;
    phases->window.reach[index] = end - lower;
    return true;
}

bool phases_of(const problem_t *problem, phases_t *phases) {
    const tensor_t *result = &problem->tensors[result_slot(problem->op)];
    *phases = (phases_t){.window = window_of_input(problem)};
    int64_t pitch = 1;
    for (int index = SPATIAL_AXES - 1; index >= 0; index--) {
        int64_t taps = problem->tensors[SLOT_W].lengths[AXIS_D + index];
        if (pitch * taps > USHRT_MAX || problem->dilation[index] > USHRT_MAX)
            return false;
        phases->axes[index] = (axis_t){.phase_count = make_divisor(1),
                                       .phases = {{.tap_count = taps}},
                                       .offset_step = (int)problem->dilation[index],
                                       .tap_step = 1,
                                       .tap_pitch = (int)pitch,
                                       .result_length = (int)result->lengths[AXIS_D + index]};
        pitch *= taps;
        if (problem->op == OP_BWD_DATA && !split_axis(problem, index, phases))
            return false;
    }
    return true;
}

int phases_add_halo(phases_t *phases, const tensor_t *image) {
    axis_t *axis = &phases->axes[ALONG_W];
    int span = axis->phases[0].tap_count;
    bool is_1d = image->lengths[AXIS_D] * image->lengths[AXIS_H] == 1 || phases_taps(phases) == span;
    if (axis->phase_count.value > 1 || span < 2 || span > (is_1d ? MAX_1D_SPAN : MAX_SPAN) ||
        phases->window.step[ALONG_W] > 1 || phases->window.reach[ALONG_W] > (is_1d ? MAX_1D_HALO : MAX_HALO))
        return 0;
    window_add_halo(&phases->window, image);
    axis->phases[0].tap_count = 1;
    return span;
}

int phases_count(const phases_t *phases) {
    return (int)(phases->axes[0].phase_count.value * phases->axes[1].phase_count.value *
                 phases->axes[2].phase_count.value);
}

int64_t phases_taps(const phases_t *phases) {
    int64_t taps = 1;
    for (const axis_t *axis = phases->axes; axis < phases->axes + SPATIAL_AXES; axis++) {
        int64_t along = 0;
        for (unsigned i = 0; i < axis->phase_count.value; i++)
            along += axis->phases[i].tap_count;
        taps *= along;
    }
    return taps;
}

int64_t phases_most_taps(const phases_t *phases) {
    return (int64_t)phases->axes[0].phases[0].tap_count * phases->axes[1].phases[0].tap_count *
           phases->axes[2].phases[0].tap_count;
}
