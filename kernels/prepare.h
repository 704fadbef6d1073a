/* What is done once for all families: operand expressions, and empty batches. */
#ifndef CKD_KERNELS_PREPARE_H
#define CKD_KERNELS_PREPARE_H

#include "kernels/family.h"

/* The problem as families see it, once the launches of prepare_plan have run. */
problem_t prepare_problem(const problem_t *problem);
void prepare_plan(const problem_t *problem, const target_t *target, recipe_t *recipe);
double prepare_cost(const problem_t *problem, const target_t *target);

/* A prepared problem whose result has no elements. Its one instance zeroes the reductions, the saved
 * statistics and the gradients of the parameters, and leaves the running statistics alone. */
bool problem_is_empty(const problem_t *problem);
extern const family_t empty_family;

#endif
