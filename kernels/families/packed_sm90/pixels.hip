// Forward and backward data. A product's rows are the grid's pixels, its columns the grid's channels, and its
// depth the filter's runs end to end. A run is the channels of one tap, or of all the taps of a line where
// those follow one another in the window; it is rounded up to chunks of eight elements.
//
//   shared memory at   holds
//   0                  the filter
//   filter_bytes       [teams][stages][buffer_bytes]: a window, and then its results on their way out
#include "kernels/common/epilogue.hip"
#include "kernels/families/packed_sm90/window.hip"

constexpr int run_taps = CKD_RUN_TAPS;
constexpr bool reads_words = CKD_READS_WORDS; // every run starts at a whole word,
constexpr int lead = CKD_LEAD;                // or this many elements after one
constexpr bool transposes_filter = CKD_TRANSPOSES_FILTER;
constexpr int filter_piece = CKD_FILTER_PIECE; // elements that one copy moves
constexpr int filter_bytes = CKD_FILTER_BYTES, buffer_bytes = CKD_BUFFER_BYTES;
constexpr bool prefetches = CKD_PREFETCHES; // a team's next tile into L2, for want of a second stage
using staged_t = pixels_t<CKD_STAGED>;

static_assert(tile_pixels == 64 * m_tiles && team_threads == WARPGROUP_THREADS,
              "a warpgroup has its own tile");
static_assert(sizeof(epilogue::result_t) == element_bytes, "results are staged as operands are");

constexpr int line_runs = taps.w / run_taps, runs = taps.d * taps.h * line_runs;
constexpr int run_elements = run_taps * image_t::channels, run_chunks = divide_up(lead + run_elements, 8);
constexpr int steps = divide_up(runs * run_chunks, 2);
constexpr bool has_all_channels = staged_t::channels == grid_channels;

using filter_panels_t = panels_t<16 * steps>;
constexpr int filter_slab_bytes = columns * 128; // 64 depths of a filter that is not transposed

CKD_DEVICE int first_channel() {
    return has_all_channels ? 0 : block_id(0) * columns;
}

CKD_DEVICE int real_channels() {
    return has_all_channels ? grid_channels : smaller(columns, grid_channels - first_channel());
}

CKD_DEVICE piece_t filter_piece_at(const packed_params_t &params, u32_t depth, u32_t column) {
    const u32_t run = depth / (8 * run_chunks), element = depth % (8 * run_chunks) - lead;
    const int offset =
        filter_offset(run / line_runs, run_taps > 1 ? element / image_t::channels : run % line_runs,
                      run_taps > 1 ? element % image_t::channels : element);
    return {shared_memory() + (transposes_filter ? filter_panels_t::offset_of(depth, column)
                                                 : depth / 64 * filter_slab_bytes +
                                                       swizzled<128>(column, depth % 64 * element_bytes)),
            params.filter +
                ((i64_t)offset + (i64_t)(first_channel() + (int)column) * CKD_FILTER_GRID_STRIDE) *
                    element_bytes,
            run < runs && element < run_elements && (int)column < real_channels()};
}

CKD_DEVICE void load_filter(const packed_params_t &params) {
    constexpr int rows = transposes_filter ? 16 * steps : columns,
                  row_length = transposes_filter ? columns : 16 * steps;
    move_pieces<move_in_or_zero, filter_piece * element_bytes, rows, row_length / filter_piece, threads>(
        thread_id(), [&](u32_t row, u32_t piece) {
            return transposes_filter ? filter_piece_at(params, row, piece * filter_piece)
                                     : filter_piece_at(params, piece * filter_piece, row);
        });
}

CKD_DEVICE u64_t describe_filter(int step) {
    if constexpr (transposes_filter)
        return filter_panels_t::describe(shared_memory(), step);
    return hopper::advanced(hopper::descriptor_of<128>(ptx::shared_address(shared_memory())),
                            step / 4 * filter_slab_bytes + step % 4 * 32);
}

// The pixel, in the tile, of a thread's accumulators in one half of an M tile.
CKD_DEVICE u32_t own_pixel(const team_t &team, int m_tile, int half) {
    const u32_t group = team.thread / 32 * 2 + half;
    return 64 * m_tile + group % spread + spread * (team.thread % 32 / 4 + 8 * (group / spread));
}

CKD_DEVICE int own_column() {
    return 2 * (lane_id() % 4);
}

