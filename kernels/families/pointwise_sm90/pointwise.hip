// A pointwise layer as a plain matrix product. Such layers are brief or bound by memory, so this kernel has
// few instructions before its first load, and no barrier between its warps after that. The result's
// contiguous axis is wgmma's columns: channels, or the pixels of a channels-first image. Columns come in
// finer steps than rows, so a flipped kernel has pixels there even channels-last, to share them evenly among
// blocks.
//
//   shared memory at   holds
//   0                  the ring's mbarriers, one for each box, and words that nothing reads
//   BOXES_OFFSET       residuals on their way in, and results on their way out [warps][warp_boxes][BOX_BYTES]
//   filter_offset      [stages, or all steps if it is resident][filter_t::pitch]
//   image_offset       [stages][image_t::pitch]
//   x_offsets          [stages][x1 to x3][images][depth]
//   extras_offset      the D tensors' elements for the tile's channels
#include "kernels/common/epilogue.hip"
#include "kernels/families/pointwise_sm90/params.h"
#include "kernels/families/sm90/ring.hip"

constexpr int warpgroups = CKD_WARPGROUPS;                 // consumers; one more warp is the producer
constexpr int m_tiles = CKD_M_TILES;                       // a consumer's rows, in 64s
constexpr int columns = CKD_COLUMNS;                       // wgmma's N
constexpr int row_bytes = CKD_ROW_BYTES;                   // a stage's depth, and its swizzle
constexpr bool has_planes = CKD_HAS_PLANES;                // the tensors are channels-first
constexpr bool is_flipped = CKD_IS_FLIPPED;                // they are not, but channels are the rows
constexpr int filter_panel_width = CKD_FILTER_PANEL_WIDTH; // 0 unless the filter is transposed
constexpr int resident_blocks = CKD_RESIDENT_BLOCKS;       // that a multiprocessor's registers must hold
constexpr int warp_boxes = CKD_WARP_BOXES;                 // staging buffers of each warp

static_assert(columns % 16 == 0 && m_tiles * columns <= 256,
              "whole stmatrix squares, which fit the registers");
static_assert(!has_planes || (columns % PANEL_WIDTH == 0 && !epilogue::has_sums), "see product_of");
static_assert(!is_flipped || !(has_planes || epilogue::has_sums || epilogue::has_residual), "see can_flip");
static_assert(sizeof(epilogue::result_t) == 2, "stmatrix moves 16 bits");

constexpr int rows = 64 * m_tiles * warpgroups, depth = row_bytes / 2, warps = 4 * warpgroups;
constexpr int result_panels = (columns + PANEL_WIDTH - 1) / PANEL_WIDTH;
constexpr bool rows_are_channels = has_planes || is_flipped;
constexpr int tile_pixels = rows_are_channels ? columns : rows,
              tile_channels = rows_are_channels ? rows : columns;

// One stage of an operand. If it is transposed, its lines lie side by side in panels of `Width`, with a row
// for each depth; otherwise `Width` is 0.
template <int Lines, int Width> struct operand_t {
    static constexpr bool transposed = Width > 0;
    static constexpr int panels = transposed ? (Lines - 1) / larger(Width, 1) + 1 : 1;
    static constexpr int panel_row_bytes = transposed ? 2 * Width : row_bytes;
    static constexpr int panel_bytes = (transposed ? depth : Lines) * panel_row_bytes,
                         bytes = panels * panel_bytes;
    static constexpr int pitch = (bytes + 1023) / 1024 * 1024;

    static CKD_DEVICE void load(hopper::tma_target_t target, const encoded_map_t &map, int line, int along,
                                int image) {
        CKD_UNROLL
        for (int panel = 0; panel < panels; panel++, target.address += panel_bytes)
            hopper::tma_load(target, map, transposed ? line + panel * Width : along,
                             transposed ? along : line, image);
    }

    static CKD_DEVICE u64_t describe(u32_t address) {
        return hopper::descriptor_of<panel_row_bytes>(address, transposed ? panel_bytes : 16);
    }

    // An M tile is 64 lines, and a slice is one wgmma's depth.
    static CKD_DEVICE constexpr int offset_of(int m_tile, int slice) {
        return m_tile * 64 * row_bytes + slice * (transposed ? 16 * panel_row_bytes : 32);
    }
};

