#include "daemon/methods/sequence.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/allocate.h"
#include "daemon/methods/methods.h"
#include "daemon/methods/service.h"

enum { PART_STEPS = 512, RUNS_TO_RECORD = 2 };

typedef struct {
    plan_t *plan;
    call_t call;
} sequence_step_t;

typedef struct {
    int first, count;
    double expected_us;
    const culprit_t *culprit;
    graph_t *graph;
    int runs; /* since its arguments changed */
} part_t;

struct sequence {
    uint32_t id;
    user_t *user;
    int64_t charged_bytes;
    bool overlap, is_independent;
    int step_count, part_count;
    sequence_step_t *steps; /* or else they are those of */
    graph_plan_t *graph_plan;
    bound_t **bounds; /* the steps', side by side */
    part_t *parts;
};

typedef struct {
    task_t task;
    graph_t *graph;
} scrapping_t;

static void destroy_graph(task_t *task) {
    graph_destroy(OWNER(task, scrapping_t, task)->graph);
}

static void scrap_graph(part_t *part) {
    part->runs = 0;
    if (!part->graph)
        return;
    scrapping_t *scrapping = new_zeroed(1, sizeof *scrapping);
    scrapping->graph = part->graph;
    part->graph = NULL;
    offload(LANE_FREE, &scrapping->task, destroy_graph, task_free);
}

static void scrap_graphs(sequence_t *sequence) {
    for (int i = 0; i < sequence->part_count; i++)
        scrap_graph(&sequence->parts[i]);
}

void sequence_drop(void *object) {
    sequence_t *sequence = object;
    scrap_graphs(sequence);
    for (int i = 0; sequence->steps && i < sequence->step_count && sequence->steps[i].plan; i++) {
        call_unbind(&sequence->steps[i].call);
        plan_drop(sequence->steps[i].plan);
    }
    user_give_back(sequence->user, QUOTA_PLAN_MEMORY, sequence->charged_bytes);
    user_give_back(sequence->user, QUOTA_STEPS, sequence->step_count);
    user_give_back(sequence->user, QUOTA_PLANS, 1);
    free(sequence->steps);
    if (sequence->graph_plan)
        graph_plan_free(sequence->graph_plan);
    else
        free((void *)sequence->bounds);
    free(sequence->parts);
    free(sequence);
}

static void note_change(sequence_t *sequence, int step) {
    sequence->bounds[step] = sequence->steps[step].call.bound;
    part_t *part = sequence->parts;
    while (step >= part->first + part->count)
        part++;
    scrap_graph(part);
}

void sequence_forget_buffer(sequence_t *sequence, uint32_t id) {
    if (sequence->graph_plan && graph_plan_forget_buffer(sequence->graph_plan, id))
        scrap_graphs(sequence);
    for (int i = 0; sequence->steps && i < sequence->step_count; i++)
        if (call_forget_buffer(&sequence->steps[i].call, id))
            note_change(sequence, i);
}

bool sequence_bind(sequence_t *sequence, const connection_t *connection, int step,
                   const msgpack_object *changes, failure_t *failure) {
    if (sequence->graph_plan) {
        if (step >= 0)
            return FAIL(failure, STATUS_INVALID, "step: a graph is bound as a whole");
        if (!graph_plan_bind(sequence->graph_plan, connection, changes, failure))
            return false;
        scrap_graphs(sequence);
        return true;
    }
    if (step < 0 || step >= sequence->step_count)
        return FAIL(failure, STATUS_INVALID, "step: this sequence needs one from 0 to %d",
                    sequence->step_count - 1);
    if (!call_change(&sequence->steps[step].call, sequence->steps[step].plan, connection, changes, failure))
        return false;
    note_change(sequence, step);
    return true;
}

static bool blame_step(int step, failure_t *failure) {
    return FAIL(failure, failure->status, "steps[%d].%s", step, failure->message);
}

bool sequence_is_ready(const sequence_t *sequence, failure_t *failure) {
    if (sequence->graph_plan)
        return graph_plan_is_ready(sequence->graph_plan, failure);
    for (int i = 0; i < sequence->step_count; i++)
        if (!sequence->bounds[i] &&
            !call_is_ready(&sequence->steps[i].call, &sequence->steps[i].plan->problem, failure))
            return blame_step(i, failure);
    return true;
}

