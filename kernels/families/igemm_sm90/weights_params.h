#ifndef CKD_KERNELS_IGEMM_SM90_WEIGHTS_PARAMS_H
#define CKD_KERNELS_IGEMM_SM90_WEIGHTS_PARAMS_H

#include "kernels/common/epilogue_params.h"
#include "kernels/families/igemm_sm90/walk_params.h"

/* A panel is 64 channels of STEP_PIXELS pixels; x's has more pixels if it serves several taps. */
enum { STEP_PIXELS = 64, PANEL_ROW_BYTES = 128, PANEL_BYTES = STEP_PIXELS * PANEL_ROW_BYTES };
enum { FEW_ACCUMULATORS = 80 }; /* of a thread */

typedef struct {
    encoded_map_t dy, x;
    head_t heads[2];
    divisor_t stages;
    int stage_pitch, shares;
    walk_t dy_walk, x_walk;
    divisor_t plane_steps;
    int plane_step_pixels;

    /* A cluster takes two row tiles or two column tiles as one. */
    divisor_t inner_tiles, outer_tiles, groups;
    int rows_are_inner; /* so that neighbouring blocks have the same columns */
    int splits;
    int least_steps, longer_splits; /* so many splits have one step more */
    int spare_steps;                /* of a further split, which follows those */
    int jobs, blocks_with_one_job;  /* the other blocks share the other jobs */

    divisor_t channel_panels, taps[3]; /* x's panels are numbered by these, channels first */
    int panel_count, dilation[3];
    int rows, channels;             /* K and C */
    int group_rows, group_channels; /* from one group to the next, in the tensor maps */
    int x_panel_pitch, x_panel_bytes;
    long long slice_stride;
    unsigned long long policy;
    epilogue_params_t epilogue;
} weights_params_t;

#endif