using image_t = operand_t<tile_pixels, has_planes ? PANEL_WIDTH : 0>;
using filter_t = operand_t<tile_channels, filter_panel_width>;
using rows_t = choose_t<rows_are_channels, filter_t, image_t>;
using columns_t = choose_t<rows_are_channels, image_t, filter_t>;

// A block keeps to its channels.
struct share_t {
    int channel, first_tile, end_tile;
};

CKD_DEVICE share_t own_share(const pointwise_params_t &params) {
    int unit = block_id();
    const int channel = divmod(unit, params.channel_tiles) * tile_channels, first = unit * params.unit_step;
    return {channel, first, smaller(first + params.rounds * params.round_step, params.pixel_tiles)};
}

struct corner_t {
    int pixel, image;
};

CKD_DEVICE corner_t corner_of(const pointwise_params_t &params, int tile) {
    if constexpr (!has_planes)
        return {tile * tile_pixels, 0};
    const int pixel = divmod(tile, params.plane_tiles) * tile_pixels;
    return {pixel, tile};
}

CKD_DEVICE u32_t image_address(const pointwise_params_t &params, const ring_t &ring) {
    return ring.barriers + params.image_offset + ring.stage * image_t::pitch;
}

CKD_DEVICE u32_t filter_address(const pointwise_params_t &params, const ring_t &ring, int step) {
    return ring.barriers + params.filter_offset + (params.is_resident ? step : ring.stage) * filter_t::pitch;
}

#include "kernels/families/pointwise_sm90/x_expr.hip"

CKD_DEVICE void load_tiles(const pointwise_params_t &params, const share_t &share, ring_t ring) {
    CKD_NO_UNROLL
    for (int tile = share.first_tile; tile < share.end_tile; tile += params.round_step) {
        const corner_t corner = corner_of(params, tile);
        const bool with_filter = tile == share.first_tile || !params.is_resident;
        CKD_NO_UNROLL
        for (int step = 0; step < params.depth_steps; step++) {
            ring.wait_until_empty();
            image_t::load({image_address(params, ring), ring.full(), false, params.policy}, params.image,
                          corner.pixel, step * depth, corner.image);
            if (with_filter)
                filter_t::load({filter_address(params, ring, step), ring.full(), false}, params.filter,
                               share.channel, step * depth, 0);
            const int x_bytes = x_expr::fetch_extras(params, ring, tile, step);
            hopper::mbarrier_expect(ring.full(),
                                    x_bytes + image_t::bytes + (with_filter ? filter_t::bytes : 0));
            ring.advance(params.stages);
        }
    }
}

CKD_DEVICE void multiply_tile(const pointwise_params_t &params, ring_t &ring, int warpgroup, int tile,
                              hopper::accumulators_t (&acc)[m_tiles]) {
    const releaser_t releaser(ring, 1);
    int in_use = -1;
    CKD_NO_UNROLL
    for (int step = 0; step < params.depth_steps; step++) {
        const u32_t image = image_address(params, ring), filter = filter_address(params, ring, step);
        const u64_t own_rows = rows_t::describe((rows_are_channels ? filter : image) +
                                                rows_t::offset_of(warpgroup * m_tiles, 0)),
                    all_columns = columns_t::describe(rows_are_channels ? image : filter);
        ring.wait_until_full();
        if constexpr (x_expr::exists)
            x_expr::rewrite_stage(params, ring, warpgroup, tile, step);
        hopper::wgmma_fence();
        CKD_UNROLL
        for (int slice = 0; slice < depth / 16; slice++) {
            CKD_UNROLL
            for (int m_tile = 0; m_tile < m_tiles; m_tile++)
                hopper::wgmma(acc[m_tile], hopper::advanced(own_rows, rows_t::offset_of(m_tile, slice)),
                              hopper::advanced(all_columns, columns_t::offset_of(0, slice)),
                              step > 0 || slice > 0);
        }
        hopper::wgmma_commit();
        hopper::wgmma_wait<1>();
        releaser.release(in_use);
        in_use = ring.stage;
        ring.advance(params.stages);
    }
    hopper::wgmma_wait<0>();
    hopper::fence_accumulators(acc);
    releaser.release(in_use);
}

// But for a residual, the D tensors have one element for each channel. A thread's neighbouring columns share
// an entry.
constexpr int entry_channels = rows_are_channels ? 1 : 2;
using entry_t = epilogue::extras_t<entry_channels>;

