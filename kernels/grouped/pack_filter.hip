// Lays the filter out as convolve.hip's blocks copy it: [slab][chunk][fragment][step][x][y], then a
// fragment's two halves of 16 lines. Where groups share a unit, the weights between different groups are
// zeros.
#include "kernels/arch/columns.hip"
#include "kernels/grouped/params.h"

using element_t = CKD_ELEMENT_T;

CKD_DEVICE u32_t take(u32_t &index, u32_t radix) {
    const u32_t digit = index % radix;
    index /= radix;
    return digit;
}

CKD_KERNEL(PACK_FILTER_THREADS, 1) pack_filter(CKD_PARAMS(pack_filter_params_t) params) {
    using columns = columns_t<matrix_t<CKD_OPERAND_T>, CKD_WAVE_FRAGMENTS>;
    constexpr int per_word = 4 / sizeof(element_t);
    let_next_launch_start();
    const u32_t word = block_id() * PACK_FILTER_THREADS + thread_id();
    if (word >= (u32_t)params.words)
        return;

    u32_t rest = word;
    const u32_t word_in_piece = take(rest, PIECE_BYTES / 4), line = take(rest, FRAGMENT_LINES);
    const u32_t half = take(rest, 2), y = take(rest, CKD_TAPS_H), x = take(rest, CKD_TAPS_W);
    const u32_t step_in_chunk = take(rest, CKD_CHUNK_STEPS),
                fragment_in_slab = take(rest, CKD_SLAB_FRAGMENTS);
    const u32_t step = take(rest, CKD_UNIT_STEPS / CKD_CHUNK_STEPS) * CKD_CHUNK_STEPS + step_in_chunk;
    const u32_t z = take(rest, CKD_TAPS_D);
    u32_t unit = rest * CKD_SLAB_FRAGMENTS + fragment_in_slab;
    const u32_t fragment_in_wave = take(unit, CKD_WAVE_FRAGMENTS);
    const u32_t wave_in_unit = take(unit, CKD_UNIT_FRAGMENTS / CKD_WAVE_FRAGMENTS);

    u32_t group_in_unit =
        wave_in_unit * CKD_WAVE_FRAGMENTS * FRAGMENT_LINES + columns::channel_of(fragment_in_wave, line);
    const u32_t result_channel = take(group_in_unit, CKD_RESULT_CHANNELS);
    const u32_t group = unit * CKD_UNIT_GROUPS + group_in_unit;
    const i64_t *strides = params.filter.strides;
    const element_t *weights = (const element_t *)params.filter.data + group * strides[0] +
                               result_channel * strides[1] + z * strides[3] + y * strides[4] + x * strides[5];

    const u32_t first =
        (step * STEP_BYTES + half * PIECE_BYTES) / sizeof(element_t) + word_in_piece * per_word;
    pack_t<element_t, per_word> packed{};
    CKD_UNROLL
    for (int i = 0; i < per_word; i++) {
        const u32_t channel = first + i - group_in_unit * CKD_SOURCE_CHANNELS;
        if (channel < CKD_SOURCE_CHANNELS && group_in_unit < CKD_UNIT_GROUPS && group < (u32_t)params.groups)
            packed[i] = weights[channel * strides[2]];
    }
    ((u32_t *)params.packed)[word] = bit_cast<u32_t>(packed);
}
