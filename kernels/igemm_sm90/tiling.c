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

double stage_clocks(const tiling_t *tiling, int products, double stage_bytes, double loaded_bytes, int stages,
                    double active) {
    const double shared_rate = 128, l2_rate = 7500, block_rate = 64, latency = 900; /* bytes and clocks */
    double count = products * tiling->blocks * tiling->row_teams * tiling->column_teams;
    double tensor = count * tiling->columns / 2;
    double shared = (count * 32 * (64 + tiling->columns) + stage_bytes / 2) / shared_rate;
    double loading = fmax(loaded_bytes * active / l2_rate, stage_bytes / block_rate);
    double bound = fmax(fmax(tensor, shared), fmax(loading, latency / (stages - 1)));
    return bound + 0.1 * loading + 10;
}

double launch_cost(double clocks, double active, double bytes, const target_t *target) {
    /* Power limits the clock, so idle multiprocessors give some of their share to the others. */
    double clocks_per_us = 1950 - 400 * active / target->processors, start_us = 2.5;
    double compute = clocks / clocks_per_us, memory = bytes / target->bytes_per_us;
    return start_us + fmax(compute, memory) + 0.15 * fmin(compute, memory);
}

launch_t *tiling_launch(recipe_t *recipe, const tiling_t *tiling, const char *file, const char *entry,
                        size_t params_size) {
    enum { MAP_ALIGNMENT = 64 };
    launch_t *launch = recipe_kernel(recipe, file, entry, round_up((int64_t)params_size, MAP_ALIGNMENT));
    launch_define(launch, "CKD_BLOCKS", tiling->blocks);
    launch_define(launch, "CKD_COLUMNS", tiling->columns);
    launch_define(launch, "CKD_ROW_TEAMS", tiling->row_teams);
    launch_define(launch, "CKD_COLUMN_TEAMS", tiling->column_teams);
    launch->cluster = tiling->shares == SHARES_NOTHING ? merged_splits(tiling) : 2;
    launch->starts_early = true;
    return launch;
}

static const char *ptx_name(dtype_t type) {
    return type == DTYPE_F32 ? "tf32" : type == DTYPE_I8 ? "s8" : dtype_name(type);
}

/* The instruction lists every sum's register, which a template cannot do. */
void print_wgmma(launch_t *launch, int columns, dtype_t row_type, dtype_t column_type, bool rows_transposed,
                 bool columns_transposed) {
    bool integer = dtype_is_integer(row_type);
    int sums = columns / 2;
    launch_define_type(launch, "CKD_SUM_T", integer ? DTYPE_I32 : DTYPE_F32);
    launch_print(launch, "#define CKD_WGMMA_SUMS(sums)");
    for (int i = 0; i < sums; i++)
        launch_print(launch, "%s \"+%c\"(sums[%d])", i ? "," : "", integer ? 'r' : 'f', i);
    launch_print(launch, "\n#define CKD_WGMMA \"{.reg .pred adds; setp.ne.b32 adds, %%%d, 0; ", sums + 2);
    launch_print(launch, "wgmma.mma_async.sync.aligned.m64n%dk%d.%s.%s.%s {", columns,
                 32 / dtype_size(row_type), integer ? "s32" : "f32", ptx_name(row_type),
                 ptx_name(column_type));
    for (int i = 0; i < sums; i++)
        launch_print(launch, "%s%%%d", i ? ", " : "", i);
    launch_print(launch, "}, %%%d, %%%d, adds%s", sums, sums + 1, integer ? "" : ", 1, 1");
    if (dtype_size(row_type) == 2)
        launch_print(launch, ", %d, %d", rows_transposed, columns_transposed);
    launch_print(launch, ";}\"\n");
}