CKD_DEVICE entry_t *extras_table(const pointwise_params_t &params) {
    return (entry_t *)(shared_memory() + params.extras_offset);
}

CKD_DEVICE void fill_extras_table(const pointwise_params_t &params, int first_channel) {
    for (int entry = thread_id(); entry < tile_channels / entry_channels; entry += 32 * warps) {
        const int channel = smaller(first_channel + entry * entry_channels, params.channels - entry_channels);
        extras_table(params)[entry] = epilogue::load<entry_channels>(
            params.epilogue, epilogue::locate(params.epilogue, 0, 0, channel, 0, 0, 0));
    }
    hopper::named_barrier_sync(1, 32 * warps);
}

// A warp's 16 x 16 results from that row and column of the tile on, as stmatrix takes them.
CKD_DEVICE pack_t<u32_t, 4> finish_square(const pointwise_params_t &params, const float *acc,
                                          const char *staged, int row, int column) {
    [[maybe_unused]] pack_t<u32_t, 4> residuals;
    if constexpr (epilogue::has_residual)
        ptx::ldmatrix<false>(residuals.elements, staged);
    entry_t entries[2]{};
    if constexpr (epilogue::extra_count > 0) {
        const int first = rows_are_channels ? row + lane_id() / 4 : column / 2 + lane_id() % 4;
        entries[0] = extras_table(params)[first];
        entries[1] = extras_table(params)[first + 8 / entry_channels];
    }
    return bit_cast<pack_t<u32_t, 4>>(epilogue::results_of<8>([&](int i, auto &divider) {
        entry_t entry = entries[rows_are_channels ? i / 2 % 2 : i / 4];
#define CKD_TAKE_RESIDUAL(index, type, width, axes)                                                          \
    if constexpr (CKD_VARIES(axes))                                                                          \
        entry.t##index[i % entry_channels] = bit_cast<pack_t<type, 16 / sizeof(type)>>(residuals)[i];
        CKD_EXTRAS(CKD_TAKE_RESIDUAL)
        return epilogue::apply(params.epilogue, acc[i], entry, i % entry_channels, divider);
    }));
}

// A warp's boxes of one tile, in the order in which they leave.
constexpr int tile_boxes = m_tiles * result_panels;

CKD_DEVICE int row_of_box(int warp, int index) {
    return (warp / 4 * m_tiles + index / result_panels) * 64 + warp % 4 * WARP_ROWS;
}

// Its coordinates in the result's map, and in the residual's.
CKD_DEVICE pack_t<int, 4> place_of_box(const pointwise_params_t &params, int channel, int tile, int warp,
                                       int index) {
    const corner_t corner = corner_of(params, tile);
    const int row = row_of_box(warp, index), column = index % result_panels * PANEL_WIDTH;
    if constexpr (has_planes)
        return {{corner.pixel + column, channel + row, corner.image}};
    else if constexpr (columns % PANEL_WIDTH == 0)
        return {{channel + column, 0, corner.pixel + row}};
    else // the map's rows end with the tile, and so cut off the rest of the last panel
        return {{column, channel / columns, corner.pixel + row}};
}

CKD_DEVICE char *own_box(int warp, int index) {
    return shared_memory() + BOXES_OFFSET + (warp * warp_boxes + index) * BOX_BYTES;
}

CKD_DEVICE u32_t box_barrier(int warp, int index) {
    return ptx::shared_address(shared_memory()) + BOX_BARRIERS_OFFSET + (warp * warp_boxes + index) * 8;
}

// A residual arrives in the buffer that its results will leave from. `number` counts the warp's boxes through
// all its tiles, so that the next tile's are on their way while this one's leave.
CKD_DEVICE void fetch_residual(const pointwise_params_t &params, const share_t &share, int warp,
                               u32_t number) {
    const int tile = share.first_tile + number / tile_boxes * params.round_step, box = number % warp_boxes;
    if (tile >= share.end_tile)
        return;
    const auto at = place_of_box(params, share.channel, tile, warp, number % tile_boxes);
    hopper::tma_load({ptx::shared_address(own_box(warp, box)), box_barrier(warp, box), false},
                     params.residual, at[0], at[1], at[2]);
    hopper::mbarrier_expect(box_barrier(warp, box), BOX_BYTES);
}

