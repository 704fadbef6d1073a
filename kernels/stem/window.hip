// The thin pixels that a tile of wide ones meets, in shared memory as [filter plane][row][column][channel],
// with zeros for padding. Pixels are not widened, so whole rows copy 16 bytes at a time, and a filter row
// meets adjacent elements.
#include "kernels/stem/shape.hip"

namespace window {

constexpr int piece = CKD_WINDOW_PIECE, lead = CKD_WINDOW_LEAD;
constexpr int rows = CKD_WINDOW_ROWS, pitch = CKD_WINDOW_PITCH, bytes = CKD_WINDOW_BYTES;

// For the tile whose first wide pixel is at (row, column).
CKD_DEVICE void load(const stem_params_t &params, const tile_t &tile, int row, int column, char *to) {
    constexpr int row_pieces = pitch / piece;
    const buffer_t<> image = image_of(params.thin, params.thin_image_bytes, tile.image);
    const int first_plane = tile.plane * stride.d - params.pads[along_d];
    const int first_row = row * stride.h - params.pads[along_h];
    const int first_element = (column * stride.w - params.pads[along_w]) * thin_channels - lead;
    const int lengths[] = {params.thin_lengths[along_d], params.thin_lengths[along_h],
                           params.thin_lengths[along_w] * thin_channels};
    for_each_item<taps.d * rows * row_pieces, copies_in_background<piece * element_size> ? 4 : 8>(
        [&](u32_t item) {
            const u32_t line = item / row_pieces, element = first_element + item % row_pieces * piece;
            const u32_t plane = first_plane + (taps.d > 1 ? line / rows * dilation.d : 0);
            const u32_t thin_row = first_row + (taps.d > 1 ? line % rows : line);
            const u32_t offset =
                piece > 1 ? offset_of(params.thin, plane, thin_row, 0) + element * element_size
                          : offset_of(params.thin, plane, thin_row, element / thin_channels) +
                                element % thin_channels * (u32_t)params.thin.strides[stride_c] * element_size;
            image.copy<piece * element_size>(to + item * (piece * element_size), offset,
                                             is_inside(lengths, plane, thin_row, element));
        });
}

// A wide pixel of the tile meets an element of the filter at the sum of these two, in bytes.
CKD_DEVICE constexpr int pixel_offset(int row, int column) {
    return (row * stride.h * pitch + column * stride.w * thin_channels) * element_size;
}

CKD_DEVICE int tap_offset(u32_t filter_row, int element) {
    const int along_row =
        dilation.w == 1 ? element
                        : element / thin_channels * dilation.w * thin_channels + element % thin_channels;
    return ((int)(filter_row / taps.h * rows + filter_row % taps.h * dilation.h) * pitch + lead + along_row) *
           element_size;
}

} // namespace window
