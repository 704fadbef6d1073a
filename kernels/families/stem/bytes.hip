// Thin to wide in i8, on mma.sync. Each thin pixel is widened to a word on its way into shared memory,
// whatever its layout, so that eight of a row are one product's depth. A product's rows are wide channels and
// its columns eight wide pixels. The filter stays in registers.
#include "kernels/common/epilogue.hip"
#include "kernels/families/stem/shape.hip"

constexpr int wave_rows = CKD_WAVE_ROWS;           // of the tile, which has them for each wave
constexpr int tile_columns = CKD_TILE_COLUMNS;     // wide pixels
constexpr int block_channels = CKD_BLOCK_CHANNELS; // wide ones
static_assert(tile_columns % 8 == 0 && block_channels % 32 == 0, "whole products");
static_assert(thin_channels <= 4 && taps.d == 1 && taps.w <= 8, "a filter row is at most eight words");

// A short filter has two rows in a step. It is zero where it has no tap, so any pixel may meet it there.
constexpr int row_pixels = taps.w <= 4 ? 4 : 8, step_rows = 8 / row_pixels,
              steps = divide_up(taps.h, step_rows);
constexpr int fragments = block_channels / 16, lane_channels = 2 * fragments;

// A thread loads one column of the window, a pixel in each pass.
constexpr int window_columns = divide_up((tile_columns - 1) * stride.w + row_pixels, 2) * 2;
constexpr int pass_rows = threads / window_columns;
constexpr int passes = divide_up((waves * wave_rows - 1) * stride.h + steps * step_rows, pass_rows);

struct shared_t {
    pack_t<u32_t, 4> filter[steps][fragments][wave_size];
    u32_t windows[stages][passes * pass_rows * window_columns];
};
static_assert(sizeof(shared_t) <= shared_bytes, "bytes.c lays it out the same way");

struct pixel_t {
    u32_t channels[thin_channels]; // a register each, so that nothing waits for the loads

    CKD_DEVICE u32_t word() const {
        u32_t word = 0;
        CKD_UNROLL
        for (int c = 0; c < thin_channels; c++)
            word += channels[c] << 8 * c;
        return word;
    }
};

// Lane 4g + t gets the channels from g * lane_channels on, and the pixels 2t and 2t + 1 of each step.
CKD_DEVICE void load_filter(const stem_params_t &params, shared_t &shared) {
    for_each_item<block_channels * steps * 8, 16>([&](u32_t item) {
        const u32_t pixel = item % 8, step = item / 8 % steps, line = item / 8 / steps;
        const u32_t row = step * step_rows + pixel / row_pixels, column = pixel % row_pixels;
        const int channel = block_id(1) * block_channels + line;
        const u8_t *from = (const u8_t *)params.filter + (i64_t)channel * filter_strides.wide +
                           filter_offset(row, column * thin_channels);
        pixel_t tap{};
        CKD_UNROLL
        for (int c = 0; c < thin_channels; c++)
            if (row < taps.h && column < taps.w && channel < wide_channels)
                tap.channels[c] = from[c * filter_strides.thin];
        shared.filter[step][line % lane_channels / 2][line / lane_channels * 4 + pixel / 2]
                     [pixel % 2 * 2 + line % 2] = tap.word();
    });
}

// A thread's share of a window. Padding is loaded from the image's first pixel, which takes no branch.
struct share_t {
    pixel_t pixels[passes];
    u32_t first_row;
    bool has_column;

    CKD_DEVICE bool exists(const stem_params_t &params, int pass) const {
        return has_column & (first_row + pass * pass_rows < (u32_t)params.thin_lengths[along_h]);
    }

    CKD_DEVICE void load(const stem_params_t &params, const tile_t &tile) {
        const u32_t thread = thread_id(), plane = tile.plane * stride.d - params.pads[along_d];
        const u32_t column =
            tile.across * tile_columns * stride.w - params.pads[along_w] + thread % window_columns;
        first_row = tile.down * waves * wave_rows * stride.h - params.pads[along_h] + thread / window_columns;
        has_column = is_inside(params.thin_lengths, plane, 0, column);
        const u8_t *image = (const u8_t *)image_of(params.thin, 0, tile.image).data;
        CKD_UNROLL
        for (int pass = 0; pass < passes; pass++) {
            const u32_t offset = offset_of(params.thin, plane, first_row + pass * pass_rows, column);
            const u8_t *pixel = image + (exists(params, pass) ? offset : 0);
            CKD_UNROLL
            for (int c = 0; c < thin_channels; c++, pixel += params.thin.strides[stride_c])
                pixels[pass].channels[c] = *pixel;
        }
    }

