/* How a forward or backward-data problem, and then a tiling of it, are laid out for pixels.hip. */
#ifndef CKD_KERNELS_IGEMM_SM90_PIXELS_LAYOUT_H
#define CKD_KERNELS_IGEMM_SM90_PIXELS_LAYOUT_H

#include "kernels/igemm_sm90/phases.h"
#include "kernels/igemm_sm90/tiling.h"

/* What does not depend on the tile. */
typedef struct {
    const problem_t *problem;
    const target_t *target;
    slot_t image_slot;
    tensor_t image, filter; /* as the copy engine reads them */
    const tensor_t *result;
    bool transposes_filter;
    int filter_axis;
    phases_t phases;
    int span, phase_count;
    int64_t points, taps, depth_bytes, copied_bytes;
    int store, extra_count;
    slot_t residual; /* a D tensor that differs from pixel to pixel; or SLOT_COUNT */
    double copy_cost, bytes;
} product_t;

/* What follows from it. */
typedef struct {
    int store, chunk, buffers;
    int64_t channel_tiles, pixel_tiles, depth_steps, work_count, units;
    int inner_phases, cluster;
    int image_boxes, box_pixels, image_bytes, filter_bytes, staging_bytes, positions_bytes;
    int stages, filter_slots;
} layout_t;

static inline bool has_residual(const product_t *product) {
    return product->residual != SLOT_COUNT;
}

/* Both are false for what the kernel cannot run. */
bool pixels_product_of(const problem_t *problem, const target_t *target, bool halo, product_t *product);
bool pixels_layout_of(const product_t *product, const tiling_t *tiling, layout_t *layout);

/* Both together, for a tiling that was offered. */
void pixels_derive(const tiling_t *tiling, const problem_t *problem, const target_t *target,
                   product_t *product, layout_t *layout);

#endif
