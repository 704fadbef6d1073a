/* Plans' scratch memory. All runs are on one stream, so plans that need about as much share one block. */
#ifndef CKD_DAEMON_WORKSPACE_H
#define CKD_DAEMON_WORKSPACE_H

#include "daemon/device/program.h"

typedef struct workspace workspace_t;

/* A reference to a block that exists, or NULL. */
workspace_t *workspace_share(int64_t bytes);
/* Memory for a new block, with room for plans that need a little more. Blocks; any thread. */
bool workspace_allocate(int64_t bytes, memory_t *memory, failure_t *failure);
workspace_t *workspace_adopt(memory_t memory);

/* These two accept NULL. */
void workspace_release(workspace_t *workspace);
region_t workspace_region(const workspace_t *workspace);

/* A block with no reference outlasts one sweep, so that runs without a plan do not allocate each time. */
void workspaces_sweep(bool at_once);
int64_t workspaces_bytes(void);

#endif