// Hides where a mask comes from, or the compiler tests all of its conditions again for each word.
CKD_DEVICE u32_t as_bits(u32_t mask) {
#if CKD_PTX
    asm("" : "+r"(mask));
#endif
    return mask;
}

// Keeps those of the thread's two elements of a chunk that are in the run, and not in the padding to its left
// or right. A zero in the filter would not stop an infinity.
CKD_DEVICE u32_t column_mask(const corner_t &corner, int chunk) {
    constexpr int channels = image_t::channels;
    constexpr int left = run_taps > 1 ? larger(pad.w, 0) : 0,
                  right = run_taps > 1 ? larger(CKD_OVERHANG(w), 0) : 0;
    const int first = 8 * chunk - lead;
    const bool may_be_early = first<left * channels, may_be_late = first + 8> run_elements - right * channels;
    if (!may_be_early && !may_be_late)
        return ~0u;
    const int begin = left > 0 ? larger(-corner.w, 0) * channels : 0,
              end = right > 0 ? smaller(image_size.w - corner.w, run_taps) * channels : run_elements;
    const auto is_kept = [&](int i) {
        return (!may_be_early || first + i >= begin - own_column()) &&
               (!may_be_late || first + i < end - own_column());
    };
    if constexpr (channels % 2 == 0)
        return as_bits(is_kept(0) ? ~0u : 0);
    return as_bits((is_kept(0) ? 0xFFFF : 0) | (is_kept(1) ? 0xFFFF0000 : 0));
}

CKD_DEVICE u32_t run_mask(const corner_t &corner, int line, int tap) {
    const int plane = line / taps.h, row = line % taps.h;
    if (!CKD_MAY_MISS(d, plane) && !CKD_MAY_MISS(h, row) && (run_taps > 1 || !CKD_MAY_MISS(w, tap)))
        return ~0u;
    const bool meets_image = CKD_MEETS_IMAGE(d, corner, plane) && CKD_MEETS_IMAGE(h, corner, row) &&
                             (run_taps > 1 || CKD_MEETS_IMAGE(w, corner, tap));
    return as_bits(meets_image ? ~0u : 0);
}

CKD_DEVICE u32_t gather_word(const char *window, int origin, const corner_t &corner, int index) {
    const int run = index / run_chunks, chunk = index % run_chunks, line = run / line_runs,
              tap = run % line_runs;
    if (run >= runs)
        return 0;
    const char *first =
        window::place_of(window + own_column() * element_bytes, origin, corner.number - origin, line, tap);
    return pair_at<reads_words>(first + (8 * chunk - lead) * element_bytes) & column_mask(corner, chunk) &
           run_mask(corner, line, tap);
}

CKD_DEVICE void multiply_tile(const packed_params_t &params, const team_t &team, int tile, const char *window,
                              hopper::accumulators_t (&acc)[m_tiles]) {
    const int origin = corner_of(tile).number;
    corner_t corners[m_tiles][2];
    CKD_UNROLL
    for (int i = 0; i < 2 * m_tiles; i++)
        corners[i / 2][i % 2] =
            corner_of(smaller<int>(tile + own_pixel(team, i / 2, i % 2), params.grid_pixels - 1));
    const auto gather = [&](int step, u32_t(&fragments)[m_tiles][4]) {
        CKD_UNROLL
        for (int i = 0; i < 4 * m_tiles; i++)
            fragments[i / 4][i % 4] =
                gather_word(window, origin, corners[i / 4][i % 2], 2 * step + i % 4 / 2);
    };
    multiply_steps<steps>(acc, false, gather, [](int step) { return describe_filter(step); });
}

