#include "kernels/igemm_sm90/pixels_layout.h"

#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/common/repack.h"

enum { MAX_BOX_PIXELS = 256, LEAST_GROUP_BYTES = 32 };

static bool has_whole_runs(const tensor_t *tensor) {
    int run = MAX_ALIGNMENT / dtype_size(tensor->type);
    return tensor_vector_width(tensor, AXIS_C) == run && tensor->lengths[AXIS_C] % run == 0;
}

/* Chooses how tiles leave. */
static void choose_store(product_t *product) {
    const problem_t *problem = product->problem;
    const tensor_t *result = product->result;
    int size = dtype_size(result->type);
    bool in_registers = size <= 2 && has_whole_runs(result);
    bool gapless = product->phase_count == 1 && pixels_are_rows(result) &&
                   memcmp(product->phases.window.grid, result->lengths + AXIS_D,
                          sizeof product->phases.window.grid) == 0;
    product->residual = SLOT_COUNT;
    for (slot_t slot = SLOT_D0; slot <= SLOT_D7; slot++) {
        const tensor_t *d = &problem->tensors[slot];
        if (tensor_is_per_channel(d))
            continue;
        in_registers &= !has_residual(product) && size == 2 && dtype_size(d->type) == 2 && has_whole_runs(d);
        gapless &= pixels_are_rows(d) && has_aligned_rows(d, AXIS_C);
        product->residual = slot;
    }
    if (in_registers)
        product->store = gapless && size == 2 ? STORE_BULK : STORE_PACKED;
    else
        product->store = result->strides[AXIS_C] > 1 && !epilogue_has_sums(problem)
                             ? STORE_SUMS_CHANNELS_FIRST
                             : STORE_SUMS;
}

static void count_copy(product_t *product, slot_t slot, const tensor_t *readable) {
    const tensor_t *operand = &product->problem->tensors[slot];
    if (operand_is_copied(operand, readable)) {
        product->copied_bytes += tensor_extent(readable);
        product->copy_cost += repack_cost(operand, readable, product->target);
    }
}

bool pixels_product_of(const problem_t *problem, const target_t *target, bool halo, product_t *product) {
    bool forward = problem->op == OP_FWD;
    *product = (product_t){.problem = problem,
                           .target = target,
                           .image_slot = forward ? SLOT_X : SLOT_DY,
                           .result = &problem->tensors[result_slot(problem->op)],
                           .span = 1};
    product->image = readable_image(&problem->tensors[product->image_slot], LEAST_GROUP_BYTES);
    product->transposes_filter = !forward && dtype_size(product->image.type) == 2;
    product->filter_axis = forward || product->transposes_filter ? AXIS_C : AXIS_N;
    product->filter = readable_filter(&problem->tensors[SLOT_W], product->filter_axis);
    if (!phases_of(problem, &product->phases))
        return false;
    if (halo)
        product->span = phases_add_halo(&product->phases, &product->image);
    if (product->span == 0 || !window_fits(&product->phases.window, &product->image))
        return false;

    product->phase_count = phases_count(&product->phases);
    product->taps = phases_taps(&product->phases);
    product->points = window_points(&product->phases.window, &product->image);
    product->depth_bytes = product->image.lengths[AXIS_C] * dtype_size(product->image.type);
    choose_store(product);
    count_copy(product, product->image_slot, &product->image);
    count_copy(product, SLOT_W, &product->filter);
    double read = (double)(product->points * product->taps * product->span) *
                  (double)(product->depth_bytes * product->image.lengths[AXIS_G]);
    product->bytes = fmin(read, (double)tensor_extent(&product->image)) +
                     (double)tensor_extent(&product->filter) + (double)tensor_extent(product->result);
    for (int i = 0; i < MAX_D_TENSORS; i++) {
        product->extra_count += problem_has(problem, SLOT_D0 + i);
        product->bytes += (double)tensor_extent(&problem->tensors[SLOT_D0 + i]);
    }
    return true;
}

static bool divide_work(const product_t *product, const tiling_t *tiling, layout_t *layout) {
    layout->cluster = tiling->shares == SHARES_NOTHING ? 1 : 2;
    layout->channel_tiles = divide_up(product->result->lengths[AXIS_C], tile_rows(tiling));
    layout->pixel_tiles = divide_up(product->points, tile_columns(tiling));
    if (tiling->shares == SHARES_COLUMNS && layout->channel_tiles % 2 != 0)
        return false;
    if (tiling->shares != SHARES_NOTHING) {
        int64_t *paired = tiling->shares == SHARES_ROWS ? &layout->pixel_tiles : &layout->channel_tiles;
        *paired = divide_up(*paired, 2);
    }
    layout->depth_steps = divide_up(product->depth_bytes, tiling->row_bytes);
    int64_t filter_tiles = layout->channel_tiles * product->image.lengths[AXIS_G];
    double all_tiles =
        (double)filter_tiles * (double)layout->pixel_tiles * tiling->splits * product->phase_count;
    if (all_tiles > INT_MAX / 2.0 || layout->depth_steps * product->taps * tiling->splits > INT_MAX / 2)
        return false;

    /* A block that keeps its filter, or its sums, must meet the same channels in every round. */
    int64_t tiles = filter_tiles * layout->pixel_tiles * tiling->splits,
            units = product->target->processors / layout->cluster;
    bool resident = tiling->options & OPTION_RESIDENT;
    if (resident || (epilogue_has_sums(product->problem) && tiling->splits == 1))
        units = larger_of(units / filter_tiles, 1) * filter_tiles;
    /* Phases in a row share their pixels of dy and even out the blocks' work, if there are tiles enough. */
    layout->inner_phases = resident || 4 * tiles >= 3 * units ? product->phase_count : 1;
    layout->work_count = tiles * (product->phase_count / layout->inner_phases);
    layout->units = smaller_of(units, layout->work_count);
    return true;
}

