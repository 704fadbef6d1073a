// Element types, and conversions between them: to nearest even; saturating for i8, i32 and fp8; NaN to
// integer 0.
#include "kernels/arch/platform.hip"
#include "kernels/arch/ptx.hip"

using f32_t = float;
using f64_t = double;
using i8_t = signed char;
using i32_t = int;

struct f16_t {
    u16_t bits;
};

struct bf16_t {
    u16_t bits;
};

// FNUZ formats have no infinity and no negative zero, whose code is their only NaN.
template <int MantissaBits, bool Fnuz> struct fp8_t {
    static constexpr int mantissa_bits = MantissaBits;
    static constexpr bool fnuz = Fnuz;
    static constexpr int bias = (64 >> MantissaBits) - (Fnuz ? 0 : 1);
    static constexpr u32_t largest = Fnuz ? 0x7F : MantissaBits == 3 ? 0x7E : 0x7B;
    u8_t bits;
};

using e4m3_t = fp8_t<3, false>;
using e5m2_t = fp8_t<2, false>;
using e4m3_fnuz_t = fp8_t<3, true>;
using e5m2_fnuz_t = fp8_t<2, true>;

template <typename T> constexpr bool is_integer = same_type<T, i8_t> || same_type<T, i32_t>;
template <typename T> constexpr bool is_fp8 = false;
template <int MantissaBits, bool Fnuz> constexpr bool is_fp8<fp8_t<MantissaBits, Fnuz>> = true;

template <int Bytes> constexpr int natural_alignment = Bytes % 16 == 0 ? 16 : Bytes & -Bytes;

// N elements, aligned so that one load or store moves up to 16 bytes of them.
template <typename T, int N> struct alignas(natural_alignment<sizeof(T) * N>) pack_t {
    T elements[N];

    CKD_DEVICE T &operator[](int index) {
        return elements[index];
    }
    CKD_DEVICE const T &operator[](int index) const {
        return elements[index];
    }
};

// Moving values as plain integers keeps compilers from taking them apart into their elements.
template <int Bytes>
using bits_of_t = choose_t<Bytes == 1, u8_t, choose_t<Bytes == 2, u16_t, pack_t<u32_t, (Bytes + 3) / 4>>>;

