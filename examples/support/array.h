/* Arrays in this process's device memory, shared with the daemon. */
#ifndef CKD_EXAMPLES_SUPPORT_ARRAY_H
#define CKD_EXAMPLES_SUPPORT_ARRAY_H

#include <ckd.h>

/* An input repeats one long random pattern, which spares the host a copy of gigabytes. All zeros is no array.
 */
typedef struct {
    ckd_type_t type;
    int64_t count;
    char *device;
    ckd_ref_t ref;
    double *pattern;
    int64_t period;
} array_t;

/* Uniform from `low` to `high`, and rounded to the type; with `whole`, to integers first. */
array_t array_input(ckd_type_t type, int64_t count, double low, double high, bool whole);
/* A short input with these values. */
array_t array_of(ckd_type_t type, int64_t count, const double *values);
/* Filled with bytes of 0xff, which is NaN in the floating-point types. */
array_t array_output(ckd_type_t type, int64_t count);
void array_free(array_t *array);

/* What an input was given. */
static inline double array_value(const array_t *array, int64_t index) {
    return array->pattern[index % array->period];
}

/* What is on the device now. */
double array_read(const array_t *array, int64_t index);
double array_read_amax(const array_t *array);

/* Checks one element against `exact`, allowing for `slack` and then for rounding to the array's type. */
void array_expect(const array_t *array, const char *name, int64_t index, double exact, double slack);

/* To nearest even, saturating. */
double round_to(ckd_type_t type, double value);
const char *type_name(ckd_type_t type);

#endif
