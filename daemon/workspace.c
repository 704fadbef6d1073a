#include "daemon/workspace.h"

#include "daemon/base.h"
#include "daemon/buffer.h"
#include "daemon/service.h"

/* A small plan must not keep a huge block alive. */
enum { MIN_BYTES = 1 << 20, ALWAYS_SHARED_BYTES = 64 << 20, MAX_EXCESS = 4 };

struct workspace {
    link_t link;
    memory_t memory;
    int references;
    bool unused; /* since the last sweep */
};

static link_t workspaces = {&workspaces, &workspaces};

workspace_t *workspace_share(int64_t bytes) {
    workspace_t *best = NULL;
    LIST_EACH(at, &workspaces) {
        workspace_t *workspace = OWNER(at, workspace_t, link);
        int64_t size = workspace->memory.size;
        if (size >= bytes && (size <= ALWAYS_SHARED_BYTES || size / MAX_EXCESS <= bytes) &&
            (!best || size > best->memory.size))
            best = workspace;
    }
    if (best) {
        best->references++;
        best->unused = false;
    }
    return best;
}

bool workspace_allocate(int64_t bytes, memory_t *memory, failure_t *failure) {
    int64_t step = MIN_BYTES;
    while (step < bytes / 4)
        step *= 2;
    return device_alloc(service.device, round_up(bytes, step), memory, failure) ||
           device_alloc(service.device, bytes, memory, failure);
}

workspace_t *workspace_adopt(memory_t memory) {
    workspace_t *workspace = new_zeroed(1, sizeof *workspace);
    workspace->memory = memory;
    workspace->references = 1;
    list_append(&workspaces, &workspace->link);
    return workspace;
}

void workspace_release(workspace_t *workspace) {
    if (workspace)
        workspace->references--;
}

region_t workspace_region(const workspace_t *workspace) {
    return workspace ? (region_t){workspace->memory.address, workspace->memory.size} : (region_t){0};
}

void workspaces_sweep(bool at_once) {
    LIST_EACH(at, &workspaces) {
        workspace_t *workspace = OWNER(at, workspace_t, link);
        if (workspace->references)
            continue;
        if (at_once || workspace->unused) {
            list_remove(at);
            release_memory_later(workspace->memory);
            free(workspace);
        } else {
            workspace->unused = true;
        }
    }
}

int64_t workspaces_bytes(void) {
    int64_t bytes = 0;
    LIST_EACH(at, &workspaces) {
        bytes += OWNER(at, workspace_t, link)->memory.size;
    }
    return bytes;
}
