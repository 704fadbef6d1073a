// The weight gradient. For each row of the filter, a wave sums over lines the products of every column of x
// with every column of dy. A tap is the sum of one diagonal of that matrix, which is taken once, at the end.
// A block has a part of the filter, of `filter_d` planes and `filter_h` rows: as much as registers hold.
//
// Shared memory holds the stacks of x and of dy. At the end it holds one row's matrix for each wave,
// [column of dy][matrix_pitch].
#include "kernels/families/banded/tile.hip"

using target_t = stack_t<element_t, CKD_TARGET>;
using row_acc_t = product::accumulators_t[chunks];
using filter_acc_t = row_acc_t[filter_d][filter_h];

// A wave has several channels, or a team of waves divides one channel's lines.
constexpr int wave_channels = (slab_channels + waves - 1) / waves,
              team = waves * wave_channels / slab_channels;
constexpr int matrix_pitch = chunks * chunk_columns + 4;

// Lines past the tile's last would count it again.
template <typename Fragment> CKD_DEVICE Fragment without_repeats(Fragment fragment, int group) {
    if constexpr (lines % group_lines != 0) {
        CKD_UNROLL
        for (int word = 0; word < Fragment::word_count; word++) {
            const int left = lines - group * group_lines - Fragment::depth_of(word);
            fragment.words[word] &= left > 1 ? ~0u : left == 1 ? 0xFFFFu : 0;
        }
    }
    return fragment;
}

CKD_DEVICE void add_lines(const element_t *x, const element_t *dy, int group, filter_acc_t &acc) {
    const auto start = [&](int line) { return line_start(group * group_lines + line); };
    product::b dy_rows[strip];
    CKD_UNROLL
    for (int row = 0; row < strip; row++) {
        const auto at = [&](u32_t column, int line) {
            return dy + target_t::offset_of(start(line)) + column % piece +
                   target_t::offset_of({0, 0, row, 0});
        };
        dy_rows[row] = without_repeats(product::b::load_transposed(at), group);
    }
    CKD_UNROLL
    for (int layer = 0; layer < filter_d * chunks; layer++) {
        const int z = layer / chunks, chunk = layer % chunks;
        CKD_UNROLL
        for (int row = 0; row < source_rows; row++) {
            const auto at = [&](int column, int line) {
                return x + source_t::offset_of(start(line)) + column +
                       source_t::offset_of({0, z * dilation_d, row, chunk * chunk_columns});
            };
            const auto x_row = without_repeats(product::a::load_transposed(at), group);
            CKD_UNROLL
            for (int y = 0; y < filter_h; y++)
                if (row >= y * dilation_h && row < y * dilation_h + strip)
                    product::multiply(acc[z][y][chunk], x_row, dy_rows[row - y * dilation_h]);
            keep_instruction_order();
        }
    }
}

// The slice has the groups in C's place.
CKD_DEVICE void write_diagonals(const params_t &params, int slice, int channel, int z, int y,
                                const row_acc_t &acc) {
    f32_t *const matrix = shared_memory<f32_t>() + wave_id() * piece * matrix_pitch;
    CKD_UNROLL
    for (int i = 0; i < chunks * used_accumulators; i++) {
        const int chunk = i / used_accumulators, which = i % used_accumulators;
        if (is_used(which))
            matrix[product::column(which) * matrix_pitch + chunk * chunk_columns + product::row(which)] =
                acc[chunk][which];
    }
    wave_barrier();
    CKD_NO_UNROLL
    for (int x = lane_id(); x < filter_w; x += wave_size) {
        pack_t<f32_t, 1> sum{};
        CKD_UNROLL
        for (int column = 0; column < piece; column++)
            sum[0] += matrix[column * matrix_pitch + column + shift + x * dilation_w];
        const auto position = epilogue::locate(params.epilogue, 0, 0, channel, z, y, x);
        epilogue::store(params.epilogue, epilogue::shifted(position, slice * params.slice_stride), sum);
    }
    wave_barrier();
}

CKD_KERNEL(CKD_THREADS, CKD_RESIDENT_BLOCKS) banded_correlate(CKD_PARAMS(params_t) params) {
    const block_t block = own_block(params);
    int part = block_id(1);
    const int first_y = divmod(part, params.parts_down) * filter_h, first_z = part * filter_d;
    const point_t pad = params.pad + -point_t{0, first_z * dilation_d, first_y * dilation_h, 0};
    const int first_member = wave_id() / team * wave_channels, rank = wave_id() % team;
    source_t x(shared_memory(), pad);
    target_t dy(shared_memory() + source_t::bytes);
    const auto fetch = [&](int tile) {
        if (tile < params.tiles) {
            const point_t start = tile_start(params, tile);
            x.fetch(params.source, block, start + -pad);
            dy.fetch(params.target, block, start);
        }
    };
    pdl_wait();
    pdl_launch_dependents();
    fetch(block.turn);
    zero_shared_memory(source_t::bytes + target_t::bytes);
    block_barrier();

    filter_acc_t acc[wave_channels]{};
    CKD_NO_UNROLL
    for (int tile = block.turn; tile < params.tiles; tile += params.turns) {
        const point_t start = tile_start(params, tile);
        x.stage(params.source, block, start + -pad);
        dy.stage(params.target, block, start);
        fetch(tile + params.turns);
        shared_barrier();
        CKD_NO_UNROLL
        for (int group = rank; group < groups; group += team) {
            CKD_UNROLL
            for (int i = 0; i < wave_channels; i++)
                add_lines(x.channel(first_member + i), dy.channel(first_member + i), group, acc[i]);
        }
        shared_barrier();
    }

    CKD_UNROLL
    for (int i = 0; i < wave_channels * filter_d * filter_h; i++) {
        const int member = i / (filter_d * filter_h), z = i / filter_h % filter_d, y = i % filter_h;
        if (first_member + member < block.channels && first_z + z < params.filter_planes &&
            first_y + y < params.filter_rows)
            write_diagonals(params, block.turn * team + rank, block.first_channel + first_member + member,
                            first_z + z, first_y + y, acc[member][z][y]);
    }
}
