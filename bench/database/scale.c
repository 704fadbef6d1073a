/* ckd-db-scale FOLDER: start-up and look-up in a database of a million records, against one of a thousand.
 * Leaves both files, about 1 GB, in the folder, and uses them again if they are there. */
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "bench/service/common.h"
#include "tuning-db/rows.h"
#include "tuning-db/tuning_db.h"

enum { FEW = 1000, MANY = 1000000, KINDS = 500, ROUNDS = 41, LOOKUPS = 500, KEY_SIZE = 96 };
static const char device[] = "NVIDIA H100 80GB HBM3";

static void print_key(char key[KEY_SIZE], int number) {
    snprintf(key, KEY_SIZE, "fwd f16 nhwc n%d g1 c%d k64 i56x56 f3x3 s1x1 d1x1 p1x1/1x1", number / KINDS + 1,
             number % KINDS + 1);
}

/* Records as large as real ones. */
static bool fill(const char *path, int count) {
    static const char problem[280] = {0};
    char key[KEY_SIZE], kind[KEY_SIZE];
    tuning_record_t record = {.device = device,
                              .key = key,
                              .arch = "sm_90",
                              .problem = problem,
                              .problem_size = sizeof problem,
                              .kind = kind,
                              .rank_count = 4};
    for (int rank = 0; rank < record.rank_count; rank++)
        record.ranks[rank] = (tuning_rank_t){"igemm_sm90:128x256x64,cluster=2", 12.3456789 + rank, 0};
    store_t store = {.path = path};
    bool filled = store_open(&store) &&
                  sqlite3_exec(store.sqlite, "PRAGMA cache_size = -2000000", 0, 0, 0) == SQLITE_OK &&
                  store_begin(&store);
    for (int number = 0; filled && number < count; number++) {
        print_key(key, number);
        snprintf(kind, sizeof kind, "fwd f16 nhwc g1 c%d k64 f3x3 s1x1 d1x1 p1x1/1x1", number % KINDS + 1);
        record.size = number + 1;
        filled = rows_put(&store, &record, time(NULL));
    }
    filled = filled && store_commit(&store);
    if (!filled)
        fprintf(stderr, "%s\n", store.message);
    store_close(&store);
    return filled;
}

static double time_lookups(tuning_db_t *db, int first, int span, int count, bool present) {
    double start = now_us();
    for (int i = 0; i < count; i++) {
        char key[KEY_SIZE];
        print_key(key, first + (int)(random() % span));
        tuning_record_t *record = tuning_db_find(db, device, key);
        if ((record != NULL) != present) {
            fprintf(stderr, "a look-up of %s gave the wrong answer\n", key);
            exit(1);
        }
        free(record);
    }
    return (now_us() - start) / count;
}

enum { START, HIT, MISS, MEASURES };

static void measure(const char *path, int records, int round, double times[MEASURES][ROUNDS]) {
    double start = now_us();
    tuning_db_t *db = tuning_db_open(&(tuning_db_options_t){.path = path});
    tuning_db_status_t status;
    tuning_db_status(db, &status);
    time_lookups(db, 0, records, 1, true);
    times[START][round] = now_us() - start;
    times[HIT][round] = time_lookups(db, 0, records, LOOKUPS, true);
    times[MISS][round] = time_lookups(db, MANY, MANY, LOOKUPS, false);
    tuning_db_close(db);
}

static int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double median(double times[ROUNDS]) {
    qsort(times, ROUNDS, sizeof *times, ascending);
    return times[ROUNDS / 2];
}

int main(int argc, char **argv) {
    if (argc != 2 || argv[1][0] == '-') {
        fputs("usage: ckd-db-scale FOLDER\n", stderr);
        return 2;
    }
    static const int sizes[2] = {FEW, MANY};
    char paths[2][PATH_MAX];
    for (int i = 0; i < 2; i++) {
        snprintf(paths[i], PATH_MAX, "%s/%d.db", argv[1], sizes[i]);
        if (access(paths[i], F_OK) != 0 && !fill(paths[i], sizes[i]))
            return 1;
    }
    double times[2][MEASURES][ROUNDS];
    for (int round = 0; round < ROUNDS; round++)
        for (int i = 0; i < 2; i++)
            measure(paths[i], sizes[i], round, times[i]);

    static const char *const names[MEASURES] = {"start-up and a first look-up", "a hit", "a miss"};
    printf("%-30s %10d %10d  ratio\n", "microseconds, median", FEW, MANY);
    for (int i = 0; i < MEASURES; i++)
        printf("%-30s %10.1f %10.1f  %5.2f\n", names[i], median(times[0][i]), median(times[1][i]),
               median(times[1][i]) / median(times[0][i]));
    return 0;
}
