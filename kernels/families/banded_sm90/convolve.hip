// Forward and backward data, with nothing transposed. A product's depth is 8 columns by the two channels of a
// word, and its result is 4 columns of those channels, for each of 16 lines: pieces of any of the sheets. A
// row of the filter is a band in the matrix between them. Each source row adds to all the target rows that it
// reaches, whose sums stay in registers, and makes one of them whole.
//
// Shared memory holds the stages, the buffers that results leave through, and the ring's barriers.
#include "kernels/families/banded_sm90/stream.hip"

constexpr int piece = CONVOLVE_PIECE, lines = tile_images * tile_planes * tile_pieces;
constexpr int chunks = (2 * piece + filter_w - 2) / piece; // the source's pieces that reach one of the target
constexpr int buffer_bytes = CONVOLVE_LINES * piece * pixel_bytes, buffers_start = stages * stage_bytes;
static_assert(lines <= CONVOLVE_LINES && source_pitch == (tile_pieces + chunks - 1) * piece &&
                  target_pitch == tile_pieces * piece,
              "sheets lie as TMA packs them");

using bands_t = u32_t[filter_d][filter_h][pairs][chunks];
using open_rows_t = acc_t[filter_h][pairs];

// A lane has two. Those past the last repeat it.
CKD_DEVICE u32_t own_line(int half) {
    return smaller(8 * half + quad(), lines - 1);
}

// The strides are constants, and so part of the loads.
CKD_DEVICE int tap_offset(int channel, int z, int y, int x) {
    constexpr int strides[] = {CKD_FILTER_STRIDES};
    return channel * strides[0] + z * strides[1] + y * strides[2] + x * strides[3];
}

// A word holds a tap in its own channel's half, and zero in the other's.
CKD_DEVICE void load_bands(const params_t &params, int channel, bands_t &bands) {
    CKD_UNROLL
    for (int chunk = 0; chunk < chunks; chunk++) {
        const u32_t x = chunk * piece + member() - quad() / 2;
        const element_t *const first =
            (const element_t *)params.filter + tap_offset(channel + quad() % 2, 0, 0, x < filter_w ? x : 0);
        const u32_t scale = x < filter_w ? 1u << 16 * (quad() % 2) : 0;
        CKD_UNROLL
        for (int i = 0; i < filter_d * filter_h * pairs; i++) {
            const int pair = i % pairs, y = i / pairs % filter_h, z = i / pairs / filter_h;
            bands[z][y][pair][chunk] = first[tap_offset(2 * pair, z, y, 0)].bits * scale;
        }
    }
}

CKD_DEVICE int first_source(const params_t &params, const segment_t &segment) {
    return larger(segment.first_row - params.pad[along_h], 0);
}

CKD_DEVICE void load_rows(const params_t &params, const block_t &block, ring_t ring) {
    for_own_segments<piece>(params, block, [&](const segment_t &segment) {
        CKD_NO_UNROLL
        for (int row = first_source(params, segment); row < end_of_sources(params, segment);
             row++, advance(ring)) {
            ring.wait_until_empty();
            hopper::mbarrier_expect(ring.full(), source_bytes);
            load_source(params, block, segment, row,
                        ptx::shared_address(shared_memory()) + ring.stage * stage_bytes, ring.full());
        }
    });
}

// The buffers take turns as the stages do, on the barriers after theirs, but the warps fill them and TMA
// empties them.
struct buffers_t {
    ring_t ring;

    CKD_DEVICE explicit buffers_t(const ring_t &stages_ring) : ring{stages_ring.barriers + 8 * stages} {}

    CKD_DEVICE int offset() const {
        return buffers_start + ring.stage * buffer_bytes;
    }
    CKD_DEVICE u32_t vacated(int buffer) const {
        return ring_t{ring.barriers, buffer}.full();
    }
    CKD_DEVICE u32_t filled() const {
        return ring.empty();
    }
    // Once, when all of the block's results are in global memory.
    CKD_DEVICE u32_t written() const {
        return vacated(RESULT_BUFFERS);
    }
};

CKD_DEVICE void store_rows(const params_t &params, const block_t &block, buffers_t buffers) {
    int previous = -1;
    for_own_segments<piece>(params, block, [&](const segment_t &segment) {
        CKD_NO_UNROLL
        for (int row = segment.first_row; row < segment.end_row;
             row++, advance(buffers.ring, RESULT_BUFFERS)) {
            hopper::mbarrier_wait(buffers.filled(), buffers.ring.parity);
            hopper::tma_store(params.target_map, ptx::shared_address(shared_memory()) + buffers.offset(),
                              block.first_channel, segment.column, row, segment.plane, segment.image);
            hopper::tma_store_wait<1>();
            if (previous >= 0)
                hopper::mbarrier_expect(buffers.vacated(previous), 0);
            previous = buffers.ring.stage;
        }
    });
    hopper::tma_store_complete();
    hopper::mbarrier_expect(buffers.written(), 0);
}

