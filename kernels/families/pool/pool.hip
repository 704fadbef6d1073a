// A few threads split the windows of one piece, and the first of them finishes it. If they are more than one,
// shared memory holds their values [PIECE_THREADS][run], and then their counts [PIECE_THREADS].
#include "kernels/common/pieces.hip"
#include "kernels/families/pool/maximum.hip"
#include "kernels/families/pool/pool_params.h"

using x_t = CKD_OPERAND_T;
constexpr int window_d = CKD_WINDOW_D, window_h = CKD_WINDOW_H, window_w = CKD_WINDOW_W;
constexpr int padded_axes = CKD_PADDED_AXES; // a bit for each spatial axis on which a tap may miss x
constexpr bool excludes_padding = CKD_EXCLUDE_PADDING; // from an average's count
constexpr int x_width = CKD_OPERAND_WIDTH;             // elements that one load can move
constexpr int argmax_width = CKD_ARGMAX_WIDTH;         // likewise; 0 if there is no argmax
constexpr int splits = CKD_SPLITS;                     // threads that share a window; `team` in names
static_assert(PIECE_THREADS % splits == 0, "a block has whole pieces");
static_assert(splits == 1 || argmax_width == 0, "one thread sees the taps in their order");

constexpr int taps = window_d * window_h * window_w, block_pieces = PIECE_THREADS / splits;

struct partial_t {
    floats_t values;
    int inside;
    pack_t<u8_t, run> argmax;
};

// The compiler would take a run of bytes apart and put it together again, and each load would wait for that.
CKD_DEVICE words_t<pack_t<x_t, run>> load_words(const x_t *first, i64_t stride, int count) {
    if constexpr (whole_runs && x_width >= run)
        return *(const words_t<pack_t<x_t, run>> *)first;
    return words_of(load_run<run, x_width>(first, stride, count));
}

// Pools one tap in every `splits`, from `member` on. A batch of loads is in flight before any is used.
// Coordinates are unsigned, so that the padding on the left wraps around to large numbers.
CKD_DEVICE partial_t pool_taps(const pool_params_t &params, const piece_t &piece, int member) {
    constexpr int turns = (taps - 1) / splits + 1, batch = turns < 9 ? turns : 9;
    const view_t &x = params.operand;
    partial_t total{};
    choose_t<same_type<x_t, i8_t> && run % 4 == 0 && argmax_width == 0, byte_maximum_t<larger(run, 4)>,
             maximum_t<x_t, run>>
        maximum;
    u32_t corner[3];
    u64_t origin = 0;
    CKD_UNROLL
    for (int axis = 0; axis < 3; axis++) {
        corner[axis] = piece.at[3 + axis] * params.stride[axis].value;
        corner[axis] -= padded_axes >> axis & 1 ? params.pad_left[axis] : 0;
        origin += (u64_t)(int)corner[axis] * x.strides[3 + axis];
    }
    const x_t *image = element_at<const x_t>(x, piece, 0, 0, 0);

    for (u32_t first = member; first < taps; first += batch * splits) {
        words_t<pack_t<x_t, run>> loaded[batch]{};
        bool inside[batch];
        CKD_UNROLL
        for (int turn = 0; turn < batch; turn++) {
            const u32_t tap = first + turn * splits;
            const u32_t steps[3] = {tap / (window_h * window_w), tap / window_w % window_h, tap % window_w};
            u64_t shift = 0; // the same for all threads, if they do not split
            inside[turn] = tap < taps;
            CKD_UNROLL
            for (int axis = 0; axis < 3; axis++) {
                const u32_t distance = steps[axis] * params.dilation[axis].value;
                inside[turn] &=
                    !(padded_axes >> axis & 1) || corner[axis] + distance < (u32_t)params.input[axis];
                shift += (u64_t)distance * x.strides[3 + axis];
            }
            if (inside[turn])
                loaded[turn] = load_words(image + (origin + shift), x.strides[run_axis], piece.count);
        }
        CKD_UNROLL
        for (int turn = 0; turn < batch; turn++) {
            if constexpr (averages)
                merge(total.values, convert<float>(loaded[turn].value()));
            else if (inside[turn])
                maximum.take(loaded[turn], first + turn, total.inside == 0);
            total.inside += inside[turn];
        }
    }
    if constexpr (!averages) {
        total.values =
            is_integer<x_t> && total.inside == 0 ? repeated<float, run>(nothing()) : maximum.values();
        CKD_UNROLL
        for (int i = 0; argmax_width > 0 && i < run; i++)
            total.argmax[i] = maximum.tap(i);
    }
    return total;
}

CKD_KERNEL(PIECE_THREADS, 2) pool(CKD_PARAMS(pool_params_t) params) {
    const int member = splits > 1 ? thread_id() / block_pieces : 0;
    const int number = block_id() * block_pieces + thread_id() % block_pieces;
    const piece_t piece = find_piece(params.pieces, number);

    pdl_wait();
    pdl_launch_dependents();
    partial_t total = pool_taps(params, piece, member);
    if constexpr (splits > 1) {
        floats_t *values = shared_memory<floats_t>();
        int *inside = (int *)(values + PIECE_THREADS);
        values[thread_id()] = total.values;
        inside[thread_id()] = total.inside;
        block_barrier();
        for (int other = thread_id() + block_pieces; member == 0 && other < PIECE_THREADS;
             other += block_pieces) {
            merge(total.values, values[other]);
            total.inside += inside[other];
        }
    }
    if (number >= params.pieces.count || member != 0)
        return;

    if constexpr (averages) {
        const float divisor = (float)(excludes_padding ? larger(total.inside, 1) : taps);
        constexpr bool has_exact_inverse = !excludes_padding && (taps & (taps - 1)) == 0;
        CKD_UNROLL
        for (int i = 0; i < run; i++)
            total.values[i] =
                has_exact_inverse ? multiply(total.values[i], 1.0f / taps) : divide(total.values[i], divisor);
    }
    finish_piece(params.epilogue, piece, total.values);
    if constexpr (argmax_width > 0)
        store_run<argmax_width, false>(
            element_at<u8_t>(params.argmax, piece, piece.at[3], piece.at[4], piece.at[5]),
            params.argmax.strides[run_axis], total.argmax, piece.count);
}
