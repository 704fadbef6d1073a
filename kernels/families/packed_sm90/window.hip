// What both kernels share; shape.h explains the terms. A team takes a tile of consecutive pixels of the grid.
// Its window is the image's pixels that those meet, as they follow one another in memory, across rows and
// images. Padding is not stored: a tap that falls there finds a neighbour or anything, and must be masked.
//
// A line is a row of the filter, counted on through its planes. The window has a segment for each plane; or
// for each line, where the image's rows are much longer than a tile.
#include "kernels/arch/matrix.hip"
#include "kernels/families/packed_sm90/moves.hip"
#include "kernels/families/packed_sm90/params.h"
#include "kernels/families/sm90/hopper.hip"

constexpr int m_tiles = CKD_M_TILES;         // a warpgroup's rows, in 64s
constexpr int columns = CKD_COLUMNS;         // wgmma's N: the grid's channels
constexpr int tile_pixels = CKD_TILE_PIXELS; // of the grid
constexpr int teams = CKD_TEAMS;             // in a block. They meet only at its start and its end.
constexpr int stages = CKD_STAGES;           // of each team's ring
constexpr int spread = CKD_SPREAD;           // between the pixels that a warp reads at once, for the banks
constexpr int panel_width = CKD_PANEL_WIDTH; // of the second operand, if it is transposed
constexpr int grid_channels = CKD_GRID_CHANNELS;
constexpr int team_threads = CKD_TEAM_WARPGROUPS * WARPGROUP_THREADS, threads = teams * team_threads;

struct spatial_t {
    int d, h, w;
};

constexpr spatial_t image_size = {CKD_IMAGE_SIZE}, grid_shape = {CKD_GRID_SIZE};
constexpr spatial_t taps = {CKD_TAPS}, stride = {CKD_STRIDE}, dilation = {CKD_DILATION}, pad = {CKD_PAD};
constexpr spatial_t tap_strides = {CKD_FILTER_TAP_STRIDES};

// How far the last tap of the last pixel lies past the image.
#define CKD_OVERHANG(axis)                                                                                   \
    ((grid_shape.axis - 1) * stride.axis + (taps.axis - 1) * dilation.axis - pad.axis + 1 - image_size.axis)
#define CKD_IS_PADDED(axis) (pad.axis > 0 || CKD_OVERHANG(axis) > 0)
#define CKD_MAY_MISS(axis, tap)                                                                              \
    ((tap)*dilation.axis < pad.axis || (taps.axis - 1 - (tap)) * dilation.axis < CKD_OVERHANG(axis))
#define CKD_MEETS_IMAGE(axis, corner, tap)                                                                   \
    (!CKD_MAY_MISS(axis, tap) || (u32_t)(corner.axis + (tap)*dilation.axis) < (u32_t)image_size.axis)
#define CKD_KEEPS_SIZE(axis) (stride.axis == 1 && grid_shape.axis == image_size.axis)

using image_t = pixels_t<CKD_IMAGE>;

// In elements, for the grid's channel 0.
CKD_DEVICE int filter_offset(u32_t line, int tap, int channel) {
    return (int)(line / taps.h) * tap_strides.d + (int)(line % taps.h) * tap_strides.h + tap * tap_strides.w +
           channel * CKD_FILTER_IMAGE_STRIDE;
}

// Where a pixel of the grid has its first tap.
struct corner_t {
    int d, h, w;
    int number; // among the image's pixels
};

CKD_DEVICE corner_t corner_of(u32_t pixel) {
    const u32_t row = pixel / grid_shape.w, plane = row / grid_shape.h, image = plane / grid_shape.d;
    const int d = (int)(plane % grid_shape.d) * stride.d - pad.d,
              h = (int)(row % grid_shape.h) * stride.h - pad.h,
              w = (int)(pixel % grid_shape.w) * stride.w - pad.w;
    if constexpr (CKD_KEEPS_SIZE(d) && CKD_KEEPS_SIZE(h) && CKD_KEEPS_SIZE(w))
        return {d, h, w, (int)pixel - (pad.d * image_size.h + pad.h) * image_size.w - pad.w};
    return {d, h, w, (((int)image * image_size.d + d) * image_size.h + h) * image_size.w + w};
}

struct team_t {
    u32_t number, thread;

    CKD_DEVICE void barrier() const {
        hopper::named_barrier_sync(1 + number, team_threads);
    }
    // Of the bulk copies into a stage.
    CKD_DEVICE u32_t mbarrier(int stage) const {
        return ptx::shared_address(shared_memory()) + CKD_BARRIERS_OFFSET + 8 * (number * stages + stage);
    }
    CKD_DEVICE void set_up_mbarriers() const {
        if (thread == 0) {
            CKD_UNROLL
            for (int stage = 0; stage < stages; stage++)
                hopper::mbarrier_init(mbarrier(stage), 1);
            hopper::fence_async_proxy();
        }
    }
    // In pixels.
    CKD_DEVICE int first_tile() const {
        return (block_id(1) + number * grid_size(1)) * tile_pixels;
    }
    static CKD_DEVICE int tile_step() {
        return teams * grid_size(1) * tile_pixels;
    }
};

