#include "kernels/families/igemm_sm90/window.h"

#include <limits.h>
#include <string.h>

#include "kernels/common/repack.h"
#include "kernels/families/igemm_sm90/parts.h"
#include "kernels/families/sm90/hopper.h"

enum { MAX_STEP = 8 };

void tensor_swap_axes(tensor_t *tensor, int a, int b) {
    tensor_t old = *tensor;
    tensor->lengths[a] = old.lengths[b], tensor->strides[a] = old.strides[b];
    tensor->lengths[b] = old.lengths[a], tensor->strides[b] = old.strides[a];
}

window_t window_of_input(const problem_t *problem) {
    const tensor_t *filter = &problem->tensors[filter_slot(problem->op)];
    window_t window = window_of_pixels(&problem->tensors[output_slot(problem->op)]);
    for (int axis = 0; axis < SPATIAL_AXES; axis++) {
        window.lower[axis] = -problem->pad_left[axis];
        window.step[axis] = window.grid[axis] > 1 ? problem->stride[axis] : 1;
        window.reach[axis] = (filter->lengths[AXIS_D + axis] - 1) * problem->dilation[axis];
    }
    return window;
}

window_t window_of_pixels(const tensor_t *tensor) {
    window_t window = {.step = {1, 1, 1}};
    memcpy(window.grid, tensor->lengths + AXIS_D, sizeof window.grid);
    return window;
}

void window_add_halo(window_t *window, const tensor_t *image) {
    int64_t unshared = window->grid[ALONG_W] + window->reach[ALONG_W], lower = window->lower[ALONG_W];
    int64_t shared =
        larger_of(window->grid[ALONG_W], larger_of(image->lengths[AXIS_W] - lower, unshared + lower));
    window->grid[ALONG_W] = smaller_of(shared, unshared);
}

int64_t window_points(const window_t *window, const tensor_t *image) {
    return image->lengths[AXIS_N] * window->grid[0] * window->grid[1] * window->grid[2];
}

static int64_t tap_stride(const tensor_t *filter) {
    return common_stride(filter, (int[]){AXIS_D, AXIS_H, AXIS_W}, 3);
}

bool pixels_are_rows(const tensor_t *tensor) {
    return pixel_stride(tensor) >= 0;
}

static bool is_identity(const window_t *window, const tensor_t *image, int axis) {
    return window->grid[axis] == image->lengths[AXIS_D + axis] && window->lower[axis] == 0 &&
           window->step[axis] == 1 && window->reach[axis] == 0;
}

static int map_rank(const window_t *window, const tensor_t *image) {
    if (is_identity(window, image, 0) && is_identity(window, image, 1) && is_identity(window, image, 2) &&
        pixels_are_rows(image))
        return 2;
    int skipped = 0;
    while (skipped < ALONG_W && window->grid[skipped] == 1 && is_identity(window, image, skipped))
        skipped++;
    return 5 - skipped;
}

static int64_t upper_corner(const window_t *window, const tensor_t *image, int axis) {
    return window->lower[axis] + (window->grid[axis] - 1) * window->step[axis] + 1 -
           image->lengths[AXIS_D + axis];
}

bool window_fits(const window_t *window, const tensor_t *image) {
    int rank = map_rank(window, image);
    int64_t half = rank == 5 ? 16 : rank == 4 ? 128 : 32768;
    double points = (double)image->lengths[AXIS_N];
    for (int axis = 0; axis < SPATIAL_AXES; axis++) {
        int64_t lower = window->lower[axis], upper = upper_corner(window, image, axis);
        if (lower < -half || lower >= half || upper < -half || upper >= half ||
            window->reach[axis] >= 2 * half || window->step[axis] > MAX_STEP)
            return false;
        points *= (double)window->grid[axis];
    }
    return points < INT_MAX / 2.0;
}

walk_t window_walk(const window_t *window, const tensor_t *image) {
    walk_t walk = {.rank = map_rank(window, image)};
    for (int axis = 0; axis < SPATIAL_AXES; axis++) {
        walk.grid[axis] = make_divisor(window->grid[axis]);
        walk.lower[axis] = (int)window->lower[axis];
        walk.step[axis] = (int)window->step[axis];
    }
    return walk;
}

/* Groups share the channel dimension, since an im2col map has none to spare. */
static int64_t channel_span(const tensor_t *image) {
    return (image->lengths[AXIS_G] - 1) * image->strides[AXIS_G] + image->lengths[AXIS_C];
}

