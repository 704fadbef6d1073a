/* Pointwise layers of 16 bits on Hopper, forward and backward data, in either layout as it lies. */
#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/common/epilogue.h"
#include "kernels/common/expr_print.h"
#include "kernels/families/pointwise_sm90/x_expr.h"
#include "kernels/families/sm90/hopper.h"
#include "kernels/family.h"

enum { MAX_TILINGS = 256, MAX_SIDE = 256 };

/* An instance's choices. */
typedef struct {
    int warpgroups, m_tiles, columns;
    int sharers; /* blocks on one multiprocessor */
    int rounds;  /* a block's tiles; 0 for an even share of all */
    int prefetches, drops;
    int is_flipped; /* channels-last, with channels as the rows */
} tiling_t;

_Static_assert(sizeof(tiling_t) == sizeof(int[INSTANCE_CHOICES]), "a tiling is an instance's choices");

/* What does not depend on the tile. */
typedef struct {
    const problem_t *problem;
    const target_t *target;
    slot_t image_slot;
    const tensor_t *image, *filter, *result;
    bool has_planes, transposes_filter;
    int64_t channels, depth, plane_pixels, planes; /* channels-last pixels are one plane */
    int row_bytes, channel_extra_bytes;
    slot_t residual; /* a D tensor that differs from pixel to pixel; or SLOT_COUNT */
} product_t;

/* What follows from it. */
typedef struct {
    int tile_pixels, tile_channels, image_bytes, filter_bytes, stages;
    int64_t channel_tiles, plane_tiles, pixel_tiles, depth_steps, units, rounds;
    bool is_resident;
    int filter_offset, image_offset, x_offset, extras_offset;
} layout_t;

static bool is_matrix(const tensor_t *tensor) {
    return has_aligned_rows(tensor, AXIS_C) && pixel_stride(tensor) >= 0 &&
           plane_pixels(tensor) * tensor->lengths[AXIS_N] <= INT_MAX / 2;
}

static bool has_residual(const product_t *product) {
    return product->residual != SLOT_COUNT;
}

static bool count_extras(product_t *product) {
    product->residual = SLOT_COUNT;
    for (slot_t slot = SLOT_D0; slot <= SLOT_D7; slot++) {
        const tensor_t *extra = &product->problem->tensors[slot];
        if (!tensor_is_per_channel(extra)) {
            if (has_residual(product) || dtype_size(extra->type) != 2 ||
                !(product->has_planes ? has_planes(extra) : is_matrix(extra)))
                return false;
            product->residual = slot;
        }
        /* Twice its size is room enough for any padding. */
        if (problem_has(product->problem, slot))
            product->channel_extra_bytes += 2 * dtype_size(extra->type);
    }
    return true;
}

static bool product_of(const problem_t *problem, const target_t *target, product_t *product) {
    bool forward = problem->op == OP_FWD;
    if (!target_is_hopper(target) || !(forward || problem->op == OP_BWD_DATA) ||
        !is_matrix_product(problem) || problem_has(problem, SLOT_AMAX))
        return false;
    slot_t image_slot = forward ? SLOT_X : SLOT_DY;
    const tensor_t *image = &problem->tensors[image_slot],
                   *result = &problem->tensors[result_slot(problem->op)];
    bool planes = !is_matrix(image);
    *product = (product_t){.problem = problem,
                           .target = target,
                           .image_slot = image_slot,
                           .image = image,
                           .filter = &problem->tensors[SLOT_W],
                           .result = result,
                           .has_planes = planes,
                           .transposes_filter = !forward,
                           .channels = result->lengths[AXIS_C],
                           .depth = image->lengths[AXIS_C],
                           .plane_pixels = plane_pixels(image) * (planes ? 1 : image->lengths[AXIS_N]),
                           .planes = planes ? image->lengths[AXIS_N] : 1};
    product->row_bytes = product->depth <= 16 ? 32 : product->depth <= 32 ? 64 : 128;
    /* TMA writes whole pieces of 16 bytes. */
    bool is_readable = planes ? has_planes(image) && has_planes(result) && product->plane_pixels % 8 == 0
                              : is_matrix(result) && product->channels % 8 == 0;
    if (epilogue_has_sums(problem) && (planes || problem->reduced.count > 0))
        return false;
    if (problem->x_expr.count > 0 && (planes || !x_expr_suits(problem)))
        return false;
    return dtype_size(image->type) == 2 && dtype_size(result->type) == 2 && is_readable &&
           has_aligned_rows(product->filter, AXIS_C) && count_extras(product);
}

static int tile_rows(const tiling_t *tiling) {
    return 64 * tiling->warpgroups * tiling->m_tiles;
}

