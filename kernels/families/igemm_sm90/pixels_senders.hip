// Two ways for finished results to leave their staging buffers, and for a residual to arrive in them: one D
// tensor that differs from pixel to pixel. Each is used as
//     open; for each tile: prepare, begin, and for each chunk: buffer_for, then send; close
// It is part of pixels_epilogue.hip, whose constants and stage_t it uses.

constexpr int result_run = 16 / sizeof(epilogue::result_t), row_runs = PANEL_CHANNELS / result_run;

// Where a pixel's run lies in a buffer. This is TMA's swizzle.
CKD_DEVICE int swizzled(int pixel, int piece) {
    return pixel * staged_row_bytes + (piece ^ pixel * row_runs / 8 % row_runs) * 16;
}

// By TMA, where the tile's pixels are rows of a matrix. The warpgroup's first thread drives it.
struct tma_sender_t : stage_t {
    // With room for two tiles, a residual has a whole turn in which to arrive.
    static constexpr bool fetches_ahead = has_residual && buffers == 2 * chunks;
    static constexpr int turns_apart = takes_turns ? 2 : 1;

    u32_t parities = 0; // a bit for each buffer

    CKD_DEVICE int buffer_of(const tile_t &tile, int index) const {
        return fetches_ahead ? (u32_t)tile.turn / turns_apart % 2 * chunks + index : index % buffers;
    }

    CKD_DEVICE u32_t barrier_of(int buffer) const {
        return ptx::shared_address(shared_memory()) + params.barriers_offset + BUFFER_BARRIERS_OFFSET +
               (warpgroup * MAX_BUFFERS + buffer) * 8;
    }

    CKD_DEVICE int channel_of(const tile_t &tile, int index) const {
        return first_channel(tile) + index % m_tiles * PANEL_CHANNELS;
    }

    CKD_DEVICE int pixel_of(const tile_t &tile, int index) const {
        return first_pixel(tile) + index / m_tiles * chunk;
    }

    // A bit for each of 32 columns that is a real pixel.
    CKD_DEVICE u32_t real_columns(const tile_t &tile, int first) const {
        const int count = params.pixels - first_pixel(tile) - first;
        return count >= 32 ? ~0u : (1u << larger(count, 0)) - 1;
    }

    CKD_DEVICE void fetch_residual(const tile_t &tile, int index) const {
        const u32_t barrier = barrier_of(buffer_of(tile, index));
        hopper::tma_load({ptx::shared_address(buffer_at(buffer_of(tile, index))), barrier, false},
                         params.residual, channel_of(tile, index), tile.group, pixel_of(tile, index));
        hopper::mbarrier_expect(barrier, chunk * staged_row_bytes);
    }

    CKD_DEVICE void open() const {
        if constexpr (has_residual) {
            if (thread == 0) {
                CKD_UNROLL
                for (int buffer = 0; buffer < buffers; buffer++)
                    hopper::mbarrier_init(barrier_of(buffer), 1);
                hopper::fence_async_proxy();
            }
            sync();
        }
    }

    CKD_DEVICE void fill_buffers(const tile_t &tile) const {
        hopper::tma_store_wait<0>();
        CKD_UNROLL
        for (int index = 0; index < buffers && index < chunks; index++)
            fetch_residual(tile, index);
    }

    CKD_DEVICE void prepare(const tile_t &tile) const {
        if (has_residual && thread == 0 && (!fetches_ahead || tile.turn < turns_apart))
            fill_buffers(tile);
    }

    CKD_DEVICE void begin(const tile_t &tile) const {
        if (fetches_ahead && thread == 0 && has_tile(params, tile.turn + turns_apart))
            fill_buffers(tile_of(params, tile.turn + turns_apart));
    }

    CKD_DEVICE char *buffer_for(const tile_t &tile, int index) {
        if constexpr (!has_residual)
            return take_buffer();
        const int buffer = buffer_of(tile, index);
        hopper::mbarrier_wait(barrier_of(buffer), parities >> buffer & 1);
        parities ^= 1 << buffer;
        return buffer_at(buffer);
    }

    // One barrier a chunk: before it, the buffer for the next chunk is seen to be free.
    CKD_DEVICE void send(char *buffer, const tile_t &tile, int index) const {
        hopper::fence_async_proxy();
        if (!has_residual && thread == 0)
            hopper::tma_store_wait<buffers - 2>();
        sync();
        if (thread == 0) {
            hopper::tma_store(params.result, ptx::shared_address(buffer), channel_of(tile, index), tile.group,
                              pixel_of(tile, index));
            if (has_residual && index > 0 && index - 1 + buffers < chunks) {
                hopper::tma_store_wait<1>();
                fetch_residual(tile, index - 1 + buffers);
            }
        }
    }

    CKD_DEVICE void close() const {
        if (thread == 0)
            hopper::tma_store_wait<0>();
    }
};

