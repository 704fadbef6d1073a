/* Work on a whole database. Each call opens the file for itself and may wait seconds for a lock. Unlike a
 * daemon's look-ups these fail when the file is in trouble, and they never set it aside. */
#ifndef CKD_TUNING_DB_UPKEEP_H
#define CKD_TUNING_DB_UPKEEP_H

#include <stdio.h>

#include "protocol/failure.h"
#include "tuning-db/record.h"

typedef struct {
    const char *path;
    const char *device; /* the model that this process runs on */
    uint64_t kernel_version;
    /* Whether this build could make no use of a record. */
    bool (*is_stale)(const tuning_record_t *record);
} upkeep_t;

#define UPKEEP_COUNT_LIST(X)                                                                                 \
    X(records)  /* seen */                                                                                   \
    X(stale)    /* of no use to this build */                                                                \
    X(damaged)  /* unreadable */                                                                             \
    X(outdated) /* usable, but timed with other kernels */                                                   \
    X(added)                                                                                                 \
    X(replaced)                                                                                              \
    X(kept)                                                                                                  \
    X(removed)

#define UPKEEP_COUNT_MEMBER(name) int64_t name;
typedef struct {
    UPKEEP_COUNT_LIST(UPKEEP_COUNT_MEMBER)
} upkeep_counts_t;
#undef UPKEEP_COUNT_MEMBER

/* Whether the file is there, and opens as a tuning database. To be thorough is to read all of it. */
bool upkeep_probe(const char *path, bool thoroughly, failure_t *failure);

/* Prints about `bytes` of lines, in order, from the record after the line `after`; "" starts. Printing
 * nothing means the end. Damaged records are left out. */
bool upkeep_export(const upkeep_t *upkeep, const char *after, size_t bytes, FILE *out, failure_t *failure);

typedef enum {
    /* Of two records for one problem, the one timed with this build's kernels wins. If both were timed with
     * the same kernels, the faster does; otherwise the later. */
    IMPORT_MERGE,
    /* Only adds, and only what was timed on this device with this build's kernels. */
    IMPORT_SEED,
} import_rule_t;

/* In one transaction: a line that is no record fails the import, and nothing has changed. */
bool upkeep_import(const upkeep_t *upkeep, FILE *lines, import_rule_t rule, upkeep_counts_t *counts,
                   failure_t *failure);

/* Stale and damaged records always go. */
typedef struct {
    int64_t unused_since; /* also those last used before this Unix time */
    bool other_devices;   /* also those of other devices */
    bool dry_run;
} prune_options_t;

bool upkeep_prune(const upkeep_t *upkeep, const prune_options_t *options, upkeep_counts_t *counts,
                  failure_t *failure);

/* Fails if the file is corrupt. */
bool upkeep_check(const upkeep_t *upkeep, upkeep_counts_t *counts, failure_t *failure);

#endif
