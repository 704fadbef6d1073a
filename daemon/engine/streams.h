/* Which of the kernels' streams each job takes. One that runs *alone* has nothing beside it in another
 * stream. The rest are spread, since a small graph's kernels leave most of a GPU idle. For the loop's thread
 * only. */
#ifndef CKD_DAEMON_ENGINE_STREAMS_H
#define CKD_DAEMON_ENGINE_STREAMS_H

#include "daemon/device/device.h"

bool streams_start(device_t *device, failure_t *failure);
void streams_stop(device_t *device);

/* Whether several have jobs in flight. If so, one that runs alone must wait. */
bool streams_are_spread(void);

/* `after` is the stream of the jobs in flight that this one must follow, or NULL. */
stream_t *streams_enter(bool alone, stream_t *after);
/* In the order of entering. */
void streams_leave(stream_t *stream, bool alone);

#endif
