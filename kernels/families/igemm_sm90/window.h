/* How TMA walks over an image, and which images and filters it can read as they are. */
#ifndef CKD_KERNELS_IGEMM_SM90_WINDOW_H
#define CKD_KERNELS_IGEMM_SM90_WINDOW_H

#include "kernels/common/epilogue.h"
#include "kernels/families/igemm_sm90/walk_params.h"
#include "kernels/family.h"

/* Grid point j reads the pixels from lower + j * step to `reach` beyond. Axes are in the order D, H, W. */
typedef struct {
    int64_t grid[SPATIAL_AXES], lower[SPATIAL_AXES], step[SPATIAL_AXES], reach[SPATIAL_AXES];
} window_t;

void tensor_swap_axes(tensor_t *tensor, int a, int b);

/* x as the convolution reads it; and a tensor's own pixels, each once. */
window_t window_of_input(const problem_t *problem);
window_t window_of_pixels(const tensor_t *tensor);

/* Lengthens the rows of a window with unit step along W, so that the next grid point is the next pixel for
 * every tap: one load, shifted, then serves them all. A row's padding also serves as the next row's. */
void window_add_halo(window_t *window, const tensor_t *image);

int64_t window_points(const window_t *window, const tensor_t *image);
bool window_fits(const window_t *window, const tensor_t *image);
walk_t window_walk(const window_t *window, const tensor_t *image);
tensor_map_t window_map(const window_t *window, const tensor_t *image, int row_bytes, int pixels);

/* The tensor itself if TMA can read it; else the copy that operand_place makes. With groups,
 * their channels come in multiples of `group_bytes`. A filter's rows run along `axis`. */
tensor_t readable_image(const tensor_t *image, int group_bytes);
tensor_t readable_filter(const tensor_t *filter, int axis);
place_t operand_place(recipe_t *recipe, const target_t *target, const problem_t *problem, slot_t slot,
                      const tensor_t *readable);

typedef struct {
    int64_t bytes;
    double cost;
} copies_t;

void count_copy(copies_t *copies, const tensor_t *operand, const tensor_t *readable, const target_t *target);

/* Its dimensions are `axis`, the taps, the other channels and the groups. */
tensor_map_t filter_map(const tensor_t *filter, int axis, int row_bytes, int rows);

/* The same for a panel whose rows r and r + 8, of each sixteen, are the channels 2r and 2r + 1. Its
 * dimensions are `axis`, r, the two, the sixteens of all groups, and the taps. */
bool can_pair_rows(const tensor_t *filter, int axis);
tensor_map_t paired_filter_map(const tensor_t *filter, int axis, int row_bytes);

/* Whether a result's pixels are the rows of a matrix; and its map, over channels, groups and pixels. */
bool pixels_are_rows(const tensor_t *tensor);
tensor_map_t result_map(const tensor_t *result, int pixels);

#endif
