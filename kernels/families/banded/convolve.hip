// Forward and backward data. A row of the filter is a banded matrix, [8 target columns][source columns], by
// which a row of each of 16 lines is multiplied.
//
// Shared memory holds the source's stack; the bands, [channel][plane][row][band_words]; and the target's
// stack, unless results leave directly. A band is constant along its diagonals, so it is stored as one row:
// word i has the taps i and i + 1 of the filter's row, which starts at `first_tap`, with zeros around it.
#include "kernels/families/banded/tile.hip"

constexpr banded_exit_t way_out = (banded_exit_t)CKD_EXIT;
constexpr bool extras_are_per_channel = CKD_EXTRAS_ARE_PER_CHANNEL;
constexpr bool is_ragged = CKD_IS_RAGGED; // the target's rows may end inside a lane's run
constexpr i64_t result_row_stride =
    CKD_RESULT_ROW_STRIDE; // a constant is part of a direct store's instruction

using target_t = stack_t<choose_t<way_out == BANDED_ROUNDED, epilogue::result_t, f32_t>, CKD_TARGET>;
using strip_acc_t = product::accumulators_t[strip];
using run_t = pack_t<f32_t, product::run>;
using extras_t = epilogue::extras_t<product::run>;

constexpr int band_words = chunks * chunk_columns + piece, first_tap = piece - 1 + shift;
constexpr int channel_words = filter_d * filter_h * band_words;
constexpr int bands_end = source_t::bytes + slab_channels * channel_words * sizeof(u32_t);

CKD_DEVICE u32_t *bands_of(int channel) {
    return (u32_t *)(shared_memory() + source_t::bytes) + channel * channel_words;
}

CKD_DEVICE void stage_bands(const params_t &params, const block_t &block) {
    constexpr int taps = filter_d * filter_h * filter_w;
    constexpr int in_flight = smaller(8, (slab_channels * taps + threads - 1) / threads);
    const i64_t *const strides = params.filter.strides;
    CKD_NO_UNROLL
    for (int first = thread_id(); first < block.channels * taps; first += in_flight * threads) {
        u16_t values[in_flight], *places[in_flight];
        CKD_UNROLL
        for (int i = 0; i < in_flight; i++) {
            u32_t index = smaller(first + i * threads, block.channels * taps - 1);
            const int x = take_digit(index, filter_w);
            places[i] = (u16_t *)(bands_of(0) + index * band_words + first_tap + x * dilation_w);
            const int y = take_digit(index, filter_h), z = take_digit(index, filter_d);
            values[i] = ((const u16_t *)params.filter
                             .data)[(block.first_channel + (int)index) * (int)strides[epilogue::axis_g] +
                                    z * (int)strides[epilogue::axis_d] + y * (int)strides[epilogue::axis_h] +
                                    x * (int)strides[epilogue::axis_w]];
        }
        CKD_UNROLL
        for (int i = 0; i < in_flight; i++)
            if (first + i * threads < block.channels * taps)
                places[i][0] = places[i][-1] = values[i];
    }
}

CKD_DEVICE void multiply_lines(const element_t *source, const u32_t *bands, int group, strip_acc_t &acc) {
    constexpr int unrolled = filter_h * strip <= 16 ? chunks : 1;
#pragma unroll unrolled
    for (u32_t layer = 0; layer < filter_d * chunks; layer++) {
        const int z = layer / chunks, first_column = layer % chunks * chunk_columns;
        const element_t *const corner = source + source_t::offset_of({0, z * dilation_d, 0, first_column});
        const u32_t *const band = bands + z * filter_h * band_words + first_column + piece - 1;
        const u32_t *diagonals[product::b::word_count];
        CKD_UNROLL
        for (int word = 0; word < product::b::word_count; word++)
            diagonals[word] = band + (product::b::depth_of(word) - (product::b::line_of(word) & (piece - 1)));
        product::a rows[source_rows];
        CKD_UNROLL
        for (int y = 0; y < filter_h; y++) {
            product::b taps;
            CKD_UNROLL
            for (int word = 0; word < product::b::word_count; word++)
                taps.words[word] = diagonals[word][y * band_words];
            CKD_UNROLL
            for (int i = 0; i < strip; i++) {
                const int row = i + y * dilation_h;
                if (y == 0 || i + dilation_h >= strip)
                    rows[row] = product::a::load([&](int line, int depth) {
                        return corner + source_t::offset_of(line_start(group * group_lines + line)) + depth +
                               source_t::offset_of({0, 0, row, 0});
                    });
                product::multiply(acc[i], rows[row], taps);
            }
        }
    }
}

