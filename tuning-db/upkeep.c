#include "tuning-db/upkeep.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "tuning-db/record_line.h"
#include "tuning-db/rows.h"
#include "tuning-db/tuning_db.h"

enum { PATIENCE_MS = 5000, SEED_PATIENCE_MS = 250 };

static store_t store_for(const upkeep_t *upkeep) {
    return (store_t){.path = upkeep->path, .patience_ms = PATIENCE_MS, .must_exist = true};
}

static bool store_failure(const store_t *store, failure_t *failure) {
    return FAIL(failure, STATUS_DATABASE, "%s", store->message);
}

static bool close_store(store_t *store, bool succeeded, failure_t *failure) {
    store_rollback(store);
    store_close(store);
    return succeeded || store_failure(store, failure);
}

bool upkeep_probe(const char *path, bool thoroughly, failure_t *failure) {
    store_t store = store_for(&(upkeep_t){.path = path});
    return close_store(&store, store_open(&store) && (!thoroughly || store_check(&store)), failure);
}

typedef struct {
    FILE *out;
    long end;
} page_t;

static bool export_row(void *context, const row_t *row) {
    const page_t *page = context;
    if (row->record)
        record_line_print(page->out, row->record);
    return ftell(page->out) < page->end;
}

bool upkeep_export(const upkeep_t *upkeep, const char *after, size_t bytes, FILE *out, failure_t *failure) {
    tuning_record_t *last = NULL;
    if (after[0] && !(last = record_line_parse(after, failure)))
        return false;
    store_t store = store_for(upkeep);
    page_t page = {out, ftell(out) + (long)bytes};
    bool read = store_open(&store) &&
                rows_after(&store, last ? last->device : "", last ? last->key : "", export_row, &page);
    free(last);
    return close_store(&store, read, failure);
}

static bool supersedes(const tuning_record_t *new, const tuning_record_t *old, uint64_t kernel_version) {
    if (new->kernel_version == old->kernel_version &&new->candidates == old->candidates)
        return new->ranks[0].microseconds < old->ranks[0].microseconds;
    if ((new->kernel_version == kernel_version) != (old->kernel_version == kernel_version))
        return new->kernel_version == kernel_version;
    return new->tuned_at > old->tuned_at;
}

static bool import_record(const upkeep_t *upkeep, store_t *store, const tuning_record_t *record,
                          import_rule_t rule, upkeep_counts_t *counts) {
    counts->records++;
    bool outdated = record->kernel_version != upkeep->kernel_version;
    if (rule == IMPORT_SEED ? outdated || strcmp(record->device, upkeep->device) != 0
                            : upkeep->is_stale(record)) {
        counts->stale++;
        return true;
    }
    tuning_record_t *old = NULL;
    if (!rows_find(store, record->device, record->key, &old, NULL))
        return false;
    bool wins = !old || (rule == IMPORT_MERGE &&
                         (supersedes(record, old, upkeep->kernel_version) || upkeep->is_stale(old)));
    *(!old ? &counts->added : wins ? &counts->replaced : &counts->kept) += 1;
    counts->outdated += wins && outdated;
    free(old);
    return !wins || rows_put(store, record, time(NULL));
}

static bool import_lines(const upkeep_t *upkeep, store_t *store, FILE *lines, import_rule_t rule,
                         upkeep_counts_t *counts, failure_t *failure) {
    char *line = NULL;
    size_t capacity = 0;
    bool going = true;
    for (int64_t number = 1; going && getline(&line, &capacity, lines) >= 0; number++) {
        if (line[strspn(line, " \t\r\n")] == '\0')
            continue;
        failure_t reason;
        tuning_record_t *record = record_line_parse(line, &reason);
        if (!record)
            going = FAIL(failure, reason.status, "line %" PRId64 ": %s", number, reason.message);
        else
            going = import_record(upkeep, store, record, rule, counts) || store_failure(store, failure);
        free(record);
    }
    free(line);
    return going && (!ferror(lines) || FAIL(failure, STATUS_SYSTEM, "the records could not be read"));
}

bool upkeep_import(const upkeep_t *upkeep, FILE *lines, import_rule_t rule, upkeep_counts_t *counts,
                   failure_t *failure) {
    *counts = (upkeep_counts_t){0};
    store_t store = {.path = upkeep->path,
                     .patience_ms = rule == IMPORT_SEED ? SEED_PATIENCE_MS : PATIENCE_MS};
    if (!store_open(&store) || !store_begin(&store))
        return close_store(&store, false, failure);
    if (!import_lines(upkeep, &store, lines, rule, counts, failure)) {
        close_store(&store, true, failure);
        return false;
    }
    return close_store(&store, rows_trim(&store, TUNING_DB_DEFAULT_MAX_RECORDS) && store_commit(&store),
                       failure);
}

typedef struct {
    const upkeep_t *upkeep;
    upkeep_counts_t *counts;
    const prune_options_t *options; /* NULL only counts */
    store_t *store;
    bool failed;
} census_t;

static bool judge_row(void *context, const row_t *row) {
    census_t *census = context;
    const upkeep_t *upkeep = census->upkeep;
    const prune_options_t *options = census->options;
    bool stale = row->record && upkeep->is_stale(row->record);
    census->counts->records++;
    census->counts->damaged += !row->record;
    census->counts->stale += stale;
    census->counts->outdated +=
        row->record && !stale && row->record->kernel_version != upkeep->kernel_version;
    if (!options)
        return true;
    bool goes = !row->record || stale || row->used_at < options->unused_since ||
                (options->other_devices && strcmp(row->device, upkeep->device) != 0);
    *(goes ? &census->counts->removed : &census->counts->kept) += 1;
    /* SQLite allows a query's current row to be deleted. */
    census->failed = goes && !options->dry_run && !rows_delete(census->store, row->id);
    return !census->failed;
}

bool upkeep_prune(const upkeep_t *upkeep, const prune_options_t *options, upkeep_counts_t *counts,
                  failure_t *failure) {
    *counts = (upkeep_counts_t){0};
    store_t store = store_for(upkeep);
    census_t census = {upkeep, counts, options, &store, false};
    bool pruned = store_open(&store) && (options->dry_run || store_begin(&store)) &&
                  rows_after(&store, "", "", judge_row, &census) && !census.failed &&
                  (options->dry_run || store_commit(&store));
    return close_store(&store, pruned, failure);
}

bool upkeep_check(const upkeep_t *upkeep, upkeep_counts_t *counts, failure_t *failure) {
    *counts = (upkeep_counts_t){0};
    store_t store = store_for(upkeep);
    census_t census = {upkeep, counts, NULL, &store, false};
    return close_store(
        &store, store_open(&store) && store_check(&store) && rows_after(&store, "", "", judge_row, &census),
        failure);
}