typedef struct {
    errand_t errand;
    sequence_t *sequence;
    sequence_prepared_t then;
    void *context;
} recording_t;

/* A part that cannot have a graph goes on without. */
static bool record(errand_t *errand, failure_t *failure) {
    sequence_t *sequence = ((recording_t *)errand)->sequence;
    for (part_t *part = sequence->parts; part < sequence->parts + sequence->part_count; part++) {
        if (part->graph || part->runs != RUNS_TO_RECORD)
            continue;
        part->graph = graph_create(service.device, sequence->bounds + part->first, part->count,
                                   sequence->overlap, failure);
        if (!part->graph)
            log_warn("a sequence will run without a graph: %s", failure->message);
        else if (graph_ran_while_recorded(part->graph))
            return FAIL(failure, STATUS_DEVICE,
                        "the runtime ran kernels that it was to record, so the sequence's outputs may have "
                        "changed. Graphs are off from now on: restore the outputs, and try again");
    }
    return true;
}

static void on_recorded(errand_t *errand, const failure_t *failure) {
    recording_t *recording = (recording_t *)errand;
    recording->then(errand->request, recording->context, failure);
}

static void record_then(sequence_t *sequence, request_t *request, sequence_prepared_t then, void *context) {
    recording_t *recording = new_zeroed(1, sizeof *recording);
    *recording = (recording_t){.sequence = sequence, .then = then, .context = context};
    request_offload(request, LANE_ANY, &recording->errand, record, on_recorded);
}

void sequence_prepare(sequence_t *sequence, request_t *request, sequence_prepared_t then, void *context) {
    bool due = false;
    for (part_t *part = sequence->parts; part < sequence->parts + sequence->part_count; part++)
        due |= part->runs < RUNS_TO_RECORD && ++part->runs == RUNS_TO_RECORD;
    if (due)
        record_then(sequence, request, then, context);
    else
        then(request, context, NULL);
}

int sequence_job_count(const sequence_t *sequence, bool by_step) {
    return by_step ? sequence->step_count : sequence->part_count;
}

static job_t job_of_step(const sequence_t *sequence, int index) {
    job_t job = {.bounds = sequence->bounds + index, .bound_count = 1};
    if (sequence->steps) {
        job.culprit = &sequence->steps[index].plan->culprit;
        job.expected_us = sequence->steps[index].plan->expected_us;
    } else {
        job.culprit = &sequence->graph_plan->steps[index].culprit;
        job.expected_us = sequence->graph_plan->steps[index].expected_us;
    }
    return job;
}

void sequence_describe_jobs(const sequence_t *sequence, bool by_step, job_t *jobs) {
    for (int i = 0; by_step && i < sequence->step_count; i++)
        jobs[i] = job_of_step(sequence, i);
    for (int i = 0; !by_step && i < sequence->part_count; i++) {
        const part_t *part = &sequence->parts[i];
        jobs[i] = (job_t){.graph = part->graph,
                          .bounds = sequence->bounds + part->first,
                          .bound_count = part->count,
                          .overlap = sequence->overlap,
                          .culprit = part->culprit,
                          .expected_us = part->expected_us};
    }
    for (int i = 0; sequence->graph_plan && i < sequence_job_count(sequence, by_step); i++) {
        jobs[i].private_counters = workspace_counters(sequence->graph_plan->workspace);
        jobs[i].is_independent = sequence->is_independent;
        jobs[i].resumes = i > 0 && !jobs[i].private_counters;
    }
}

static void cut_into_parts(sequence_t *sequence) {
    sequence->parts = new_zeroed((size_t)sequence->step_count, sizeof *sequence->parts);
    part_t *part = NULL;
    for (int i = 0; i < sequence->step_count; i++) {
        job_t step = job_of_step(sequence, i);
        if (!part || part->count == PART_STEPS || part->expected_us >= PART_US) {
            part = &sequence->parts[sequence->part_count++];
            *part = (part_t){.first = i, .culprit = step.culprit};
        }
        part->count++;
        part->expected_us += step.expected_us;
        if (part->culprit && !culprits_equal(part->culprit, step.culprit))
            part->culprit = NULL;
    }
}

