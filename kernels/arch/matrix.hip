// A wave's matrix product, the same on every target: acc[row][column] += a[row][depth] * b[column][depth],
// with 16 rows and 16 columns. All lanes of the wave take part in every load and product.
//
//     using product = matrix_t<f16_t>;
//     product::accumulators_t acc = {};
//     auto a = product::a::load([&](int row, int depth) { return &pixels[row][depth]; });
//     auto b = product::b::gather([&](int column, int depth) { return filter[column][depth]; });
//     product::multiply(acc, a, b);
//     // acc[i] belongs at product::row(i), product::column(i)
#include "kernels/arch/matrix_units.hip"

namespace matrix {

// One operand. Its 16 lines are A's rows or B's columns. Each word of a lane holds consecutive depths.
template <typename T, bool IsB, int DepthBytes> struct fragment_t {
    static constexpr unit_t unit = unit_for<T>;
    static constexpr int per_word = 4 / sizeof(T);
    static constexpr int words_per_line = unit == mfma         ? DepthBytes / 16
                                          : unit == mma_sync   ? 2
                                          : unit == wmma_gfx12 ? 4
                                                               : DepthBytes / 4;
    static constexpr int lines = unit == mma_sync ? 2 : unit != plain_fma ? 1 : IsB ? 2 : 128 / wave_size;
    static constexpr int word_count = lines * words_per_line;

    words_t<word_count> words;

    static CKD_DEVICE int line_of(int word) {
        const u32_t lane = lane_id();
        if constexpr (unit == mma_sync)
            return lane / 4 + 8 * (IsB ? word / 2 : word % 2);
        else if constexpr (unit == plain_fma)
            return (IsB ? lane % 8 : lane / 8) + 16 / lines * (word / words_per_line);
        else
            return lane % 16;
    }

    static CKD_DEVICE int depth_of(int word) {
        const u32_t lane = lane_id();
        if constexpr (unit == mma_sync)
            return (lane % 4 + 4 * (IsB ? word % 2 : word / 2)) * per_word;
        else if constexpr (unit == mfma || unit == wmma_gfx12)
            return (lane / 16 * words_per_line + word) * per_word;
        else
            return word % words_per_line * per_word;
    }

    // From anywhere, an element at a time: value(line, depth) is a T.
    template <typename Value> static CKD_DEVICE fragment_t gather(Value value) {
        fragment_t fragment;
        CKD_UNROLL
        for (int word = 0; word < word_count; word++) {
            pack_t<T, per_word> elements;
            CKD_UNROLL
            for (int i = 0; i < per_word; i++)
                elements[i] = value(line_of(word), depth_of(word) + i);
            fragment.words[word] = bit_cast<u32_t>(elements);
        }
        return fragment.rounded();
    }

    // From anywhere, four aligned bytes at a time: at(line, depth) points to an element and those deeper.
    template <typename At> static CKD_DEVICE fragment_t load_words(At at) {
        return from_words([&](int line, int depth) { return *(const u32_t *)at(line, depth); });
    }

    // Four bytes at a time: bits(line, depth) is a u32_t that holds an element and those deeper.
    template <typename Bits> static CKD_DEVICE fragment_t from_words(Bits bits) {
        fragment_t fragment;
        CKD_UNROLL
        for (int word = 0; word < word_count; word++)
            fragment.words[word] = bits(line_of(word), depth_of(word));
        return fragment.rounded();
    }

    // From shared memory that holds each line in aligned pieces of 16 bytes: at(line, depth) is an address.
    template <typename At> static CKD_DEVICE fragment_t load(At at) {
        fragment_t fragment;
#if CKD_NVIDIA
        if constexpr (unit == mma_sync) {
            ptx::ldmatrix<false>(fragment.words.elements,
                                 at(8 * half_of_lines() + lane_id() % 8, 4 * per_word * half_of_depth()));
            return fragment.rounded();
        }
#endif
        constexpr int run = words_per_line < 4 ? words_per_line : 4;
        CKD_UNROLL
        for (int word = 0; word < word_count; word += run) {
            const auto piece = read_words<run>(at(line_of(word), depth_of(word)));
            CKD_UNROLL
            for (int i = 0; i < run; i++)
                fragment.words[word + i] = piece[i];
        }
        return fragment;
    }

    // The same where each aligned piece of 16 bytes holds consecutive lines at one depth. Only
    // `transposes_in_hardware` makes that as fast as load().
    static constexpr bool transposes_in_hardware = (unit == mma_sync || CKD_CDNA == 4) && sizeof(T) == 2;

    template <typename At> static CKD_DEVICE fragment_t load_transposed(At at) {
#if CKD_NVIDIA
        if constexpr (transposes_in_hardware) {
            fragment_t fragment;
            ptx::ldmatrix<true>(fragment.words.elements,
                                at(8 * half_of_lines(), 8 * half_of_depth() + lane_id() % 8));
            return fragment;
        } else
#elif CKD_CDNA == 4
        if constexpr (transposes_in_hardware) {
            const u32_t lane = lane_id();
            pack_t<words_t<2>, word_count / 2> pairs;
            CKD_UNROLL
            for (int pair = 0; pair < word_count / 2; pair++)
                pairs[pair] = read_transposed(at(lane % 4 * 4, depth_of(2 * pair) + lane % 16 / 4));
            return bit_cast<fragment_t>(pairs);
        } else
#endif
            return gather([&](int line, int depth) { return *(const T *)at(line, depth); });
    }

  private:
    // Each eight lanes give ldmatrix the addresses of one word's quarter of the operand.
    static CKD_DEVICE int half_of_lines() {
        return (u32_t)lane_id() / (IsB ? 16 : 8) % 2;
    }

    static CKD_DEVICE int half_of_depth() {
        return (u32_t)lane_id() / (IsB ? 8 : 16) % 2;
    }

    // The instruction would truncate, which biases long sums.
    CKD_DEVICE fragment_t rounded() {
#if CKD_NVIDIA
        if constexpr (same_type<T, tf32_t>) {
            CKD_UNROLL
            for (u32_t &word : words.elements)
                word = ptx::round_to_tf32(word);
        }
#endif
        return *this;
    }
};

// The depth at which a product is fastest: a lane then loads 16 bytes of each line.
template <typename T>
constexpr int best_depth_bytes = unit_for<T> == mfma        ? 64
                                 : unit_for<T> == plain_fma ? 16
                                                            : 32;

} // namespace matrix

