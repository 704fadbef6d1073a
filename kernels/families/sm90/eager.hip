// TMA can load nothing until its map has arrived, which in a launch that does not overlap another is long
// after the start. Meanwhile the consumers can copy the first stages themselves.
#include "kernels/arch/memory.hip"
#include "kernels/families/sm90/hopper.hip"

// Copies what TMA would: a swizzled box, with zeros past the matrix's edges. The first `Threads` take part.
template <int Rows, int RowBytes, int Threads>
CKD_DEVICE void copy_box(char *box, const plain_matrix_t &matrix, int first_row, int first_column) {
    constexpr u32_t row_pieces = RowBytes / 16, pass_rows = Threads / row_pieces;
    const u32_t thread = thread_id(), own_row = thread / row_pieces;
    const int column = first_column + thread % row_pieces * 8;
    const int rows_left = column < matrix.columns ? matrix.rows - first_row : 0;
    const buffer_t<u64_t> buffer{matrix.data};
    u64_t offset = (first_row + own_row) * matrix.pitch + 2 * column;
    box += 16 * (thread ^ thread / 8 % row_pieces);
    CKD_UNROLL
    for (u32_t row = 0; row < Rows; row += pass_rows, offset += pass_rows * matrix.pitch)
        if (row + pass_rows <= Rows || row + own_row < Rows)
            buffer.copy<16>(box + row * RowBytes, offset, (int)(row + own_row) < rows_left);
}

// After this, wgmma may read what all of them copied.
template <int Threads> CKD_DEVICE void wait_for_boxes(int barrier) {
    commit_copies();
    wait_for_copies();
    hopper::fence_async_proxy();
    hopper::named_barrier_sync(barrier, Threads);
}
