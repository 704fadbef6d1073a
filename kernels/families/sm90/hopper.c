#include "kernels/families/sm90/hopper.h"

#include <limits.h>
#include <math.h>

#include "kernels/common/epilogue.h"

launch_t *hopper_launch(recipe_t *recipe, const char *file, const char *entry, size_t params_size) {
    enum { ENCODED_MAP_ALIGNMENT = 64 };
    launch_t *launch =
        recipe_kernel(recipe, file, entry, round_up((int64_t)params_size, ENCODED_MAP_ALIGNMENT));
    launch->uses_pdl = true;
    return launch;
}

static const char *ptx_name(dtype_t type) {
    return type == DTYPE_F32 ? "tf32" : type == DTYPE_I8 ? "s8" : dtype_name(type);
}

/* The instruction lists every accumulator's register, which a template cannot do. This prints it as far as
 * the first operand, which takes `row_operands` of the statement's. */
static void start_wgmma(launch_t *launch, int columns, dtype_t row_type, dtype_t column_type,
                        int row_operands) {
    bool integer = dtype_is_integer(row_type);
    int count = columns / 2;
    launch_define_type(launch, "CKD_ACC_T", integer ? DTYPE_I32 : DTYPE_F32);
    launch_print(launch, "#define CKD_WGMMA_ACC(acc)");
    for (int i = 0; i < count; i++)
        launch_print(launch, "%s \"+%c\"(acc[%d])", i ? "," : "", integer ? 'r' : 'f', i);
    launch_print(launch, "\n#define CKD_WGMMA \"{.reg .pred adds; setp.ne.b32 adds, %%%d, 0; ",
                 count + row_operands + 1);
    launch_print(launch, "wgmma.mma_async.sync.aligned.m64n%dk%d.%s.%s.%s {", columns,
                 32 / dtype_size(row_type), integer ? "s32" : "f32", ptx_name(row_type),
                 ptx_name(column_type));
    for (int i = 0; i < count; i++)
        launch_print(launch, "%s%%%d", i ? ", " : "", i);
    launch_print(launch, "}, ");
}

void print_wgmma(launch_t *launch, int columns, dtype_t row_type, dtype_t column_type, bool rows_transposed,
                 bool columns_transposed) {
    start_wgmma(launch, columns, row_type, column_type, 1);
    launch_print(launch, "%%%d, %%%d, adds%s", columns / 2, columns / 2 + 1,
                 dtype_is_integer(row_type) ? "" : ", 1, 1");
    if (dtype_size(row_type) == 2)
        launch_print(launch, ", %d, %d", rows_transposed, columns_transposed);
    launch_print(launch, ";}\"\n");
}

void print_wgmma_from_registers(launch_t *launch, int columns, dtype_t type, bool columns_transposed) {
    int first = columns / 2;
    start_wgmma(launch, columns, type, type, 4);
    launch_print(launch, "{%%%d, %%%d, %%%d, %%%d}, %%%d, adds, 1, 1, %d;}\"\n", first, first + 1, first + 2,
                 first + 3, first + 4, columns_transposed);
}

double wgmma_clocks(int columns) {
    return fmax(columns / 2.0, (64 + columns) / 4.0);
}

void bind_head(launch_t *launch, head_t *head, place_t place, const tensor_t *tensor) {
    enum { HEAD_BYTES = 4 << 20 }; /* about what memory delivers before a block's own loads arrive */
    launch_bind(launch, &head->data, place);
    head->bytes = (int)smaller_of(tensor_extent(tensor), HEAD_BYTES);
}

int64_t common_stride(const tensor_t *tensor, const int *axes, int count) {
    int64_t stride = 0, run = 1;
    for (int i = count - 1; i >= 0; run *= tensor->lengths[axes[i--]]) {
        if (run == 1)
            stride = tensor->strides[axes[i]];
        else if (tensor->lengths[axes[i]] > 1 && tensor->strides[axes[i]] != stride * run)
            return -1;
    }
    return stride;
}

int64_t pixel_stride(const tensor_t *tensor) {
    return common_stride(tensor, (int[]){AXIS_N, AXIS_D, AXIS_H, AXIS_W}, 4);
}

bool has_aligned_rows(const tensor_t *tensor, int axis) {
    for (int other = 0; other < AXES; other++)
        if (tensor->lengths[other] > 1 &&
            (tensor->strides[other] == 0 || tensor->strides[other] >= 1LL << 36))
            return false;
    return tensor_vector_width(tensor, axis) * dtype_size(tensor->type) == MAX_ALIGNMENT;
}

void add_dimension(tensor_map_t *map, int64_t length, int64_t stride, int64_t box) {
    int i = map->rank++;
    map->lengths[i] = length;
    map->strides[i] = length > 1 ? stride * map->element_size : MAX_ALIGNMENT;
    map->box[i] = box;
    map->steps[i] = 1;
}

tensor_map_t start_map(const tensor_t *tensor, int64_t row_length, int row_bytes) {
    tensor_map_t map = {.element_size = dtype_size(tensor->type),
                        .tf32 = tensor->type == DTYPE_F32,
                        .swizzle_bytes = row_bytes,
                        .l2_promotion_bytes = 128};
    add_dimension(&map, row_length, 1, row_bytes / map.element_size);
    return map;
}

bool is_matrix_product(const problem_t *problem) {
    const int64_t *filter = problem->tensors[filter_slot(problem->op)].lengths,
                  *input = problem->tensors[input_slot(problem->op)].lengths,
                  *output = problem->tensors[output_slot(problem->op)].lengths;
    for (int axis = 0; axis < SPATIAL_AXES; axis++)
        if (filter[AXIS_D + axis] > 1 || problem->pad_left[axis] != 0 ||
            input[AXIS_D + axis] != output[AXIS_D + axis] ||
            (problem->stride[axis] > 1 && output[AXIS_D + axis] > 1))
            return false;
    return filter[AXIS_G] == 1;
}

int64_t plane_pixels(const tensor_t *tensor) {
    return tensor->lengths[AXIS_D] * tensor->lengths[AXIS_H] * tensor->lengths[AXIS_W];
}

bool has_planes(const tensor_t *tensor) {
    if (common_stride(tensor, (int[]){AXIS_D, AXIS_H, AXIS_W}, 3) != 1 ||
        plane_pixels(tensor) * tensor->lengths[AXIS_N] > INT_MAX / 2)
        return false;
    tensor_t flat = *tensor;
    flat.lengths[AXIS_D] = flat.lengths[AXIS_H] = flat.strides[AXIS_W] = 1;
    flat.strides[AXIS_D] = flat.strides[AXIS_H] = 0;
    return has_aligned_rows(&flat, AXIS_W);
}

tensor_map_t planes_map(const tensor_t *tensor, int channels) {
    tensor_map_t map = start_map(tensor, plane_pixels(tensor), 128);
    add_dimension(&map, tensor->lengths[AXIS_C], tensor->strides[AXIS_C], channels);
    add_dimension(&map, tensor->lengths[AXIS_N], tensor->strides[AXIS_N], 1);
    return map;
}
