/* The clock, and memory for the daemon's own records. */
#ifndef CKD_DAEMON_BASE_H
#define CKD_DAEMON_BASE_H

#include <sched.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { NS_PER_US = 1000, NS_PER_MS = 1000000, NS_PER_S = 1000000000 };

/* The same in every process, and never 0. */
static inline int64_t now_ns(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (int64_t)time.tv_sec * NS_PER_S + time.tv_nsec;
}

static inline int usable_processors(void) {
    cpu_set_t allowed;
    return sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : 1;
}

/* Limits bound what clients can make these allocate. If the host still runs out, a new worker starts. */
static inline void *must_have(void *memory) {
    if (!memory)
        abort();
    return memory;
}

static inline void *new_zeroed(size_t count, size_t size) {
    return must_have(calloc(count ? count : 1, size));
}

static inline char *new_text(const char *text) {
    return must_have(strdup(text));
}

#endif
