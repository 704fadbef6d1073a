/* The igemm family: every tile is priced with each way of splitting its sum, and the cheapest are offered. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/common/repack.h"
#include "kernels/common/slices.h"
#include "kernels/families/igemm/plan.h"

enum {
    FMA = 1 << UNIT_FMA,
    MMA = 1 << UNIT_MMA_SYNC,
    MFMA = 1 << UNIT_MFMA,
    WMMA = 1 << UNIT_WMMA,
    ANY = FMA | MMA | MFMA | WMMA,
    MAX_CLUSTER = 8,
    SPARE_WORKSPACE = 31 << 20, /* of the 32 MB promised; the rest covers alignment */
};

typedef struct {
    int16_t rows, columns, depth_bytes;
    int16_t waves_down, waves_across, waves_deep;
    int16_t stages; /* where copies run in the background; two otherwise */
    int units;
} tile_t;

static const tile_t tiles[] = {
    {256, 128, 64, 4, 2, 1, 4, MMA},
    {128, 128, 128, 2, 2, 1, 3, MFMA | MMA},
    {128, 128, 64, 2, 2, 1, 2, MFMA},
    {128, 128, 64, 4, 2, 1, 3, WMMA | FMA},
    {256, 64, 64, 4, 1, 1, 4, MFMA | MMA},
    {128, 64, 64, 2, 2, 1, 4, ANY},
    {64, 128, 64, 2, 2, 1, 4, ANY},
    {64, 64, 128, 2, 2, 1, 3, MFMA | MMA | WMMA},
    {64, 64, 64, 2, 2, 1, 4, ANY},
    {128, 32, 64, 4, 1, 1, 4, ANY},
    {32, 128, 64, 1, 4, 1, 4, ANY},
    {64, 32, 64, 2, 2, 1, 4, ANY},
    {32, 64, 64, 2, 2, 1, 4, ANY},
    {32, 32, 64, 2, 2, 1, 4, ANY}, /* fits the registers of any problem */
    {64, 16, 64, 4, 1, 1, 4, ANY},
    {16, 64, 64, 1, 4, 1, 4, ANY},
    {16, 16, 128, 1, 1, 2, 4, ANY},
    /* For narrow layers, which memory bounds: one tile spans the channels, so each pixel is read once. */
    {128, 16, 64, 4, 1, 1, 4, MMA},
    {128, 48, 64, 4, 1, 1, 4, MMA},
    {64, 96, 64, 4, 1, 1, 4, MMA},
    {64, 160, 64, 4, 1, 1, 4, MMA},
    {96, 32, 128, 2, 1, 2, 4, MMA},
    {32, 96, 128, 1, 2, 2, 4, MMA},
    {160, 32, 128, 2, 2, 1, 4, MMA},
    {32, 160, 128, 2, 2, 1, 4, MMA},
    /* For results too small to occupy the device: the waves share the sum. */
    {32, 64, 128, 1, 2, 2, 8, MMA},
    {64, 32, 256, 2, 1, 4, 4, MMA},
    {32, 64, 256, 1, 2, 4, 4, MMA},
    {64, 32, 128, 2, 1, 2, 8, MMA},
    {32, 32, 256, 1, 1, 4, 6, MMA | MFMA | WMMA},
    {16, 32, 256, 1, 1, 4, 6, MMA},
    {32, 16, 256, 1, 1, 4, 6, MMA},
};

/* For the woven loop. A few large blocks fill the device only if their number suits it, so each tile takes
 * whichever height is cheapest, down to half of this one. */
static const tile_t woven_tiles[] = {
    {256, 128, 128, 2, 2, 1, 3, MFMA}, {208, 128, 128, 1, 4, 1, 3, MFMA}, {128, 256, 128, 1, 4, 1, 3, MFMA},
    {64, 192, 128, 1, 4, 1, 3, MFMA},  {256, 64, 128, 4, 1, 1, 3, MFMA},  {128, 128, 128, 2, 2, 1, 3, MFMA},
    {128, 128, 64, 4, 2, 1, 1, WMMA},  {160, 128, 64, 2, 4, 1, 1, WMMA},  {128, 64, 64, 2, 2, 1, 1, WMMA},
    {64, 128, 64, 2, 2, 1, 1, WMMA},
};

