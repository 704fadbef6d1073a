#include "kernels/families/igemm_sm90/restate.h"

#include "kernels/families/igemm_sm90/window.h"
#include "kernels/families/sm90/hopper.h"

bool flatten_planes(problem_t *problem) {
    const tensor_t *image = &problem->tensors[problem->op == OP_FWD ? SLOT_X : SLOT_DY];
    if (image->type != DTYPE_F32 || !problem->tf32 || !is_matrix_product(problem) || !has_planes(image))
        return false;
    for (tensor_t *tensor = problem->tensors; tensor < problem->tensors + SLOT_COUNT; tensor++) {
        tensor->strides[AXIS_W] = common_stride(tensor, (int[]){AXIS_D, AXIS_H, AXIS_W}, 3);
        if (tensor->strides[AXIS_W] < 0)
            return false;
        tensor->lengths[AXIS_W] = plane_pixels(tensor);
        tensor->lengths[AXIS_D] = tensor->lengths[AXIS_H] = 1;
        tensor->strides[AXIS_D] = tensor->strides[AXIS_H] = 0;
    }
    problem->stride[ALONG_D] = problem->stride[ALONG_H] = problem->stride[ALONG_W] = 1;
    return true;
}

bool put_channels_last(problem_t *problem) {
    tensor_t *dx = &problem->tensors[SLOT_DX];
    if (problem->op != OP_BWD_DATA || problem->stride[ALONG_W] == 1 || dx->strides[AXIS_W] != 1 ||
        dx->lengths[AXIS_C] == 1)
        return false;
    tensor_make_dense(dx, pixel_order);
    return true;
}

bool swap_operands(problem_t *problem) {
    tensor_t *tensors = problem->tensors, x = tensors[SLOT_X];
    const int64_t *dw = tensors[SLOT_DW].lengths;
    if (dw[AXIS_N] > PANEL_CHANNELS / 2 || dw[AXIS_C] <= PANEL_CHANNELS / 2 || epilogue_has_sums(problem))
        return false;
    for (int axis = 0; axis < SPATIAL_AXES; axis++) {
        if (problem->stride[axis] > 1)
            return false;
        problem->pad_left[axis] = (dw[AXIS_D + axis] - 1) * problem->dilation[axis] - problem->pad_left[axis];
    }
    tensors[SLOT_X] = tensors[SLOT_DY];
    tensors[SLOT_DY] = x;
    for (slot_t slot = SLOT_DW; slot <= SLOT_D7; slot++)
        tensor_swap_axes(&tensors[slot], AXIS_N, AXIS_C);
    return true;
}

static void swap_with_next(int64_t *values) {
    int64_t first = values[0];
    values[0] = values[1], values[1] = first;
}

bool turn_axes(problem_t *problem) {
    const int64_t *taps = problem->tensors[filter_slot(problem->op)].lengths + AXIS_D;
    int axis = taps[ALONG_H] > 1 ? ALONG_H : ALONG_D;
    if (taps[ALONG_W] > 1 || taps[axis] == 1 || problem->stride[axis] > 1 ||
        problem->tensors[input_slot(problem->op)].strides[AXIS_C] != 1 ||
        problem->tensors[output_slot(problem->op)].strides[AXIS_C] != 1)
        return false;
    for (; axis < ALONG_W; axis++) {
        for (slot_t slot = 0; slot < SLOT_COUNT; slot++)
            tensor_swap_axes(&problem->tensors[slot], AXIS_D + axis, AXIS_D + axis + 1);
        swap_with_next(problem->stride + axis);
        swap_with_next(problem->dilation + axis);
        swap_with_next(problem->pad_left + axis);
        swap_with_next(problem->pad_right + axis);
    }
    return true;
}
