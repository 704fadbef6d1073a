// The filter's gradient. A product's rows are the taps with the image's channels, its columns the grid's
// channels, and its depth pixels. A block keeps its accumulators over all of its tiles, and writes them as
// one slice.
//
//   each team's memory   holds
//   if it realigns       the grid's tile in panels; then [stages] of that tile flat, the table and the window
//   otherwise            [stages] of the panels, the table and the window
//
// A zero follows the teams' memory. The table has an entry for each pixel: its corner's offset in the window,
// and a flag for each column, row and plane of the filter that falls outside the image. A thread keeps the
// flags of its own tap, which if any is set make the offset so large that it is cut down to the zero's.
#include "kernels/families/packed_sm90/window.hip"

constexpr bool realigns = CKD_REALIGNS;
constexpr int grid_piece = CKD_GRID_PIECE; // elements that one copy moves, unless it realigns
constexpr int stage_bytes = CKD_STAGE_BYTES, team_bytes = CKD_TEAM_BYTES, zero_offset = CKD_ZERO_OFFSET;
static_assert(zero_offset < 1 << FIRST_FLAG && stages >= 2, "flags lie above offsets, and copies run ahead");

constexpr int rows = taps.d * taps.h * taps.w * image_t::channels, block_rows = team_threads / 2 * m_tiles;
constexpr int steps = tile_pixels / 16, column_blocks = divide_up(grid_channels, columns);
constexpr int grid_pitch = CKD_GRID_STRIDE * element_bytes;

using grid_panels_t = panels_t<tile_pixels>;
using flat_grid_t = pixels_t<grid_channels, grid_channels, 0, grid_channels * element_bytes, 0>;
constexpr bool has_bulk_copies = image_t::is_flat || realigns;
constexpr int table_offset = realigns ? tile_pixels * flat_grid_t::pitch + 32 : grid_panels_t::bytes;
constexpr int window_offset = table_offset + tile_pixels * sizeof(u32_t);

constexpr int first_row_flag = FIRST_FLAG + taps.w,
              first_plane_flag = first_row_flag + CKD_IS_PADDED(h) * taps.h;

// With channels in pairs, a thread's two rows of a fragment are neighbours, and one word holds both.
constexpr bool reads_words = image_t::channels % 2 == 0;
constexpr int row_reads = reads_words ? 1 : 2;

CKD_DEVICE int first_column() {
    return column_blocks > 1 ? (u32_t)block_id(0) % column_blocks * columns : 0;
}

CKD_DEVICE u32_t own_row(const team_t &team, int m_tile, int half) {
    const u32_t first = rows > block_rows ? (u32_t)block_id(0) / column_blocks * block_rows : 0;
    const u32_t line = team.thread % 32 / 4;
    return first + (team.thread / 128 * m_tiles + m_tile) * 64 + team.thread % 128 / 32 * 16 +
           (reads_words ? 2 * line + half : line + 8 * half);
}

// The pixel, in the tile, that is the `turn`th of the lanes with this remainder by four.
CKD_DEVICE u32_t pixel_of(u32_t remainder, u32_t turn) {
    return turn % spread + spread * (remainder + 4 * (turn / spread));
}

CKD_DEVICE u32_t pixel_at_depth(u32_t depth) {
    return pixel_of(depth % 8 / 2, depth / 8 * 2 + depth % 2);
}

// As [step][remainder][4].
CKD_DEVICE void fill_table(const packed_params_t &params, const team_t &team, int tile, u32_t *table) {
    static_assert(tile_pixels <= team_threads, "a thread for each entry");
    // The first warp has the bulk copies to start.
    const u32_t index = team_threads - 1 - team.thread;
    if (index >= tile_pixels)
        return;
    const int pixel = tile + pixel_of(index / 4 % 4, index / 16 * 4 + index % 4);
    const corner_t corner = corner_of(pixel);
    u32_t entry = image_t::offset_of(corner.number - corner_of(tile).number);
    CKD_UNROLL
    for (int tap = 0; tap < larger(larger(taps.d, taps.h), taps.w); tap++) {
        entry |= tap >= taps.w || CKD_MEETS_IMAGE(w, corner, tap) ? 0 : 1u << (FIRST_FLAG + tap);
        entry |= tap >= taps.h || CKD_MEETS_IMAGE(h, corner, tap) ? 0 : 1u << (first_row_flag + tap);
        entry |= tap >= taps.d || CKD_MEETS_IMAGE(d, corner, tap) ? 0 : 1u << (first_plane_flag + tap);
    }
    table[index] = pixel < params.grid_pixels ? entry : ~0u << FIRST_FLAG;
}