enum {
    TILE_COUNT = sizeof tiles / sizeof *tiles,
    WOVEN_TILE_COUNT = sizeof woven_tiles / sizeof *woven_tiles
};

/* The cost model. A processor's units each have a rate, and the busiest sets the pace, unless too few blocks
 * are resident to cover the latency of memory. All of its numbers are guesses, made before any timing. */
static const double launch_us = 1.5, exposed = 0.25, l2_bytes_per_clock = 40, cluster_bytes_per_clock = 20;
static const double load_latency = 800, block_latency = 1200, step_latency = 300, cluster_latency = 400;
static const double load_instructions = 10, step_instructions = 40, epilogue_instructions = 200;
static const double woven_load_instructions = 6, woven_exposed = 0.1;
static const double exchange_latency = 200, clocks_per_result = 0.08, fma_flops_per_lane = 1.2;
static const double mma_sync_share_on_hopper = 0.7, usable_in_fours = 0.92, usable_in_eights = 0.85;

static double exposed_share(const igemm_config_t *config) {
    return config->woven ? woven_exposed : exposed;
}

static double flops_per_clock(const gemm_t *gemm, const target_t *target) {
    double f16_rate = target->flops_per_us / target->processors / target->clocks_per_us;
    if (gemm->unit == UNIT_FMA)
        return fmin(f16_rate, fma_flops_per_lane * target->lanes_per_clock);
    if (gemm->stored_size == 4 && gemm->unit == UNIT_MFMA)
        return f16_rate / 8;
    return f16_rate * 2 / gemm->stored_size * (target_is_hopper(target) ? mma_sync_share_on_hopper : 1);
}

static int resident_blocks(const igemm_config_t *config, const gemm_t *gemm, const target_t *target) {
    int threads = igemm_threads(config, target);
    int registers = 64 + config->rows * config->columns * config->waves_deep / threads * 5 / 4;
    int by_registers = (target->vendor == VENDOR_AMD ? 1 << 17 : 1 << 16) / (registers * threads);
    int by_shared = target->shared_bytes / igemm_shared_bytes(config, gemm, target);
    return (int)larger_of(smaller_of(by_registers, by_shared), 1);
}

static double step_clocks(const igemm_config_t *config, const gemm_t *gemm, const target_t *target) {
    double rows = config->rows, columns = config->columns, depth = config->depth;
    double loaded = (rows + columns) * depth * gemm->stored_size;
    double fragments =
        (rows * config->waves_across + columns * config->waves_down) * depth * gemm->stored_size;
    double loads = (rows / gemm->widths[OPERAND_A] + columns / gemm->widths[OPERAND_B]) * depth;
    double instructions = config->woven
                              ? woven_load_instructions * loads
                              : load_instructions * loads + step_instructions * igemm_threads(config, target);
    double arithmetic = 2 * rows * columns * depth / flops_per_clock(gemm, target);
    double moving = fmax((loaded + fragments) / target->shared_bytes_per_clock, loaded / l2_bytes_per_clock);
    return overlapped(arithmetic, overlapped(moving, instructions / target->lanes_per_clock, exposed),
                      exposed_share(config));
}

static double epilogue_clocks(const igemm_config_t *config, const target_t *target) {
    double accumulators = config->rows * config->columns;
    double exchange = config->cluster > 1 ? exchange_latency + accumulators * 4 / cluster_bytes_per_clock : 0;
    return exchange +
           accumulators * (8 * config->waves_deep / target->shared_bytes_per_clock +
                           clocks_per_result / config->cluster) +
           epilogue_instructions * igemm_threads(config, target) / target->lanes_per_clock;
}

