#include "kernels/families/igemm/plan.h"

#include <limits.h>
#include <string.h>

#include "kernels/common/epilogue.h"

int64_t tap_period(const problem_t *problem, int axis) {
    return problem->stride[axis] / common_divisor(problem->stride[axis], problem->dilation[axis]);
}

static bool has_pixels(const problem_t *problem, int slot) {
    if (slot >= SLOT_D0 && slot <= SLOT_D7)
        return problem->op != OP_BWD_WEIGHT && problem_has(problem, slot);
    return slot == (int)input_slot(problem->op) || slot == (int)output_slot(problem->op);
}

static bool can_join_batch(const problem_t *problem, int axis) {
    const tensor_t *input = &problem->tensors[input_slot(problem->op)];
    int64_t length = input->lengths[AXIS_D + axis];
    if (problem->tensors[filter_slot(problem->op)].lengths[AXIS_D + axis] != 1 ||
        problem->pad_left[axis] != 0 ||
        problem->tensors[output_slot(problem->op)].lengths[AXIS_D + axis] != length ||
        (problem->stride[axis] != 1 && length != 1) || input->lengths[AXIS_N] * length > INT_MAX / 2)
        return false;
    for (int slot = 0; slot < SLOT_COUNT; slot++)
        if (has_pixels(problem, slot) && !tensor_axes_merge(&problem->tensors[slot], AXIS_N, AXIS_D + axis))
            return false;
    return true;
}

/* Each axis that goes saves the kernel a division and a test of bounds. A pointwise layer keeps none. */
static void join_batch(problem_t *problem) {
    for (int axis = SPATIAL_AXES - problem->spatial_rank;
         axis < SPATIAL_AXES && can_join_batch(problem, axis); axis++) {
        for (int slot = 0; slot < SLOT_COUNT; slot++) {
            tensor_t *tensor = &problem->tensors[slot];
            if (!has_pixels(problem, slot) || tensor->lengths[AXIS_D + axis] == 1)
                continue;
            tensor->lengths[AXIS_N] *= tensor->lengths[AXIS_D + axis];
            tensor->strides[AXIS_N] = tensor->strides[AXIS_D + axis];
            tensor->lengths[AXIS_D + axis] = 1;
            tensor->strides[AXIS_D + axis] = 0;
        }
        problem->stride[axis] = 1;
        problem->spatial_rank--;
    }
}

/* This follows arch/matrix_units.hip. */
static int stored_size(dtype_t type, const target_t *target) {
    static const char *const fnuz[] = {"gfx942", NULL}, *const ocp[] = {"gfx950", "gfx1200", "gfx1201", NULL};
    if (!dtype_is_fp8(type))
        return dtype_size(type);
    return target_is_one_of(target, type == DTYPE_E4M3_FNUZ || type == DTYPE_E5M2_FNUZ ? fnuz : ocp) ? 1 : 2;
}

static int load_width(const tensor_t *tensor, int most) {
    int width = tensor_vector_width(tensor, AXIS_C);
    while (width > most || tensor->lengths[AXIS_C] % width != 0)
        width /= 2;
    return width;
}

/* Both operands get the same padding on the channels that are summed, so zeros only ever meet zeros. */
static void pack_operands(gemm_t *gemm, int width) {
    for (int i = 0; i < OPERANDS; i++) {
        tensor_t *operand = &gemm->operands[i];
        bool is_filter = gemm->slots[i] == SLOT_W;
        bool pads_filters =
            is_filter && gemm->problem.op == OP_BWD_DATA && operand->lengths[AXIS_N] % width != 0;
        if (load_width(operand, width) == width && !pads_filters)
            continue;
        if (pads_filters)
            operand->lengths[AXIS_N] = round_up(operand->lengths[AXIS_N], width);
        operand->lengths[AXIS_C] = round_up(operand->lengths[AXIS_C], width);
        tensor_make_dense(operand, is_filter ? filter_order : pixel_order);
        gemm->is_copy[i] = true;
    }
}

