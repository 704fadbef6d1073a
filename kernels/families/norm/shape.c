#include "kernels/families/norm/shape.h"

#include "kernels/common/repack.h"
#include "protocol/problem/layout.h"

static bool is_data(const problem_t *problem, slot_t slot) {
    return problem_has(problem, slot) && !slot_is_vector(slot);
}

/* Makes W stand for all spatial axes, and for N too if `with_batch`. False if no one stride will do. */
static bool merge_pixels(tensor_t *tensor, bool with_batch) {
    static const int outer[] = {AXIS_H, AXIS_D, AXIS_N};
    bool merges = true;
    for (int i = 0; i < 2 + with_batch; i++) {
        merges &= tensor_axes_merge(tensor, outer[i], AXIS_W);
        if (tensor->lengths[AXIS_W] == 1)
            tensor->strides[AXIS_W] = tensor->strides[outer[i]];
        tensor->lengths[AXIS_W] *= tensor->lengths[outer[i]];
        tensor->lengths[outer[i]] = 1, tensor->strides[outer[i]] = 0;
    }
    return merges;
}

static bool batch_merges(const problem_t *problem) {
    for (slot_t slot = 0; slot < SLOT_COUNT; slot++) {
        tensor_t tensor = problem->tensors[slot];
        if (is_data(problem, slot) &&
            (!merge_pixels(&tensor, true) || tensor.lengths[AXIS_W] > NORM_LONGEST_AXIS))
            return false;
    }
    return true;
}

static int innermost_axis(const tensor_t *x) {
    int order[AXES];
    tensor_axis_order(x, order);
    return order[AXES - 1] >= AXIS_D ? AXIS_W : AXIS_C;
}

static tensor_t staged_copy(tensor_t tensor, int run_axis) {
    tensor_set_layout(&tensor, run_axis == AXIS_C ? LAYOUT_NHWC : LAYOUT_NCHW, false);
    tensor.alignment = MAX_ALIGNMENT;
    return tensor;
}

static void restate(norm_shape_t *shape, slot_t slot, bool with_batch, bool as_groups) {
    tensor_t *tensor = &shape->problem.tensors[slot], copy = staged_copy(*tensor, shape->run_axis);
    if (!merge_pixels(tensor, with_batch) || (as_groups && tensor->strides[AXIS_C] > 1)) {
        shape->staged |= UINT64_C(1) << slot;
        merge_pixels(&copy, with_batch);
        *tensor = copy;
    }
    if (as_groups) {
        tensor->lengths[AXIS_N] = tensor->lengths[AXIS_W], tensor->strides[AXIS_N] = tensor->strides[AXIS_W];
        tensor->lengths[AXIS_W] = 1, tensor->strides[AXIS_W] = 0;
    }
}

norm_shape_t norm_shape(const problem_t *problem, bool as_groups) {
    norm_shape_t shape = {*problem, .backward = problem->op == OP_NORM_BWD};
    const tensor_t *x = &shape.problem.tensors[SLOT_X];
    as_groups &= problem->per_pixel;
    bool with_batch = as_groups || (problem->per_pixel && batch_merges(problem));
    shape.run_axis = as_groups ? AXIS_C : innermost_axis(x);
    for (slot_t slot = 0; slot < SLOT_COUNT; slot++) {
        if (!is_data(problem, slot))
            continue;
        restate(&shape, slot, with_batch, as_groups);
        const tensor_t *tensor = &shape.problem.tensors[slot];
        bool read_once = slot >= SLOT_D0 || slot == result_slot(problem->op);
        if (slot == SLOT_X || !tensor_is_per_channel(tensor))
            *(read_once ? &shape.result_bytes : &shape.input_bytes) += dtype_size(tensor->type);
    }
    shape.images = x->lengths[AXIS_N], shape.channels = x->lengths[AXIS_C], shape.pixels = x->lengths[AXIS_W];
    shape.group_channels = shape.channels / problem->norm_groups;
    for (shape.run = tensor_vector_width(x, shape.run_axis); x->lengths[shape.run_axis] % shape.run;)
        shape.run /= 2;
    shape.run_channels = shape.run_axis == AXIS_C ? shape.run : 1;
    shape.run_pixels = shape.run / shape.run_channels;
    return shape;
}

