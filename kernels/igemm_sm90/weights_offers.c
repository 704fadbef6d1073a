/* The tilings of a weight gradient, and their likely times. */
#include <limits.h>
#include <math.h>

#include "kernels/common/slices.h"
#include "kernels/igemm_sm90/weights_layout.h"

enum { MOST_MERGED_SUMS = 128 };

/* Clusters of four or more leave some multiprocessors over: an H100 holds 120 of their blocks, not 132. */
static int64_t usable_processors(const target_t *target, int merged) {
    return merged > 2 ? larger_of(target->processors * 10 / 11, merged) : target->processors;
}

/* The bytes that one block asks of the L2 cache in a step. Rows that straddle its lines cost more. */
static double loaded_bytes(const product_t *product, const tiling_t *tiling, const layout_t *layout) {
    const double straddling = 1.6;
    int64_t rows = product->dw[AXIS_N], channels = product->dw[AXIS_C];
    double dy = (double)smaller_of(tile_rows(tiling), rows) * STEP_PIXELS * 2;
    double x =
        (double)layout->x_panels * product->x_pixels * 2 * (double)channels / (double)product->channel_panels;
    if (rows > BLOCK_CHANNELS && rows % BLOCK_CHANNELS != 0)
        dy *= straddling;
    if (channels > BLOCK_CHANNELS &&
        (channels % BLOCK_CHANNELS != 0 || tiling->columns % BLOCK_CHANNELS != 0))
        x *= straddling;
    return dy / (tiling->shares == SHARES_ROWS ? 2 : 1) + x / (tiling->shares == SHARES_COLUMNS ? 2 : 1);
}

/* Fitted to 11,700 timings on an H100. The blocks of a merging cluster have no operand in common, and get
 * much less from the cache. */
static double step_clocks(const product_t *product, const tiling_t *tiling, const layout_t *layout,
                          double active) {
    const double l2_rate = merged_splits(tiling) > 1 ? 5350 : 9300, block_rate = 72,
                 latency = 2200; /* bytes and clocks */
    double loading =
        fmax(loaded_bytes(product, tiling, layout) * active / l2_rate, layout->stage_pitch / block_rate);
    return fmax(fmax(multiplying_clocks(tiling), loading), latency / (layout->stages - 1));
}

static double cost_of(const product_t *product, const tiling_t *tiling, const layout_t *layout) {
    int merged = merged_splits(tiling);
    double active = (double)smaller_of(layout->blocks, usable_processors(product->target, merged));
    double jobs = layout->spare_steps > 0 ? active : (double)layout->jobs, waves = ceil(jobs / active);
    double steps = ceil((double)(product->step_count - layout->spare_steps) / full_splits(tiling));
    double clocks = waves * (steps * step_clocks(product, tiling, layout, active) + storing_clocks(tiling)) +
                    (waves - 1) * (merged > 1 ? 2400 : 600);
    /* A last wave that is not full leaves memory idle too. */
    double bytes = product->bytes * waves * active / jobs;
    return product->copy_cost + launch_cost(clocks, active, bytes, product->target) +
           (tiling->shares != SHARES_NOTHING ? 0.3 : 0) +
           (has_slices(product->problem, tiling)
                ? slices_cost(product->problem, product->target, slice_count(tiling))
                : 0);
}

static void offer(const product_t *product, tiling_t tiling, int64_t splits, offers_t *offers) {
    layout_t layout;
    int merged = merged_splits(&tiling);
    if (splits > INT_MAX / 2 || splits % merged != 0)
        return;
    tiling.splits = (int)splits;
    if (!workspace_is_modest(product->problem, product->copied_bytes, slice_count(&tiling)))
        return;
    for (tiling.shares = SHARES_NOTHING; tiling.shares <= (merged > 1 ? SHARES_NOTHING : SHARES_COLUMNS);
         tiling.shares++)
        if (weights_layout(product, &tiling, &layout))
            offers_add(offers, &tiling, cost_of(product, &tiling, &layout));
}

