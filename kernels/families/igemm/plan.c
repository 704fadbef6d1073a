#include "kernels/families/igemm/plan.h"

#include <limits.h>

#include "kernels/common/repack.h"
#include "kernels/common/slices.h"
#include "kernels/families/igemm/params.h"

enum { OTHER_AXIS = 3, LONGEST_RUN = 8, ACC_SIZE = 4, FRAGMENT_ROWS = 16, CACHED_FILTER_BYTES = 56 << 10 };

/* In the woven loop every thread makes as many loads, since a branch would undo its order. */
static int loaded_rows(const igemm_config_t *config, const gemm_t *gemm, const target_t *target) {
    int rows_at_once = igemm_threads(config, target) * MAX_ALIGNMENT / (config->depth * gemm->stored_size);
    return config->woven ? (int)round_up(config->rows, rows_at_once) : config->rows;
}

static int ring_bytes(const igemm_config_t *config, const gemm_t *gemm, const target_t *target) {
    int stages = config->woven ? config->stages : (int)smaller_of(igemm_steps(config, gemm), config->stages);
    return stages * (loaded_rows(config, gemm, target) + config->columns) * config->depth * gemm->stored_size;
}

static int tile_acc_bytes(const igemm_config_t *config) {
    return config->rows * (config->columns * ACC_SIZE + IGEMM_ROW_PADDING);
}

/* A wave's fragments are dealt to the passes, of which the last may have fewer. */
static int pass_bytes(const igemm_config_t *config, int passes) {
    int fragments = config->rows / config->waves_down / FRAGMENT_ROWS;
    return config->waves_deep * tile_acc_bytes(config) / fragments * (int)divide_up(fragments, passes);
}

/* Accumulators leave through the ring's memory, in as many passes as keep them from needing more. */
static int pass_count(const igemm_config_t *config, const gemm_t *gemm, const target_t *target) {
    const int negligible_bytes = 20 << 10;
    int room = (int)larger_of(ring_bytes(config, gemm, target), negligible_bytes);
    int fragments = config->rows / config->waves_down / FRAGMENT_ROWS, passes = 1;
    while (config->cluster == 1 && pass_bytes(config, passes) > room &&
           (config->woven ? passes < fragments : fragments / passes % 2 == 0))
        passes += config->woven ? 1 : passes;
    return passes;
}

int igemm_shared_bytes(const igemm_config_t *config, const gemm_t *gemm, const target_t *target) {
    int bytes = (int)larger_of(pass_bytes(config, pass_count(config, gemm, target)),
                               ring_bytes(config, gemm, target));
    int reduction_bytes = igemm_threads(config, target) *
                          (2 * LONGEST_RUN + 1 + gemm->problem.centred * (LONGEST_RUN + 1)) * ACC_SIZE;
    if (epilogue_has_sums(&gemm->problem) && bytes < reduction_bytes)
        bytes = reduction_bytes;
    return bytes + (config->cluster > 1 ? IGEMM_MAILBOX_BYTES + tile_acc_bytes(config) : 0);
}

static int64_t byte_stride(const tensor_t *tensor, int axis) {
    return tensor->strides[axis] * dtype_size(tensor->type);
}

static void fill_strides(long long strides[4], const tensor_t *tensor, int other_axis) {
    for (int axis = 0; axis < SPATIAL_AXES; axis++)
        strides[axis] = byte_stride(tensor, AXIS_D + axis);
    strides[OTHER_AXIS] = byte_stride(tensor, other_axis);
}

static void fill_operand(launch_t *launch, igemm_operand_t *operand, const gemm_t *gemm, int which,
                         place_t place) {
    const tensor_t *tensor = &gemm->operands[which];
    bool transposed = is_transposed(gemm, which);
    launch_bind(launch, &operand->data, place);
    operand->size = tensor_extent(tensor);
    operand->group_stride = byte_stride(tensor, AXIS_G);
    fill_strides(operand->line_strides, tensor, transposed ? AXIS_C : AXIS_N);
    fill_strides(operand->depth_strides, tensor, transposed ? AXIS_N : AXIS_C);
}

/* Whether the operand that is not gathered moves by one stride all along the depth; if so, sets it. */
static bool flatten_depth(igemm_operand_t *operand, const gemm_t *gemm) {
    bool of_pixels = gemm->problem.op == OP_BWD_WEIGHT;
    int64_t lengths[4], strides[4];
    for (int axis = 0; axis < SPATIAL_AXES; axis++) {
        lengths[axis + of_pixels] = of_pixels ? gemm->pixels[axis] : gemm->taps[axis];
        strides[axis + of_pixels] = operand->depth_strides[axis];
    }
    lengths[of_pixels ? 0 : 3] = of_pixels ? gemm->operands[OPERAND_A].lengths[AXIS_N] : gemm->channels;
    strides[of_pixels ? 0 : 3] = operand->depth_strides[OTHER_AXIS];

    int64_t count = 1, step = 0;
    for (int digit = 3; digit >= 0; digit--) {
        if (count == 1)
            step = strides[digit];
        else if (lengths[digit] > 1 && strides[digit] != step * count)
            return false;
        count *= lengths[digit];
    }
    operand->depth_strides[OTHER_AXIS] = step;
    return true;
}

