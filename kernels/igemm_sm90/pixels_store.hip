// Takes a warpgroup's sums out. A thread holds pairs of pixels, and memory wants runs of channels, so they
// pass through shared memory, in chunks of 64 channels by `chunk` pixels.
#include "kernels/arch/cache.hip"
#include "kernels/common/epilogue.hip"
#include "kernels/igemm_sm90/pixels_tile.hip"

constexpr int store_mode = CKD_STORE, chunk = CKD_CHUNK, buffers = CKD_BUFFERS;
constexpr bool stages_sums = store_mode >= STORE_SUMS;
constexpr int buffer_bytes = chunk * (stages_sums ? SUMS_PITCH * 4 : BLOCK_CHANNELS * 2);
constexpr int run = 8, runs_per_thread = chunk * BLOCK_CHANNELS / run / WARPGROUP_THREADS;

// A chunk's share of the D tensors. Where registers allow, those that vary from pixel to pixel are loaded
// while the chunk before leaves.
using chunk_extras_t = pack_t<epilogue::extras_t<run>, runs_per_thread>;
#define CKD_VARYING_BYTES(index, type, width, axes) +(axes >> epilogue::axis_w & 1) * (int)sizeof(type)
constexpr int varying_bytes = 0 CKD_EXTRAS(CKD_VARYING_BYTES);
constexpr bool loads_ahead =
    store_mode == STORE_SUMS && CKD_WHOLE_RUNS && !epilogue::has_sums && varying_bytes == 2;

struct storer_t {
    const pixels_params_t &params;
    int team, thread;
    int next_buffer = 0;
    epilogue::reduction_t<run> reductions[blocks]{};
    epilogue::reduction_t<1> row_sums[blocks][2]{}; // instead, where results are finished in registers

    CKD_DEVICE int first_channel(const tile_t &tile) const {
        return tile.channel + (CKD_ROW_TEAMS > 1 ? team * blocks * BLOCK_CHANNELS : 0);
    }

    CKD_DEVICE int first_pixel(const tile_t &tile) const {
        return tile.pixel + (CKD_COLUMN_TEAMS > 1 ? team * columns : 0);
    }

    CKD_DEVICE void meet() const {
        hopper::meet(staging_barrier + team, WARPGROUP_THREADS);
    }

    // Of each of the warpgroup's pixels; the result's is negative where the grid has no real pixel.
    CKD_DEVICE epilogue::position_t *positions() const {
        return (epilogue::position_t *)(shared_memory() + params.positions_offset) + team * columns;
    }

