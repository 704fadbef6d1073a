/* Runs clients' work on the device, in fair turns, with copies beside the kernels. For the loop's thread
 * only. */
#ifndef CKD_DAEMON_ENGINE_ENGINE_H
#define CKD_DAEMON_ENGINE_ENGINE_H

#include <uv.h>

#include "base/list.h"
#include "daemon/device/program.h"
#include "daemon/engine/ferry.h"
#include "daemon/process/vitals.h"

/* One client's jobs, which run in order. */
typedef struct {
    link_t link, jobs;
    double served_us;
    int flying;       /* in a stream for kernels */
    stream_t *stream; /* which one, while there are any */
    bool is_ferried;  /* one of them is, and the rest wait for it */
} job_queue_t;

typedef struct job job_t;

struct job {
    cargo_t *cargo; /* copies, in place of the next nine */
    bound_t *const *bounds;
    int bound_count;
    bool overlap;
    graph_t *graph;           /* of the same launches, or NULL */
    const culprit_t *culprit; /* NULL if there are several instances */
    double expected_us;
    uint64_t private_counters; /* 0 if it uses the engine's */
    bool is_independent;       /* other clients' kernels may run beside it */
    bool resumes; /* the job before left results in a shared workspace, so no other may come between */
    bool timed;
    void *context;
    void (*done)(job_t *job, const failure_t *failure); /* `failure` is NULL if all went well */
    double microseconds;                                /* set before `done`, if timed */

    /* The engine's own. */
    link_t link;
    job_queue_t *queue;
    bool is_queued;
    stream_t *stream;
    event_t *start, *end;
    failure_t *failure;
};

/* Must not return: the device is of no more use to this process. */
typedef void (*engine_fatal_t)(int exit_code, const failure_t *why);

bool engine_start(uv_loop_t *loop, device_t *device, vitals_t *vitals, double hang_seconds,
                  engine_fatal_t fatal, failure_t *failure);
void engine_stop(void); /* once idle */
bool engine_idle(void);

/* Zeros that every job may use, and must leave so. */
region_t engine_counters(void);
/* After a fault of unknown cause, jobs run one at a time, and none should have several instances. */
bool engine_is_careful(void);

void job_queue_init(job_queue_t *queue);
void engine_submit(job_queue_t *queue, job_t *job);
/* Takes back a job without calling `done`. False if the device has it already. */
bool engine_withdraw(job_t *job);

static inline bool job_is_queued(const job_t *job) {
    return job->is_queued;
}

/* Launches what it can, and finishes what has ended. Call on each turn of the loop. */
void engine_step(void);
/* Call last before the loop would sleep: it keeps the loop spinning, or has it woken in time. */
void engine_pace(void);

#endif
