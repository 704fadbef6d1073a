/* Convolutions with one input channel in each group: how they are cut into the tiles of threads, and those
 * into blocks; their instances; and their launches. */
#include <limits.h>
#include <math.h>

#include "kernels/common/slices.h"
#include "kernels/families/depthwise/depthwise_params.h"
#include "kernels/family.h"

/* A thread's channels; its columns of y or dy; the steps whose loads are in flight; its rows of y or dy; and
 * how many steps beyond its loads it prefetches. */
enum { CHOICE_RUN, CHOICE_STRIP, CHOICE_AHEAD, CHOICE_ROWS, CHOICE_PREFETCH };

/* An axis as the kernel's registers see it, with the dilation taken out. */
typedef struct {
    int filter, down, up, phase;
} dense_axis_t;

typedef struct {
    problem_t problem; /* a 1-D one runs along H */
    depthwise_params_t params;
    dense_axis_t rows, columns;
    int run, ahead, prefetch;
    int source_columns, open_rows;
    bool has_layers, ragged;
    int registers;
    int64_t tiles, tile_blocks, shared_bytes;
} schedule_t;

static slot_t source_slot(const problem_t *problem) {
    return problem->op == OP_BWD_DATA ? SLOT_DY : SLOT_X;
}

static slot_t target_slot(const problem_t *problem) {
    return problem->op == OP_BWD_DATA ? SLOT_DX : output_slot(problem->op);
}

static slot_t other_slot(const problem_t *problem) {
    return problem->op == OP_BWD_WEIGHT ? SLOT_DY : SLOT_W;
}

static const int64_t *filter_lengths(const problem_t *problem) {
    return problem->tensors[filter_slot(problem->op)].lengths;
}

enum { MAX_TAPS = 81, MAX_STRIDE = 4, MAX_MULTIPLIER = 16, MAX_SOURCE_COLUMNS = 32 };
enum { MAX_LENGTH = 1 << 28, MAX_FILTER_DEPTH = 15 };

static void swap(int64_t *values, int a, int b) {
    int64_t value = values[a];
    values[a] = values[b];
    values[b] = value;
}

static void swap_axes(problem_t *problem, int a, int b) {
    for (int slot = 0; slot < SLOT_COUNT; slot++) {
        swap(problem->tensors[slot].lengths, a, b);
        swap(problem->tensors[slot].strides, a, b);
    }
}

static bool is_channels_first(const problem_t *problem) {
    const int64_t *strides = problem->tensors[source_slot(problem)].strides;
    return strides[AXIS_G] > strides[AXIS_W] + strides[AXIS_H];
}

/* Threads slide down H, so a single row of pixels with their channels together is stood on end. */
static problem_t upright(const problem_t *problem) {
    problem_t turned = *problem;
    if (problem->tensors[target_slot(problem)].lengths[AXIS_H] > 1 || filter_lengths(problem)[AXIS_H] > 1 ||
        (is_channels_first(problem) && filter_lengths(problem)[AXIS_W] <= MAX_SOURCE_COLUMNS / 2))
        return turned;
    swap_axes(&turned, AXIS_H, AXIS_W);
    int64_t *const geometry[] = {turned.stride, turned.dilation, turned.pad_left, turned.pad_right};
    for (size_t i = 0; i < sizeof geometry / sizeof *geometry; i++)
        swap(geometry[i], ALONG_H, ALONG_W);
    return turned;
}

static bool axis_is_supported(const problem_t *problem, int i) {
    int64_t filter = filter_lengths(problem)[AXIS_D + i], stride = problem->stride[i];
    int64_t inputs = problem->tensors[input_slot(problem->op)].lengths[AXIS_D + i];
    int64_t outputs = problem->tensors[output_slot(problem->op)].lengths[AXIS_D + i];
    if (stride > MAX_STRIDE || problem->dilation[i] > UCHAR_MAX || inputs > MAX_LENGTH ||
        outputs * stride > MAX_LENGTH || problem->pad_left[i] > MAX_LENGTH)
        return false;
    return problem->op != OP_BWD_DATA || i == ALONG_D || stride == 1 ||
           (problem->dilation[i] == 1 && stride <= filter);
}

