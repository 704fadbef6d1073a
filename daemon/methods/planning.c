#include "daemon/methods/planning.h"

#include <inttypes.h>

#include "base/allocate.h"
#include "daemon/methods/service.h"
#include "protocol/problem/names.h"

bool tune_options_read(tune_options_t *options, const request_t *request, fields_t *fields) {
    field_text(fields, "instance", options->instance, sizeof options->instance);
    options->policy = field_choice(fields, "policy", policy_names, POLICY_COUNT, POLICY_WAIT);
    options->survey = field_choice(fields, "survey", survey_names, SURVEY_KINDS, SURVEY_NONE);
    options->first = (int)field_int(fields, "first", 0, INT32_MAX, 0);
    options->only_tuned = field_bool(fields, "only_tuned", false);
    options->no_cooperative = field_bool(fields, "no_cooperative", false);
    options->retune = field_bool(fields, "retune", false);
    options->budget_seconds = (double)field_int(fields, "budget_ms", 0, INT32_MAX, 0) / 1000;
    options->seed = (uint64_t)field_int(fields, "seed", 0, INT64_MAX, 0);
    int64_t limit = field_int(fields, "max_workspace", 0, INT64_MAX, -1);
    options->cap_workspace = limit >= 0;
    options->workspace_limit = limit >= 0 ? limit : 0;
    options->owner = request->connection;
    return field_bool(fields, "progress", false) && !request->is_notification;
}

planning_t *planning_read(request_t *request, fields_t *fields, bool complete) {
    planning_t *planning = new_zeroed(1, sizeof *planning);
    planning->request = request;
    const msgpack_object *problem = field_value(fields, field_required(fields, "problem"));
    const msgpack_object *arguments = field_value(fields, "args");
    planning->reports_progress = tune_options_read(&planning->options, request, fields);
    if (fields_close(fields) && (planning->plan = plan_create(request->connection->user, fields->failure)) &&
        plan_read_problem(request->connection, problem, arguments, complete, &planning->plan->problem,
                          &planning->plan->call.arguments, fields->failure))
        return planning;
    planning_free(planning);
    return NULL;
}

void planning_free(planning_t *planning) {
    if (planning->plan)
        plan_drop(planning->plan);
    free(planning->entries);
    free(planning);
}

void planning_fail(planning_t *planning, const failure_t *failure) {
    request_fail(planning->request, failure);
    planning_free(planning);
}

static void complete_plan(planning_t *planning) {
    plan_t *plan = planning->plan;
    failure_t failure;
    if (plan->program && !(plan_charge_program(plan, &failure) &&
                           call_change(&plan->call, plan, planning->request->connection, NULL, &failure))) {
        planning_fail(planning, &failure);
        return;
    }
    if (planning->unmet_bytes)
        NOTE_ADD(planning->choice.note,
                 "%s for the first choice's workspace of %" PRId64 " bytes, so an instance that fits runs",
                 planning->unmet_by_limit ? "--user-memory leaves no room" : "the device has no memory",
                 planning->unmet_bytes);
    planning->ready(planning);
}

static void resolve(planning_t *planning);

static void settle_for_less(planning_t *planning, int64_t free_bytes, bool by_limit) {
    plan_t *plan = planning->plan;
    int64_t needed = workspace_needed(plan);
    if (!planning->unmet_bytes) {
        planning->unmet_bytes = needed;
        planning->unmet_by_limit = by_limit;
    }
    program_release(plan->program);
    plan->program = NULL;
    planning->options.cap_workspace = true;
    planning->options.workspace_limit = free_bytes < needed / 2 ? free_bytes : needed / 2;
    planning->options.retune = false;
    planning->options.survey = SURVEY_NONE;
    resolve(planning);
}

static void on_workspace(void *context, workspace_t *workspace, const failure_t *why, int64_t free_bytes) {
    planning_t *planning = context;
    if ((planning->plan->workspace = workspace)) {
        complete_plan(planning);
    } else if ((why->status == STATUS_NO_MEMORY || why->status == STATUS_LIMIT) &&
               !planning->options.instance[0] && !planning->request->connection->closed) {
        settle_for_less(planning, free_bytes, why->status == STATUS_LIMIT);
    } else {
        failure_t failure;
        failure_set(&failure, why->status, "the workspace of %s: %s", planning->choice.instance,
                    why->message);
        planning_fail(planning, &failure);
    }
}

/* Keeps an earlier survey's entries when a second choice has none. */
static void copy_choice(planning_t *planning, const choice_t *choice) {
    int entry_count = planning->choice.entry_count;
    if (choice->entry_count) {
        entry_count = choice->entry_count;
        free(planning->entries);
        planning->entries = new_zeroed((size_t)entry_count, sizeof *choice->entries);
        memcpy(planning->entries, choice->entries, (size_t)entry_count * sizeof *choice->entries);
    }
    planning->choice = *choice;
    planning->choice.entries = planning->entries;
    planning->choice.entry_count = entry_count;
}

static void on_choice(void *context, const choice_t *choice, const failure_t *failure) {
    planning_t *planning = context;
    planning->request->withdraw = NULL;
    if (!choice) {
        planning_fail(planning, failure);
        return;
    }
    copy_choice(planning, choice);
    plan_t *plan = planning->plan;
    plan->program = choice->program ? program_retain(choice->program) : NULL;
    plan->expected_us = choice->microseconds;
    plan->culprit.problem = choice->problem_hash;
    memcpy(plan->culprit.instance, choice->instance, sizeof choice->instance);
    if (planning->only_chooses)
        planning->ready(planning);
    else if (workspace_needed(plan))
        workspace_find(planning->request, workspace_needed(plan), false, on_workspace, planning);
    else
        complete_plan(planning);
}

void send_progress(request_t *request, const tune_progress_t *progress) {
    packer_t *packer = &request->connection->output;
    rpc_begin_notification(packer, "progress");
    pack_int(packer, "request", request->id);
    pack_int(packer, "done", progress->done);
    pack_int(packer, "total", progress->total);
    pack_text(packer, "instance", progress->best);
    pack_double(packer, "us", progress->best_microseconds);
    rpc_end(packer);
    connection_wake(request->connection);
}

static void on_progress(void *context, const tune_progress_t *progress) {
    send_progress(((planning_t *)context)->request, progress);
}

static void withdraw(void *state) {
    planning_t *planning = state;
    tuner_cancel(service.tuner, planning->ticket);
    request_fail_cancelled(planning->request);
    planning_free(planning);
}

/* Never 0, which would mean no limit. */
int64_t scratch_allowance(const user_t *user) {
    return larger_of(user_memory_left(user), 1);
}

static void resolve(planning_t *planning) {
    const problem_t *problem = &planning->plan->problem;
    planning->options.scratch_limit = scratch_allowance(planning->plan->user);
    const choice_t *choice = tuner_recall(service.tuner, problem, &planning->options);
    if (choice) {
        on_choice(planning, choice, NULL);
        return;
    }
    planning->request->connection->session->used_tuner = true;
    tune_callbacks_t callbacks = {planning->reports_progress ? on_progress : NULL, on_choice, planning};
    planning->ticket = tuner_resolve(service.tuner, problem, &planning->options, &callbacks);
    planning->request->withdraw = withdraw;
    planning->request->state = planning;
}

void planning_start(planning_t *planning, void (*ready)(planning_t *)) {
    planning->ready = ready;
    resolve(planning);
}
