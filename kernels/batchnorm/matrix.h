/* Batchnorm's tensors as a matrix of runs: columns are normalised apart, and rows are reduced. Runs lie along
 * x's innermost axis, so a column holds several channels where those come last, and otherwise one. */
#ifndef CKD_KERNELS_BATCHNORM_MATRIX_H
#define CKD_KERNELS_BATCHNORM_MATRIX_H

#include "protocol/problem.h"

typedef struct {
    /* Its tensors have new axes: those of the columns, then those of the rows, each outermost first. */
    problem_t problem;
    int column_axes, row_axes;
    int run_axis;
    int run;             /* elements; it divides the length of the run axis */
    int column_channels; /* `run` or 1 */
    int64_t columns, rows;
} matrix_t;

matrix_t matrix_of(const problem_t *problem);

static inline bool runs_cross_channels(const matrix_t *matrix) {
    return matrix->run_axis < matrix->column_axes;
}

#endif
