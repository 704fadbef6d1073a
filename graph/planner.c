#include "graph/planner.h"

#include <math.h>

#include "base/allocate.h"
#include "base/arithmetic.h"
#include "graph/passes.h"

enum { TRIAGE = -1 };
#define MOST_ARENA_BYTES (INT64_C(1) << 39)

static size_t choices_size(const planner_t *planner) {
    return (size_t)planner->network.node_count + 1;
}

planner_t *planner_open(network_t *network, const target_t *target, const uint8_t *choices) {
    planner_t *planner = new_zeroed(1, sizeof *planner);
    planner->network = *network;
    *network = (network_t){0};
    planner->target = target;
    planner->choices = new_zeroed(choices_size(planner), 1);
    planner->timed = new_zeroed(choices_size(planner), 1);
    planner->round =
        choices || planner->network.flags & (GRAPH_UNFUSED | GRAPH_FUSE_ALWAYS) ? SITE_KINDS : TRIAGE;
    if (choices)
        memcpy(planner->choices, choices, choices_size(planner));
    return planner;
}

void planner_close(planner_t *planner) {
    if (planner->flow)
        flow_free(planner->flow);
    free(planner->flow);
    free(planner->choices);
    free(planner->timed);
    demands_free(&planner->demands);
    network_free(&planner->network);
    free(planner);
}

int64_t planner_bytes(const network_t *network) {
    int64_t nodes = network->node_count - network->input_count;
    return smaller_of(nodes + network->edge_count, MOST_UNFUSED_STEPS) * (int64_t)sizeof(step_t) +
           smaller_of(nodes, MOST_DEMANDS) * (int64_t)sizeof(demand_t) +
           network->node_count * (int64_t)sizeof(node_t);
}

/* Call flow_free either way. */
static bool run_passes(const planner_t *planner, const uint8_t *choices, flow_t *flow, demands_t *demands,
                       failure_t *failure) {
    flow_init(flow, &planner->network, choices);
    if (!lower_network(flow, failure))
        return false;
    if (flow_fuses(flow)) {
        fuse_epilogues(flow);
        recover_residuals(flow);
        fuse_epilogues(flow);
        fuse_sums(flow);
        fuse_loads(flow);
        alias_parts(flow);
    }
    if (planner->network.flags & GRAPH_COPY_CONSTANTS)
        copy_constants(flow);
    split_wide_steps(flow);
    int counts[PHASE_COUNT] = {0};
    LIST_EACH(at, &flow->steps) {
        if (++counts[step_prepares(STEP(at))] > MOST_GRAPH_STEPS || STEP(at)->y.rank == MAX_RANK) {
            failure_set(failure, STATUS_LIMIT, "a graph may have %d steps", MOST_GRAPH_STEPS);
            return step_blame(flow, STEP(at), failure);
        }
    }
    gather_small_steps(flow, planner->target);
    if (flow_fuses(flow))
        reuse_borders(flow);
    return state_problems(flow, planner->target, demands, failure);
}

static bool has_all_answers(const planner_t *planner) {
    for (int i = 0; i < planner->demands.count; i++)
        if (!planner->demands.items[i]->is_answered)
            return false;
    return true;
}

/* Its problems are only looked at, so that none is tuned where the answer is plain. */
static bool triage(planner_t *planner, failure_t *failure) {
    flow_t flow;
    demands_t demands = {0};
    bool ok = run_passes(planner, planner->choices, &flow, &demands, failure);
    if (ok)
        triage_sites(&flow, planner->target, planner->choices, planner->timed);
    flow_free(&flow);
    demands_free(&demands);
    planner->round++;
    return ok;
}

/* Sums each site's steps, with all the timed sites of this round fused or not. They do not affect each other.
 */
static bool price_sites(planner_t *planner, bool fused, double *times, failure_t *failure) {
    uint8_t *choices = new_zeroed(choices_size(planner), 1);
    for (size_t value = 0; value < choices_size(planner); value++)
        choices[value] = planner->choices[value] & ~(planner->timed[value] & fused << planner->round);
    flow_t flow;
    bool ok = run_passes(planner, choices, &flow, &planner->demands, failure);
    LIST_EACH(at, &flow.steps) {
        const step_t *step = STEP(at);
        if (ok)
            times[step->sites[planner->round]] +=
                step->demand->failure.status ? INFINITY : step->demand->microseconds;
    }
    flow_free(&flow);
    free(choices);
    return ok;
}

static bool play_round(planner_t *planner, failure_t *failure) {
    int kind = 1 << planner->round;
    bool any = false;
    for (size_t value = 0; value < choices_size(planner); value++)
        any |= planner->timed[value] & kind;
    double *apart = new_zeroed(2 * choices_size(planner), sizeof *apart),
           *fused = apart + choices_size(planner);
    bool ok =
        !any || (price_sites(planner, false, apart, failure) && price_sites(planner, true, fused, failure));
    if (ok && has_all_answers(planner)) {
        for (size_t value = 0; value < choices_size(planner); value++)
            if (fused[value] <= apart[value] && isfinite(fused[value]))
                planner->choices[value] &= ~(planner->timed[value] & kind);
        planner->round++;
    }
    free(apart);
    return ok;
}

static uint64_t hash_constants(const flow_t *flow) {
    uint64_t hash = FNV_START;
    LIST_EACH(at, &flow->steps) {
        const step_t *step = STEP(at);
        if (!step->y.storage->kept)
            continue;
        hash = fnv_bytes(hash, step->demand->key, strlen(step->demand->key));
        hash = (hash ^ (uint64_t)step->last_value) * 31 + (uint64_t)step->y.storage->place.offset;
    }
    return hash;
}

static bool settle(planner_t *planner, failure_t *failure) {
    if (!planner->flow) {
        planner->flow = new_zeroed(1, sizeof *planner->flow);
        if (!run_passes(planner, planner->choices, planner->flow, &planner->demands, failure))
            return false;
    }
    if (!has_all_answers(planner))
        return true;
    LIST_EACH(at, &planner->flow->steps) {
        STEP(at)->demand->is_used = true;
        if (STEP(at)->demand->failure.status) {
            *failure = STEP(at)->demand->failure;
            return step_blame(planner->flow, STEP(at), failure);
        }
    }
    memory_plan_t memory = lay_out_memory(planner->flow);
    memcpy(planner->arena_bytes, memory.arena_bytes, sizeof planner->arena_bytes);
    planner->constant_bytes = memory.constant_bytes;
    planner->constants_hash = hash_constants(planner->flow);
    if (larger_of(larger_of(memory.arena_bytes[0], memory.arena_bytes[1]), memory.constant_bytes) >=
        MOST_ARENA_BYTES)
        return FAIL(failure, STATUS_LIMIT,
                    "a graph's arena, and its block of constants, may each have 2^39 bytes");
    return planner->is_settled = true;
}

bool planner_advance(planner_t *planner, failure_t *failure) {
    while (!planner->is_settled && has_all_answers(planner))
        if (!(planner->round == TRIAGE      ? triage
              : planner->round < SITE_KINDS ? play_round
                                            : settle)(planner, failure))
            return false;
    return true;
}
