// Adds the slices of a split sum, in an order that the launch fixes, and finishes them. Where threads
// split a run's slices, shared memory holds their totals [SLICES_THREADS][SLICES_RUN].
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

CKD_DEVICE run_t sum_every(const CKD_SUM_T *next, int count, i64_t pitch) {
    constexpr int in_flight = 8;
    run_t total{};
    CKD_NO_UNROLL
    for (; count > 0; count -= in_flight) {
        run_t parts[in_flight]{};
        CKD_UNROLL
        for (int i = 0; i < in_flight; i++, next += pitch)
            if (i < count)
                parts[i] = *(const run_t *)next;
        CKD_UNROLL
        for (int i = 0; i < in_flight; i++)
            accumulate(total, parts[i]);
    }
    return total;
}

CKD_KERNEL(SLICES_THREADS, CKD_NVIDIA &&epilogue::is_plain ? 4 : 2)
sum_slices(CKD_PARAMS(slices_params_t) params) {
    using namespace epilogue;
    const int splits = 1 << params.split_shift, block_pieces = SLICES_THREADS >> params.split_shift;
    const int member = (thread_id() << params.split_shift) / SLICES_THREADS;
    index_t piece = (index_t)block_id() * block_pieces + (thread_id() & (block_pieces - 1));
    const bool exists = piece < params.piece_count;

    int at[6];
    at[axis_c] = divmod(piece, params.pieces[axis_c]) * SLICES_RUN;
    at[axis_w] = divmod(piece, params.pieces[axis_w]);
    at[axis_h] = divmod(piece, params.pieces[axis_h]);
    at[axis_d] = divmod(piece, params.pieces[axis_d]);
    at[axis_n] = divmod(piece, params.pieces[axis_n]);
    at[axis_g] = (int)piece;
    i64_t offset = member * params.slice_stride;
    CKD_UNROLL
    for (int axis = 0; axis < 6; axis++)
        offset += at[axis] * params.partial.strides[axis];
    const position_t position = locate(params.epilogue, at[0], at[1], at[2], at[3], at[4], at[5]);

    const CKD_SUM_T *const first = (const CKD_SUM_T *)params.partial.data + offset;
    const int own_slices = exists ? (params.slice_count - member + splits - 1) >> params.split_shift : 0;
    const i64_t pitch = params.slice_stride << params.split_shift;

    // Always true. Without it, the assembler waits first and finds the addresses afterwards.
    if (((i64_t)first | position.result | pitch | own_slices) >= 0)
        pdl_wait();
    pdl_launch_dependents();
    run_t total = sum_every(first, own_slices, pitch);
    if (params.discards) {
        // Eight lanes have read each line.
        wave_barrier();
        CKD_NO_UNROLL
        for (int i = lane_id() % 8; i < own_slices; i += 8)
            discard_line(first - lane_id() % 8 * SLICES_RUN + i * pitch);
    }
    if (splits > 1) {
        run_t *totals = shared_memory<run_t>() + thread_id();
        *totals = total;
        block_barrier();
        for (int other = 1; member == 0 && other < splits; other++)
            accumulate(total, totals[other * block_pieces]);
    }
    if (!exists || member != 0)
        return;

    const int count = params.channels - at[axis_c];
    reduction_t<SLICES_RUN> reduction{};
    finish(params.epilogue, position, total, reduction, count);
    i64_t row = at[axis_n];
    CKD_UNROLL
    for (int axis = axis_d; axis <= axis_w; axis++)
        row = row * params.pieces[axis].value + at[axis];
    publish(params.epilogue, reduction, row, (i64_t)at[axis_g] * params.channels + at[axis_c], count);
}
