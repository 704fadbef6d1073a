/* The weight gradient as a matrix product, and what a tiling makes of it. */
#ifndef CKD_KERNELS_IGEMM_SM90_WEIGHTS_LAYOUT_H
#define CKD_KERNELS_IGEMM_SM90_WEIGHTS_LAYOUT_H

#include "kernels/common/epilogue.h"
#include "kernels/igemm_sm90/tiling.h"
#include "kernels/igemm_sm90/weights_params.h"
#include "kernels/igemm_sm90/window.h"

enum { ALONG_W = SPATIAL_AXES - 1, RUN = 4 };

/* What does not depend on the tile. */
typedef struct {
    const problem_t *problem;
    const target_t *target;
    tensor_t dy, x; /* as the copy engine reads them */
    const int64_t *dw;
    window_t dy_window, x_window;
    bool has_planes;
    int span, x_pixels;
    int64_t taps, channel_panels, panel_count, step_count, copied_bytes;
    double copy_cost, bytes;
} product_t;

/* What follows from it. */
typedef struct {
    int64_t channel_panels, panel_count, row_tiles, column_tiles;
    int64_t jobs, blocks, blocks_with_one_job, spare_steps;
    int x_panels, x_panel_pitch, stage_pitch, stages;
} layout_t;

static inline int slice_count(const tiling_t *tiling) {
    return tiling->splits / merged_splits(tiling);
}

/* The reductions are done by the pass that sums slices, even if there is only one. */
static inline bool has_slices(const problem_t *problem, const tiling_t *tiling) {
    return slice_count(tiling) > 1 || epilogue_has_reductions(problem);
}

static inline int thread_sums(const tiling_t *tiling) {
    return tiling->blocks * tiling->columns / 2;
}

static inline int panels_per_team(const product_t *product, const tiling_t *tiling) {
    return product->span > 1 ? 1 : (int)divide_up(tiling->columns, BLOCK_CHANNELS);
}

static inline double storing_clocks(const tiling_t *tiling) {
    double sums = tile_rows(tiling) * tile_columns(tiling);
    return sums / 10 + (merged_splits(tiling) > 1 ? 270 + sums / 6 : 0);
}

static inline double multiplying_clocks(const tiling_t *tiling) {
    return STEP_PIXELS / 16.0 * tiling->blocks * tiling->row_teams * tiling->column_teams *
           wgmma_clocks(tiling->columns);
}

/* False if the kernel cannot do it. */
bool weights_product(const problem_t *problem, const target_t *target, bool halo, product_t *product);
bool weights_layout(const product_t *product, const tiling_t *tiling, layout_t *layout);

/* Both, for a tiling that was offered. */
void weights_derive(const tiling_t *tiling, const problem_t *problem, const target_t *target,
                    product_t *product, layout_t *layout);

#endif
