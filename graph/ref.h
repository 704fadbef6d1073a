/* Tensors as strided references to storage. A view of a value is only another reference. */
#ifndef CKD_GRAPH_REF_H
#define CKD_GRAPH_REF_H

#include "base/list.h"
#include "launch/recipe.h"
#include "protocol/graph/network.h"

enum { INTERNAL = -1 };

/* Memory whose every element is written once, until reuse_borders. */
typedef struct storage {
    link_t link;
    dtype_t type;
    int64_t elements; /* with no gaps, if it is internal */
    int alignment;
    int argument; /* which of the caller's tensors it is, or INTERNAL */
    bool is_input;
    bool constant;       /* `prepare` can read it */
    struct step *writer; /* if one step writes all of it */
    int readers;         /* steps */

    int first_use, last_use;
    struct storage *overwrites; /* in place */
    bool kept;                  /* in the block of constants */
    place_t place;              /* a space is an argument here */
} storage_t;

typedef struct {
    storage_t *storage; /* NULL: there is no such tensor */
    int64_t offset;     /* in elements, like the strides */
    int rank;
    int64_t lengths[MAX_RANK];
    int64_t strides[MAX_RANK]; /* 0 on an axis of length 1, or to broadcast */
} ref_t;

/* Axes, outermost first. */
typedef struct {
    int axes[MAX_RANK];
} axis_order_t;

axis_order_t order_row_major(void);
axis_order_t order_channels_last(int rank);
/* By stride. Axes that have none come first. */
axis_order_t ref_order(const ref_t *ref);

/* With no gaps, and no storage yet. */
ref_t ref_dense(int rank, const int64_t *lengths, axis_order_t order);

int64_t ref_elements(const ref_t *ref);
bool ref_equal(const ref_t *a, const ref_t *b);
bool ref_broadcasts(const ref_t *ref);
/* It names each element of an internal storage once. */
bool ref_is_whole(const ref_t *ref);
/* It varies along no axis but the second. */
bool ref_is_per_channel(const ref_t *ref);
bool ref_has_adjacent_channels(const ref_t *ref);

/* Of its address, in bytes. */
int ref_alignment(const ref_t *ref);
/* Its runs of consecutive elements all start at multiples of 16 bytes, as the fastest kernels need. */
bool ref_has_aligned_rows(const ref_t *ref);

ref_t ref_slice(ref_t ref, int axis, int64_t begin, int64_t length, int64_t step);
ref_t ref_permute(const ref_t *ref, axis_order_t order);
ref_t ref_insert_axis(ref_t ref, int axis);
/* To the shape of `like`, with this one's axes in the places from `first` on. */
ref_t ref_broadcast(const ref_t *ref, const ref_t *like, int first);
/* With length 1 where it broadcasts. */
ref_t ref_compact(ref_t ref);

/* `ref` names elements of `whole`, which has no gaps. Gives the reference to the elements with the same
 * indices in `target`, which has whole's shape. False if strides cannot say that. */
bool ref_compose(const ref_t *ref, const ref_t *whole, const ref_t *target, ref_t *composed);

bool ref_reshape(const ref_t *ref, int rank, const int64_t *lengths, ref_t *reshaped);

/* Gives references of one shape as few axes as they can all have, in the first one's order. */
void refs_merge_axes(ref_t *const *refs, int count);

#endif