// In the tile, for the strip's first row.
CKD_DEVICE point_t place_of(int group, int accumulator) {
    return line_start(group * group_lines + product::row(accumulator)) +
           point_t{0, 0, 0, product::column(accumulator)};
}

CKD_DEVICE bool is_wanted(int group, int accumulator) {
    return is_used(accumulator) &&
           (lines % group_lines == 0 || group * group_lines + product::row(accumulator) < lines);
}

// An infinity or a NaN in the source leaves no finite sum in its line's row, so one of each run tells.
CKD_DEVICE bool all_finite(const strip_acc_t &acc) {
    f32_t zero_or_nan[2] = {};
    CKD_UNROLL
    for (int row = 0; row < strip; row++) {
        CKD_UNROLL
        for (int i = 0; i < used_accumulators / product::run; i++)
            zero_or_nan[i % 2] = multiply_add(acc[row][i * product::run], 0.0f, zero_or_nan[i % 2]);
    }
    return zero_or_nan[0] == zero_or_nan[1];
}

// The band's zeros have made NaN of outputs that such a value does not reach. This multiplies only the taps.
CKD_DEVICE void sum_tap_by_tap(const element_t *source, const u32_t *bands, int group, strip_acc_t &acc) {
    CKD_NO_UNROLL
    for (int index = 0; index < strip * used_accumulators; index++) {
        if (!is_wanted(group, index % used_accumulators))
            continue;
        const point_t at = place_of(group, index % used_accumulators);
        f32_t sum = 0;
        CKD_NO_UNROLL
        for (int row = 0; row < filter_d * filter_h; row++) {
            const element_t *const values =
                source + source_t::offset_of(
                             at + point_t{0, row / filter_h * dilation_d,
                                          index / used_accumulators + row % filter_h * dilation_h, shift});
            CKD_NO_UNROLL
            for (int x = 0; x < filter_w * dilation_w; x += dilation_w)
                sum = multiply_add(convert<f32_t>(values[x]),
                                   convert<f32_t>(element_t{(u16_t)bands[row * band_words + first_tap + x]}),
                                   sum);
        }
        CKD_UNROLL
        for (int i = 0; i < strip * used_accumulators; i++) {
            f32_t &own = acc[i / used_accumulators][i % used_accumulators];
            own = i == index ? sum : own;
        }
    }
}

CKD_DEVICE run_t run_of(const product::accumulators_t &acc, int first) {
    run_t run;
    CKD_UNROLL
    for (int i = 0; i < product::run; i++)
        run[i] = acc[first + i];
    return run;
}

CKD_DEVICE epilogue::position_t locate(const params_t &params, int channel, const point_t &at) {
    return epilogue::locate(params.epilogue, channel, at.image, 0, at.plane, at.row, at.column);
}

CKD_DEVICE void publish_wave(const params_t &params, const epilogue::reduction_t<product::run> &own,
                             i64_t row, int channel) {
    static_assert(way_out != BANDED_DIRECT || !epilogue::is_centred, "a ragged run has no count of its own");
    epilogue::reduction_t<1> total{};
    total.amax_bits = own.amax_bits;
    CKD_UNROLL
    for (int i = 0; i < product::run; i++) {
        total.sum[0] += own.sum[i];
        total.sum_sq[0] += own.sum_sq[i];
    }
    CKD_UNROLL
    for (int mask = 1; mask < wave_size; mask *= 2)
        epilogue::merge_lanes(total, mask);
    epilogue::publish(params.epilogue, total, row, channel, lane_id() == 0);
}

CKD_DEVICE void finish_directly(const params_t &params, int tile, const point_t &start, int channel,
                                int group, const extras_t &channel_extras, const strip_acc_t &acc) {
    epilogue::reduction_t<product::run> reduction{};
    CKD_UNROLL
    for (int first = 0; first < used_accumulators; first += product::run) {
        const point_t at = start + place_of(group, first);
        const bool exists =
            is_wanted(group, first) & has_row(params.target, at) & has_column(params.target, at.column);
        const int rows = exists ? params.target.lengths.row - at.row : 0;
        const int count = is_ragged ? params.target.lengths.column - at.column : product::run;
        const epilogue::position_t top = locate(params, channel, at);
        const u32_t top_result =
            offset_in(params.target, channel, at) / sizeof(epilogue::result_t); // in 32 bits
        const auto position = [&](int row) {
            auto moved = epilogue::moved(params.epilogue, top, epilogue::axis_h, row);
            moved.result = top_result + row * result_row_stride;
            return moved;
        };
        extras_t extras[strip];
        CKD_UNROLL
        for (int row = 0; row < strip; row++) {
            if constexpr (extras_are_per_channel)
                extras[row] = channel_extras;
            else if (row < rows)
                extras[row] = epilogue::load<product::run>(params.epilogue, position(row), count);
        }
        CKD_UNROLL
        for (int row = 0; row < strip; row++)
            if (row < rows)
                epilogue::store(params.epilogue, position(row),
                                epilogue::evaluate(params.epilogue, run_of(acc[row], first), extras[row],
                                                   reduction, count),
                                count);
    }
    publish_wave(params, reduction, (i64_t)tile * groups + group, channel);
}