static bool read_step(sequence_t *sequence, int index, const connection_t *connection,
                      const msgpack_object *map, failure_t *failure) {
    char path[32];
    snprintf(path, sizeof path, "steps[%d]", index);
    fields_t fields = fields_open(map, path, failure);
    uint32_t id = field_id(&fields, field_required(&fields, "plan"));
    const msgpack_object *changes = field_value(&fields, "args");
    if (!fields_close(&fields))
        return false;
    if (id_table_find(&connection->session->sequences, id))
        return FAIL(failure, STATUS_INVALID, "%s.plan: %" PRIu32 " is a sequence, and these do not nest",
                    path, id);
    sequence_step_t *step = &sequence->steps[index];
    if (!(step->plan = plan_find(connection, id, "plan", failure)))
        return blame_step(index, failure);
    step->plan->references++;
    int64_t bytes = (int64_t)(sizeof(sequence_step_t) + sizeof(part_t)) + call_charge(step->plan->program);
    if (!user_take(sequence->user, QUOTA_PLAN_MEMORY, bytes, failure))
        return FAIL(failure, STATUS_LIMIT, "%s: %s", path, failure->message);
    sequence->charged_bytes += bytes;
    step->call.arguments = step->plan->call.arguments;
    if (!call_change(&step->call, step->plan, connection, changes, failure))
        return blame_step(index, failure);
    sequence->bounds[index] = step->call.bound;
    return true;
}

static sequence_t *new_sequence(user_t *user, uint32_t step_count, failure_t *failure) {
    if (step_count == 0 || step_count > MAX_SEQUENCE_STEPS) {
        failure_set(failure, step_count ? STATUS_LIMIT : STATUS_INVALID,
                    "steps: there are %" PRIu32 ", and a sequence has 1 to %d", step_count,
                    MAX_SEQUENCE_STEPS);
        return NULL;
    }
    if (!user_take(user, QUOTA_PLANS, 1, failure))
        return NULL;
    if (!user_take(user, QUOTA_STEPS, step_count, failure)) {
        user_give_back(user, QUOTA_PLANS, 1);
        return NULL;
    }
    sequence_t *sequence = new_zeroed(1, sizeof *sequence);
    sequence->user = user;
    sequence->step_count = (int)step_count;
    return sequence;
}

sequence_t *sequence_of_graph(graph_plan_t *plan, failure_t *failure) {
    sequence_t *sequence = new_sequence(plan->user, (uint32_t)plan->step_count, failure);
    if (!sequence)
        return NULL;
    sequence->graph_plan = plan;
    sequence->bounds = plan->bounds;
    sequence->overlap = true;
    sequence->is_independent = graph_plan_is_small(plan);
    cut_into_parts(sequence);
    return sequence;
}

static sequence_t *read_sequence(connection_t *connection, fields_t *fields, failure_t *failure) {
    uint32_t id = field_id(fields, field_required(fields, "plan"));
    const msgpack_object_array *steps = field_array(fields, field_required(fields, "steps"));
    bool overlap = field_bool(fields, "overlap", false);
    if (!fields_close(fields) || !plan_id_is_free(connection, id, failure))
        return NULL;
    sequence_t *sequence = new_sequence(connection->user, steps->size, failure);
    if (!sequence)
        return NULL;
    sequence->steps = new_zeroed(steps->size, sizeof(sequence_step_t));
    sequence->bounds = (bound_t **)new_zeroed(steps->size, sizeof(bound_t *));
    sequence->id = id;
    sequence->overlap = overlap;
    for (int i = 0; i < sequence->step_count; i++) {
        if (!read_step(sequence, i, connection, &steps->ptr[i], failure)) {
            sequence_drop(sequence);
            return NULL;
        }
    }
    cut_into_parts(sequence);
    must_have(id_table_add(&connection->session->sequences, id, sequence));
    return sequence;
}

static void reply_once_recorded(request_t *request, void *context, const failure_t *failure) {
    if (!failure) {
        request_succeed(request);
        return;
    }
    sequence_drop(id_table_take(&request->connection->session->sequences, ((sequence_t *)context)->id));
    request_fail(request, failure);
}

bool method_sequence(request_t *request, fields_t *fields) {
    sequence_t *sequence = read_sequence(request->connection, fields, fields->failure);
    if (!sequence)
        return false;
    if (!sequence_is_ready(sequence, fields->failure))
        return request_succeed(request);
    for (int i = 0; i < sequence->part_count; i++)
        sequence->parts[i].runs = RUNS_TO_RECORD;
    record_then(sequence, request, reply_once_recorded, sequence);
    return true;
}
