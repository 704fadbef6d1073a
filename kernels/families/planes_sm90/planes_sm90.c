/* Plans weights.hip. A 1x1 layer has so little arithmetic for its bytes that a pass to split its f32
 * operands, as igemm_sm90 has, costs more than the product. */
#include <limits.h>

#include "kernels/common/slices.h"
#include "kernels/families/planes_sm90/params.h"
#include "kernels/families/sm90/hopper.h"
#include "kernels/family.h"

typedef struct {
    int64_t row_tiles, column_tiles, plane_steps, steps, splits, blocks;
} layout_t;

static layout_t layout_of(const problem_t *problem, const target_t *target) {
    const tensor_t *x = &problem->tensors[SLOT_X];
    layout_t layout = {.row_tiles = divide_up(problem->tensors[SLOT_DY].lengths[AXIS_C], PLANES_TILE),
                       .column_tiles = divide_up(x->lengths[AXIS_C], PLANES_TILE),
                       .plane_steps = divide_up(plane_pixels(x), PLANES_STEP_PIXELS)};
    int64_t tiles = layout.row_tiles * layout.column_tiles;
    layout.steps = layout.plane_steps * x->lengths[AXIS_N];
    layout.splits = problem->split_k ?: larger_of(smaller_of(target->processors / tiles, layout.steps), 1);
    layout.blocks = tiles * layout.splits;
    return layout;
}

static bool is_f32_in_planes(const tensor_t *tensor) {
    return tensor->type == DTYPE_F32 && has_planes(tensor) && plane_pixels(tensor) % 4 == 0;
}

static void list(const problem_t *problem, const target_t *target, instance_list_t *instances) {
    if (target_is_hopper(target) && problem->op == OP_BWD_WEIGHT && !problem->tf32 &&
        is_matrix_product(problem) && is_f32_in_planes(&problem->tensors[SLOT_X]) &&
        is_f32_in_planes(&problem->tensors[SLOT_DY]) && layout_of(problem, target).blocks < INT_MAX)
        instance_add(instances, &planes_sm90_family, (int[INSTANCE_CHOICES]){0}, "%dx%dx%d", PLANES_TILE,
                     PLANES_TILE, PLANES_STEP_PIXELS);
}

static double cost(const instance_t *instance, const problem_t *problem, const target_t *target) {
    const double launch_us = 3, step_clocks = 4000, storing_steps = 2; /* guesses */
    (void)instance;
    layout_t layout = layout_of(problem, target);
    double steps = (double)divide_up(layout.blocks, target->processors) *
                   ((double)divide_up(layout.steps, layout.splits) + storing_steps);
    return launch_us + steps * step_clocks / target->clocks_per_us +
           slices_cost(problem, target, (int)layout.splits);
}

static void bind_planes(launch_t *launch, planes_t *planes, placed_tensor_t placed) {
    *planes = (planes_t){.image_stride = placed.tensor.strides[AXIS_N],
                         .channel_stride = placed.tensor.strides[AXIS_C],
                         .channels = (int)placed.tensor.lengths[AXIS_C]};
    launch_bind(launch, &planes->data, placed.place);
}

static void plan(const instance_t *instance, const problem_t *problem, const target_t *target,
                 recipe_t *recipe) {
    (void)instance;
    layout_t layout = layout_of(problem, target);
    slices_t slices = slices_reserve(recipe, problem, (int)layout.splits);
    epilogue_t epilogue = slices_epilogue(&slices);
    launch_t *launch = recipe_kernel(recipe, "kernels/families/planes_sm90/weights.hip", "correlate_planes",
                                     sizeof(planes_params_t));
    planes_params_t *params = launch->params;
    launch_define(launch, "CKD_COLUMNS", PLANES_TILE);
    print_wgmma(launch, PLANES_TILE, DTYPE_BF16, DTYPE_BF16, false, false);
    epilogue_plan(launch, &params->epilogue, &epilogue);
    bind_planes(launch, &params->dy, placed_tensor(problem, recipe, SLOT_DY));
    bind_planes(launch, &params->x, placed_tensor(problem, recipe, SLOT_X));
    params->row_tiles = make_divisor(layout.row_tiles);
    params->column_tiles = make_divisor(layout.column_tiles);
    params->plane_steps = make_divisor(layout.plane_steps);
    params->plane_pixels = (int)plane_pixels(&problem->tensors[SLOT_X]);
    params->steps = (int)layout.steps;
    params->splits = (int)layout.splits;
    params->slice_stride = slices.stride;
    launch->threads = PLANES_THREADS;
    launch->grid[0] = layout.blocks;
    launch->shared_bytes = PLANES_STAGES * 2 * PLANES_PARTS * PLANES_PANEL_BYTES;
    launch->uses_pdl = true;
    slices_finish(recipe, problem, target, &slices);
}

const family_t planes_sm90_family = {.name = "planes_sm90", .list = list, .cost = cost, .plan = plan};
