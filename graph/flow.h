/* A graph as the passes see it: steps in order, each to become one problem, over storage. */
#ifndef CKD_GRAPH_FLOW_H
#define CKD_GRAPH_FLOW_H

#include "graph/formula.h"

/* Where timing decides whether to fuse. A site is named by its kind and a value. */
typedef enum { SITE_SUMS, SITE_LOAD, SITE_KINDS } site_kind_t;

/* Arrays have an entry for each of the step's spatial axes. */
typedef struct {
    int64_t groups;
    int64_t filter[SPATIAL_AXES], stride[SPATIAL_AXES], dilation[SPATIAL_AXES];
    int64_t pad_left[SPATIAL_AXES], pad_right[SPATIAL_AXES], output_pad[SPATIAL_AXES];
    int64_t spacing[SPATIAL_AXES], sampling;
    bool transposed, tf32, exclude_padding, per_pixel, rms;
} geometry_t;

typedef struct step {
    link_t link;
    op_t op;
    int first_value, last_value; /* of the nodes that it does */
    /* Images, whose axes are N, C and the spatial ones. An elementwise step has only y, of any shape. */
    ref_t x, w, y;
    ref_t scale, bias; /* a norm's: packed */
    ref_t sums[2];     /* of y and its squares, which a convolution writes and a norm reads */
    geometry_t geometry;
    formula_t epilogue;
    formula_t *load; /* applied to x, or NULL */

    bool is_part;   /* it copies a part of a concatenation, or an output, and may turn out needless */
    bool quantizes; /* its i8 result may be computed in an expression, where NaN would not become 0 */
    const node_t *dequantizes; /* if it does only that: its operands are the integers, and any scales */
    int sites[SITE_KINDS];     /* whose cost it counts in, or 0 */
    bool shares_launch;        /* with its neighbours, if they can too */

    /* Once it is a problem: by that problem's slots. */
    struct demand *demand;
    struct {
        storage_t *storage;
        int64_t offset; /* bytes */
    } tensors[SLOT_COUNT];
    double scalars[SCALAR_COUNT];
    int turn; /* steps with the same one run at once */
    int64_t workspace_offset;
} step_t;

typedef struct flow {
    const network_t *network;
    const uint8_t *unfused; /* for each value, the set of its sites that are not fused */
    link_t steps, storages;
    int step_count;
    link_t *cursor; /* new steps go before it, */
    int value;      /* on behalf of this value */
} flow_t;

#define STEP(at) OWNER(at, step_t, link)

void flow_init(flow_t *flow, const network_t *network, const uint8_t *unfused);
void flow_free(flow_t *flow);

static inline bool flow_fuses(const flow_t *flow) {
    return !(flow->network->flags & GRAPH_UNFUSED);
}

static inline bool flow_fuses_at(const flow_t *flow, site_kind_t kind, int value) {
    return !(flow->unfused[value] >> kind & 1);
}

static inline void flow_stand_before(flow_t *flow, step_t *step) {
    flow->cursor = &step->link;
    flow->value = step->last_value;
}

/* Gives `ref`, which has no gaps, new storage. */
ref_t flow_store(flow_t *flow, ref_t ref, dtype_t type, bool constant);

/* Adds a copy of `step`. If its y has no storage, it gets some of `type`. No epilogue means acc. */
step_t *flow_add(flow_t *flow, const step_t *step, dtype_t type);
void flow_remove(flow_t *flow, step_t *step);

/* An elementwise step with the shape and order of `like`, unless there is one already. */
ref_t flow_compute(flow_t *flow, const formula_t *formula, ref_t like, dtype_t type);
ref_t flow_copy(flow_t *flow, const ref_t *from, dtype_t type, axis_order_t order);
step_t *flow_copy_into(flow_t *flow, const ref_t *from, const ref_t *to);

void flow_drop_dead_steps(flow_t *flow);

/* Puts the name of the step's first node in front of the message, and gives false. */
bool step_blame(const flow_t *flow, const step_t *step, failure_t *failure);

enum { MOST_STEP_REFS = 2 * MAX_D_TENSORS + 8 };

/* These return the count. */
int step_reads(step_t *step, ref_t *refs[MOST_STEP_REFS]);
int step_writes(step_t *step, ref_t *refs[MOST_STEP_REFS]);
int step_refs(step_t *step, ref_t *refs[2 * MOST_STEP_REFS]); /* both */

/* Put -1 and +1 around any change to what a step reads. */
void step_count_reads(step_t *step, int change);

static inline bool step_is_copy(const step_t *step) {
    return step->op == OP_ELEMENTWISE && formula_is_identity(&step->epilogue) &&
           step->epilogue.operands[0].storage->type == step->y.storage->type;
}

static inline bool step_prepares(const step_t *step) {
    return step->y.storage->constant;
}

#endif
