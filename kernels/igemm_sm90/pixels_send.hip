// Two ways for finished results to leave their staging buffers, and for a residual to arrive in them: one D
// tensor that differs from pixel to pixel. Each is used as
//     open; for each tile: prepare, begin, and for each chunk: buffer_for, then send; close
#include "kernels/igemm_sm90/pixels_store.hip"

constexpr bool has_residual = varying_bytes > 0;
constexpr int result_run = 16 / sizeof(epilogue::result_t), row_runs = BLOCK_CHANNELS / result_run;

// Where a pixel's run lies in a buffer. For 16 bits, this is the copy engine's swizzle.
CKD_DEVICE int swizzled(int pixel, int piece) {
    return pixel * staged_row_bytes + (piece ^ pixel * row_runs / 8 % row_runs) * 16;
}

// By the copy engine, where the tile's pixels are rows of a matrix. The warpgroup's first thread drives it.
struct bulk_sender_t : stage_t {
    u32_t parities = 0; // a bit for each buffer

    CKD_DEVICE u32_t barrier_of(int buffer) const {
        return ptx::shared_address(shared_memory()) + params.barriers_offset + BUFFER_BARRIERS_OFFSET +
               (team * MAX_BUFFERS + buffer) * 8;
    }

    CKD_DEVICE int channel_of(const tile_t &tile, int index) const {
        return first_channel(tile) + index % blocks * BLOCK_CHANNELS;
    }

    CKD_DEVICE int pixel_of(const tile_t &tile, int index) const {
        return first_pixel(tile) + index / blocks * chunk;
    }

    // A bit for each of 32 columns that is a real pixel.
    CKD_DEVICE u32_t real_columns(const tile_t &tile, int first) const {
        const int count = params.pixels - first_pixel(tile) - first;
        return count >= 32 ? ~0u : (1u << larger(count, 0)) - 1;
    }

    CKD_DEVICE void fetch_residual(const tile_t &tile, int index) const {
        const u32_t barrier = barrier_of(index % buffers);
        hopper::load_box({ptx::shared_address(buffer_at(index % buffers)), barrier, false}, params.residual,
                         channel_of(tile, index), tile.group, pixel_of(tile, index));
        hopper::barrier_expect(barrier, chunk * staged_row_bytes);
    }

    CKD_DEVICE void open() const {
        if constexpr (has_residual) {
            if (thread == 0) {
                CKD_UNROLL
                for (int buffer = 0; buffer < buffers; buffer++)
                    hopper::barrier_init(barrier_of(buffer), 1);
                hopper::publish_to_copy_engine();
            }
            meet();
        }
    }

    CKD_DEVICE void prepare(const tile_t &tile) const {
        if (has_residual && thread == 0) {
            hopper::wait_until_boxes_are_read<0>();
            CKD_UNROLL
            for (int index = 0; index < buffers && index < chunks; index++)
                fetch_residual(tile, index);
        }
    }

    CKD_DEVICE void begin() const {}

    CKD_DEVICE char *buffer_for(int index) {
        if constexpr (!has_residual)
            return take_buffer();
        hopper::barrier_wait(barrier_of(index % buffers), parities >> index % buffers & 1);
        parities ^= 1 << index % buffers;
        return buffer_at(index % buffers);
    }

    // One barrier a chunk: before it, the buffer for the next chunk is seen to be free.
    CKD_DEVICE void send(char *buffer, const tile_t &tile, int index) const {
        hopper::publish_to_copy_engine();
        if (!has_residual && thread == 0)
            hopper::wait_until_boxes_are_read<buffers - 2>();
        meet();
        if (thread == 0) {
            hopper::store_box(params.result, ptx::shared_address(buffer), channel_of(tile, index), tile.group,
                              pixel_of(tile, index));
            if (has_residual && index > 0 && index - 1 + buffers < chunks) {
                hopper::wait_until_boxes_are_read<1>();
                fetch_residual(tile, index - 1 + buffers);
            }
        }
    }

    CKD_DEVICE void close() const {
        if (thread == 0)
            hopper::wait_until_boxes_are_read<0>();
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
        const int channel = index % blocks * BLOCK_CHANNELS + piece * run;
        const epilogue::position_t position =
            positions()[index / blocks * chunk + pass * pass_pixels + pixel];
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
            meet();
            CKD_UNROLL
            for (int index = 0; index < buffers; index++)
                fetch_residual(tile, index);
        }
    }

    CKD_DEVICE void begin() const {
        if constexpr (has_residual)
            ptx::cp_async_wait<buffers - 1>();
        if constexpr (has_residual || epilogue::has_sums || epilogue::has_amax)
            meet(); // for that, or for the positions
    }

    CKD_DEVICE char *buffer_for(int index) {
        return has_residual ? buffer_at(index % buffers) : take_buffer();
    }

    // stmatrix moves 16 bits at a time, so each byte was staged beside the one eight channels on.
    static CKD_DEVICE pack_t<epilogue::result_t, run> in_channel_order(pack_t<u32_t, 4> words) {
        if constexpr (run == 16)
            words = {{hopper::pick_bytes(words[0], words[1], 0x6420),
                      hopper::pick_bytes(words[2], words[3], 0x6420),
                      hopper::pick_bytes(words[0], words[1], 0x7531),
                      hopper::pick_bytes(words[2], words[3], 0x7531)}};
        return bit_cast<pack_t<epilogue::result_t, run>>(words);
    }

    CKD_DEVICE void send(char *buffer, const tile_t &tile, int index) const {
        if constexpr (has_residual)
            ptx::cp_async_wait<buffers - 2>(); // the next chunk's
        meet();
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
        if constexpr (has_residual)
            fetch_residual(tile, index + buffers);
    }

    CKD_DEVICE void close() const {}
};
