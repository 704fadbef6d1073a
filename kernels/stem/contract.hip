// Wide to thin. With so few channels a product would be almost all padding, so its columns are the elements
// of a filter row instead, and its depth the filter's rows and the wide channels. That gives each wide
// pixel's share of the thin pixels beside it; the shares are then added up through shared memory.
//
// A wave has 16 wide columns to itself, and reads them from global memory straight into registers. Each row
// that it reads serves every filter row that meets it.
#include "kernels/common/epilogue.hip"
#include "kernels/stem/shape.hip"

using product = matrix_t<element_t, element_t, matrix::best_depth_bytes<element_t>>;
using sum_t = product::sum_t;

constexpr int wave_rows = CKD_WAVE_ROWS, waves_down = CKD_WAVES_DOWN, waves_across = CKD_WAVES_ACROSS;
constexpr int parts = CKD_WAVES / (waves_down * waves_across); // waves that share out the channels
constexpr int tile_columns = 16 * waves_across;

// The wide rows above a tile, and the columns to its left, that reach into it.
constexpr int halo_rows = (taps.h - 1) * dilation.h / stride.h,
              halo_columns = (taps.w - 1) * dilation.w / stride.w;
constexpr int rows_read = wave_rows + halo_rows, rows_written = wave_rows * stride.h;
constexpr int column_fragments = divide_up(row_elements, 16);

// A chunk is the channels that one load of a row brings. A batch of chunks is loaded before any is used.
constexpr int chunk_bytes = product::a::pieced_steps * product::depth * element_size;
constexpr int chunks = divide_up(wide_channels * element_size, chunk_bytes);
constexpr int batch = smaller(divide_up(CKD_BATCH_BYTES, chunk_bytes), divide_up(chunks, parts));

constexpr int share_pitch = row_elements | 1; // odd, to spread pixels over the banks

struct shared_t {
    // [filter plane][chunk][filter row][element][channel]. A product's spare columns read on into what
    // follows.
    alignas(16) char filter[(taps.d * chunks * taps.h * row_elements + 16) * chunk_bytes];
    sum_t shares[parts][waves_down * rows_written][tile_columns * share_pitch];
};
static_assert(sizeof(shared_t) <= CKD_SHARED_BYTES, "contract.c lays it out the same way");

CKD_DEVICE int filter_block(int plane, int chunk, int row) {
    return ((plane * chunks + chunk) * taps.h + row) * row_elements * chunk_bytes;
}

CKD_DEVICE void load_filter(const stem_params_t &params, shared_t &shared) {
    constexpr int per_piece = 16 / element_size, chunk_pieces = chunk_bytes / 16;
    constexpr int tap_elements = taps.d * taps.h * row_elements;
    const int between_channels = (int)params.filter.strides[stride_n];
    for_each_item<tap_elements * chunks * chunk_pieces, 48 / per_piece>([&](u32_t item) {
        const u32_t piece = item / tap_elements, row = item % tap_elements / row_elements,
                    element = item % row_elements;
        const element_t *from =
            (const element_t *)params.filter.data + filter_offset(params.filter, row, element);
        pack_t<element_t, per_piece> values{};
        CKD_UNROLL
        for (int i = 0; i < per_piece; i++) {
            const int channel = piece * per_piece + i;
            if (wide_channels * element_size % chunk_bytes == 0 || channel < wide_channels)
                values[i] = from[channel * between_channels];
        }
        *(matrix::words_t<4> *)(shared.filter +
                                filter_block(row / taps.h, piece / chunk_pieces, row % taps.h) +
                                element * chunk_bytes + piece % chunk_pieces * 16) =
            bit_cast<matrix::words_t<4>>(values);
    });
}

using sums_t = product::sums_t[rows_written][column_fragments];
using rows_t = pack_t<product::a, product::a::pieced_steps>[rows_read];

// Where a wave reads.
struct source_t {
    buffer_t<> image;
    int plane, row, column;
};

