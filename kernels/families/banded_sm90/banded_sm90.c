/* Plans the depthwise kernels that stream channels-last rows through TMA. stream.hip explains the words. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/common/slices.h"
#include "kernels/families/banded/shape.h"
#include "kernels/families/banded_sm90/params.h"
#include "kernels/families/sm90/hopper.h"

enum { ELEMENT_BYTES = 2, FEWEST_STAGES = 3, PROCESSOR_REGISTERS = 65536 };
enum { MOST_TAPS_ACROSS = 13, MOST_CORRELATED_PIECES = 4 };

typedef struct {
    int channels, run; /* of a block, and of a warp */
    int sheets, pieces;
    int resident; /* blocks on a processor */
    int share;
    int unused[2];
} choices_t;

_Static_assert(sizeof(choices_t) == sizeof(int[INSTANCE_CHOICES]),
               "an instance holds its choices as they are");

typedef struct {
    choices_t choices;
    int images, planes, piece; /* of a tile */
    int chunks;                /* the source's pieces that reach one of the target */
    int source_pitch, target_pitch, source_sheets;
    int stage_bytes, other_bytes, stages;
    int64_t slabs, tiles_across, tiles_deep, all_rows;
} layout_t;

static const tensor_t *source_of(const banded_layer_t *layer) {
    return &layer->problem.tensors[layer->source];
}

static const tensor_t *target_of(const banded_layer_t *layer) {
    return &layer->problem.tensors[layer->target];
}

static bool layer_of(const problem_t *problem, const target_t *target, banded_layer_t *layer) {
    if (!target_is_hopper(target) || !banded_layer_of(problem, layer))
        return false;
    layer->pad[ALONG_W] -= layer->shift;
    for (int i = 0; i < SPATIAL_AXES; i++)
        if (layer->filter[i] > 1 && layer->dilation[i] > 1)
            return false;
    /* Every row of the target must meet one of the source. */
    int pad = layer->pad[ALONG_H];
    if (pad < 0 || pad >= layer->filter[ALONG_H] ||
        target_of(layer)->lengths[AXIS_H] > source_of(layer)->lengths[AXIS_H] + pad)
        return false;
    return has_aligned_rows(source_of(layer), AXIS_G) && has_aligned_rows(target_of(layer), AXIS_G) &&
           layer->channels % 8 == 0 && layer->filter[ALONG_W] > 1 &&
           (layer->is_weight ? layer->filter[ALONG_D] == 1 && layer->filter[ALONG_W] <= CORRELATE_PIECE &&
                                   problem->split_k == 0
                             : layer->exit == BANDED_ROUNDED && layer->filter[ALONG_W] <= MOST_TAPS_ACROSS);
}

static int piece_of(const banded_layer_t *layer) {
    return layer->is_weight ? CORRELATE_PIECE : CONVOLVE_PIECE;
}

/* Of the weight gradient's tile, for each eight of its images. */
static int all_pieces(const choices_t *choices) {
    return choices->sheets / CORRELATE_IMAGES * choices->pieces;
}

/* As the assembler's reports show them. */
static int registers_of(const banded_layer_t *layer, const layout_t *layout) {
    enum { ADDRESSING = 12 };
    int run = layout->choices.run, rows = layer->filter[ALONG_H], pieces = all_pieces(&layout->choices);
    if (layer->is_weight)
        return ADDRESSING + run * (rows * (4 + pieces) + 2 * (pieces + 2));
    return ADDRESSING + run / 2 * (rows * (4 + layer->filter[ALONG_D] * layout->chunks) + 2 * layout->chunks);
}

static int threads_of(const choices_t *choices) {
    return 32 * choices->channels / choices->run + WARPGROUP_THREADS;
}

/* For a thread that multiplies, once the producers have given theirs up. */
static int most_registers(const choices_t *choices) {
    int threads = threads_of(choices), at_launch = PROCESSOR_REGISTERS / (threads * choices->resident) & -8;
    return (at_launch * threads - PRODUCER_REGISTERS * WARPGROUP_THREADS) / (threads - WARPGROUP_THREADS) &
           -8;
}

