// Copies a tensor through an expression. Where the copy is longer than its source, it gets zeros.
#include "kernels/common/divisor.hip"
#include "kernels/common/epilogue.hip"
#include "kernels/common/repack_params.h"

using from_t = CKD_FROM_T;
using index_t = choose_t<CKD_IS_HUGE, i64_t, int>;
constexpr int write_axis = 5, read_axis = 4;
constexpr int run = 16 / sizeof(epilogue::result_t);

struct index6_t {
    int at[6];
};

CKD_DEVICE index6_t piece_origin(const repack_params_t &params, index_t piece) {
    index6_t origin;
    CKD_UNROLL
    for (int axis = 5; axis >= 0; axis--) {
        const int length = CKD_TRANSPOSES && axis >= read_axis ? (int)REPACK_TILE
                           : axis == write_axis                ? run
                                                               : 1;
        origin.at[axis] = peel(piece, params.pieces[axis]) * length;
    }
    return origin;
}

// How many elements there are from `index` on, along `along`.
CKD_DEVICE int elements_left(const int (&lengths)[6], const index6_t &index, int along) {
    bool inside = true;
    CKD_UNROLL
    for (int axis = 0; axis < 6; axis++)
        inside &= index.at[axis] < lengths[axis];
    return inside ? lengths[along] - index.at[along] : 0;
}

template <int N>
CKD_DEVICE pack_t<from_t, N> read(const repack_params_t &params, const index6_t &index, int along) {
    i64_t offset = 0;
    CKD_UNROLL
    for (int axis = 0; axis < 6; axis++)
        offset += index.at[axis] * params.from.strides[axis];
    return load_run<N, CKD_FROM_WIDTH>((const from_t *)params.from.data + offset, params.from.strides[along],
                                       elements_left(params.from_lengths, index, along));
}

CKD_DEVICE void write(const repack_params_t &params, const index6_t &index,
                      const pack_t<from_t, run> &values) {
    const int *at = index.at, filled = elements_left(params.from_lengths, index, write_axis);
    const auto position = epilogue::locate(params.epilogue, at[0], at[1], at[2], at[3], at[4], at[5]);
    epilogue::reduction_t<run> unused{};
    auto results = epilogue::evaluate(params.epilogue, values,
                                      epilogue::load<run>(params.epilogue, position, filled), unused);
    if constexpr (!epilogue::is_plain) {
        CKD_UNROLL
        for (int i = 0; i < run; i++)
            results[i] = i < filled ? results[i] : epilogue::result_t{};
    }
    epilogue::store(params.epilogue, position, results, elements_left(params.to_lengths, index, write_axis));
}

CKD_DEVICE void copy_runs(const repack_params_t &params) {
    const index_t first = (index_t)block_id() * (REPACK_THREADS * REPACK_RUNS_PER_THREAD) + thread_id();
    index6_t origins[REPACK_RUNS_PER_THREAD];
    pack_t<from_t, run> values[REPACK_RUNS_PER_THREAD];
    CKD_UNROLL
    for (int i = 0; i < REPACK_RUNS_PER_THREAD; i++) {
        origins[i] =
            piece_origin(params, smaller(first + i * REPACK_THREADS, (index_t)(params.piece_count - 1)));
        values[i] = read<run>(params, origins[i], write_axis);
    }
    CKD_UNROLL
    for (int i = 0; i < REPACK_RUNS_PER_THREAD; i++)
        if (first + i * REPACK_THREADS < params.piece_count)
            write(params, origins[i], values[i]);
}

CKD_DEVICE void transpose_tile(const repack_params_t &params) {
    constexpr int read_run = 16 / sizeof(from_t);
    auto *tile = shared_memory<from_t[REPACK_PITCH]>();
    const index6_t origin = piece_origin(params, (index_t)block_id());
    CKD_UNROLL
    for (int pass = 0; pass < REPACK_TILE * REPACK_TILE / read_run / REPACK_THREADS; pass++) {
        const int element = (pass * REPACK_THREADS + thread_id()) * read_run;
        const int row = element / REPACK_TILE, column = element % REPACK_TILE;
        index6_t index = origin;
        index.at[write_axis] += row;
        index.at[read_axis] += column;
        const auto values = read<read_run>(params, index, read_axis);
        CKD_UNROLL
        for (int i = 0; i < read_run; i++)
            tile[row][column + i] = values[i];
    }
    block_barrier();
    CKD_UNROLL
    for (int pass = 0; pass < REPACK_TILE * REPACK_TILE / run / REPACK_THREADS; pass++) {
        const int element = (pass * REPACK_THREADS + thread_id()) * run;
        const int column = element / REPACK_TILE, row = element % REPACK_TILE;
        index6_t index = origin;
        index.at[write_axis] += row;
        index.at[read_axis] += column;
        pack_t<from_t, run> values;
        CKD_UNROLL
        for (int i = 0; i < run; i++)
            values[i] = tile[row + i][column];
        write(params, index, values);
    }
}

CKD_KERNEL(REPACK_THREADS, 2) repack(CKD_PARAMS(repack_params_t) params) {
    wait_for_earlier_launch();
    let_next_launch_start();
    if constexpr (CKD_TRANSPOSES)
        transpose_tile(params);
    else
        copy_runs(params);
}
