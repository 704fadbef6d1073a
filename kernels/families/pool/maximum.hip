// The running maximum of N elements, with the tap that each came from: the first of equals, or the last NaN.
// Whoever ignores the taps pays nothing for them.
#include "kernels/common/words.hip"
#include "kernels/families/pool/merge.hip"

template <typename T, int N, bool Paired = CKD_NVIDIA >= 800 && sizeof(T) == 2 && N % 2 == 0>
struct maximum_t {
    using held_t = choose_t<is_integer<T>, int, float>;
    pack_t<held_t, N> best = repeated<held_t, N>(is_integer<T> ? (held_t)-128 : (held_t)nothing());
    int chosen[N] = {};

    CKD_DEVICE void take(const words_t<pack_t<T, N>> &next, int tap, bool is_first) {
        const auto values = convert<held_t>(next.value());
        CKD_UNROLL
        for (int i = 0; i < N; i++) {
            chosen[i] = is_first || values[i] > best[i] || values[i] != values[i] ? tap : chosen[i];
            best[i] = is_integer<T> ? larger(best[i], values[i]) : (held_t)merged(best[i], values[i]);
        }
    }

    CKD_DEVICE pack_t<float, N> values() const {
        return convert<float>(best);
    }

    CKD_DEVICE u8_t tap(int i) const {
        return (u8_t)chosen[i];
    }
};

// Two elements to a register, as they were loaded. In f32, a 3x3 window takes longer than its memory does.
template <typename T, int N> struct maximum_t<T, N, true> {
    using pairs_t = pack_t<u32_t, N / 2>;
    static constexpr bool is_f16 = same_type<T, f16_t>;
    pairs_t best = repeated<u32_t, N / 2>(is_f16 ? 0xFC00FC00 : 0xFF80FF80), chosen{};

    static CKD_DEVICE pack_t<float, 2> widened(u32_t pair) {
        return convert<float>(bit_cast<pack_t<T, 2>>(pair));
    }

    static CKD_DEVICE u32_t larger_pair(u32_t a, u32_t b) {
#if CKD_PTX
        if constexpr (is_f16)
            asm("max.NaN.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
        else
            asm("max.NaN.bf16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
        return a;
#else
        auto values = widened(a);
        merge(values, widened(b));
        return bit_cast<u32_t>(convert<T>(values));
#endif
    }

    // Ones in each half where `a` is greater, or is NaN.
    static CKD_DEVICE u32_t wins(u32_t a, u32_t b) {
#if CKD_PTX >= 900
        u32_t greater, is_nan;
        if constexpr (is_f16)
            asm("set.gt.u32.f16x2 %0, %2, %3; set.nan.u32.f16x2 %1, %2, %2;"
                : "=&r"(greater), "=r"(is_nan)
                : "r"(a), "r"(b));
        else
            asm("set.gt.u32.bf16x2 %0, %2, %3; set.nan.u32.bf16x2 %1, %2, %2;"
                : "=&r"(greater), "=r"(is_nan)
                : "r"(a), "r"(b));
        return greater | is_nan;
#else
        const auto left = widened(a), right = widened(b);
        return (left[0] > right[0] || left[0] != left[0] ? 0xFFFF : 0) |
               (left[1] > right[1] || left[1] != left[1] ? 0xFFFF0000 : 0);
#endif
    }

    CKD_DEVICE void take(const words_t<pack_t<T, N>> &next, int tap, bool is_first) {
        const auto pairs = bit_cast<pairs_t>(next);
        CKD_UNROLL
        for (int i = 0; i < N / 2; i++) {
            const u32_t mask = wins(pairs[i], best[i]) | (is_first ? ~0u : 0);
            chosen[i] = (chosen[i] & ~mask) | (tap * 0x10001u & mask);
            best[i] = larger_pair(best[i], pairs[i]);
        }
    }

    CKD_DEVICE pack_t<float, N> values() const {
        return convert<float>(bit_cast<pack_t<T, N>>(best));
    }

    CKD_DEVICE u8_t tap(int i) const {
        return (u8_t)(chosen[i / 2] >> i % 2 * 16);
    }
};

// Of i8 elements, without their taps. A 16-bit maximum has the larger of two high bytes, whatever lies below.
template <int N> struct byte_maximum_t {
    pack_t<u32_t, N / 4> even = repeated<u32_t, N / 4>(0x80008000), odd = even;

    static CKD_DEVICE u32_t larger_halves(u32_t a, u32_t b) {
#if CKD_PTX >= 900
        asm("max.s16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
        return a;
#else
        return (larger((int)a, (int)b) & 0xFFFF0000) | (u16_t)larger((short)a, (short)b);
#endif
    }

    CKD_DEVICE void take(const words_t<pack_t<i8_t, N>> &next, int, bool) {
        CKD_UNROLL
        for (int i = 0; i < N / 4; i++) {
            even[i] = larger_halves(even[i], next.words[i] << 8);
            odd[i] = larger_halves(odd[i], next.words[i]);
        }
    }

    CKD_DEVICE pack_t<float, N> values() const {
        pack_t<float, N> values;
        CKD_UNROLL
        for (int i = 0; i < N; i++)
            values[i] = (float)(i8_t)((i % 2 ? odd : even)[i / 4] >> (i & 2 ? 24 : 8));
        return values;
    }

    CKD_DEVICE u8_t tap(int) const {
        return 0;
    }
};
