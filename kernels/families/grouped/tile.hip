// A block stages a box of pixels, halo included, in shared memory; every tap then reads that box at a
// constant offset. Each line of a matrix operand walks down a strip of pixels, so a row of the box is loaded
// once for all the filter's rows.
#include "kernels/common/divisor.hip"
#include "kernels/common/epilogue.hip"
#include "kernels/families/grouped/unit.hip"

constexpr int waves = CKD_WAVES;
constexpr int resident_blocks = CKD_RESIDENT_BLOCKS; // that a processor's registers must hold
constexpr int stages = CKD_STAGES;                   // of the ring of boxes
constexpr int tile_planes = CKD_TILE_PLANES;         // depths, of any images
constexpr int tile_height = CKD_TILE_HEIGHT;         // in pixels of the result, or of dy
constexpr int tile_width = CKD_TILE_WIDTH;           // likewise
constexpr int strip_rows = CKD_ROWS;                 // a strip is one pixel wide
constexpr bool has_depth = CKD_HAS_DEPTH;            // the problem is 3-D
constexpr int shared_bytes = CKD_SHARED_BYTES;       // as layout.c counts them
static_assert(stages >= 2 && tile_height % strip_rows == 0, "copies run ahead, and a tile has whole strips");

using accumulators_t = product::accumulators_t;
using offset_t = choose_t<CKD_IS_HUGE, u64_t, u32_t>;
constexpr int threads = waves * wave_size, strips_down = tile_height / strip_rows;
constexpr int strip_count = tile_planes * strips_down * tile_width;

// Result `phases * j + phase(tap)` reads source `step * j + origin + offset(tap)`. Only the gradient of a
// strided convolution has several phases, and only the convolution itself a step.
template <int Taps, int Stride, int Dilation, int Pad, bool Backward> struct axis_t {
    static constexpr int taps = Taps, step = Backward ? 1 : Stride, phases = Backward ? Stride : 1;
    static constexpr int span = (Taps - 1) * Dilation;
    static constexpr int origin =
        Backward ? (((span - Pad) % Stride + Stride) % Stride + Pad - span) / Stride : -Pad;

    static CKD_DEVICE constexpr int phase(int tap) {
        return ((tap * Dilation - Pad) % phases + phases) % phases;
    }

    static CKD_DEVICE constexpr int offset(int tap) {
        return Backward ? (phase(tap) + Pad - tap * Dilation) / Stride - origin : tap * Dilation;
    }

    // Negative if the tap does not reach that result.
    static CKD_DEVICE int source_of(int result, int tap) {
        const int position = (u32_t)result / phases;
        return result - position * phases == phase(tap) ? position * step + origin + offset(tap) : -1;
    }

    // The row of a strip that reads this row of the strip's window through this tap, or -1.
    static CKD_DEVICE constexpr int reader_of(int window_row, int tap) {
        const int distance = window_row - offset(tap);
        return distance >= 0 && distance % step == 0 && distance / step < strip_rows ? distance / step : -1;
    }

    static CKD_DEVICE constexpr bool is_read(int window_row) {
        bool read = false;
        for (int tap = 0; tap < Taps; tap++)
            read = read || reader_of(window_row, tap) >= 0;
        return read;
    }
};

using along_d = axis_t<CKD_AXIS_D>;
using along_h = axis_t<CKD_AXIS_H>;
using along_w = axis_t<CKD_AXIS_W>;

// Of a tile in the tensor, or of a strip in its tile; before any step or phase.
struct corner_t {
    int plane, row, column;
};

CKD_DEVICE corner_t tile_corner(const tiling_t &tiling, int tile) {
    const int column = divmod(tile, tiling.across), row = divmod(tile, tiling.down);
    return {tile * tile_planes, row * tile_height, column * tile_width};
}

CKD_DEVICE corner_t strip_corner(u32_t strip) {
    const u32_t band = strip / tile_width;
    return {(int)(band / strips_down), (int)(band % strips_down * strip_rows), (int)(strip % tile_width)};
}

// Takes the depth off a plane's number, which leaves its image.
CKD_DEVICE int divmod_depth(int &plane, const tiling_t &tiling) {
    return has_depth ? divmod(plane, tiling.depth) : 0;
}

// A box pads each unit to UnitPieces with zeros.
template <int GroupChannels, int UnitPieces, int Units, int Height, int Width, int StepH, int StepW,
          int PixelPitch, int RowPitch, int PlanePitch>
struct box_t {
    static constexpr int height = Height, unit_bytes = UnitPieces * PIECE_BYTES;
    static constexpr int bytes = tile_planes * PlanePitch;

