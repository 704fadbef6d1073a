#include "kernels/igemm_sm90/weights_layout.h"

#include <limits.h>
#include <math.h>
#include <stdlib.h>

#include "kernels/common/repack.h"

enum { MAX_SPAN = 4, MAX_HALO = 32, GROUP_BYTES = 16, LEAST_SPARE_STEPS = 4 };
enum { SLICES_SHARED_BYTES = 11 << 10 }; /* for two blocks of the next launch */

static bool add_halo(product_t *product) {
    int64_t span = product->dw[AXIS_W], reach = product->x_window.reach[ALONG_W];
    if (span < 2 || span > MAX_SPAN || reach > MAX_HALO || product->x_window.step[ALONG_W] > 1)
        return false;
    product->span = (int)span;
    product->x_pixels += (int)reach;
    /* dy's rows grow alike, by zeros. */
    window_add_halo(&product->x_window, &product->x);
    product->dy_window.grid[ALONG_W] = product->x_window.grid[ALONG_W];
    return true;
}

bool weights_product(const problem_t *problem, const target_t *target, bool halo, product_t *product) {
    *product = (product_t){.problem = problem,
                           .target = target,
                           .dy = readable_image(&problem->tensors[SLOT_DY], GROUP_BYTES),
                           .x = readable_image(&problem->tensors[SLOT_X], GROUP_BYTES),
                           .dw = problem->tensors[SLOT_DW].lengths,
                           .dy_window = window_of_pixels(&problem->tensors[SLOT_DY]),
                           .x_window = window_of_input(problem),
                           .span = 1,
                           .x_pixels = STEP_PIXELS};
    product->has_planes = is_matrix_product(problem) && has_planes(&problem->tensors[SLOT_X]) &&
                          has_planes(&problem->tensors[SLOT_DY]);
    if (product->has_planes)
        product->x = problem->tensors[SLOT_X], product->dy = problem->tensors[SLOT_DY];
    if ((halo && !add_halo(product)) || !window_fits(&product->x_window, &product->x) ||
        !window_fits(&product->dy_window, &product->dy))
        return false;
    product->taps = product->dw[AXIS_D] * product->dw[AXIS_H] * product->dw[AXIS_W];
    product->channel_panels = divide_up(product->dw[AXIS_C], BLOCK_CHANNELS);
    product->panel_count = product->channel_panels * product->taps / product->span;
    product->step_count = product->has_planes
                              ? product->x.lengths[AXIS_N] * divide_up(plane_pixels(&product->x), STEP_PIXELS)
                              : divide_up(window_points(&product->x_window, &product->x), STEP_PIXELS);

    const tensor_t *operands[][2] = {{&problem->tensors[SLOT_DY], &product->dy},
                                     {&problem->tensors[SLOT_X], &product->x}};
    for (int i = 0; i < 2; i++) {
        if (operand_is_copied(operands[i][0], operands[i][1])) {
            product->copied_bytes += tensor_extent(operands[i][1]);
            product->copy_cost += repack_cost(operands[i][0], operands[i][1], target);
        }
    }
    double read = (double)product->step_count * STEP_PIXELS * 2 *
                  (double)(product->taps * product->dw[AXIS_G] * product->dw[AXIS_C]);
    product->bytes = fmin(read, (double)tensor_extent(&product->x)) + (double)tensor_extent(&product->dy);
    return tensor_elements(&problem->tensors[SLOT_DW]) < INT_MAX;
}

/* Gives the blocks equal work, as nearly as may be. A merging cluster uses up its ring, and so has one job.
 */
static bool share_jobs(const product_t *product, const tiling_t *tiling, layout_t *layout) {
    int64_t cluster = tiling->shares == SHARES_NOTHING ? 1 : 2, splits = full_splits(tiling);
    bool has_spare = splits < tiling->splits;
    layout->blocks_with_one_job = merged_splits(tiling) > 1 ? layout->jobs
                                  : has_spare               ? layout->jobs / tiling->splits * splits
                                                            : 0;
    layout->blocks = layout->blocks_with_one_job;
    layout->spare_steps = 0;
    int64_t left = (layout->jobs - layout->blocks) / cluster,
            seats = (product->target->processors - layout->blocks) / cluster;
    if (left == 0 || seats <= 0)
        return left == 0;
    int64_t rounds = divide_up(left, seats);
    layout->blocks += divide_up(left, rounds) * cluster;
    if (!has_spare)
        return true;
    int64_t lost_steps =
        (int64_t)((double)(rounds - 1) * storing_clocks(tiling) / multiplying_clocks(tiling));
    layout->spare_steps = (product->step_count - splits * lost_steps) / (splits * rounds + 1);
    return layout->spare_steps >= LEAST_SPARE_STEPS;
}

bool weights_layout(const product_t *product, const tiling_t *tiling, layout_t *layout) {
    int team_panels = panels_per_team(product, tiling);
    layout->x_panels = tiling->column_teams * team_panels;
    /* A warpgroup whose last panel is not full keeps within one tap. */
    layout->channel_panels = tiling->columns % BLOCK_CHANNELS == 0
                                 ? product->channel_panels
                                 : divide_up(product->dw[AXIS_C], tiling->columns) * team_panels;
    layout->panel_count = product->panel_count / product->channel_panels * layout->channel_panels;
    layout->row_tiles = divide_up(product->dw[AXIS_N], tile_rows(tiling));
    layout->column_tiles = divide_up(layout->panel_count, layout->x_panels);
    layout->jobs = layout->row_tiles * layout->column_tiles * product->dw[AXIS_G] * tiling->splits;
    layout->x_panel_pitch = (int)round_up(product->x_pixels, 8) * PANEL_ROW_BYTES;
    layout->stage_pitch =
        tile_rows(tiling) / BLOCK_CHANNELS * PANEL_BYTES + layout->x_panels * layout->x_panel_pitch;
    int spared =
        thread_sums(tiling) <= FEW_SUMS && has_slices(product->problem, tiling) ? SLICES_SHARED_BYTES : 0;
    layout->stages = (int)smaller_of(
        (product->target->shared_bytes - spared - BARRIER_BYTES) / layout->stage_pitch, MAX_STAGES);
    if (tiling->shares != SHARES_NOTHING) {
        int64_t *paired = tiling->shares == SHARES_ROWS ? &layout->column_tiles : &layout->row_tiles;
        if (*paired % 2 != 0)
            return false;
        *paired /= 2;
    }
    return layout->stages >= 3 && layout->jobs < INT_MAX / 2 && share_jobs(product, tiling, layout);
}

void weights_derive(const tiling_t *tiling, const problem_t *problem, const target_t *target,
                    product_t *product, layout_t *layout) {
    if (!weights_product(problem, target, tiling->options & OPTION_HALO, product) ||
        !weights_layout(product, tiling, layout))
        abort(); /* only tilings that pass both are offered */
}