CKD_DEVICE team_t own_team() {
    return {shuffle((u32_t)thread_id() / team_threads, 0), (u32_t)thread_id() % team_threads};
}

namespace window {

constexpr int segment_lines = CKD_SEGMENT_LINES, segments = taps.d * taps.h / segment_lines;
constexpr int segment_pixels = CKD_SEGMENT_PIXELS, segment_bytes = CKD_SEGMENT_BYTES;

// In the image's pixels, from the first tap.
CKD_DEVICE constexpr int line_distance(u32_t line) {
    return (line / taps.h * dilation.d * image_size.h + line % taps.h * dilation.h) * image_size.w;
}

// The pixels in front of a segment that align it. `origin` is the number of the tile's first corner.
CKD_DEVICE u32_t slack_of(int origin, u32_t segment) {
    return (origin + line_distance(segment * segment_lines)) & (image_t::alignment - 1);
}

// Where a tap is, for the corner that is `distance` past the origin. `window` is an address or an offset.
template <typename Place>
CKD_DEVICE Place place_of(Place window, int origin, u32_t distance, u32_t line, u32_t tap) {
    const u32_t segment = line / segment_lines, corner = slack_of(origin, segment) + distance;
    const int further = line_distance(line % segment_lines) + tap * dilation.w;
    // As two terms, the second becomes a load's offset.
    if constexpr (image_t::skew == 0)
        return window + image_t::offset_of(corner) +
               (int)(segment * segment_bytes + further * image_t::pitch);
    return window + image_t::offset_of(corner + further) + segment * segment_bytes;
}

// Returns what image_t::load does.
CKD_DEVICE int load(const packed_params_t &params, const team_t &team, int tile, char *window, int stage) {
    int bytes = 0;
    if (image_t::is_flat && team.thread != 0)
        return bytes;
    const int origin = corner_of(tile).number,
              span = corner_of(smaller(tile + tile_pixels, params.grid_pixels) - 1).number - origin;
    constexpr int reach = line_distance(segment_lines - 1) + (taps.w - 1) * dilation.w;
    CKD_NO_UNROLL
    for (u32_t segment = 0; segment < segments; segment++) {
        const int slack = slack_of(origin, segment);
        bytes += image_t::load<segment_pixels, team_threads>(
            team.thread, window + segment * segment_bytes, params.image, params.image_pixels,
            origin + line_distance(segment * segment_lines) - slack, slack + span + reach + 1,
            team.mbarrier(stage));
    }
    return bytes;
}

} // namespace window

// A second operand that is transposed lies in panels, each with a row for every depth.
template <int Depth> struct panels_t {
    static constexpr int row_bytes = panel_width * element_bytes, panel_bytes = Depth * row_bytes;
    static constexpr int bytes = divide_up(columns, panel_width) * panel_bytes;

    static CKD_DEVICE u32_t offset_of(u32_t depth, u32_t column) {
        return column / panel_width * panel_bytes +
               swizzled<row_bytes>(depth, column % panel_width * element_bytes);
    }
    static CKD_DEVICE u64_t describe(const char *panels, int step) {
        return hopper::advanced(hopper::descriptor_of<row_bytes>(ptx::shared_address(panels), panel_bytes),
                                step * 16 * row_bytes);
    }
};

// Adds `Steps` products to the accumulators. gather(step, fragments) runs while the steps before are
// multiplied.
template <int Steps, typename Gather, typename Describe>
CKD_DEVICE void multiply_steps(hopper::accumulators_t (&acc)[m_tiles], bool adds, Gather gather,
                               Describe describe) {
    constexpr int batch = m_tiles * columns > 192 ? 1 : m_tiles == 1 ? 4 : m_tiles == 2 ? 2 : 1;
    CKD_UNROLL
    for (int first = 0; first < Steps; first += batch) {
        u32_t fragments[batch][m_tiles][4];
        CKD_UNROLL
        for (int i = 0; i < batch && first + i < Steps; i++)
            gather(first + i, fragments[i]);
        // The words must be ready before the fence.
        CKD_UNROLL
        for (int i = 0; i < batch * m_tiles * 4 && first + i / (m_tiles * 4) < Steps; i++)
            keep_in_register(fragments[i / (m_tiles * 4)][i / 4 % m_tiles][i % 4]);
        if (first > 0)
            hopper::wgmma_wait<0>();
        hopper::wgmma_fence();
        CKD_UNROLL
        for (int i = 0; i < batch && first + i < Steps; i++) {
            CKD_UNROLL
            for (int m_tile = 0; m_tile < m_tiles; m_tile++)
                hopper::wgmma_from_registers(acc[m_tile], fragments[i][m_tile], describe(first + i),
                                             adds || first + i > 0);
        }
        hopper::wgmma_commit();
    }
    hopper::wgmma_wait<0>();
    hopper::fence_accumulators(acc);
}

// Two elements, as one word.
template <bool IsAligned> CKD_DEVICE u32_t pair_at(const char *first) {
    if constexpr (IsAligned)
        return *(const u32_t *)first;
    return pick_bytes<0x5410>(((const u16_t *)first)[0], ((const u16_t *)first)[1]);
}
