/* Expressions, interpreted on the host. */
#ifndef CKD_KERNELS_REFERENCE_INTERPRET_H
#define CKD_KERNELS_REFERENCE_INTERPRET_H

#include "protocol/problem/expr_text.h"

/* Only what the expression names need be set. */
typedef struct {
    double tensors[SLOT_COUNT];
    const double *scalars;
    double acc_error; /* for bounds: how far a kernel may miss tensors[SLOT_Y], which it computes */
} expr_inputs_t;

/* One operator or function, before rounding. Arguments that it does not take are ignored. */
double expr_apply(expr_kind_t kind, dtype_t arithmetic, double a, double b, double c);
void expr_apply_each(expr_kind_t kind, dtype_t arithmetic, int count, const double *a, const double *b,
                     const double *c, double *out);

/* The int32 that an exact sum or difference wraps to. */
static inline double wrap_int32(double value) {
    return (int32_t)(uint32_t)(int64_t)value;
}

static inline dtype_t problem_arithmetic(const problem_t *problem) {
    return problem->tensors[input_slot(problem->op)].type == DTYPE_F64 && !op_is_conv(problem->op)
               ? DTYPE_F64
               : DTYPE_F32;
}

#endif
