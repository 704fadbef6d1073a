/* For each test: the daemon's test build on the host, a connection, and y = s0 * x * w in shared memory. */
#ifndef CKD_TESTS_CLIENT_FIXTURE_H
#define CKD_TESTS_CLIENT_FIXTURE_H

#include <ckd.h>

#include "tests/support/unit.h"

enum { LENGTH = 64 };

typedef struct {
    float x[LENGTH], w[LENGTH], y[LENGTH], other[LENGTH]; /* x counts from 0, and w[0] is 2 */
} memory_t;

extern ckd_t *ckd;
extern memory_t *memory;
extern ckd_problem_t problem;
extern ckd_args_t args;
extern char socket_path[];

int set_up(void **state);
int tear_down(void **state);
#define WITH_DAEMON(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

#define assert_status(call, status)                                                                          \
    do {                                                                                                     \
        ckd_status_t got = (call);                                                                           \
        if (got != (status))                                                                                 \
            fail_msg("%s gave %s; the last error is: %s", #call, ckd_status_name(got), ckd_error());         \
    } while (0)
#define assert_ok(call) assert_status(call, CKD_OK)

/* Asserts that the values are `factor` times x, and clears them. */
void assert_scaled(float *values, float factor);

ckd_ref_t imported(const void *pointer);
/* With a real instance, if `instance` is NULL. */
ckd_plan_t planned(const ckd_args_t *first_args, const char *instance);

/* `instances` are those of tests/faults to offer. Waits until the daemon serves. */
void start_daemon(const char *instances);
void kill_daemon(void);
void restart_daemon(const char *instances);
void signal_daemon(int signal);

/* A run of the instance test:held does not end until the hold is lifted. */
void hold(void);
void wait_until_held(void);
void lift_hold(void);

#endif
