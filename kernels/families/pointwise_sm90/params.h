#ifndef CKD_KERNELS_POINTWISE_SM90_PARAMS_H
#define CKD_KERNELS_POINTWISE_SM90_PARAMS_H

#include "kernels/common/divisor_params.h"
#include "kernels/common/epilogue_params.h"
#include "kernels/families/sm90/hopper_params.h"

/* A panel is 64 elements wide. A warp's results leave in boxes of 16 of its rows. */
enum { PANEL_WIDTH = 64, PANEL_ROW_BYTES = 128, WARP_ROWS = 16, BOX_BYTES = WARP_ROWS * PANEL_ROW_BYTES };

enum { BOX_BARRIERS_OFFSET = RING_BARRIER_BYTES, BOXES_OFFSET = 1024, UNREAD_OFFSET = BOXES_OFFSET - 64 };

typedef struct {
    encoded_map_t image, filter, result, residual, x_extras[3];

    /* What the producer needs fills one line of the constant cache. A block takes up to `rounds` tiles of
     * pixels: number unit * unit_step, and then every round_step-th. */
    divisor_t channel_tiles, stages;
    int pixel_tiles, rounds, unit_step, round_step, depth_steps;
    int is_resident; /* the filter is loaded once */
    int filter_offset, image_offset;
    unsigned long long policy; /* for the image */

    head_t heads[2];
    divisor_t plane_tiles;
    int channels, pixels, extras_offset;
    epilogue_params_t epilogue;

    /* For x's expression. Each stage has its own channels of x1 to x3, a row for each of the tile's images.
     */
    int x_offsets[3], x_pitch, x_bytes;
    divisor_t image_pixels;
    int depth;
} pointwise_params_t;

#endif
