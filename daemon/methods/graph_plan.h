/* A graph's program in the daemon, with its arena and tensors. A sequence runs it, step by step. */
#ifndef CKD_DAEMON_METHODS_GRAPH_PLAN_H
#define CKD_DAEMON_METHODS_GRAPH_PLAN_H

#include "daemon/methods/plan.h"

/* A longer sequence is cut into parts. */
enum { PART_US = 10000 };

typedef struct {
    int first_launch, launch_count;
    culprit_t culprit;
    double expected_us;
} graph_step_t;

typedef struct {
    user_t *user;
    int64_t charged_bytes;
    program_t *program;
    workspace_t *workspace;
    int argument_count, step_count;
    reference_t *references; /* by argument */
    graph_step_t *steps;
    bound_t **bounds; /* for each step; NULL while a tensor is missing */
} graph_plan_t;

/* With its arrays, and nothing in them. */
graph_plan_t *graph_plan_create(user_t *user, int argument_count, int step_count);
/* Once it has its program: counts that against the user's memory. */
bool graph_plan_charge(graph_plan_t *plan, failure_t *failure);
void graph_plan_free(graph_plan_t *plan); /* accepts NULL */

/* Once it has its program and steps. A small graph needs one to run beside other clients' graphs, and a long
 * one to let them have turns between its parts. */
bool graph_plan_wants_private_arena(const graph_plan_t *plan);
bool graph_plan_is_small(const graph_plan_t *plan);

/* Applies a list of references, and binds if every tensor is there. A failure changes nothing. */
bool graph_plan_bind(graph_plan_t *plan, const connection_t *connection, const msgpack_object *changes,
                     failure_t *failure);
/* Fails, naming the tensor that is missing, unless it is bound. */
bool graph_plan_is_ready(const graph_plan_t *plan, failure_t *failure);
/* True if it named that buffer. */
bool graph_plan_forget_buffer(graph_plan_t *plan, uint32_t id);

#endif
