/* The tilings of pixels.hip that could run a problem, and what each would cost. */
#include <math.h>

#include "kernels/common/slices.h"
#include "kernels/igemm_sm90/pixels_layout.h"

/* The clocks that one stage takes, when `active` blocks each load `loaded_bytes` of its `stage_bytes`. */
static double stage_clocks(const tiling_t *tiling, int products, double stage_bytes, double loaded_bytes,
                           int stages, double active) {
    const double shared_rate = 128, l2_rate = 7500, block_rate = 64, latency = 900; /* bytes and clocks */
    double count = products * tiling->blocks * tiling->row_teams * tiling->column_teams;
    double tensor = count * tiling->columns / 2;
    double shared = (count * 32 * (64 + tiling->columns) + stage_bytes / 2) / shared_rate;
    double loading = fmax(loaded_bytes * active / l2_rate, stage_bytes / block_rate);
    double bound = fmax(fmax(tensor, shared), fmax(loading, latency / (stages - 1)));
    return bound + 0.1 * loading + 10;
}

static double cost_of(const product_t *product, const tiling_t *tiling, const layout_t *layout) {
    static const double stored_per_clock[] = {24, 16, 6, 4};
    double active = fmin((double)layout->units * layout->cluster, product->target->processors);
    double rounds = ceil((double)layout->work_count * layout->cluster / active);
    double steps = (double)(product->taps * layout->depth_steps) / tiling->splits;
    double block_steps = rounds * steps, tiles = rounds * layout->inner_phases;
    if (layout->inner_phases < product->phase_count) {
        double longest = (double)(phases_most_taps(&product->phases) * layout->depth_steps) / tiling->splits;
        block_steps = fmax(longest, block_steps / product->phase_count + (rounds > 1 ? longest / 3 : 0));
    }

    double filled = (double)product->depth_bytes / (double)(layout->depth_steps * tiling->row_bytes);
    double filter = layout->filter_bytes / (tiling->options & OPTION_RESIDENT ? rounds : 1);
    double loaded = filled * (filter / (tiling->shares == SHARES_ROWS ? 2 : 1) +
                              layout->image_bytes / (tiling->shares == SHARES_COLUMNS ? 2.0 : 1.0));
    double products =
        block_steps * stage_clocks(tiling, product->span * tiling->row_bytes / 32,
                                   filter + layout->image_bytes, loaded, layout->stages, active);
    double storing = 300 + 64.0 * tiling->blocks * tiling->columns / stored_per_clock[layout->store];
    bool takes_turns = tiling->row_teams * tiling->column_teams == 1;
    double clocks = takes_turns ? fmax(products, (products + (tiles - 1) * storing) / 2) + storing
                                : products + tiles * storing;
    /* The last tile's results leave when nothing is left to hide them. */
    double tail = active * tile_rows(tiling) * tile_columns(tiling) * 2 / product->target->bytes_per_us;
    return product->copy_cost + launch_cost(clocks, active, product->bytes, product->target) + 0.3 * tail +
           (layout->cluster > 1 ? 0.3 : 0) +
           (tiling->splits > 1 ? slices_cost(product->problem, product->target, tiling->splits) : 0);
}

static void offer(const product_t *product, const tiling_t *tiling, offers_t *offers) {
    layout_t layout;
    if (workspace_is_modest(product->problem, product->copied_bytes, tiling->splits) &&
        pixels_layout_of(product, tiling, &layout))
        offers_add(offers, tiling, cost_of(product, tiling, &layout));
}

static void offer_schedules(const product_t *product, tiling_t tiling, offers_t *offers) {
    enum { LEAST_SPLIT_STEPS = 4 };
    int64_t tiles = divide_up(product->result->lengths[AXIS_C], tile_rows(&tiling)) *
                    product->image.lengths[AXIS_G] * divide_up(product->points, tile_columns(&tiling));
    int64_t steps = phases_most_taps(&product->phases) * divide_up(product->depth_bytes, tiling.row_bytes);
    int splits = (int)smaller_of(product->target->processors / tiles / product->phase_count,
                                 steps / LEAST_SPLIT_STEPS);
    for (tiling.shares = SHARES_NOTHING; tiling.shares <= SHARES_COLUMNS; tiling.shares++) {
        tiling_t resident = tiling, split = tiling;
        resident.options |= OPTION_RESIDENT;
        split.splits = splits;
        offer(product, &tiling, offers);
        if (tiling.shares != SHARES_ROWS && tiles > product->target->processors)
            offer(product, &resident, offers);
        if (splits > 1)
            offer(product, &split, offers);
    }
}

/* Of a thread's 232 registers, the rest go to addresses and the epilogue. */
static int most_sums(const product_t *product) {
    if (dtype_is_fp8(product->image.type))
        return 96;
    return product->store >= STORE_SUMS ? 128 : 192;
}

static void offer_tiles(const product_t *product, tiling_t tiling, offers_t *offers) {
    static const int teams[][2] = {{2, 1}, {1, 2}, {1, 1}};
    int64_t channels = product->result->lengths[AXIS_C];
    for (int i = 0; i < 3; i++) {
        tiling.row_teams = teams[i][0], tiling.column_teams = teams[i][1];
        for (tiling.blocks = 1; tiling.blocks <= 3 && tile_rows(&tiling) < channels + BLOCK_CHANNELS;
             tiling.blocks++)
            for (tiling.columns = 32;
                 tiling.columns <= 256 && tiling.blocks * tiling.columns / 2 <= most_sums(product);
                 tiling.columns += 32)
                /* Side by side, two warpgroups of two blocks can as well stand the other way. */
                if (tiling.column_teams == 1 || tiling.blocks != 2 || tiling.columns > 128)
                    offer_schedules(product, tiling, offers);
    }
}

/* Wide rows load faster, so narrower ones are tried only where they pad the sum less. With groups, padding
 * would be the next group's channels. */
void pixels_offer(const problem_t *problem, const target_t *target, offers_t *offers) {
    for (int halo = 0; halo < 2; halo++) {
        product_t product;
        if (!pixels_product_of(problem, target, halo, &product))
            continue;
        int64_t least_padded = INT64_MAX;
        for (int row_bytes = 128; row_bytes >= 32; row_bytes /= 2) {
            int64_t padded = round_up(product.depth_bytes, row_bytes);
            if ((row_bytes > 32 && 2 * product.depth_bytes <= row_bytes) ||
                (product.image.lengths[AXIS_G] > 1 && padded != product.depth_bytes) ||
                (double)padded > 0.8 * (double)least_padded)
                continue;
            least_padded = padded;
            offer_tiles(&product,
                        (tiling_t){.row_bytes = row_bytes, .splits = 1, .options = halo ? OPTION_HALO : 0},
                        offers);
        }
    }
}

double pixels_cost(const tiling_t *tiling, const problem_t *problem, const target_t *target) {
    product_t product;
    layout_t layout;
    pixels_derive(tiling, problem, target, &product, &layout);
    return cost_of(&product, tiling, &layout);
}