template <typename T>
CKD_DEVICE void stage_results(const params_t &params, T *target, int group, const extras_t &extras,
                              const strip_acc_t &acc) {
    using bits_t = bits_of_t<product::run * sizeof(T)>;
    epilogue::reduction_t<product::run> unused{};
    CKD_UNROLL
    for (int first = 0; first < used_accumulators; first += product::run) {
        if (!is_wanted(group, first))
            continue;
        T *const top = target + target_t::offset_of(place_of(group, first));
        CKD_UNROLL
        for (int row = 0; row < strip; row++) {
            bits_t &place = *(bits_t *)(top + target_t::offset_of({0, 0, row, 0}));
            if constexpr (same_type<T, f32_t>)
                place = bit_cast<bits_t>(run_of(acc[row], first));
            else
                place = bit_cast<bits_t>(
                    epilogue::evaluate(params.epilogue, run_of(acc[row], first), extras, unused));
        }
    }
}

template <typename T, int Run>
CKD_DEVICE void write_run(const params_t &params, int channel, const point_t &at,
                          const pack_t<T, Run> &values, epilogue::reduction_t<Run> &reduction) {
    using bits_t = bits_of_t<sizeof values>;
    if constexpr (same_type<T, f32_t>)
        epilogue::finish(params.epilogue, locate(params, channel, at), values, reduction);
    else
        store_whole((bits_t *)((char *)params.target.data + offset_in(params.target, channel, at)),
                    bit_cast<bits_t>(values));
}

CKD_KERNEL(CKD_THREADS, CKD_RESIDENT_BLOCKS) banded_convolve(CKD_PARAMS(params_t) params) {
    const block_t block = own_block(params);
    source_t source(shared_memory(), params.pad);
    const target_t target(shared_memory() + bands_end);
    pdl_wait();
    pdl_launch_dependents();
    source.fetch(params.source, block, tile_start(params, block.turn) + -params.pad);
    zero_shared_memory(bands_end);
    block_barrier();
    stage_bands(params, block);

    epilogue::reduction_t<target_t::run> reduction{};
    CKD_NO_UNROLL
    for (int tile = block.turn; tile < params.tiles; tile += params.turns) {
        const point_t start = tile_start(params, tile);
        source.stage(params.source, block, start + -params.pad);
        if (tile + params.turns < params.tiles)
            source.fetch(params.source, block, tile_start(params, tile + params.turns) + -params.pad);
        shared_barrier();
        CKD_NO_UNROLL
        for (u32_t job = wave_id(); job < block.channels * groups; job += waves) {
            const int member = job / groups, group = job % groups, channel = block.first_channel + member;
            extras_t extras{};
            if constexpr (extras_are_per_channel && way_out != BANDED_UNROUNDED)
                extras = epilogue::load<product::run>(params.epilogue, locate(params, channel, {}));
            strip_acc_t acc{};
            multiply_lines(source.channel(member), bands_of(member), group, acc);
            if (__builtin_expect(!all_finite(acc), false))
                sum_tap_by_tap(source.channel(member), bands_of(member), group, acc);
            if constexpr (way_out == BANDED_DIRECT)
                finish_directly(params, tile, start, channel, group, extras, acc);
            else
                stage_results(params, target.channel(member), group, extras, acc);
        }
        shared_barrier();
        if constexpr (way_out != BANDED_DIRECT)
            target.drain(params.target, block, start,
                         [&](int channel, const point_t &at, const auto &values) {
                             write_run(params, channel, at, values, reduction);
                         });
    }
    if constexpr (way_out == BANDED_UNROUNDED) {
        const int member = target.unit_of(0).channel;
        epilogue::publish(params.epilogue, reduction,
                          ((i64_t)block.turn * threads + thread_id()) / target_t::runs,
                          block.first_channel + member, block.channels - member);
    }
}
