// Adds the rows of partial sums in a fixed order, and hands over amax. Block row 0 has the sums, and row 1
// the sums of squares.
#include "kernels/arch/base.hip"
#include "kernels/common/reduce_params.h"

CKD_KERNEL(REDUCE_CHANNELS *REDUCE_ROWS, 1) reduce_rows(CKD_PARAMS(reduce_params_t) params) {
    const int which = block_id(1), thread = thread_id();
    wait_for_earlier_launch();
    let_next_launch_start();
    if (params.amax && block_id() == 0 && which == 0 && thread == 0) {
        *params.amax = bit_cast<float>(*params.amax_bits);
        *params.amax_bits = 0;
    }
    float *output = (float *)(which ? params.sum_sq.data : params.sum.data);
    if (!output)
        return;

    const i64_t channel = (i64_t)block_id() * REDUCE_CHANNELS + thread % REDUCE_CHANNELS;
    double total = 0;
    if (channel < params.channels)
        for (i64_t row = thread / REDUCE_CHANNELS; row < params.rows; row += REDUCE_ROWS)
            total += params.partial_sums[(row * 2 + which) * params.channels + channel];

    double *totals = shared_memory<double>();
    totals[thread] = total;
    for (int half = REDUCE_CHANNELS * REDUCE_ROWS / 2; half >= REDUCE_CHANNELS; half /= 2) {
        block_barrier();
        if (thread < half)
            totals[thread] += totals[thread + half];
    }
    if (thread < REDUCE_CHANNELS && channel < params.channels) {
        const i64_t group_stride = which ? params.sum_sq.strides[0] : params.sum.strides[0];
        const i64_t channel_stride = which ? params.sum_sq.strides[2] : params.sum.strides[2];
        output[channel / params.group_channels * group_stride +
               channel % params.group_channels * channel_stride] = (float)totals[thread];
    }
}
