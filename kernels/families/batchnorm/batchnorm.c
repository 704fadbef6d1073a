/* Batchnorm on GPUs: the instances worth trying, and their likely times. */
#include <math.h>
#include <stdio.h>

#include "kernels/families/batchnorm/schedule.h"

enum { MAX_LANES = 32 };

static matrix_t matrix_for(const instance_t *instance, const problem_t *problem) {
    matrix_t plain = matrix_of(problem), straddling;
    return straddle_planes(&plain, instance->choices[CHOICE_RUN], &straddling) ? straddling : plain;
}

typedef struct {
    instance_list_t *list;
    const matrix_t *matrix;
    const target_t *target;
} offers_t;

static void offer_keeping(const offers_t *offers, scheme_t scheme, int lanes, int threads, int depth,
                          int keeping) {
    static const char *const names[] = {"one_pass", "single_block", "multi_block", "cluster", "separate"};
    static const char *const depth_names[] = {"rows", NULL, "fill", "blocks", "launches"};
    static const char *const keeping_names[] = {"", ",streaming", ",prefetch", ",ahead"};
    const int run = offers->matrix->plane ? offers->matrix->run : 0;
    while (run == 0 && (lanes > MAX_LANES || lanes / 2 >= offers->matrix->columns))
        lanes /= 2;
    if (lanes < 1 || lanes > threads)
        return;
    int choices[INSTANCE_CHOICES] = {scheme, lanes, threads, depth, keeping, run};
    schedule_t schedule = batchnorm_schedule(choices, offers->matrix, offers->target);
    if (!batchnorm_schedule_fits(&schedule, offers->target))
        return;
    const problem_t *problem = &offers->matrix->problem;
    if (schedule.teams == schedule.slices && !problem_has(problem, SLOT_D0))
        keeping = choices[CHOICE_KEEPING] &= ~KEEP_PREFETCH;
    char depth_text[16] = "";
    if (depth_names[scheme])
        snprintf(depth_text, sizeof depth_text, ",%s=%d", depth_names[scheme], depth);
    char slice_text[32];
    if (run)
        snprintf(slice_text, sizeof slice_text, "planes=%dx%d", slice_planes(offers->matrix, lanes), run);
    else
        snprintf(slice_text, sizeof slice_text, "lanes=%d", lanes);
    instance_add(offers->list, &batchnorm_family, choices, "%s,%s,threads=%d%s%s", names[scheme], slice_text,
                 threads, depth_text, keeping_names[keeping]);
}

static void offer(const offers_t *offers, scheme_t scheme, int lanes, int threads, int depth) {
    offer_keeping(offers, scheme, lanes, threads, depth, 0);
}

/* The lanes that make a slice this many bytes wide. Where runs lie along rows, a slice is one channel. */
static int lanes_for(const matrix_t *matrix, int bytes) {
    return runs_cross_channels(matrix) ? bytes / (matrix->run * size_of(matrix, SLOT_X)) : 1;
}

/* The same; or a whole row, if such slices would straddle the cache's lines and leave the last one ragged. */
static int lanes_or_row(const matrix_t *matrix, int bytes) {
    bool ragged = runs_cross_channels(matrix) && matrix->columns % lanes_for(matrix, 128) != 0;
    return ragged && matrix->columns <= MAX_LANES ? (int)matrix->columns : lanes_for(matrix, bytes);
}

static void offer_one_pass(const offers_t *offers, bool small) {
    const matrix_t *matrix = offers->matrix;
    offer(offers, ONE_PASS, lanes_for(matrix, 128), 256, 4);
    offer(offers, ONE_PASS, lanes_for(matrix, 256), 256, 8);
    offer(offers, ONE_PASS, small ? lanes_for(matrix, 128) : lanes_or_row(matrix, 512), 256, small ? 1 : 4);
    if (matrix->run < 4)
        offer(offers, ONE_PASS, lanes_for(matrix, 128), NARROW_THREADS, 16);
    if (!runs_cross_channels(matrix) && matrix->rows < 1024)
        offer(offers, ONE_PASS, 8, 256, 4);
}

/* A cluster's meeting is shorter than that of a cooperative launch. That pays where all slices are on chip at
 * once and about fill it, in clusters that leave a few processors spare: those of eight do not all find room.
 */
