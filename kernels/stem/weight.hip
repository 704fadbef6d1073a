// The filter's gradient. A product's rows are wide channels, its columns the filter's elements, and its depth
// pixels. Each block keeps its sums in registers over all of its tiles, and writes them as one slice.
#include "kernels/stem/window.hip"

using product = matrix_t<element_t>;
using sum_t = product::sum_t;

// One step of the sum is a patch of the tile.
constexpr int tile_rows = CKD_TILE_ROWS, tile_columns = CKD_TILE_COLUMNS;
constexpr int patch_columns = CKD_PATCH_COLUMNS, patch_rows = product::depth / patch_columns;
constexpr int patches_across = tile_columns / patch_columns, steps = tile_rows / patch_rows * patches_across;

constexpr int block_channels = CKD_BLOCK_CHANNELS, channel_fragments = block_channels / 16;
constexpr int wave_fragments = CKD_WAVE_FRAGMENTS, waves_across = CKD_WAVES_ACROSS;
constexpr int parts = CKD_WAVES / waves_across; // waves that share out the steps
constexpr int filter_elements = taps.d * taps.h * row_elements;
constexpr int pixel_bytes = block_channels * element_size, step_bytes = product::depth * pixel_bytes;

struct stage_t {
    char wide[steps * step_bytes];
    char window[window::bytes];
};

using sums_t = product::sums_t[channel_fragments][wave_fragments];

union shared_t {
    stage_t stages[CKD_STAGES];
    product::sums_t handed_over[parts > 1 ? waves_across : 1][channel_fragments * wave_fragments][wave_size];
};
static_assert(sizeof(shared_t) <= CKD_SHARED_BYTES, "weight.c lays it out the same way");

CKD_DEVICE int row_of(u32_t step, u32_t depth) {
    return step / patches_across * patch_rows + depth / patch_columns;
}

CKD_DEVICE int column_of(u32_t step, u32_t depth) {
    return step % patches_across * patch_columns + depth % patch_columns;
}

CKD_DEVICE void load_tile(const stem_params_t &params, const tile_t &tile, stage_t &stage) {
    constexpr int pixel_pieces = pixel_bytes / 16;
    const int first_row = tile.down * tile_rows, first_column = tile.across * tile_columns;
    const buffer_t<> image = image_of(params.wide, params.wide_image_bytes, tile.image);
    const u32_t corner =
        offset_of(params.wide, tile.plane, first_row, first_column) + block_id(1) * pixel_bytes;
    for_each_item<steps * product::depth * pixel_pieces, 4>([&](u32_t item) {
        const u32_t pixel = item / pixel_pieces, byte = item % pixel_pieces * 16;
        const int row = row_of(pixel / product::depth, pixel % product::depth);
        const int column = column_of(pixel / product::depth, pixel % product::depth);
        const bool exists =
            (!CKD_IS_RAGGED || is_inside(params.wide_lengths, 0, first_row + row, first_column + column)) &
            (wide_channels % block_channels == 0 ||
             block_id(1) * pixel_bytes + byte < wide_channels * element_size);
        image.copy<16>(stage.wide + swizzled<pixel_bytes>(pixel, byte),
                       corner + offset_of(params.wide, 0, row, column) + byte, exists);
    });
    window::load(params, tile, first_row, first_column, stage.window);
}

CKD_DEVICE u32_t filter_element_of(int fragment, int line) {
    return ((block_id(2) * waves_across + wave_id() % waves_across) * wave_fragments + fragment) * 16 + line;
}