    CKD_DEVICE void prefetch_extras(const epilogue::position_t &position, int channels_left) const {
#define CKD_PREFETCH(index, type, width, axes)                                                               \
    if (width > 1 && (axes >> epilogue::axis_w & 1))                                                         \
        for (int c = 0; c < smaller(channels_left, blocks * BLOCK_CHANNELS); c += 128 / sizeof(type))        \
            request_in_cache((const type *)params.epilogue.extras[index].data + position.t##index + c);
        CKD_EXTRAS(CKD_PREFETCH)
    }

    // Before the products, so that the D tensors are on their way meanwhile.
    CKD_DEVICE void locate(const tile_t &tile) const {
        if constexpr (store_mode != STORE_BULK) {
            meet();
            CKD_NO_UNROLL
            for (int column = thread; column < columns; column += WARPGROUP_THREADS) {
                int image = first_pixel(tile) + column, at[3];
                bool real = true;
                CKD_UNROLL
                for (int axis = 2; axis >= 0; axis--) {
                    at[axis] = peel(image, params.walk.grid[axis]) * params.axes[axis].phase_count.value +
                               tile.phases[axis].residue;
                    real &= at[axis] < params.axes[axis].result_length;
                }
                auto position = epilogue::locate(params.epilogue, tile.group, image, first_channel(tile),
                                                 at[0], at[1], at[2]);
                position = epilogue::shifted(position, tile.split * params.slice_stride);
                if (real && image < params.images)
                    prefetch_extras(position, params.channels - first_channel(tile));
                else
                    position.result = -1;
                positions()[column] = position;
            }
        }
    }

    CKD_DEVICE char *take_buffer() {
        next_buffer = (next_buffer + 1) % buffers;
        return shared_memory() + (team * buffers + next_buffer) * buffer_bytes;
    }

    CKD_DEVICE int own_row(int half) const {
        return thread / 32 * 16 + half * 8 + thread % 32 / 4;
    }

    CKD_DEVICE bool is_real(const tile_t &tile, int column) const {
        return store_mode == STORE_BULK ? column < params.pixels - first_pixel(tile)
                                        : positions()[column].result >= 0;
    }

    template <typename Result>
    CKD_DEVICE void stage_results(char *buffer, const tile_t &tile, int column, int block,
                                  const hopper::sum_t *sums, const epilogue::extras_t<1> (&extras)[2]) {
        const int lane = thread % 32, piece = thread / 32 * 2 + lane / 8 % 2;
        const u32_t address =
            ptx::shared_address(buffer) + (lane / 16 * 8 + lane % 8) * 128 + (piece ^ lane % 8) * 16;
        CKD_UNROLL
        for (int pixel = 0; pixel < chunk; pixel += 16) {
            const hopper::sum_t *own = sums + pixel / 2;
            pack_t<decltype(epilogue::apply(params.epilogue, own[0], extras[0], 0)), 8> exact;
            CKD_UNROLL
            for (int i = 0; i < 8; i++)
                exact[i] = epilogue::apply(params.epilogue, own[i], extras[i / 2 % 2], 0);
            const auto results = convert<Result>(exact);
            hopper::store_transposed(address + pixel * 128, bit_cast<pack_t<u32_t, 4>>(results).elements);
            CKD_UNROLL
            for (int i = 0; epilogue::has_sums && i < 8; i++) {
                const float term =
                    (float)epilogue::reduced_value(params.epilogue, own[i], extras[i / 2 % 2], 0, results[i]);
                auto &totals = row_sums[block][i / 2 % 2];
                if (is_real(tile, column + pixel + i / 4 * 8 + lane % 4 * 2 + i % 2)) {
                    totals.sum[0] += term;
                    totals.sum_sq[0] = multiply_add(term, term, totals.sum_sq[0]);
                }
            }
        }
    }

    // One barrier a chunk: before it, the buffer for the next chunk is seen to be free.
    CKD_DEVICE void send_in_bulk(char *buffer, int channel, int group, int pixel) const {
        hopper::publish_to_copy_engine();
        if (thread == 0)
            hopper::wait_until_boxes_are_read<buffers - 2>();
        meet();
        if (thread == 0)
            hopper::store_box(params.result, ptx::shared_address(buffer), channel, group, pixel);
    }

    CKD_DEVICE void send_results(const char *buffer, int column, int block, int channels_left) const {
        meet();
        const int piece = thread % 8, channel = block * BLOCK_CHANNELS + piece * run;
        CKD_UNROLL
        for (int i = 0; i < runs_per_thread; i++) {
            const int pixel = i * 16 + thread / 8;
            epilogue::position_t position{positions()[column + pixel].result};
            const auto results =
                *(const pack_t<epilogue::result_t, run> *)(buffer + pixel * 128 + (piece ^ pixel % 8) * 16);
            if (position.result >= 0 && channel < channels_left)
                epilogue::store(params.epilogue, epilogue::shifted(position, channel), results);
        }
    }

    // The halves of each run lie 36 words apart, so that neither writing nor reading meets a bank conflict.
    CKD_DEVICE void stage_sums(char *buffer, const hopper::sum_t *sums) const {
        const int row = own_row(0);
        auto *own =
            (hopper::sum_t *)buffer + thread % 4 * 2 * SUMS_PITCH + (row & 4) * 9 + row / 8 * 4 + row % 4;
        CKD_UNROLL
        for (int i = 0; i < chunk / 2; i++)
            own[(i / 4 * 8 + i % 2) * SUMS_PITCH + i / 2 % 2 * 4] = sums[i];
    }

    // A thread's run `i` of a chunk. It has `count` channels, which may be none.
    struct place_t {
        int pixel, piece, count;
        epilogue::position_t position;
    };

    CKD_DEVICE place_t place_of(int i, int column, int block, int channels_left) const {
        constexpr bool lanes_are_pixels = store_mode == STORE_SUMS_CHANNELS_FIRST;
        const int index = i * WARPGROUP_THREADS + thread;
        const int pixel = lanes_are_pixels ? index % chunk : index / 8,
                  piece = lanes_are_pixels ? index / chunk : index % 8;
        const int channel = block * BLOCK_CHANNELS + piece * run;
        const epilogue::position_t position = positions()[column + pixel];
        return {pixel, piece, position.result < 0 ? 0 : channels_left - channel,
                epilogue::moved(params.epilogue, position, epilogue::axis_c, channel)};
    }

    CKD_DEVICE chunk_extras_t load_extras(int column, int block, int channels_left) const {
        chunk_extras_t extras;
        CKD_UNROLL
        for (int i = 0; i < runs_per_thread; i++) {
            const place_t place = place_of(i, column, block, channels_left);
            if (place.count > 0)
                extras[i] =
                    epilogue::load<run>(params.epilogue, place.position, CKD_WHOLE_RUNS ? run : place.count);
        }
        return extras;
    }

    // A thread's runs all have the same channels, so one load serves them.
    CKD_DEVICE void load_per_channel(chunk_extras_t &extras, const tile_t &tile, int block) const {
        const int channel =
            smaller(first_channel(tile) + block * BLOCK_CHANNELS + thread % 8 * run, params.channels - run);
        [[maybe_unused]] const auto loaded = epilogue::load<run>(
            params.epilogue, epilogue::locate(params.epilogue, tile.group, 0, channel, 0, 0, 0));
#define CKD_TAKE_PER_CHANNEL(index, type, width, axes)                                                       \
    for (int i = 0; i < runs_per_thread && !(axes >> epilogue::axis_w & 1); i++)                             \
        extras[i].t##index = loaded.t##index;
        CKD_EXTRAS(CKD_TAKE_PER_CHANNEL)
    }

    CKD_DEVICE void send_sums(const char *buffer, const chunk_extras_t &extras, int column, int block,
                              int channels_left) {
        place_t places[runs_per_thread];
        CKD_UNROLL
        for (int i = 0; i < runs_per_thread; i++)
            places[i] = place_of(i, column, block, channels_left);
        meet();
        CKD_UNROLL
        for (int i = 0; i < runs_per_thread; i++) {
            using half_t = pack_t<hopper::sum_t, run / 2>;
            const place_t &place = places[i];
            const half_t *halves = (const half_t *)buffer + place.pixel * (SUMS_PITCH / 4) + place.piece;
            const auto values =
                bit_cast<pack_t<hopper::sum_t, run>>(pack_t<half_t, 2>{{halves[0], halves[9]}});
            const int count = CKD_WHOLE_RUNS ? run : place.count;
            if (place.count > 0)
                epilogue::store(
                    params.epilogue, place.position,
                    epilogue::evaluate(params.epilogue, values, extras[i], reductions[block], count), count);
        }
    }

    CKD_DEVICE void store_sums(const tile_t &tile, const hopper::sums_t (&sums)[blocks]) {
        constexpr int chunks = columns / chunk * blocks;
        const int channels_left = params.channels - first_channel(tile);
        meet(); // for the positions
        chunk_extras_t extras[2];
        if constexpr (loads_ahead)
            extras[0] = load_extras(0, 0, channels_left);
        CKD_UNROLL
        for (int turn = 0; turn < chunks; turn++) {
            const int column = turn / blocks * chunk, block = turn % blocks, next = turn + 1;
            if (loads_ahead && next < chunks)
                extras[next % 2] = load_extras(next / blocks * chunk, next % blocks, channels_left);
            if (block * BLOCK_CHANNELS >= channels_left)
                continue;
            char *buffer = take_buffer();
            stage_sums(buffer, sums[block] + column / 2);
            if constexpr (loads_ahead)
                load_per_channel(extras[turn % 2], tile, block);
            else
                extras[turn % 2] = load_extras(column, block, channels_left);
            send_sums(buffer, extras[turn % 2], column, block, channels_left);
        }
    }

    // A template, because it compiles only for 16-bit results.
    template <typename Result>
    CKD_DEVICE void store_results(const tile_t &tile, const hopper::sums_t (&sums)[blocks]) {
        const int channel = first_channel(tile), channels_left = params.channels - channel;
        epilogue::extras_t<1> extras[blocks][2];
        CKD_UNROLL
        for (int i = 0; i < 2 * blocks; i++) {
            const int own = smaller(channel + i / 2 * BLOCK_CHANNELS + own_row(i % 2), params.channels - 1);
            extras[i / 2][i % 2] = epilogue::load<1>(
                params.epilogue, epilogue::locate(params.epilogue, tile.group, 0, own, 0, 0, 0));
        }
        if constexpr (store_mode == STORE_PACKED && epilogue::has_sums)
            meet(); // for the positions
        CKD_UNROLL
        for (int column = 0; column < columns; column += chunk) {
            CKD_UNROLL
            for (int block = 0; block < blocks; block++) {
                if (block * BLOCK_CHANNELS >= channels_left)
                    continue;
                char *buffer = take_buffer();
                stage_results<Result>(buffer, tile, column, block, sums[block] + column / 2, extras[block]);
                if constexpr (store_mode == STORE_BULK)
                    send_in_bulk(buffer, channel + block * BLOCK_CHANNELS, tile.group,
                                 first_pixel(tile) + column);
                else
                    send_results(buffer, column, block, channels_left);
            }
        }
    }

    CKD_DEVICE void store(const tile_t &tile, const hopper::sums_t (&sums)[blocks]) {
        if constexpr (stages_sums)
            store_sums(tile, sums);
        else
            store_results<epilogue::result_t>(tile, sums);
    }

    // With sums, the planner sees to it that a block keeps to the channels of its first tile.
    CKD_DEVICE void publish_reductions() {
        const tile_t tile = tile_of(params, 0);
        int row = quotient(quotient(cluster_id(params.shares), params.channel_tiles), params.groups);
        row = params.shares == SHARES_ROWS ? 2 * row + rank_in_cluster() : row;
        row = CKD_ROW_TEAMS > 1 ? row : 2 * row + team;
        const i64_t group_start = (i64_t)tile.group * params.channels;
        CKD_UNROLL
        for (int block = 0; block < blocks; block++) {
            const int first = first_channel(tile) + block * BLOCK_CHANNELS;
            if constexpr (stages_sums) {
                const int channel = first + thread % 8 * run;
                epilogue::merge_lanes(reductions[block], 8);
                epilogue::merge_lanes(reductions[block], 16);
                epilogue::publish(params.epilogue, reductions[block], row * 4 + thread / 32,
                                  group_start + channel, thread % 32 < 8 ? params.channels - channel : 0);
            } else {
                CKD_UNROLL
                for (int half = 0; half < 2; half++) {
                    const int channel = first + own_row(half);
                    epilogue::merge_lanes(row_sums[block][half], 1);
                    epilogue::merge_lanes(row_sums[block][half], 2);
                    epilogue::publish_sums(params.epilogue, row_sums[block][half], row, group_start + channel,
                                           thread % 4 == 0 ? params.channels - channel : 0);
                }
            }
        }
    }

    CKD_DEVICE void close() {
        if (store_mode == STORE_BULK && thread == 0)
            hopper::wait_until_boxes_are_read<0>();
        if constexpr (epilogue::has_sums || epilogue::has_amax)
            publish_reductions();
    }
};