static void offer_clusters(const offers_t *offers) {
    enum { BLOCKS = 7, THREADS = 256, USABLE_PERCENT = 91 };
    for (int bytes = 32; bytes <= 128; bytes *= 2) {
        int choices[INSTANCE_CHOICES] = {CLUSTER, lanes_for(offers->matrix, bytes), THREADS, BLOCKS};
        schedule_t schedule = batchnorm_schedule(choices, offers->matrix, offers->target);
        int64_t blocks = schedule.slices * BLOCKS, processors = offers->target->processors;
        if (4 * schedule.kept_steps >= 3 * schedule.steps && blocks > processors &&
            100 * blocks <= USABLE_PERCENT * processors * schedule.blocks_per_processor)
            offer(offers, CLUSTER, schedule.lanes, THREADS, BLOCKS);
    }
}

/* Slices narrower than 128 bytes waste memory's bursts, and pay only where latency is all that counts.
 * Backward has more to keep than fits, and gains by telling the cache what to drop. */
static void offer_large(const offers_t *offers) {
    const matrix_t *matrix = offers->matrix;
    const int line = lanes_for(matrix, 128), usual = lanes_or_row(matrix, 128),
              wide = lanes_or_row(matrix, 256);
    const bool hints = offers->target->vendor == VENDOR_NVIDIA;
    offer(offers, MULTI_BLOCK, lanes_for(matrix, 64), 256, 100);
    offer(offers, MULTI_BLOCK, line, 256, 100);
    if (hints && matrix->problem.op == OP_BN_BWD) {
        offer_keeping(offers, MULTI_BLOCK, usual, 512, 100, KEEP_STREAMING | KEEP_PREFETCH);
        offer_keeping(offers, MULTI_BLOCK, usual, 512, 200, KEEP_STREAMING | KEEP_PREFETCH);
        offer_keeping(offers, MULTI_BLOCK, line, 512, 200, KEEP_STREAMING);
        offer_keeping(offers, MULTI_BLOCK, line, 256, 200, KEEP_STREAMING);
    } else {
        offer(offers, MULTI_BLOCK, line, 512, 100);
        offer(offers, MULTI_BLOCK, wide, 512, 160);
        if (hints)
            offer_keeping(offers, MULTI_BLOCK, usual, 512, 100, KEEP_PREFETCH);
    }
    if (target_is_hopper(offers->target) && runs_cross_channels(matrix) && matrix->problem.op != OP_BN_BWD)
        offer_clusters(offers);
    offer(offers, LAUNCHES, line, 256, 2);
    if (runs_cross_channels(matrix))
        offer(offers, LAUNCHES, wide, 256, 3);
}

static void offer_small(const offers_t *offers) {
    const matrix_t *matrix = offers->matrix;
    offer(offers, MULTI_BLOCK, lanes_for(matrix, 64), 512, 100);
    offer(offers, SINGLE_BLOCK, lanes_for(matrix, 16), 256, 0);
    offer(offers, LAUNCHES, lanes_for(matrix, 64), 256, 2);
    if (target_is_hopper(offers->target)) {
        offer(offers, CLUSTER, lanes_for(matrix, 32), 256, 8);
        offer(offers, CLUSTER, lanes_for(matrix, 32), 512, 8);
        offer(offers, CLUSTER, lanes_for(matrix, 64), 256, 8);
    }
}

/* Where runs can straddle planes, the plain matrix has short ones, and few of its instances stand a chance.
 */
static void offer_two_passes(const offers_t *offers, bool small, bool straddled) {
    const matrix_t *matrix = offers->matrix;
    if (straddled)
        offer(offers, MULTI_BLOCK, 1, 512, 100);
    else if (small)
        offer_small(offers);
    else
        offer_large(offers);
    if (matrix->rows < 1024)
        offer(offers, SINGLE_BLOCK, runs_cross_channels(matrix) ? lanes_for(matrix, 128) : 8, 256, 0);
    if (runs_cross_channels(matrix))
        return;
    if (!small || straddled)
        offer(offers, SINGLE_BLOCK, 1, small ? 256 : 512, 0);
    if (matrix->run * size_of(matrix, SLOT_X) <= 8)
        offer(offers, SINGLE_BLOCK, 1, NARROW_THREADS, 0);
}