CKD_DEVICE void load_tile(const packed_params_t &params, const team_t &team, int tile, char *stage,
                          int number) {
    int bytes = window::load(params, team, tile, stage + window_offset, number);
    if constexpr (realigns) {
        bytes += flat_grid_t::load<tile_pixels, team_threads>(
            team.thread, stage, params.grid, params.grid_pixels, tile, tile_pixels, team.mbarrier(number));
    } else {
        const char *first = params.grid + (i64_t)tile * grid_pitch + first_column() * element_bytes;
        move_pieces<move_in_or_zero, grid_piece * element_bytes, tile_pixels, columns / grid_piece,
                    team_threads>(team.thread, [&](u32_t depth, u32_t piece) {
            const int pixel = pixel_at_depth(depth), column = piece * grid_piece;
            return piece_t{stage + grid_panels_t::offset_of(depth, column),
                           first + (u32_t)(pixel * grid_pitch + column * element_bytes),
                           pixel < params.grid_pixels - tile && first_column() + column < grid_channels};
        });
    }
    if (has_bulk_copies && team.thread == 0)
        hopper::mbarrier_expect(team.mbarrier(number), bytes);
    fill_table(params, team, tile, (u32_t *)(stage + table_offset));
}

// A warp moves squares of 16 pixels and 16 channels. What it takes past a pixel's end reaches no real column.
CKD_DEVICE void realign(const team_t &team, const char *flat, int pixels, char *panels) {
    constexpr int warps = team_threads / 32, down = steps % warps == 0 ? warps : 4, across = warps / down;
    constexpr int squares = divide_up(columns, 16);
    const u32_t lane = lane_id(), warp = team.thread / 32;
    CKD_UNROLL
    for (int i = 0; i < steps / down; i++) {
        const u32_t depth = (i * down + warp % down) * 16;
        CKD_UNROLL
        for (int j = 0; j < divide_up(squares, across); j++) {
            const u32_t column = (j * across + warp / down) * 16;
            if (squares % across != 0 && column >= columns)
                continue;
            u32_t words[4];
            CKD_UNROLL
            for (int word = 0; word < 4; word++) {
                const int pixel = pixel_at_depth(depth + word % 2 * 8 + lane / 4);
                const u32_t pair =
                    pair_at<grid_channels % 2 == 0>(flat + flat_grid_t::offset_of(pixel) +
                                                    (column + word / 2 * 8 + lane % 4 * 2) * element_bytes);
                words[word] = pixel < pixels ? pair : 0;
            }
            hopper::stmatrix(ptx::shared_address(panels) +
                                 grid_panels_t::offset_of(depth + lane % 16, column + lane / 16 * 8),
                             words);
        }
    }
}

struct row_t {
    u32_t line, tap, channel;
};

CKD_DEVICE row_t row_at(u32_t row) {
    const u32_t taps_before = row / image_t::channels;
    return {taps_before / taps.w, taps_before % taps.w, row % image_t::channels};
}

// What a thread adds to an entry of the table for one of its rows, and the bits that it keeps of the entry.
struct reader_t {
    u32_t offset, mask;
};

CKD_DEVICE reader_t reader_of(const team_t &team, int origin, u32_t window, int m_tile, int half) {
    const row_t row = row_at(smaller<u32_t>(own_row(team, m_tile, half), rows - 2 / row_reads));
    return {window::place_of(window, origin, 0, row.line, row.tap) + row.channel * element_bytes,
            ((1u << FIRST_FLAG) - 1) | 1u << (FIRST_FLAG + row.tap) |
                (CKD_IS_PADDED(h) ? 1u << (first_row_flag + row.line % taps.h) : 0) |
                (CKD_IS_PADDED(d) ? 1u << (first_plane_flag + row.line / taps.h) : 0)};
}

CKD_DEVICE void multiply_tile(const team_t &team, int tile, u32_t stage, const char *panels,
                              hopper::accumulators_t (&acc)[m_tiles]) {
    using read_t = choose_t<reads_words, u32_t, u16_t>;
    const char *const shared = shared_memory();
    reader_t readers[m_tiles][row_reads];
    CKD_UNROLL
    for (int i = 0; i < m_tiles * row_reads; i++)
        readers[i / row_reads][i % row_reads] =
            reader_of(team, corner_of(tile).number, stage + window_offset, i / row_reads, i % row_reads);
    const auto gather = [&](int step, u32_t(&fragments)[m_tiles][4]) {
        const auto entries =
            ((const pack_t<u32_t, 4> *)(shared + stage + table_offset))[4 * step + lane_id() % 4];
        CKD_UNROLL
        for (int i = 0; i < 4 * m_tiles; i++) {
            const int half = i % 2, turn = i % 4 / 2 * 2;
            const reader_t &reader = readers[i / 4][half % row_reads];
            const auto read = [&](u32_t entry) {
                return *(const read_t *)(shared +
                                         smaller<u32_t>((entry & reader.mask) + reader.offset, zero_offset));
            };
            const u32_t low = read(entries[turn]), high = read(entries[turn + 1]);
            fragments[i / 4][i % 4] =
                reads_words && half ? pick_bytes<0x7632>(low, high) : pick_bytes<0x5410>(low, high);
        }
    };
    multiply_steps<steps>(acc, true, gather, [&](int step) { return grid_panels_t::describe(panels, step); });
}

