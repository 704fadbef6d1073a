/* What follows from an instance's choices: its waves, its shared memory, its grid and its likely time. */
#ifndef CKD_KERNELS_GROUPED_LAYOUT_H
#define CKD_KERNELS_GROUPED_LAYOUT_H

#include "kernels/grouped/shape.h"

typedef struct {
    box_t source_box, dy_box;
    int unit_fragments; /* of the result's channels, or dy's */
    int unit_steps;     /* of the source's channels */
    int block_taps;     /* the filter's columns whose gradient one block sums */
    int filter_pitch;   /* between the sums of two of dy's channels, in shared memory */
    int waves, shared_bytes, resident_blocks;
    int64_t slabs, tiles, packed_bytes;
    int workers;
    double microseconds;
} layout_t;

static inline int unit_fragments(const shape_t *shape) {
    return (int)divide_up(shape->unit_groups * shape->other_channels, FRAGMENT_LINES);
}

/* For the filter's gradient, x's channels are a product's columns rather than its depth. */
static inline int unit_steps(const shape_t *shape) {
    const int step = shape->op == OP_BWD_WEIGHT ? FRAGMENT_LINES : STEP_BYTES / shape->element_size;
    return (int)divide_up(shape->unit_groups * shape->source_channels, step);
}

/* False if the target has no room for such a block. */
bool layout_of(const shape_t *shape, const choices_t *choices, const target_t *target, layout_t *layout);

#endif
