/* Plans pixels.hip: forward, and backward data with no stride. */
#include <stdlib.h>

#include "kernels/common/expr_print.h"
#include "kernels/families/packed_sm90/shape.h"

enum { MAX_STEPS = 96, MAX_CHANNEL_TILES = 8, MOST_JOINED_CHANNELS = 47 };

/* pixels.hip explains the fields. */
typedef struct {
    packed_t packed;
    int run_taps, lead, spread;
    bool reads_words, stores_flat;
    int64_t steps, channel_tiles, units;
    int tile_channels;
    packed_window_t window;
    placement_t staged;
    int64_t filter_bytes, buffer_bytes, shared_bytes;
    double shared_turns; /* of a warp's 16 pixels, to gather them and to stage their results */
} layout_t;

static bool has_simple_epilogue(const problem_t *problem) {
    for (slot_t slot = SLOT_D0; slot <= SLOT_D7; slot++)
        if (problem_has(problem, slot) && pixel_stride(&problem->tensors[slot]) < 0)
            return false;
    return problem->reduced.count == 0;
}

static void lay_out_depth(layout_t *layout) {
    const packed_t *packed = &layout->packed;
    const pixels_t *image = &packed->image;
    bool joins = image->is_flat && packed->dilation[ALONG_W] == 1 && image->channels <= MOST_JOINED_CHANNELS;
    bool starts_vary = image->is_flat && image->channels % 2 != 0;
    layout->run_taps = joins ? (int)packed->taps[ALONG_W] : 1;
    layout->reads_words =
        !starts_vary || (joins && packed->stride[ALONG_W] % 2 == 0 && image->size[ALONG_W] % 2 == 0);
    layout->lead = starts_vary && layout->reads_words && packed->pad[ALONG_W] % 2 != 0;
    int64_t run_chunks = divide_up(layout->lead + layout->run_taps * image->channels, STEP / 2);
    layout->steps = divide_up(packed_taps(packed) / layout->run_taps * run_chunks, 2);
}

/* The spread that takes the fewest turns. A skew lets what is not flat suit any. */
static void choose_spread(layout_t *layout, int columns) {
    const packed_t *packed = &layout->packed;
    int64_t image_pitch = packed->stride[ALONG_W] * packed->image.channels * ELEMENT_BYTES;
    int64_t loads = layout->steps * (layout->reads_words ? 4 : 8);
    int stores = columns / (layout->stores_flat && packed->grid.channels % 2 != 0 ? 2 : 4);
    for (int spread = 1; spread <= 8; spread *= 2) {
        int64_t turns = loads * (packed->image.is_flat ? bank_conflicts(8, spread * image_pitch, 4) : 1) +
                        stores * (layout->stores_flat
                                      ? bank_conflicts(8, spread * packed->grid.channels * ELEMENT_BYTES, 4)
                                      : 1);
        if (spread == 1 || (double)turns < layout->shared_turns)
            layout->spread = spread, layout->shared_turns = (double)turns;
    }
}

static placement_t placement_of(int channels, bool is_flat, int64_t spread) {
    return is_flat ? (placement_t){channels * ELEMENT_BYTES, 0}
                   : (placement_t){(int)round_up(channels * ELEMENT_BYTES, 32), (int)spread};
}

static int working_registers(const problem_t *problem) {
    return (problem->epilogue.count > 1 ? 56 : 40) + (is_matrix_product(problem) ? 0 : 24) +
           (epilogue_has_reductions(problem) ? 16 : 0);
}

