// Transposes the sums themselves, and can then do whatever the epilogue asks, in any layout.
#include "kernels/igemm_sm90/pixels_store.hip"

// A template, so that it is compiled only where it is used.
template <int run = 8> struct sums_storer_t : stage_t {
    static constexpr int runs_per_thread = chunk * BLOCK_CHANNELS / run / WARPGROUP_THREADS;

    // A chunk's share of the D tensors. Where registers allow, those that vary from pixel to pixel are loaded
    // while the chunk before leaves.
    using chunk_extras_t = pack_t<epilogue::extras_t<run>, runs_per_thread>;
    static constexpr bool loads_ahead = store_mode == STORE_SUMS && CKD_WHOLE_RUNS && !epilogue::has_sums &&
                                        varying_bytes > 0 &&
                                        varying_bytes <= (blocks * columns <= 192 ? 4 : 2);

    epilogue::reduction_t<run> reductions[blocks]{};

    CKD_DEVICE void open() const {}

    CKD_DEVICE void request_extras(const tile_t &tile, const epilogue::position_t &position) const {
        [[maybe_unused]] const int channels =
            position.result < 0 ? 0 : smaller(params.channels - first_channel(tile), blocks * BLOCK_CHANNELS);
#define CKD_REQUEST(index, type, width, axes)                                                                \
    if (width > 1 && CKD_VARIES(axes)) {                                                                     \
        CKD_NO_UNROLL                                                                                        \
        for (int c = 0; c < channels; c += 128 / sizeof(type))                                               \
            request_in_cache((const type *)params.epilogue.extras[index].data + position.t##index + c);      \
    }
        CKD_EXTRAS(CKD_REQUEST)
    }

    // Before the products, so that the D tensors are on their way meanwhile.
    CKD_DEVICE void prepare(const tile_t &tile) const {
        locate(tile, [&](const epilogue::position_t &position) { request_extras(tile, position); });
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
    for (int i = 0; i < runs_per_thread && !CKD_VARIES(axes); i++)                                           \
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

    CKD_DEVICE void store(const tile_t &tile, const hopper::sums_t (&sums)[blocks]) {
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

    CKD_DEVICE void close() {
        const tile_t tile = tile_of(params, 0);
        CKD_UNROLL
        for (int block = 0; (epilogue::has_sums || epilogue::has_amax) && block < blocks; block++) {
            const int channel = first_channel(tile) + block * BLOCK_CHANNELS + thread % 8 * run;
            epilogue::merge_lanes(reductions[block], 8);
            epilogue::merge_lanes(reductions[block], 16);
            epilogue::publish(params.epilogue, reductions[block], partial_row() * 4 + thread / 32,
                              (i64_t)tile.group * params.channels + channel,
                              thread % 32 < 8 ? params.channels - channel : 0);
        }
    }
};