static bool is_our_kind(const problem_t *problem) {
    const int64_t *filter = filter_lengths(problem);
    return filter[AXIS_G] > 1 && filter[AXIS_G] * filter[AXIS_N] < MAX_LENGTH && filter[AXIS_C] == 1 &&
           filter[AXIS_N] <= MAX_MULTIPLIER && filter[AXIS_D] <= MAX_FILTER_DEPTH &&
           filter[AXIS_H] * filter[AXIS_W] <= MAX_TAPS &&
           tensor_extent(&problem->tensors[filter_slot(problem->op)]) <= INT_MAX &&
           axis_is_supported(problem, ALONG_D) && axis_is_supported(problem, ALONG_H) &&
           axis_is_supported(problem, ALONG_W);
}

/* With tiles of one target, until cut_axis gives them a length. */
static depthwise_axis_t describe_axis(const problem_t *problem, int i, dense_axis_t *dense) {
    bool mirrored = problem->op == OP_BWD_DATA;
    int filter = (int)filter_lengths(problem)[AXIS_D + i], stride = (int)problem->stride[i];
    depthwise_axis_t axis = {.sources = (int)problem->tensors[source_slot(problem)].lengths[AXIS_D + i],
                             .targets = (int)problem->tensors[target_slot(problem)].lengths[AXIS_D + i],
                             .down = mirrored ? 1 : stride,
                             .dilation = (int)problem->dilation[i],
                             .pad = (int)problem->pad_left[i],
                             .up = make_divisor(mirrored ? stride : 1),
                             .tile = 1};
    if (mirrored)
        axis.pad = (filter - 1) * axis.dilation - axis.pad;
    int common = (int)common_divisor(axis.down, axis.dilation), up = (int)axis.up.value;
    axis.spacing = make_divisor(axis.dilation / common);
    axis.tiles = make_divisor(axis.targets);
    *dense = (dense_axis_t){filter, axis.down / common, up, -((axis.pad % up + up) % up)};
    return axis;
}

static int64_t spaced_targets(const depthwise_axis_t *axis) {
    return divide_up(axis->targets, axis->spacing.value);
}

/* Tiles hold whole periods of the upsampling, so that all have one phase. */
static void cut_axis(depthwise_axis_t *axis, int64_t periods) {
    axis->tile = (int)(periods * axis->up.value);
    axis->tiles = make_divisor(divide_up(spaced_targets(axis), axis->tile) * axis->spacing.value);
}

/* The length of the axis in the units of CHOICE_STRIP and CHOICE_ROWS. */
static int64_t periods_of(const depthwise_axis_t *axis) {
    return divide_up(spaced_targets(axis), axis->up.value);
}

/* The split of a block that leaves fewest threads idle, among those whose pixels are long and end on a
 * sector. Enough tiles must share each filter to pay for staging it, or for adding up accumulators. */
static int choose_lanes(const schedule_t *schedule, int64_t runs) {
    const double sector_bytes = 32;
    int taps = schedule->rows.filter * schedule->columns.filter, best = 1;
    int run_bytes =
        schedule->run * dtype_size(schedule->problem.tensors[source_slot(&schedule->problem)].type);
    double best_score = 0;
    for (int lanes = 1; lanes <= DEPTHWISE_THREADS / (taps > 9 ? 4 : 2) && lanes <= runs; lanes++) {
        int64_t block_tiles = DEPTHWISE_THREADS / lanes;
        double bytes = lanes * run_bytes,
               busy = (double)(runs * schedule->tiles) /
                      (double)(divide_up(runs, lanes) * divide_up(schedule->tiles, block_tiles));
        double waste = lanes == runs ? 0
                                     : sector_bytes * (fmod(bytes, 2 * sector_bytes) == 0 ? 0.25
                                                       : fmod(bytes, sector_bytes) == 0   ? 0.5
                                                                                          : 2);
        double score =
            schedule->params.lanes_outermost ? busy / (1 + 0.01 * lanes) : busy * bytes / (bytes + waste);
        if (score > best_score) {
            best_score = score;
            best = lanes;
        }
    }
    return best;
}