namespace conversion {

CKD_DEVICE f32_t widen(f16_t value) {
#if CKD_PTX
    return ptx::f32_from_f16(value.bits);
#else
    return (f32_t)bit_cast<_Float16>(value);
#endif
}

CKD_DEVICE f32_t widen(bf16_t value) {
    return bit_cast<f32_t>((u32_t)value.bits << 16);
}

// An fp8's fields, moved into an f16's, give its value times a power of two, subnormals included.
template <int MantissaBits, bool Fnuz> CKD_DEVICE f32_t widen(fp8_t<MantissaBits, Fnuz> value) {
    const u32_t sign = value.bits & 0x80, magnitude = value.bits & 0x7F;
    if constexpr (MantissaBits == 2 && !Fnuz) {
        return widen(f16_t{(u16_t)(value.bits << 8)});
    } else {
        f32_t result;
        if constexpr (MantissaBits == 3)
            result = widen(f16_t{(u16_t)(sign << 8 | magnitude << 7)}) * (Fnuz ? 128.0f : 256.0f);
        else if (magnitude >= 0x7C) // finite here, but infinity or NaN in f16
            result = widen(f16_t{(u16_t)((value.bits - 4) << 8)});
        else
            result = widen(f16_t{(u16_t)(value.bits << 8)}) * 0.5f;
        return (Fnuz ? value.bits == 0x80 : magnitude == 0x7F) ? bit_cast<f32_t>(0x7FC00000u) : result;
    }
}

template <typename T> CKD_DEVICE f32_t widen(T value) {
    return (f32_t)value;
}

template <typename To> CKD_DEVICE To round_to_fp8(f32_t value) {
    constexpr int dropped = 23 - To::mantissa_bits;
    constexpr u32_t least_normal = (u32_t)(128 - To::bias) << 23;
    const u32_t sign = bit_cast<u32_t>(value) >> 24 & 0x80, magnitude = bit_cast<u32_t>(value) & 0x7FFFFFFF;
    u32_t code;
    if (magnitude < least_normal) {
        // The sum's last bit is worth one subnormal step, so the adder does the rounding.
        constexpr u32_t anchor = least_normal + ((u32_t)dropped << 23);
        code = bit_cast<u32_t>(bit_cast<f32_t>(magnitude) + bit_cast<f32_t>(anchor)) - anchor;
    } else {
        const u32_t rounded = magnitude + (1u << (dropped - 1)) - 1 + (magnitude >> dropped & 1);
        code = smaller((rounded - least_normal + (1u << 23)) >> dropped, +To::largest);
    }
    if (magnitude > 0x7F800000)
        return To{(u8_t)(To::fnuz ? 0x80 : 0x7F)};
    return To{(u8_t)(To::fnuz && code == 0 ? 0 : code | sign)};
}

template <typename To, typename Real> CKD_DEVICE To round_to_integer(Real value) {
#if CKD_PTX
    if constexpr (same_type<To, i8_t> && same_type<Real, f32_t>)
        return (To)ptx::i8_from_f32(value);
    else
        return (To)larger(smaller(ptx::i32_from(value), same_type<To, i8_t> ? 127 : 0x7FFFFFFF),
                          same_type<To, i8_t> ? -128 : -0x7FFFFFFF - 1);
#else
    constexpr int most = same_type<To, i8_t> ? 127 : 0x7FFFFFFF;
    const Real whole =
        same_type<Real, f32_t> ? (Real)__builtin_rintf((f32_t)value) : (Real)__builtin_rint(value);
    return (To)(whole >= (Real)most          ? most
                : whole <= (Real)(-most - 1) ? -most - 1
                : whole == whole             ? (int)whole
                                             : 0);
#endif
}

template <typename To> CKD_DEVICE To narrow(f32_t value) {
    if constexpr (is_integer<To>) {
        return round_to_integer<To>(value);
    } else if constexpr (is_fp8<To>) {
#if CKD_PTX >= 890
        if constexpr (!To::fnuz)
            return To{(u8_t)ptx::fp8_pair<To::mantissa_bits>(value, 0.0f)};
        else
#endif
            return round_to_fp8<To>(value);
    } else if constexpr (same_type<To, f16_t>) {
#if CKD_PTX
        return f16_t{(u16_t)ptx::f16_pair(value, 0.0f)};
#else
        return bit_cast<f16_t>((_Float16)value);
#endif
    } else if constexpr (same_type<To, bf16_t>) {
#if CKD_PTX
        return bf16_t{(u16_t)ptx::bf16_pair(value, 0.0f)};
#else
        const u32_t bits = bit_cast<u32_t>(value);
        return bf16_t{(u16_t)(value == value ? (bits + 0x7FFF + (bits >> 16 & 1)) >> 16 : 0x7FFF)};
#endif
    } else {
        return (To)value;
    }
}

// Marks an inexact result in its last bit, so that rounding it again is as good as rounding once.
CKD_DEVICE f32_t round_to_odd(f64_t value) {
    const f32_t nearest = (f32_t)value;
    const u32_t bits = bit_cast<u32_t>(nearest);
    if (!(nearest < value || nearest > value))
        return nearest;
    return bit_cast<f32_t>((bits - ((nearest > value) == (value > 0) ? 1 : 0)) | 1);
}

} // namespace conversion

template <typename To, typename From> CKD_DEVICE To convert(From value) {
    if constexpr (same_type<To, From>)
        return value;
    else if constexpr (is_integer<From> && same_type<To, i8_t>)
        return (To)larger(smaller(value, 127), -128);
    else if constexpr (is_integer<From> && (same_type<To, i32_t> || same_type<To, f64_t>))
        return (To)value;
    else if constexpr (same_type<From, f64_t> && is_integer<To>)
        return conversion::round_to_integer<To>(value);
    else if constexpr (same_type<From, f64_t> && !same_type<To, f32_t>)
        return conversion::narrow<To>(conversion::round_to_odd(value));
    else
        return conversion::narrow<To>(conversion::widen(value));
}