CKD_DEVICE void move_up(open_rows_t &acc) {
    CKD_UNROLL
    for (int i = 0; i < filter_h * pairs * 4; i++) {
        const int row = i / 4 / pairs, pair = i / 4 % pairs;
        acc[row][pair][i % 4] = row + 1 < filter_h ? acc[row + 1][pair][i % 4] : 0;
    }
}

// That many pieces further on. The swizzle of neighbouring pieces differs in one bit.
CKD_DEVICE u32_t moved(u32_t offset, int pieces) {
    constexpr int piece_bytes = piece * pixel_bytes;
    return (pieces % 2 ? (offset + piece_bytes) ^ pixel_bytes / 2 : offset) + pieces / 2 * 2 * piece_bytes;
}

CKD_DEVICE void add_row(const params_t &params, const char *stage, const u32_t (&offsets)[2],
                        const bands_t &bands, open_rows_t &acc) {
    CKD_UNROLL
    for (int z = 0; z < filter_d; z++) {
        run_words_t words[chunks][2];
        CKD_UNROLL
        for (int i = 0; i < 2 * chunks; i++) {
            words[i / 2][i % 2] =
                *(const run_words_t *)(stage + moved(offsets[i % 2], z * source_pitch / piece + i / 2));
            CKD_UNROLL
            for (u32_t &word : words[i / 2][i % 2].elements)
                word = copy_of(params, word);
        }
        CKD_UNROLL
        for (int pair = 0; pair < pairs; pair++) {
            CKD_UNROLL
            for (int i = 0; i < (chunks + 1) / 2 * filter_h; i++) {
                const int chunk = i / filter_h * 2, row = i % filter_h;
                const u32_t *const band = bands[z][filter_h - 1 - row][pair] + chunk;
                const run_words_t(*const own)[2] = words + chunk;
                if (chunk + 1 < chunks)
                    add_product(acc[row][pair],
                                {own[0][0][pair], own[0][1][pair], own[1][0][pair], own[1][1][pair]},
                                {band[0], band[1]});
                else
                    add_half_product(acc[row][pair], own[0][0][pair], own[0][1][pair], band[0]);
            }
        }
    }
}

struct finisher_t {
    buffers_t buffers;
    releaser_t releaser;
    int channel;
    // NaN once a sum was not finite. Such a value in the source leaves no finite sum in its line.
    float poison;

    CKD_DEVICE void finish_row(const params_t &params, char *own, const acc_t (&acc)[pairs]) {
        // Each time, as there are no registers to keep them in.
        const auto extras =
            epilogue::load<run>(params.epilogue, epilogue::locate(params.epilogue, channel, 0, 0, 0, 0, 0));
        hopper::mbarrier_wait(buffers.vacated(buffers.ring.stage), buffers.ring.parity ^ 1);
        CKD_UNROLL
        for (int half = 0; half < 2; half++) {
            pack_t<f32_t, run> sums;
            CKD_UNROLL
            for (int i = 0; i < run; i++)
                sums[i] = acc[i / 2][2 * half + i % 2];
            CKD_UNROLL
            for (int i = 0; i < run; i += 2)
                poison = multiply_add(sums[i], 0.0f, poison);
            epilogue::reduction_t<run> unused{};
            *(run_words_t *)(own + buffers.offset() + half * 32 * pixel_bytes) =
                bit_cast<run_words_t>(epilogue::evaluate(params.epilogue, sums, extras, unused));
        }
        hopper::fence_async_proxy();
        wave_barrier();
        releaser.release(stages + buffers.ring.stage);
        advance(buffers.ring, RESULT_BUFFERS);
    }
};

