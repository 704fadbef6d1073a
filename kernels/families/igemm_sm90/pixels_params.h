#ifndef CKD_KERNELS_IGEMM_SM90_PIXELS_PARAMS_H
#define CKD_KERNELS_IGEMM_SM90_PIXELS_PARAMS_H

#include "kernels/common/epilogue_params.h"
#include "kernels/families/igemm_sm90/walk_params.h"

enum { MAX_STRIDE = 8, ACC_PITCH = 68 };
enum { SQUARE = 32 }; /* the pixels and the channels in a box of a channels-first image */

/* How a tile leaves. The first two finish results of 8 or 16 bits in registers, and only transpose them in
 * shared memory; the others transpose the accumulators, and can then do whatever the epilogue asks. */
enum { STORE_TMA, STORE_PACKED, STORE_ACC, STORE_ACC_CHANNELS_FIRST };

/* The taps that reach the result's indices residue, residue + phases, ... on one axis. */
typedef struct {
    unsigned short residue, tap_count, first_offset, first_tap;
} phase_t;

typedef struct {
    divisor_t phase_count;
    phase_t phases[MAX_STRIDE];
    int offset_step, tap_step; /* from one of a phase's taps to the next: in the image, and in the filter */
    int tap_pitch;             /* of this axis, among all the filter's taps */
    int result_length;
} axis_t;

typedef struct {
    encoded_map_t image, filter, result, residual;
    head_t heads[2];
    walk_t walk;
    axis_t axes[3];

    /* A unit of work is one of each. A cluster takes two channel tiles or two pixel tiles as one. */
    divisor_t channel_tiles, groups, pixel_tiles, splits;
    int work_count;
    divisor_t inner_phases; /* all phases, if a block does those of a tile in a row; else 1 */
    int shares;

    int channels, images, pixels, group_depth, depth_steps;
    divisor_t stages, filter_slots;
    int filter_loads; /* a block's steps that load the filter: fewer than all, if it stays resident */
    int image_offset, image_bytes, image_boxes, box_pixels, filter_offset, positions_offset, barriers_offset;
    long long slice_stride;
    unsigned long long policy; /* for the image */
    epilogue_params_t epilogue;
} pixels_params_t;

#endif
