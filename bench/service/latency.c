/* What the daemon adds to a tiny planned convolution.
 *     ckd-latency             round trips, and pipelined requests a second
 *     ckd-latency COMMAND...  round trips a millisecond apart, for as long as the command runs */
#include <spawn.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "bench/service/common.h"

enum { CHANNELS = 16, PIXELS = 16, WARM_UP = 2000, ROUND_TRIPS = 20000, MAX_SAMPLES = 1 << 22 };
enum { PIPELINED = 200000, WINDOW = 256, BURST = 32 };

static double samples[MAX_SAMPLES];

static int compare(const void *left, const void *right) {
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

static void report(const char *what, int count) {
    qsort(samples, (size_t)count, sizeof *samples, compare);
    printf("%s: median %.1f us, 99th percentile %.1f us, worst %.1f us, of %d\n", what, samples[count / 2],
           samples[count * 99L / 100], samples[count - 1], count);
    fflush(stdout);
}

static double round_trip(ckd_t *ckd, ckd_plan_t plan, bool timed) {
    ckd_result_t result = {.size = sizeof result};
    double start = now_us();
    must(ckd_run(ckd, plan, NULL, timed ? &result : NULL));
    return now_us() - start;
}

static void measure_round_trips(ckd_t *ckd, ckd_plan_t plan, bool timed) {
    for (int i = 0; i < WARM_UP; i++)
        round_trip(ckd, plan, timed);
    for (int i = 0; i < ROUND_TRIPS; i++)
        samples[i] = round_trip(ckd, plan, timed);
    report(timed ? "round trip with device time" : "round trip, untimed", ROUND_TRIPS);
}

static void measure_pipeline(ckd_t *ckd, ckd_plan_t plan, int burst) {
    ckd_ticket_t tickets[WINDOW];
    double start = now_us();
    for (int i = 0; i < PIPELINED + WINDOW; i++) {
        if (i >= WINDOW)
            must(ckd_wait(ckd, tickets[i % WINDOW], -1, NULL));
        if (i < PIPELINED)
            must(ckd_submit(ckd, plan, NULL, CKD_UNTIMED | ((i + 1) % burst ? CKD_MORE : 0),
                            &tickets[i % WINDOW]));
    }
    printf("pipelined, untimed, sent %d at a time: %.0f requests a second\n", burst,
           PIPELINED / (now_us() - start) * 1e6);
    fflush(stdout);
}

/* Requests sent back to back would mostly fall within this client's own turns, and flatter the daemon. */
static int measure_beside(ckd_t *ckd, ckd_plan_t plan, char **command) {
    pid_t child;
    int error = posix_spawnp(&child, command[0], NULL, NULL, command, environ), status = 0, count = 0;
    if (error) {
        fprintf(stderr, "cannot start %s: %s\n", command[0], strerror(error));
        return 2;
    }
    do {
        samples[count++] = round_trip(ckd, plan, true);
        usleep(1000);
    } while (waitpid(child, &status, count < MAX_SAMPLES ? WNOHANG : 0) == 0);
    report("round trip beside the command", count);
    return status != 0;
}

int main(int argc, char **argv) {
    ckd_problem_t problem = pointwise(CKD_F16, CHANNELS, PIXELS);
    ckd_args_t args = CKD_ARGS_INIT;
    ckd_result_t choice = {.size = sizeof choice};
    ckd_info_t info = {.size = sizeof info};
    ckd_plan_t plan;
    ckd_t *ckd;
    must(ckd_connect(NULL, &ckd));
    must(ckd_info(ckd, &info));
    must(ckd_alloc(ckd, 2 * PIXELS * CHANNELS, &args.x));
    must(ckd_alloc(ckd, 2 * CHANNELS * CHANNELS, &args.w));
    must(ckd_alloc(ckd, 2 * PIXELS * CHANNELS, &args.y));
    must(ckd_plan(ckd, &problem, &args, NULL, &plan, &choice));
    printf("%s, %s (%.1f us)\n", info.device, choice.instance, choice.tuned_microseconds);
    fflush(stdout);
    int status = 0;
    if (argc > 1) {
        status = measure_beside(ckd, plan, argv + 1);
    } else {
        measure_round_trips(ckd, plan, true);
        measure_round_trips(ckd, plan, false);
        measure_pipeline(ckd, plan, 1);
        measure_pipeline(ckd, plan, BURST);
    }
    ckd_disconnect(ckd);
    return status;
}