static int estimate_registers(const schedule_t *schedule) {
    enum { ADDRESSING = 34 };
    const problem_t *problem = &schedule->problem;
    int strip = schedule->params.width.tile, run = schedule->run;
    int run_words = (int)divide_up(run * dtype_size(problem->tensors[source_slot(problem)].type), 4);
    int loaded = schedule->rows.down * schedule->source_columns + (problem->op == OP_BWD_WEIGHT ? strip : 0);
    int extras = problem->op == OP_BWD_WEIGHT ? loaded * run_words * 3 / 4 : 0;
    for (int slot = SLOT_D0; slot <= SLOT_SUM_SQ && problem->op != OP_BWD_WEIGHT; slot++)
        extras += problem_has(problem, slot) * run * 2;
    extras += problem->centred * (run + 1);
    return ADDRESSING + extras + schedule->ahead * loaded * run_words +
           run * (schedule->rows.filter * schedule->columns.filter + schedule->open_rows * strip +
                  schedule->source_columns / 2);
}

static void arrange_blocks(schedule_t *schedule, const target_t *target) {
    enum { SLICE_BLOCKS_PER_PROCESSOR = 12 };
    const problem_t *problem = &schedule->problem;
    depthwise_params_t *params = &schedule->params;
    int64_t runs = params->channels / schedule->run, taps = schedule->rows.filter * schedule->columns.filter;
    params->lanes_outermost = is_channels_first(problem);
    params->lanes = choose_lanes(schedule, runs);
    params->block_tiles = DEPTHWISE_THREADS / params->lanes;
    params->inner_threads = make_divisor(params->lanes_outermost ? params->block_tiles : params->lanes);
    params->slabs = make_divisor(divide_up(runs, params->lanes));
    schedule->tile_blocks = divide_up(schedule->tiles, params->block_tiles);
    int64_t shared_runs = (params->lanes + 1) * params->filter_depth * params->summed_channels;
    if (problem->op == OP_BWD_WEIGHT) {
        int64_t wanted = divide_up(SLICE_BLOCKS_PER_PROCESSOR * target->processors,
                                   larger_of(params->slabs.value * params->filter_depth, 1));
        schedule->tile_blocks =
            problem->split_k > 0 ? problem->split_k
                                 : divide_up(schedule->tile_blocks, divide_up(schedule->tile_blocks, wanted));
        shared_runs = DEPTHWISE_THREADS;
    }
    schedule->shared_bytes = shared_runs * taps * schedule->run * (int64_t)sizeof(float);
}

/* Without its tiles, which are an instance's choice. */
static schedule_t describe(const problem_t *problem) {
    schedule_t schedule = {.problem = upright(problem)};
    problem = &schedule.problem;
    depthwise_params_t *params = &schedule.params;
    const int64_t *targets = problem->tensors[target_slot(problem)].lengths;
    dense_axis_t planes;
    params->depth = describe_axis(problem, ALONG_D, &planes);
    params->height = describe_axis(problem, ALONG_H, &schedule.rows);
    params->width = describe_axis(problem, ALONG_W, &schedule.columns);
    params->filter_depth = planes.filter;
    params->summed_channels = (int)problem->tensors[source_slot(problem)].lengths[AXIS_C];
    params->channels = (int)(targets[AXIS_G] * targets[AXIS_C]);
    params->multiplier = make_divisor(targets[AXIS_C]);
    schedule.open_rows = (schedule.rows.filter - 1) / schedule.rows.down + 1;
    schedule.has_layers = problem->op != OP_BWD_WEIGHT &&
                          (planes.filter * params->summed_channels * problem->stride[ALONG_D] > 1 ||
                           params->depth.pad != 0 || params->depth.sources != params->depth.targets);
    return schedule;
}

static schedule_t schedule_of(const int *choices, const problem_t *problem, const target_t *target) {
    schedule_t schedule = describe(problem);
    depthwise_params_t *params = &schedule.params;
    depthwise_axis_t *height = &params->height, *width = &params->width;
    const dense_axis_t *rows = &schedule.rows, *columns = &schedule.columns;
    schedule.run = choices[CHOICE_RUN];
    schedule.prefetch = choices[CHOICE_PREFETCH];
    schedule.ahead = choices[CHOICE_AHEAD];
    cut_axis(height, choices[CHOICE_ROWS]);
    cut_axis(width, choices[CHOICE_STRIP]);
    params->steps = (height->tile - 1 + rows->phase + schedule.open_rows - 1) / rows->up + 1;
    schedule.source_columns =
        (columns->phase + (width->tile - 1) * columns->down + columns->filter - 1) / columns->up + 1;
    schedule.ragged = width->targets % (width->tile * width->spacing.value) != 0;
    schedule.tiles = problem->tensors[target_slot(problem)].lengths[AXIS_N] * params->depth.targets *
                     height->tiles.value * width->tiles.value;
    schedule.registers = estimate_registers(&schedule);
    arrange_blocks(&schedule, target);
    return schedule;
}

