/* A convolution between a thin tensor, of at most seven channels, and a wide one, which meet where
 *     thin pixel = wide pixel * stride + tap * dilation - pad.
 * The thin one is x. At stride 1 it can be y instead, with the filter mirrored. That leaves three kernels:
 *     expand    thin to wide    forward from few channels; backward data from few filters
 *     contract  wide to thin    backward data to few channels; forward to few filters
 *     weight    both to dw */
#ifndef CKD_KERNELS_STEM_SHAPE_H
#define CKD_KERNELS_STEM_SHAPE_H

#include "kernels/common/epilogue.h"
#include "kernels/families/stem/stem_params.h"
#include "kernels/family.h"

enum { LINES = 16 /* of a matrix product */, STEP_BYTES = 32 /* its depth */ };

typedef enum { FORM_EXPAND, FORM_CONTRACT, FORM_WEIGHT, FORM_COUNT } stem_form_t;

typedef struct {
    const problem_t *problem;
    const target_t *target;
    stem_form_t form;
    slot_t thin_slot, wide_slot;
    tensor_t thin, wide; /* as the kernel sees them */
    bool copies_wide;    /* into the workspace first, because it cannot be read 16 bytes at a time */
    bool mirrored;
    dtype_t type;
    matrix_unit_t unit;
    int element_size;
    int thin_channels, wide_channels;
    int taps[SPATIAL_AXES], stride[SPATIAL_AXES], dilation[SPATIAL_AXES], pad[SPATIAL_AXES];
} stem_t;

static inline int thin_length(const stem_t *stem, int along) {
    return (int)stem->thin.lengths[AXIS_D + along];
}

static inline int wide_length(const stem_t *stem, int along) {
    return (int)stem->wide.lengths[AXIS_D + along];
}

/* The thin pixels from the first tap to the last, less one. */
static inline int stem_reach(const stem_t *stem, int along) {
    return (stem->taps[along] - 1) * stem->dilation[along];
}

/* What an instance's choices come to. Blocks are persistent, and take tiles in turn. */
typedef struct {
    int waves;
    int64_t tiles_across, tiles_down, planes;
    int64_t channel_blocks, column_blocks; /* each of which goes through all tiles */
    int64_t shared_bytes;
    int registers; /* roughly, for each thread */
    /* For each tile: */
    double products, fragment_loads, loaded_bytes;
    double stall_us;
    double filter_elements; /* that a block reads at its start, or writes at its end */
} stem_layout_t;

/* The blocks that share out the tiles. */
int stem_blocks(const stem_t *stem, const stem_layout_t *layout);

/* Registers for each lane: of a product's accumulators, and of one operand. */
int stem_acc_registers(const stem_t *stem);
int stem_operand_registers(const stem_t *stem);

/* Appends the launch with what all three kernels share, after copying the wide tensor if need be. */
launch_t *stem_launch(const stem_t *stem, const stem_layout_t *layout, recipe_t *recipe, const char *file,
                      const char *entry, placed_tensor_t filter);

/* The thin pixels that a tile of wide ones meets. window.hip explains the fields. */
typedef struct {
    bool shifts, planar;
    int piece, lead, rows, row_pieces;
    int64_t pitch, plane_pitch, bytes;
} stem_window_t;

stem_window_t stem_window(const stem_t *stem, int tile_rows, int tile_columns);
/* What loading it costs, as so many bytes of the best kind of copy. */
double stem_window_cost(const stem_t *stem, const stem_window_t *window);
void stem_define_window(launch_t *launch, const stem_window_t *window);

/* One of the three kernels. */
typedef struct {
    void (*list)(const stem_t *stem, instance_list_t *list);
    stem_layout_t (*lay_out)(const stem_t *stem, const int *choices);
    void (*plan)(const stem_t *stem, const int *choices, recipe_t *recipe);
} stem_kernel_t;

extern const stem_kernel_t stem_expand, stem_contract, stem_weight;

/* Another way to expand i8. Its instances have this choice set. */
extern const stem_kernel_t stem_bytes;
enum { CHOICE_IS_BYTES = INSTANCE_CHOICES - 1 };

/* Keeps the cheapest of the choices that it is shown, among those that fit. */
typedef struct {
    int choices[INSTANCE_CHOICES];
    double cost; /* 0 until one fits */
} stem_best_t;

void stem_consider(const stem_t *stem, const int *choices, stem_best_t *best);

#endif