static bool layout_of(const packed_tiling_t *tiling, const problem_t *problem, const target_t *target,
                      layout_t *layout) {
    *layout = (layout_t){0};
    const packed_t *packed = &layout->packed;
    if (!packed_init(&layout->packed, problem, target, problem->op == OP_BWD_DATA) ||
        !has_simple_epilogue(problem))
        return false;
    lay_out_depth(layout);
    layout->channel_tiles = divide_up(packed->grid.channels, tiling->columns);
    /* Each block would gather every tap again, from an image that TMA can read for igemm_sm90. */
    if (layout->channel_tiles > 1 && packed_taps(packed) > 1 &&
        packed->image.piece * ELEMENT_BYTES == MAX_ALIGNMENT)
        return false;
    layout->tile_channels = (int)smaller_of(tiling->columns, packed->grid.channels);
    layout->stores_flat = packed->grid.is_flat && layout->channel_tiles == 1;
    choose_spread(layout, tiling->columns);
    layout->window = packed_window(packed, tiling->tile_pixels,
                                   placement_of(packed->image.channels, packed->image.is_flat,
                                                layout->spread * packed->stride[ALONG_W]));
    layout->staged = placement_of(layout->tile_channels, layout->stores_flat, layout->spread);
    layout->units = smaller_of(larger_of(target->processors / layout->channel_tiles, 1),
                               divide_up(packed->grid.count, tiling->tile_pixels));
    layout->filter_bytes =
        ELEMENT_BYTES * (packed->mirrored
                             ? layout->steps * STEP * round_up(tiling->columns, panel_width(tiling->columns))
                             : round_up(layout->steps * STEP, 64) * tiling->columns);
    layout->buffer_bytes =
        round_up(larger_of(layout->window.bytes, placement_bytes(layout->staged, tiling->tile_pixels)), 128);
    int64_t sums_bytes =
        tiling->teams * larger_of(WARPGROUP_THREADS, layout->tile_channels) * REDUCTION_BYTES;
    layout->shared_bytes =
        larger_of(layout->filter_bytes + tiling->teams * tiling->stages * layout->buffer_bytes,
                  round_up(sums_bytes, 16)) +
        MBARRIER_BYTES;
    return layout->steps <= MAX_STEPS && layout->shared_bytes <= target->shared_bytes &&
           packed_registers_hold(tiling, working_registers(problem));
}

static layout_t derive(const packed_tiling_t *tiling, const problem_t *problem, const target_t *target) {
    layout_t layout;
    if (!layout_of(tiling, problem, target, &layout))
        abort(); /* only tilings that pass are offered */
    return layout;
}

static double cost(const packed_tiling_t *tiling, const problem_t *problem, const target_t *target) {
    const double filter_bytes_per_us = 50e3, for_each_tile = 120, for_each_piece = 3; /* guesses */
    layout_t layout = derive(tiling, problem, target);

    const pixels_t *image = &layout.packed.image, *grid = &layout.packed.grid;
    double warp_tiles = 4.0 * tiling->m_tiles, products = (double)layout.steps * tiling->m_tiles;
    double loaded = (double)layout.window.bytes,
           stored = (double)tiling->tile_pixels * layout.tile_channels * ELEMENT_BYTES;
    double pieces = (image->is_flat ? 0 : loaded / (64 * image->piece)) +
                    (layout.stores_flat ? 0 : stored / (64 * grid->piece));
    tile_work_t work = {.instructions = 4 * for_each_tile + for_each_piece * pieces +
                                        warp_tiles * (2 * layout.shared_turns +
                                                      tiling->columns / 2.0 * fused_instructions(problem)),
                        .shared_turns = warp_tiles * layout.shared_turns + products * tiling->columns / 4 +
                                        (loaded + stored) / 128,
                        .tensor_clocks = products * tiling->columns / 2,
                        .loaded_bytes = loaded + stored};
    return packed_cost(&layout.packed, tiling, &work, layout.units) +
           (double)layout.filter_bytes / filter_bytes_per_us;
}

/* Offers the first few rings that fit and have `fewest_stages`. Returns the most stages among those, or 0. */
static int offer(int m_tiles, int columns, int fewest_stages, const problem_t *problem,
                 const target_t *target, instance_list_t *list) {
    enum { MOST_RINGS = 3 };
    static const struct {
        int teams, stages;
    } rings[] = {{4, 3}, {4, 2}, {3, 3}, {2, 3}, {3, 2}, {2, 2}, {3, 1}, {2, 1}};
    int first = list->count, most = 0;
    for (size_t i = 0; i < sizeof rings / sizeof *rings && list->count - first < MOST_RINGS; i++) {
        packed_tiling_t tiling = {m_tiles, columns,        m_tiles * M_TILE,
                                  1,       rings[i].teams, .stages = rings[i].stages};
        layout_t layout;
        if (tiling.stages < (most > 0 ? 2 : fewest_stages) || !layout_of(&tiling, problem, target, &layout))
            continue;
        most = (int)larger_of(most, tiling.stages);
        /* An idle stage would take its room from the cache that small copies pass through. */
        tiling.stages = (int)smaller_of(tiling.stages, packed_rounds(&layout.packed, &tiling, layout.units));
        instance_add(list, &packed_sm90_family, &tiling, "%dx%d,teams=%dx%d", tiling.tile_pixels, columns,
                     tiling.teams, tiling.stages);
    }
    return most;
}

