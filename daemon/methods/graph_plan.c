#include "daemon/methods/graph_plan.h"

#include <inttypes.h>

#include "base/allocate.h"
#include "daemon/methods/buffer.h"

/* The kernels of a graph with a larger arena fill the device by themselves. */
enum { SMALL_ARENA_BYTES = 16 << 20 };

graph_plan_t *graph_plan_create(user_t *user, int argument_count, int step_count) {
    graph_plan_t *plan = new_zeroed(1, sizeof *plan);
    *plan = (graph_plan_t){.user = user,
                           .argument_count = argument_count,
                           .step_count = step_count,
                           .references = new_zeroed((size_t)argument_count, sizeof(reference_t)),
                           .steps = new_zeroed((size_t)step_count, sizeof(graph_step_t)),
                           .bounds = new_zeroed((size_t)step_count, sizeof(bound_t *))};
    return plan;
}

bool graph_plan_charge(graph_plan_t *plan, failure_t *failure) {
    int64_t bytes = program_charge(plan->program) + plan->argument_count * (int64_t)sizeof(recipe_tensor_t) +
                    plan->step_count * (int64_t)sizeof(graph_step_t);
    if (!user_take(plan->user, QUOTA_PLAN_MEMORY, bytes, failure))
        return false;
    plan->charged_bytes = bytes;
    return true;
}

static void unbind(bound_t **bounds, int count) {
    for (int i = 0; i < count; i++) {
        bound_free(bounds[i]);
        bounds[i] = NULL;
    }
}

void graph_plan_free(graph_plan_t *plan) {
    if (!plan)
        return;
    unbind(plan->bounds, plan->step_count);
    program_release(plan->program);
    workspace_release(plan->workspace);
    user_give_back(plan->user, QUOTA_PLAN_MEMORY, plan->charged_bytes);
    free(plan->references);
    free(plan->steps);
    free(plan->bounds);
    free(plan);
}

bool graph_plan_is_small(const graph_plan_t *plan) {
    const compiled_recipe_t *recipe = program_recipe(plan->program);
    for (int i = 0; i < recipe->launch_count; i++)
        if (recipe->launches[i].cooperative)
            return false;
    return recipe->workspace_bytes <= SMALL_ARENA_BYTES;
}

bool graph_plan_wants_private_arena(const graph_plan_t *plan) {
    double expected_us = 0;
    for (int i = 0; i < plan->step_count; i++)
        expected_us += plan->steps[i].expected_us;
    return graph_plan_is_small(plan) || expected_us > PART_US;
}

static bool is_within(const msgpack_object *value, uint64_t least, uint64_t most) {
    return value->type == MSGPACK_OBJECT_POSITIVE_INTEGER && value->via.u64 >= least &&
           value->via.u64 <= most;
}

static bool read_changes(const graph_plan_t *plan, const msgpack_object *changes, reference_t *references,
                         failure_t *failure) {
    if (changes->type != MSGPACK_OBJECT_ARRAY || changes->via.array.size > (uint32_t)plan->argument_count)
        return FAIL(failure, STATUS_INVALID, "args: must be a list of at most %d tensors",
                    plan->argument_count);
    for (uint32_t i = 0; i < changes->via.array.size; i++) {
        const msgpack_object *change = &changes->via.array.ptr[i];
        if (change->type == MSGPACK_OBJECT_NIL)
            continue;
        const msgpack_object *pair = change->via.array.ptr;
        if (change->type != MSGPACK_OBJECT_ARRAY || change->via.array.size != 2 ||
            !is_within(&pair[0], 1, UINT32_MAX) || !is_within(&pair[1], 0, INT64_MAX))
            return FAIL(failure, STATUS_INVALID, "args[%" PRIu32 "]: must be [buffer, offset], or nil", i);
        references[i] = (reference_t){(uint32_t)pair[0].via.u64, (int64_t)pair[1].via.u64};
    }
    return true;
}