static bool fits(const schedule_t *schedule, const target_t *target) {
    /* Both vendors have 255. The estimate runs low for AMD's compiler. It runs high for NVIDIA's, but not
     * where rows are loaded further ahead, and so stay in registers for a whole step. */
    int most_registers = target->vendor != VENDOR_NVIDIA ? 230 : schedule->ahead > 1 ? 255 : 280;
    return schedule->registers <= most_registers && schedule->source_columns <= MAX_SOURCE_COLUMNS &&
           schedule->params.width.tile < MAX_SOURCE_COLUMNS &&
           schedule->shared_bytes <= target->shared_bytes && schedule->tiles <= INT_MAX / 4 &&
           schedule->tile_blocks * schedule->params.slabs.value <= INT_MAX;
}

/* The loaded tensors must hold a run's groups side by side. */
static int longest_run(const problem_t *problem, int run) {
    const tensor_t *source = &problem->tensors[source_slot(problem)];
    const tensor_t *target = &problem->tensors[target_slot(problem)];
    while (run > 1 && (target->lengths[AXIS_C] > 1 || target->lengths[AXIS_G] % run != 0 ||
                       tensor_vector_width(source, AXIS_G) < run ||
                       (problem->op == OP_BWD_WEIGHT && tensor_vector_width(target, AXIS_G) < run)))
        run /= 2;
    return run;
}

/* The length, near `wanted`, of equal pieces that cover `total`. */
static int even_piece(int64_t total, int64_t wanted) {
    return (int)divide_up(total, divide_up(total, wanted));
}

typedef struct {
    int run, strip, ahead, prefetch;
} shape_t;

/* Whole columns have no halo, and short tiles fill the device: one instance for each. */
static void offer(instance_list_t *list, const problem_t *problem, const target_t *target, shape_t shape) {
    static const int threads_per_processor[] = {300, 700, 2800, 8000};
    schedule_t plain = describe(problem);
    int64_t rows = periods_of(&plain.params.height);
    int choices[INSTANCE_CHOICES] = {
        longest_run(problem, shape.run), even_piece(periods_of(&plain.params.width), shape.strip),
        plain.has_layers ? 1 : shape.ahead, (int)rows, target->vendor == VENDOR_NVIDIA ? shape.prefetch : 0};
    if (plain.params.width.targets == 1 && !plain.has_layers && plain.rows.filter < 16)
        choices[CHOICE_AHEAD] *= 2;
    schedule_t whole = schedule_of(choices, problem, target);
    int64_t threads = whole.tiles * (whole.params.channels / whole.run);
    /* The weight gradient gains nothing from the shortest. */
    for (int i = 0; i < (problem->op == OP_BWD_WEIGHT ? 3 : 4); i++) {
        int64_t wanted = divide_up(rows, divide_up(threads_per_processor[i] * target->processors, threads));
        int64_t shortest = (i == 0 ? 1 : i < 3 ? 3 : 2) * plain.open_rows;
        choices[CHOICE_ROWS] = even_piece(rows, larger_of(wanted, shortest));
        schedule_t schedule = schedule_of(choices, problem, target);
        if (fits(&schedule, target))
            instance_add(list, &depthwise_family, choices, "run=%d,strip=%d,ahead=%d,rows=%d,prefetch=%d",
                         choices[CHOICE_RUN], choices[CHOICE_STRIP], choices[CHOICE_AHEAD],
                         choices[CHOICE_ROWS], choices[CHOICE_PREFETCH]);
    }
}

