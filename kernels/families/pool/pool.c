/* Pooling by windows, and its backward pass, on every GPU. */
#include <math.h>

#include "kernels/common/pieces.h"
#include "kernels/common/repack.h"
#include "kernels/families/pool/image.h"
#include "kernels/families/pool/pool_params.h"

enum { CHOICE_SPLITS, CHOICE_BY_CELLS = 0 };
enum { SPLIT_FACTOR = 8, MOST_SPLITS = 64, FEWEST_SPLIT_TAPS = 2 };
enum { LARGEST_CELL = 9, MOST_CELL_WINDOWS = 9 };

/* A run's elements must meet the same taps. */
static pieces_t pool_pieces(const problem_t *problem) {
    pieces_t pieces = pieces_of(problem);
    if (problem->op == OP_MAX_POOL && problem->tensors[SLOT_X].type == DTYPE_I8 &&
        dtype_size(pieces.result.type) == 1 && !problem_has(problem, SLOT_ARGMAX) &&
        !problem_has(problem, SLOT_D0))
        pieces.run = tensor_run_length(&pieces.result, pieces.run_axis, MAX_ALIGNMENT);
    int axis = pieces.run_axis - AXIS_D;
    if (axis >= 0 && (problem->window[axis] > 1 || problem->stride[axis] > 1 || problem->pad_left[axis] > 0 ||
                      problem->pad_right[axis] > 0))
        pieces.run = 1;
    return pieces;
}

static launch_t *plan_windows(const problem_t *problem, const target_t *target, recipe_t *recipe,
                              const pieces_t *pieces, const char *file, const char *entry) {
    launch_t *launch = recipe_kernel(recipe, file, entry, sizeof(pool_params_t));
    pool_params_t *params = launch->params;
    pieces_plan(launch, &params->pieces, &params->epilogue, pieces, epilogue_of(problem, recipe));
    for (int axis = 0; axis < SPATIAL_AXES; axis++) {
        params->input[axis] = (int)problem->tensors[input_slot(problem->op)].lengths[AXIS_D + axis];
        params->output[axis] = (int)problem->tensors[output_slot(problem->op)].lengths[AXIS_D + axis];
        params->window[axis] = (int)problem->window[axis];
        params->pad_left[axis] = (int)problem->pad_left[axis];
        params->stride[axis] = make_divisor(problem->stride[axis]);
        params->dilation[axis] = make_divisor(problem->dilation[axis]);
        params->first_cell[axis] = (int)(problem->pad_left[axis] / problem->stride[axis]);
    }
    placed_tensor_t operand = placed_tensor(problem, recipe, first_operand(problem->op));
    placed_tensor_t argmax = placed_tensor(problem, recipe, SLOT_ARGMAX);
    bool has_argmax = problem_has(problem, SLOT_ARGMAX);
    view_bind(launch, &params->operand, &operand);
    if (has_argmax)
        view_bind(launch, &params->argmax, &argmax);
    launch_define_type(launch, "CKD_OPERAND_T", operand.tensor.type);
    launch_define(launch, "CKD_OPERAND_WIDTH", tensor_vector_width(&operand.tensor, pieces->run_axis));
    launch_define(launch, "CKD_ARGMAX_WIDTH",
                  has_argmax ? tensor_vector_width(&argmax.tensor, pieces->run_axis) : 0);
    launch_define(launch, "CKD_AVERAGE", problem->op == OP_AVG_POOL || problem->op == OP_AVG_POOL_BWD);
    launch_define(launch, "CKD_EXCLUDE_PADDING", problem->exclude_padding);
    launch->uses_pdl = target_is_hopper(target);
    return launch;
}

static void list_forward(const problem_t *problem, const target_t *target, instance_list_t *list) {
    if (target->vendor == VENDOR_HOST || !op_is_pooling(problem->op) || problem->op == OP_ELEMENTWISE ||
        image_pool_suits(problem))
        return;
    pieces_t pieces = pool_pieces(problem);
    int most = problem_has(problem, SLOT_ARGMAX) ? 1 : MOST_SPLITS;
    for (int splits = 1; splits <= most; splits *= SPLIT_FACTOR)
        if ((splits == 1 || FEWEST_SPLIT_TAPS * splits <= window_elements(problem)) &&
            pieces_count(&pieces) <= MAX_PIECES / splits)
            instance_add(list, &pool_family, (int[INSTANCE_CHOICES]){splits}, "run=%d,team=%d", pieces.run,
                         splits);
}