CKD_DEVICE f32_t sum_of_taps(const params_t &params, int channel, int image, const int (&at)[3]) {
    f32_t sum = 0;
    CKD_NO_UNROLL
    for (int index = 0; index < filter_d * filter_h * filter_w; index++) {
        const int tap[] = {index / filter_w / filter_h, index / filter_w % filter_h, index % filter_w};
        const element_t *value =
            (const element_t *)params.source.data + channel + image * params.source.strides[epilogue::axis_n];
        const element_t *const weight =
            (const element_t *)params.filter + tap_offset(channel, tap[0], tap[1], tap[2]);
        bool inside = true;
        CKD_UNROLL
        for (int axis = 0; axis < 3; axis++) {
            const int place = at[axis] + tap[axis] - params.pad[axis];
            inside &= (u32_t)place < (u32_t)params.source_lengths[axis];
            value += place * params.source.strides[epilogue::axis_d + axis];
        }
        if (inside)
            sum = multiply_add(convert<f32_t>(*value), convert<f32_t>(*weight), sum);
    }
    return sum;
}

// The band's zeros have made NaN of outputs that an infinity or a NaN does not reach. This writes all of the
// lane's outputs again, from their taps alone.
CKD_DEVICE void repeat_tap_by_tap(const params_t &params, const block_t &block) {
    CKD_NO_UNROLL
    for (int index = 2 * block.start; index < 2 * block.end; index++) {
        const segment_t segment = segment_at<piece>(params, block, index / 2);
        const int line = 8 * (index % 2) + quad(), sheet = line / tile_pieces;
        const int image = segment.image + sheet / tile_planes;
        const int at[] = {segment.plane + sheet % tile_planes, segment.first_row,
                          segment.column + line % tile_pieces * piece + member()};
        if (line >= lines || image >= params.images || at[along_d] >= params.planes ||
            at[along_w] >= params.columns)
            continue;
        CKD_NO_UNROLL
        for (int channel = block.own_channel(); channel < block.own_channel() + run; channel++) {
            epilogue::reduction_t<1> unused{};
            epilogue::finish(params.epilogue,
                             epilogue::locate(params.epilogue, channel, image, 0, at[0], at[1], at[2]),
                             pack_t<f32_t, 1>{{sum_of_taps(params, channel, image, at)}}, unused);
        }
    }
}

CKD_DEVICE void multiply_rows(const params_t &params, const block_t &block, ring_t ring) {
    const int channel = smaller(block.own_channel(), params.channels - run);
    char *const memory = shared_memory_in_register();
    bands_t bands;
    load_bands(params, channel, bands);
    const releaser_t releaser(ring, 1);
    finisher_t finisher{buffers_t(ring), releaser, channel};
    u32_t offsets[2];
    CKD_UNROLL
    for (int half = 0; half < 2; half++) {
        const u32_t line = own_line(half);
        offsets[half] = offset_of(line / tile_pieces * source_pitch + line % tile_pieces * piece + member());
        keep_in_register(offsets[half]);
    }
    u32_t result_offset = offset_of(lane_id());
    keep_in_register(result_offset);

    const int lag = filter_h - 1 - params.pad[along_h]; // from a source row back to the row that it completes
    for_own_segments<piece>(params, block, [&](const segment_t &segment) {
        int row = first_source(params, segment) - lag;
        open_rows_t acc{};
        CKD_NO_UNROLL
        for (const int end = end_of_sources(params, segment) - lag; row < end; row++, advance(ring)) {
            ring.wait_until_full();
            move_up(acc);
            add_row(params, memory + ring.stage * stage_bytes, offsets, bands, acc);
            wave_barrier();
            releaser.release(ring.stage);
            if (row >= segment.first_row)
                finisher.finish_row(params, memory + result_offset, acc[0]);
        }
        CKD_NO_UNROLL
        for (; row < segment.end_row; row++) {
            move_up(acc);
            if (row >= segment.first_row)
                finisher.finish_row(params, memory + result_offset, acc[0]);
        }
    });
    if (finisher.poison != 0 && block.own_channel() < params.channels) {
        hopper::mbarrier_wait(finisher.buffers.written(), 0);
        repeat_tap_by_tap(params, block);
    }
}

CKD_KERNEL(threads, CKD_RESIDENT_BLOCKS) streamed_convolve(CKD_PARAMS(with_aligned_maps_t<params_t>) params) {
    const int warp = warp_id();
    const ring_t ring = open_ring(params, shared_memory() + buffers_start + RESULT_BUFFERS * buffer_bytes);
    if (warp >= warps) {
        hopper::shrink_registers<PRODUCER_REGISTERS>();
        if (warp == warps && hopper::elect_one())
            load_rows(params, own_block(params), ring);
        else if (warp == warps + 1 && hopper::elect_one())
            store_rows(params, own_block(params), buffers_t(ring));
    } else {
        hopper::grow_registers<consumer_registers>();
        multiply_rows(params, own_block(params), ring);
    }
}