static double cost_of(const igemm_config_t *config, const gemm_t *gemm, const target_t *target) {
    const problem_t *problem = &gemm->problem;
    double blocks = (double)igemm_tiles(config, gemm) * config->cluster * config->slices;
    /* A cluster needs its processors side by side, which leaves some unused. */
    double usable = target->processors * (config->cluster > 4   ? usable_in_eights
                                          : config->cluster > 2 ? usable_in_fours
                                                                : 1);
    double blocks_each = ceil(blocks / usable);
    double steps = (double)igemm_steps(config, gemm);
    double step = step_clocks(config, gemm, target), epilogue = epilogue_clocks(config, target);
    double busy = blocks_each * (steps * step + epilogue);
    double latency = fmax(step_latency, load_latency / fmax(config->stages - 1, 1));
    double one_block = block_latency + (config->cluster > 1 ? cluster_latency : 0) + epilogue +
                       steps * overlapped(step, latency, exposed_share(config));
    double clocks =
        overlapped(busy, ceil(blocks_each / resident_blocks(config, gemm, target)) * one_block, exposed);

    double bytes = (double)tensor_extent(&problem->tensors[result_slot(problem->op)]);
    double other_us = config->slices > 1 ? slices_cost(problem, target, config->slices) : 0;
    for (int i = 0; i < OPERANDS; i++) {
        bytes += (double)tensor_extent(&gemm->operands[i]);
        if (gemm->is_copy[i])
            other_us += repack_cost(&problem->tensors[gemm->slots[i]], &gemm->operands[i], target);
    }
    return launch_us + overlapped(clocks / target->clocks_per_us, bytes / target->bytes_per_us, exposed) +
           other_us;
}

typedef struct {
    igemm_config_t config;
    double cost;
    int position; /* in the market, to settle ties */
} offer_t;

typedef struct {
    offer_t offers[2 * (TILE_COUNT + WOVEN_TILE_COUNT)];
    int count;
    offer_t without_workspace;
} market_t;

static int64_t tensor_bytes(const tensor_t *tensor) {
    return tensor_elements(tensor) * dtype_size(tensor->type);
}

static double workspace_bytes(const igemm_config_t *config, const gemm_t *gemm) {
    const tensor_t *result = &gemm->problem.tensors[result_slot(gemm->problem.op)];
    double runs = (double)tensor_elements(result) / (double)result->lengths[AXIS_C] *
                  (double)divide_up(result->lengths[AXIS_C], 4);
    double bytes = config->slices > 1 ? 16 * runs * config->slices : 0;
    for (int i = 0; i < OPERANDS; i++)
        bytes += gemm->is_copy[i] ? (double)tensor_bytes(&gemm->operands[i]) : 0;
    return bytes;
}

static double workspace_allowed(const gemm_t *gemm) {
    const tensor_t *tensors = gemm->problem.tensors;
    return SPARE_WORKSPACE + (double)tensor_extent(&tensors[gemm->slots[OPERAND_A]]) +
           (double)tensor_extent(&tensors[gemm->slots[OPERAND_B]]) +
           (double)tensor_extent(&tensors[result_slot(gemm->problem.op)]);
}

/* Each load keeps an address, and coordinates, in registers beside the accumulators. */
static bool fits_registers(const igemm_config_t *config, const gemm_t *gemm, const target_t *target) {
    int threads = igemm_threads(config, target);
    int accumulators = config->rows * config->columns * config->waves_deep / threads;
    int loads = (config->rows / gemm->widths[OPERAND_A] + config->columns / gemm->widths[OPERAND_B]) *
                config->depth / threads;
    if (gemm->wide_indices)
        return accumulators <= 32 && loads <= 16;
    return loads <= (accumulators <= 32 ? 24 : 16);
}

static igemm_config_t config_of(const tile_t *tile, const gemm_t *gemm, const target_t *target, bool packed) {
    igemm_config_t config = {
        .rows = tile->rows,
        .columns = tile->columns,
        .depth = (int16_t)(tile->depth_bytes / gemm->stored_size),
        .waves_down = tile->waves_down,
        .waves_across = tile->waves_across,
        .waves_deep = tile->waves_deep,
        .stages = (int16_t)(target->vendor == VENDOR_NVIDIA ? tile->stages : 2),
        .cluster = 1,
        .slices = 1,
        .packed = packed,
    };
    while ((config.depth / 2 >= gemm->depth || !fits_registers(&config, gemm, target)) &&
           config.depth * gemm->stored_size > 32 * config.waves_deep)
        config.depth /= 2;
    return config;
}

static void keep_cheaper(offer_t *best, const offer_t *offer) {
    if (best->config.rows == 0 || offer->cost < best->cost)
        *best = *offer;
}

