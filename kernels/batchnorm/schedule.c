#include "kernels/batchnorm/schedule.h"

#include <limits.h>

#include "kernels/batchnorm/batchnorm_params.h"

enum { PROCESSOR_THREADS = 512, MAX_STEPS = 1 << 20, RESERVED_SHARED_BYTES = 1024 };

matrix_t batchnorm_matrix(const instance_t *instance, const problem_t *problem) {
    matrix_t plain = matrix_of(problem), straddling;
    return straddle_planes(&plain, instance->choices[CHOICE_RUN], &straddling) ? straddling : plain;
}

static int kept_run_bytes(const matrix_t *matrix) {
    int gradient_size = matrix->problem.dy_expr.count > 0 ? real_size(matrix) : size_of(matrix, SLOT_DY);
    return matrix->run * (size_of(matrix, SLOT_X) + gradient_size);
}

/* As many runs as the registers set aside for them hold, with whatever is loaded beside each. */
static int choose_batch(const matrix_t *matrix, int most_runs) {
    enum { BATCH_BYTES = 128 };
    int64_t bytes = 0;
    for (int slot = SLOT_X; slot <= SLOT_D7; slot++)
        if (slot != (int)result_slot(matrix->problem.op) && problem_has(&matrix->problem, slot))
            bytes += larger_of(matrix->run * size_of(matrix, slot), 2 * sizeof(float));
    return (int)larger_of(smaller_of(BATCH_BYTES / larger_of(bytes, 1), most_runs), 1);
}

/* Fewer teams have more blocks each, and so more room for a slice; but they need more rounds. */
static void form_teams(schedule_t *schedule, int64_t block_steps, int64_t room, int64_t blocks) {
    int64_t teams = larger_of(blocks / divide_up(block_steps, larger_of(room, 1)), 1);
    schedule->teams = divide_up(schedule->slices, divide_up(schedule->slices, teams));
    schedule->parts = smaller_of(blocks / schedule->teams, divide_up(block_steps, 2));
}

schedule_t batchnorm_schedule(const int *choices, const matrix_t *matrix, const target_t *target) {
    schedule_t schedule = {
        .scheme = choices[CHOICE_SCHEME], .lanes = choices[CHOICE_LANES], .threads = choices[CHOICE_THREADS]};
    int depth = choices[CHOICE_DEPTH],
        channel_bytes = table_lanes(matrix, schedule.lanes) * matrix->column_channels * real_size(matrix);
    schedule.block_rows = schedule.threads / schedule.lanes;
    int64_t block_steps = divide_up(matrix->rows, schedule.block_rows);
    schedule.teams = schedule.slices = divide_up(matrix->columns, schedule.lanes);
    schedule.shared_bytes =
        (schedule.scheme == CLUSTER ? BATCHNORM_CLUSTER_TABLES : BATCHNORM_TABLES) * channel_bytes;
    if (schedule.scheme == ONE_PASS) {
        schedule.steps = schedule.batch = choose_batch(matrix, depth);
        schedule.parts = divide_up(block_steps, schedule.batch);
        return schedule;
    }

    /* Four sums for each of eight channels take the registers of some of the batch. */
    schedule.batch =
        choose_batch(matrix, channel_sums(&matrix->problem) * matrix->column_channels > 16 ? 2 : INT_MAX);
    schedule.blocks_per_processor = (int)larger_of(PROCESSOR_THREADS / schedule.threads, 1);
    if (schedule.threads == NARROW_THREADS) {
        schedule.blocks_per_processor = NARROW_BLOCKS;
        schedule.batch = (int)smaller_of(schedule.batch, NARROW_BATCH);
    }
    schedule.shared_bytes +=
        schedule.threads / target->wave_size * channel_sums(&matrix->problem) * channel_bytes;
    int64_t blocks = target->processors * schedule.blocks_per_processor;
    int64_t budget = (target->shared_bytes + RESERVED_SHARED_BYTES) / schedule.blocks_per_processor -
                     (schedule.blocks_per_processor > 1 ? 2 : 1) * RESERVED_SHARED_BYTES;
    int64_t step_bytes = schedule.threads * kept_run_bytes(matrix);
    int64_t room = larger_of((budget - schedule.shared_bytes) / step_bytes, 0);
    if (schedule.scheme == MULTI_BLOCK) {
        form_teams(&schedule, block_steps, room * depth / 100, blocks);
    } else if (schedule.scheme == CLUSTER) {
        schedule.parts = depth;
    } else {
        schedule.parts = 1;
        schedule.teams = smaller_of(schedule.slices, blocks);
    }
    schedule.steps = divide_up(block_steps, schedule.parts);
    schedule.kept_steps = smaller_of(schedule.steps, room);
    schedule.shared_bytes += schedule.kept_steps * step_bytes;
    if (schedule.steps <= 2)
        schedule.batch = (int)smaller_of(schedule.batch, 2);
    return schedule;
}

bool batchnorm_fits(const schedule_t *schedule, const target_t *target) {
    int64_t sharers = schedule->scheme == MULTI_BLOCK ? schedule->blocks_per_processor : 1;
    return schedule->shared_bytes * sharers <= target->shared_bytes && schedule->steps <= MAX_STEPS &&
           schedule->teams * schedule->parts <= INT_MAX;
}