static bool has_all_tensors(const graph_plan_t *plan, const reference_t *references, failure_t *failure) {
    const compiled_recipe_t *recipe = program_recipe(plan->program);
    for (const recipe_tensor_t *need = recipe->tensors; need < recipe->tensors + recipe->tensor_count;
         need++) {
        reference_t reference = references[need->argument];
        if (!reference.buffer)
            return FAIL(failure, STATUS_INVALID, "%s: is not bound", need->name);
        if (reference.offset == RELEASED)
            return FAIL(failure, STATUS_NOT_FOUND,
                        "%s: buffer %" PRIu32 " has been released, or shared since it was bound", need->name,
                        reference.buffer);
    }
    return true;
}

static bool locate(const graph_plan_t *plan, const connection_t *connection, const reference_t *references,
                   uint64_t *addresses, failure_t *failure) {
    const compiled_recipe_t *recipe = program_recipe(plan->program);
    for (const recipe_tensor_t *need = recipe->tensors; need < recipe->tensors + recipe->tensor_count;
         need++) {
        reference_t reference = references[need->argument];
        if (!reference.buffer || reference.offset == RELEASED)
            continue;
        const buffer_t *buffer =
            buffer_on_device(connection, reference.buffer, need->written, need->name, failure);
        if (!buffer)
            return false;
        int64_t extent = tensor_extent(&need->tensor);
        if (reference.offset > buffer->size || extent > buffer->size - reference.offset)
            return FAIL(failure, STATUS_INVALID,
                        "%s: it spans %" PRId64 " bytes from offset %" PRId64 ", but its buffer has %" PRId64,
                        need->name, extent, reference.offset, buffer->size);
        addresses[need->argument] = buffer->memory.address + (uint64_t)reference.offset;
    }
    return true;
}

static bool bind_steps(const graph_plan_t *plan, const uint64_t *tensors, bound_t **bounds,
                       failure_t *failure) {
    uint64_t counters = workspace_counters(plan->workspace);
    addresses_t addresses = {tensors, workspace_region(plan->workspace).address,
                             counters ? counters : engine_counters().address, NULL};
    bool bound = program_check_addresses(plan->program, tensors, plan->argument_count, failure);
    for (int i = 0; i < plan->step_count && bound; i++)
        bound = (bounds[i] = program_bind_part(plan->program, &addresses, plan->steps[i].first_launch,
                                               plan->steps[i].launch_count, failure)) != NULL;
    return bound;
}

bool graph_plan_bind(graph_plan_t *plan, const connection_t *connection, const msgpack_object *changes,
                     failure_t *failure) {
    size_t size = (size_t)plan->argument_count * sizeof(reference_t);
    reference_t *references = memcpy(new_zeroed(1, size), plan->references, size);
    uint64_t *addresses = new_zeroed((size_t)plan->argument_count, sizeof *addresses);
    bound_t **bounds = new_zeroed((size_t)plan->step_count, sizeof(bound_t *));
    bool ok = read_changes(plan, changes, references, failure) &&
              locate(plan, connection, references, addresses, failure) &&
              (!has_all_tensors(plan, references, NULL) || bind_steps(plan, addresses, bounds, failure));
    unbind(ok ? plan->bounds : bounds, plan->step_count);
    if (ok) {
        memcpy(plan->references, references, size);
        memcpy(plan->bounds, bounds, (size_t)plan->step_count * sizeof(bound_t *));
    }
    free(references);
    free(addresses);
    free(bounds);
    return ok;
}

bool graph_plan_is_ready(const graph_plan_t *plan, failure_t *failure) {
    return plan->bounds[0] || has_all_tensors(plan, plan->references, failure);
}

bool graph_plan_forget_buffer(graph_plan_t *plan, uint32_t id) {
    const compiled_recipe_t *recipe = program_recipe(plan->program);
    bool named = false;
    for (int i = 0; i < recipe->tensor_count; i++) {
        reference_t *reference = &plan->references[recipe->tensors[i].argument];
        if (reference->buffer == id) {
            reference->offset = RELEASED;
            named = true;
        }
    }
    if (named)
        unbind(plan->bounds, plan->step_count);
    return named;
}
