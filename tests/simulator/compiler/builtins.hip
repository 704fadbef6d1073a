// Put in front of every kernel that is built for the simulator: the compiler's builtins, and the second half
// of kernels/arch/ptx.hip.
#include "tests/simulator/machine/abi.h"
#include "tests/simulator/machine/hopper_abi.h"

namespace simulator {

template <typename Params> Params params_of(void (*kernel)(Params));

template <typename Params, void (*Kernel)(Params)> void run(const void *params) {
    Kernel(*(const Params *)params);
}

template <simulator_layout_t Layout, simulator_type_t AType, simulator_type_t BType, int Columns, int Depth,
          int ABytes, typename A, typename B, typename Sums>
__attribute__((always_inline)) inline void multiply(const A &a, const B &b, Sums &sums) {
    static_assert(sizeof a == ABytes && sizeof b == ABytes * Columns / 16, "not this instruction's operands");
    static constexpr simulator_matrix_t instruction = {Layout, AType, BType, 16, Columns, Depth};
    simulator_multiply(&instruction, &a, &b, &sums);
}

} // namespace simulator

#define CKD_ENTRY(name)                                                                                      \
    using entry_params_t = decltype(simulator::params_of(name));                                             \
    extern "C" __attribute__((visibility("default"))) const simulator_entry_t simulator_entry_##name = {     \
        simulator::run<entry_params_t, name>, sizeof(entry_params_t), CKD_WAVE_SIZE};

#define __builtin_amdgcn_workitem_id_x() simulator_thread()
#define __builtin_amdgcn_workgroup_id_x() simulator_block(0)
#define __builtin_amdgcn_workgroup_id_y() simulator_block(1)
#define __builtin_amdgcn_workgroup_id_z() simulator_block(2)
#define __builtin_amdgcn_s_barrier() simulator_block_barrier()
#define __builtin_amdgcn_wave_barrier() simulator_wave_barrier()
#define __builtin_amdgcn_ds_bpermute(address, value) simulator_shuffle(value, (address) / 4)
#define __builtin_amdgcn_s_sleep(time) simulator_sleep()
// One fiber runs at a time, so only the compiler has to be kept in order.
#define __builtin_amdgcn_fence(order, scope) __atomic_signal_fence(order)

// Bytes 0 to 3 are the second operand's. Selectors past 7, which give constants and signs, are not used.
inline unsigned __builtin_amdgcn_perm(unsigned high, unsigned low, unsigned selectors) {
    const unsigned long bytes = (unsigned long)high << 32 | low;
    unsigned result = 0;
    for (int shift = 0; shift < 32; shift += 8)
        result |= (unsigned)(bytes >> 8 * (selectors >> shift & 7) & 0xFF) << shift;
    return result;
}

#define MFMA(name, a_type, b_type, depth, bytes)                                                             \
    template <typename Operand, typename Sums>                                                               \
    Sums __builtin_amdgcn_mfma_##name(Operand a, Operand b, Sums sums, int, int, int) {                      \
        simulator::multiply<SIMULATOR_MFMA, SIMULATOR_##a_type, SIMULATOR_##b_type, 16, depth, bytes>(a, b,  \
                                                                                                      sums); \
        return sums;                                                                                         \
    }

#define WMMA(name, layout, a_type, b_type, bytes)                                                            \
    template <typename Operand, typename Sums>                                                               \
    Sums __builtin_amdgcn_wmma_##name(Operand a, Operand b, Sums sums) {                                     \
        simulator::multiply<layout, SIMULATOR_##a_type, SIMULATOR_##b_type, 16, 16, bytes>(a, b, sums);      \
        return sums;                                                                                         \
    }

#define WMMA_INTEGER(name, layout, bytes)                                                                    \
    template <typename Operand, typename Sums>                                                               \
    Sums __builtin_amdgcn_wmma_##name(bool a_signed, Operand a, bool b_signed, Operand b, Sums sums,         \
                                      bool clamps) {                                                         \
        if (!a_signed || !b_signed || clamps)                                                                \
            __builtin_trap();                                                                                \
        simulator::multiply<layout, SIMULATOR_I8, SIMULATOR_I8, 16, 16, bytes>(a, b, sums);                  \
        return sums;                                                                                         \
    }

