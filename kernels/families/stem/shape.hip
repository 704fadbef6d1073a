// What the three kernels share. shape.h explains the terms, and stem.c prints the constants.
#include "kernels/arch/matrix.hip"
#include "kernels/arch/memory.hip"
#include "kernels/common/divisor.hip"
#include "kernels/families/stem/stem_params.h"

using element_t = CKD_OPERAND_T;
constexpr int thin_channels = CKD_THIN_CHANNELS;
constexpr int wide_channels = CKD_WIDE_CHANNELS;
constexpr int waves = CKD_WAVES;
constexpr int stages = CKD_STAGES;                   // of the kernel's ring
constexpr int resident_blocks = CKD_RESIDENT_BLOCKS; // that a processor's registers must hold
constexpr int shared_bytes =
    CKD_SHARED_BYTES; // as the planner counts them; each kernel's shared_t is the map
constexpr int element_size = sizeof(element_t), threads = waves * wave_size;

struct spatial_t {
    int d, h, w;
};

constexpr spatial_t taps = {CKD_TAPS}, stride = {CKD_STRIDE}, dilation = {CKD_DILATION};

// In elements. As constants they become the offsets of a thread's loads.
struct filter_strides_t {
    int wide, thin;
    spatial_t taps;
};
constexpr filter_strides_t filter_strides = {CKD_FILTER_STRIDES};

// A filter row's taps and thin channels, in that order.
constexpr int row_elements = taps.w * thin_channels;

enum { along_d, along_h, along_w };
enum { stride_n = 1, stride_c, stride_d, stride_h, stride_w };

constexpr int divide_up(int value, int divisor) {
    return (value + divisor - 1) / divisor;
}

struct tile_t {
    int image, plane, down, across;
};

CKD_DEVICE tile_t tile_at(const stem_params_t &params, int index) {
    tile_t tile;
    tile.across = divmod(index, params.tiles_across);
    tile.down = divmod(index, params.tiles_down);
    tile.plane = divmod(index, params.planes);
    tile.image = index;
    return tile;
}

CKD_DEVICE buffer_t<> image_of(const view_t &tensor, u32_t bytes, int image) {
    return {(const char *)tensor.data + image * tensor.strides[stride_n] * element_size, bytes};
}

// In bytes, within an image. It wraps around for a pixel of the padding.
CKD_DEVICE u32_t offset_of(const view_t &tensor, u32_t plane, u32_t row, u32_t column) {
    return (plane * (u32_t)tensor.strides[stride_d] + row * (u32_t)tensor.strides[stride_h] +
            column * (u32_t)tensor.strides[stride_w]) *
           element_size;
}

CKD_DEVICE bool is_inside(const int *lengths, u32_t plane, u32_t row, u32_t column) {
    return (plane < (u32_t)lengths[along_d]) & (row < (u32_t)lengths[along_h]) &
           (column < (u32_t)lengths[along_w]);
}

// In elements, for wide channel 0. `row` counts over the filter's planes, and `element` along a row.
CKD_DEVICE int filter_offset(u32_t row, u32_t element) {
    return (int)(row / taps.h) * filter_strides.taps.d + (int)(row % taps.h) * filter_strides.taps.h +
           (int)(element / thin_channels) * filter_strides.taps.w +
           (int)(element % thin_channels) * filter_strides.thin;
}

// Shares `Count` items among the block's threads. A batch of them is unrolled, so that their loads overlap.
template <int Count, int MostInBatch, typename Body> CKD_DEVICE void for_each_item(Body body) {
    constexpr int rounds = divide_up(Count, threads), batches = divide_up(rounds, MostInBatch);
    constexpr int batch = divide_up(rounds, batches);
    CKD_NO_UNROLL
    for (u32_t first = thread_id(), left = batches; left > 0; first += batch * threads, left--) {
        CKD_UNROLL
        for (int i = 0; i < batch; i++)
            if (batches * batch * threads == Count || first + i * threads < Count)
                body(first + i * threads);
    }
}

// Runs compute(tile, stage) on each of the block's tiles, while load(tile, stage) brings the next ones.
// prepare() runs during the first loads, and what it puts in shared memory is there for compute().
template <int Stages, typename Load, typename Prepare, typename Compute>
CKD_DEVICE void for_each_tile(const stem_params_t &params, Load load, Prepare prepare, Compute compute) {
    const int step = grid_size();
    const auto request = [&](int index, int stage) {
        if (index < params.tile_count)
            load(tile_at(params, index), stage);
        commit_copies();
    };
    CKD_NO_UNROLL
    for (int stage = 0; stage < Stages - 1; stage++)
        request(block_id() + stage * step, stage);
    prepare();
    CKD_NO_UNROLL
    for (int index = block_id(), stage = 0; index < params.tile_count; index += step) {
        wait_for_copies<Stages - 2>();
        shared_barrier();
        request(index + (Stages - 1) * step, stage == 0 ? Stages - 1 : stage - 1);
        compute(tile_at(params, index), stage);
        stage = stage == Stages - 1 ? 0 : stage + 1;
    }
}