static void count_stages(const product_t *product, const tiling_t *tiling, layout_t *layout) {
    int row_bytes =
        layout->store >= STORE_SUMS ? SUMS_PITCH * 4 : BLOCK_CHANNELS * dtype_size(product->result->type);
    layout->staging_bytes = (int)round_up(2LL * layout->buffers * layout->chunk * row_bytes, SWIZZLE_PERIOD);
    int64_t room =
        product->target->shared_bytes - BARRIER_BYTES - layout->positions_bytes - layout->staging_bytes;
    bool resident = tiling->options & OPTION_RESIDENT;
    int64_t steps = product->taps * layout->depth_steps;
    int64_t stages = resident ? (room - steps * layout->filter_bytes) / layout->image_bytes
                              : room / (layout->image_bytes + layout->filter_bytes);
    layout->stages = (int)larger_of(0, smaller_of(stages, MAX_STAGES));
    layout->filter_slots = resident ? (int)steps : layout->stages;
}

static bool suits_staging(const product_t *product, const tiling_t *tiling, const layout_t *layout) {
    if (tiling->columns % layout->chunk != 0)
        return false;
    if (layout->store >= STORE_SUMS)
        return layout->chunk <= 32 && layout->buffers == 2;
    int64_t most_buffers = has_residual(product)
                               ? larger_of(tiling->columns / layout->chunk * tiling->blocks, 2)
                           : layout->store == STORE_BULK ? 4
                                                         : 2;
    return layout->chunk >= 32 && layout->buffers <= most_buffers &&
           (has_residual(product) || layout->buffers != 3);
}

/* Takes the largest staging buffers that cost no stage, or that leave plenty. A residual waits in them, and
 * is worth a stage more. */
static void divide_shared_memory(const product_t *product, const tiling_t *tiling, layout_t *layout) {
    static const struct {
        int chunk, buffers;
    } sizes[] = {{16, 2}, {32, 2}, {32, 3}, {32, 4},           {64, 2},
                 {32, 5}, {32, 6}, {64, 3}, {32, MAX_BUFFERS}, {64, 4}};
    int plenty = has_residual(product) ? 4 : 5;
    layout_t best = {0};
    for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++) {
        layout->chunk = sizes[i].chunk, layout->buffers = sizes[i].buffers;
        if (!suits_staging(product, tiling, layout))
            continue;
        count_stages(product, tiling, layout);
        if (layout->stages >= smaller_of(best.stages, plenty))
            best = *layout;
    }
    *layout = best;
}

bool pixels_layout_of(const product_t *product, const tiling_t *tiling, layout_t *layout) {
    *layout = (layout_t){.store = tiling->splits > 1 ? STORE_SUMS : product->store};
    if (!divide_work(product, tiling, layout))
        return false;
    int pixels =
        tile_columns(tiling) + (product->span > 1 ? (int)product->phases.window.reach[SPATIAL_AXES - 1] : 0);
    layout->image_boxes = tile_columns(tiling) > MAX_BOX_PIXELS || tiling->shares == SHARES_COLUMNS ? 2 : 1;
    layout->box_pixels = (int)round_up(divide_up(pixels, layout->image_boxes), 8);
    layout->image_bytes = layout->image_boxes * layout->box_pixels * tiling->row_bytes;
    layout->filter_bytes = product->span * tile_rows(tiling) * tiling->row_bytes;
    if (layout->store != STORE_BULK)
        layout->positions_bytes = 2 * tiling->columns * (int)sizeof(int64_t) *
                                  (1 + (tiling->splits > 1 ? 0 : product->extra_count));
    divide_shared_memory(product, tiling, layout);
    return layout->stages >= 3;
}

void pixels_derive(const tiling_t *tiling, const problem_t *problem, const target_t *target,
                   product_t *product, layout_t *layout) {
    if (!pixels_product_of(problem, target, tiling->options & OPTION_HALO, product) ||
        !pixels_layout_of(product, tiling, layout))
        abort(); /* only tilings that pass both are offered */
}