place_t norm_stage_inputs(const norm_shape_t *shape, const problem_t *problem, const target_t *target,
                          recipe_t *recipe) {
    place_t result = recipe->places[result_slot(problem->op)];
    for (slot_t slot = 0; slot < SLOT_COUNT; slot++) {
        if (!(shape->staged >> slot & 1))
            continue;
        tensor_t copy = staged_copy(problem->tensors[slot], shape->run_axis);
        if (problem_reads(problem, slot))
            repack_into_workspace(recipe, target, problem, slot, &copy);
        else
            recipe->places[slot] = recipe_workspace(recipe, tensor_extent(&copy));
    }
    return result;
}

void norm_unstage_result(const norm_shape_t *shape, const problem_t *problem, const target_t *target,
                         recipe_t *recipe, place_t result) {
    slot_t slot = result_slot(problem->op);
    if (shape->staged >> slot & 1)
        repack_plan(
            recipe, target,
            &(repack_t){.from = {staged_copy(problem->tensors[slot], shape->run_axis), recipe->places[slot]},
                        .to = {problem->tensors[slot], result}});
}

static void define_type(launch_t *launch, const char *name, const tensor_t *tensor) {
    launch_define_type(launch, name, tensor->type ?: DTYPE_F32);
}

/* 0 if there is no such tensor. */
static int parameter_width(const tensor_t *tensor) {
    return tensor->type ? tensor->alignment / dtype_size(tensor->type) : 0;
}

launch_t *norm_launch(recipe_t *recipe, const norm_shape_t *shape, const target_t *target, const char *file,
                      const char *entry, size_t params_size, int threads) {
    const problem_t *problem = &shape->problem;
    launch_t *launch = recipe_kernel(recipe, file, entry, params_size);
    launch->threads = threads;
    launch->shared_bytes = threads * sizeof(norm_sums_t);
    launch->uses_pdl = target_is_hopper(target);
    launch_define(launch, "CKD_THREADS", threads);
    launch_define(launch, "CKD_BACKWARD", shape->backward);
    launch_define(launch, "CKD_RMS", problem->rms);
    launch_define(launch, "CKD_HAS_SAVED", problem_has(problem, SLOT_MEAN));
    launch_define(launch, "CKD_HAS_SUM", problem_has(problem, SLOT_SUM));
    define_type(launch, "CKD_SCALE_T", &problem->tensors[SLOT_SCALE]);
    define_type(launch, "CKD_BIAS_T", &problem->tensors[SLOT_BIAS]);
    launch_define(launch, "CKD_SCALE_WIDTH", parameter_width(&problem->tensors[SLOT_SCALE]));
    launch_define(launch, "CKD_BIAS_WIDTH", parameter_width(&problem->tensors[SLOT_BIAS]));
    return launch;
}

static void bind_if_present(launch_t *launch, const void *field, const norm_shape_t *shape,
                            const recipe_t *recipe, slot_t slot) {
    if (problem_has(&shape->problem, slot))
        launch_bind(launch, field, recipe->places[slot]);
}

void norm_bind_vectors(launch_t *launch, norm_vectors_t *vectors, const norm_shape_t *shape,
                       const recipe_t *recipe) {
    bind_if_present(launch, &vectors->scale, shape, recipe, SLOT_SCALE);
    bind_if_present(launch, &vectors->bias, shape, recipe, SLOT_BIAS);
    bind_if_present(launch, &vectors->mean, shape, recipe, SLOT_MEAN);
    bind_if_present(launch, &vectors->inv_std, shape, recipe, SLOT_INV_STD);
    bind_if_present(launch, &vectors->sum, shape, recipe, SLOT_SUM);
    bind_if_present(launch, &vectors->sum_sq, shape, recipe, SLOT_SUM_SQ);
    launch_bind_f32(launch, &vectors->eps, SCALAR_EPS);
    vectors->channels = (int)shape->channels;
    vectors->pixels = (int)shape->pixels;
    vectors->groups = (int)shape->problem.norm_groups;
    vectors->group_channels = make_divisor(shape->group_channels);
}