CKD_DEVICE void stage_results(const packed_params_t &params, const team_t &team, int tile, int m_tile,
                              const hopper::accumulators_t &acc, char *buffer) {
    using namespace epilogue;
    position_t positions[2];
    char *rows[2];
    CKD_UNROLL
    for (int half = 0; half < 2; half++) {
        const int pixel = own_pixel(team, m_tile, half);
        positions[half] = locate(params.epilogue, 0, 0, first_channel() + own_column(), 0, 0,
                                 smaller(tile + pixel, params.grid_pixels - 1));
        rows[half] = buffer + staged_t::offset_of(pixel) + own_column() * element_bytes;
    }
    CKD_UNROLL
    for (int column = 0; column < columns; column += 8) {
        const bool always_exists = column + 8 <= (grid_channels - 1) % columns + 1;
        const int count = always_exists ? 2 : real_channels() - column - own_column();
        extras_t<2> extras[2];
        CKD_UNROLL
        for (int half = 0; half < 2; half++)
            extras[half] =
                load<2>(params.epilogue, moved(params.epilogue, positions[half], axis_c, column), count);
        const auto pairs = bit_cast<pack_t<u32_t, 2>>(results_of<4>([&](int i, auto &divider) {
            return apply(params.epilogue, acc[column / 2 + i], extras[i / 2], i % 2, divider);
        }));
        CKD_UNROLL
        for (int half = 0; half < 2; half++) {
            char *to = rows[half] + column * element_bytes;
            if constexpr (staged_t::pitch % 4 == 0) {
                if (count > 0)
                    *(u32_t *)to = pairs[half];
            } else {
                if (count > 0)
                    ((u16_t *)to)[0] = (u16_t)pairs[half];
                if (count > 1)
                    ((u16_t *)to)[1] = (u16_t)(pairs[half] >> 16);
            }
        }
    }
}

#include "kernels/families/packed_sm90/sums.hip"

CKD_DEVICE void prefetch_tile(const packed_params_t &params, int tile) {
    const int bytes = smaller(params.grid_pixels - tile, tile_pixels) * image_t::stride_bytes & -16;
    if (bytes > 0)
        hopper::bulk_prefetch_l2(params.image + (i64_t)tile * image_t::stride_bytes, bytes);
}

CKD_KERNEL(threads, 1) gather_pixels(CKD_PARAMS(packed_params_t) params) {

    const team_t team = own_team();
    char *const ring = shared_memory_in_register() + filter_bytes + team.number * stages * buffer_bytes;
    const auto request = [&](int tile, int stage) {
        if (tile >= params.grid_pixels)
            return;
        const int bytes = window::load(params, team, tile, ring + stage * buffer_bytes, stage);
        if (image_t::is_flat && team.thread == 0)
            hopper::mbarrier_expect(team.mbarrier(stage), bytes);
    };
    if constexpr (image_t::is_flat)
        team.set_up_mbarriers();
    pdl_wait();
    pdl_launch_dependents();
    CKD_NO_UNROLL
    for (int stage = 0; stage < stages; stage++) {
        request(team.first_tile() + stage * team.tile_step(), stage);
        if (stage == 0)
            load_filter(params);
        commit_copies();
    }
    wait_for_copies<stages - 1>();
    hopper::fence_async_proxy();
    block_barrier();

    [[maybe_unused]] sums::own_t own_sums{};
    CKD_NO_UNROLL
    for (int tile = team.first_tile(), stage = 0, parity = 0; tile < params.grid_pixels;
         tile += team.tile_step()) {
        char *const buffer = ring + stage * buffer_bytes;
        hopper::accumulators_t acc[m_tiles];
        if constexpr (image_t::is_flat) {
            hopper::mbarrier_wait(team.mbarrier(stage), parity);
        } else {
            wait_for_copies<stages - 1>();
            team.barrier();
        }
        if (prefetches && team.thread == 0 && tile + team.tile_step() < params.grid_pixels)
            prefetch_tile(params, tile + team.tile_step());
        multiply_tile(params, team, tile, buffer, acc);
        team.barrier();
        CKD_UNROLL
        for (int m_tile = 0; m_tile < m_tiles; m_tile++)
            stage_results(params, team, tile, m_tile, acc[m_tile], buffer);
        if constexpr (staged_t::is_flat)
            hopper::fence_async_proxy();
        team.barrier();
        const int pixels = smaller(params.grid_pixels - tile, tile_pixels);
        staged_t::store<tile_pixels, team_threads>(
            team.thread, params.grid + (i64_t)tile * staged_t::stride_bytes + first_channel() * element_bytes,
            buffer, pixels, real_channels());
        if constexpr (sums::exist)
            sums::add_tile(team, buffer, pixels, own_sums);
        if (staged_t::is_flat && team.thread == 0)
            hopper::tma_store_wait<0>();
        if constexpr (sums::exist || !staged_t::is_flat || !image_t::is_flat)
            team.barrier();
        request(tile + stages * team.tile_step(), stage);
        commit_copies();
        if (++stage == stages)
            stage = 0, parity ^= 1;
    }
    if constexpr (sums::exist)
        sums::publish(params, team, own_sums);
}