/* The numbers are guesses. */
static double estimate_forward(const instance_t *instance, const problem_t *problem, const target_t *target) {
    const double us_per_tap = 0.06, us_per_member = 0.02, resident_threads = 1024;
    pieces_t pieces = pool_pieces(problem);
    double splits = instance->choices[CHOICE_SPLITS], threads = (double)pieces_count(&pieces) * splits;
    double waves = fmax(threads / (resident_threads * target->processors), 1);
    double latency = (double)window_elements(problem) / splits * us_per_tap + splits * us_per_member;
    return cost_of_moving(instance, problem, target) + waves * latency;
}

static void plan_forward(const instance_t *instance, const problem_t *problem, const target_t *target,
                         recipe_t *recipe) {
    static const char *const names[SPATIAL_AXES] = {"CKD_WINDOW_D", "CKD_WINDOW_H", "CKD_WINDOW_W"};
    int splits = instance->choices[CHOICE_SPLITS], padded_axes = 0;
    pieces_t pieces = pool_pieces(problem);
    launch_t *launch =
        plan_windows(problem, target, recipe, &pieces, "kernels/families/pool/pool.hip", "pool");
    for (int axis = 0; axis < SPATIAL_AXES; axis++) {
        launch_define(launch, names[axis], problem->window[axis]);
        padded_axes |= (problem->pad_left[axis] || problem->pad_right[axis]) << axis;
    }
    launch_define(launch, "CKD_PADDED_AXES", padded_axes);
    launch_define(launch, "CKD_SPLITS", splits);
    launch->grid[0] = divide_up(pieces_count(&pieces), PIECE_THREADS / splits);
    launch->shared_bytes = splits > 1 ? PIECE_THREADS * (pieces.run * sizeof(float) + sizeof(int)) : 0;
}

const family_t pool_family = {
    .name = "pool", .list = list_forward, .cost = estimate_forward, .plan = plan_forward};

static int64_t cell_reach(const problem_t *problem, int axis) {
    return divide_up(problem->window[axis], problem->stride[axis]);
}

/* A thread holds a cell's windows and D tensors at once. */
static bool suits_cells(const problem_t *problem) {
    const int most_extra_bytes = 4;
    double pixels = 1, windows = 1;
    int extra_bytes = 0;
    for (int axis = 0; axis < SPATIAL_AXES; axis++) {
        if (problem->dilation[axis] > 1)
            return false;
        pixels *= (double)problem->stride[axis];
        windows *= (double)cell_reach(problem, axis);
    }
    for (slot_t slot = SLOT_D0; slot <= SLOT_D7; slot++)
        extra_bytes += dtype_size(problem->tensors[slot].type);
    return pixels <= LARGEST_CELL && windows <= MOST_CELL_WINDOWS && extra_bytes <= most_extra_bytes;
}

static pieces_t backward_pieces(const problem_t *problem, bool by_cells) {
    pieces_t pieces = pool_pieces(problem);
    for (int axis = 0; by_cells && axis < SPATIAL_AXES; axis++) {
        int64_t *length = &pieces.result.lengths[AXIS_D + axis], stride = problem->stride[axis];
        *length = divide_up(problem->pad_left[axis] % stride + *length, stride);
    }
    return pieces;
}

static void list_backward(const problem_t *problem, const target_t *target, instance_list_t *list) {
    if (target->vendor == VENDOR_HOST || !op_is_unpooling(problem->op))
        return;
    bool by_cells = suits_cells(problem);
    pieces_t pieces = backward_pieces(problem, by_cells);
    if (pieces_count(&pieces) <= MAX_PIECES)
        instance_add(list, &unpool_family, (int[INSTANCE_CHOICES]){by_cells}, "%s",
                     by_cells ? "cells" : "pixels");
}

static void define_triple(launch_t *launch, const char *name, const int64_t values[SPATIAL_AXES]) {
    launch_print(launch, "#define %s %d, %d, %d\n", name, (int)values[0], (int)values[1], (int)values[2]);
}

static void plan_backward(const instance_t *instance, const problem_t *problem, const target_t *target,
                          recipe_t *recipe) {
    bool by_cells = instance->choices[CHOICE_BY_CELLS];
    pieces_t pieces = backward_pieces(problem, by_cells);
    launch_t *launch =
        plan_windows(problem, target, recipe, &pieces, "kernels/families/pool/unpool.hip", "unpool");
    launch_define(launch, "CKD_FIRST_AXIS", SPATIAL_AXES - problem->spatial_rank);
    launch_define(launch, "CKD_BY_CELLS", by_cells);
    if (!by_cells)
        return;
    define_triple(launch, "CKD_WINDOW", problem->window);
    define_triple(launch, "CKD_STRIDE", problem->stride);
    define_triple(launch, "CKD_REACH",
                  (int64_t[]){cell_reach(problem, 0), cell_reach(problem, 1), cell_reach(problem, 2)});
}

const family_t unpool_family = {
    .name = "unpool", .list = list_backward, .cost = cost_of_moving, .plan = plan_backward};