static bool rows_are_channels(const product_t *product, const tiling_t *tiling) {
    return product->has_planes || tiling->is_flipped;
}

static int thread_count(const tiling_t *tiling) {
    return tiling->warpgroups * WARPGROUP_THREADS + 32;
}

/* Whether the registers hold so many blocks. A quarter of them serves each warp. */
static bool registers_hold(const product_t *product, const tiling_t *tiling, int blocks) {
    const problem_t *problem = product->problem;
    int working = (problem->epilogue.count ? 40 : 32) + (has_residual(product) ? 8 : 0);
    int registers = tiling->m_tiles * tiling->columns / 2 +
                    (int)larger_of(working, x_expr_registers(problem)) +
                    (epilogue_has_sums(problem) ? 24 + tiling->columns / (problem->centred ? 8 : 16) : 0);
    return divide_up((int64_t)blocks * thread_count(tiling), WARPGROUP_THREADS) * round_up(registers, 8) <=
           512;
}

/* All but one of them wait for residuals. */
static int warp_boxes(const product_t *product, const tiling_t *tiling) {
    return !has_residual(product) ? 2 : tiling->m_tiles * tiling->columns > 2 * PANEL_WIDTH ? 4 : 3;
}

/* 0 unless the filter is transposed. Narrow panels waste less of a stage. */
static int filter_panel_width(const product_t *product, const layout_t *layout) {
    bool is_narrow = (layout->tile_channels - 1) % PANEL_WIDTH < PANEL_WIDTH / 2;
    return !product->transposes_filter ? 0 : is_narrow ? PANEL_WIDTH / 2 : PANEL_WIDTH;
}

static int operand_bytes(const product_t *product, int lines, int panel_width) {
    return (int)round_up(round_up(lines, larger_of(panel_width, 1)) * product->row_bytes, SWIZZLE_PERIOD);
}

static bool divide_work(const product_t *product, const tiling_t *tiling, layout_t *layout) {
    layout->channel_tiles = divide_up(product->channels, layout->tile_channels);
    layout->plane_tiles = divide_up(product->plane_pixels, layout->tile_pixels);
    layout->pixel_tiles = layout->plane_tiles * product->planes;
    layout->depth_steps = divide_up(2 * product->depth, product->row_bytes);
    int64_t seats = (int64_t)product->target->processors * tiling->sharers;
    layout->units = tiling->rounds
                        ? divide_up(layout->pixel_tiles, tiling->rounds)
                        : smaller_of(larger_of(seats / layout->channel_tiles, 1), layout->pixel_tiles);
    layout->rounds = divide_up(layout->pixel_tiles, layout->units);
    int64_t blocks = layout->units * layout->channel_tiles;
    /* Brief blocks would each have a row of sums. */
    if (blocks > 1 << 20 || (tiling->rounds && epilogue_has_sums(product->problem)))
        return false;
    return tiling->rounds ? blocks > 3 * seats : blocks > seats - product->target->processors;
}

static bool layout_of(const product_t *product, const tiling_t *tiling, layout_t *layout) {
    enum { ENOUGH_STAGES = 8, LEAST_STAGES = 3 };
    *layout =
        (layout_t){.tile_pixels = rows_are_channels(product, tiling) ? tiling->columns : tile_rows(tiling),
                   .tile_channels = rows_are_channels(product, tiling) ? tile_rows(tiling) : tiling->columns};
    if (!divide_work(product, tiling, layout) || !registers_hold(product, tiling, tiling->sharers))
        return false;
    layout->image_bytes = operand_bytes(product, layout->tile_pixels, product->has_planes ? PANEL_WIDTH : 0);
    layout->filter_bytes = operand_bytes(product, layout->tile_channels, filter_panel_width(product, layout));
    layout->filter_offset = BOXES_OFFSET + tiling->warpgroups * 4 * warp_boxes(product, tiling) * BOX_BYTES;
    int64_t room = (product->target->shared_bytes + RESERVED_SHARED_BYTES) / tiling->sharers -
                   RESERVED_SHARED_BYTES - layout->filter_offset -
                   layout->tile_channels * product->channel_extra_bytes;
    int x_bytes = x_expr_stage_bytes(product->problem, layout->tile_pixels, product->row_bytes / 2);
    int64_t steps = layout->rounds * layout->depth_steps, least = smaller_of(steps, LEAST_STAGES);
    int64_t beside_filter =
        (room - layout->depth_steps * layout->filter_bytes) / (layout->image_bytes + x_bytes);
    layout->is_resident = layout->rounds > 1 && beside_filter >= least;
    int64_t stages =
        layout->is_resident ? beside_filter : room / (layout->image_bytes + x_bytes + layout->filter_bytes);
    layout->stages =
        (int)smaller_of(stages, smaller_of(steps, layout->image_bytes > 8192 ? ENOUGH_STAGES : MAX_STAGES));
    layout->image_offset =
        layout->filter_offset +
        layout->filter_bytes * (int)(layout->is_resident ? layout->depth_steps : layout->stages);
    layout->x_offset = layout->image_offset + layout->stages * layout->image_bytes;
    layout->extras_offset = layout->x_offset + layout->stages * x_bytes;
    return stages >= least && (tiling->rounds == 0 || layout->is_resident);
}