// Each team adds up a share of the groups of eight columns, in the order of the teams.
CKD_DEVICE void store_slice(const packed_params_t &params, const team_t &team,
                            const hopper::accumulators_t (&acc)[m_tiles]) {
    constexpr int groups = columns / 8;
    using quad_t = pack_t<float, 4>;
    const auto own_quad = [&](int m_tile, int group) {
        const float *first = acc[m_tile] + 4 * group;
        return quad_t{{first[0], first[1], first[2], first[3]}};
    };
    const auto place = [&](int owner, int index) {
        return shared_memory<quad_t>() + (owner * m_tiles * groups + index) * team_threads + team.thread;
    };
    if constexpr (teams > 1) {
        block_barrier();
        CKD_UNROLL
        for (int i = 0; i < m_tiles * groups; i++)
            *place(team.number, i) = own_quad(i / groups, i % groups);
        block_barrier();
    }
    const int column = first_column() + 2 * (lane_id() % 4);
    float *const slice =
        (float *)params.filter + block_id(1) * params.slice_stride + column * CKD_FILTER_GRID_STRIDE;
    CKD_UNROLL
    for (int i = 0; i < m_tiles * groups; i++) {
        const int m_tile = i / groups, group = i % groups;
        if (i % teams != team.number)
            continue;
        quad_t total = teams > 1 ? *place(0, i) : own_quad(m_tile, group);
        CKD_UNROLL
        for (int owner = 1; owner < teams; owner++) {
            const quad_t other = *place(owner, i);
            CKD_UNROLL
            for (int k = 0; k < 4; k++)
                total[k] += other[k];
        }
        // A slice's rows are padded to four elements, so a pair that starts in one may be stored whole.
        constexpr bool pairs_rows = reads_words && CKD_FILTER_IMAGE_STRIDE == 1,
                       pairs_columns = CKD_FILTER_GRID_STRIDE == 1;
        CKD_UNROLL
        for (int k = 0; k < 4; k++) {
            const u32_t number = own_row(team, m_tile, k / 2);
            const row_t row = row_at(number);
            float *to = slice + filter_offset(row.line, row.tap, row.channel) +
                        (8 * group + k % 2) * CKD_FILTER_GRID_STRIDE;
            if (number >= rows || column + 8 * group + k % 2 >= grid_channels)
                continue;
            if (!pairs_rows && !pairs_columns)
                *to = total[k];
            else if (pairs_rows ? k < 2 : k % 2 == 0)
                store_whole((pack_t<float, 2> *)to,
                            pack_t<float, 2>{{total[k], total[k + (pairs_rows ? 2 : 1)]}});
        }
    }
}

CKD_KERNEL(threads, 1) gather_weights(CKD_PARAMS(packed_params_t) params) {
    const team_t team = own_team();
    char *const shared = shared_memory_in_register();
    const u32_t own = team.number * team_bytes, ring = own + (realigns ? grid_panels_t::bytes : 0);
    const auto request = [&](int tile, int stage) {
        if (tile < params.grid_pixels)
            load_tile(params, team, tile, shared + ring + stage * stage_bytes, stage);
        commit_copies();
    };
    if (thread_id() == 0)
        *(u32_t *)(shared + zero_offset) = 0;
    if constexpr (has_bulk_copies)
        team.set_up_mbarriers();
    pdl_wait();
    pdl_launch_dependents();
    CKD_NO_UNROLL
    for (int stage = 0; stage < stages - 1; stage++)
        request(team.first_tile() + stage * team.tile_step(), stage);
    block_barrier();

    hopper::accumulators_t acc[m_tiles]{};
    CKD_NO_UNROLL
    for (int tile = team.first_tile(), stage = 0, parity = 0; tile < params.grid_pixels;
         tile += team.tile_step()) {
        const u32_t current = ring + stage * stage_bytes;
        wait_for_copies<stages - 2>();
        if constexpr (has_bulk_copies)
            hopper::mbarrier_wait(team.mbarrier(stage), parity);
        if constexpr (!realigns)
            hopper::fence_async_proxy();
        team.barrier();
        if constexpr (realigns) {
            realign(team, shared + current, params.grid_pixels - tile, shared + own);
            hopper::fence_async_proxy();
        }
        request(tile + (stages - 1) * team.tile_step(), stage == 0 ? stages - 1 : stage - 1);
        if constexpr (realigns)
            team.barrier();
        multiply_tile(team, tile, current, shared + (realigns ? own : current), acc);
        if (++stage == stages)
            stage = 0, parity ^= 1;
    }
    store_slice(params, team, acc);
}
