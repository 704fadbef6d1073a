/* Channels-last tensors whose pixels do not start at multiples of 16 bytes, which TMA and ldmatrix need. A
 * run of pixels is still one aligned run of bytes. So it is copied to shared memory as it lies, and threads
 * gather wgmma's first operand from there into their registers.
 *
 * The tensor that is gathered is the image. The other has the pixels of the grid, and they meet where
 *     image pixel = grid pixel * stride + tap * dilation - pad.
 * Backward data has dy as its image, and the filter mirrored. */
#ifndef CKD_KERNELS_PACKED_SM90_SHAPE_H
#define CKD_KERNELS_PACKED_SM90_SHAPE_H

#include "kernels/common/epilogue.h"
#include "kernels/families/packed_sm90/params.h"
#include "kernels/families/sm90/hopper.h"
#include "kernels/family.h"

enum { ELEMENT_BYTES = 2, M_TILE = 64, STEP = 16 /* a wgmma's depth */, MAX_COLUMNS = 256 };

enum { MBARRIER_BYTES = 256 }; /* at the end of shared memory */

/* A tensor as a list of pixels. */
typedef struct {
    slot_t slot;
    int channels, stride;
    int piece;    /* the elements of a pixel that one aligned access can move */
    bool is_flat; /* it moves as a run of bytes instead */
    int64_t count, size[SPATIAL_AXES];
} pixels_t;

typedef struct {
    const problem_t *problem;
    const target_t *target;
    pixels_t image, grid;
    bool mirrored;
    int64_t taps[SPATIAL_AXES], stride[SPATIAL_AXES], dilation[SPATIAL_AXES], pad[SPATIAL_AXES];
} packed_t;

/* False if the problem is not of this kind. */
bool packed_init(packed_t *packed, const problem_t *problem, const target_t *target, bool mirrored);

static inline int64_t packed_taps(const packed_t *packed) {
    return packed->taps[ALONG_D] * packed->taps[ALONG_H] * packed->taps[ALONG_W];
}

bool packed_is_padded(const packed_t *packed, int along);

/* Where shared memory has pixel p: at p * pitch bytes, and 16 more for every `skew` pixels unless that is 0.
 */
typedef struct {
    int pitch, skew;
} placement_t;

int64_t placement_bytes(placement_t placement, int64_t pixels);

/* The image's pixels that a tile of the grid meets. window.hip explains the fields. */
typedef struct {
    placement_t placement;
    int segment_lines, segments;
    int64_t segment_pixels, segment_bytes, bytes;
} packed_window_t;

packed_window_t packed_window(const packed_t *packed, int tile_pixels, placement_t placement);

/* How many turns shared memory takes to give a warp `words` words from each of `rows` rows. */
int bank_conflicts(int rows, int64_t row_pitch, int words);

/* An instance's choices. A team is the warpgroups that share a tile of pixels. */
typedef struct {
    int m_tiles; /* of each warpgroup */
    int columns, tile_pixels;
    int team_warpgroups, teams, stages;
    int swapped; /* backward weight has dy as its image */
    int unused;
} packed_tiling_t;

/* Whether a multiprocessor's registers hold the block, if a thread needs so many beside its accumulators. */
bool packed_registers_hold(const packed_tiling_t *tiling, int working);

/* How many tiles the busiest team takes, if `units` blocks share them out. */
static inline int64_t packed_rounds(const packed_t *packed, const packed_tiling_t *tiling, int64_t units) {
    return divide_up(packed->grid.count, units * tiling->teams * tiling->tile_pixels);
}

/* Of the operand that wgmma reads transposed. Narrow panels waste less. */
static inline int panel_width(int columns) {
    return (columns - 1) % 64 < 32 ? 32 : 64;
}

/* For cost models: what a multiprocessor does for each tile. */
typedef struct {
    double instructions, shared_turns, tensor_clocks, loaded_bytes;
} tile_work_t;

double packed_cost(const packed_t *packed, const packed_tiling_t *tiling, const tile_work_t *work,
                   int64_t units);

/* Appends the launch with what both kernels share. */
launch_t *packed_launch(const packed_t *packed, const packed_tiling_t *tiling, const packed_window_t *window,
                        int64_t shared_bytes, recipe_t *recipe, const char *file, const char *entry,
                        placed_tensor_t filter);

/* One of the two kernels. */
typedef struct {
    void (*list)(const problem_t *problem, const target_t *target, instance_list_t *list);
    double (*cost)(const packed_tiling_t *tiling, const problem_t *problem, const target_t *target);
    void (*plan)(const packed_tiling_t *tiling, const problem_t *problem, const target_t *target,
                 recipe_t *recipe);
} packed_kernel_t;

extern const packed_kernel_t packed_pixels, packed_weights;

#endif