CKD_DEVICE void load_rows(const stem_params_t &params, const source_t &source, int chunk, rows_t &rows) {
    constexpr bool whole = wide_channels * element_size % (chunk_bytes * batch * parts) == 0;
    CKD_UNROLL
    for (int i = 0; i < rows_read; i++) {
        rows[i] = product::a::from_pieces([&](int line, int byte) {
            const int row = source.row + i, column = source.column + line, first = chunk * chunk_bytes + byte;
            return source.image.load<matrix::words_t<4>>(offset_of(params.wide, source.plane, row, column) +
                                                             first,
                                                         is_inside(params.wide_lengths, 0, row, column) &
                                                             (whole || first < wide_channels * element_size));
        });
    }
}

CKD_DEVICE void multiply_rows(const char *filter_rows, const rows_t &rows, sums_t &sums) {
    CKD_UNROLL
    for (int tap = 0; tap < taps.h; tap++) {
        const int phase = tap * dilation.h % stride.h, first = halo_rows - tap * dilation.h / stride.h;
        CKD_UNROLL
        for (int j = 0; j < column_fragments; j++) {
            const auto filter = product::b::from_pieces([&](int line, int byte) {
                return *(const matrix::words_t<4> *)(filter_rows + filter_block(0, 0, tap) +
                                                     (16 * j + line) * chunk_bytes + byte);
            });
            CKD_UNROLL
            for (int step = 0; step < product::a::pieced_steps; step++) {
                CKD_UNROLL
                for (int i = 0; i < wave_rows; i++)
                    product::multiply(sums[i * stride.h + phase][j], rows[first + i][step], filter[step]);
            }
        }
    }
}

CKD_DEVICE void multiply_tile(const stem_params_t &params, const shared_t &shared, const tile_t &tile,
                              int row, int column, int part, sums_t &sums) {
    source_t source = {image_of(params.wide, params.wide_image_bytes, tile.image), 0, row - halo_rows,
                       column};
    CKD_NO_UNROLL
    for (int tap = 0; tap < taps.d; tap++) {
        const int scaled_plane = tile.plane + params.pads[along_d] - tap * dilation.d;
        source.plane = scaled_plane / stride.d;
        if (scaled_plane % stride.d != 0 || !is_inside(params.wide_lengths, source.plane, 0, 0))
            continue;
        CKD_NO_UNROLL
        for (int first = part * batch; first < chunks; first += parts * batch) {
            rows_t rows[batch];
            CKD_UNROLL
            for (int i = 0; i < batch; i++)
                load_rows(params, source, first + i, rows[i]);
            CKD_UNROLL
            for (int i = 0; i < batch; i++)
                if (chunks % batch == 0 || first + i < chunks)
                    multiply_rows(shared.filter + filter_block(tap, first + i, 0), rows[i], sums);
        }
    }
}

CKD_DEVICE void write_shares(shared_t &shared, int part, int down, int across, const sums_t &sums) {
    CKD_UNROLL
    for (int j = 0; j < column_fragments; j++) {
        CKD_UNROLL
        for (int k = 0; k < product::sum_count; k++) {
            const u32_t element = 16 * j + product::column(k);
            if (element >= row_elements)
                continue;
            const int at = (16 * across + product::row(k)) * share_pitch + element;
            CKD_UNROLL
            for (int i = 0; i < rows_written; i++)
                shared.shares[part][down * rows_written + i][at] = sums[i][j][k];
        }
    }
}

// `column` counts thin pixels from the padding's start, and `first` is the tile's first wide column.
CKD_DEVICE pack_t<sum_t, rows_written> add_shares(const stem_params_t &params, const shared_t &shared,
                                                  int down, int first, int column, int channel) {
    const u32_t sources = smaller(tile_columns, params.wide_lengths[along_w] - first);
    const int first_tap = (u32_t)column % stride.w;
    const int nearest = (stride.w > 1 ? (int)((u32_t)column / stride.w) : column) - first;
    pack_t<sum_t, rows_written> totals{};
    CKD_UNROLL
    for (int k = 0; k < divide_up(taps.w, stride.w); k++) {
        const int tap = first_tap + k * stride.w, source = nearest - k * dilation.w;
        if (tap >= taps.w || (u32_t)source >= sources)
            continue;
        const int at = source * share_pitch + tap * thin_channels + channel;
        CKD_UNROLL
        for (int part = 0; part < parts; part++) {
            CKD_UNROLL
            for (int i = 0; i < rows_written; i++)
                totals[i] = expr::add(totals[i], shared.shares[part][down * rows_written + i][at]);
        }
    }
    return totals;
}