static void measure(gemm_t *gemm) {
    const problem_t *problem = &gemm->problem;
    const int64_t *input = problem->tensors[input_slot(problem->op)].lengths;
    const int64_t *output = problem->tensors[output_slot(problem->op)].lengths;
    const int64_t *filter = problem->tensors[filter_slot(problem->op)].lengths;
    int64_t pixels = input[AXIS_N], taps = 1;
    gemm->phases = 1;
    for (int axis = 0; axis < SPATIAL_AXES; axis++) {
        int64_t stride = problem->stride[axis], length = input[AXIS_D + axis];
        bool phased = problem->op == OP_BWD_DATA;
        gemm->has_phases |= phased && stride > 1;
        gemm->phase_counts[axis] = phased ? smaller_of(stride, length) : 1;
        gemm->pixels[axis] = phased ? divide_up(length, stride) : output[AXIS_D + axis];
        gemm->taps[axis] = divide_up(filter[AXIS_D + axis], phased ? tap_period(problem, axis) : 1);
        gemm->phases *= gemm->phase_counts[axis];
        pixels *= gemm->pixels[axis];
        taps *= gemm->taps[axis];
    }
    gemm->groups = input[AXIS_G];
    gemm->channels = gemm->operands[gathered_operand(gemm)].lengths[AXIS_C];
    bool sums_pixels = problem->op == OP_BWD_WEIGHT;
    gemm->rows = sums_pixels ? gemm->operands[OPERAND_A].lengths[AXIS_C] : pixels;
    gemm->columns = sums_pixels ? taps * gemm->channels
                                : gemm->operands[OPERAND_B].lengths[problem->op == OP_FWD ? AXIS_N : AXIS_C];
    gemm->depth = sums_pixels ? pixels : taps * gemm->channels;
}

/* With a margin for indices that overhang the last tile, and for the sum of two coordinates. */
static bool needs_wide_indices(const gemm_t *gemm) {
    const problem_t *problem = &gemm->problem;
    const double most = INT_MAX / 2.0;
    bool wide = (double)gemm->rows > most || (double)gemm->columns > most || (double)gemm->depth > most;
    for (int axis = 0; axis < SPATIAL_AXES; axis++) {
        double stride = (double)problem->stride[axis];
        /* An overhanging depth makes the outermost tap too large by up to a ring's depth. */
        double taps = (double)problem->tensors[filter_slot(problem->op)].lengths[AXIS_D + axis] + 4096;
        wide |= (double)(gemm->pixels[axis] + 1) * stride + taps * (double)problem->dilation[axis] +
                    (double)problem->pad_left[axis] >
                most;
        wide |= gemm->has_phases && stride * stride > most;
    }
    return wide;
}

void gemm_init(gemm_t *gemm, const problem_t *problem, const target_t *target, bool packed) {
    *gemm = (gemm_t){
        .problem = *problem,
        .slots = {problem->op == OP_FWD ? SLOT_X : SLOT_DY, problem->op == OP_BWD_WEIGHT ? SLOT_X : SLOT_W},
    };
    join_batch(&gemm->problem);
    gemm->unit = target_matrix_unit(target, problem->tensors[gemm->slots[OPERAND_A]].type, problem->tf32);
    for (int i = 0; i < OPERANDS; i++) {
        gemm->operands[i] = gemm->problem.tensors[gemm->slots[i]];
        int size = stored_size(gemm->operands[i].type, target);
        gemm->stored_size = (int)larger_of(size, gemm->stored_size);
    }
    int widest = MAX_ALIGNMENT / gemm->stored_size;
    if (packed)
        pack_operands(gemm, widest);
    for (int i = 0; i < OPERANDS; i++) {
        gemm->widths[i] = load_width(&gemm->operands[i], widest);
        gemm->wide_offsets |= tensor_extent(&gemm->operands[i]) > INT_MAX;
    }
    measure(gemm);
    gemm->wide_indices = needs_wide_indices(gemm);
}
