/* A processor's units each have a rate, and the busiest sets the pace, unless too few blocks are resident to
 * cover the latency of memory. Times are in clocks until the end. */
#include "kernels/igemm/cost.h"

#include <math.h>

#include "kernels/common/repack.h"
#include "kernels/common/slices.h"

static const double clocks_per_us = 1700, launch_us = 1.5;
static const double shared_bytes_per_clock = 128, l2_bytes_per_clock = 40, lanes_per_clock = 128;
static const double cluster_bytes_per_clock = 20;
static const double load_latency = 800, block_latency = 1200, step_latency = 300, cluster_latency = 400;

/* Work that overlaps, but never perfectly. */
static double overlapped(double a, double b) {
    return fmax(a, b) + 0.25 * fmin(a, b);
}

static double flops_per_clock(const gemm_t *gemm, const target_t *target) {
    double f16_rate = target->flops_per_us / target->processors / clocks_per_us;
    if (gemm->unit == UNIT_FMA)
        return fmin(f16_rate, 1.2 * lanes_per_clock);
    if (gemm->stored_size == 4 && gemm->unit == UNIT_MFMA)
        return f16_rate / 8;
    return f16_rate * 2 / gemm->stored_size * (target_is_hopper(target) ? 0.7 : 1);
}

int igemm_resident_blocks(const igemm_config_t *config, const gemm_t *gemm, const target_t *target) {
    int threads = igemm_threads(config, target);
    int registers = 64 + config->rows * config->columns * config->waves_deep / threads * 5 / 4;
    int by_registers = (target->vendor == VENDOR_AMD ? 1 << 17 : 1 << 16) / (registers * threads);
    int by_shared = target->shared_bytes / igemm_shared_bytes(config, gemm, target);
    int blocks = by_registers < by_shared ? by_registers : by_shared;
    return blocks > 1 ? blocks : 1;
}

static double step_clocks(const igemm_config_t *config, const gemm_t *gemm, const target_t *target) {
    double rows = config->rows, columns = config->columns, depth = config->depth;
    double loaded = (rows + columns) * depth * gemm->stored_size;
    double fragments =
        (rows * config->waves_across + columns * config->waves_down) * depth * gemm->stored_size;
    double loads = (rows / gemm->widths[OPERAND_A] + columns / gemm->widths[OPERAND_B]) * depth;
    double instructions = 10 * loads + 40.0 * igemm_threads(config, target);
    double arithmetic = 2 * rows * columns * depth / flops_per_clock(gemm, target);
    double moving = fmax((loaded + fragments) / shared_bytes_per_clock, loaded / l2_bytes_per_clock);
    return overlapped(arithmetic, overlapped(moving, instructions / lanes_per_clock));
}

static double epilogue_clocks(const igemm_config_t *config, const target_t *target) {
    double sums = config->rows * config->columns;
    double exchange = config->cluster > 1 ? 200 + sums * 4 / cluster_bytes_per_clock : 0;
    return exchange + sums * (8 * config->waves_deep / shared_bytes_per_clock + 0.08 / config->cluster) +
           200.0 * igemm_threads(config, target) / lanes_per_clock;
}

double igemm_cost(const igemm_config_t *config, const gemm_t *gemm, const target_t *target) {
    const problem_t *problem = &gemm->problem;
    double blocks = (double)igemm_tiles(config, gemm) * config->cluster * config->slices;
    /* A cluster needs its processors side by side, which leaves some unused. */
    double usable = target->processors * (config->cluster > 4 ? 0.85 : config->cluster > 2 ? 0.92 : 1);
    double blocks_each = ceil(blocks / usable);
    double steps = (double)igemm_steps(config, gemm);
    double step = step_clocks(config, gemm, target), epilogue = epilogue_clocks(config, target);
    double busy = blocks_each * (steps * step + epilogue);
    double one_block = block_latency + (config->cluster > 1 ? cluster_latency : 0) + epilogue +
                       steps * overlapped(step, fmax(step_latency, load_latency / (config->stages - 1)));
    double clocks =
        overlapped(busy, ceil(blocks_each / igemm_resident_blocks(config, gemm, target)) * one_block);

    double bytes = (double)tensor_extent(&problem->tensors[result_slot(problem->op)]);
    double other_us = config->slices > 1 ? slices_cost(problem, target, config->slices) : 0;
    for (int i = 0; i < OPERANDS; i++) {
        bytes += (double)tensor_extent(&gemm->operands[i]);
        if (gemm->is_copy[i])
            other_us += repack_cost(&problem->tensors[gemm->slots[i]], &gemm->operands[i], target);
    }
    return launch_us + overlapped(clocks / clocks_per_us, bytes / target->bytes_per_us) + other_us;
}