CKD_DEVICE void multiply_step(const stem_params_t &params, const tile_t &tile, const stage_t &stage, int step,
                              sums_t &sums) {
    product::a channels[channel_fragments];
    CKD_UNROLL
    for (int i = 0; i < channel_fragments; i++)
        channels[i] = product::a::load_transposed([&](int line, int depth) {
            return stage.wide + step * step_bytes +
                   swizzled<pixel_bytes>(depth, (16 * i + line) * element_size);
        });
    const char *patch = stage.window + window::pixel_offset(row_of(step, 0), column_of(step, 0));
    const int first_row = tile.down * tile_rows + row_of(step, 0),
              first_column = tile.across * tile_columns + column_of(step, 0);
    CKD_UNROLL
    for (int j = 0; j < wave_fragments; j++) {
        const auto elements = product::b::gather([&](int line, u32_t depth) {
            const u32_t element = smaller<u32_t>(filter_element_of(j, line), filter_elements - 1);
            const int row = row_of(0, depth), column = column_of(0, depth);
            const element_t value =
                *(const element_t *)(patch +
                                     window::tap_offset(element / row_elements, element % row_elements) +
                                     window::pixel_offset(row, column));
            // Past the image the wide pixel is zero, but the thin one may be a real infinity.
            const bool exists =
                !CKD_IS_RAGGED || is_inside(params.wide_lengths, 0, first_row + row, first_column + column);
            return exists ? value : element_t{};
        });
        CKD_UNROLL
        for (int i = 0; i < channel_fragments; i++)
            product::multiply(sums[i][j], channels[i], elements);
    }
}

// Into the first part's waves, in a fixed order.
CKD_DEVICE void add_parts(shared_t &shared, int part, sums_t &sums) {
    auto &handed_over = shared.handed_over[parts > 1 ? wave_id() % waves_across : 0];
    CKD_NO_UNROLL
    for (int turn = 1; turn < parts; turn++) {
        block_barrier();
        if (part == turn) {
            CKD_UNROLL
            for (int i = 0; i < channel_fragments * wave_fragments; i++)
                handed_over[i][lane_id()] = sums[i / wave_fragments][i % wave_fragments];
        }
        block_barrier();
        if (part == 0) {
            CKD_UNROLL
            for (int i = 0; i < channel_fragments * wave_fragments; i++) {
                const product::sums_t more = handed_over[i][lane_id()];
                CKD_UNROLL
                for (int k = 0; k < product::sum_count; k++) {
                    sum_t &sum = sums[i / wave_fragments][i % wave_fragments][k];
                    sum = is_integer<sum_t> ? (sum_t)((u32_t)sum + (u32_t)more[k]) : sum + more[k];
                }
            }
        }
    }
}

CKD_DEVICE void store_slice(const stem_params_t &params, const sums_t &sums) {
    sum_t *slice = (sum_t *)params.filter.data + block_id() * params.slice_stride;
    const int between_channels = (int)params.filter.strides[stride_n];
    CKD_UNROLL
    for (int j = 0; j < wave_fragments; j++) {
        CKD_UNROLL
        for (int k = 0; k < product::sum_count; k++) {
            const u32_t element = filter_element_of(j, product::column(k));
            if (element >= filter_elements)
                continue;
            const int offset = filter_offset(params.filter, element / row_elements, element % row_elements);
            CKD_UNROLL
            for (int i = 0; i < channel_fragments; i++) {
                const int channel = block_id(1) * block_channels + 16 * i + product::row(k);
                if (wide_channels % block_channels == 0 || channel < wide_channels)
                    slice[offset + channel * between_channels] = sums[i][j][k];
            }
        }
    }
}

CKD_KERNEL(threads, CKD_RESIDENT) stem_weight(CKD_PARAMS(stem_params_t) given) {
    const stem_params_t &params = read_on_demand(given);
    shared_t &shared = *(shared_t *)shared_memory_in_register();
    const int part = wave_id() / waves_across;
    sums_t sums{};
    wait_for_earlier_launch();
    let_next_launch_start();

    const auto load = [&](const tile_t &tile, int stage) { load_tile(params, tile, shared.stages[stage]); };
    const auto compute = [&](const tile_t &tile, int stage) {
        CKD_NO_UNROLL
        for (int step = part; step < steps; step += parts)
            multiply_step(params, tile, shared.stages[stage], step, sums);
    };
    for_each_tile<CKD_STAGES>(
        params, load, [] {}, compute);
    add_parts(shared, part, sums);
    if (part == 0)
        store_slice(params, sums);
}