static int64_t modular_inverse(int64_t value, int64_t modulus) {
    int64_t remainders[2] = {modulus, value % modulus}, factors[2] = {0, 1};
    while (remainders[1] != 0) {
        int64_t quotient = remainders[0] / remainders[1];
        int64_t remainder = remainders[0] % remainders[1], factor = factors[0] - quotient * factors[1];
        remainders[0] = remainders[1], remainders[1] = remainder;
        factors[0] = factors[1], factors[1] = factor;
    }
    return (factors[0] + modulus) % modulus;
}

static void fill_phases(igemm_params_t *params, const gemm_t *gemm, int axis) {
    const problem_t *problem = &gemm->problem;
    int64_t period = tap_period(problem, axis), gcd = problem->stride[axis] / period;
    params->phases[axis] = (igemm_phases_t){
        .count = make_divisor(gemm->phase_counts[axis]),
        .stride = make_divisor(problem->stride[axis]),
        .gcd = make_divisor(gcd),
        .period = make_divisor(period),
        .fewer_taps = make_divisor(larger_of(gemm->taps[axis] - 1, 1)),
        .filter_length = (int)gemm->operands[OPERAND_B].lengths[AXIS_D + axis],
        .result_length = (int)problem->tensors[SLOT_DX].lengths[AXIS_D + axis],
        .pad = problem->pad_left[axis],
        .dilation = problem->dilation[axis],
        .inverse = (int)modular_inverse(problem->dilation[axis] / gcd, period),
        .filter_stride = params->b.depth_strides[axis],
    };
    params->axes[axis].tap_step = -problem->dilation[axis] / gcd;
    params->b.depth_strides[axis] *= gemm->taps[axis] > 1 ? period : 0;
}

static void fill_axes(igemm_params_t *params, const gemm_t *gemm) {
    const problem_t *problem = &gemm->problem;
    bool mirrored = problem->op == OP_BWD_DATA;
    for (int axis = 0; axis < SPATIAL_AXES; axis++) {
        params->axes[axis] = (igemm_axis_t){
            .pixel_step = mirrored ? 1 : problem->stride[axis],
            .tap_step = mirrored ? -problem->dilation[axis] : problem->dilation[axis],
            .origin = mirrored ? problem->pad_left[axis] : -problem->pad_left[axis],
            .length = gemm->operands[gathered_operand(gemm)].lengths[AXIS_D + axis],
            .pixels = make_divisor(gemm->pixels[axis]),
            .taps = make_divisor(gemm->taps[axis]),
        };
        if (gemm->has_phases)
            fill_phases(params, gemm, axis);
    }
}

static void define_tile(launch_t *launch, const igemm_config_t *config, const gemm_t *gemm,
                        const target_t *target) {
    launch_define(launch, "CKD_TILE_ROWS", config->rows);
    launch_define(launch, "CKD_TILE_COLUMNS", config->columns);
    launch_define(launch, "CKD_TILE_DEPTH", config->depth);
    launch_define(launch, "CKD_WAVES_DOWN", config->waves_down);
    launch_define(launch, "CKD_WAVES_ACROSS", config->waves_across);
    launch_define(launch, "CKD_WAVES_DEEP", config->waves_deep);
    launch_define(launch, "CKD_STAGES", config->stages);
    launch_define(launch, "CKD_WOVEN", config->woven);
    launch_define(launch, "CKD_LOADED_ROWS", loaded_rows(config, gemm, target));
    launch_define(launch, "CKD_PASSES", pass_count(config, gemm, target));
    launch_define(launch, "CKD_IN_CLUSTER", config->cluster > 1);
}

static void plan_operands(launch_t *launch, const igemm_config_t *config, const gemm_t *gemm,
                          const target_t *target, const recipe_t *recipe) {
    igemm_params_t *params = launch->params;
    const problem_t *problem = &gemm->problem;
    bool sums_pixels = problem->op == OP_BWD_WEIGHT;
    fill_operand(launch, &params->a, gemm, OPERAND_A, recipe->places[gemm->slots[OPERAND_A]]);
    fill_operand(launch, &params->b, gemm, OPERAND_B, recipe->places[gemm->slots[OPERAND_B]]);
    fill_axes(params, gemm);

    launch_define(launch, "CKD_IS_FORWARD", problem->op == OP_FWD);
    launch_define(launch, "CKD_IS_BACKWARD_WEIGHT", sums_pixels);
    launch_define(launch, "CKD_SPATIAL_RANK", problem->spatial_rank);
    launch_define(launch, "CKD_HAS_PHASES", gemm->has_phases);
    launch_define_type(launch, "CKD_A_T", gemm->operands[OPERAND_A].type);
    launch_define_type(launch, "CKD_B_T", gemm->operands[OPERAND_B].type);
    launch_define(launch, "CKD_TF32", gemm->unit == UNIT_MMA_SYNC && gemm->stored_size == ACC_SIZE);
    launch_define(launch, "CKD_STORED_SIZE", gemm->stored_size);
    launch_define(launch, "CKD_A_WIDTH", gemm->widths[OPERAND_A]);
    launch_define(launch, "CKD_B_WIDTH", gemm->widths[OPERAND_B]);
    launch_define(launch, "CKD_FLAT_DEPTH",
                  problem->op != OP_BWD_DATA && flatten_depth(sums_pixels ? &params->a : &params->b, gemm));
    bool in_one_tap = !sums_pixels && problem->spatial_rank > 0 && gemm->channels % config->depth == 0;
    launch_define(launch, "CKD_STEP_IN_ONE_TAP", in_one_tap);
    /* Each define that may differ costs compilations, so it is set only where it gains. */
    bool is_amd = target->vendor == VENDOR_AMD;
    launch_define(launch, "CKD_WHOLE_STEPS",
                  in_one_tap || (is_amd && !gemm->has_phases && gemm->depth % config->depth == 0));
    /* Thousands of blocks that fetch one small filter from L2 queue up at its few lines. */
    launch_define(launch, "CKD_CACHES_FILTER",
                  !is_amd && !sums_pixels && params->b.size <= CACHED_FILTER_BYTES);
    launch_define(launch, "CKD_WIDE_OFFSETS", gemm->wide_offsets);
    launch_define(launch, "CKD_WIDE_INDICES", gemm->wide_indices || params->blocks > INT_MAX / 2);
}

