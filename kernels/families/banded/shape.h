/* Depthwise convolutions as products with banded matrices. shape.c lays a tiling out, instances.c chooses
 * tilings, and plan.c launches them. tile.hip explains the words. */
#ifndef CKD_KERNELS_BANDED_SHAPE_H
#define CKD_KERNELS_BANDED_SHAPE_H

#include "kernels/common/epilogue.h"
#include "kernels/families/banded/params.h"
#include "kernels/family.h"

/* What no instance changes. */
typedef struct {
    problem_t problem; /* in a 1-D one, the images are the rows of one image */
    slot_t source, target;
    bool is_weight, extras_are_per_channel;
    banded_exit_t exit;
    int channels;
    int filter[SPATIAL_AXES], dilation[SPATIAL_AXES], pad[SPATIAL_AXES];
    int shift, chunks;
    int source_width, target_width; /* the elements of one access: channels if they lie last, or columns */
    bool source_is_last, target_is_last;
} banded_layer_t;

/* An instance's choices. */
typedef struct {
    int channels, images, planes, strips, strip, pieces;
    int threads, resident; /* of a block; blocks on a processor */
} banded_tiling_t;

/* The arguments of tile.hip's stack_t, and what follows from them. */
typedef struct {
    int span[SPATIAL_AXES], box[SPATIAL_AXES];
    int row_pitch, strip_pitch, plane_pitch, image_pitch, channel_pitch, run_pitch;
    int pixels, run;
    bool channels_last;
    int ahead;
    int64_t units, rounds, bytes;
} banded_stack_t;

typedef struct {
    banded_tiling_t tiling;
    int filter[SPATIAL_AXES]; /* a block's part of it */
    int parts[SPATIAL_AXES];
    banded_stack_t source, target;
    int waves, groups;
    int team; /* the waves that share a channel of the weight gradient */
    int64_t tiles_along[SPATIAL_AXES], tiles, slabs, turns;
    int64_t shared_bytes;
} banded_shape_t;

/* False if the problem is not of this family's kind. */
bool banded_layer_of(const problem_t *problem, banded_layer_t *layer);

/* False if the tiling does not fit in shared memory or in registers. */
bool banded_shape_of(const banded_layer_t *layer, const banded_tiling_t *tiling, const target_t *target,
                     banded_shape_t *shape);

/* Slices of the weight gradient run along C, so there the groups take its place. */
problem_t banded_by_group(const banded_layer_t *layer);
/* Mirrored, in backward data. */
placed_tensor_t banded_filter(const banded_layer_t *layer, const recipe_t *recipe);

banded_tiling_t banded_tiling_of(const instance_t *instance);
void banded_swap_axes(tensor_t *tensor, int a, int b);
void banded_plan(const instance_t *instance, const problem_t *problem, const target_t *target,
                 recipe_t *recipe);

#endif
