#ifndef CKD_TESTS_PROTOCOL_COMMON_H
#define CKD_TESTS_PROTOCOL_COMMON_H

#include "client/describe.h"
#include "tests/support/unit.h"

/* From `low` to `high` inclusive, the same on every run. */
static inline int draw(int low, int high) {
    static unsigned short seed[3] = {3, 1, 4};
    return low + (int)(nrand48(seed) % (high - low + 1));
}

static inline ckd_problem_t small_conv(void) {
    return (ckd_problem_t){.size = sizeof(ckd_problem_t),
                           .op = CKD_FWD,
                           .type = CKD_F16,
                           .rank = 2,
                           .batch = 2,
                           .in_channels = 6,
                           .out_channels = 4,
                           .input = {7, 5},
                           .filter = {3, 2}};
}

static inline ckd_problem_t small_batchnorm(ckd_op_t op) {
    return (ckd_problem_t){.size = sizeof(ckd_problem_t),
                           .op = op,
                           .type = CKD_F16,
                           .rank = 2,
                           .batch = 2,
                           .in_channels = 6,
                           .input = {7, 5}};
}

/* Lasts until the next call. */
static inline problem_t *validated(const ckd_problem_t *described) {
    static problem_t problem;
    failure_t failure;
    if (!problem_from_public(described, &problem, &failure))
        fail_msg("%s", failure.message);
    return &problem;
}

#endif