static void plan_result(launch_t *launch, const igemm_config_t *config, const gemm_t *gemm,
                        const epilogue_t *epilogue) {
    igemm_params_t *params = launch->params;
    const tensor_t *result = &epilogue->result.tensor;
    bool has_taps = gemm->problem.op == OP_BWD_WEIGHT;
    int run = dtype_size(result->type) < ACC_SIZE && config->cluster == 1 ? LONGEST_RUN : LONGEST_RUN / 2;
    while (has_taps && gemm->channels % run != 0)
        run /= 2;
    params->result_rows = has_taps ? result->lengths[AXIS_N] : gemm->rows;
    params->result_channels = (int)result->lengths[AXIS_C];
    launch_define(launch, "CKD_RUN_LENGTH", run);
    launch_define(launch, "CKD_WHOLE_RUNS", params->result_channels % run == 0);
    launch_define(launch, "CKD_LANES_ALONG_ROWS", !has_taps && result->strides[AXIS_C] > 1);
    epilogue_plan(launch, &params->epilogue, epilogue);
}

static void plan_grid(launch_t *launch, const igemm_config_t *config, const gemm_t *gemm,
                      const target_t *target) {
    igemm_params_t *params = launch->params;
    params->blocks = igemm_tiles(config, gemm) * config->cluster * config->slices;
    params->rows = gemm->rows;
    params->columns = gemm->columns;
    params->depth = gemm->depth;
    params->column_tiles = make_divisor(divide_up(gemm->columns, config->columns));
    params->groups = make_divisor(gemm->groups);
    params->row_tiles = make_divisor(divide_up(gemm->rows, config->rows));
    params->slices = make_divisor((int64_t)config->cluster * config->slices);
    params->channels = make_divisor(gemm->channels);
    params->cluster_shift = __builtin_ctz(config->cluster);

    launch->grid[0] = smaller_of(params->blocks, IGEMM_GRID_WIDTH);
    launch->grid[1] = divide_up(params->blocks, IGEMM_GRID_WIDTH);
    launch_define(launch, "CKD_TALL_GRID", launch->grid[1] > 1);
    launch->threads = igemm_threads(config, target);
    launch->cluster = config->cluster;
    launch->shared_bytes = igemm_shared_bytes(config, gemm, target);
}

void igemm_plan(const igemm_config_t *config, const gemm_t *gemm, const target_t *target, recipe_t *recipe) {
    const problem_t *problem = &gemm->problem;
    for (int i = 0; i < OPERANDS; i++)
        if (gemm->is_copy[i])
            repack_into_workspace(recipe, target, problem, gemm->slots[i], &gemm->operands[i]);

    slices_t slices = {0};
    epilogue_t epilogue = epilogue_of(problem, recipe);
    if (config->slices > 1) {
        slices = slices_reserve(recipe, problem, config->slices);
        epilogue = slices_epilogue(&slices);
    } else {
        int64_t taps = problem->op == OP_BWD_WEIGHT ? gemm->columns / gemm->channels : 1;
        int64_t rows = divide_up(gemm->rows, config->rows) * gemm->phases * config->cluster * taps;
        epilogue_reserve_rows(recipe, &epilogue, rows);
    }

    launch_t *launch =
        recipe_kernel(recipe, "kernels/families/igemm/igemm.hip", "igemm", sizeof(igemm_params_t));
    ((igemm_params_t *)launch->params)->slice_stride = slices.stride;
    plan_grid(launch, config, gemm, target);
    define_tile(launch, config, gemm, target);
    plan_operands(launch, config, gemm, target, recipe);
    plan_result(launch, config, gemm, &epilogue);

    if (config->slices > 1)
        slices_finish(recipe, problem, target, &slices);
    else
        epilogue_finish_reductions(recipe, &epilogue);
}