/* False if it does not fit in registers or in shared memory. */
static bool layout_of(const banded_layer_t *layer, const choices_t *choices, const target_t *target,
                      layout_t *layout) {
    const int64_t *lengths = target_of(layer)->lengths;
    bool in_planes = !layer->is_weight && (layer->filter[ALONG_D] > 1 || lengths[AXIS_D] > lengths[AXIS_N]);
    int piece = piece_of(layer), columns = choices->pieces * piece;
    int pixel_bytes = choices->channels * ELEMENT_BYTES, reach = layer->filter[ALONG_W] - 1;
    *layout = (layout_t){.choices = *choices,
                         .images = in_planes ? 1 : choices->sheets,
                         .planes = in_planes ? choices->sheets : 1,
                         .piece = piece,
                         .chunks = (int)divide_up(piece + reach, piece),
                         .source_sheets = choices->sheets + layer->filter[ALONG_D] - 1,
                         .slabs = divide_up(layer->channels, choices->channels),
                         .tiles_across = divide_up(lengths[AXIS_W], columns)};
    layout->source_pitch =
        columns + (int)(layer->is_weight ? round_up(reach + 2, 4) - 2 : round_up(reach, piece));
    layout->target_pitch = columns + (layer->is_weight ? 2 : 0);
    int pixels = layout->source_sheets * layout->source_pitch +
                 layer->is_weight * choices->sheets * layout->target_pitch;
    layout->stage_bytes = (int)round_up((int64_t)pixels * pixel_bytes, SWIZZLE_PERIOD);
    layout->other_bytes =
        RING_BARRIER_BYTES + !layer->is_weight * RESULT_BUFFERS * CONVOLVE_LINES * piece * pixel_bytes;
    int room = (target->shared_bytes + RESERVED_SHARED_BYTES) / choices->resident - RESERVED_SHARED_BYTES;
    enum { ENOUGH_BYTES = 128 << 10 }; /* in flight for a processor, to keep memory busy */
    layout->stages =
        (int)smaller_of(smaller_of((room - layout->other_bytes) / layout->stage_bytes, MOST_ROW_STAGES),
                        2 + divide_up(ENOUGH_BYTES, (int64_t)choices->resident * layout->stage_bytes));
    layout->tiles_deep = divide_up(lengths[AXIS_D], layout->planes);
    layout->all_rows = divide_up(lengths[AXIS_N], layout->images) * layout->tiles_deep *
                       layout->tiles_across * lengths[AXIS_H];
    return layout->stages >= FEWEST_STAGES && registers_of(layer, layout) <= most_registers(choices);
}

static int64_t turns_of(const layout_t *layout) {
    return divide_up(layout->all_rows, layout->choices.share);
}

/* In clocks, with all of a processor's blocks taking one. The numbers were fitted roughly to an H200's
 * timings. */
static double step_clocks(const banded_layer_t *layer, const layout_t *layout, const target_t *target) {
    const double product_clocks = 1.6, load_clocks = 4, exposed = 0.25, waiting_clocks = 200;
    const choices_t *choices = &layout->choices;
    int planes = layer->filter[ALONG_D], pieces = all_pieces(choices);
    double products = layer->filter[ALONG_H] * choices->channels / 2.0 *
                      (layer->is_weight ? pieces : planes * layout->chunks / 2.0);
    double loads = 2.0 * choices->channels / choices->run *
                   (layer->is_weight ? 2 * pieces + 1 : planes * layout->chunks + 1);
    return waiting_clocks +
           choices->resident *
               overlapped(products * product_clocks,
                          loads * load_clocks + layout->stage_bytes / target->shared_bytes_per_clock,
                          exposed);
}

static double cost_of(const banded_layer_t *layer, const layout_t *layout, const target_t *target) {
    const double start_us = 3, exposed = 0.2, halo_misses = 0.5; /* of the cache */
    const choices_t *choices = &layout->choices;
    int64_t rows = target_of(layer)->lengths[AXIS_H], turns = turns_of(layout);
    int halo = choices->share % rows == 0 ? 0 : layer->filter[ALONG_H] - 1;
    double steps = choices->share * (1 + (layer->filter[ALONG_H] - 1) / 4.0 / (double)rows) + halo;
    double rounds = (double)divide_up(layout->slabs * turns, (int64_t)target->processors * choices->resident);
    double across =
        layout->tiles_across > 1 ? (double)layout->source_pitch / (choices->pieces * layout->piece) : 1;
    double reads =
        across * (choices->share + halo) / choices->share * layout->source_sheets / choices->sheets;
    double bytes = (double)tensor_extent(source_of(layer)) * (1 + halo_misses * (reads - 1)) +
                   (double)tensor_extent(target_of(layer));
    return start_us +
           overlapped(rounds * steps * step_clocks(layer, layout, target) / target->clocks_per_us,
                      bytes / target->bytes_per_us, exposed) +
           (layer->is_weight ? slices_cost(&layer->problem, target, (int)turns) : 0);
}

typedef enum { DEAL_EVENLY, DEAL_WHOLE_TILES, DEAL_HALF_TILE, DEALINGS } dealing_t;

/* The first two give a share to each block that the device holds. With the last, the GPU evens out the work.
 */