/* No measurement of these numbers is on record: take them for guesses. */
static double cost_of(const product_t *product, const tiling_t *tiling, const layout_t *layout) {
    const double launch_us = 2, loaded_per_clock = 56, store_overhead = 200, rewriting_overhead = 150,
                 exposed = 0.15;
    const target_t *target = product->target;
    double waves = ceil((double)(layout->units * layout->channel_tiles) / target->processors);
    double tiles = waves * (double)layout->rounds, steps = (double)layout->depth_steps;
    double products =
        tiling->warpgroups * tiling->m_tiles * product->row_bytes / 32.0 * wgmma_clocks(tiling->columns);
    if (product->problem->x_expr.count > 0) /* a clock for each of a scheduler's instructions */
        products = fmax(products, rewriting_overhead / tiling->sharers +
                                      layout->image_bytes / 2.0 *
                                          (2 + expr_instructions(&product->problem->x_expr)) / 128);
    double loaded =
        layout->image_bytes + layout->filter_bytes / (layout->is_resident ? (double)layout->rounds : 1);
    double storing = store_overhead + (2 + tiling->warpgroups * fused_instructions(product->problem) / 2.0) *
                                          tiling->m_tiles * tiling->columns;
    double compute = tiles * (steps * fmax(products, loaded / loaded_per_clock) + storing / tiling->sharers) /
                     target->clocks_per_us;
    double memory = (double)(tensor_extent(product->image) + tensor_extent(product->filter) +
                             (1 + has_residual(product)) * tensor_extent(product->result)) /
                    target->bytes_per_us;
    return launch_us + overlapped(compute, memory, exposed);
}

typedef struct {
    tiling_t tiling;
    double cost;
} offer_t;

typedef struct {
    offer_t items[MAX_TILINGS];
    int count;
} offers_t;

/* A tile that ends inside a panel must end where the next one starts, or where the channels do. */
static bool suits_columns(const product_t *product, int columns) {
    if (product->has_planes)
        return columns % PANEL_WIDTH == 0 && columns < product->plane_pixels + PANEL_WIDTH;
    int64_t all = round_up(product->channels, 16);
    return columns == all || (columns < all && columns >= 48 &&
                              (columns % PANEL_WIDTH == 0 || product->channels % columns == 0));
}

static void offer(const product_t *product, const tiling_t *tiling, offers_t *offers) {
    layout_t layout;
    if (layout_of(product, tiling, &layout))
        offers->items[offers->count++] = (offer_t){*tiling, cost_of(product, tiling, &layout)};
}

static void offer_tilings(const product_t *product, tiling_t tiling, offers_t *offers) {
    if (product->has_planes && tile_rows(&tiling) >= product->channels + 64)
        return;
    for (tiling.columns = 16; tiling.m_tiles * tiling.columns <= MAX_SIDE; tiling.columns += 16) {
        for (int schedule = 0; schedule < 4 && suits_columns(product, tiling.columns); schedule++) {
            tiling.sharers = 1 + schedule % 2, tiling.rounds = schedule / 2 * 2;
            offer(product, &tiling, offers);
        }
    }
}

static bool can_flip(const product_t *product) {
    return !product->has_planes && !has_residual(product) && !epilogue_has_sums(product->problem) &&
           product->problem->x_expr.count == 0;
}

/* Their columns are the fewest with which a few rounds take all the pixels. */
static void offer_flipped(const product_t *product, tiling_t tiling, offers_t *offers) {
    enum { MOST_ROUNDS = 3 };
    if (!can_flip(product) || tile_rows(&tiling) >= product->channels + 64)
        return;
    tiling.is_flipped = true, tiling.sharers = 1;
    int64_t units = product->target->processors / divide_up(product->channels, tile_rows(&tiling));
    for (int rounds = 1; rounds <= MOST_ROUNDS && units > 0; rounds++) {
        int64_t columns = round_up(divide_up(product->plane_pixels, rounds * units), 16);
        if (tiling.m_tiles * columns > MAX_SIDE || columns == tiling.columns)
            continue;
        tiling.columns = (int)columns;
        offer(product, &tiling, offers);
    }
}

