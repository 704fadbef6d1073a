// Adds the slices of a split sum, in an order that the launch fixes, and finishes them.
#include "kernels/common/divisor.hip"
#include "kernels/common/epilogue.hip"
#include "kernels/common/slices_params.h"

using run_t = pack_t<CKD_SUM_T, SLICES_RUN>;
using index_t = choose_t<CKD_IS_HUGE, i64_t, int>;

CKD_DEVICE void accumulate(run_t &total, const run_t &part) {
    CKD_UNROLL
    for (int i = 0; i < SLICES_RUN; i++)
        total[i] = expr::add(total[i], part[i]);
}

CKD_DEVICE run_t sum_every(const CKD_SUM_T *first, int slice, int step, const slices_params_t &params) {
    constexpr int in_flight = 8;
    run_t total{};
    for (; slice < params.slice_count; slice += in_flight * step) {
        run_t parts[in_flight]{};
        CKD_UNROLL
        for (int i = 0; i < in_flight; i++)
            if (slice + i * step < params.slice_count)
                parts[i] = *(const run_t *)(first + (slice + i * step) * params.slice_stride);
        CKD_UNROLL
        for (int i = 0; i < in_flight; i++)
            accumulate(total, parts[i]);
    }
    return total;
}

CKD_KERNEL(SLICES_THREADS, 2) sum_slices(CKD_PARAMS(slices_params_t) params) {
    using namespace epilogue;
    const int team = 1 << params.team_shift, block_pieces = SLICES_THREADS >> params.team_shift;
    const int member = thread_id() / block_pieces;
    index_t piece = (index_t)block_id() * block_pieces + thread_id() % block_pieces;
    const bool exists = piece < params.piece_count;

    int at[6];
    at[axis_c] = peel(piece, params.pieces[axis_c]) * SLICES_RUN;
    at[axis_w] = peel(piece, params.pieces[axis_w]);
    at[axis_h] = peel(piece, params.pieces[axis_h]);
    at[axis_d] = peel(piece, params.pieces[axis_d]);
    at[axis_n] = peel(piece, params.pieces[axis_n]);
    at[axis_g] = (int)piece;
    i64_t offset = 0;
    CKD_UNROLL
    for (int axis = 0; axis < 6; axis++)
        offset += at[axis] * params.partial.strides[axis];

    wait_for_earlier_launch();
    let_next_launch_start();
    run_t total{};
    if (exists)
        total = sum_every((const CKD_SUM_T *)params.partial.data + offset, member, team, params);
    if (team > 1) {
        run_t *totals = shared_memory<run_t>() + thread_id();
        *totals = total;
        block_barrier();
        for (int other = 1; member == 0 && other < team; other++)
            accumulate(total, totals[other * block_pieces]);
    }
    if (!exists || member != 0)
        return;

    const int count = params.channels - at[axis_c];
    reduction_t<SLICES_RUN> reduction{};
    finish(params.epilogue, locate(params.epilogue, at[0], at[1], at[2], at[3], at[4], at[5]), total,
           reduction, count);
    i64_t row = at[axis_n];
    CKD_UNROLL
    for (int axis = axis_d; axis <= axis_w; axis++)
        row = row * params.pieces[axis].value + at[axis];
    publish(params.epilogue, reduction, row, (i64_t)at[axis_g] * params.channels + at[axis_c], count);
}