static void deal_rows(const banded_layer_t *layer, const target_t *target, dealing_t dealing,
                      layout_t *layout) {
    int64_t places = (int64_t)target->processors * layout->choices.resident,
            rows = target_of(layer)->lengths[AXIS_H];
    int64_t share = divide_up(layout->all_rows, larger_of(places / layout->slabs, 1));
    if (dealing == DEAL_WHOLE_TILES)
        share = round_up(share, rows);
    else if (dealing == DEAL_HALF_TILE && !layer->is_weight)
        share = smaller_of(share, divide_up(rows, 2));
    layout->choices.share = (int)share;
}

static int sheets_for(const banded_layer_t *layer, int pieces) {
    const int64_t *lengths = target_of(layer)->lengths;
    if (layer->is_weight)
        return CORRELATE_IMAGES *
               (lengths[AXIS_W] <= CORRELATE_PIECE && lengths[AXIS_N] > CORRELATE_IMAGES ? 2 : 1);
    return (int)smaller_of(CONVOLVE_LINES / pieces, layer->filter[ALONG_D] > 1
                                                        ? lengths[AXIS_D]
                                                        : larger_of(lengths[AXIS_D], lengths[AXIS_N]));
}

/* The cheapest tile for the block, with its rows dealt in each way. False if none fits. */
static bool offer(const banded_layer_t *layer, choices_t choices, const target_t *target,
                  instance_list_t *list) {
    layout_t best, layout;
    double least = INFINITY;
    int64_t row = divide_up(target_of(layer)->lengths[AXIS_W], piece_of(layer));
    for (int most = 1; most <= (layer->is_weight ? MOST_CORRELATED_PIECES : CONVOLVE_LINES); most++) {
        choices.pieces = (int)divide_up(row, divide_up(row, most));
        choices.sheets = sheets_for(layer, choices.pieces);
        for (dealing_t dealing = 0; dealing < DEALINGS && layout_of(layer, &choices, target, &layout);
             dealing++) {
            deal_rows(layer, target, dealing, &layout);
            double cost = cost_of(layer, &layout, target);
            if (cost < least)
                best = layout, least = cost;
        }
    }
    for (dealing_t dealing = 0; dealing < DEALINGS && !isinf(least); dealing++) {
        deal_rows(layer, target, dealing, &best);
        const choices_t *chosen = &best.choices;
        instance_add(list, &banded_sm90_family, chosen, "%dx%dx%d,run=%d,blocks=%d,rows=%d", chosen->channels,
                     chosen->sheets, chosen->pieces * best.piece, chosen->run, chosen->resident,
                     chosen->share);
    }
    return !isinf(least);
}

/* Short runs meet in shared memory's banks, but take half the registers. */
static void list_instances(const problem_t *problem, const target_t *target, instance_list_t *list) {
    banded_layer_t layer;
    if (!layer_of(problem, target, &layer))
        return;
    bool narrow = !layer.is_weight && layer.filter[ALONG_W] <= CONVOLVE_PIECE + 1;
    bool offered = (narrow && offer(&layer, (choices_t){32, 8, .resident = 3}, target, list)) ||
                   offer(&layer, (choices_t){32, 8, .resident = 2}, target, list);
    if (narrow)
        offer(&layer, (choices_t){64, 8, .resident = 1}, target, list);
    if (layer.is_weight || !offered)
        offer(&layer, (choices_t){32, 4, .resident = 1}, target, list);
}

static layout_t unfold(const instance_t *instance, const problem_t *problem, const target_t *target,
                       banded_layer_t *layer) {
    choices_t choices;
    layout_t layout;
    memcpy(&choices, instance->choices, sizeof choices);
    if (!layer_of(problem, target, layer) || !layout_of(layer, &choices, target, &layout))
        abort(); /* it was listed for this problem */
    return layout;
}

static double cost(const instance_t *instance, const problem_t *problem, const target_t *target) {
    banded_layer_t layer;
    layout_t layout = unfold(instance, problem, target, &layer);
    return cost_of(&layer, &layout, target);
}

static tensor_map_t rows_map(const tensor_t *tensor, const layout_t *layout, int columns, int planes) {
    tensor_map_t map = start_map(tensor, tensor->lengths[AXIS_G], layout->choices.channels * ELEMENT_BYTES);
    add_dimension(&map, tensor->lengths[AXIS_W], tensor->strides[AXIS_W], columns);
    add_dimension(&map, tensor->lengths[AXIS_H], tensor->strides[AXIS_H], 1);
    add_dimension(&map, tensor->lengths[AXIS_D], tensor->strides[AXIS_D], planes);
    add_dimension(&map, tensor->lengths[AXIS_N], tensor->strides[AXIS_N], layout->images);
    return map;
}

