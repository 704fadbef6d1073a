/* The methods `graph_explain`, `graph_recipe` and `graph_plan`. */
#include <stdio.h>

#include "base/allocate.h"
#include "daemon/methods/graph_planning.h"
#include "daemon/methods/methods.h"
#include "daemon/methods/recipes.h"
#include "daemon/methods/sequence.h"
#include "daemon/methods/service.h"

/* What a message has room for, beside the rest of the reply. */
enum { MOST_REPLY_BYTES = MESSAGE_MAX_BYTES - (1 << 18) };

static const char *const phase_names[PHASE_COUNT] = {"run", "prepare"};

static bool join(graph_planning_t *planning, failure_t *failure) {
    (void)failure;
    for (phase_t phase = 0; phase < PHASE_COUNT; phase++)
        planning->joined[phase] = planner_join(planning->planner, phase);
    planning->listing = planner_listing(planning->planner, planning->joined);
    return true;
}

static void pack_phase(packer_t *packer, const graph_planning_t *planning, phase_t phase) {
    const joined_t *joined = &planning->joined[phase];
    pack_map(packer, phase_names[phase]);
    pack_int(packer, "workspace", joined->recipe.workspace_bytes);
    pack_int(packer, "steps", joined->step_count);
    pack_int(packer, "launches", joined->recipe.launch_count);
    pack_double(packer, "tuned_us", joined->microseconds);
    pack_double(packer, "flops", joined->flops);
    pack_double(packer, "bytes", joined->bytes);
    pack_array(packer, "tensors");
    for (int i = 0; i < joined->recipe.tensor_count; i++)
        pack_int(packer, NULL, joined->recipe.tensors[i].argument);
    pack_end(packer);
    if (planning->recipes[phase].size)
        pack_binary(packer, "recipe", planning->recipes[phase].data, planning->recipes[phase].size);
    pack_end(packer);
}

static size_t reply_bytes(const graph_planning_t *planning) {
    const demands_t *demands = &planning->planner->demands;
    size_t bytes =
        strlen(planning->listing) + planning->recipes[PHASE_RUN].size + planning->recipes[PHASE_PREPARE].size;
    for (int i = 0; i < demands->count; i++)
        bytes += strlen(demands->items[i]->key) + 4;
    return bytes;
}

static bool fits_in_reply(const graph_planning_t *planning, failure_t *failure) {
    return reply_bytes(planning) <= MOST_REPLY_BYTES ||
           FAIL(failure, STATUS_LIMIT,
                "the graph's recipes and listing have %zu bytes, and a reply can hold %d",
                reply_bytes(planning), MOST_REPLY_BYTES);
}

static void reply(graph_planning_t *planning) {
    request_t *request = planning->request;
    const planner_t *planner = planning->planner;
    packer_t *packer = request_begin_reply(request);
    int problems = 0, predicted = 0;
    pack_array(packer, "keys");
    for (int i = 0; i < planner->demands.count; i++) {
        const demand_t *demand = planner->demands.items[i];
        problems += demand->is_used;
        predicted += demand->is_used && demand->is_predicted;
        if (!demand->named)
            pack_text(packer, NULL, demand->key);
    }
    pack_end(packer);
    pack_int(packer, "problems", problems);
    pack_int(packer, "predicted", predicted);
    pack_text(packer, "listing", planning->listing);
    pack_int(packer, "constant_bytes", planner->constant_bytes);
    pack_int(packer, "constants_hash", constants_hash_of(planner));
    pack_binary(packer, "choices", planner->choices, (size_t)planner->network.node_count + 1);
    for (phase_t phase = 0; phase < PHASE_COUNT; phase++)
        if (planning->joined[phase].step_count)
            pack_phase(packer, planning, phase);
    graph_planning_free(planning);
    request_end_reply(request);
}

static bool describe(graph_planning_t *planning, failure_t *failure) {
    return join(planning, failure) && fits_in_reply(planning, failure);
}

static void explain(graph_planning_t *planning) {
    graph_planning_offload(planning, describe, reply);
}

bool method_graph_explain(request_t *request, fields_t *fields) {
    graph_planning_t *planning = graph_planning_read(request, fields);
    if (!planning)
        return false;
    planning->only_explains = true;
    graph_planning_start(planning, explain);
    return true;
}

static bool encode_recipes(graph_planning_t *planning, failure_t *failure) {
    join(planning, failure);
    for (phase_t phase = 0; phase < PHASE_COUNT; phase++) {
        const joined_t *joined = &planning->joined[phase];
        for (int i = 0; i < joined->demand_count; i++)
            if (!program_may_run(((answer_t *)joined->demands[i]->kept)->program, failure))
                return false;
        if (joined->step_count &&
            !recipe_encode_for_reply(&planning->recipes[phase], &joined->recipe, failure))
            return false;
    }
    return fits_in_reply(planning, failure);
}

