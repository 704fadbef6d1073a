/* The thin pixels that a tile of wide ones meets, as window.hip lays them out in shared memory. */
#ifndef CKD_KERNELS_STEM_WINDOW_H
#define CKD_KERNELS_STEM_WINDOW_H

#include "kernels/stem/shape.h"

/* In elements, but for `bytes`. */
typedef struct {
    int piece; /* what one copy moves */
    int lead;  /* in front of each row, to align its pieces */
    bool shifts;
    bool planar; /* each channel has planes of its own, as in the tensor */
    int rows, row_pieces;
    int64_t pitch, plane_pitch, bytes;
} stem_window_t;

stem_window_t stem_window(const stem_t *stem, int tile_rows, int tile_columns);
/* What loading it costs, as so many bytes of the best kind of copy. */
double stem_window_cost(const stem_t *stem, const stem_window_t *window);
void stem_define_window(launch_t *launch, const stem_window_t *window);

#endif