static void add_instance(instance_list_t *list, const product_t *product, const tiling_t *tiling) {
    instance_add(list, &pointwise_sm90_family, tiling, "%dx%dx%d%s%s%s%s%s%s", tile_rows(tiling),
                 tiling->columns, product->row_bytes / 2, product->problem->x_expr.count > 0 ? ",fused" : "",
                 tiling->is_flipped ? ",flipped" : "", tiling->sharers > 1 ? ",paired" : "",
                 tiling->rounds ? ",brief" : "", tiling->prefetches ? ",early" : "",
                 tiling->drops ? ",drop" : "");
}

static void add_cheapest(instance_list_t *instances, const product_t *product, offers_t *offers, int most) {
    for (int chosen = 0; chosen < most && offers->count > 0; chosen++) {
        offer_t *best = offers->items;
        for (int i = 1; i < offers->count; i++)
            best = offers->items[i].cost < best->cost ? &offers->items[i] : best;
        tiling_t tiling = best->tiling;
        *best = offers->items[--offers->count];
        for (int hints = 0; hints < 4; hints++) {
            tiling.prefetches = hints % 2, tiling.drops = hints / 2;
            add_instance(instances, product, &tiling);
        }
    }
}

/* The model cannot rank one kind of tile against another, so each has its share. Over 68 layers on an H200,
 * these came within 0.2% of the best of fifteen. */
static void list(const problem_t *problem, const target_t *target, instance_list_t *instances) {
    static const tiling_t shapes[] = {{.warpgroups = 1, .m_tiles = 1},
                                      {.warpgroups = 2, .m_tiles = 1},
                                      {.warpgroups = 3, .m_tiles = 1},
                                      {.warpgroups = 2, .m_tiles = 2}};
    product_t product;
    if (!product_of(problem, target, &product))
        return;
    offers_t usual = {0}, of_three = {0}, flipped = {0};
    for (size_t i = 0; i < sizeof shapes / sizeof *shapes; i++) {
        offer_tilings(&product, shapes[i], shapes[i].warpgroups == 3 ? &of_three : &usual);
        offer_flipped(&product, shapes[i], &flipped);
    }
    add_cheapest(instances, &product, &usual, flipped.count > 0 ? 6 : 7);
    add_cheapest(instances, &product, &of_three, 1);
    add_cheapest(instances, &product, &flipped, 2);
}

static tiling_t derive(const instance_t *instance, const problem_t *problem, const target_t *target,
                       product_t *product, layout_t *layout) {
    tiling_t tiling;
    memcpy(&tiling, instance->choices, sizeof tiling);
    if (!product_of(problem, target, product) || !layout_of(product, &tiling, layout))
        abort(); /* only tilings that pass both are offered */
    return tiling;
}

static double cost(const instance_t *instance, const problem_t *problem, const target_t *target) {
    product_t product;
    layout_t layout;
    tiling_t tiling = derive(instance, problem, target, &product, &layout);
    return cost_of(&product, &tiling, &layout);
}

static tensor_map_t image_map(const product_t *product, const layout_t *layout) {
    if (product->has_planes)
        return planes_map(product->image, product->row_bytes / 2);
    tensor_map_t map = start_map(product->image, product->depth, product->row_bytes);
    add_dimension(&map, product->plane_pixels, pixel_stride(product->image), layout->tile_pixels);
    add_dimension(&map, 1, 0, 1);
    return map;
}

static tensor_map_t filter_map(const product_t *product, const layout_t *layout) {
    const tensor_t *filter = product->filter;
    bool transposed = product->transposes_filter;
    tensor_map_t map = start_map(filter, filter->lengths[AXIS_C],
                                 transposed ? 2 * filter_panel_width(product, layout) : product->row_bytes);
    add_dimension(&map, filter->lengths[AXIS_N], filter->strides[AXIS_N],
                  transposed ? product->row_bytes / 2 : layout->tile_channels);
    add_dimension(&map, 1, 0, 1);
    return map;
}

static tensor_map_t result_map(const product_t *product, const layout_t *layout, const tensor_t *tensor) {
    if (product->has_planes)
        return planes_map(tensor, WARP_ROWS);
    int64_t width = layout->tile_channels % PANEL_WIDTH == 0
                        ? product->channels
                        : smaller_of(layout->tile_channels, product->channels);
    tensor_map_t map = start_map(tensor, width, PANEL_ROW_BYTES);
    add_dimension(&map, product->channels / width, width, 1);
    add_dimension(&map, product->plane_pixels, pixel_stride(tensor), WARP_ROWS);
    return map;
}

