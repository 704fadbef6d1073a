/* Memory that the supervisor and the worker share: what the worker is doing, and what outlives it. The
 * supervisor touches the fields that are not atomic only while there is no worker, or once it is ready. */
#ifndef CKD_DAEMON_PROCESS_VITALS_H
#define CKD_DAEMON_PROCESS_VITALS_H

#include <stdatomic.h>
#include <string.h>

#include "kernels/family.h"

enum { MAX_SET_ASIDE = 256 };

/* The worker's exit codes, beside 0 and 1. */
enum { EXIT_FAULT = 70, EXIT_HANG = 71 };

/* Four buckets to each doubling, from 1 ns. */
enum { HISTOGRAM_BUCKETS = 4 * 48 };

typedef struct {
    int64_t counts[HISTOGRAM_BUCKETS];
    int64_t total;
} histogram_t;

/* Counts since the daemon started. Only the worker's loop writes them. */
typedef struct {
    int64_t connections, dropped_connections, requests, errors, runs, overlapped;
    int64_t hits, misses, stale, predictions;
    int64_t tunings, shared_tunings, failed_tunings, checks, wrong_results;
    histogram_t run_latency; /* from a request's arrival to its reply */
} metrics_t;

void histogram_add(histogram_t *histogram, int64_t ns);

/* In microseconds: the upper edge of the quantile's bucket, or 0 if there are no samples. */
double histogram_quantile(const histogram_t *histogram, double quantile);

typedef struct {
    char instance[INSTANCE_NAME_SIZE];
    uint64_t problem; /* the hash of its key */
} culprit_t;

typedef struct {
    atomic_bool ready;
    _Atomic int64_t heartbeats; /* the loop adds one each second */
    _Atomic int64_t deadline;   /* for the work on the device; 0 if there is none */
    culprit_t running;          /* no name if that work is of several instances */

    char device[32]; /* the first worker's choice, so that a later one cannot fall back to the host */
    char description[256];
    int64_t started_at;
    int restarts, faults, hangs;
    char last_fault[640];
    int64_t careful_until; /* after a fault of unknown cause, kernels run one at a time until then */
    culprit_t set_aside[MAX_SET_ASIDE];
    int set_aside_count;
    metrics_t metrics;
} vitals_t;

vitals_t *vitals_create(void); /* NULL if there is no memory */

static inline bool culprits_equal(const culprit_t *a, const culprit_t *b) {
    return a->problem == b->problem && strcmp(a->instance, b->instance) == 0;
}

/* An instance is set aside for the problem on which it failed, and for all once it has failed on three: one
 * client's odd problem should not take a kernel from everyone. `problem` 0 asks about any problem. */
bool vitals_is_set_aside(const vitals_t *vitals, const char *instance, uint64_t problem);

/* For a worker that has died: sets aside what it was running, if that is known. */
void vitals_blame(vitals_t *vitals);

#endif
