/* Batchnorm on GPUs: the instances worth trying, and their likely times. */
#include <math.h>
#include <stdio.h>

#include "kernels/batchnorm/schedule.h"

enum { MAX_LANES = 32 };

extern const family_t batchnorm_family;

typedef struct {
    instance_list_t *list;
    const matrix_t *matrix;
    const target_t *target;
} offers_t;

static void offer_caching(const offers_t *offers, scheme_t scheme, int lanes, int threads, int depth,
                          caching_t caching) {
    static const char *const names[] = {"one_pass", "single_block", "multi_block", "cluster"};
    static const char *const depth_names[] = {"rows", NULL, "fill", "blocks"};
    static const char *const caching_names[] = {"", ",streaming", ",prefetch"};
    const int run = offers->matrix->plane ? offers->matrix->run : 0;
    while (run == 0 && (lanes > MAX_LANES || lanes / 2 >= offers->matrix->columns))
        lanes /= 2;
    if (lanes > threads)
        return;
    int choices[INSTANCE_CHOICES] = {scheme, lanes, threads, depth, caching, run};
    schedule_t schedule = batchnorm_schedule(choices, offers->matrix, offers->target);
    if (!batchnorm_fits(&schedule, offers->target))
        return;
    if (caching == CACHE_PREFETCH && schedule.teams == schedule.slices)
        caching = choices[CHOICE_CACHING] = CACHE_PLAIN;
    char depth_text[16] = "";
    if (depth_names[scheme])
        snprintf(depth_text, sizeof depth_text, ",%s=%d", depth_names[scheme], depth);
    char slice_text[32];
    if (run)
        snprintf(slice_text, sizeof slice_text, "planes=%dx%d", slice_planes(offers->matrix, lanes), run);
    else
        snprintf(slice_text, sizeof slice_text, "lanes=%d", lanes);
    instance_add(offers->list, &batchnorm_family, choices, "%s,%s,threads=%d%s%s", names[scheme], slice_text,
                 threads, depth_text, caching_names[caching]);
}

static void offer(const offers_t *offers, scheme_t scheme, int lanes, int threads, int depth) {
    offer_caching(offers, scheme, lanes, threads, depth, CACHE_PLAIN);
}

/* The lanes that make a slice this many bytes wide. Where runs lie along rows, a slice is one channel. */
static int lanes_for(const matrix_t *matrix, int bytes) {
    return runs_cross_channels(matrix) ? bytes / (matrix->run * size_of(matrix, SLOT_X)) : 1;
}

static void offer_one_pass(const offers_t *offers, bool small) {
    const matrix_t *matrix = offers->matrix;
    offer(offers, ONE_PASS, lanes_for(matrix, 128), 256, 4);
    offer(offers, ONE_PASS, lanes_for(matrix, 256), 256, 8);
    offer(offers, ONE_PASS, lanes_for(matrix, small ? 128 : 512), 256, small ? 1 : 4);
    if (matrix->run < 4)
        offer(offers, ONE_PASS, lanes_for(matrix, 128), NARROW_THREADS, 16);
    if (!runs_cross_channels(matrix) && matrix->rows < 1024)
        offer(offers, ONE_PASS, 8, 256, 4);
}

/* Slices narrower than 128 bytes waste memory's bursts, and pay only where latency is all that counts. */
static void offer_wide_slices(const offers_t *offers) {
    const matrix_t *matrix = offers->matrix;
    offer(offers, MULTI_BLOCK, lanes_for(matrix, 128), 256, 100);
    offer(offers, MULTI_BLOCK, lanes_for(matrix, 256), 512, 160);
    if (offers->target->vendor != VENDOR_NVIDIA)
        return;
    offer_caching(offers, MULTI_BLOCK, lanes_for(matrix, 128), 512, 100, CACHE_PREFETCH);
    offer_caching(offers, MULTI_BLOCK, lanes_for(matrix, 256), 512, 100, CACHE_PREFETCH);
    offer_caching(offers, MULTI_BLOCK, lanes_for(matrix, 256), 512, 160, CACHE_PREFETCH);
    offer_caching(offers, MULTI_BLOCK, lanes_for(matrix, 64), 512, 100, CACHE_STREAMING);
    if (matrix->problem.op == OP_BN_BWD) {
        offer_caching(offers, MULTI_BLOCK, lanes_for(matrix, 128), 512, 100, CACHE_STREAMING);
        offer_caching(offers, MULTI_BLOCK, lanes_for(matrix, 128), 512, 200, CACHE_STREAMING);
        offer_caching(offers, MULTI_BLOCK, lanes_for(matrix, 256), 512, 160, CACHE_STREAMING);
    }
}