static void send_recipes(graph_planning_t *planning) {
    graph_planning_offload(planning, encode_recipes, reply);
}

bool method_graph_recipe(request_t *request, fields_t *fields) {
    graph_planning_t *planning = recipe_format_is_known(fields) ? graph_planning_read(request, fields) : NULL;
    if (planning)
        graph_planning_start(planning, send_recipes);
    return planning != NULL;
}

static bool create_plan(graph_planning_t *planning, phase_t phase, failure_t *failure) {
    const joined_t *joined = &planning->joined[phase];
    const network_t *network = &planning->planner->network;
    graph_plan_t *plan = planning->plans[phase] =
        graph_plan_create(planning->request->connection->user,
                          network->input_count + network->output_count + 1, joined->step_count);
    for (int i = 0; i < joined->step_count; i++) {
        const joined_step_t *step = &joined->steps[i];
        plan->steps[i] = (graph_step_t){step->first_launch, step->launch_count,
                                        ((answer_t *)step->demand->kept)->culprit, step->microseconds};
    }
    if (!(plan->program = program_create(service.device, &joined->recipe, failure)))
        return false;
    for (int i = 0; i < joined->demand_count; i++)
        program_rely_as(plan->program, ((answer_t *)joined->demands[i]->kept)->program);
    return true;
}

static bool create_plans(graph_planning_t *planning, failure_t *failure) {
    join(planning, failure);
    for (phase_t phase = 0; phase < PHASE_COUNT; phase++)
        if (planning->ids[phase] && planning->joined[phase].step_count &&
            !create_plan(planning, phase, failure))
            return false;
    return fits_in_reply(planning, failure);
}

static bool keep_plans(graph_planning_t *planning, failure_t *failure) {
    id_table_t *sequences = &planning->request->connection->session->sequences;
    sequence_t *made[PHASE_COUNT] = {0};
    for (phase_t phase = 0; phase < PHASE_COUNT; phase++) {
        graph_plan_t *plan = planning->plans[phase];
        if (plan && !(graph_plan_charge(plan, failure) && (made[phase] = sequence_of_graph(plan, failure)))) {
            if (made[PHASE_RUN])
                sequence_drop(made[PHASE_RUN]);
            return false;
        }
        planning->plans[phase] = NULL;
    }
    for (phase_t phase = 0; phase < PHASE_COUNT; phase++)
        if (made[phase])
            must_have(id_table_add(sequences, planning->ids[phase], made[phase]));
    return true;
}

static graph_plan_t *plan_without_arena(const graph_planning_t *planning) {
    for (phase_t phase = 0; phase < PHASE_COUNT; phase++)
        if (planning->plans[phase] && !planning->plans[phase]->workspace &&
            (planning->planner->arena_bytes[phase] || graph_plan_is_small(planning->plans[phase])))
            return planning->plans[phase];
    return NULL;
}

static void find_arenas(graph_planning_t *planning);

static void on_workspace(void *context, workspace_t *workspace, const failure_t *why, int64_t free_bytes) {
    (void)free_bytes;
    failure_t failure;
    if ((plan_without_arena(context)->workspace = workspace)) {
        find_arenas(context);
    } else {
        failure_set(&failure, why->status, "the graph's arena: %s", why->message);
        graph_planning_fail(context, &failure);
    }
}

static void find_arenas(graph_planning_t *planning) {
    const graph_plan_t *plan = plan_without_arena(planning);
    failure_t failure;
    if (plan)
        workspace_find(planning->request, program_recipe(plan->program)->workspace_bytes,
                       graph_plan_wants_private_arena(plan), on_workspace, planning);
    else if (keep_plans(planning, &failure))
        reply(planning);
    else
        graph_planning_fail(planning, &failure);
}

static void make_plans(graph_planning_t *planning) {
    graph_planning_offload(planning, create_plans, find_arenas);
}

bool method_graph_plan(request_t *request, fields_t *fields) {
    uint32_t ids[PHASE_COUNT];
    for (phase_t phase = 0; phase < PHASE_COUNT; phase++)
        if ((ids[phase] = field_id(fields, phase_names[phase])) && fields->ok)
            fields->ok = plan_id_is_free(request->connection, ids[phase], fields->failure);
    if (ids[PHASE_RUN] == ids[PHASE_PREPARE])
        field_fail(fields, "run", ids[PHASE_RUN] ? "must differ from prepare" : "is missing");
    graph_planning_t *planning = graph_planning_read(request, fields);
    if (!planning)
        return false;
    memcpy(planning->ids, ids, sizeof ids);
    graph_planning_start(planning, make_plans);
    return true;
}
