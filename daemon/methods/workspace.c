#include "daemon/methods/workspace.h"

#include "base/allocate.h"
#include "daemon/methods/service.h"

/* A small plan must not keep a huge block alive. */
enum { MIN_BYTES = 1 << 20, ALWAYS_SHARED_BYTES = 64 << 20, MAX_EXCESS = 4 };

typedef struct {
    link_t link, workspaces;
    memory_t memory;
    const connection_t *owner; /* of a private one, which begins with its counters */
    bool unused;               /* since the last sweep */
} block_t;

struct workspace {
    link_t link;
    block_t *block;
    user_t *user;
    int64_t charged_bytes; /* the most that a plan of the user's has needed of the block */
    int references;
};

static link_t blocks = {&blocks, &blocks};

static workspace_t *new_workspace(block_t *block, user_t *user, int64_t charged_bytes) {
    workspace_t *workspace = new_zeroed(1, sizeof *workspace);
    *workspace = (workspace_t){.block = block, .user = user, .charged_bytes = charged_bytes, .references = 1};
    list_append(&block->workspaces, &workspace->link);
    block->unused = false;
    return workspace;
}

/* A private block passes to another connection once no plan has it. */
static bool may_serve(const block_t *block, const connection_t *owner) {
    return block->owner == owner || (block->owner && owner && list_empty(&block->workspaces));
}

static block_t *best_block(const connection_t *owner, int64_t bytes) {
    block_t *best = NULL;
    LIST_EACH(at, &blocks) {
        block_t *block = OWNER(at, block_t, link);
        int64_t size = block->memory.size;
        if (may_serve(block, owner) && size >= bytes &&
            (size <= ALWAYS_SHARED_BYTES || size / MAX_EXCESS <= bytes) &&
            (!best || size > best->memory.size))
            best = block;
    }
    return best;
}

/* NULL unless a block exists that the user can afford. */
static workspace_t *share(user_t *user, const connection_t *owner, int64_t bytes) {
    block_t *block = best_block(owner, bytes);
    if (!block)
        return NULL;
    block->owner = owner;
    LIST_EACH(at, &block->workspaces) {
        workspace_t *workspace = OWNER(at, workspace_t, link);
        if (workspace->user != user)
            continue;
        int64_t more = larger_of(bytes - workspace->charged_bytes, 0);
        if (!user_take(user, QUOTA_PLAN_MEMORY, more, NULL))
            return NULL;
        workspace->charged_bytes += more;
        workspace->references++;
        return workspace;
    }
    return user_take(user, QUOTA_PLAN_MEMORY, bytes, NULL) ? new_workspace(block, user, bytes) : NULL;
}

typedef struct {
    errand_t errand;
    int64_t bytes, free_bytes;
    memory_t memory;
    const connection_t *owner;
    bool is_retry;
    workspace_found_t found;
    void *context;
} finding_t;

/* With room for plans that need a little more. */
static bool allocate(errand_t *errand, failure_t *failure) {
    finding_t *finding = (finding_t *)errand;
    int64_t step = MIN_BYTES;
    while (step < finding->bytes / 4)
        step *= 2;
    if (!device_alloc(service.device, round_up(finding->bytes, step), &finding->memory, failure) &&
        !device_alloc(service.device, finding->bytes, &finding->memory, failure)) {
        finding->free_bytes = service.device->driver->free_bytes(service.device);
        return false;
    }
    if (!finding->owner ||
        device_fill(service.device, NULL, finding->memory.address, 0, MAX_COUNTER_BYTES, failure))
        return true;
    device_release(service.device, &finding->memory);
    return false;
}

static void on_allocated(errand_t *errand, const failure_t *failure) {
    finding_t *finding = (finding_t *)errand;
    user_t *user = errand->request->connection->user;
    if (!failure) {
        block_t *block = new_zeroed(1, sizeof *block);
        block->memory = finding->memory;
        block->owner = finding->owner;
        list_init(&block->workspaces);
        list_append(&blocks, &block->link);
        finding->found(finding->context, new_workspace(block, user, finding->bytes), NULL, 0);
    } else if (failure->status == STATUS_NO_MEMORY && !finding->is_retry) {
        finding_t *again = new_zeroed(1, sizeof *again);
        *again = *finding;
        again->is_retry = true;
        request_offload(errand->request, spare_memory(), &again->errand, allocate, on_allocated);
    } else {
        user_give_back(user, QUOTA_PLAN_MEMORY, finding->bytes);
        finding->found(finding->context, NULL, failure, finding->free_bytes);
    }
}

void workspace_find(request_t *request, int64_t bytes, bool is_private, workspace_found_t found,
                    void *context) {
    user_t *user = request->connection->user;
    const connection_t *owner = is_private ? request->connection : NULL;
    bytes += is_private ? MAX_COUNTER_BYTES : 0;
    workspace_t *shared = share(user, owner, bytes);
    failure_t refusal;
    if (shared) {
        found(context, shared, NULL, 0);
    } else if (!user_take(user, QUOTA_PLAN_MEMORY, bytes, &refusal)) {
        found(context, NULL, &refusal, user_memory_left(user));
    } else {
        finding_t *finding = new_zeroed(1, sizeof *finding);
        *finding = (finding_t){.bytes = bytes, .owner = owner, .found = found, .context = context};
        request_offload(request, LANE_ANY, &finding->errand, allocate, on_allocated);
    }
}

void workspace_release(workspace_t *workspace) {
    if (!workspace || --workspace->references)
        return;
    user_give_back(workspace->user, QUOTA_PLAN_MEMORY, workspace->charged_bytes);
    list_remove(&workspace->link);
    free(workspace);
}

region_t workspace_region(const workspace_t *workspace) {
    if (!workspace)
        return (region_t){0};
    const memory_t *memory = &workspace->block->memory;
    int64_t skipped = workspace->block->owner ? MAX_COUNTER_BYTES : 0;
    return (region_t){memory->address + (uint64_t)skipped, memory->size - skipped};
}

uint64_t workspace_counters(const workspace_t *workspace) {
    return workspace && workspace->block->owner ? workspace->block->memory.address : 0;
}

void workspaces_sweep(bool at_once) {
    LIST_EACH(at, &blocks) {
        block_t *block = OWNER(at, block_t, link);
        if (!list_empty(&block->workspaces))
            continue;
        if (at_once || block->unused) {
            list_remove(at);
            offload_release(service.device, block->memory);
            free(block);
        } else {
            block->unused = true;
        }
    }
}

int64_t workspaces_bytes(void) {
    int64_t bytes = 0;
    LIST_EACH(at, &blocks) {
        bytes += OWNER(at, block_t, link)->memory.size;
    }
    return bytes;
}

lane_t spare_memory(void) {
    bool tuner_has_some = tuner_status(service.tuner).scratch_bytes > 0;
    tuner_release_memory(service.tuner);
    workspaces_sweep(true);
    return tuner_has_some ? LANE_TUNING : LANE_FREE;
}
