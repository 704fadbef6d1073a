#include "conv.h"

#include <math.h>
#include <stdlib.h>

#include "example.h"

static int64_t or_one(int64_t value) {
    return value ? value : 1;
}

typedef struct {
    int64_t output[3];
    int64_t pixels_in, pixels_out, taps; /* of one image, and of one filter */
    int64_t c, k;                        /* of one group */
} shape_t;

static shape_t shape_of(const ckd_problem_t *problem) {
    int64_t groups = or_one(problem->groups);
    shape_t shape = {{1, 1, 1}, 1, 1, 1, problem->in_channels / groups, problem->out_channels / groups};
    for (int axis = 0; axis < problem->rank; axis++) {
        int64_t padded = problem->pad_left[axis] + problem->input[axis] + problem->pad_right[axis];
        int64_t window = (problem->filter[axis] - 1) * or_one(problem->dilation[axis]) + 1;
        shape.output[axis] = (padded - window) / or_one(problem->stride[axis]) + 1;
        shape.pixels_in *= problem->input[axis];
        shape.pixels_out *= shape.output[axis];
        shape.taps *= problem->filter[axis];
    }
    return shape;
}

conv_elements_t conv_elements(const ckd_problem_t *problem) {
    ckd_instance_t *instances;
    int count;
    check(ckd_instances(ckd, problem, NULL, &instances, &count));
    free(instances);
    shape_t shape = shape_of(problem);
    return (conv_elements_t){problem->batch * shape.pixels_in * problem->in_channels,
                             problem->out_channels * shape.taps * shape.c,
                             problem->batch * shape.pixels_out * problem->out_channels};
}

/* The input pixel that a tap joins to an output pixel, or with `backward` the reverse; -1 if there is none.
 * Pixels are counted through the whole batch. */
static int64_t joined_pixel(const ckd_problem_t *problem, const shape_t *shape, int64_t pixel, int64_t tap,
                            bool backward) {
    int64_t joined = 0, scale = 1;
    for (int axis = problem->rank - 1; axis >= 0; axis--) {
        int64_t from = backward ? problem->input[axis] : shape->output[axis];
        int64_t to = backward ? shape->output[axis] : problem->input[axis];
        int64_t stride = or_one(problem->stride[axis]);
        int64_t shift =
            tap % problem->filter[axis] * or_one(problem->dilation[axis]) - problem->pad_left[axis];
        int64_t at = backward ? (pixel % from - shift) / stride : pixel % from * stride + shift;
        if (at < 0 || at >= to || (backward && at * stride + shift != pixel % from))
            return -1;
        joined += at * scale;
        scale *= to;
        pixel /= from;
        tap /= problem->filter[axis];
    }
    return pixel * scale + joined;
}

static void add_term(conv_sum_t *sum, double term) {
    sum->value += term;
    sum->slack += term * term;
}

conv_sum_t conv_sum(const ckd_problem_t *problem, const array_t *first, const array_t *second,
                    int64_t index) {
    shape_t shape = shape_of(problem);
    int64_t all_c = problem->in_channels, all_k = problem->out_channels;
    conv_sum_t sum = {0, 0};
    if (problem->op == CKD_BWD_WEIGHT) {
        int64_t tap = index / shape.c % shape.taps, k = index / shape.c / shape.taps;
        int64_t c = k / shape.k * shape.c + index % shape.c;
        for (int64_t out = 0; out < problem->batch * shape.pixels_out; out++) {
            int64_t in = joined_pixel(problem, &shape, out, tap, false);
            if (in >= 0)
                add_term(&sum, array_value(first, in * all_c + c) * array_value(second, out * all_k + k));
        }
    } else if (problem->op == CKD_FWD) {
        int64_t k = index % all_k, first_c = k / shape.k * shape.c;
        for (int64_t tap = 0; tap < shape.taps; tap++) {
            int64_t in = joined_pixel(problem, &shape, index / all_k, tap, false);
            for (int64_t c = 0; in >= 0 && c < shape.c; c++)
                add_term(&sum, array_value(first, in * all_c + first_c + c) *
                                   array_value(second, (k * shape.taps + tap) * shape.c + c));
        }
    } else {
        int64_t c = index % shape.c, first_k = index % all_c / shape.c * shape.k;
        for (int64_t tap = 0; tap < shape.taps; tap++) {
            int64_t out = joined_pixel(problem, &shape, index / all_c, tap, true);
            for (int64_t k = first_k; out >= 0 && k < first_k + shape.k; k++)
                add_term(&sum, array_value(first, out * all_k + k) *
                                   array_value(second, (k * shape.taps + tap) * shape.c + c));
        }
    }
    /* In proportion to a typical sum. Integer sums are exact, and fp8 matrix units keep only some 14 bits. */
    bool fp8 = first->type == CKD_E4M3 || first->type == CKD_E5M2;
    sum.slack = first->type == CKD_I8 ? 0 : sqrt(sum.slack) * (fp8 ? 2e-2 : 1e-3);
    return sum;
}