// Each target gets only the instructions that it has.
#if defined(__gfx908__) || defined(__gfx90a__) || defined(__gfx942__) || defined(__gfx950__)
MFMA(f32_16x16x4f32, F32, F32, 4, 4)
MFMA(f32_16x16x16f16, F16, F16, 16, 8)
#endif
#if defined(__gfx908__) || defined(__gfx90a__)
MFMA(f32_16x16x8bf16, BF16, BF16, 8, 4)
MFMA(i32_16x16x16i8, I8, I8, 16, 4)
#endif
#if defined(__gfx90a__) || defined(__gfx942__) || defined(__gfx950__)
MFMA(f32_16x16x16bf16_1k, BF16, BF16, 16, 8)
#endif
#if defined(__gfx942__)
MFMA(i32_16x16x32_i8, I8, I8, 32, 8)
MFMA(f32_16x16x32_fp8_fp8, E4M3_FNUZ, E4M3_FNUZ, 32, 8)
MFMA(f32_16x16x32_fp8_bf8, E4M3_FNUZ, E5M2_FNUZ, 32, 8)
MFMA(f32_16x16x32_bf8_fp8, E5M2_FNUZ, E4M3_FNUZ, 32, 8)
MFMA(f32_16x16x32_bf8_bf8, E5M2_FNUZ, E5M2_FNUZ, 32, 8)
#elif defined(__gfx950__)
MFMA(i32_16x16x32_i8, I8, I8, 32, 8)
MFMA(f32_16x16x32_fp8_fp8, E4M3, E4M3, 32, 8)
MFMA(f32_16x16x32_fp8_bf8, E4M3, E5M2, 32, 8)
MFMA(f32_16x16x32_bf8_fp8, E5M2, E4M3, 32, 8)
MFMA(f32_16x16x32_bf8_bf8, E5M2, E5M2, 32, 8)
MFMA(f32_16x16x32_f16, F16, F16, 32, 16)
MFMA(f32_16x16x32_bf16, BF16, BF16, 32, 16)
MFMA(i32_16x16x64_i8, I8, I8, 64, 16)
#elif defined(__gfx1100__)
WMMA(f32_16x16x16_f16_w32, SIMULATOR_WMMA_GFX11, F16, F16, 32)
WMMA(f32_16x16x16_bf16_w32, SIMULATOR_WMMA_GFX11, BF16, BF16, 32)
WMMA_INTEGER(i32_16x16x16_iu8_w32, SIMULATOR_WMMA_GFX11, 16)
#elif defined(__gfx1201__)
WMMA(f32_16x16x16_f16_w32_gfx12, SIMULATOR_WMMA_GFX12, F16, F16, 16)
WMMA(f32_16x16x16_bf16_w32_gfx12, SIMULATOR_WMMA_GFX12, BF16, BF16, 16)
WMMA(f32_16x16x16_fp8_fp8_w32_gfx12, SIMULATOR_WMMA_GFX12, E4M3, E4M3, 8)
WMMA(f32_16x16x16_fp8_bf8_w32_gfx12, SIMULATOR_WMMA_GFX12, E4M3, E5M2, 8)
WMMA(f32_16x16x16_bf8_fp8_w32_gfx12, SIMULATOR_WMMA_GFX12, E5M2, E4M3, 8)
WMMA(f32_16x16x16_bf8_bf8_w32_gfx12, SIMULATOR_WMMA_GFX12, E5M2, E5M2, 8)
WMMA_INTEGER(i32_16x16x16_iu8_w32_gfx12, SIMULATOR_WMMA_GFX12, 8)
#endif

#undef MFMA
#undef WMMA
#undef WMMA_INTEGER

#ifdef __CUDA_ARCH__
namespace ptx {

inline unsigned shared_address(const void *pointer) {
    return (const char *)pointer - (const char *)simulator_shared_memory();
}

inline unsigned round_to_tf32(unsigned bits) {
    return (bits & 0x7F800000) == 0x7F800000 ? bits : (bits + 0x1000) & ~0x1FFFu;
}

template <bool Transposed, int Count>
__attribute__((always_inline)) inline void ldmatrix(unsigned (&registers)[Count], const void *row) {
    simulator_load_matrices(registers, Count, row, Transposed);
}

#define MMA(name, sum_type, type, depth)                                                                     \
    template <int Words>                                                                                     \
    void name(sum_type(&sums)[4], const unsigned(&a)[Words], const unsigned(&b)[Words / 2]) {                \
        simulator::multiply<SIMULATOR_MMA, type, type, 8, depth * Words / 4, 4 * Words>(a, b, sums);         \
    }

MMA(mma_f16, float, SIMULATOR_F16, 16)
MMA(mma_bf16, float, SIMULATOR_BF16, 16)
MMA(mma_tf32, float, SIMULATOR_TF32, 8)
MMA(mma_i8, int, SIMULATOR_I8, 32)

#undef MMA

template <int Bytes, bool ReadAgain>
__attribute__((always_inline)) inline void cp_async(void *shared, const void *global, bool valid) {
    simulator_copy_async(shared, valid ? global : nullptr, Bytes);
}

inline void cp_async_commit() {
    simulator_copy_commit();
}

template <int Pending> __attribute__((always_inline)) inline void cp_async_wait() {
    simulator_copy_wait(Pending);
}

} // namespace ptx
#endif
