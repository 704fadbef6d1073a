/* From a schedule to its launches. */
#include <limits.h>

#include "kernels/common/epilogue.h"
#include "kernels/families/batchnorm/batchnorm_params.h"
#include "kernels/families/batchnorm/schedule.h"

/* The elements of a run that one access can move. */
static int run_width(const matrix_t *matrix, slot_t slot) {
    return (int)smaller_of(tensor_vector_width(&matrix->problem.tensors[slot], matrix->run_axis),
                           matrix->run);
}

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
        {SLOT_DRESIDUAL, &params->dresidual, NULL},
        {SLOT_MASK, &params->mask, NULL},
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
        if (tensors[i].type_name)
            launch_define_type(launch, tensors[i].type_name, present ? placed.tensor.type : DTYPE_F32);
        if (present)
            view_bind(launch, tensors[i].view, &placed);
    }
    launch_define(launch, "CKD_X_WIDTH", run_width(matrix, SLOT_X));
    launch_define(launch, "CKD_DY_WIDTH", run_width(matrix, SLOT_DY));
    launch_define(launch, "CKD_DRESIDUAL_WIDTH", run_width(matrix, SLOT_DRESIDUAL));
    launch_bind_f64(launch, &params->eps, SCALAR_EPS);
    launch_bind_f64(launch, &params->momentum, SCALAR_MOMENTUM);
}

static void plan_fusions(launch_t *launch, const matrix_t *matrix, const recipe_t *recipe) {
    batchnorm_params_t *params = launch->params;
    const problem_t *problem = &matrix->problem;
    launch_define_type(launch, "CKD_GRADIENT_T", batchnorm_gradient_type(problem));
    launch_define(launch, "CKD_DITHERS", problem->dither);
    launch_define(launch, "CKD_HAS_MASK", problem_has(problem, SLOT_MASK));
    launch_define(launch, "CKD_HAS_DRESIDUAL", problem_has(problem, SLOT_DRESIDUAL));
    launch_define(launch, "CKD_RECOMPUTES", expr_names(&problem->dy_expr, SLOT_Y));

    epilogue_t epilogue = epilogue_of(problem, recipe);
    expr_t expr = *epilogue.expr;
    for (expr_node_t *node = expr.nodes; node < expr.nodes + expr.count; node++)
        if (node->kind == EXPR_TENSOR && (node->index == SLOT_Y || node->index == SLOT_MASK))
            node->index =
                epilogue.first_extra + (node->index == SLOT_Y ? BATCHNORM_ACC_EXTRA : BATCHNORM_MASK_EXTRA);
    epilogue.expr = &expr;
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
    params->centred = problem->centred;
    params->variance_factor = problem->biased_variance || count == 1 ? 1 : count / (count - 1);
}

static void describe_schedule(launch_t *launch, const schedule_t *schedule, const matrix_t *matrix) {
    const problem_t *problem = &matrix->problem;
    launch_define(launch, "CKD_THREADS", schedule->threads);
    launch_define(launch, "CKD_BATCH", schedule->batch);
    /* A convolution that hands over its sums leaves the end of x in the cache, and a launch of sums its
     * start. */
    bool streams = schedule->keeping & KEEP_STREAMING;
    launch_define(launch, "CKD_STREAMS_LOADS",
                  streams || problem_has(problem, SLOT_SUM) || schedule->scheme == LAUNCHES);
    launch_define(launch, "CKD_STREAMS_STORES", streams);
    if (schedule->scheme != ONE_PASS) {
        launch_define(launch, "CKD_MEASURES", !has_statistics(problem));
        launch_define(launch, "CKD_CHANNEL_SUMS", channel_sums(problem));
        launch_define(launch, "CKD_RESIDENT_BLOCKS", schedule->blocks_per_processor);
        launch_define(launch, "CKD_IN_CLUSTER", schedule->scheme == CLUSTER);
        launch_define(launch, "CKD_SUM_BATCH", schedule->sum_batch);
    }

    batchnorm_params_t *params = launch->params;
    params->lanes = make_divisor(schedule->lanes);
    params->channels_in_slice = slice_planes(matrix, schedule->lanes);
    params->lane_shift = __builtin_ctz(table_lanes(matrix, schedule->lanes));
    params->block_rows = params->part_rows = schedule->block_rows;
    params->slices = schedule->slices;
    params->teams = make_divisor(schedule->teams);
    params->parts = params->summed_parts = (int)schedule->parts;
    params->steps = (int)schedule->steps;
    params->kept_steps = (int)schedule->kept_steps;
    params->prefetch_steps = schedule->prefetch_steps;
    launch->grid[0] = schedule->teams * schedule->parts;
    launch->threads = schedule->threads;
    launch->shared_bytes = schedule->shared_bytes;
}

typedef struct {
    const schedule_t *schedule;
    const matrix_t *matrix;
    const target_t *target;
    recipe_t *recipe;
} planning_t;

