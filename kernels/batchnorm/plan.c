/* Batchnorm's one launch. */
#include <limits.h>

#include "kernels/batchnorm/batchnorm_params.h"
#include "kernels/batchnorm/schedule.h"
#include "kernels/common/epilogue.h"

static void bind_tensors(launch_t *launch, const matrix_t *matrix, const recipe_t *recipe) {
    batchnorm_params_t *params = launch->params;
    const problem_t *problem = &matrix->problem;
    const struct {
        slot_t slot;
        view_t *view;
        const char *type_name;
    } tensors[] = {
        {SLOT_X, &params->x, "CKD_X_T"},
        {SLOT_DY, &params->dy, "CKD_DY_T"},
        {SLOT_SCALE, &params->scale, "CKD_SCALE_T"},
        {SLOT_BIAS, &params->bias, "CKD_BIAS_T"},
        {SLOT_DSCALE, &params->dscale, "CKD_DSCALE_T"},
        {SLOT_DBIAS, &params->dbias, "CKD_DBIAS_T"},
        {SLOT_MEAN, &params->mean, "CKD_MEAN_T"},
        {SLOT_INV_STD, &params->inv_std, "CKD_INV_STD_T"},
        {SLOT_RUNNING_MEAN, &params->running_mean, "CKD_RUNNING_MEAN_T"},
        {SLOT_RUNNING_VAR, &params->running_var, "CKD_RUNNING_VAR_T"},
        {SLOT_SUM, &params->sum, "CKD_SUM_T"},
        {SLOT_SUM_SQ, &params->sum_sq, "CKD_SUM_SQ_T"},
    };
    for (size_t i = 0; i < sizeof tensors / sizeof *tensors; i++) {
        placed_tensor_t placed = placed_tensor(problem, recipe, tensors[i].slot);
        bool present = problem_has(problem, tensors[i].slot);
        launch_define_type(launch, tensors[i].type_name, present ? placed.tensor.type : DTYPE_F32);
        if (present)
            view_bind(launch, tensors[i].view, &placed);
    }
    launch_define(launch, "CKD_DY_WIDTH", tensor_vector_width(&problem->tensors[SLOT_DY], matrix->run_axis));
    launch_bind_f64(launch, &params->eps, SCALAR_EPS);
    launch_bind_f64(launch, &params->momentum, SCALAR_MOMENTUM);

    epilogue_t epilogue = epilogue_of(problem, recipe);
    epilogue.run_axis = matrix->run_axis;
    epilogue_plan(launch, &params->epilogue, &epilogue);
}

static void describe_matrix(launch_t *launch, const matrix_t *matrix) {
    /* Away from the first and last pixels, which padding often makes unlike the rest. */
    static const double pivots[BATCHNORM_PIVOTS] = {0.2137, 0.5419, 0.8291};
    batchnorm_params_t *params = launch->params;
    const problem_t *problem = &matrix->problem;
    launch_define(launch, "CKD_BACKWARD", problem->op == OP_BN_BWD);
    launch_define(launch, "CKD_RUN", matrix->run);
    launch_define(launch, "CKD_COLUMN_AXES", matrix->column_axes);
    launch_define(launch, "CKD_ROW_AXES", matrix->row_axes);
    launch_define(launch, "CKD_IS_HUGE", larger_of(matrix->rows, matrix->columns) > INT_MAX / 2);
    for (int axis = 0; axis < AXES; axis++)
        params->pieces[axis] = make_divisor(problem->tensors[SLOT_X].lengths[axis] /
                                            (axis == matrix->run_axis ? matrix->run : 1));
    params->columns = matrix->columns;
    params->rows = matrix->rows;
    for (int i = 0; i < BATCHNORM_PIVOTS; i++) {
        params->pivots[i] = (long long)(pivots[i] * (double)matrix->rows);
        params->plane_pivots[i] = (int)(pivots[i] * matrix->plane);
    }
    launch_define(launch, "CKD_STRADDLES", matrix->plane > 0);
    if (matrix->plane) {
        params->plane = make_divisor(matrix->plane);
        params->channels = (int)(matrix->columns * matrix->run / matrix->plane);
    }
    double count =
        (double)matrix->rows * (matrix->plane ? matrix->plane : matrix->run / matrix->column_channels);
    params->inverse_count = 1 / count;
    params->variance_factor = problem->biased_variance || count == 1 ? 1 : count / (count - 1);
}

