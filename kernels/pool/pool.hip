// A team of threads shares the windows of one run of outputs, and its first member finishes them.
#include "kernels/common/divisor.hip"
#include "kernels/common/epilogue.hip"
#include "kernels/pool/pool_params.h"

constexpr int taps = CKD_WINDOW_D * CKD_WINDOW_H * CKD_WINDOW_W;
constexpr int team_pieces = POOL_THREADS / CKD_TEAM;

using values_t = pack_t<float, CKD_RUN>;

struct partial_t {
    values_t values;
    int inside;
};

CKD_DEVICE void merge(partial_t &total, const partial_t &part) {
    CKD_UNROLL
    for (int i = 0; i < CKD_RUN; i++)
        total.values[i] = CKD_AVERAGE ? expr::add(total.values[i], part.values[i])
                                      : expr::max(total.values[i], part.values[i]);
    total.inside += part.inside;
}

// Pools every CKD_TEAM-th tap from `member` on. A batch of loads is in flight before any is used.
CKD_DEVICE partial_t pool_taps(const pool_params_t &params, const int (&at)[6], int member, int count) {
    constexpr int turns = (taps - 1) / CKD_TEAM + 1, batch = turns < 9 ? turns : 9;
    partial_t total{};
    CKD_UNROLL
    for (int i = 0; i < CKD_RUN; i++)
        total.values[i] = CKD_AVERAGE ? 0.0f : bit_cast<float>(0xFF800000u);
    const CKD_X_T *image =
        (const CKD_X_T *)params.x.data + at[1] * params.x.strides[1] + at[2] * params.x.strides[2];

    for (u32_t first = member; first < taps; first += batch * CKD_TEAM) {
        pack_t<CKD_X_T, CKD_RUN> loaded[batch]{};
        bool inside[batch];
        CKD_UNROLL
        for (int turn = 0; turn < batch; turn++) {
            const u32_t tap = first + turn * CKD_TEAM;
            const u32_t steps[3] = {tap / (CKD_WINDOW_H * CKD_WINDOW_W), tap / CKD_WINDOW_W % CKD_WINDOW_H,
                                    tap % CKD_WINDOW_W};
            i64_t offset = 0;
            inside[turn] = tap < taps;
            CKD_UNROLL
            for (int axis = 0; axis < 3; axis++) { // the padding on the left wraps around to large numbers
                const u32_t input = (u32_t)at[3 + axis] * params.stride[axis] +
                                    steps[axis] * params.dilation[axis] - params.pad_left[axis];
                inside[turn] &= input < (u32_t)params.input[axis];
                offset += (inside[turn] ? input : 0) * params.x.strides[3 + axis];
            }
            if (inside[turn])
                loaded[turn] =
                    load_run<CKD_RUN, CKD_X_WIDTH>(image + offset, params.x.strides[CKD_RUN_AXIS], count);
        }
        CKD_UNROLL
        for (int turn = 0; turn < batch; turn++)
            if (inside[turn])
                merge(total, {convert<float>(loaded[turn]), 1});
    }
    return total;
}

CKD_KERNEL(POOL_THREADS, 1) pool(CKD_PARAMS(pool_params_t) params) {
    constexpr int order[6] = {CKD_ORDER}; // y's axes, innermost first
    const int member = CKD_TEAM > 1 ? thread_id() / team_pieces : 0;
    int piece = block_id() * team_pieces + thread_id() % team_pieces, at[6];
    const bool exists = piece < params.piece_count;
    CKD_UNROLL
    for (int place = 0; place < 6; place++)
        at[order[place]] = peel(piece, params.pieces[order[place]]);
    at[CKD_RUN_AXIS] *= CKD_RUN;
    const int count = CKD_WHOLE_RUNS ? CKD_RUN : params.run_axis_length - at[CKD_RUN_AXIS];

    wait_for_earlier_launch();
    let_next_launch_start();
    partial_t total{};
    if (exists)
        total = pool_taps(params, at, member, count);
    if constexpr (CKD_TEAM > 1) {
        values_t *values = shared_memory<values_t>();
        int *inside = (int *)(values + POOL_THREADS);
        values[thread_id()] = total.values;
        inside[thread_id()] = total.inside;
        block_barrier();
        for (int other = thread_id() + team_pieces; member == 0 && other < POOL_THREADS; other += team_pieces)
            merge(total, {values[other], inside[other]});
    }
    if (!exists || member != 0)
        return;

    if constexpr (CKD_AVERAGE) {
        const float divisor = (float)(CKD_EXCLUDE_PADDING ? larger(total.inside, 1) : taps);
        CKD_UNROLL
        for (int i = 0; i < CKD_RUN; i++)
            total.values[i] = expr::divide(total.values[i], divisor);
    }
    epilogue::reduction_t<CKD_RUN> unused{};
    const auto position = epilogue::locate(params.epilogue, 0, at[1], at[2], at[3], at[4], at[5]);
    epilogue::finish(params.epilogue, position, total.values, unused, count);
}