static launch_t *add_launch(const planning_t *planning, const char *file, const char *entry) {
    launch_t *launch = recipe_kernel(planning->recipe, file, entry, sizeof(batchnorm_params_t));
    bind_tensors(launch, planning->matrix, planning->recipe);
    plan_fusions(launch, planning->matrix, planning->recipe);
    describe_matrix(launch, planning->matrix);
    describe_schedule(launch, planning->schedule, planning->matrix);
    launch->uses_pdl = target_is_hopper(planning->target);
    return launch;
}

/* The blocks of a slice take turns at its rows, so that the whole device moves through them together. */
static void interleave_rows(launch_t *launch, const schedule_t *schedule) {
    ((batchnorm_params_t *)launch->params)->step_rows = (int)schedule->parts * schedule->block_rows;
}

/* Each block takes one batch of rows and ends, so that the GPU evens out the work. */
static void deal_batches(launch_t *launch, const schedule_t *schedule, const matrix_t *matrix) {
    batchnorm_params_t *params = launch->params;
    params->steps = schedule->batch;
    params->step_rows = schedule->block_rows;
    params->part_rows = schedule->batch * schedule->block_rows;
    launch->grid[0] = schedule->slices * divide_up(matrix->rows, params->part_rows);
}

/* With the room that the last slice leaves unused. */
static int64_t all_channels(const planning_t *planning) {
    const schedule_t *schedule = planning->schedule;
    return schedule->slices * table_lanes(planning->matrix, schedule->lanes) *
           planning->matrix->column_channels;
}

static place_t reserve_numbers(const planning_t *planning, int64_t each_channel) {
    return recipe_workspace(planning->recipe,
                            all_channels(planning) * each_channel * real_size(planning->matrix));
}

static void plan_teams(const planning_t *planning) {
    const schedule_t *schedule = planning->schedule;
    launch_t *launch = add_launch(planning, "kernels/families/batchnorm/two_pass.hip", "batchnorm_two_pass");
    interleave_rows(launch, schedule);
    launch->cluster = schedule->scheme == CLUSTER ? schedule->parts : 0;
    launch->cooperative = schedule->scheme == MULTI_BLOCK && schedule->parts > 1;
    if (!launch->cooperative)
        return;
    launch->uses_pdl = false;
    batchnorm_params_t *params = launch->params;
    launch_bind(launch, &params->partial_sums,
                reserve_numbers(planning, schedule->parts * channel_sums(&planning->matrix->problem)));
    launch_bind(launch, &params->arrivals,
                recipe_counters(planning->recipe,
                                schedule->teams * BATCHNORM_COUNTER_PITCH * (int64_t)sizeof(unsigned)));
}

static batchnorm_params_t *bind_sums(launch_t *launch, place_t partial_sums, place_t centres) {
    batchnorm_params_t *params = launch->params;
    launch_bind(launch, &params->partial_sums, partial_sums);
    launch_bind(launch, &params->centres, centres);
    return params;
}

/* All three have the same constants, and so are compiled together. */
static void plan_launches(const planning_t *planning) {
    static const char file[] = "kernels/families/batchnorm/launches.hip";
    const schedule_t *schedule = planning->schedule;
    int sums = channel_sums(&planning->matrix->problem);
    place_t partial_sums = reserve_numbers(planning, schedule->parts * sums),
            centres = reserve_numbers(planning, 1);
    launch_t *launch = add_launch(planning, file, "batchnorm_sum");
    interleave_rows(launch, schedule);
    bind_sums(launch, partial_sums, centres);
    if (schedule->launches == 2) {
        launch = add_launch(planning, file, "batchnorm_finish");
        interleave_rows(launch, schedule);
        bind_sums(launch, partial_sums, centres);
        return;
    }

    place_t totals = reserve_numbers(planning, sums);
    launch = add_launch(planning, file, "batchnorm_add_parts");
    launch->grid[0] = divide_up(all_channels(planning), schedule->threads / planning->target->wave_size);
    launch_bind(launch, &bind_sums(launch, partial_sums, centres)->totals, totals);
    launch = add_launch(planning, file, "batchnorm_finish");
    deal_batches(launch, schedule, planning->matrix);
    bind_sums(launch, totals, centres)->summed_parts = 1;
}

void batchnorm_plan(const schedule_t *schedule, const matrix_t *matrix, const target_t *target,
                    recipe_t *recipe) {
    const planning_t planning = {schedule, matrix, target, recipe};
    if (schedule->scheme == ONE_PASS)
        deal_batches(add_launch(&planning, "kernels/families/batchnorm/one_pass.hip", "batchnorm_one_pass"),
                     schedule, matrix);
    else if (schedule->scheme == LAUNCHES)
        plan_launches(&planning);
    else
        plan_teams(&planning);
}