static void fill_params(pointwise_params_t *params, const product_t *product, const tiling_t *tiling,
                        const layout_t *layout) {
    params->channel_tiles = make_divisor(layout->channel_tiles);
    params->plane_tiles = make_divisor(layout->plane_tiles);
    params->stages = make_divisor(layout->stages);
    params->pixel_tiles = (int)layout->pixel_tiles;
    params->rounds = (int)layout->rounds;
    params->unit_step = tiling->rounds ? params->rounds : 1;
    params->round_step = tiling->rounds ? 1 : (int)layout->units;
    params->depth_steps = (int)layout->depth_steps;
    params->channels = (int)product->channels;
    params->pixels = (int)product->plane_pixels;
    params->is_resident = layout->is_resident;
    params->filter_offset = layout->filter_offset;
    params->image_offset = layout->image_offset;
    params->extras_offset = layout->extras_offset;
    params->policy = cache_policy(tiling->drops);
}

/* Prefetching a large filter holds up the first stage, unless the filter is most of what is loaded anyway. */
static bool always_prefetches_filter(const product_t *product) {
    enum { SMALL_FILTER_BYTES = 768 << 10 };
    return tensor_extent(product->filter) <= SMALL_FILTER_BYTES ||
           tensor_extent(product->filter) > tensor_extent(product->image);
}

static void plan(const instance_t *instance, const problem_t *problem, const target_t *target,
                 recipe_t *recipe) {
    product_t product;
    layout_t layout;
    tiling_t tiling = derive(instance, problem, target, &product, &layout);
    launch_t *launch = hopper_launch(recipe, "kernels/families/pointwise_sm90/pointwise.hip",
                                     "multiply_pointwise", sizeof(pointwise_params_t));
    launch->threads = thread_count(&tiling);
    launch->grid[0] = layout.units * layout.channel_tiles;
    launch->shared_bytes = layout.extras_offset + layout.tile_channels * product.channel_extra_bytes;
    launch_define(launch, "CKD_WARPGROUPS", tiling.warpgroups);
    launch_define(launch, "CKD_M_TILES", tiling.m_tiles);
    launch_define(launch, "CKD_COLUMNS", tiling.columns);
    launch_define(launch, "CKD_ROW_BYTES", product.row_bytes);
    launch_define(launch, "CKD_HAS_PLANES", product.has_planes);
    launch_define(launch, "CKD_IS_FLIPPED", tiling.is_flipped);
    launch_define(launch, "CKD_FILTER_PANEL_WIDTH", filter_panel_width(&product, &layout));
    launch_define(launch, "CKD_RESIDENT_BLOCKS", 1 + registers_hold(&product, &tiling, 2));
    launch_define(launch, "CKD_WARP_BOXES", warp_boxes(&product, &tiling));
    print_wgmma(launch, tiling.columns, product.image->type, product.image->type,
                rows_are_channels(&product, &tiling) && product.transposes_filter,
                product.has_planes || (!tiling.is_flipped && product.transposes_filter));

    pointwise_params_t *params = launch->params;
    fill_params(params, &product, &tiling, &layout);
    epilogue_t epilogue = epilogue_of(problem, recipe);
    epilogue_reserve_rows(recipe, &epilogue, layout.units);
    epilogue_plan(launch, &params->epilogue, &epilogue);
    place_t image = recipe->places[product.image_slot], filter = recipe->places[SLOT_W];
    tensor_map_t map = image_map(&product, &layout);
    launch_bind_map(launch, &params->image, image, &map);
    map = filter_map(&product, &layout);
    launch_bind_map(launch, &params->filter, filter, &map);
    map = result_map(&product, &layout, product.result);
    launch_bind_map(launch, &params->result, epilogue.result.place, &map);
    if (has_residual(&product)) {
        map = result_map(&product, &layout, &problem->tensors[product.residual]);
        launch_bind_map(launch, &params->residual, recipe->places[product.residual], &map);
    }
    x_expr_plan(launch, problem, recipe, layout.tile_pixels, product.row_bytes / 2, layout.x_offset);
    if (tiling.prefetches || always_prefetches_filter(&product))
        bind_head(launch, &params->heads[0], filter, product.filter);
    if (tiling.prefetches)
        bind_head(launch, &params->heads[1], image, product.image);
    epilogue_finish_reductions(recipe, &epilogue);
}

const family_t pointwise_sm90_family = {
    .name = "pointwise_sm90", .handles = HANDLES_X_EXPR, .list = list, .cost = cost, .plan = plan};