// A and B are both f16_t, bf16_t, f32_t, tf32_t or i8_t, or what matrix::operand_t makes of two fp8 types.
// DepthBytes is 32, or matrix::best_depth_bytes.
template <typename A, typename B = A, int DepthBytes = 32> struct matrix_t {
    using a = matrix::fragment_t<A, false, DepthBytes>;
    using b = matrix::fragment_t<B, true, DepthBytes>;
    using acc_t = choose_t<is_integer<A>, i32_t, f32_t>;

    static constexpr matrix::unit_t unit = matrix::unit_for<A>;
    static constexpr int depth = DepthBytes / sizeof(A);
    static constexpr int acc_count = 256 / wave_size;
    // From each multiple of `run`, that many accumulators lie in consecutive columns of one row.
    static constexpr int run = unit == matrix::mma_sync                             ? 2
                               : unit == matrix::mfma || unit == matrix::wmma_gfx12 ? 4
                                                                                    : 1;

    using accumulators_t = pack_t<acc_t, acc_count>;

    static CKD_DEVICE int row(int which) {
        return a::line_of(unit == matrix::mma_sync    ? which / 2 % 2
                          : unit == matrix::plain_fma ? which / 2 * a::words_per_line
                                                      : 0);
    }

    static CKD_DEVICE int column(int which) {
        const u32_t lane = lane_id();
        if constexpr (unit == matrix::mma_sync)
            return 8 * (which / 4) + 2 * (lane % 4) + which % 2;
        else if constexpr (unit == matrix::plain_fma)
            return b::line_of(which % 2 * b::words_per_line);
        else if constexpr (unit == matrix::wmma_gfx11)
            return 2 * which + lane / 16;
        else
            return acc_count * (lane / 16) + which;
    }

    static CKD_DEVICE void multiply(accumulators_t &acc, const a &rows, const b &columns) {
        if constexpr (unit != matrix::plain_fma) {
            matrix::issue<A, B>(acc, rows.words, columns.words);
        } else {
            const auto left = convert<acc_t>(bit_cast<pack_t<A, a::lines * depth>>(rows.words));
            const auto right = convert<acc_t>(bit_cast<pack_t<B, b::lines * depth>>(columns.words));
            CKD_UNROLL
            for (int k = 0; k < depth; k++) {
                CKD_UNROLL
                for (int i = 0; i < acc_count; i++)
                    acc[i] = plus_product(acc[i], left[i / 2 * depth + k], right[i % 2 * depth + k]);
            }
        }
    }

  private:
    static CKD_DEVICE f32_t plus_product(f32_t sum, f32_t left, f32_t right) {
        return multiply_add(left, right, sum);
    }

    static CKD_DEVICE i32_t plus_product(i32_t sum, i32_t left, i32_t right) {
        return (i32_t)((u32_t)sum + (u32_t)(left * right));
    }
};

// Where a byte of a row of RowBytes lies in a tile of shared memory, so that the same 16 bytes of eight
// consecutive rows fall in different banks. The tile starts at a multiple of 128 bytes.
template <int RowBytes> CKD_DEVICE u32_t swizzled(u32_t row, u32_t byte) {
    static_assert(RowBytes % 16 == 0, "rows are whole pieces");
    constexpr u32_t period = RowBytes % 128 == 0 ? 8 : (RowBytes & -RowBytes) / 16;
    return row * RowBytes + (byte ^ row / (8 / period) % period * 16);
}
