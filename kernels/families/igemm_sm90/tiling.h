/* An instance of igemm_sm90, and what its two kernels' planners have in common. */
#ifndef CKD_KERNELS_IGEMM_SM90_TILING_H
#define CKD_KERNELS_IGEMM_SM90_TILING_H

#include "kernels/families/igemm_sm90/walk_params.h"
#include "kernels/families/sm90/hopper.h"
#include "kernels/family.h"

/* A warpgroup has m_tiles x 64 rows by `columns`. */
typedef struct {
    int m_tiles, columns, warpgroups_down, warpgroups_across;
    int row_bytes; /* of the sum, in one stage */
    int shares;
    int splits;
    int options;
} tiling_t;

enum {
    OPTION_HALO = 1,
    OPTION_RESIDENT = 2,
    OPTION_MERGE_2 = 4,
    OPTION_MERGE_4 = 8,
    OPTION_MERGE_8 = 16,
    OPTION_SPARE = 128,   /* the last split is short, for multiprocessors that the others leave idle */
    OPTION_PLANES = 256,  /* tf32 is loaded channels-first, and transposed in shared memory */
    OPTION_SWAPPED = 512, /* x and dy change places in the weight gradient */
    OPTION_COPIED = 1024, /* the result is written channels-last, and then copied into place */
    OPTION_TURNED = 2048, /* the filter's last axis with several taps takes W's place, for a halo */
    OPTION_NARROW = 4096, /* x is in panels of 32 channels, with no halo */
    /* These only change how memory is met. */
    OPTION_PREFETCH = 32,    /* `early`: the start of the images is prefetched into L2 */
    OPTION_EVICT_FIRST = 64, /* `drop`: the loads have that L2 policy */
};

/* The splits that a cluster adds up in its shared memory. */
static inline int merged_splits(const tiling_t *tiling) {
    return tiling->options & OPTION_MERGE_8   ? 8
           : tiling->options & OPTION_MERGE_4 ? 4
           : tiling->options & OPTION_MERGE_2 ? 2
                                              : 1;
}

static inline int full_splits(const tiling_t *tiling) {
    return tiling->splits - ((tiling->options & OPTION_SPARE) != 0);
}

static inline int tile_rows(const tiling_t *tiling) {
    return 64 * tiling->m_tiles * tiling->warpgroups_down;
}

static inline int tile_columns(const tiling_t *tiling) {
    return tiling->columns * tiling->warpgroups_across;
}

/* The tilings of one problem, each with its cost in microseconds. */
typedef struct {
    struct offer {
        tiling_t tiling;
        double cost;
    } * items;
    int count;
} offers_t;

void offers_add(offers_t *offers, const tiling_t *tiling, double cost);

/* Whether the workspace stays under the size of the problem's tensors plus 32 MB. */
bool workspace_is_modest(const problem_t *problem, int64_t copied_bytes, int splits);

/* From a block's clocks to microseconds, given the bytes that memory must move. */
double launch_cost(const tiling_t *tiling, double clocks, double active, double bytes,
                   const target_t *target);

/* Appends the launch, with the tile's constants. */
launch_t *tiling_launch(recipe_t *recipe, const tiling_t *tiling, int parts, const char *file,
                        const char *entry, size_t params_size);

/* Forward and backward data; backward weight. */
void pixels_offer(const problem_t *problem, const target_t *target, offers_t *offers);
double pixels_cost(const tiling_t *tiling, const problem_t *problem, const target_t *target);
void pixels_plan(const tiling_t *tiling, const problem_t *problem, const target_t *target, recipe_t *recipe);
void weights_offer(const problem_t *problem, const target_t *target, offers_t *offers);
double weights_cost(const tiling_t *tiling, const problem_t *problem, const target_t *target);
void weights_plan(const tiling_t *tiling, const problem_t *problem, const target_t *target, recipe_t *recipe);

#endif
