// Takes a warpgroup's sums out. A thread holds pairs of pixels, and memory wants runs of channels, so they
// pass through shared memory, in chunks of 64 channels by `chunk` pixels.
#include "kernels/common/epilogue.hip"
#include "kernels/igemm_sm90/pixels_tile.hip"

constexpr int store_mode = CKD_STORE, chunk = CKD_CHUNK, buffers = CKD_BUFFERS;
constexpr bool stages_sums = store_mode >= STORE_SUMS;
constexpr int buffer_bytes = chunk * (stages_sums ? SUMS_PITCH * 4 : BLOCK_CHANNELS * 2);
constexpr int run = 8, runs_per_thread = chunk * BLOCK_CHANNELS / run / WARPGROUP_THREADS;

struct storer_t {
    const pixels_params_t &params;
    int team, thread;
    int next_buffer = 0;
    epilogue::reduction_t<run> reductions[blocks]{};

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
            hopper::prefetch_to_l2((const type *)params.epilogue.extras[index].data + position.t##index + c);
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

    CKD_DEVICE void stage_results(char *buffer, const hopper::sum_t *sums,
                                  const epilogue::extras_t<1> (&extras)[2]) const {
        if constexpr (!stages_sums) {
            const int lane = thread % 32, piece = thread / 32 * 2 + lane / 8 % 2;
            const u32_t address =
                ptx::shared_address(buffer) + (lane / 16 * 8 + lane % 8) * 128 + (piece ^ lane % 8) * 16;
            CKD_UNROLL
            for (int pixel = 0; pixel < chunk; pixel += 16) {
                pack_t<decltype(epilogue::apply(params.epilogue, sums[0], extras[0], 0)), 8> exact;
                CKD_UNROLL
                for (int i = 0; i < 8; i++)
                    exact[i] = epilogue::apply(params.epilogue, sums[pixel / 2 + i], extras[i / 2 % 2], 0);
                using packed_t = choose_t<stages_sums, f16_t, epilogue::result_t>;
                hopper::store_transposed(address + pixel * 128,
                                         bit_cast<pack_t<u32_t, 4>>(convert<packed_t>(exact)).elements);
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

    CKD_DEVICE void send_sums(char *buffer, const hopper::sum_t *sums, int column, int block,
                              int channels_left) {
        constexpr bool lanes_are_pixels = store_mode == STORE_SUMS_CHANNELS_FIRST;
        stage_sums(buffer, sums);
        int pixels[runs_per_thread], pieces[runs_per_thread], counts[runs_per_thread];
        epilogue::position_t places[runs_per_thread];
        epilogue::extras_t<run> extras[runs_per_thread];
        CKD_UNROLL
        for (int i = 0; i < runs_per_thread; i++) {
            const int index = i * WARPGROUP_THREADS + thread;
            pixels[i] = lanes_are_pixels ? index % chunk : index / 8;
            pieces[i] = lanes_are_pixels ? index / chunk : index % 8;
            const int channel = block * BLOCK_CHANNELS + pieces[i] * run;
            const epilogue::position_t position = positions()[column + pixels[i]];
            counts[i] = position.result < 0 ? 0 : channels_left - channel;
            places[i] = epilogue::moved(params.epilogue, position, epilogue::axis_c, channel);
            if (counts[i] > 0)
                extras[i] = epilogue::load<run>(params.epilogue, places[i], CKD_WHOLE_RUNS ? run : counts[i]);
        }
        meet();
        CKD_UNROLL
        for (int i = 0; i < runs_per_thread; i++) {
            using half_t = pack_t<hopper::sum_t, run / 2>;
            const half_t *halves = (const half_t *)buffer + pixels[i] * (SUMS_PITCH / 4) + pieces[i];
            const auto values =
                bit_cast<pack_t<hopper::sum_t, run>>(pack_t<half_t, 2>{{halves[0], halves[9]}});
            const int count = CKD_WHOLE_RUNS ? run : counts[i];
            if (counts[i] > 0)
                epilogue::store(
                    params.epilogue, places[i],
                    epilogue::evaluate(params.epilogue, values, extras[i], reductions[block], count), count);
        }
    }

    CKD_DEVICE void store(const tile_t &tile, const hopper::sums_t (&sums)[blocks]) {
        const int channel = first_channel(tile), channels_left = params.channels - channel;
        epilogue::extras_t<1> extras[blocks][2];
        if constexpr (stages_sums) {
            meet(); // for the positions
        } else {
            CKD_UNROLL
            for (int i = 0; i < 2 * blocks; i++) {
                const int own =
                    smaller(channel + i / 2 * BLOCK_CHANNELS + own_row(i % 2), params.channels - 1);
                extras[i / 2][i % 2] = epilogue::load<1>(
                    params.epilogue, epilogue::locate(params.epilogue, tile.group, 0, own, 0, 0, 0));
            }
        }
        CKD_UNROLL
        for (int column = 0; column < columns; column += chunk) {
            CKD_UNROLL
            for (int block = 0; block < blocks; block++) {
                if (block * BLOCK_CHANNELS >= channels_left)
                    continue;
                char *buffer = take_buffer();
                stage_results(buffer, sums[block] + column / 2, extras[block]);
                if constexpr (store_mode == STORE_BULK)
                    send_in_bulk(buffer, channel + block * BLOCK_CHANNELS, tile.group,
                                 first_pixel(tile) + column);
                else if constexpr (store_mode == STORE_PACKED)
                    send_results(buffer, column, block, channels_left);
                else
                    send_sums(buffer, sums[block] + column / 2, column, block, channels_left);
            }
        }
    }

    // With sums, the planner sees to it that a block keeps to the channels of its first tile.
    CKD_DEVICE void close() {
        if (store_mode == STORE_BULK && thread == 0)
            hopper::wait_until_boxes_are_read<0>();
        if constexpr (epilogue::has_sums || epilogue::has_amax) {
            const tile_t tile = tile_of(params, 0);
            int row = quotient(quotient(cluster_id(params.shares), params.channel_tiles), params.groups);
            row = params.shares == SHARES_ROWS ? 2 * row + rank_in_cluster() : row;
            row = (CKD_ROW_TEAMS > 1 ? row : 2 * row + team) * 4 + thread / 32;
            CKD_UNROLL
            for (int block = 0; block < blocks; block++) {
                const int channel = first_channel(tile) + block * BLOCK_CHANNELS + thread % 8 * run;
                epilogue::merge_lanes(reductions[block], 8);
                epilogue::merge_lanes(reductions[block], 16);
                epilogue::publish(params.epilogue, reductions[block], row,
                                  (i64_t)tile.group * params.channels + channel,
                                  thread % 32 < 8 ? params.channels - channel : 0);
            }
        }
    }
};
