#include "example.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime.h"

ckd_t *ckd;
static int64_t checked, wrong;
static bool any_wrong;

void example_start(void) {
    ckd_info_t info = {.size = sizeof info};
    setvbuf(stdout, NULL, _IOLBF, 0);
    check(ckd_connect(NULL, &ckd));
    check(ckd_info(ckd, &info));
    runtime_load(&info);
    printf("Device: %s (%s)\n", info.device, info.driver);
}

int example_end(void) {
    ckd_disconnect(ckd);
    return any_wrong;
}

void die(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    fprintf(stderr, "%s: ", program_invocation_short_name);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
    exit(1);
}

void usage(const char *text) {
    fprintf(stderr, "usage: %s %s", program_invocation_short_name, text);
    exit(2);
}

void check(ckd_status_t status) {
    if (status != CKD_OK)
        die("%s", ckd_error());
}

bool take_flag(int *argc, char **argv, const char *flag) {
    for (int i = 1; i < *argc; i++)
        if (strcmp(argv[i], flag) == 0) {
            memmove(argv + i, argv + i + 1, ((*argc)-- - i) * sizeof *argv);
            return true;
        }
    return false;
}

int64_t number_argument(const char *text, int64_t min, int64_t max, const char *name) {
    char *end;
    int64_t value = strtoll(text, &end, 10);
    if (end == text || *end || value < min || value > max) {
        fprintf(stderr, "%s: %s must be a number from %" PRId64 " to %" PRId64 ", not \"%s\"\n",
                program_invocation_short_name, name, min, max, text);
        exit(2);
    }
    return value;
}

void expect(const char *tensor, int64_t index, double got, double expected, double tolerance) {
    enum { REPORTED = 5 };
    checked++;
    if (fabs(got - expected) <= tolerance)
        return;
    any_wrong = true;
    if (wrong++ < REPORTED)
        printf("%s[%" PRId64 "] is %.9g, not %.9g within %.3g\n", tensor, index, got, expected, tolerance);
}

void report_checks(void) {
    printf("Checked %" PRId64 " values: %" PRId64 " wrong\n", checked, wrong);
    checked = wrong = 0;
}

int64_t sample_count(int64_t elements) {
    return elements <= 20000 ? elements : 500;
}

int64_t sample_index(int64_t sample, int64_t elements) {
    if (sample_count(elements) == elements)
        return sample;
    return sample == 1 ? elements - 1 : (int64_t)((uint64_t)sample * 0x9e3779b97f4a7c15 % elements);
}

static int compare_times(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* One launch takes longer than a small kernel does, so those are timed many to a request. */
ckd_result_t time_plan(ckd_plan_t plan) {
    enum { MAX_CALLS = 16, ROUNDS = 3 };
    ckd_result_t result = {.size = sizeof result}, replay = {.size = sizeof replay};
    check(ckd_run(ckd, plan, NULL, &result));
    int calls = result.microseconds < 500 ? MAX_CALLS : 1;
    ckd_step_t steps[MAX_CALLS];
    for (int i = 0; i < calls; i++)
        steps[i] = (ckd_step_t){plan, NULL};
    ckd_plan_t sequence;
    check(ckd_sequence(ckd, steps, calls, 0, &sequence));
    double times[ROUNDS];
    for (int round = 0; round < ROUNDS; round++) {
        check(ckd_run(ckd, sequence, NULL, &replay));
        times[round] = replay.microseconds / calls;
    }
    check(ckd_release_plan(ckd, sequence));
    qsort(times, ROUNDS, sizeof *times, compare_times);
    result.microseconds = times[ROUNDS / 2];
    return result;
}

void print_perf(const char *label, const ckd_result_t *result) {
    double us = result->microseconds;
    printf("%s: %.4f ms, %.4g TFlops, %.4g GB/s, %s\n", label, us / 1e3, result->flops / us / 1e6,
           result->bytes / us / 1e3, result->instance);
}
