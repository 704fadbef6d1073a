/* The passes over a flow, in their order. Each has a file. */
#ifndef CKD_GRAPH_PASSES_H
#define CKD_GRAPH_PASSES_H

#include "graph/demands.h"
#include "graph/flow.h"

enum { MOST_UNFUSED_STEPS = 1 << 14 };

/* Turns nodes into steps, and views into references. */
bool lower_network(flow_t *flow, failure_t *failure);

/* Joins elementwise steps to each other, and to the epilogues of what they read. */
void fuse_epilogues(flow_t *flow);

/* Where a value is needed both as it is and after a leaky_relu, has later epilogues undo the activation
 * instead. Only the activated tensor is then stored, once the epilogues are fused again. */
void recover_residuals(flow_t *flow);

/* Has convolutions leave the sums that a norm or a mean would read their results for. */
void fuse_sums(flow_t *flow);

/* Has convolutions apply the elementwise step before them as they load x. */
void fuse_loads(flow_t *flow);

/* Drops the copies of concatenations and outputs, wherever a value can be made in its final place. */
void alias_parts(flow_t *flow);

/* Leaves no constant input that a run reads. */
void copy_constants(flow_t *flow);

/* Cuts up elementwise steps that have more axes than a problem. */
void split_wide_steps(flow_t *flow);

/* Moves small steps together, so that they can share launches, and gives every step its turn. */
void gather_small_steps(flow_t *flow, const target_t *target);

/* Has a padded tensor take the storage of one that is no longer needed, if their borders are the same, so
 * that those are filled once. No step may move after this. */
void reuse_borders(flow_t *flow);

/* Gives each step its problem. */
bool state_problems(flow_t *flow, const target_t *target, demands_t *demands, failure_t *failure);

/* Of a flow with every site fused: adds to a value's sets the sites that start unfused, and those of them
 * that timing must decide. */
void triage_sites(const flow_t *flow, const target_t *target, uint8_t *unfused, uint8_t *timed);

typedef struct {
    int64_t arena_bytes[2]; /* of a run, and of `prepare` */
    int64_t constant_bytes;
} memory_plan_t;

/* Gives every storage and workspace its place. A step whose problem has no recipe yet needs no workspace. */
memory_plan_t lay_out_memory(flow_t *flow);

#endif