CKD_DEVICE void start_residuals(const pointwise_params_t &params, const share_t &share, int warp) {
    CKD_UNROLL
    for (int box = 0; box < warp_boxes; box++)
        hopper::mbarrier_init(box_barrier(warp, box), 1);
    hopper::fence_async_proxy();
    CKD_UNROLL
    for (int box = 0; box < warp_boxes - 1; box++)
        fetch_residual(params, share, warp, box);
}

// A lane sums two channels of each panel, reading the results back as they were rounded.
using channel_sums_t = epilogue::reduction_t<2>[result_panels];

template <int Rows> CKD_DEVICE void add_rows(epilogue::reduction_t<2> &sums, const char *box, int first) {
    const int lane = lane_id();
    CKD_UNROLL
    for (int row = first; row < first + Rows; row++) {
        const u32_t bits =
            *(const u32_t *)(box + row * PANEL_ROW_BYTES + (lane / 4 ^ row % 8) * 16 + lane % 4 * 4);
        const auto pair = convert<float>(bit_cast<pack_t<epilogue::result_t, 2>>(bits));
        CKD_UNROLL
        for (int i = 0; i < 2; i++) {
            if (row == first)
                epilogue::offer_pivot(sums, i, pair[i]);
            epilogue::accumulate(sums, i, pair[i]);
        }
    }
    epilogue::count_terms(sums, Rows);
}

// The warps add up their sums through their boxes, and the block writes one row.
CKD_DEVICE void publish_sums(const pointwise_params_t &params, int first_channel, int warp,
                             const channel_sums_t &sums) {
    static_assert(sizeof sums * 32 <= warp_boxes * BOX_BYTES, "a warp's sums fit its boxes");
    const auto place = [](int owner, int panel) {
        return (epilogue::reduction_t<2> *)own_box(owner, 0) + panel * 32 + lane_id();
    };
    wave_barrier();
    CKD_UNROLL
    for (int i = 0; i < result_panels; i++)
        *place(warp, i) = sums[i];
    hopper::named_barrier_sync(1, 32 * warps);
    if (warp >= result_panels)
        return;
    epilogue::reduction_t<2> total{};
    CKD_UNROLL
    for (int owner = 0; owner < warps; owner++)
        epilogue::merge(total, *place(owner, warp));
    const int column = warp * PANEL_WIDTH + 2 * lane_id();
    epilogue::publish_sums(params.epilogue, total, quotient(block_id(), params.channel_tiles),
                           first_channel + column,
                           smaller(columns, params.channels - first_channel) - column);
}

// The four warps of a warpgroup have 16 channels each, and transpose them into one another's boxes. A box
// then holds 16 pixels.
CKD_DEVICE void store_flipped(const pointwise_params_t &params, const share_t &share, int tile, int warp,
                              int index, u32_t number, const float *acc) {
    const int lane = lane_id(), member = warp % 4, row = row_of_box(warp, index),
              column = index % result_panels * PANEL_WIDTH;
    const u32_t boxes = ptx::shared_address(own_box(warp - member, number % warp_boxes));
    const int own =
        (lane / 16 * 8 + lane % 8) * PANEL_ROW_BYTES + ((2 * member + lane / 8 % 2) ^ lane % 8) * 16;
    CKD_UNROLL
    for (int c = 0; c < PANEL_WIDTH && column + c < columns; c += 16)
        hopper::stmatrix_trans(
            boxes + c / WARP_ROWS * warp_boxes * BOX_BYTES + own,
            finish_square(params, acc + (column + c) / 2, nullptr, row, column + c).elements);
    hopper::fence_async_proxy();
    const bool is_last = index == tile_boxes - 1 && tile + params.round_step >= share.end_tile;
    if (lane == 0 && !is_last) // so that after the barrier the next boxes are free
        hopper::tma_store_wait<warp_boxes - 2>();
    wave_barrier();
    hopper::named_barrier_sync(2 + warp / 4, WARPGROUP_THREADS);
    if (lane == 0 && column + member * WARP_ROWS < columns)
        hopper::tma_store(params.result, boxes + member * warp_boxes * BOX_BYTES,
                          share.channel + row - member * WARP_ROWS, 0,
                          tile * tile_pixels + column + member * WARP_ROWS);
}

