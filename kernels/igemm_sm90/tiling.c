#include "kernels/igemm_sm90/tiling.h"

#include <math.h>

#include "kernels/allocate.h"
#include "kernels/igemm_sm90/walk_params.h"

void offers_add(offers_t *offers, const tiling_t *tiling, double cost) {
    enum { BATCH = 256 };
    if (offers->count % BATCH == 0)
        offers->items = reallocate(offers->items, (offers->count + BATCH) * sizeof *offers->items);
    offers->items[offers->count++] = (struct offer){*tiling, cost};
}

bool workspace_is_modest(const problem_t *problem, int64_t copied_bytes, int splits) {
    const slot_t slots[] = {input_slot(problem->op), filter_slot(problem->op), output_slot(problem->op)};
    double allowed = 30e6; /* the rest is for padding and partial reductions */
    for (int i = 0; i < 3; i++)
        allowed += (double)tensor_extent(&problem->tensors[slots[i]]);
    double slice = sizeof(float) * (double)tensor_elements(&problem->tensors[result_slot(problem->op)]);
    return (double)copied_bytes + (splits > 1 ? splits * slice : 0) <= allowed;
}

double launch_cost(double clocks, double active, double bytes, const target_t *target) {
    /* Power limits the clock, so idle multiprocessors give some of their share to the others. */
    double clocks_per_us = 1950 - 400 * active / target->processors, start_us = 2.5;
    double compute = clocks / clocks_per_us, memory = bytes / target->bytes_per_us;
    return start_us + fmax(compute, memory) + 0.15 * fmin(compute, memory);
}

launch_t *tiling_launch(recipe_t *recipe, const tiling_t *tiling, const char *file, const char *entry,
                        size_t params_size) {
    launch_t *launch = hopper_launch(recipe, file, entry, params_size);
    launch_define(launch, "CKD_BLOCKS", tiling->blocks);
    launch_define(launch, "CKD_COLUMNS", tiling->columns);
    launch_define(launch, "CKD_ROW_TEAMS", tiling->row_teams);
    launch_define(launch, "CKD_COLUMN_TEAMS", tiling->column_teams);
    launch->cluster = tiling->shares == SHARES_NOTHING ? merged_splits(tiling) : 2;
    return launch;
}