/* No more splits than a cluster adds up; and as many as fill half a wave, three quarters, one or two. */
static void offer_splits(const product_t *product, tiling_t tiling, offers_t *offers) {
    static const int quarter_waves[] = {2, 3, 4, 8};
    layout_t layout;
    if (!weights_layout(product, &tiling, &layout))
        return;
    if (product->problem->split_k > 0) {
        offer(product, tiling, product->problem->split_k, offers);
        return;
    }
    int64_t merged = merged_splits(&tiling), previous = 0;
    for (int i = -1; i < 4; i++) {
        int64_t wanted =
            i < 0 ? merged
                  : usable_processors(product->target, (int)merged) * quarter_waves[i] / 4 / layout.jobs;
        int64_t splits = smaller_of(wanted, larger_of(product->step_count / 2, 1)) / merged * merged;
        if (splits > previous)
            offer(product, tiling, previous = splits, offers);
    }
    tiling.options |= OPTION_SPARE;
    if (merged == 1 && layout.jobs < product->target->processors)
        offer(product, tiling, product->target->processors / layout.jobs + 1, offers);
}

static void offer_merges(const product_t *product, const tiling_t *tiling, offers_t *offers) {
    static const int merges[] = {0, OPTION_MERGE_2, OPTION_MERGE_4, OPTION_MERGE_8};
    for (int i = 0; i < (thread_sums(tiling) > MOST_MERGED_SUMS ? 1 : 4); i++) {
        tiling_t merging = *tiling;
        merging.options |= merges[i];
        /* Each block of the cluster owns as many of a thread's runs. */
        if (thread_sums(tiling) / RUN % merged_splits(&merging) == 0)
            offer_splits(product, merging, offers);
    }
}

static void offer_teams(const product_t *product, tiling_t tiling, offers_t *offers) {
    static const int teams[][2] = {{1, 1}, {2, 1}, {1, 2}, {3, 1}, {1, 3}};
    int64_t team_panels = panels_per_team(product, &tiling);
    for (size_t i = 0; i < sizeof teams / sizeof *teams; i++) {
        tiling.row_teams = teams[i][0], tiling.column_teams = teams[i][1];
        int team_count = tiling.row_teams * tiling.column_teams, most_sums = team_count == 2   ? 192
                                                                             : team_count == 3 ? 96
                                                                                               : 64;
        if ((tiling.column_teams - 1) * team_panels >= product->panel_count)
            continue;
        for (tiling.blocks = 1;
             tiling.blocks <= (tiling.row_teams == 2 ? 2 : 1) && thread_sums(&tiling) <= most_sums &&
             tile_rows(&tiling) < product->dw[AXIS_N] + BLOCK_CHANNELS;
             tiling.blocks++)
            offer_merges(product, &tiling, offers);
    }
}

void weights_offer(const problem_t *problem, const target_t *target, offers_t *offers) {
    product_t product;
    tiling_t tiling = {.row_bytes = 2 * STEP_PIXELS, .splits = 1};
    if (!weights_product(problem, target, false, &product))
        return;
    for (tiling.columns = 64; tiling.columns <= 256 && tiling.columns / BLOCK_CHANNELS <= product.panel_count;
         tiling.columns += 64)
        offer_teams(&product, tiling, offers);
    /* Tiles that divide a tap exactly need not fill their last panel. */
    int64_t channels = round_up(product.dw[AXIS_C], 32);
    for (tiling.columns = 32; tiling.columns < 256; tiling.columns += 64)
        if (channels == tiling.columns || (tiling.columns > 32 && channels % tiling.columns == 0))
            offer_teams(&product, tiling, offers);
    if (weights_product(problem, target, true, &product)) {
        tiling.columns = product.span * BLOCK_CHANNELS;
        tiling.options = OPTION_HALO;
        offer_teams(&product, tiling, offers);
    }
}

double weights_cost(const tiling_t *tiling, const problem_t *problem, const target_t *target) {
    product_t product;
    layout_t layout;
    weights_derive(tiling, problem, target, &product, &layout);
    return cost_of(&product, tiling, &layout);
}
