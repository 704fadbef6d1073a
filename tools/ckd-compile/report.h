/* Compiles one instance's kernels, and prints a line for each. */
#ifndef CKD_TOOLS_CKD_COMPILE_REPORT_H
#define CKD_TOOLS_CKD_COMPILE_REPORT_H

#include "compiler/compiler.h"
#include "kernels/family.h"

typedef struct {
    compiler_t *compiler;
    const char *dump; /* a folder, or NULL */
    bool listing, json, dry_run;
    bool has_failed; /* on any kernel so far */
} reporter_t;

/* An instance, planned for one problem and target. */
typedef struct {
    char *problem; /* its key */
    int problem_number;
    target_t target;
    instance_t instance;
    recipe_t recipe;
} planned_t;

void report_heading(const reporter_t *reporter, const planned_t *planned);
void report_instance(reporter_t *reporter, const planned_t *planned);

#endif
