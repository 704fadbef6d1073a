// What both kernels share. A block keeps one slab of channels, and each of its warps a run of them. A tile is
// some columns of a few sheets, which are images, or planes in 3-D. The block slides down its tiles, and TMA
// brings it one row of every sheet in each stage of a ring: [sheet][column][channel], swizzled.
//
// The tiles' rows are laid end to end and cut into equal shares, so a block may start or end inside a tile.
#include "kernels/arch/matrix.hip"
#include "kernels/arch/memory.hip"
#include "kernels/common/epilogue.hip"
#include "kernels/families/banded_sm90/params.h"
#include "kernels/families/sm90/ring.hip"

using params_t = streamed_params_t;
using element_t = CKD_ELEMENT_T;
enum { along_d, along_h, along_w };

constexpr int slab_channels = CKD_CHANNELS, run = CKD_RUN, pairs = run / 2, warps = slab_channels / run;
constexpr int tile_images = CKD_IMAGES, tile_planes = CKD_PLANES, tile_pieces = CKD_PIECES;
constexpr int filter_d = CKD_FILTER_D, filter_h = CKD_FILTER_H, filter_w = CKD_FILTER_W;
constexpr int source_pitch = CKD_SOURCE_PITCH, target_pitch = CKD_TARGET_PITCH; // pixels, sheet to sheet
constexpr int stages = CKD_STAGES, stage_bytes = CKD_STAGE_BYTES;
constexpr int pixel_bytes = slab_channels * sizeof(element_t);
constexpr int source_bytes = tile_images * (tile_planes + filter_d - 1) * source_pitch * pixel_bytes;
constexpr int threads = 32 * warps + WARPGROUP_THREADS; // the last warpgroup drives TMA
constexpr int consumer_registers = CKD_REGISTERS;
static_assert(sizeof(element_t) == 2 && stages <= MOST_ROW_STAGES, "a word holds two channels");

using run_words_t = pack_t<u32_t, pairs>;
using acc_t = float[4];

// A lane holds rows `quad` and `quad + 8` of a product, and its columns from twice `member`.
CKD_DEVICE int quad() {
    return (u32_t)lane_id() / 4;
}

CKD_DEVICE int member() {
    return (u32_t)lane_id() % 4;
}

// Of depth 16.
CKD_DEVICE void add_product(acc_t &acc, const u32_t (&rows)[4], const u32_t (&columns)[2]) {
    if constexpr (same_type<element_t, f16_t>)
        ptx::mma_f16(acc, rows, columns);
    else
        ptx::mma_bf16(acc, rows, columns);
}

// Of depth 8.
CKD_DEVICE void add_half_product(acc_t &acc, u32_t upper, u32_t lower, u32_t columns) {
#if CKD_PTX
#define CKD_HALF_PRODUCT(type)                                                                               \
    asm("mma.sync.aligned.m16n8k8.row.col.f32." type "." type                                                \
        ".f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"                                           \
        : "+f"(acc[0]), "+f"(acc[1]), "+f"(acc[2]), "+f"(acc[3])                                             \
        : "r"(upper), "r"(lower), "r"(columns))
    if constexpr (same_type<element_t, f16_t>)
        CKD_HALF_PRODUCT("f16");
    else
        CKD_HALF_PRODUCT("bf16");
#else
    add_product(acc, {upper, lower, 0, 0}, {columns, 0});
#endif
}

// A product needs its words in neighbouring registers. Left to move one there, the assembler does so again
// for each product.
CKD_DEVICE u32_t copy_of(const params_t &params, u32_t word) {
    return word ^ params.zero;
}

// Of the warp's run. The swizzle repeats after eight pixels.
CKD_DEVICE u32_t offset_of(int pixel) {
    return swizzled<pixel_bytes>(pixel, wave_id() * sizeof(run_words_t));
}

struct block_t {
    int first_channel, turn;
    int start, end; // of its share

    CKD_DEVICE int own_channel() const {
        return first_channel + wave_id() * run;
    }
};

// Neighbouring blocks take neighbouring channels, which share lines of the cache.
CKD_DEVICE block_t own_block(const params_t &params) {
    int turn = block_id();
    const int first_channel = divmod(turn, params.slabs) * slab_channels;
    return {first_channel, turn, turn * params.share, smaller((turn + 1) * params.share, params.all_rows)};
}

// The target rows that a block has of one tile.
struct segment_t {
    int image, plane, column;
    int first_row, end_row;
    int next; // where the one after it starts in the share
};

template <int Piece>
CKD_DEVICE segment_t segment_at(const params_t &params, const block_t &block, int start) {
    segment_t segment;
    int tile = start;
    segment.first_row = divmod(tile, params.rows);
    segment.end_row = smaller((int)params.rows.value, segment.first_row + block.end - start);
    segment.next = start + segment.end_row - segment.first_row;
    segment.column = divmod(tile, params.tiles_across) * tile_pieces * Piece;
    segment.plane = divmod(tile, params.tiles_deep) * tile_planes;
    segment.image = tile * tile_images;
    return segment;
}

template <int Piece, typename Visit>
CKD_DEVICE void for_own_segments(const params_t &params, const block_t &block, Visit visit) {
    CKD_NO_UNROLL
    for (int start = block.start; start < block.end;) {
        const segment_t segment = segment_at<Piece>(params, block, start);
        visit(segment);
        start = segment.next;
    }
}

// Past the last source row that the segment needs.
CKD_DEVICE int end_of_sources(const params_t &params, const segment_t &segment) {
    return smaller(segment.end_row - params.pad[along_h] + filter_h - 1, params.source_lengths[along_h]);
}

CKD_DEVICE void load_source(const params_t &params, const block_t &block, const segment_t &segment, int row,
                            u32_t address, u32_t barrier) {
    hopper::tma_load({address, barrier, false}, params.source_map, block.first_channel,
                     segment.column - params.pad[along_w], row, segment.plane - params.pad[along_d],
                     segment.image);
}

CKD_DEVICE void advance(ring_t &ring, int length = stages) {
    if (++ring.stage == length)
        ring.stage = 0, ring.parity ^= 1;
}

CKD_DEVICE ring_t open_ring(const params_t &params, char *barriers) {
    if (thread_id() == 32 * warps) {
        hopper::prefetch_map(params.source_map);
        hopper::prefetch_map(params.target_map);
    }
    const ring_t ring{ptx::shared_address(barriers)};
    ring.set_up<threads / 32>(warp_id(), warps);
    block_barrier();
    pdl_wait();
    pdl_launch_dependents();
    return ring;
}
