// The weight gradient. For each row of the filter, a warp sums over the pieces of the tile's images, eight
// images at a time, the products of 16 columns of x with 8 of dy. A tap is the sum of one diagonal of that
// matrix, which is taken once, at the end. The rows of dy that a row of x meets stay in registers.
//
// A stage holds a row of x, and then the row of dy that the filter's first row pairs it with. The ring's
// barriers follow the stages.
#include "kernels/families/banded_sm90/stream.hip"

constexpr int piece = CORRELATE_PIECE, target_bytes = tile_images * target_pitch * pixel_bytes;
constexpr int sets = tile_images / CORRELATE_IMAGES, all_pieces = sets * tile_pieces;
static_assert(tile_images % CORRELATE_IMAGES == 0 && tile_planes == 1 && filter_d == 1 && filter_w <= piece,
              "a lane of each quad gathers a tap");
static_assert(source_pitch % 4 == 2 && target_pitch % 4 == 2, "the images of a quad lie in different banks");

// A word holds one channel of two images.
template <int Pieces> using row_t = u32_t[sets * Pieces][run];
using filter_acc_t = acc_t[filter_h][run];

// Steps count rows of dy, and go on past the segment until x has ended.
CKD_DEVICE int end_of_steps(const params_t &params, const segment_t &segment) {
    return end_of_sources(params, segment) + params.pad[along_h];
}

CKD_DEVICE void load_rows(const params_t &params, const block_t &block, ring_t ring) {
    for_own_segments<piece>(params, block, [&](const segment_t &segment) {
        CKD_NO_UNROLL
        for (int step = segment.first_row; step < end_of_steps(params, segment); step++, advance(ring)) {
            const u32_t address = ptx::shared_address(shared_memory()) + ring.stage * stage_bytes;
            const int row = step - params.pad[along_h];
            ring.wait_until_empty();
            const bool has_x = row >= 0, has_dy = step < segment.end_row;
            hopper::mbarrier_expect(ring.full(), has_x * source_bytes + has_dy * target_bytes);
            if (has_x)
                load_source(params, block, segment, row, address, ring.full());
            if (has_dy)
                hopper::tma_load({address + source_bytes, ring.full(), false}, params.target_map,
                                 block.first_channel, segment.column, step, segment.plane, segment.image);
        }
    });
}

template <int Pitch, int Pieces> CKD_DEVICE void read_row(const char *first, row_t<Pieces> &row) {
    CKD_UNROLL
    for (int i = 0; i < sets * Pieces; i++) {
        const char *const own =
            first + (i / Pieces * CORRELATE_IMAGES * Pitch + i % Pieces * piece) * pixel_bytes;
        const run_words_t low = *(const run_words_t *)own,
                          high = *(const run_words_t *)(own + 4 * Pitch * pixel_bytes);
        CKD_UNROLL
        for (int channel = 0; channel < run; channel++)
            row[i][channel] = channel % 2 ? pick_bytes<0x7632>(low[channel / 2], high[channel / 2])
                                          : pick_bytes<0x5410>(low[channel / 2], high[channel / 2]);
    }
}

// For each piece of dy, the two of x that it meets.
using windows_t = u32_t[all_pieces][run][2];

CKD_DEVICE void read_windows(const params_t &params, const char *own, windows_t &windows) {
    row_t<tile_pieces + 1> x;
    read_row<source_pitch, tile_pieces + 1>(own, x);
    CKD_UNROLL
    for (int index = 0; index < all_pieces * run; index++) {
        const int c = index % run, i = index / run, first = i + i / tile_pieces;
        windows[i][c][0] = i % tile_pieces == 0 ? x[first][c] : copy_of(params, x[first][c]);
        windows[i][c][1] = x[first + 1][c];
    }
}

CKD_DEVICE void add_rows(const windows_t &x, const row_t<tile_pieces> &dy, acc_t (&acc)[run]) {
    CKD_UNROLL
    for (int index = 0; index < (all_pieces + 1) / 2 * run; index++) {
        const int c = index % run, i = index / run * 2;
        if (i + 1 < all_pieces)
            add_product(acc[c], {x[i][c][0], x[i][c][1], x[i + 1][c][0], x[i + 1][c][1]},
                        {dy[i][c], dy[i + 1][c]});
        else
            add_half_product(acc[c], x[i][c][0], x[i][c][1], dy[i][c]);
    }
}

