/* Prices every tiling that fits, and offers the cheapest for each size of block and of slab. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/common/slices.h"
#include "kernels/families/banded/shape.h"

enum { MOST_STRIP = 8, MOST_LINES = 256, CUTS = 12 };

/* Costs are in a processor's clocks. They were counted from the instructions, and not fitted to timings. */
static const double product_clocks = 1.7, latency_clocks = 900, barrier_clocks = 150;

/* To move a stack between global and shared memory: instructions, requests to L2, and shared memory's turns.
 */
static double move_clocks(const banded_stack_t *stack, const banded_tiling_t *tiling) {
    const double unit_clocks = 8, request_clocks = 0.8;
    double requests =
        stack->channels_last ? 64.0 * stack->run / tiling->channels : stack->run * (1 + stack->pixels / 2.0);
    double turns = stack->run * fmax(1.5, stack->pixels / 2.0);
    return (double)divide_up(stack->units, 32) * (unit_clocks + request_clocks * requests + turns);
}

static double tile_clocks(const banded_layer_t *layer, const banded_shape_t *shape) {
    const double job_clocks = 15, exposed = 0.4, full_waves = 12;
    const banded_tiling_t *tiling = &shape->tiling;
    int rows = shape->filter[ALONG_H], strip = tiling->strip;
    double jobs = (double)(layer->is_weight ? tiling->channels * round_up(shape->groups, shape->team)
                                            : round_up(tiling->channels * shape->groups, shape->waves));
    double source_rows = strip + (rows - 1) * fmin(layer->dilation[ALONG_H], strip);
    double layer_clocks = overlapped(product_clocks * rows * strip,
                                     4 * source_rows + (layer->is_weight ? 0 : 2 * rows), exposed);
    bool direct = !layer->is_weight && layer->exit == BANDED_DIRECT;
    /* A direct store has a request for each row that its 8 lines lie in. */
    double row_clocks = direct ? 4 + 16.0 / fmin(tiling->pieces, 8) : 4;
    double clocks =
        jobs * (job_clocks + shape->filter[ALONG_D] * layer->chunks * layer_clocks + row_clocks * strip) +
        move_clocks(&shape->source, tiling) + (direct ? 0 : move_clocks(&shape->target, tiling));
    return clocks * sqrt(fmax(1, full_waves / (shape->waves * tiling->resident)));
}

static double shape_cost(const banded_layer_t *layer, const banded_shape_t *shape, const target_t *target) {
    const double launch_us = 2, exposed = 0.4;
    const banded_tiling_t *tiling = &shape->tiling;
    int64_t blocks = shape->slabs * shape->turns * shape->parts[ALONG_D] * shape->parts[ALONG_H];
    double each = (double)divide_up(shape->tiles, shape->turns);
    double late_rounds =
        (double)(divide_up(shape->source.rounds, shape->source.ahead) - 1 +
                 (layer->is_weight ? divide_up(shape->target.rounds, shape->target.ahead) - 1 : 0));
    double taps = shape->filter[ALONG_D] * shape->filter[ALONG_H] * shape->filter[ALONG_W];
    double start = (double)shape->shared_bytes / target->shared_bytes_per_clock + tiling->channels * taps / 3;
    double busy = (double)divide_up(blocks, target->processors) * (start + each * tile_clocks(layer, shape));
    double waiting = (double)divide_up(blocks, (int64_t)target->processors * tiling->resident) *
                     (2 * latency_clocks + each * (2 * barrier_clocks + late_rounds * latency_clocks));
    double bytes = (double)(tensor_extent(&layer->problem.tensors[layer->source]) +
                            tensor_extent(&layer->problem.tensors[layer->target]));
    return launch_us +
           overlapped((busy + waiting) / target->clocks_per_us, bytes / target->bytes_per_us, exposed) +
           (layer->is_weight ? slices_cost(&layer->problem, target, (int)shape->turns * shape->team) : 0);
}

typedef struct {
    banded_tiling_t tiling;
    double cost;
} offer_t;

typedef struct {
    int lengths[CUTS], count;
} cuts_t;

/* Rising lengths, up to `most`, of equal parts that cover `total`. */
static cuts_t cuts_of(int64_t total, int most) {
    static const int near[CUTS] = {1, 2, 3, 4, 5, 6, 7, 8, 12, 16, 32, 64};
    cuts_t cuts = {0};
    for (int i = 0; i < CUTS && near[i] <= most; i++) {
        int length = (int)divide_up(total, divide_up(total, near[i]));
        if (cuts.count == 0 || length > cuts.lengths[cuts.count - 1])
            cuts.lengths[cuts.count++] = length;
    }
    return cuts;
}

/* False if it is too large, as is then any larger one. */
static bool consider(const banded_layer_t *layer, const banded_tiling_t *tiling, const target_t *target,
                     offer_t *best) {
    banded_shape_t shape;
    if (tiling->images * tiling->planes * tiling->strips * tiling->pieces > MOST_LINES ||
        !banded_shape_of(layer, tiling, target, &shape))
        return false;
    double cost = shape_cost(layer, &shape, target);
    if (cost < best->cost)
        *best = (offer_t){*tiling, cost};
    return true;
}

/* A tile grows along one axis until it has all of it, and then along the next. Planes have a halo, and so are
 * tried with any number of strips. */
