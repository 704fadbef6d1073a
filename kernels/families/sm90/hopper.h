/* The host's half of hopper.hip and ring.hip. */
#ifndef CKD_KERNELS_SM90_HOPPER_H
#define CKD_KERNELS_SM90_HOPPER_H

#include "kernels/families/sm90/hopper_params.h"
#include "kernels/recipe.h"

enum { SWIZZLE_PERIOD = 1024 }; /* bytes; a swizzled tile starts at a multiple */

static inline unsigned long long cache_policy(bool evict_first) {
    return evict_first ? EVICT_FIRST_POLICY : NORMAL_POLICY;
}

/* Appends a launch whose parameters hold tensor maps. */
launch_t *hopper_launch(recipe_t *recipe, const char *file, const char *entry, size_t params_size);

void print_wgmma(launch_t *launch, int columns, dtype_t row_type, dtype_t column_type, bool rows_transposed,
                 bool columns_transposed);
/* For wgmma_from_registers instead, and a type of 16 bits. */
void print_wgmma_from_registers(launch_t *launch, int columns, dtype_t type, bool columns_transposed);

/* The clocks of one such instruction: its arithmetic, or reading its operands from shared memory. */
double wgmma_clocks(int columns);

/* `head` points into launch->params. */
void bind_head(launch_t *launch, head_t *head, place_t place, const tensor_t *tensor);

/* The one stride that steps through all these axes, the last fastest; or -1. */
int64_t common_stride(const tensor_t *tensor, const int *axes, int count);
int64_t pixel_stride(const tensor_t *tensor); /* through the whole batch */

/* Whether TMA can read the tensor in rows along `axis`. */
bool has_aligned_rows(const tensor_t *tensor, int axis);

/* Whether a convolution is one matrix product: a single tap, one group, no stride and no padding. */
bool is_matrix_product(const problem_t *problem);

/* Whether each channel of each image is one row that TMA can read; and the map over its pixels,
 * channels and images, with boxes of 128 bytes. */
bool has_planes(const tensor_t *tensor);
int64_t plane_pixels(const tensor_t *tensor);
tensor_map_t planes_map(const tensor_t *tensor, int channels);

/* A swizzled map is started with its rows, and then given each further dimension. */
tensor_map_t start_map(const tensor_t *tensor, int64_t row_length, int row_bytes);
void add_dimension(tensor_map_t *map, int64_t length, int64_t stride, int64_t box);

#endif
