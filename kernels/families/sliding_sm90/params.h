#ifndef CKD_KERNELS_SLIDING_SM90_PARAMS_H
#define CKD_KERNELS_SLIDING_SM90_PARAMS_H

#include "kernels/common/epilogue_params.h"
#include "kernels/families/igemm_sm90/walk_params.h"

enum { WARPGROUP_PIXELS = 64, PLANE_BOX_PIXELS = 32, TRANSPOSERS = 3 };

/* The batch has changed places with the axis that the kernel slides along, whose indices are called layers.
 */
typedef struct {
    encoded_map_t image;
    head_t heads[2];
    walk_t walk;
    int layer_points, width; /* of the walk's grid; and how many in each of its rows are real */

    /* A job is one tile of points, through one segment of the result's layers. */
    divisor_t tiles, groups;
    int group_blocks,
        group_depth; /* a block keeps to one group, which starts so far into the image's channels */
    int jobs, layers, segment_layers, pad;

    /* A stage holds one of the taps along H, and a part of the depth. */
    divisor_t depth_steps, stages;
    int steps, dilation_h, dilation_w;
    int image_offset, image_bytes, staging_offset, barriers_offset;
    int skipped_pixels; /* at the start of a stage, so that its loads are aligned */

    /* Backward data starts at the filter's last tap, and has negative strides. */
    const void *filter;
    long long group_stride, channel_stride, depth_stride, layer_stride, h_stride, w_stride;
    int channels, depth;
    epilogue_params_t epilogue;
} sliding_params_t;

#endif