// By the threads, each pixel to its own position. A template, so that it is compiled only where it is used.
template <int run = result_run> struct run_sender_t : stage_t {
    static constexpr int pass_pixels = WARPGROUP_THREADS / row_runs, passes = chunk / pass_pixels;

    // One of the thread's runs of a chunk.
    struct place_t {
        char *staged;
        epilogue::position_t position;
        bool exists;
    };

    CKD_DEVICE place_t place_of(char *buffer, const tile_t &tile, int index, int pass) const {
        const int pixel = (u32_t)thread / row_runs, piece = (u32_t)thread % row_runs;
        const int channel = index % m_tiles * PANEL_CHANNELS + piece * run;
        const epilogue::position_t position =
            positions()[index / m_tiles * chunk + pass * pass_pixels + pixel];
        return {buffer + swizzled(pixel, piece) + pass * pass_pixels * staged_row_bytes,
                epilogue::moved(params.epilogue, position, epilogue::axis_c, channel),
                position.result >= 0 && channel < params.channels - first_channel(tile)};
    }

    CKD_DEVICE u32_t real_columns(const tile_t &, int first) const {
        return hopper::ballot(positions()[first + lane_id()].result >= 0);
    }

    // A thread overwrites only the runs that it has just sent, so this needs no barrier before it.
    CKD_DEVICE void fetch_residual(const tile_t &tile, int index) const {
        CKD_UNROLL
        for (int pass = 0; pass < passes && index < chunks; pass++) {
            [[maybe_unused]] const place_t place = place_of(buffer_at(index % buffers), tile, index, pass);
#define CKD_FETCH(index, type, width, axes)                                                                  \
    if (CKD_VARIES(axes) && place.exists)                                                                    \
        ptx::cp_async<16, false>(                                                                            \
            place.staged, (const type *)params.epilogue.extras[index].data + place.position.t##index, true);
            CKD_EXTRAS(CKD_FETCH)
        }
        ptx::cp_async_commit();
    }

    CKD_DEVICE void open() const {}

    CKD_DEVICE void prepare(const tile_t &tile) const {
        locate(tile, [](const epilogue::position_t &) {});
        if constexpr (has_residual) {
            sync();
            CKD_UNROLL
            for (int index = 0; index < buffers; index++)
                fetch_residual(tile, index);
        }
    }

    CKD_DEVICE void begin(const tile_t &) const {
        if constexpr (has_residual)
            ptx::cp_async_wait<buffers - 1>();
        if constexpr (has_residual || epilogue::has_sums || epilogue::has_amax)
            sync(); // for that, or for the positions
    }

    CKD_DEVICE char *buffer_for(const tile_t &, int index) {
        return has_residual ? buffer_at(index % buffers) : take_buffer();
    }

    // stmatrix moves 16 bits at a time, so each byte was staged beside that of the row eight on.
    static CKD_DEVICE pack_t<epilogue::result_t, run> in_channel_order(pack_t<u32_t, 4> words) {
        if constexpr (run == 16 && !pairs_rows)
            words = {{pick_bytes<0x6420>(words[0], words[1]), pick_bytes<0x6420>(words[2], words[3]),
                      pick_bytes<0x7531>(words[0], words[1]), pick_bytes<0x7531>(words[2], words[3])}};
        return bit_cast<pack_t<epilogue::result_t, run>>(words);
    }

    // Where runs are not aligned, a warp stores one pixel at a time, so that its lanes write side by side.
    CKD_DEVICE void send_unaligned(const char *buffer, const tile_t &tile, int index) const {
        using word_t = choose_t<CKD_RESULT_WIDTH == 1, u16_t, u32_t>;
        constexpr int width = sizeof(word_t) / 2, words = 2 / width, batch = 8;
        const int first = index % m_tiles * PANEL_CHANNELS,
                  left = params.channels - first_channel(tile) - first;
        const int own = lane_id() * width;
        u16_t *const result = (u16_t *)params.epilogue.result.data + first + own;
        CKD_NO_UNROLL
        for (int pixel = thread / 32 * batch; pixel < chunk; pixel += 4 * batch) {
            i64_t offsets[batch];
            word_t staged[batch][words];
            CKD_UNROLL
            for (int i = 0; i < batch; i++) {
                offsets[i] = positions()[index / m_tiles * chunk + pixel + i].result;
                CKD_UNROLL
                for (int word = 0; word < words; word++)
                    staged[i][word] = *(const word_t *)(buffer + pixel * staged_row_bytes +
                                                        swizzled(i, own / 8 + 4 * word) + own % 8 * 2);
            }
            CKD_UNROLL
            for (int i = 0; i < batch * words; i++)
                if (offsets[i / words] >= 0 && own + i % words * 32 < left)
                    *(word_t *)(result + offsets[i / words] + i % words * 32) = staged[i / words][i % words];
        }
    }

    CKD_DEVICE void send_runs(char *buffer, const tile_t &tile, int index) const {
        // All reads come first, since none can pass a store.
        place_t places[passes];
        pack_t<u32_t, 4> words[passes];
        CKD_UNROLL
        for (int pass = 0; pass < passes; pass++) {
            places[pass] = place_of(buffer, tile, index, pass);
            words[pass] = *(const pack_t<u32_t, 4> *)places[pass].staged;
        }
        CKD_UNROLL
        for (int pass = 0; pass < passes; pass++)
            if (places[pass].exists)
                epilogue::store(params.epilogue, places[pass].position, in_channel_order(words[pass]));
    }

    CKD_DEVICE void send(char *buffer, const tile_t &tile, int index) const {
        if constexpr (has_residual)
            ptx::cp_async_wait<buffers - 2>(); // the next chunk's
        sync();
        if constexpr (run == 8 && (!whole_runs || CKD_RESULT_WIDTH < run))
            send_unaligned(buffer, tile, index);
        else
            send_runs(buffer, tile, index);
        if constexpr (has_residual)
            fetch_residual(tile, index + buffers);
    }

    CKD_DEVICE void close() const {}
};

using sender_t = choose_t<store_mode == STORE_TMA, tma_sender_t, run_sender_t<>>;