/* The channels are divided among more and more blocks, until the filter leaves room for a second stage. A
 * single stage is worth trying only with the first tile that fits. */
static void list(const problem_t *problem, const target_t *target, instance_list_t *list) {
    int64_t channels = problem->tensors[result_slot(problem->op)].lengths[AXIS_C];
    int stages = 0;
    for (int64_t tiles = divide_up(channels, MAX_COLUMNS); stages < 2 && tiles <= MAX_CHANNEL_TILES;
         tiles++) {
        int columns = (int)round_up(divide_up(channels, tiles), 8);
        for (int m_tiles = 1; m_tiles <= 2; m_tiles++)
            stages =
                (int)larger_of(stages, offer(m_tiles, columns, stages > 0 ? 2 : 1, problem, target, list));
    }
}

static bool prefetches(const packed_tiling_t *tiling, const packed_t *packed) {
    const tensor_t *image = &packed->problem->tensors[packed->image.slot];
    return tiling->stages == 1 && is_matrix_product(packed->problem) &&
           packed->image.stride == packed->image.channels && image->alignment == MAX_ALIGNMENT;
}

/* The kernel finds a pixel of a D tensor by its number. */
static epilogue_t flat_epilogue(const problem_t *problem, const recipe_t *recipe) {
    epilogue_t epilogue = epilogue_of(problem, recipe);
    for (int i = 0; i < MAX_D_TENSORS; i++)
        if (problem_has(problem, SLOT_D0 + i))
            epilogue.extras[i].tensor.strides[AXIS_W] = pixel_stride(&problem->tensors[SLOT_D0 + i]);
    return epilogue;
}

static void plan(const packed_tiling_t *tiling, const problem_t *problem, const target_t *target,
                 recipe_t *recipe) {
    layout_t layout = derive(tiling, problem, target);
    const packed_t *packed = &layout.packed;
    const tensor_t *filter = &problem->tensors[SLOT_W];
    epilogue_t epilogue = flat_epilogue(problem, recipe);
    epilogue_reserve_rows(recipe, &epilogue, layout.units);
    launch_t *launch = packed_launch(packed, tiling, &layout.window, layout.shared_bytes, recipe,
                                     "kernels/families/packed_sm90/pixels.hip", "gather_pixels",
                                     placed_tensor(problem, recipe, SLOT_W));
    launch->grid[0] = layout.channel_tiles;
    launch->grid[1] = layout.units;
    launch_define(launch, "CKD_RUN_TAPS", layout.run_taps);
    launch_define(launch, "CKD_LEAD", layout.lead);
    launch_define(launch, "CKD_READS_WORDS", layout.reads_words);
    launch_define(launch, "CKD_SPREAD", layout.spread);
    launch_define(launch, "CKD_TRANSPOSES_FILTER", packed->mirrored);
    launch_define(launch, "CKD_FILTER_PIECE",
                  common_divisor(filter->lengths[AXIS_C], tensor_vector_width(filter, AXIS_C)));
    launch_define(launch, "CKD_FILTER_BYTES", layout.filter_bytes);
    launch_define(launch, "CKD_BUFFER_BYTES", layout.buffer_bytes);
    launch_define(launch, "CKD_PREFETCHES", prefetches(tiling, packed));
    launch_print(launch, "#define CKD_STAGED %d, %d, %d, %d, %d\n", layout.tile_channels, packed->grid.stride,
                 layout.stores_flat ? 0 : packed->grid.piece, layout.staged.pitch, layout.staged.skew);
    print_wgmma_from_registers(launch, tiling->columns, filter->type, packed->mirrored);
    epilogue_plan(launch, &((packed_params_t *)launch->params)->epilogue, &epilogue);
    epilogue_finish_reductions(recipe, &epilogue);
}

const packed_kernel_t packed_pixels = {list, cost, plan};
