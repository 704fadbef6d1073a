/* Plans' scratch memory. Plans that need about as much share one block, and so never run side by side. A
 * private block is shared only within one connection, whose runs are in order anyway. */
#ifndef CKD_DAEMON_METHODS_WORKSPACE_H
#define CKD_DAEMON_METHODS_WORKSPACE_H

#include "daemon/device/program.h"
#include "daemon/server/request.h"

/* One user's share of a block, which counts against their memory once, however many plans have it. */
typedef struct workspace workspace_t;

/* Shares a block, or allocates one, for the request's user. Calls `found`, now or later: with a reference, or
 * with NULL, the reason, and the bytes that are left. */
typedef void (*workspace_found_t)(void *context, workspace_t *workspace, const failure_t *failure,
                                  int64_t free_bytes);
void workspace_find(request_t *request, int64_t bytes, bool is_private, workspace_found_t found,
                    void *context);

/* These three accept NULL. */
void workspace_release(workspace_t *workspace);
region_t workspace_region(const workspace_t *workspace);
/* A private one has counters of its own. 0 for any other. */
uint64_t workspace_counters(const workspace_t *workspace);

/* A block with no reference outlasts one sweep, so that runs without a plan do not allocate each time. */
void workspaces_sweep(bool at_once);
int64_t workspaces_bytes(void);

/* Gives back the device memory that is kept only in case it is wanted again. Returns the lane on which to
 * allocate, so as to come after that. */
lane_t spare_memory(void);

#endif