namespace conversion {

template <typename To, typename From> CKD_DEVICE pack_t<To, 2> convert_pair(pack_t<From, 2> pair) {
    using result_t = pack_t<To, 2>;
    if constexpr (same_type<From, bf16_t> && same_type<To, f32_t>) {
        const u32_t bits = bit_cast<u32_t>(pair);
#if CKD_PTX
        return result_t{{ptx::f32_from_bf16<0>(bits), ptx::f32_from_bf16<1>(bits)}};
#else
        return result_t{{bit_cast<f32_t>(bits << 16), bit_cast<f32_t>(bits & 0xFFFF0000)}};
#endif
    }
#if CKD_PTX
    else if constexpr (same_type<From, f16_t> && same_type<To, f32_t>) {
        result_t result;
        ptx::f32_from_f16_pair(bit_cast<u32_t>(pair), result[0], result[1]);
        return result;
    } else if constexpr (same_type<From, f32_t> && same_type<To, f16_t>) {
        return bit_cast<result_t>(ptx::f16_pair(pair[0], pair[1]));
    } else if constexpr (same_type<From, f32_t> && same_type<To, bf16_t>) {
        return bit_cast<result_t>(ptx::bf16_pair(pair[0], pair[1]));
    }
#endif
#if CKD_PTX >= 890
    else if constexpr (same_type<From, f32_t> && (same_type<To, e4m3_t> || same_type<To, e5m2_t>)) {
        return bit_cast<result_t>(ptx::fp8_pair<To::mantissa_bits>(pair[0], pair[1]));
    } else if constexpr (same_type<From, e4m3_t> && same_type<To, f16_t>) {
        return bit_cast<result_t>(ptx::f16_pair_from_e4m3(bit_cast<u16_t>(pair)));
    }
#endif
    else if constexpr (same_type<From, e5m2_t> && same_type<To, f16_t>) {
        return result_t{{f16_t{(u16_t)(pair[0].bits << 8)}, f16_t{(u16_t)(pair[1].bits << 8)}}};
    } else {
        return result_t{{convert<To>(pair[0]), convert<To>(pair[1])}};
    }
}

// Four bytes from f32, as one word: the compiler would put them together one by one.
template <typename To> CKD_DEVICE u32_t narrow_four(const f32_t *values) {
#if CKD_PTX
    if constexpr (same_type<To, i8_t>)
        return ptx::i8_pair(values[0], values[1], ptx::i8_pair(values[2], values[3]));
#endif
#if CKD_PTX >= 890
    if constexpr (same_type<To, e4m3_t> || same_type<To, e5m2_t>)
        return ptx::word_of(ptx::fp8_pair<To::mantissa_bits>(values[0], values[1]),
                            ptx::fp8_pair<To::mantissa_bits>(values[2], values[3]));
#endif
    return bit_cast<u32_t>(pack_t<To, 4>{
        {narrow<To>(values[0]), narrow<To>(values[1]), narrow<To>(values[2]), narrow<To>(values[3])}});
}

} // namespace conversion

// Several elements at a time where the hardware can.
template <typename To, typename From, int N> CKD_DEVICE pack_t<To, N> convert(pack_t<From, N> values) {
    if constexpr (same_type<To, From>) {
        return values;
    } else if constexpr (CKD_NVIDIA && same_type<From, f32_t> && sizeof(To) == 1 && N % 4 == 0) {
        pack_t<u32_t, N / 4> words;
        CKD_UNROLL
        for (int i = 0; i < N / 4; i++)
            words[i] = conversion::narrow_four<To>(&values[4 * i]);
        return bit_cast<pack_t<To, N>>(words);
    } else if constexpr (N % 2 == 0) {
        const auto pairs = bit_cast<pack_t<pack_t<From, 2>, N / 2>>(values);
        pack_t<pack_t<To, 2>, N / 2> results;
        CKD_UNROLL
        for (int i = 0; i < N / 2; i++)
            results[i] = conversion::convert_pair<To>(pairs[i]);
        return bit_cast<pack_t<To, N>>(results);
    } else {
        pack_t<To, N> results;
        CKD_UNROLL
        for (int i = 0; i < N; i++)
            results[i] = convert<To>(values[i]);
        return results;
    }
}
