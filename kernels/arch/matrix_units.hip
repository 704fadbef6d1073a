// The matrix instructions of each target. Kernels use them through matrix.hip.
#include "kernels/arch/base.hip"

// An f32 that matrix instructions may round to 11 significant bits.
#if CKD_NVIDIA
struct tf32_t {
    u32_t bits;
};
#else
using tf32_t = f32_t;
#endif

namespace matrix {

enum unit_t { plain_fma, mma_sync, mfma, wmma_gfx11, wmma_gfx12 };

template <typename T>
constexpr unit_t unit_for = CKD_CDNA              ? mfma
                            : same_type<T, f32_t> ? plain_fma
                            : CKD_NVIDIA          ? mma_sync
                            : CKD_RDNA == 3       ? wmma_gfx11
                            : CKD_RDNA == 4       ? wmma_gfx12
                                                  : plain_fma;

// The same fp8 instruction reads FNUZ on gfx942, and OCP on gfx950 and gfx12.
template <typename T>
constexpr bool is_native_fp8 = CKD_CDNA == 3 ? same_type<T, e4m3_fnuz_t> || same_type<T, e5m2_fnuz_t>
                                             : (CKD_CDNA == 4 || CKD_RDNA == 4) &&
                                                   (same_type<T, e4m3_t> || same_type<T, e5m2_t>);

// What a T must be converted to before it is multiplied by an Other. Every fp8 widens exactly; gfx90a would
// flush those that are subnormal in f16.
template <typename T, typename Other>
using operand_t = choose_t<!is_fp8<T> || (is_native_fp8<T> && is_native_fp8<Other>), T,
                           choose_t<CKD_CDNA == 2, bf16_t, f16_t>>;

template <int Count> using words_t = pack_t<u32_t, Count>;

// From shared memory. LLVM makes a read wait for all of gfx950's direct loads unless it has an alias scope,
// which it gets from __restrict__.
template <int Count> CKD_DEVICE words_t<Count> read_words(const void *__restrict__ shared) {
#if CKD_CDNA == 4
    typedef u32_t vector_t __attribute__((vector_size(4 * Count)));
    return bit_cast<words_t<Count>>(vector_t(*(const vector_t *)shared));
#else
    return *(const words_t<Count> *)shared;
#endif
}

// What uses these words starts no earlier. keep_instruction_order() binds only the last of AMD's schedulers.
template <int Count> CKD_DEVICE void hold_back([[maybe_unused]] words_t<Count> &words) {
#if CKD_AMD && !defined(CKD_SIMULATOR)
    typedef u32_t vector_t __attribute__((vector_size(4 * Count)));
    auto vector = bit_cast<vector_t>(words);
    asm volatile("" : "+v"(vector));
    words = bit_cast<words_t<Count>>(vector);
#endif
}

#if CKD_NVIDIA

// Two instructions of eight columns each.
template <typename A, typename B, typename Acc>
CKD_DEVICE void issue(pack_t<Acc, 8> &acc, const words_t<4> &a, const words_t<4> &b) {
    CKD_UNROLL
    for (int half = 0; half < 2; half++) {
        Acc d[4] = {acc[4 * half], acc[4 * half + 1], acc[4 * half + 2], acc[4 * half + 3]};
        const u32_t columns[2] = {b[2 * half], b[2 * half + 1]};
        if constexpr (same_type<A, f16_t>)
            ptx::mma_f16(d, a.elements, columns);
        else if constexpr (same_type<A, bf16_t>)
            ptx::mma_bf16(d, a.elements, columns);
        else if constexpr (same_type<A, tf32_t>)
            ptx::mma_tf32(d, a.elements, columns);
        else
            ptx::mma_i8(d, a.elements, columns);
        CKD_UNROLL
        for (int i = 0; i < 4; i++)
            acc[4 * half + i] = d[i];
    }
}

#else

#define CKD_VECTOR(name, type, count) typedef type name __attribute__((vector_size(sizeof(type) * count)))
CKD_VECTOR(f32x4_t, float, 4);
CKD_VECTOR(f32x8_t, float, 8);
CKD_VECTOR(i32x2_t, int, 2);
CKD_VECTOR(i32x4_t, int, 4);
CKD_VECTOR(i32x8_t, int, 8);
CKD_VECTOR(f16x4_t, _Float16, 4);
CKD_VECTOR(f16x8_t, _Float16, 8);
CKD_VECTOR(f16x16_t, _Float16, 16);
CKD_VECTOR(i16x2_t, short, 2);
CKD_VECTOR(i16x4_t, short, 4);
CKD_VECTOR(i16x8_t, short, 8);
CKD_VECTOR(i16x16_t, short, 16);
#if CKD_CDNA == 4
CKD_VECTOR(bf16x8_t, __bf16, 8);

// Each 16 lanes read four rows of 16 elements from shared memory: lane l says where quarter l % 4 of row l /
// 4 is, and gets column l.
CKD_DEVICE words_t<2> read_transposed(const void *__restrict__ quarter) {
#ifdef CKD_SIMULATOR
    return bit_cast<words_t<2>>(simulator_read_transposed(quarter));
#else
    return bit_cast<words_t<2>>(
        __builtin_amdgcn_ds_read_tr16_b64_v4i16((__attribute__((address_space(3))) i16x4_t *)quarter));
#endif
}
#endif

// WMMA reads its operands from all lanes, but LLVM sinks it into the divergent branch that uses its result,
// where lanes that are off do not reload theirs. A volatile use holds it in place.
template <typename Vector> CKD_DEVICE void keep_out_of_branches([[maybe_unused]] Vector &result) {
#if CKD_RDNA && !defined(CKD_SIMULATOR)
    asm volatile("" : "+v"(result));
#endif
}

// Issues the instruction once for each operand-sized piece of the fragments. AMD's instructions give a lane
// consecutive rows, so B goes first: that makes them consecutive columns.
#define CKD_ISSUE(vector_type, operand_type, call)                                                           \
    do {                                                                                                     \
        constexpr int count = Words * 4 / sizeof(operand_type);                                              \
        using piece_t = words_t<Words / count>;                                                              \
        const auto firsts = bit_cast<pack_t<piece_t, count>>(b),                                             \
                   seconds = bit_cast<pack_t<piece_t, count>>(a);                                            \
        auto d = bit_cast<vector_type>(acc);                                                                 \
        CKD_UNROLL                                                                                           \
        for (int i = 0; i < count; i++) {                                                                    \
            const auto first = bit_cast<operand_type>(firsts[i]),                                            \
                       second = bit_cast<operand_type>(seconds[i]);                                          \
            d = call;                                                                                        \
        }                                                                                                    \
        keep_out_of_branches(d);                                                                             \
        acc = bit_cast<Accumulators>(d);                                                                     \
    } while (0)
#define CKD_MFMA(name, vector_type, operand_type)                                                            \
    CKD_ISSUE(vector_type, operand_type, __builtin_amdgcn_mfma_##name(first, second, d, 0, 0, 0))
#define CKD_WMMA(name, operand_type)                                                                         \
    CKD_ISSUE(f32x8_t, operand_type, __builtin_amdgcn_wmma_##name(first, second, d))
#define CKD_WMMA_SIGNED(name, operand_type)                                                                  \
    CKD_ISSUE(i32x8_t, operand_type, __builtin_amdgcn_wmma_##name(true, first, true, second, d, false))

template <typename T> constexpr bool is_e4m3 = same_type<T, e4m3_t> || same_type<T, e4m3_fnuz_t>;

template <int Words> CKD_DEVICE words_t<2 * Words> f32_from_f16(const words_t<Words> &words) {
    return bit_cast<words_t<2 * Words>>(convert<f32_t>(bit_cast<pack_t<f16_t, 2 * Words>>(words)));
}

template <typename A, typename B, typename Accumulators, int Words>
CKD_DEVICE void issue(Accumulators &acc, const words_t<Words> &a, const words_t<Words> &b) {
#if CKD_CDNA
#if CKD_CDNA == 4
    if constexpr (Words == 4 && same_type<A, f16_t>)
        CKD_MFMA(f32_16x16x32_f16, f32x4_t, f16x8_t);
    else if constexpr (Words == 4 && same_type<A, bf16_t>)
        CKD_MFMA(f32_16x16x32_bf16, f32x4_t, bf16x8_t);
    else if constexpr (Words == 4 && same_type<A, i8_t>)
        CKD_MFMA(i32_16x16x64_i8, i32x4_t, i32x4_t);
    else
#endif
        if constexpr (same_type<A, f32_t>)
        CKD_MFMA(f32_16x16x4f32, f32x4_t, float);
    else if constexpr (same_type<A, f16_t>)
#if CKD_CDNA == 2
        // gfx90a's f16 instruction reads anything below 2^-14 as zero, and many gradients are that small.
        issue<f32_t, f32_t>(acc, f32_from_f16(a), f32_from_f16(b));
#else
        CKD_MFMA(f32_16x16x16f16, f32x4_t, f16x4_t);
#endif
    else if constexpr (same_type<A, bf16_t>)
#if CKD_CDNA == 1
        CKD_MFMA(f32_16x16x8bf16, f32x4_t, i16x2_t);
#else
        CKD_MFMA(f32_16x16x16bf16_1k, f32x4_t, i16x4_t);
#endif
#if CKD_CDNA <= 2
    else
        CKD_MFMA(i32_16x16x16i8, i32x4_t, int);
#else
    else if constexpr (same_type<A, i8_t>)
        CKD_MFMA(i32_16x16x32_i8, i32x4_t, long);
    else if constexpr (is_e4m3<B> && is_e4m3<A>)
        CKD_MFMA(f32_16x16x32_fp8_fp8, f32x4_t, long);
    else if constexpr (is_e4m3<B>)
        CKD_MFMA(f32_16x16x32_fp8_bf8, f32x4_t, long);
    else if constexpr (is_e4m3<A>)
        CKD_MFMA(f32_16x16x32_bf8_fp8, f32x4_t, long);
    else
        CKD_MFMA(f32_16x16x32_bf8_bf8, f32x4_t, long);
#endif
#elif CKD_RDNA == 3
    if constexpr (same_type<A, f16_t>)
        CKD_WMMA(f32_16x16x16_f16_w32, f16x16_t);
    else if constexpr (same_type<A, bf16_t>)
        CKD_WMMA(f32_16x16x16_bf16_w32, i16x16_t);
    else
        CKD_WMMA_SIGNED(i32_16x16x16_iu8_w32, i32x4_t);
#elif CKD_RDNA == 4
    if constexpr (same_type<A, f16_t>)
        CKD_WMMA(f32_16x16x16_f16_w32_gfx12, f16x8_t);
    else if constexpr (same_type<A, bf16_t>)
        CKD_WMMA(f32_16x16x16_bf16_w32_gfx12, i16x8_t);
    else if constexpr (same_type<A, i8_t>)
        CKD_WMMA_SIGNED(i32_16x16x16_iu8_w32_gfx12, i32x2_t);
    else if constexpr (is_e4m3<B> && is_e4m3<A>)
        CKD_WMMA(f32_16x16x16_fp8_fp8_w32_gfx12, i32x2_t);
    else if constexpr (is_e4m3<B>)
        CKD_WMMA(f32_16x16x16_fp8_bf8_w32_gfx12, i32x2_t);
    else if constexpr (is_e4m3<A>)
        CKD_WMMA(f32_16x16x16_bf8_fp8_w32_gfx12, i32x2_t);
    else
        CKD_WMMA(f32_16x16x16_bf8_bf8_w32_gfx12, i32x2_t);
#endif
}

#endif

} // namespace matrix