static void price(market_t *market, offer_t *best, const igemm_config_t *config, const gemm_t *gemm,
                  const target_t *target) {
    double workspace = workspace_bytes(config, gemm);
    bool is_given = gemm->problem.split_k > 0 && !config->packed;
    if (igemm_shared_bytes(config, gemm, target) > target->shared_bytes ||
        (workspace > workspace_allowed(gemm) && !is_given))
        return;
    offer_t offer = {*config, cost_of(config, gemm, target), market->count};
    keep_cheaper(best, &offer);
    if (workspace == 0)
        keep_cheaper(&market->without_workspace, &offer);
}

/* Tries the splits that give each processor one block, or a few. */
static void price_splits(market_t *market, offer_t *best, igemm_config_t config, const gemm_t *gemm,
                         const target_t *target) {
    if (gemm->problem.split_k > 0) {
        config.slices = gemm->problem.split_k;
        price(market, best, &config, gemm, target);
        return;
    }
    int64_t tile_count = igemm_tiles(&config, gemm), steps = igemm_steps(&config, gemm);
    /* A cluster deals out the tile's rows evenly, and keeps a second copy of its accumulators. */
    bool can_cluster = (config.rows & (config.rows - 1)) == 0 && config.rows * config.columns <= 128 * 64;
    int most_cluster = target_is_hopper(target) && can_cluster ? MAX_CLUSTER : 1;
    for (int cluster = 1; cluster <= most_cluster && cluster <= steps; cluster *= 2) {
        config.cluster = (int16_t)cluster;
        config.slices = 1;
        price(market, best, &config, gemm, target);
        for (int blocks_each = 1; blocks_each <= 8; blocks_each++) {
            int64_t slices = (int64_t)blocks_each * target->processors / (tile_count * cluster);
            config.slices = (int32_t)smaller_of(slices, steps / cluster);
            if (config.slices > 1)
                price(market, best, &config, gemm, target);
        }
    }
}

/* Its registers hold only loads of 16 bytes, with 32-bit addresses. */
static bool can_weave(const tile_t *tile, const gemm_t *gemm) {
    bool can =
        !gemm->wide_indices && !gemm->wide_offsets && 2 * gemm->depth * gemm->stored_size > tile->depth_bytes;
    for (int i = 0; i < OPERANDS; i++)
        can &= gemm->widths[i] * gemm->stored_size == MAX_ALIGNMENT;
    return can;
}

/* gfx950 loads straight into shared memory what needs no conversion, and transposes 16 bits as it reads. */
static bool can_load_directly(const gemm_t *gemm, const target_t *target) {
    bool can = strcmp(target->arch, "gfx950") == 0;
    for (int i = 0; i < OPERANDS; i++)
        can &= dtype_size(gemm->operands[i].type) == gemm->stored_size &&
               (!is_transposed(gemm, i) || gemm->stored_size == 2);
    return can;
}

static void price_heights(market_t *market, const tile_t *tile, const gemm_t *gemm, const target_t *target,
                          bool packed) {
    igemm_config_t config = {
        .columns = tile->columns,
        .depth = (int16_t)(tile->depth_bytes / gemm->stored_size),
        .waves_down = tile->waves_down,
        .waves_across = tile->waves_across,
        .waves_deep = tile->waves_deep,
        .cluster = 1,
        .slices = 1,
        .packed = packed,
        .woven = true,
    };
    /* A sum shorter than the ring would only keep other blocks from its memory. */
    bool direct = can_load_directly(gemm, target) && igemm_steps(&config, gemm) >= tile->stages;
    config.stages = (int16_t)(direct ? tile->stages : 1);
    int unit = is_transposed(gemm, OPERAND_A) ? 64 : 16 * tile->waves_down;
    offer_t best = {0};
    for (int rows = tile->rows / unit * unit; 2 * rows >= tile->rows; rows -= unit) {
        config.rows = (int16_t)rows;
        price_splits(market, &best, config, gemm, target);
    }
    if (best.config.rows > 0)
        market->offers[market->count++] = best;
}

static void price_tiles(market_t *market, const gemm_t *gemm, const target_t *target, bool packed) {
    for (const tile_t *tile = tiles; tile < tiles + TILE_COUNT; tile++) {
        igemm_config_t config = config_of(tile, gemm, target, packed);
        if (!(tile->units >> gemm->unit & 1) || !fits_registers(&config, gemm, target))
            continue;
        offer_t best = {0};
        price_splits(market, &best, config, gemm, target);
        if (best.config.rows > 0)
            market->offers[market->count++] = best;
    }
    for (const tile_t *tile = woven_tiles; tile < woven_tiles + WOVEN_TILE_COUNT; tile++)
        if (tile->units >> gemm->unit & 1 && can_weave(tile, gemm))
            price_heights(market, tile, gemm, target, packed);
}

