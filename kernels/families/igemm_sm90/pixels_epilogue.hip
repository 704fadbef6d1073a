// The epilogue of pixels.hip, whose constants it uses. A thread's accumulators hold pairs of pixels, and
// memory wants runs of channels, so they pass through shared memory, 64 channels by `chunk` pixels at once.
#include "kernels/common/epilogue.hip"

constexpr int chunks = columns / chunk * m_tiles;
constexpr bool stages_acc = store_mode >= STORE_ACC;
constexpr int staged_row_bytes = stages_acc ? ACC_PITCH * 4 : PANEL_CHANNELS * sizeof(epilogue::result_t);

using epilogue::has_residual, epilogue::varying_bytes;

struct stage_t {
    const pixels_params_t &params;
    int warpgroup, thread;
    int next_buffer = 0;

    CKD_DEVICE int first_channel(const tile_t &tile) const {
        return tile.channel + (warpgroups_down > 1 ? warpgroup * m_tiles * PANEL_CHANNELS : 0);
    }

    CKD_DEVICE int first_pixel(const tile_t &tile) const {
        return tile.pixel + (warpgroups_across > 1 ? warpgroup * columns : 0);
    }

    // In the order of the channels.
    CKD_DEVICE int own_row(int half) const {
        return thread / 32 * 16 + (pairs_rows ? thread % 32 / 4 * 2 + half : half * 8 + thread % 32 / 4);
    }

    CKD_DEVICE void sync() const {
        hopper::named_barrier_sync(staging_barrier + warpgroup, WARPGROUP_THREADS);
    }

    CKD_DEVICE char *buffer_at(int index) const {
        return shared_memory() + (warpgroup * buffers + index) * chunk * staged_row_bytes;
    }

    CKD_DEVICE char *take_buffer() {
        next_buffer = (next_buffer + 1) % buffers;
        return buffer_at(next_buffer);
    }

    // Of each of the warpgroup's pixels; the result's is negative where the grid has no real pixel.
    CKD_DEVICE epilogue::position_t *positions() const {
        return (epilogue::position_t *)(shared_memory() + params.positions_offset) + warpgroup * columns;
    }

    CKD_DEVICE epilogue::position_t position_of(const tile_t &tile, int column) const {
        int image = first_pixel(tile) + column, at[3];
        bool real = true;
        CKD_UNROLL
        for (int axis = 2; axis >= 0; axis--) {
            at[axis] = divmod(image, params.walk.grid[axis]) * params.axes[axis].phase_count.value +
                       tile.phases[axis].residue;
            real &= at[axis] < params.axes[axis].result_length;
        }
        auto position =
            epilogue::locate(params.epilogue, tile.group, image, first_channel(tile), at[0], at[1], at[2]);
        position = epilogue::shifted(position, tile.split * params.slice_stride);
        if (!real || image >= params.images)
            position.result = -1;
        return position;
    }

    // Fills positions(), and shows `visit` the thread's own.
    template <typename Visit> CKD_DEVICE void locate(const tile_t &tile, Visit visit) const {
        sync();
        CKD_NO_UNROLL
        for (int column = thread; column < columns; column += WARPGROUP_THREADS)
            visit(positions()[column] = position_of(tile, column));
    }

    // Of the partial sums. The planner sees to it that a block keeps to the channels of its first tile.
    CKD_DEVICE int partial_row() const {
        int row = quotient(quotient(cluster_id(params.shares), params.channel_tiles), params.groups);
        row = params.shares == SHARES_ROWS ? 2 * row + rank_in_cluster() : row;
        return warpgroups_down > 1 ? row : 2 * row + warpgroup;
    }
};

#include "kernels/families/igemm_sm90/pixels_senders.hip"