/* Each list ends with a run of 0. */
static const shape_t *shapes_for(const problem_t *problem) {
    static const shape_t small[] = {{2, 7, 3, 0}, {4, 4, 3, 0}, {4, 4, 1, 2}, {4, 2, 3, 0}, {0}};
    static const shape_t strided[] = {{4, 2, 2, 0}, {4, 2, 1, 2}, {4, 1, 2, 0}, {2, 4, 2, 0}, {0}};
    static const shape_t large[] = {{2, 7, 1, 1}, {1, 7, 1, 1}, {2, 7, 1, 2}, {1, 4, 1, 1}, {0}};
    static const shape_t small_weight[] = {{2, 7, 3, 0}, {4, 4, 3, 0}, {4, 4, 2, 0}, {8, 2, 2, 0},
                                           {4, 7, 1, 0}, {4, 7, 1, 2}, {8, 2, 1, 2}, {8, 2, 2, 2},
                                           {2, 4, 2, 2}, {0}};
    static const shape_t strided_weight[] = {{4, 2, 2, 0}, {8, 2, 1, 0}, {4, 1, 2, 0}, {8, 1, 2, 0}, {0}};
    static const shape_t large_weight[] = {{2, 7, 1, 0}, {1, 7, 1, 0},  {1, 4, 1, 0}, {2, 7, 2, 0},
                                           {2, 5, 2, 0}, {2, 10, 1, 0}, {0}};
    const int64_t *filter = filter_lengths(problem);
    bool weight = problem->op == OP_BWD_WEIGHT;
    if (filter[AXIS_H] * filter[AXIS_W] > 9)
        return weight ? large_weight : large;
    if (problem->stride[ALONG_W] > 1)
        return weight ? strided_weight : strided;
    return weight ? small_weight : small;
}

static void list_instances(const problem_t *problem, const target_t *target, instance_list_t *list) {
    if (target->vendor == VENDOR_HOST || !op_is_conv(problem->op) || !is_our_kind(problem))
        return;
    for (const shape_t *shape = shapes_for(problem); shape->run; shape++)
        offer(list, problem, target, *shape);
}

/* The numbers are guesses, made before any timing. */
static double estimate(const instance_t *instance, const problem_t *problem, const target_t *target) {
    const double launch_us = 3, instructions_per_us = 150e3, full_threads = 384, load_instructions = 6,
                 exposed = 0.1;
    schedule_t schedule = schedule_of(instance->choices, problem, target);
    const depthwise_params_t *params = &schedule.params;
    double threads = (double)schedule.tiles * params->channels / schedule.run;
    double step = (double)schedule.rows.filter * schedule.columns.filter * instance->choices[CHOICE_STRIP] *
                      schedule.run +
                  load_instructions * (schedule.rows.down * schedule.source_columns + params->width.tile);
    double instructions = threads * step * params->steps * params->filter_depth * params->summed_channels;
    double bytes = (double)(tensor_extent(&problem->tensors[source_slot(problem)]) +
                            tensor_extent(&problem->tensors[target_slot(problem)]));
    /* Channels-first, it moves one element at a time, and a single row leaves it nothing to load ahead. */
    if (params->lanes_outermost)
        bytes *= problem->tensors[target_slot(problem)].lengths[AXIS_H] > 1 ? 1.5 : 3;
    double busy = fmin(threads / (full_threads * target->processors), 1);
    double arithmetic_us = instructions / (instructions_per_us * target->processors);
    return launch_us +
           fmax(arithmetic_us, bytes / target->bytes_per_us + exposed * arithmetic_us) / sqrt(busy);
}

/* Backward data walks the filter from its last tap. */
static placed_tensor_t mirror(placed_tensor_t filter) {
    for (int axis = AXIS_D; axis < AXES; axis++) {
        int64_t last = (filter.tensor.lengths[axis] - 1) * filter.tensor.strides[axis];
        filter.place = place_plus(filter.place, last * dtype_size(filter.tensor.type));
        filter.tensor.strides[axis] *= -1;
    }
    return filter;
}