static int compare_offers(const void *left, const void *right) {
    const offer_t *a = left, *b = right;
    return a->cost < b->cost ? -1 : a->cost > b->cost ? 1 : a->position - b->position;
}

/* Few where another family is sure to win: those for narrow groups, and Hopper's own on large layers. */
static int offer_limit(const gemm_t *gemm, const target_t *target) {
    const int64_t *filter = gemm->problem.tensors[filter_slot(gemm->problem.op)].lengths;
    int64_t narrowest = smaller_of(filter[AXIS_N], filter[AXIS_C]);
    double flops =
        2.0 * (double)gemm->rows * (double)gemm->columns * (double)gemm->depth * (double)gemm->groups;
    if (narrowest < 8 && gemm->groups > 1)
        return 2;
    if (target_is_hopper(target) && gemm->unit == UNIT_MMA_SYNC && narrowest >= 64 && flops > 3e9)
        return 2;
    return narrowest < 8 ? 4 : target_is_hopper(target) && flops < 5e8 ? 11 : 8;
}

static void add_instance(instance_list_t *list, const igemm_config_t *config) {
    int choices[INSTANCE_CHOICES] = {0};
    _Static_assert(sizeof *config <= sizeof choices, "an instance holds its configuration");
    memcpy(choices, config, sizeof *config);
    char cluster[16] = "", slices[24] = "";
    if (config->cluster > 1)
        snprintf(cluster, sizeof cluster, ",cluster=%d", config->cluster);
    if (config->slices > 1)
        snprintf(slices, sizeof slices, ",split=%d", config->slices);
    instance_add(list, &igemm_family, choices, "%dx%dx%dx%d,waves=%dx%dx%d%s%s%s%s", config->rows,
                 config->columns, config->depth, config->stages, config->waves_down, config->waves_across,
                 config->waves_deep, config->woven ? ",woven" : "", cluster, slices,
                 config->packed ? ",packed" : "");
}

static void list_instances(const problem_t *problem, const target_t *target, instance_list_t *list) {
    if (!op_is_conv(problem->op) || target->vendor == VENDOR_HOST)
        return;
    market_t market = {0};
    gemm_t gemm;
    gemm_init(&gemm, problem, target, true);
    if (gemm.is_copy[OPERAND_A] || gemm.is_copy[OPERAND_B])
        price_tiles(&market, &gemm, target, true);
    gemm_init(&gemm, problem, target, false);
    price_tiles(&market, &gemm, target, false);

    qsort(market.offers, market.count, sizeof *market.offers, compare_offers);
    const double hopeless = 2.5;
    int limit = offer_limit(&gemm, target);
    for (int i = 0; i < market.count && i < limit && market.offers[i].cost < hopeless * market.offers[0].cost;
         i++)
        add_instance(list, &market.offers[i].config);
    /* So that a problem still runs when the workspace is capped, or memory is short. */
    if (market.without_workspace.config.rows > 0)
        add_instance(list, &market.without_workspace.config);
}

static igemm_config_t open_instance(const instance_t *instance, const problem_t *problem,
                                    const target_t *target, gemm_t *gemm) {
    igemm_config_t config;
    memcpy(&config, instance->choices, sizeof config);
    gemm_init(gemm, problem, target, config.packed);
    return config;
}

static double instance_cost(const instance_t *instance, const problem_t *problem, const target_t *target) {
    gemm_t gemm;
    igemm_config_t config = open_instance(instance, problem, target, &gemm);
    return cost_of(&config, &gemm, target);
}

static void plan_instance(const instance_t *instance, const problem_t *problem, const target_t *target,
                          recipe_t *recipe) {
    gemm_t gemm;
    igemm_config_t config = open_instance(instance, problem, target, &gemm);
    igemm_plan(&config, &gemm, target, recipe);
}

const family_t igemm_family = {
    .name = "igemm", .list = list_instances, .cost = instance_cost, .plan = plan_instance};