CKD_DEVICE void compute_tiles(const pointwise_params_t &params, const share_t &share, ring_t ring, int warp) {
    const int lane = lane_id();
    if (epilogue::has_residual && lane == 0)
        start_residuals(params, share, warp);
    if constexpr (epilogue::extra_count > 0)
        fill_extras_table(params, share.channel);
    u32_t boxes_sent = 0;
    channel_sums_t channel_sums{};
    CKD_NO_UNROLL
    for (int tile = share.first_tile; tile < share.end_tile; tile += params.round_step) {
        hopper::accumulators_t acc[m_tiles];
        multiply_tile(params, ring, warp / 4, tile, acc);
        CKD_UNROLL
        for (int index = 0; index < tile_boxes; index++, boxes_sent++) {
            if constexpr (is_flipped) {
                store_flipped(params, share, tile, warp, index, boxes_sent, acc[index / result_panels]);
                continue;
            }
            const int row = row_of_box(warp, index), column = index % result_panels * PANEL_WIDTH;
            const char *const staged = own_box(warp, boxes_sent % warp_boxes);
            const u32_t box = ptx::shared_address(staged);
            if constexpr (epilogue::has_residual)
                hopper::mbarrier_wait(box_barrier(warp, boxes_sent % warp_boxes),
                                      boxes_sent / warp_boxes % 2);
            else if (lane == 0)
                hopper::tma_store_wait<warp_boxes - 1>();
            wave_barrier();
            CKD_UNROLL
            for (int c = 0; c < PANEL_WIDTH && column + c < columns; c += 16) {
                const int own = lane % 16 * PANEL_ROW_BYTES + ((c / 8 + lane / 16) ^ lane % 8) * 16;
                hopper::stmatrix(box + own,
                                 finish_square(params, acc[index / result_panels] + (column + c) / 2,
                                               staged + own, row, column + c)
                                     .elements);
            }
            hopper::fence_async_proxy();
            wave_barrier();
            if (lane == 0) {
                const auto at = place_of_box(params, share.channel, tile, warp, index);
                hopper::tma_store(params.result, box, at[0], at[1], at[2]);
                if constexpr (epilogue::has_residual) {
                    hopper::tma_store_wait<1>();
                    fetch_residual(params, share, warp, boxes_sent + warp_boxes - 1);
                }
            }
            if constexpr (epilogue::has_sums) {
                const int real_rows = params.pixels - tile * tile_pixels - row;
                if (__builtin_expect(real_rows >= WARP_ROWS, true))
                    add_rows<WARP_ROWS>(channel_sums[column / PANEL_WIDTH], staged, 0);
                CKD_NO_UNROLL
                for (int first = 0; real_rows < WARP_ROWS && first < real_rows; first++)
                    add_rows<1>(channel_sums[column / PANEL_WIDTH], staged, first);
            }
        }
    }
    if (lane == 0)
        hopper::tma_store_wait<0>();
    if constexpr (epilogue::has_sums)
        publish_sums(params, share.channel, warp, channel_sums);
}

CKD_KERNEL(32 * warps + 32, resident_blocks)
multiply_pointwise(CKD_PARAMS(with_aligned_maps_t<pointwise_params_t>) params) {
    const ring_t ring{ptx::shared_address(shared_memory())};
    const int warp = warp_id();
    if (warp == warps && hopper::elect_one()) {
        hopper::prefetch_map(params.image);
        hopper::prefetch_map(params.filter);
        hopper::prefetch_map(params.result);
        if constexpr (epilogue::has_residual)
            hopper::prefetch_map(params.residual);
        x_expr::prefetch_maps(params);
    }
    // In one branch, or the assembler would put off the fetch.
    if (warp < warps && hopper::elect_one()) {
        const params_fetch_t<2> fetch(&params.channel_tiles);
        ring.set_up_by_one_lane<warps>(warp, warps, MAX_STAGES);
        fetch.drop(shared_memory() + UNREAD_OFFSET + 4 * warp);
    }
    const share_t share = own_share(params);
    block_barrier();
    if (warp < warps) {
        prefetch_head<32 * warps>(params.heads[0]);
        prefetch_head<32 * warps>(params.heads[1]);
    }
    pdl_wait();
    pdl_launch_dependents();
    if (warp < warps)
        compute_tiles(params, share, ring, warp);
    else if (hopper::elect_one())
        load_tiles(params, share, ring);
}