static void define_layout(launch_t *launch, const banded_layer_t *layer, const layout_t *layout) {
    launch_define_type(launch, "CKD_ELEMENT_T", source_of(layer)->type);
    launch_define(launch, "CKD_CHANNELS", layout->choices.channels);
    launch_define(launch, "CKD_RUN", layout->choices.run);
    launch_define(launch, "CKD_RESIDENT_BLOCKS", layout->choices.resident);
    launch_define(launch, "CKD_REGISTERS", most_registers(&layout->choices));
    launch_define(launch, "CKD_IMAGES", layout->images);
    launch_define(launch, "CKD_PLANES", layout->planes);
    launch_define(launch, "CKD_PIECES", layout->choices.pieces);
    launch_define(launch, "CKD_FILTER_D", layer->filter[ALONG_D]);
    launch_define(launch, "CKD_FILTER_H", layer->filter[ALONG_H]);
    launch_define(launch, "CKD_FILTER_W", layer->filter[ALONG_W]);
    launch_define(launch, "CKD_SOURCE_PITCH", layout->source_pitch);
    launch_define(launch, "CKD_TARGET_PITCH", layout->target_pitch);
    launch_define(launch, "CKD_STAGES", layout->stages);
    launch_define(launch, "CKD_STAGE_BYTES", layout->stage_bytes);
}

static launch_t *add_launch(recipe_t *recipe, const banded_layer_t *layer, const layout_t *layout,
                            const epilogue_t *epilogue) {
    launch_t *launch = hopper_launch(recipe,
                                     layer->is_weight ? "kernels/families/banded_sm90/correlate.hip"
                                                      : "kernels/families/banded_sm90/convolve.hip",
                                     layer->is_weight ? "streamed_correlate" : "streamed_convolve",
                                     sizeof(streamed_params_t));
    streamed_params_t *params = launch->params;
    const int64_t *lengths = target_of(layer)->lengths;
    tensor_map_t sources = rows_map(source_of(layer), layout, layout->source_pitch,
                                    layout->planes + layer->filter[ALONG_D] - 1),
                 targets = rows_map(target_of(layer), layout, layout->target_pitch, layout->planes);
    launch_bind_map(launch, &params->source_map, recipe->places[layer->source], &sources);
    launch_bind_map(launch, &params->target_map, recipe->places[layer->target], &targets);
    for (int i = 0; i < SPATIAL_AXES; i++) {
        params->source_lengths[i] = (int)source_of(layer)->lengths[AXIS_D + i];
        params->pad[i] = layer->pad[i];
    }
    params->channels = layer->channels;
    params->images = (int)lengths[AXIS_N];
    params->planes = (int)lengths[AXIS_D];
    params->rows = make_divisor(lengths[AXIS_H]);
    params->columns = (int)lengths[AXIS_W];
    params->tiles_across = make_divisor(layout->tiles_across);
    params->tiles_deep = make_divisor(layout->tiles_deep);
    params->slabs = make_divisor(layout->slabs);
    params->all_rows = (int)layout->all_rows;
    params->share = layout->choices.share;
    epilogue_plan(launch, &params->epilogue, epilogue);
    define_layout(launch, layer, layout);
    launch->grid[0] = layout->slabs * turns_of(layout);
    launch->threads = threads_of(&layout->choices);
    launch->shared_bytes = layout->stages * layout->stage_bytes + layout->other_bytes;
    return launch;
}

static void plan(const instance_t *instance, const problem_t *problem, const target_t *target,
                 recipe_t *recipe) {
    banded_layer_t layer;
    layout_t layout = unfold(instance, problem, target, &layer);
    if (layer.is_weight) {
        problem_t by_group = banded_by_group(&layer);
        slices_t slices = slices_reserve(recipe, &by_group, (int)turns_of(&layout));
        epilogue_t epilogue = slices_epilogue(&slices);
        streamed_params_t *params = add_launch(recipe, &layer, &layout, &epilogue)->params;
        params->slice_stride = slices.stride;
        slices_finish(recipe, &by_group, target, &slices);
        return;
    }
    epilogue_t epilogue = epilogue_of(&layer.problem, recipe);
    epilogue.run_axis = AXIS_G;
    launch_t *launch = add_launch(recipe, &layer, &layout, &epilogue);
    streamed_params_t *params = launch->params;
    placed_tensor_t source = placed_tensor(&layer.problem, recipe, layer.source);
    placed_tensor_t filter = banded_filter(&layer, recipe);
    view_bind(launch, &params->source, &source);
    launch_bind(launch, &params->filter, filter.place);
    const int64_t *strides = filter.tensor.strides;
    launch_print(launch, "#define CKD_FILTER_STRIDES %d, %d, %d, %d\n", (int)strides[AXIS_G],
                 (int)strides[AXIS_D], (int)strides[AXIS_H], (int)strides[AXIS_W]);
}

const family_t banded_sm90_family = {
    .name = "banded_sm90", .list = list_instances, .cost = cost, .plan = plan};