static void plan_teams(launch_t *launch, const schedule_t *schedule, const matrix_t *matrix,
                       recipe_t *recipe) {
    batchnorm_params_t *params = launch->params;
    int sums = channel_sums(&matrix->problem);
    launch_define(launch, "CKD_MEASURES", !has_statistics(&matrix->problem));
    launch_define(launch, "CKD_CHANNEL_SUMS", sums);
    launch_define(launch, "CKD_BLOCKS_PER_PROCESSOR", schedule->blocks_per_processor);
    launch_define(launch, "CKD_IN_CLUSTER", schedule->scheme == CLUSTER);
    launch->cluster = schedule->scheme == CLUSTER ? schedule->parts : 0;
    launch->cooperative = schedule->scheme == MULTI_BLOCK && schedule->parts > 1;
    if (!launch->cooperative)
        return;
    int64_t part_bytes =
        table_lanes(matrix, schedule->lanes) * matrix->column_channels * sums * real_size(matrix);
    launch_bind(launch, &params->partial_sums,
                recipe_workspace(recipe, schedule->slices * schedule->parts * part_bytes));
    launch_bind(
        launch, &params->arrivals,
        recipe_counters(recipe, schedule->teams * BATCHNORM_COUNTER_PITCH * (int64_t)sizeof(unsigned)));
}

void batchnorm_plan(const instance_t *instance, const problem_t *problem, const target_t *target,
                    recipe_t *recipe) {
    matrix_t matrix = batchnorm_matrix(instance, problem);
    schedule_t schedule = batchnorm_schedule(instance->choices, &matrix, target);
    bool one_pass = schedule.scheme == ONE_PASS;
    launch_t *launch =
        recipe_kernel(recipe, one_pass ? "kernels/batchnorm/one_pass.hip" : "kernels/batchnorm/two_pass.hip",
                      one_pass ? "batchnorm_one_pass" : "batchnorm_two_pass", sizeof(batchnorm_params_t));
    bind_tensors(launch, &matrix, recipe);
    describe_matrix(launch, &matrix);
    launch_define(launch, "CKD_THREADS", schedule.threads);
    launch_define(launch, "CKD_BATCH", schedule.batch);
    /* A convolution that hands over its sums leaves the end of x in the cache. */
    bool streams = instance->choices[CHOICE_CACHING] == CACHE_STREAMING;
    launch_define(launch, "CKD_STREAMS_LOADS", streams || problem_has(problem, SLOT_SUM));
    launch_define(launch, "CKD_STREAMS_STORES", streams);
    launch_define(launch, "CKD_PREFETCHES", instance->choices[CHOICE_CACHING] == CACHE_PREFETCH);
    if (!one_pass)
        plan_teams(launch, &schedule, &matrix, recipe);

    batchnorm_params_t *params = launch->params;
    params->lanes = make_divisor(schedule.lanes);
    params->channels_in_slice = slice_planes(&matrix, schedule.lanes);
    params->lane_shift = __builtin_ctz(table_lanes(&matrix, schedule.lanes));
    params->block_rows = schedule.block_rows;
    params->slices = schedule.slices;
    params->teams = make_divisor(schedule.teams);
    params->parts = (int)schedule.parts;
    params->steps = (int)schedule.steps;
    params->kept_steps = (int)schedule.kept_steps;
    launch->grid[0] = schedule.teams * schedule.parts;
    launch->threads = schedule.threads;
    launch->shared_bytes = schedule.shared_bytes;
    launch->starts_early = target_is_hopper(target) && !launch->cooperative;
}