static void grow(const banded_layer_t *layer, banded_tiling_t tiling, const target_t *target, offer_t *best) {
    const int64_t *lengths = layer->problem.tensors[layer->target].lengths;
    int64_t all_strips = divide_up(lengths[AXIS_H], tiling.strip);
    cuts_t strips = cuts_of(all_strips, MOST_LINES), planes = cuts_of(lengths[AXIS_D], MOST_LINES);
    cuts_t images = cuts_of(lengths[AXIS_N], MOST_LINES);
    for (int i = 0; i < strips.count; i++) {
        tiling.strips = strips.lengths[i];
        for (int j = 0; j < planes.count; j++) {
            tiling.planes = planes.lengths[j];
            tiling.images = 1;
            if (!consider(layer, &tiling, target, best))
                break;
            for (int k = 1;
                 k < images.count && tiling.strips == all_strips && tiling.planes == lengths[AXIS_D]; k++) {
                tiling.images = images.lengths[k];
                if (!consider(layer, &tiling, target, best))
                    break;
            }
        }
    }
}

/* With the block and the slab of `tiling`. */
static offer_t cheapest_tile(const banded_layer_t *layer, banded_tiling_t tiling, const target_t *target) {
    enum { STRIPS_TRIED = 3 };
    const int64_t *lengths = layer->problem.tensors[layer->target].lengths;
    cuts_t strip = cuts_of(lengths[AXIS_H], MOST_STRIP);
    cuts_t pieces = cuts_of(divide_up(lengths[AXIS_W], BANDED_PIECE), MOST_LINES);
    offer_t best = {.cost = INFINITY};
    for (int i = strip.count - 1; i >= 0 && (i >= strip.count - STRIPS_TRIED || isinf(best.cost)); i--) {
        tiling.strip = strip.lengths[i];
        for (int j = 0; j < pieces.count; j++) {
            tiling.pieces = pieces.lengths[j];
            grow(layer, tiling, target, &best);
        }
    }
    return best;
}

static int compare_offers(const void *left, const void *right) {
    const offer_t *a = left, *b = right;
    return a->cost != b->cost ? (a->cost < b->cost ? -1 : 1)
                              : memcmp(&a->tiling, &b->tiling, sizeof a->tiling);
}

/* Small filters on channels-last tensors gain less from the products than they lose in transposing. */
static bool is_worth_trying(const banded_layer_t *layer, const target_t *target) {
    enum { SMALL_TAPS = 9 };
    return target->vendor != VENDOR_HOST && target_matrix_unit(target, DTYPE_F16, false) != UNIT_FMA &&
           (!layer->source_is_last ||
            layer->filter[ALONG_D] * layer->filter[ALONG_H] * layer->filter[ALONG_W] > SMALL_TAPS);
}

static void list_instances(const problem_t *problem, const target_t *target, instance_list_t *list) {
    enum { BLOCKS = 3, SLABS = 7, SLABS_OFFERED = 2 };
    /* Small blocks have too few channels to fill the cache's lines, unless channels lie first. */
    static const banded_tiling_t first[BLOCKS] = {
        {.threads = 256, .resident = 1}, {.threads = 256, .resident = 2}, {.threads = 128, .resident = 4}};
    static const banded_tiling_t last[BLOCKS] = {
        {.threads = 256, .resident = 1}, {.threads = 256, .resident = 2}, {.threads = 512, .resident = 1}};
    const double dearest = 1.15; /* times the cheapest; no winner on an H200 was dearer by much */
    banded_layer_t layer;
    if (!banded_layer_of(problem, &layer) || !is_worth_trying(&layer, target))
        return;
    offer_t offers[BLOCKS * SLABS_OFFERED + SLABS];
    int count = 0;
    for (int i = 0; i < (target->vendor == VENDOR_NVIDIA ? BLOCKS : 1); i++) {
        banded_tiling_t tiling = (layer.source_is_last ? last : first)[i];
        int found = 0;
        for (tiling.channels = 1; found < SLABS && tiling.channels < 2 * layer.channels; tiling.channels *= 2)
            offers[count + found++] = cheapest_tile(&layer, tiling, target);
        qsort(offers + count, found, sizeof *offers, compare_offers);
        count += SLABS_OFFERED;
    }
    qsort(offers, count, sizeof *offers, compare_offers);
    for (int i = 0; i < count && offers[i].cost < dearest * offers[0].cost; i++) {
        const banded_tiling_t *tiling = &offers[i].tiling;
        instance_add(list, &banded_family, tiling, "%dx%dx%dx%dx%d,strip=%d,threads=%dx%d", tiling->channels,
                     tiling->images, tiling->planes, tiling->strips * tiling->strip,
                     tiling->pieces * BANDED_PIECE, tiling->strip, tiling->threads, tiling->resident);
    }
}

static double estimate(const instance_t *instance, const problem_t *problem, const target_t *target) {
    banded_tiling_t tiling = banded_tiling_of(instance);
    banded_layer_t layer;
    banded_shape_t shape;
    return banded_layer_of(problem, &layer) && banded_shape_of(&layer, &tiling, target, &shape)
               ? shape_cost(&layer, &shape, target)
               : INFINITY;
}

const family_t banded_family = {
    .name = "banded", .list = list_instances, .cost = estimate, .plan = banded_plan};