    CKD_DEVICE void store(const stem_params_t &params, u32_t *window) const {
        CKD_UNROLL
        for (int pass = 0; pass < passes; pass++)
            if (thread_id() < pass_rows * window_columns)
                window[pass * pass_rows * window_columns + thread_id()] =
                    exists(params, pass) ? pixels[pass].word() : 0;
    }
};

// What a wave keeps for all its tiles.
struct expander_t {
    const stem_params_t &params;
    int channel, count; // the lane's first, and how many there are from it on
    pack_t<u32_t, 4> filter[steps][fragments];
    epilogue::extras_t<lane_channels> extras;

    CKD_DEVICE expander_t(const stem_params_t &given, const shared_t &shared)
        : params(given), channel(block_id(1) * block_channels + lane_id() / 4 * lane_channels),
          count(wide_channels % block_channels == 0 ? lane_channels : wide_channels - channel),
          extras(epilogue::load<lane_channels>(
              given.epilogue, epilogue::locate(given.epilogue, 0, 0, channel, 0, 0, 0), count)) {
        CKD_UNROLL
        for (int i = 0; i < steps * fragments; i++)
            filter[i / fragments][i % fragments] = shared.filter[i / fragments][i % fragments][lane_id()];
    }

    // `own` is the lane's first word of the window.
    CKD_DEVICE void multiply(const u32_t *own, int (&acc)[fragments][4]) const {
        CKD_UNROLL
        for (int step = 0; step < steps; step++) {
            const u32_t *at = own + step * step_rows * window_columns;
            const auto pixels =
                stride.w % 2 == 0 ? *(const pack_t<u32_t, 2> *)at : pack_t<u32_t, 2>{{at[0], at[1]}};
            CKD_UNROLL
            for (int i = 0; i < fragments; i++)
                ptx::mma_i8(acc[i], filter[step][i].elements, pixels.elements);
        }
    }

    CKD_DEVICE void expand(const tile_t &tile, const u32_t *window) const {
        using namespace epilogue;
        const u32_t pair = lane_id() % 4 * 2;
        const int row = (tile.down * waves + wave_id()) * wave_rows,
                  column = tile.across * tile_columns + pair;
        const u32_t *own = window + (wave_id() * wave_rows * stride.h + pair / row_pixels) * window_columns +
                           lane_id() / 4 * stride.w + pair % row_pixels;
        const position_t corner = locate(params.epilogue, 0, tile.image, channel, tile.plane, row, column);
        CKD_UNROLL
        for (int turn = 0; turn < wave_rows * tile_columns / 8; turn++) {
            const int down = turn % wave_rows, across = turn / wave_rows * 8;
            int acc[fragments][4] = {};
            multiply(own + down * stride.h * window_columns + across * stride.w, acc);
            CKD_UNROLL
            for (int pixel = 0; pixel < 2; pixel++) {
                pack_t<int, lane_channels> run;
                CKD_UNROLL
                for (int i = 0; i < lane_channels; i++)
                    run[i] = acc[i / 2][i % 2 * 2 + pixel];
                reduction_t<lane_channels> unused{};
                const auto results = evaluate(params.epilogue, run, extras, unused);
                if (is_inside(params.wide_lengths, 0, row + down, column + across + pixel))
                    store(params.epilogue,
                          moved(params.epilogue, moved(params.epilogue, corner, axis_h, down), axis_w,
                                across + pixel),
                          results, count);
            }
        }
    }
};

CKD_KERNEL(threads, resident_blocks) stem_bytes(CKD_PARAMS(stem_params_t) params) {
    shared_t &shared = *(shared_t *)shared_memory_in_register();
    pdl_wait();
    pdl_launch_dependents();
    share_t share;
    tile_t next = tile_at(params, block_id());
    share.load(params, next);
    load_filter(params, shared);
    block_barrier();
    const expander_t expander(params, shared);
    CKD_NO_UNROLL
    for (int index = block_id(), stage = 0; index < params.tile_count; stage ^= 1) {
        const tile_t tile = next;
        share.store(params, shared.windows[stage]);
        index += grid_size();
        next = tile_at(params, smaller(index, params.tile_count - 1));
        share.load(params, next);
        block_barrier();
        expander.expand(tile, shared.windows[stage]);
    }
}
