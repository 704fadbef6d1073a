/* Plans weights.hip: backward weight. */
#include <stdlib.h>

#include "kernels/common/slices.h"
#include "kernels/families/packed_sm90/shape.h"

enum { MAX_M_TILES = 4, MAX_WARPGROUPS = 6, MAX_SHARERS = 8, ENOUGH_STAGES = 4, ZERO_BYTES = 16 };

/* weights.hip explains the fields. */
typedef struct {
    packed_t packed;
    bool reads_words, realigns;
    int spread, conflicts;
    int64_t row_blocks, column_blocks, units;
    packed_window_t window;
    int64_t panels_bytes, stage_bytes, team_bytes, shared_bytes;
} layout_t;

static int64_t rows_of(const packed_t *packed) {
    return packed_taps(packed) * packed->image.channels;
}

static bool flags_fit(const packed_t *packed) {
    return FIRST_FLAG + packed->taps[ALONG_W] + packed_is_padded(packed, ALONG_H) * packed->taps[ALONG_H] +
               packed_is_padded(packed, ALONG_D) * packed->taps[ALONG_D] <=
           32;
}

static void choose_spread(layout_t *layout) {
    int64_t pitch = layout->packed.stride[ALONG_W] * layout->window.placement.pitch;
    for (int spread = 1; spread <= 16; spread *= 2) {
        int conflicts = bank_conflicts(4, spread * pitch, layout->reads_words ? 8 : 5);
        if (spread == 1 || conflicts < layout->conflicts)
            layout->spread = spread, layout->conflicts = conflicts;
    }
}

static void divide_shared_memory(const packed_tiling_t *tiling, layout_t *layout) {
    int64_t pixel_bytes = tiling->tile_pixels * ELEMENT_BYTES;
    layout->panels_bytes = pixel_bytes * round_up(tiling->columns, panel_width(tiling->columns));
    int64_t gathered = layout->window.bytes + tiling->tile_pixels * (int64_t)sizeof(uint32_t);
    /* Realigning reads up to a step past the last pixel. */
    int64_t flat = pixel_bytes * layout->packed.grid.channels + STEP * ELEMENT_BYTES;
    layout->stage_bytes = layout->realigns ? round_up(flat + gathered, 128)
                                           : round_up(layout->panels_bytes + gathered, SWIZZLE_PERIOD);
    layout->team_bytes = round_up(
        layout->realigns * layout->panels_bytes + tiling->stages * layout->stage_bytes, SWIZZLE_PERIOD);
    int64_t acc_bytes = (int64_t)tiling->team_warpgroups * tiling->m_tiles * M_TILE * tiling->columns *
                        (int64_t)sizeof(float);
    layout->shared_bytes = tiling->teams * larger_of(layout->team_bytes, tiling->teams > 1 ? acc_bytes : 0) +
                           ZERO_BYTES + MBARRIER_BYTES;
}

static bool layout_of(const packed_tiling_t *tiling, const packed_t *packed, layout_t *layout) {
    const pixels_t *image = &packed->image;
    *layout = (layout_t){.packed = *packed, .reads_words = image->channels % 2 == 0};
    int pitch = image->channels * ELEMENT_BYTES;
    layout->window = packed_window(packed, tiling->tile_pixels,
                                   (placement_t){image->is_flat ? pitch : (int)round_up(pitch, 16) | 16, 0});
    choose_spread(layout);
    layout->row_blocks = divide_up(rows_of(packed), tiling->team_warpgroups * tiling->m_tiles * M_TILE);
    layout->column_blocks = divide_up(packed->grid.channels, tiling->columns);
    int64_t sharers = layout->row_blocks * layout->column_blocks;
    layout->units = smaller_of(larger_of(packed->target->processors / sharers, 1),
                               divide_up(packed->grid.count, tiling->tile_pixels * tiling->teams));
    /* Copies of 8 bytes are faster than that, and those of 4 as fast. */
    layout->realigns = packed->grid.is_flat && packed->grid.piece <= 2 && layout->column_blocks == 1;
    divide_shared_memory(tiling, layout);
    return sharers <= MAX_SHARERS && layout->shared_bytes <= packed->target->shared_bytes &&

           packed_registers_hold(tiling, 48 + tiling->m_tiles * (layout->reads_words ? 8 : 12));
}

static bool init(packed_t *packed, const problem_t *problem, const target_t *target, bool swapped) {
    return !problem->split_k && (!swapped || is_matrix_product(problem)) &&
           packed_init(packed, problem, target, swapped) && flags_fit(packed);
}

static double cost_of(const packed_tiling_t *tiling, const layout_t *layout) {
    const double for_each_tile = 80, for_each_piece = 5, waiting_for_elements = 3; /* guesses */
    const packed_t *packed = &layout->packed;
    const pixels_t *image = &packed->image, *grid = &packed->grid;
    double products = (double)tiling->team_warpgroups * tiling->m_tiles * tiling->tile_pixels / STEP;
    double loads = 4 * products * (layout->reads_words ? 4 : 8), window = (double)layout->window.bytes;
    double other = (double)tiling->tile_pixels * tiling->columns * ELEMENT_BYTES;
    double pieces = (image->is_flat ? 0 : window / (64 * image->piece)) +
                    other / (layout->realigns   ? 256
                             : grid->piece == 1 ? 64 / waiting_for_elements
                                                : 64 * grid->piece);
    tile_work_t work = {.instructions =
                            4 * tiling->team_warpgroups * for_each_tile + for_each_piece * pieces + 4 * loads,
                        .shared_turns = loads * layout->conflicts + products * (4 + tiling->columns / 4.0) +
                                        (window + other * (layout->realigns ? 4 : 1)) / 128,
                        .tensor_clocks = products * tiling->columns / 2,
                        .loaded_bytes = window + other};
    return packed_cost(packed, tiling, &work, layout->units) +
           slices_cost(packed->problem, packed->target, (int)layout->units);
}