    // Rows, and columns, are sorted by their remainder, so that a step leads to a neighbour's banks.
    template <int Length, int Step> static CKD_DEVICE constexpr u32_t sorted(u32_t index) {
        return index % Step * (Length / Step) + smaller<u32_t>(index % Step, Length % Step) + index / Step;
    }

    static CKD_DEVICE constexpr u32_t at(u32_t row, u32_t column) {
        return sorted<Height, StepH>(row) * RowPitch + sorted<Width, StepW>(column) * PixelPitch;
    }

    // To which at() may be added. Lines past the last strip repeat it.
    static CKD_DEVICE u32_t window_of(u32_t strip) {
        const corner_t corner = strip_corner(smaller<u32_t>(strip, strip_count - 1));
        return corner.plane * PlanePitch + corner.row * RowPitch + corner.column * PixelPitch;
    }

    // `corner` is the box's own, but has the result's plane: source_depth turns its depth into the source's.
    template <typename SourceDepth>
    static CKD_DEVICE void copy(char *box, const pixels_t &source, const tiling_t &tiling, corner_t corner,
                                int first_unit, int first_piece, SourceDepth source_depth) {
        constexpr int pieces = Units * UnitPieces, row_pieces = Width * pieces;
        constexpr int rows_at_once = larger(1, smaller(threads / row_pieces, Height));
        constexpr u32_t group_bytes = GroupChannels * sizeof(element_t);
        const buffer_t<offset_t> buffer{(const char *)source.data, (offset_t)source.bytes};
        CKD_UNROLL
        for (int first = 0; first < row_pieces; first += threads) {
            const u32_t index = first + thread_id(), first_row = index / row_pieces;
            if (first_row >= rows_at_once)
                break;
            const u32_t column = index % row_pieces / pieces, piece = index % pieces;
            const u32_t byte = (first_piece + piece % UnitPieces) * PIECE_BYTES;
            const u32_t group = (first_unit + piece / UnitPieces) * unit_groups + byte / group_bytes;
            const bool has_column = byte < unit_groups * group_bytes && group < source.groups &&
                                    corner.column + column < (u32_t)source.width;
            const offset_t start = group * (offset_t)source.group_stride + byte % group_bytes +
                                   (int)(corner.column + column) * (offset_t)source.pixel_stride +
                                   (int)(corner.row + first_row) * (offset_t)source.row_stride;
            CKD_UNROLL
            for (int plane = 0; plane < tile_planes; plane++) {
                int image = corner.plane + plane;
                const int depth = source_depth(divmod_depth(image, tiling));
                const bool has_plane =
                    has_column && corner.plane + plane < tiling.planes && (u32_t)depth < (u32_t)source.depth;
                offset_t offset =
                    start + image * (offset_t)source.image_stride + depth * (offset_t)source.plane_stride;
                CKD_UNROLL
                for (int down = 0; down < Height; down += rows_at_once) {
                    const u32_t row = first_row + down;
                    if (down + rows_at_once <= Height || row < Height)
                        buffer.template copy<PIECE_BYTES>(
                            box + plane * PlanePitch + at(row, column) + piece * PIECE_BYTES, offset,
                            has_plane && corner.row + row < (u32_t)source.height);
                    offset += rows_at_once * (offset_t)source.row_stride;
                }
            }
        }
    }
};

CKD_DEVICE corner_t halo_corner(corner_t tile) {
    return {tile.plane, tile.row * along_h::step + along_h::origin,
            tile.column * along_w::step + along_w::origin};
}

// Runs use(job, stage) on each job, after copy(job, stage) has filled it. The caller has begun job 0's.
template <typename Copy, typename Use> CKD_DEVICE void run_pipeline(int jobs, Copy copy, Use use) {
    commit_copies();
    int filling = 1 % stages, ready = 0;
    CKD_NO_UNROLL
    for (int job = 2 - stages; job < jobs; job++) {
        if (job >= 0) {
            wait_for_copies<stages - 2>();
            shared_barrier();
        }
        if (job + stages - 1 < jobs)
            copy(job + stages - 1, filling);
        commit_copies();
        filling = filling + 1 == stages ? 0 : filling + 1;
        if (job >= 0) {
            use(job, ready);
            ready = ready + 1 == stages ? 0 : ready + 1;
        }
    }
}

CKD_DEVICE int tiles_of(const tiling_t &tiling, int worker) {
    return (u32_t)(tiling.tiles - worker + tiling.workers - 1) / (u32_t)tiling.workers;
}