void norm_bind_data(launch_t *launch, norm_data_t *data, const norm_shape_t *shape, const recipe_t *recipe,
                    bool writes) {
    const problem_t *problem = &shape->problem;
    placed_tensor_t x = placed_tensor(problem, recipe, SLOT_X);
    placed_tensor_t dy = shape->backward ? placed_tensor(problem, recipe, SLOT_DY) : x;
    view_bind(launch, &data->x, &x);
    view_bind(launch, &data->dy, &dy);
    launch_define(launch, "CKD_RUN", shape->run);
    launch_define(launch, "CKD_DITHERS", writes && problem->dither);
    launch_define_type(launch, "CKD_X_T", x.tensor.type);
    launch_define_type(launch, "CKD_DY_T", dy.tensor.type);
    launch_define(launch, "CKD_DY_WIDTH", tensor_vector_width(&dy.tensor, shape->run_axis));

    epilogue_t epilogue = writes ? epilogue_of(problem, recipe) : (epilogue_t){.result = x};
    expr_t expr = shape->backward ? problem->dy_expr : writes ? problem->epilogue : (expr_t){0};
    if (shape->backward) {
        epilogue.first_extra = SLOT_DY1;
        for (int i = 0; i < OPERAND_EXTRAS; i++)
            epilogue.extras[i] = placed_tensor(problem, recipe, SLOT_DY1 + i);
    }
    for (expr_node_t *node = expr.nodes; node < expr.nodes + expr.count; node++)
        if (node->kind == EXPR_TENSOR && node->index == SLOT_Y)
            node->index = epilogue.first_extra + NORM_ACC_EXTRA;
    epilogue.expr = &expr;
    epilogue.run_axis = shape->run_axis;
    epilogue_plan(launch, &data->epilogue, &epilogue);
}

int norm_resident_blocks(const target_t *target, int threads, int registers) {
    enum { REGISTERS = 1 << 16, MOST_THREADS = 1024 };
    /* AMD's compiler wants more registers for the same code. */
    int64_t fit = REGISTERS / (threads * (target->vendor == VENDOR_NVIDIA ? registers : registers * 3 / 2));
    return (int)larger_of(smaller_of(fit, MOST_THREADS / threads), 1);
}

int norm_extra_registers(const norm_shape_t *shape) {
    int bytes = 0;
    for (slot_t slot = 0; slot < SLOT_COUNT; slot++)
        if (EXPRESSION_SLOTS >> slot & 1 && problem_has(&shape->problem, slot))
            bytes += dtype_size(shape->problem.tensors[slot].type);
    return (int)divide_up(bytes * shape->run, 4);
}

double norm_piece_penalty(double bytes) {
    return bytes < 32 ? 40 / bytes : bytes < 64 ? 1.4 : bytes < 128 ? 1.1 : 1;
}

void norm_plan_totals(recipe_t *recipe, const norm_shape_t *shape, const target_t *target, place_t partials,
                      const place_t *terms, int64_t rows) {
    launch_t *launch = norm_launch(recipe, shape, target, "kernels/families/norm/totals.hip",
                                   "total_channels", sizeof(norm_totals_params_t), 2 * NORM_THREADS);
    norm_totals_params_t *params = launch->params;
    launch->grid[0] = divide_up(shape->channels, NORM_TOTAL_CHANNELS);
    norm_bind_vectors(launch, &params->vectors, shape, recipe);
    launch_bind(launch, terms ? (void *)&params->vectors.partials : &params->vectors.rows, partials);
    if (terms)
        launch_bind(launch, &params->vectors.terms, *terms);
    bind_if_present(launch, &params->dscale, shape, recipe, SLOT_DSCALE);
    bind_if_present(launch, &params->dbias, shape, recipe, SLOT_DBIAS);
    bind_if_present(launch, &params->sum, shape, recipe, SLOT_SUM);
    params->rows = (int)rows;
    params->vectors.parts = make_divisor(terms ? rows / shape->images : 1);
    launch_define(launch, "CKD_HAS_TERMS", terms != NULL);
    define_type(launch, "CKD_DSCALE_T", &shape->problem.tensors[SLOT_DSCALE]);
    define_type(launch, "CKD_DBIAS_T", &shape->problem.tensors[SLOT_DBIAS]);
}
