/* What planning knows of matrix_units.hip. */
#ifndef CKD_KERNELS_ARCH_UNIT_H
#define CKD_KERNELS_ARCH_UNIT_H

#include "kernels/target.h"
#include "protocol/problem.h"

typedef enum { UNIT_FMA, UNIT_MMA_SYNC, UNIT_MFMA, UNIT_WMMA } matrix_unit_t;

/* The unit that multiplies the problem's operands, whose type is `type`. */
matrix_unit_t unit_of(const problem_t *problem, dtype_t type, const target_t *target);

/* `names` ends with NULL. */
bool arch_is_one_of(const target_t *target, const char *const *names);

#endif
