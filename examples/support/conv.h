/* Convolutions by the formula, to check against. Tensors are channels-last, and nothing is transposed. */
#ifndef CKD_EXAMPLES_SUPPORT_CONV_H
#define CKD_EXAMPLES_SUPPORT_CONV_H

#include "array.h"

typedef struct {
    int64_t x, w, y;
} conv_elements_t;

/* Ends the program if the daemon finds the problem invalid. */
conv_elements_t conv_elements(const ckd_problem_t *problem);

typedef struct {
    double value;
    double slack; /* what a sum of these terms in limited precision may differ by */
} conv_sum_t;

/* One element of the accumulator. The operands are x and w, dy and w, or x and dy. */
conv_sum_t conv_sum(const ckd_problem_t *problem, const array_t *first, const array_t *second, int64_t index);

#endif
