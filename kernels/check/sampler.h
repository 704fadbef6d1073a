/* Which outputs to check: all of a small problem's, or a seeded sample of a large one's. */
#ifndef CKD_KERNELS_CHECK_SAMPLER_H
#define CKD_KERNELS_CHECK_SAMPLER_H

#include "kernels/reference/reference.h"

/* Bounds on the reference's work. A term takes a few nanoseconds. A handful of samples is always taken. */
typedef struct {
    int64_t samples, terms;
} sample_budget_t;

#define SAMPLE_BUDGET_TUNING ((sample_budget_t){1 << 14, 1 << 24})
#define SAMPLE_BUDGET_VERIFY ((sample_budget_t){1 << 18, 1 << 27})

typedef struct {
    sample_t *items; /* the caller frees them */
    int64_t count;
    bool complete; /* every element of every output */
} sample_list_t;

/* A sample holds the first and last elements, and favours borders and the edges of likely tiles. It is ready
 * for reference_compute. False if the host has no memory. */
bool samples_choose(const problem_t *problem, sample_budget_t budget, uint64_t seed, sample_list_t *list);

#endif