static launch_t *add_launch(recipe_t *recipe, const schedule_t *schedule, const target_t *target,
                            const epilogue_t *epilogue) {
    enum { PROCESSOR_REGISTERS = 65536, REGISTER_SLACK = 6, MOST_RESIDENT = 6 };
    const problem_t *problem = &schedule->problem;
    bool weight = problem->op == OP_BWD_WEIGHT;
    launch_t *launch = recipe_kernel(
        recipe, weight ? "kernels/families/depthwise/weight.hip" : "kernels/families/depthwise/correlate.hip",
        weight ? "depthwise_weight" : "depthwise_correlate", sizeof(depthwise_params_t));
    depthwise_params_t *params = launch->params;
    *params = schedule->params;
    params->tiles = (int)schedule->tiles;
    placed_tensor_t source = placed_tensor(problem, recipe, source_slot(problem));
    placed_tensor_t other = placed_tensor(problem, recipe, other_slot(problem));
    if (problem->op == OP_BWD_DATA)
        other = mirror(other);
    const tensor_t *targets = &problem->tensors[target_slot(problem)];
    params->source_row_pitch = source.tensor.strides[AXIS_H] * params->height.dilation;
    params->target_row_pitch = targets->strides[AXIS_H] * params->height.spacing.value;
    view_bind(launch, &params->source, &source);
    view_bind(launch, &params->other, &other);
    epilogue_plan(launch, &params->epilogue, epilogue);

    int resident =
        PROCESSOR_REGISTERS / DEPTHWISE_THREADS / (schedule->registers + (weight ? 0 : -REGISTER_SLACK));
    launch_define_type(launch, "CKD_SOURCE_T", source.tensor.type);
    launch_define_type(launch, "CKD_OTHER_T", other.tensor.type);
    /* As constants these are part of the instructions; as parameters they add a third to a step. */
    launch_define(launch, "CKD_SOURCE_PITCH", source.tensor.strides[AXIS_W] * params->width.dilation);
    launch_define(launch, "CKD_TARGET_PITCH", targets->strides[AXIS_W] * params->width.spacing.value);
    launch_define(launch, "CKD_RUN", schedule->run);
    launch_define(launch, "CKD_STRIP", params->width.tile);
    launch_define(launch, "CKD_PREFETCH", schedule->prefetch);
    launch_define(launch, "CKD_AHEAD", schedule->ahead);
    launch_define(launch, "CKD_FILTER_H", schedule->rows.filter);
    launch_define(launch, "CKD_FILTER_W", schedule->columns.filter);
    launch_define(launch, "CKD_DOWN_H", schedule->rows.down);
    launch_define(launch, "CKD_DOWN_W", schedule->columns.down);
    launch_define(launch, "CKD_UP_H", schedule->rows.up);
    launch_define(launch, "CKD_UP_W", schedule->columns.up);
    launch_define(launch, "CKD_PHASE_W", schedule->columns.phase);
    launch_define(launch, "CKD_IS_RAGGED", schedule->ragged);
    launch_define(launch, "CKD_IS_MULTIPLIED", params->multiplier.value > 1);
    launch_define(launch, "CKD_HAS_LAYERS", schedule->has_layers);
    launch_define(launch, "CKD_RESIDENT_BLOCKS",
                  target->vendor == VENDOR_NVIDIA ? smaller_of(larger_of(resident, 1), MOST_RESIDENT) : 1);
    launch->grid[0] = schedule->tile_blocks * params->slabs.value;
    launch->threads = DEPTHWISE_THREADS;
    launch->shared_bytes = schedule->shared_bytes;
    launch->uses_pdl = target_is_hopper(target);
    return launch;
}

static void plan_weight(recipe_t *recipe, const schedule_t *schedule, const target_t *target) {
    /* Slices run along C, so there the groups take its place. */
    problem_t by_group = schedule->problem;
    swap_axes(&by_group, AXIS_G, AXIS_C);
    slices_t slices = slices_reserve(recipe, &by_group, (int)schedule->tile_blocks);
    epilogue_t epilogue = slices_epilogue(&slices);
    launch_t *launch = add_launch(recipe, schedule, target, &epilogue);
    depthwise_params_t *params = launch->params;
    params->slices = slices.count;
    params->slice_stride = slices.stride;
    launch->grid[1] = params->filter_depth;
    slices_finish(recipe, &by_group, target, &slices);
}

static void plan(const instance_t *instance, const problem_t *problem, const target_t *target,
                 recipe_t *recipe) {
    schedule_t schedule = schedule_of(instance->choices, problem, target);
    if (problem->op == OP_BWD_WEIGHT) {
        plan_weight(recipe, &schedule, target);
        return;
    }
    epilogue_t epilogue = epilogue_of(&schedule.problem, recipe);
    epilogue.run_axis = AXIS_G;
    epilogue_reserve_rows(recipe, &epilogue, schedule.tiles);
    add_launch(recipe, &schedule, target, &epilogue);
    epilogue_finish_reductions(recipe, &epilogue);
}

const family_t depthwise_family = {
    .name = "depthwise", .handles = HANDLES_IMAGES, .list = list_instances, .cost = estimate, .plan = plan};