// A thread stores one element of several rows. For per-channel sums, it must always meet the same channel.
constexpr int storing_threads = epilogue::has_sums ? threads / thin_channels * thin_channels : threads;

CKD_DEVICE void store_tile(const stem_params_t &params, const shared_t &shared, const tile_t &tile,
                           int first_row, int first_column, epilogue::reduction_t<1> &reduction) {
    using namespace epilogue;
    // A tile stores the columns whose shares are all in it. At the image's edges there are no more to come.
    const int pad = params.pads[along_w], length = params.thin_lengths[along_w];
    const bool is_last = tile.across + 1 == (int)params.tiles_across.value;
    const int begin = tile.across == 0 ? 0 : (first_column + halo_columns) * stride.w - pad;
    const int end = is_last ? length : (first_column + tile_columns) * stride.w - pad;
    const u32_t elements = (end - begin) * thin_channels;
    CKD_NO_UNROLL
    for (int down = 0; down < waves_down; down++) {
        const int top = (first_row + down * wave_rows) * stride.h - params.pads[along_h];
        CKD_NO_UNROLL
        for (u32_t element = thread_id(); element < elements; element += storing_threads) {
            const int column = begin + element / thin_channels, channel = element % thin_channels;
            const auto totals = add_shares(params, shared, down, first_column, column + pad, channel);
            const position_t corner =
                locate(params.epilogue, 0, tile.image, channel, tile.plane, top, column);
            extras_t<1> extras[rows_written];
            CKD_UNROLL
            for (int i = 0; i < rows_written; i++)
                if (is_inside(params.thin_lengths, 0, top + i, 0))
                    extras[i] = load<1>(params.epilogue, moved(params.epilogue, corner, axis_h, i));
            CKD_UNROLL
            for (int i = 0; i < rows_written; i++)
                if (is_inside(params.thin_lengths, 0, top + i, 0))
                    store(params.epilogue, moved(params.epilogue, corner, axis_h, i),
                          evaluate(params.epilogue, pack_t<sum_t, 1>{{totals[i]}}, extras[i], reduction));
        }
    }
}

CKD_KERNEL(threads, CKD_RESIDENT) stem_contract(CKD_PARAMS(stem_params_t) given) {
    const stem_params_t &params = read_on_demand(given);
    shared_t &shared = *(shared_t *)shared_memory_in_register();
    const int across = wave_id() % waves_across, down = wave_id() / waves_across % waves_down;
    const int part = parts > 1 ? wave_id() / (waves_across * waves_down) : 0;
    epilogue::reduction_t<1> reduction{};
    wait_for_earlier_launch();
    let_next_launch_start();
    load_filter(params, shared);
    block_barrier();

    CKD_NO_UNROLL
    for (int index = block_id(); index < params.tile_count; index += grid_size()) {
        const tile_t tile = tile_at(params, index);
        const int row = params.first_row + tile.down * waves_down * wave_rows;
        const int column = params.first_column + tile.across * (tile_columns - halo_columns);
        sums_t sums{};
        multiply_tile(params, shared, tile, row + down * wave_rows, column + 16 * across, part, sums);
        block_barrier();
        write_shares(shared, part, down, across, sums);
        block_barrier();
        if (thread_id() < storing_threads)
            store_tile(params, shared, tile, row, column, reduction);
    }
    if (thread_id() < storing_threads)
        epilogue::publish(params.epilogue, reduction,
                          block_id() * (threads / thin_channels) + thread_id() / thin_channels,
                          thread_id() % thin_channels);
}