tensor_map_t window_map(const window_t *window, const tensor_t *image, int row_bytes, int pixels) {
    tensor_map_t map = start_map(image, channel_span(image), row_bytes);
    int rank = map_rank(window, image);
    if (rank == 2) {
        add_dimension(&map, window_points(window, image), pixel_stride(image), pixels);
        return map;
    }
    for (int i = 0; i < rank - 2; i++) {
        int axis = ALONG_W - i;
        add_dimension(&map, image->lengths[AXIS_D + axis], image->strides[AXIS_D + axis], 0);
        map.steps[i + 1] = window->step[axis];
        map.lower_corner[i] = (int)window->lower[axis];
        map.upper_corner[i] = (int)upper_corner(window, image, axis);
    }
    add_dimension(&map, image->lengths[AXIS_N], image->strides[AXIS_N], 0);
    map.im2col = true;
    map.box[1] = pixels;
    return map;
}

tensor_map_t filter_map(const tensor_t *filter, int axis, int row_bytes, int rows) {
    const int64_t *lengths = filter->lengths;
    int other = axis == AXIS_C ? AXIS_N : AXIS_C;
    tensor_map_t map = start_map(filter, lengths[axis], row_bytes);
    add_dimension(&map, lengths[AXIS_D] * lengths[AXIS_H] * lengths[AXIS_W], tap_stride(filter), 1);
    add_dimension(&map, lengths[other], filter->strides[other], rows);
    add_dimension(&map, lengths[AXIS_G], filter->strides[AXIS_G], 1);
    return map;
}

bool can_pair_rows(const tensor_t *filter, int axis) {
    int other = axis == AXIS_C ? AXIS_N : AXIS_C;
    return filter->lengths[other] % 16 == 0 && filter->strides[other] < 1LL << 32 &&
           tensor_axes_merge(filter, AXIS_G, other);
}

tensor_map_t paired_filter_map(const tensor_t *filter, int axis, int row_bytes) {
    const int64_t *lengths = filter->lengths;
    int other = axis == AXIS_C ? AXIS_N : AXIS_C;
    int64_t stride = filter->strides[other];
    tensor_map_t map = start_map(filter, lengths[axis], row_bytes);
    add_dimension(&map, 8, 2 * stride, 8);
    add_dimension(&map, 2, stride, 2);
    add_dimension(&map, lengths[AXIS_G] * lengths[other] / 16, 16 * stride, PANEL_CHANNELS / 16);
    add_dimension(&map, lengths[AXIS_D] * lengths[AXIS_H] * lengths[AXIS_W], tap_stride(filter), 1);
    return map;
}

tensor_map_t result_map(const tensor_t *result, int pixels) {
    window_t window = window_of_pixels(result);
    tensor_map_t map = start_map(result, result->lengths[AXIS_C], PANEL_CHANNELS * dtype_size(result->type));
    add_dimension(&map, result->lengths[AXIS_G], result->strides[AXIS_G], 1);
    add_dimension(&map, window_points(&window, result), pixel_stride(result), pixels);
    return map;
}

static tensor_t padded_copy(tensor_t tensor, const int order[AXES], int bytes) {
    int64_t *row = &tensor.lengths[order[AXES - 1]];
    *row = round_up(*row, bytes / dtype_size(tensor.type));
    tensor_make_dense(&tensor, order);
    return tensor;
}

tensor_t readable_image(const tensor_t *image, int group_bytes) {
    bool grouped = image->lengths[AXIS_G] > 1;
    if (has_aligned_rows(image, AXIS_C) && channel_span(image) < INT_MAX / 2 &&
        (!grouped || image->lengths[AXIS_C] * dtype_size(image->type) % group_bytes == 0))
        return *image;
    return padded_copy(*image, pixel_order, grouped ? group_bytes : MAX_ALIGNMENT);
}

tensor_t readable_filter(const tensor_t *filter, int axis) {
    if (has_aligned_rows(filter, axis) && tap_stride(filter) >= 0)
        return *filter;
    int other = axis == AXIS_C ? AXIS_N : AXIS_C;
    return padded_copy(*filter, (int[]){AXIS_G, other, AXIS_D, AXIS_H, AXIS_W, axis}, MAX_ALIGNMENT);
}

static bool operand_is_copied(const tensor_t *operand, const tensor_t *readable) {
    return operand->alignment != readable->alignment ||
           memcmp(operand->lengths, readable->lengths, sizeof operand->lengths) != 0 ||
           memcmp(operand->strides, readable->strides, sizeof operand->strides) != 0;
}

place_t operand_place(recipe_t *recipe, const target_t *target, const problem_t *problem, slot_t slot,
                      const tensor_t *readable) {
    if (readable->type != problem->tensors[slot].type)
        split_into_workspace(recipe, target, problem, slot, readable);
    else if (operand_is_copied(&problem->tensors[slot], readable))
        repack_into_workspace(recipe, target, problem, slot, readable);
    return recipe->places[slot];
}

void count_copy(copies_t *copies, const tensor_t *operand, const tensor_t *readable, const target_t *target) {
    if (operand_is_copied(operand, readable)) {
        copies->bytes += tensor_extent(readable);
        copies->cost += repack_cost(operand, readable, target);
    }
}