// The lane's two terms of the diagonal that its quad sums.
CKD_DEVICE f32_t diagonal_terms(const acc_t &acc) {
    f32_t sum = 0;
    CKD_UNROLL
    for (int i = 0; i < 2; i++) {
        const int column = 2 * member() + i;
        const f32_t upper = acc[i], lower = acc[2 + i];
        sum += shuffle(quad() >= column ? upper : lower, (quad() + column) % 8 * 4 + member());
    }
    return sum;
}

// Adds what the lane `mask` away has of one of two sums, and gives it this lane's part of the other.
CKD_DEVICE f32_t trade(f32_t first, f32_t second, int mask) {
    const bool keeps_second = lane_id() & mask;
    return (keeps_second ? second : first) + shuffle_xor(keeps_second ? first : second, mask);
}

// The slice has the groups in C's place.
CKD_DEVICE void write_diagonals(const params_t &params, const block_t &block, const filter_acc_t &acc) {
    CKD_UNROLL
    for (int i = 0; i < filter_h * run; i += 4) {
        const int y = i / run, channel = block.own_channel() + i % run + member();
        const acc_t *const four = acc[y] + i % run;
        const pack_t<f32_t, 1> tap{{trade(trade(diagonal_terms(four[0]), diagonal_terms(four[1]), 1),
                                          trade(diagonal_terms(four[2]), diagonal_terms(four[3]), 1), 2)}};
        const auto position = epilogue::locate(params.epilogue, 0, 0, channel, 0, y, quad());
        if (quad() < filter_w && channel < params.channels)
            epilogue::store(params.epilogue, epilogue::shifted(position, block.turn * params.slice_stride),
                            tap);
    }
}

CKD_DEVICE void multiply_rows(const params_t &params, const block_t &block, ring_t ring) {
    const char *const memory = shared_memory_in_register();
    const releaser_t releaser(ring, 1);
    u32_t x_offset = offset_of(member() * source_pitch + quad()),
          dy_offset = source_bytes + offset_of(member() * target_pitch + quad());
    keep_in_register(x_offset);
    keep_in_register(dy_offset);

    filter_acc_t acc{};
    for_own_segments<piece>(params, block, [&](const segment_t &segment) {
        row_t<tile_pieces> dy[filter_h]{};
        CKD_NO_UNROLL
        for (int step = segment.first_row; step < end_of_steps(params, segment); step++) {
            CKD_UNROLL
            for (int i = (filter_h - 1) * all_pieces * run - 1; i >= 0; i--)
                dy[i / run / all_pieces + 1][i / run % all_pieces][i % run] =
                    dy[i / run / all_pieces][i / run % all_pieces][i % run];
            ring.wait_until_full();
            const char *const stage = memory + ring.stage * stage_bytes;
            if (step < segment.end_row)
                read_row<target_pitch, tile_pieces>(stage + dy_offset, dy[0]);
            if (step >= params.pad[along_h]) {
                windows_t x;
                read_windows(params, stage + x_offset, x);
                // Rows of dy outside the segment are skipped: as zeros they would turn an infinity into NaN.
                CKD_UNROLL
                for (int y = filter_h - 1; y >= 0; y--)
                    if ((u32_t)(step - y - segment.first_row) < (u32_t)(segment.end_row - segment.first_row))
                        add_rows(x, dy[y], acc[y]);
            }
            wave_barrier();
            releaser.release(ring.stage);
            advance(ring);
        }
    });
    write_diagonals(params, block, acc);
}

CKD_KERNEL(threads, CKD_RESIDENT_BLOCKS)
streamed_correlate(CKD_PARAMS(with_aligned_maps_t<params_t>) params) {
    const int warp = warp_id();
    const ring_t ring = open_ring(params, shared_memory() + stages * stage_bytes);
    if (warp >= warps) {
        hopper::shrink_registers<PRODUCER_REGISTERS>();
        if (warp == warps && hopper::elect_one())
            load_rows(params, own_block(params), ring);
    } else {
        hopper::grow_registers<consumer_registers>();
        multiply_rows(params, own_block(params), ring);
    }
}