/* A slice has the fewest planes that end with a run. */
static void offer_straddling(const offers_t *offers) {
    const matrix_t *matrix = offers->matrix;
    const int lanes = matrix->plane / (int)common_divisor(matrix->plane, matrix->run);
    if (takes_one_pass(&matrix->problem)) {
        offer(offers, ONE_PASS, lanes, lanes <= 64 ? NARROW_THREADS : lanes <= 256 ? 256 : 512, 4);
        return;
    }
    offer(offers, MULTI_BLOCK, lanes, 512, 100);
    offer(offers, SINGLE_BLOCK, lanes, 512, 0);
    offer(offers, LAUNCHES, lanes, lanes <= 256 ? 256 : 512, 2);
    bool backward = matrix->problem.op == OP_BN_BWD, hints = offers->target->vendor == VENDOR_NVIDIA;
    for (int threads = 256; threads <= 512 && hints; threads *= 2)
        offer_keeping(offers, MULTI_BLOCK, lanes, threads, backward ? 200 : 100,
                      backward ? KEEP_STREAMING : KEEP_PREFETCH);
}

static void list_instances(const problem_t *problem, const target_t *target, instance_list_t *list) {
    enum { SMALL_BYTES_A_PROCESSOR = 32 << 10 };
    if (target->vendor == VENDOR_HOST || !op_is_batchnorm(problem->op))
        return;
    matrix_t matrix = matrix_of(problem), straddling;
    int before = list->count;
    for (int run = 8; run >= 4; run /= 2)
        if (straddle_planes(&matrix, run, &straddling))
            offer_straddling(&(offers_t){list, &straddling, target});
    offers_t offers = {list, &matrix, target};
    bool small =
        tensor_extent(&problem->tensors[SLOT_X]) < (int64_t)target->processors * SMALL_BYTES_A_PROCESSOR;
    if (takes_one_pass(problem))
        offer_one_pass(&offers, small);
    else
        offer_two_passes(&offers, small, list->count > before);
}

/* The numbers are guesses. That for short runs was chosen so that a prediction picks straddling ones. */
static double estimate(const instance_t *instance, const problem_t *problem, const target_t *target) {
    const double launch_us = 2, meeting_us[] = {0, 1, 3, 1.5, 1.5}, burst_bytes = 128,
                 short_run_penalty = 0.2;
    matrix_t matrix = matrix_for(instance, problem);
    schedule_t schedule = batchnorm_schedule(instance->choices, &matrix, target);
    double read = size_of(&matrix, SLOT_X) + size_of(&matrix, SLOT_DY);
    double reads = schedule.scheme == ONE_PASS ? 1 : 2 - (double)schedule.kept_steps / (double)schedule.steps;
    double bytes = (double)tensor_elements(&problem->tensors[SLOT_X]) *
                   (reads * read + size_of(&matrix, result_slot(problem->op)));
    if (runs_cross_channels(&matrix) && schedule.slices > 1)
        bytes *= fmax(sqrt(burst_bytes / (schedule.lanes * matrix.run * size_of(&matrix, SLOT_X))), 1);
    /* Short runs keep few bytes in flight, and so do threads that have no column. */
    bytes *=
        1 - short_run_penalty + short_run_penalty * MAX_ALIGNMENT / (matrix.run * size_of(&matrix, SLOT_X));
    bytes *= sqrt((double)schedule.threads / (schedule.block_rows * schedule.lanes));
    double busy = fmin(2.0 * (double)(schedule.teams * schedule.parts) / target->processors, 1);
    return schedule.launches * launch_us +
           (double)divide_up(schedule.slices, schedule.teams) * meeting_us[schedule.scheme] +
           bytes / (busy * target->bytes_per_us);
}

static void plan(const instance_t *instance, const problem_t *problem, const target_t *target,
                 recipe_t *recipe) {
    matrix_t matrix = matrix_for(instance, problem);
    schedule_t schedule = batchnorm_schedule(instance->choices, &matrix, target);
    batchnorm_plan(&schedule, &matrix, target, recipe);
}

const family_t batchnorm_family = {
    .name = "batchnorm", .list = list_instances, .cost = estimate, .plan = plan};