// Finishes results of 8 or 16 bits in registers, and only transposes them in shared memory.
// A template, because it compiles only for such results.
template <typename Sender = sender_t, int run = result_run> struct results_storer_t {
    static constexpr bool reduces = epilogue::has_sums || epilogue::has_amax;

    Sender sender;
    // Of the thread's two rows in each M tile.
    epilogue::extras_t<1> per_channel[m_tiles][2]{};
    epilogue::reduction_t<1> reductions[m_tiles][2]{};
    epilogue::reduction_t<1> of_real_rows{}; // only its amax

    CKD_DEVICE results_storer_t(const stage_t &stage) : sender{stage} {}

    CKD_DEVICE int own_channel(const tile_t &tile, int m_tile, int half) const {
        return sender.first_channel(tile) + m_tile * PANEL_CHANNELS + sender.own_row(half);
    }

    CKD_DEVICE void open() const {
        sender.open();
    }

    CKD_DEVICE void prepare(const tile_t &tile) {
        const pixels_params_t &params = sender.params;
        CKD_UNROLL
        for (int i = 0; i < 2 * m_tiles; i++) {
            const int channel = smaller(own_channel(tile, i / 2, i % 2), params.channels - 1);
            [[maybe_unused]] const auto position =
                epilogue::locate(params.epilogue, tile.group, 0, channel, 0, 0, 0);
#define CKD_LOAD_PER_CHANNEL(index, type, width, axes)                                                       \
    if constexpr (!CKD_VARIES(axes))                                                                         \
        per_channel[i / 2][i % 2].t##index[0] =                                                              \
            ((const type *)params.epilogue.extras[index].data)[position.t##index];
            CKD_EXTRAS(CKD_LOAD_PER_CHANNEL)
        }
        sender.prepare(tile);
    }

    // One element of each D tensor. An integer is already widened.
    struct elements_t {
#define CKD_ELEMENT(index, type, width, axes) choose_t<is_integer<type>, int, type> t##index[1];
        CKD_EXTRAS(CKD_ELEMENT)
    };

    template <typename T> static CKD_DEVICE auto element_of(const pack_t<u32_t, 4> &words, int i) {
#if CKD_PTX
        if constexpr (same_type<T, i8_t>)
            return ptx::signed_byte(words[i / 4], i % 4);
        else
#endif
            return bit_cast<pack_t<T, 16 / sizeof(T)>>(words)[i];
    }

    // The accumulator behind the i-th result of a stmatrix. Bytes go in pairs from the thread's two rows.
    static CKD_DEVICE constexpr int acc_for(int i) {
        return run == 8 ? i : (i & ~3) | i % 2 * 2 | i / 2 % 2;
    }

    // How many of the thread's own, of 32 columns. They are the lowest two of each byte.
    static CKD_DEVICE int own_columns(u32_t real) {
        return ((real & 0x01010101) + (real >> 1 & 0x01010101)) * 0x01010101 >> 24;
    }

    // One stmatrix: `run` accumulators a thread. `real` has a bit for each column from the thread's first.
    // Pivots come from a tile's first: the planner sees to it that a thread has a real column there, or none.
    CKD_DEVICE void stage_results(char *staged, u32_t real, int m_tile, const hopper::acc_t *acc,
                                  bool is_first) {
        const pixels_params_t &params = sender.params;
        [[maybe_unused]] pack_t<u32_t, 4> residuals;
        if constexpr (has_residual)
            ptx::ldmatrix<true>(residuals.elements, staged);
        const auto extras_for = [&]([[maybe_unused]] int i) {
            elements_t extras;
#define CKD_TAKE(index, type, width, axes)                                                                   \
    if constexpr (CKD_VARIES(axes))                                                                          \
        extras.t##index[0] = element_of<type>(residuals, i);                                                 \
    else                                                                                                     \
        extras.t##index[0] = per_channel[m_tile][acc_for(i) / 2 % 2].t##index[0];
            CKD_EXTRAS(CKD_TAKE)
            return extras;
        };
        const auto results = epilogue::results_of<run>([&](int i, auto &divider) {
            return epilogue::apply(params.epilogue, acc[acc_for(i)], extras_for(i), 0, divider);
        });
        hopper::stmatrix_trans(ptx::shared_address(staged), bit_cast<pack_t<u32_t, 4>>(results).elements);
        const auto for_each_real_term = [&](auto use) {
            CKD_UNROLL
            for (int i = 0; reduces && i < run; i++) {
                const int which = acc_for(i), half = which / 2 % 2;
                const float term =
                    (float)epilogue::reduced_value(params.epilogue, acc[which], extras_for(i), 0, results[i]);
                if (real >> (which / 4 * 8 + which % 2) & 1)
                    use(reductions[m_tile][half], term);
            }
        };
        if (is_first)
            for_each_real_term(
                [](auto &reduction, float term) { epilogue::offer_pivot(reduction, 0, term); });
        for_each_real_term([](auto &reduction, float term) { epilogue::accumulate(reduction, 0, term); });
    }

    CKD_DEVICE void store(const tile_t &tile, const hopper::accumulators_t (&acc)[m_tiles]) {
        const int lane = (u32_t)sender.thread % 32, warp = (u32_t)sender.thread / 32;
        const int own =
            run == 8 ? swizzled(lane / 16 * 8 + lane % 8, warp * 2 + lane / 8 % 2) : swizzled(lane, warp);
        sender.begin(tile);
        CKD_UNROLL
        for (int index = 0; index < chunks; index++) {
            const int column = index / m_tiles * chunk, m_tile = index % m_tiles;
            if (!has_residual &&
                m_tile * PANEL_CHANNELS >= sender.params.channels - sender.first_channel(tile))
                continue;
            char *buffer = sender.buffer_for(tile, index);
            u32_t real = 0;
            CKD_UNROLL
            for (int pixel = 0; pixel < chunk; pixel += 2 * run) {
                if (reduces && pixel % 32 == 0)
                    real = sender.real_columns(tile, column + pixel) >> lane % 4 * 2;
                stage_results(buffer + own + pixel * staged_row_bytes, real >> pixel % 32, m_tile,
                              acc[m_tile] + (column + pixel) / 2, column + pixel == 0);
                if ((pixel + 2 * run) % 32 == 0) {
                    epilogue::count_terms(reductions[m_tile][0], own_columns(real));
                    epilogue::count_terms(reductions[m_tile][1], own_columns(real));
                }
            }
            sender.send(buffer, tile, index);
        }
        CKD_UNROLL
        for (int i = 0; epilogue::has_amax && i < 2 * m_tiles; i++) {
            u32_t &bits = reductions[i / 2][i % 2].amax_bits;
            if (own_channel(tile, i / 2, i % 2) < sender.params.channels)
                of_real_rows.amax_bits = larger(of_real_rows.amax_bits, bits);
            bits = 0;
        }
    }

    CKD_DEVICE void close() {
        const pixels_params_t &params = sender.params;
        const tile_t tile = tile_of(params, 0);
        CKD_UNROLL
        for (int i = 0; epilogue::has_sums && i < 2 * m_tiles; i++) {
            auto &reduction = reductions[i / 2][i % 2];
            const int channel = own_channel(tile, i / 2, i % 2);
            epilogue::merge_lanes(reduction, 1);
            epilogue::merge_lanes(reduction, 2);
            epilogue::publish_sums(params.epilogue, reduction, sender.partial_row(),
                                   (i64_t)tile.group * params.channels + channel,
                                   sender.thread % 4 == 0 ? params.channels - channel : 0);
        }
        CKD_UNROLL
        for (int mask = 1; epilogue::has_amax && mask < 32; mask *= 2)
            of_real_rows.amax_bits =
                larger(of_real_rows.amax_bits, shuffle_xor(of_real_rows.amax_bits, mask));
        if (lane_id() == 0)
            epilogue::publish_amax(params.epilogue, of_real_rows);
        sender.close();
    }
};

// Transposes the accumulators themselves, and can then do whatever the epilogue asks, in any layout.
// A template, so that it is compiled only where it is used.
template <int run = 8> struct acc_storer_t : stage_t {
    static constexpr int runs_per_thread = chunk * PANEL_CHANNELS / run / WARPGROUP_THREADS;

    // A chunk's share of the D tensors. Where registers allow, those that vary from pixel to pixel are loaded
    // while the chunk before leaves.
    using chunk_extras_t = pack_t<epilogue::extras_t<run>, runs_per_thread>;
    static constexpr bool loads_ahead = store_mode == STORE_ACC && whole_runs && !epilogue::has_sums &&
                                        varying_bytes > 0 &&
                                        varying_bytes <= (m_tiles * columns <= 192 ? 4 : 2);

    epilogue::reduction_t<run> reductions[m_tiles]{};

    CKD_DEVICE void open() const {}

    CKD_DEVICE void request_extras(const tile_t &tile, const epilogue::position_t &position) const {
        [[maybe_unused]] const int channels =
            position.result < 0 ? 0
                                : smaller(params.channels - first_channel(tile), m_tiles * PANEL_CHANNELS);
#define CKD_REQUEST(index, type, width, axes)                                                                \
    if (width > 1 && CKD_VARIES(axes)) {                                                                     \
        CKD_NO_UNROLL                                                                                        \
        for (int c = 0; c < channels; c += 128 / sizeof(type))                                               \
            prefetch_l2((const type *)params.epilogue.extras[index].data + position.t##index + c);           \
    }
        CKD_EXTRAS(CKD_REQUEST)
    }

    // Before the products, so that the D tensors are on their way meanwhile.
    CKD_DEVICE void prepare(const tile_t &tile) const {
        locate(tile, [&](const epilogue::position_t &position) { request_extras(tile, position); });
    }

    // The halves of each run lie 36 words apart, so that neither writing nor reading meets a bank conflict.
    CKD_DEVICE void stage_acc(char *buffer, const hopper::acc_t *acc) const {
        const int row = own_row(0);
        auto *own =
            (hopper::acc_t *)buffer + thread % 4 * 2 * ACC_PITCH + (row & 4) * 9 + row / 8 * 4 + row % 4;
        CKD_UNROLL
        for (int i = 0; i < chunk / 2; i++)
            own[(i / 4 * 8 + i % 2) * ACC_PITCH + i / 2 % 2 * 4] = acc[i];
    }

    // A thread's run `i` of a chunk. It has `count` channels, which may be none.
    struct place_t {
        int pixel, piece, count;
        epilogue::position_t position;
    };

    CKD_DEVICE place_t place_of(int i, int column, int m_tile, int channels_left) const {
        constexpr bool lanes_are_pixels = store_mode == STORE_ACC_CHANNELS_FIRST;
        const int index = i * WARPGROUP_THREADS + thread;
        const int pixel = lanes_are_pixels ? index % chunk : index / 8,
                  piece = lanes_are_pixels ? index / chunk : index % 8;
        const int channel = m_tile * PANEL_CHANNELS + piece * run;
        const epilogue::position_t position = positions()[column + pixel];
        return {pixel, piece, position.result < 0 ? 0 : channels_left - channel,
                epilogue::moved(params.epilogue, position, epilogue::axis_c, channel)};
    }

    CKD_DEVICE chunk_extras_t load_extras(int column, int m_tile, int channels_left) const {
        chunk_extras_t extras;
        CKD_UNROLL
        for (int i = 0; i < runs_per_thread; i++) {
            const place_t place = place_of(i, column, m_tile, channels_left);
            if (place.count > 0)
                extras[i] =
                    epilogue::load<run>(params.epilogue, place.position, whole_runs ? run : place.count);
        }
        return extras;
    }

    // A thread's runs all have the same channels, so one load serves them.
    CKD_DEVICE void load_per_channel(chunk_extras_t &extras, const tile_t &tile, int m_tile) const {
        const int channel =
            smaller(first_channel(tile) + m_tile * PANEL_CHANNELS + thread % 8 * run, params.channels - run);
        [[maybe_unused]] const auto loaded = epilogue::load<run>(
            params.epilogue, epilogue::locate(params.epilogue, tile.group, 0, channel, 0, 0, 0));
#define CKD_TAKE_PER_CHANNEL(index, type, width, axes)                                                       \
    for (int i = 0; i < runs_per_thread && !CKD_VARIES(axes); i++)                                           \
        extras[i].t##index = loaded.t##index;
        CKD_EXTRAS(CKD_TAKE_PER_CHANNEL)
    }

    CKD_DEVICE void send_acc(const char *buffer, const chunk_extras_t &extras, int column, int m_tile,
                             int channels_left) {
        place_t places[runs_per_thread];
        CKD_UNROLL
        for (int i = 0; i < runs_per_thread; i++)
            places[i] = place_of(i, column, m_tile, channels_left);
        sync();
        CKD_UNROLL
        for (int i = 0; i < runs_per_thread; i++) {
            using half_t = pack_t<hopper::acc_t, run / 2>;
            const place_t &place = places[i];
            const half_t *halves = (const half_t *)buffer + place.pixel * (ACC_PITCH / 4) + place.piece;
            const auto values =
                bit_cast<pack_t<hopper::acc_t, run>>(pack_t<half_t, 2>{{halves[0], halves[9]}});
            const int count = whole_runs ? run : place.count;
            if (place.count > 0)
                epilogue::store(
                    params.epilogue, place.position,
                    epilogue::evaluate(params.epilogue, values, extras[i], reductions[m_tile], count), count);
        }
    }

    CKD_DEVICE void store(const tile_t &tile, const hopper::accumulators_t (&acc)[m_tiles]) {
        const int channels_left = params.channels - first_channel(tile);
        sync(); // for the positions
        chunk_extras_t extras[2];
        if constexpr (loads_ahead)
            extras[0] = load_extras(0, 0, channels_left);
        CKD_UNROLL
        for (int turn = 0; turn < chunks; turn++) {
            const int column = turn / m_tiles * chunk, m_tile = turn % m_tiles, next = turn + 1;
            if (loads_ahead && next < chunks)
                extras[next % 2] = load_extras(next / m_tiles * chunk, next % m_tiles, channels_left);
            if (m_tile * PANEL_CHANNELS >= channels_left)
                continue;
            char *buffer = take_buffer();
            stage_acc(buffer, acc[m_tile] + column / 2);
            if constexpr (loads_ahead)
                load_per_channel(extras[turn % 2], tile, m_tile);
            else
                extras[turn % 2] = load_extras(column, m_tile, channels_left);
            send_acc(buffer, extras[turn % 2], column, m_tile, channels_left);
        }
    }

    CKD_DEVICE void close() {
        const tile_t tile = tile_of(params, 0);
        CKD_UNROLL
        for (int m_tile = 0; (epilogue::has_sums || epilogue::has_amax) && m_tile < m_tiles; m_tile++) {
            const int channel = first_channel(tile) + m_tile * PANEL_CHANNELS + thread % 8 * run;
            epilogue::merge_lanes(reductions[m_tile], 8);
            epilogue::merge_lanes(reductions[m_tile], 16);
            epilogue::publish(params.epilogue, reductions[m_tile], partial_row() * 4 + thread / 32,
                              (i64_t)tile.group * params.channels + channel,
                              thread % 32 < 8 ? params.channels - channel : 0);
        }
    }
};

using storer_t = choose_t<stages_acc, acc_storer_t<>, results_storer_t<>>;
