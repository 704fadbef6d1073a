/* What the examples share: the connection, errors, checking and timing. Any error ends the program. */
#ifndef CKD_EXAMPLES_SUPPORT_EXAMPLE_H
#define CKD_EXAMPLES_SUPPORT_EXAMPLE_H

#include <ckd.h>

#define COUNT_OF(array) ((int)(sizeof(array) / sizeof *(array)))

extern ckd_t *ckd;

/* Connects to the daemon at $CKD_SOCKET, and loads the runtime of its device. */
void example_start(void);
/* The exit status: 1 if any result was wrong. */
int example_end(void);

__attribute__((format(printf, 1, 2))) _Noreturn void die(const char *format, ...);
_Noreturn void usage(const char *text);
void check(ckd_status_t status);

/* Removes the word from the arguments, if it is there. */
bool take_flag(int *argc, char **argv, const char *flag);
int64_t number_argument(const char *text, int64_t min, int64_t max, const char *name);

/* Counts and reports an element that is further than `tolerance` from what was expected. */
void expect(const char *tensor, int64_t index, double got, double expected, double tolerance);
/* Prints how the elements since the last call fared. */
void report_checks(void);

/* Which elements are checked: all of a small tensor; of a large one the first, the last and a scattering. */
int64_t sample_count(int64_t elements);
int64_t sample_index(int64_t sample, int64_t elements);

/* Runs the plan many times. The result's time is the median for one run. */
ckd_result_t time_plan(ckd_plan_t plan);
void print_perf(const char *label, const ckd_result_t *result);

#endif
