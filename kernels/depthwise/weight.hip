// The depthwise weight gradient. A thread holds a sum for each tap of one filter plane, and slides down its
// tiles with the open rows of dy beside each row of x. A block adds its threads' sums, in order, into a
// slice.
#include "kernels/depthwise/tile.hip"

using filter_sums_t = sums_t[filter_h][filter_w];
using open_dy_t = sums_t[open_rows][strip];

struct loaded_t {
    source_rows_t x;
    row_t<other_t, strip, CKD_TARGET_PITCH> dy;
};

// Rows and columns past dy's edge are skipped: as zeros they would turn an infinity of x into NaN in taps
// that never meet it.
CKD_DEVICE void add_products(const params_t &params, const tile_t &tile, int step, const source_rows_t &x,
                             const open_dy_t &dy, filter_sums_t &sums) {
    CKD_UNROLL
    for (int row = 0; row < down_h; row++) {
        if ((u32_t)(tile.rows.first_source + (step * down_h + row) * params.height.dilation) >=
            (u32_t)tile.end_row)
            continue;
        sums_t values[source_columns];
        x[row].widen(values);
        CKD_UNROLL
        for (int y = 0; y < filter_h; y++) {
            const int open = open_row(row, y);
            if (open < 0 || (u32_t)(step - (open_rows - 1) + open) >= (u32_t)tile.rows.targets)
                continue;
            CKD_UNROLL
            for (int i = 0; i < strip * filter_w; i++) {
                const int column = i / filter_w, tap = i % filter_w;
                if (!CKD_IS_RAGGED || column < tile.columns.targets)
                    accumulate(sums[y][tap], values[source_column(column, tap)], dy[open][column]);
            }
        }
    }
}

CKD_DEVICE void add_tile(const params_t &params, const channel_t &channel, const tile_t &tile, int plane,
                         filter_sums_t &sums) {
    reader_t x = reader_at(params, tile, channel.group, 0, plane, 0);
    const other_t *dy = pixel_in<other_t>(params.other, channel.group, tile.image, channel.member, tile.plane,
                                          tile.rows.first_target, tile.columns.first_target);
    const u32_t dy_mask = CKD_IS_RAGGED ? (1u << tile.columns.targets) - 1 : ~0u;
    const auto load = [&](int step, loaded_t &loaded) {
        x.load_step(params, tile, loaded.x);
        loaded.dy.load(dy, step < tile.rows.targets ? dy_mask : 0);
        if (CKD_PREFETCH > 0 && step + CKD_PREFETCH < tile.rows.targets)
            request_in_cache(dy + CKD_PREFETCH * params.target_row_pitch +
                             thread_id() % strip * (i64_t)CKD_TARGET_PITCH);
        dy += params.target_row_pitch;
    };

    loaded_t loaded[ahead];
    CKD_UNROLL
    for (int i = 0; i < ahead; i++)
        load(i, loaded[i]);
    open_dy_t open{};
    CKD_NO_UNROLL
    for (int first = 0; first < params.steps; first += ahead) {
        CKD_UNROLL
        for (int i = 0; i < ahead; i++) {
            CKD_UNROLL
            for (int j = 0; j < (open_rows - 1) * strip; j++)
                open[j / strip][j % strip] = open[j / strip + 1][j % strip];
            loaded[i].dy.widen(open[open_rows - 1]);
            const source_rows_t rows = loaded[i].x;
            load(first + i + ahead, loaded[i]);
            add_products(params, tile, first + i, rows, open, sums);
        }
    }
}

// The slice has the groups in C's place, and the channels of a group in N's.
CKD_DEVICE void write_slice(const params_t &params, const thread_t &thread, int filter_plane,
                            const filter_sums_t &sums) {
    const auto shared = [&](int tile, int tap) {
        return shared_memory<sums_t>() + (tile * taps + tap) * params.lanes + thread.lane;
    };
    if (thread.has_work) {
        CKD_UNROLL
        for (int tap = 0; tap < taps; tap++)
            *shared(thread.tile, tap) = sums[tap / filter_w][tap % filter_w];
    }
    block_barrier();
    for (int tap = thread.tile; thread.has_work && tap < taps; tap += params.block_tiles) {
        sums_t total{};
        for (int tile = 0; tile < params.block_tiles; tile++) {
            const sums_t part = *shared(tile, tap);
            CKD_UNROLL
            for (int i = 0; i < run; i++)
                total[i] = expr::add(total[i], part[i]);
        }
        const auto position =
            epilogue::locate(params.epilogue, 0, thread.channel.member, thread.channel.group, filter_plane,
                             tap / filter_w, tap % filter_w);
        epilogue::store(params.epilogue, epilogue::shifted(position, thread.block * params.slice_stride),
                        total);
    }
}

CKD_KERNEL(DEPTHWISE_THREADS, CKD_BLOCKS_PER_PROCESSOR) depthwise_weight(CKD_PARAMS(params_t) params) {
    const thread_t thread = own_thread(params);
    const int filter_plane = block_id(1);
    wait_for_earlier_launch();
    let_next_launch_start();
    filter_sums_t sums{};
    CKD_NO_UNROLL
    for (int index = thread.block * params.block_tiles + thread.tile; thread.has_work && index < params.tiles;
         index += params.slices * params.block_tiles) {
        const tile_t tile = tile_at(params, index, true);
        const int plane = source_plane(params, tile, filter_plane);
        if (plane >= 0)
            add_tile(params, thread.channel, tile, plane, sums);
    }
    write_slice(params, thread, filter_plane, sums);
}