static void offer_two_passes(const offers_t *offers, bool small) {
    const matrix_t *matrix = offers->matrix;
    offer(offers, MULTI_BLOCK, lanes_for(matrix, small ? 64 : 128), 512, 100);
    offer(offers, MULTI_BLOCK, lanes_for(matrix, 64), 256, 100);
    offer(offers, SINGLE_BLOCK, lanes_for(matrix, small ? 16 : 32), small ? 256 : 512, 0);
    if (matrix->rows < 1024)
        offer(offers, SINGLE_BLOCK, runs_cross_channels(matrix) ? lanes_for(matrix, 128) : 8, 256, 0);
    if (!runs_cross_channels(matrix) && matrix->run * size_of(matrix, SLOT_X) <= 8)
        offer(offers, SINGLE_BLOCK, 1, NARROW_THREADS, 0);
    if (!small) {
        offer_wide_slices(offers);
    } else if (target_is_hopper(offers->target)) {
        offer(offers, CLUSTER, lanes_for(matrix, 32), 256, 8);
        offer(offers, CLUSTER, lanes_for(matrix, 32), 512, 8);
        offer(offers, CLUSTER, lanes_for(matrix, 64), 256, 8);
    }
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
    bool backward = matrix->problem.op == OP_BN_BWD, hints = offers->target->vendor == VENDOR_NVIDIA;
    for (int threads = 256; threads <= 512 && hints; threads *= 2)
        offer_caching(offers, MULTI_BLOCK, lanes, threads, backward ? 200 : 100,
                      backward ? CACHE_STREAMING : CACHE_PREFETCH);
}

static void list_instances(const problem_t *problem, const target_t *target, instance_list_t *list) {
    enum { SMALL_BYTES = 4 << 20 };
    if (target->vendor == VENDOR_HOST || !op_is_batchnorm(problem->op))
        return;
    matrix_t matrix = matrix_of(problem);
    offers_t offers = {list, &matrix, target};
    bool small = tensor_extent(&problem->tensors[SLOT_X]) < SMALL_BYTES;
    if (takes_one_pass(problem))
        offer_one_pass(&offers, small);
    else
        offer_two_passes(&offers, small);
    matrix_t straddling;
    for (int run = 8; run >= 4; run /= 2)
        if (straddle_planes(&matrix, run, &straddling))
            offer_straddling(&(offers_t){list, &straddling, target});
}

static double estimate(const instance_t *instance, const problem_t *problem, const target_t *target) {
    const double launch_us = 2, meeting_us[] = {0, 1, 3, 1.5}, burst_bytes = 128;
    matrix_t matrix = batchnorm_matrix(instance, problem);
    schedule_t schedule = batchnorm_schedule(instance->choices, &matrix, target);
    double read = size_of(&matrix, SLOT_X) + size_of(&matrix, SLOT_DY);
    double reads = schedule.scheme == ONE_PASS ? 1 : 2 - (double)schedule.kept_steps / (double)schedule.steps;
    double bytes = (double)tensor_elements(&problem->tensors[SLOT_X]) *
                   (reads * read + size_of(&matrix, result_slot(problem->op)));
    if (runs_cross_channels(&matrix) && schedule.slices > 1)
        bytes *= fmax(sqrt(burst_bytes / (schedule.lanes * matrix.run * size_of(&matrix, SLOT_X))), 1);
    /* Short runs keep few bytes in flight, and so do threads that have no column. */
    bytes *= 0.8 + 0.2 * MAX_ALIGNMENT / (matrix.run * size_of(&matrix, SLOT_X));
    bytes *= sqrt((double)schedule.threads / (schedule.block_rows * schedule.lanes));
    double busy = fmin(2.0 * (double)(schedule.teams * schedule.parts) / target->processors, 1);
    return launch_us + (double)divide_up(schedule.slices, schedule.teams) * meeting_us[schedule.scheme] +
           bytes / (busy * target->bytes_per_us);
}

const family_t batchnorm_family = {
    .name = "batchnorm", .list = list_instances, .cost = estimate, .plan = batchnorm_plan};