static layout_t derive(const packed_tiling_t *tiling, const problem_t *problem, const target_t *target) {
    packed_t packed;
    layout_t layout;
    if (!init(&packed, problem, target, tiling->swapped) || !layout_of(tiling, &packed, &layout))
        abort(); /* only tilings that pass both are offered */
    return layout;
}

static double cost(const packed_tiling_t *tiling, const problem_t *problem, const target_t *target) {
    layout_t layout = derive(tiling, problem, target);
    return cost_of(tiling, &layout);
}

/* Offers the cheapest number of teams, with as many stages as fit. Returns that number, or 0. */
static int offer(packed_tiling_t tiling, const packed_t *packed, instance_list_t *list) {
    packed_tiling_t best = {0};
    double least = 0;
    for (tiling.teams = 1; tiling.teams * tiling.team_warpgroups <= MAX_WARPGROUPS; tiling.teams++) {
        layout_t layout;
        for (tiling.stages = ENOUGH_STAGES; tiling.stages >= 2; tiling.stages--)
            if (layout_of(&tiling, packed, &layout) &&
                tiling.stages <= packed_rounds(packed, &tiling, layout.units) + 1)
                break;
        if (tiling.stages >= 2 && (best.teams == 0 || cost_of(&tiling, &layout) < least))
            best = tiling, least = cost_of(&tiling, &layout);
    }
    if (best.teams > 0)
        instance_add(list, &packed_sm90_family, &best, "%dx%dx%d,warpgroups=%d,teams=%dx%d%s",
                     best.team_warpgroups * best.m_tiles * M_TILE, best.columns, best.tile_pixels,
                     best.team_warpgroups, best.teams, best.stages, best.swapped ? ",swapped" : "");
    return best.teams;
}

/* Offers tilings with these columns that cover the rows in `row_blocks`. A team's warpgroups wait for one
 * another, so the smallest team that keeps two warpgroups busy is the last. */
static void offer_shapes(const packed_t *packed, int columns, int64_t row_blocks, instance_list_t *list) {
    int64_t m_tiles = divide_up(rows_of(packed), row_blocks * M_TILE), busy = 0;
    packed_tiling_t tiling = {.columns = columns, .swapped = packed->mirrored};
    for (int warpgroups = 1; busy < 2 && warpgroups <= smaller_of(m_tiles, MAX_WARPGROUPS); warpgroups++) {
        tiling.team_warpgroups = warpgroups;
        tiling.m_tiles = (int)divide_up(m_tiles, warpgroups);
        for (tiling.tile_pixels = 64; tiling.m_tiles <= MAX_M_TILES && tiling.tile_pixels <= 128;
             tiling.tile_pixels *= 2)
            busy = larger_of(busy, warpgroups * offer(tiling, packed, list));
    }
}

static void list(const problem_t *problem, const target_t *target, instance_list_t *list) {
    const tensor_t *filter = &problem->tensors[SLOT_DW];
    for (int swapped = 0; swapped <= (filter->lengths[AXIS_N] != filter->lengths[AXIS_C]); swapped++) {
        packed_t packed;
        if (!init(&packed, problem, target, swapped))
            continue;
        /* From the fewest blocks that hold the gradient to twice as many, which make half the slices. */
        int first = list->count;
        for (int sharers = 1, most = MAX_SHARERS; sharers <= most; sharers++) {
            for (int across = 1; across <= sharers; across++) {
                int columns = (int)round_up(divide_up(packed.grid.channels, across), 8);
                if (sharers % across == 0 && columns <= MAX_COLUMNS && (across == 1 || columns >= 48))
                    offer_shapes(&packed, columns, sharers / across, list);
            }
            if (list->count > first)
                most = (int)smaller_of(most, 2 * sharers);
        }
    }
}

static void plan(const packed_tiling_t *tiling, const problem_t *problem, const target_t *target,
                 recipe_t *recipe) {
    layout_t layout = derive(tiling, problem, target);
    const packed_t *packed = &layout.packed;
    slices_t slices = slices_reserve(recipe, problem, (int)layout.units);
    launch_t *launch =
        packed_launch(packed, tiling, &layout.window, layout.shared_bytes, recipe,
                      "kernels/families/packed_sm90/weights.hip", "gather_weights", slices.first);
    launch->grid[0] = layout.row_blocks * layout.column_blocks;
    launch->grid[1] = layout.units;
    ((packed_params_t *)launch->params)->slice_stride = slices.stride;
    launch_define(launch, "CKD_SPREAD", layout.spread);
    launch_define(launch, "CKD_REALIGNS", layout.realigns);
    launch_define(launch, "CKD_GRID_PIECE", packed->grid.piece);
    launch_define(launch, "CKD_STAGE_BYTES", layout.stage_bytes);
    launch_define(launch, "CKD_TEAM_BYTES", layout.team_bytes);
    launch_define(launch, "CKD_ZERO_OFFSET", layout.shared_bytes - MBARRIER_BYTES - ZERO_BYTES);
    print_wgmma_from_registers(launch, tiling->columns, problem->tensors[SLOT_X].type, true);
    slices_finish(recipe, problem, target, &slices);
}

const packed_kernel_t packed_weights = {list, cost, plan};
