// The filter as convolve.hip's blocks hold it: [slab][chunk][fragment][step][x][y], then a fragment's two
// halves of 16 lines. Where groups share a unit, the weights between different groups are zeros.
#include "kernels/arch/columns.hip"
#include "kernels/arch/memory.hip"
#include "kernels/grouped/params.h"

using filter_piece_t = pack_t<u32_t, PIECE_BYTES / 4>;

CKD_DEVICE u32_t take(u32_t &index, u32_t radix) {
    const u32_t digit = index % radix;
    index /= radix;
    return digit;
}

// The strides are constants: in any usual layout they follow from constants that the kernel has anyway.
CKD_DEVICE int weight_offset(int group, int result_channel, int source_channel, int z, int y, int x) {
    constexpr int strides[] = {CKD_FILTER_STRIDES};
    return group * strides[0] + result_channel * strides[1] + source_channel * strides[2] + z * strides[3] +
           y * strides[4] + x * strides[5];
}

// Gathers one piece of each tap of a plane from the problem's own filter. `index` counts a slab's pieces as
// if it had only one tap.
CKD_DEVICE void gather_taps(const filter_t &filter, u32_t slab, u32_t index, filter_piece_t *laid_out) {
    using columns = columns_t<matrix_t<CKD_OPERAND_T>, CKD_WAVE_FRAGMENTS>;
    using run_t = bits_of_t<CKD_FILTER_RUN * sizeof(CKD_ELEMENT_T)>;
    constexpr int per_piece = PIECE_BYTES / sizeof(CKD_ELEMENT_T);

    // A span of channels is wholly in a group, or wholly outside it.
    constexpr int span = smaller(per_piece, CKD_SOURCE_CHANNELS & -CKD_SOURCE_CHANNELS);
    constexpr int taps = CKD_TAPS_H * CKD_TAPS_W, in_flight = taps <= 9 ? taps : CKD_TAPS_H;

    laid_out += index / FRAGMENT_PIECES * taps * FRAGMENT_PIECES + index % FRAGMENT_PIECES;
    const u32_t line = take(index, FRAGMENT_LINES), half = take(index, 2);
    const u32_t step_in_chunk = take(index, CKD_CHUNK_STEPS);
    u32_t unit = slab * CKD_SLAB_FRAGMENTS + take(index, CKD_SLAB_FRAGMENTS);
    const u32_t step = take(index, CKD_UNIT_STEPS / CKD_CHUNK_STEPS) * CKD_CHUNK_STEPS + step_in_chunk;
    const u32_t z = take(index, CKD_TAPS_D);
    const u32_t fragment_in_wave = take(unit, CKD_WAVE_FRAGMENTS);
    const u32_t wave_in_unit = take(unit, CKD_UNIT_FRAGMENTS / CKD_WAVE_FRAGMENTS);
    u32_t group_in_unit =
        wave_in_unit * CKD_WAVE_FRAGMENTS * FRAGMENT_LINES + columns::channel_of(fragment_in_wave, line);
    const u32_t result_channel = take(group_in_unit, CKD_RESULT_CHANNELS);
    const u32_t group = unit * CKD_UNIT_GROUPS + group_in_unit;

    const bool exists = (group_in_unit < CKD_UNIT_GROUPS) & (group < (u32_t)filter.groups);
    const int first = (2 * step + half) * per_piece - group_in_unit * CKD_SOURCE_CHANNELS;

    CKD_NO_UNROLL
    for (int done = 0; done < taps; done += in_flight) {
        const auto *weights = (const CKD_ELEMENT_T *)filter.data +
                              weight_offset(group, result_channel, first, z, 0, done / CKD_TAPS_H);
        pack_t<run_t, per_piece / CKD_FILTER_RUN> pieces[in_flight]{};
        CKD_UNROLL
        for (int start = 0; start < per_piece; start += span) {
            if (!exists || (u32_t)(first + start) >= CKD_SOURCE_CHANNELS)
                continue;
            CKD_UNROLL
            for (int i = start; i < start + span; i += CKD_FILTER_RUN) {
                CKD_UNROLL
                for (int tap = 0; tap < in_flight; tap++)
                    pieces[tap][i / CKD_FILTER_RUN] =
                        *(const run_t *)(weights +
                                         weight_offset(0, 0, i, 0, tap % CKD_TAPS_H, tap / CKD_TAPS_H));
            }
        }
        CKD_UNROLL
        for (int tap = 0; tap < in_flight; tap++)
            laid_out[(done + tap) * FRAGMENT_PIECES] = bit_cast<filter_piece_t>(pieces[tap]);
    }
}
