#ifndef CKD_KERNELS_BANDED_SM90_PARAMS_H
#define CKD_KERNELS_BANDED_SM90_PARAMS_H

#include "kernels/common/divisor_params.h"
#include "kernels/common/epilogue_params.h"
#include "kernels/families/sm90/hopper_params.h"

enum {
    CONVOLVE_LINES = 16,  /* of one product */
    CONVOLVE_PIECE = 4,   /* the target columns of a line */
    CORRELATE_IMAGES = 8, /* of one product */
    CORRELATE_PIECE = 8,
    RESULT_BUFFERS = 4,
    MOST_ROW_STAGES = MAX_STAGES - RESULT_BUFFERS - 1, /* the ring's other barriers are for results */
    PRODUCER_REGISTERS = 24,
};

/* The source is x, or dy in backward data. The target is y, dx or dy. Arrays are in the order D, H, W. */
typedef struct {
    encoded_map_t source_map, target_map;
    epilogue_params_t epilogue;
    view_t source;
    const void *filter; /* mirrored in backward data */
    int source_lengths[3], pad[3];
    int channels, images, planes, columns; /* of the target */
    divisor_t rows;                        /* likewise */
    divisor_t tiles_across, tiles_deep;
    divisor_t slabs;     /* blocks that cover the channels */
    int all_rows, share; /* the rows of all tiles, end to end; and those that one block takes */
    long long slice_stride;
    unsigned zero; /* which the compiler cannot know */
} streamed_params_t;

#endif
