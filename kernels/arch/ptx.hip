// All of arch/'s inline PTX. The simulator supplies its own version of the second half.
#include "kernels/arch/platform.hip"

#if CKD_PTX
namespace ptx {

CKD_DEVICE float f32_from_f16(u16_t bits) {
    float result;
    asm("cvt.f32.f16 %0, %1;" : "=f"(result) : "h"(bits));
    return result;
}

CKD_DEVICE void f32_from_f16_pair(u32_t bits, float &low, float &high) {
    asm("{.reg .f16 l, h; mov.b32 {l, h}, %2; cvt.f32.f16 %0, l; cvt.f32.f16 %1, h;}"
        : "=f"(low), "=f"(high)
        : "r"(bits));
}

// The compiler thinks a shift and a mask free, and would repeat them in every branch that uses the result.
template <int Half> CKD_DEVICE float f32_from_bf16(u32_t pair) {
    float result;
    asm("prmt.b32 %0, %1, 0, %2;" : "=f"(result) : "r"(pair), "n"(Half ? 0x3244 : 0x1044));
    return result;
}

CKD_DEVICE u32_t f16_pair(float low, float high) {
    u32_t bits;
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
    return bits;
}

CKD_DEVICE u32_t bf16_pair(float low, float high) {
    u32_t bits;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
    return bits;
}

template <int MantissaBits> CKD_DEVICE u16_t fp8_pair(float low, float high) {
    u16_t bits;
    if constexpr (MantissaBits == 3)
        asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(bits) : "f"(high), "f"(low));
    else
        asm("cvt.rn.satfinite.e5m2x2.f32 %0, %1, %2;" : "=h"(bits) : "f"(high), "f"(low));
    return bits;
}

CKD_DEVICE u32_t f16_pair_from_e4m3(u16_t pair) {
    u32_t bits;
    asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(bits) : "h"(pair));
    return bits;
}

CKD_DEVICE int i8_from_f32(float value) {
    int result;
    asm("cvt.rni.sat.s8.f32 %0, %1;" : "=r"(result) : "f"(value));
    return result;
}

// Shifts two bytes in below those of `above`. The assembler makes one instruction of these three.
CKD_DEVICE u32_t i8_pair(float low, float high, u32_t above = 0) {
    asm("{.reg .s32 l, h; cvt.rni.s32.f32 l, %1; cvt.rni.s32.f32 h, %2; cvt.pack.sat.s8.s32.b32 %0, h, l, "
        "%0;}"
        : "+r"(above)
        : "f"(low), "f"(high));
    return above;
}

CKD_DEVICE u32_t word_of(u16_t low, u16_t high) {
    u32_t word;
    asm("mov.b32 %0, {%1, %2};" : "=r"(word) : "h"(low), "h"(high));
    return word;
}

CKD_DEVICE int i32_from(float value) {
    return __float2int_rn(value);
}

// From f64, the instruction turns NaN into the least integer.
CKD_DEVICE int i32_from(double value) {
    return value == value ? __double2int_rn(value) : 0;
}

CKD_DEVICE float rough_reciprocal(float value) {
    asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(value));
    return value;
}

CKD_DEVICE float rough_power_of_two(float value) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(value));
    return value;
}

// Its NaN is positive.
CKD_DEVICE float larger_or_nan(float a, float b) {
    asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
}

CKD_DEVICE float smaller_or_nan(float a, float b) {
    asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
}

// As a dot product. The compiler then cannot see a byte, which it would turn into a float at an eighth of the
// full rate.
CKD_DEVICE int signed_byte(u32_t word, int index) {
    return __dp4a((int)word, 1 << 8 * index, 0);
}

CKD_DEVICE u32_t round_to_tf32(u32_t bits) {
    asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(__uint_as_float(bits)));
    return bits;
}

CKD_DEVICE void device_fence() {
    asm volatile("fence.acq_rel.gpu;" ::: "memory");
}

// Where it exists, it does not wait for the processor's earlier accesses.
CKD_DEVICE void acquire_fence() {
#if CKD_PTX >= 900 && __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1208
    asm volatile("fence.acquire.gpu;" ::: "memory");
#else
    device_fence();
#endif
}

CKD_DEVICE u32_t load_relaxed(const u32_t *address) {
    u32_t value;
    asm volatile("ld.relaxed.gpu.global.u32 %0, [%1];" : "=r"(value) : "l"(address) : "memory");
    return value;
}

CKD_DEVICE void pdl_wait() {
    asm volatile("griddepcontrol.wait;" ::: "memory");
}

CKD_DEVICE void pdl_launch_dependents() {
    asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
}

CKD_DEVICE u32_t shared_address(const void *pointer) {
    return (u32_t)__cvta_generic_to_shared(pointer);
}

// ---- The second half: matrix instructions and asynchronous copies ----

// Four 8x8 matrices of 16-bit elements; lane l names row l % 8 of matrix l / 8.
template <bool Transposed> CKD_DEVICE void ldmatrix(u32_t (&r)[4], const void *row) {
    if constexpr (Transposed)
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3])
                     : "r"(shared_address(row))
                     : "memory");
    else
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3])
                     : "r"(shared_address(row))
                     : "memory");
}

#define CKD_MMA(name, sum_type, constraint, instruction)                                                     \
    CKD_DEVICE void name(sum_type(&d)[4], const u32_t(&a)[4], const u32_t(&b)[2]) {                          \
        asm("mma.sync.aligned." instruction " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "                \
            "{%0, %1, %2, %3};"                                                                              \
            : constraint(d[0]), constraint(d[1]), constraint(d[2]), constraint(d[3])                         \
            : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));                             \
    }

CKD_MMA(mma_f16, float, "+f", "m16n8k16.row.col.f32.f16.f16.f32")
CKD_MMA(mma_bf16, float, "+f", "m16n8k16.row.col.f32.bf16.bf16.f32")
CKD_MMA(mma_tf32, float, "+f", "m16n8k8.row.col.f32.tf32.tf32.f32")
CKD_MMA(mma_i8, int, "+r", "m16n8k32.row.col.s32.s8.s8.s32")

// Copies 4, 8 or 16 bytes; if not `valid`, writes zeros and reads nothing. Memory delivers a whole line
// faster than its four sectors, which other lanes or blocks nearly always want.
template <int Bytes, bool ReadAgain> CKD_DEVICE void cp_async(void *shared, const void *global, bool valid) {
    if constexpr (Bytes == 16 && !ReadAgain)
        asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(shared_address(shared)),
                     "l"(global), "r"(valid ? 16 : 0)
                     : "memory");
    else
        asm volatile("cp.async.ca.shared.global [%0], [%1], %3, %2;" ::"r"(shared_address(shared)),
                     "l"(global), "r"(valid ? Bytes : 0), "n"(Bytes)
                     : "memory");
}

CKD_DEVICE void cp_async_commit() {
    asm volatile("cp.async.commit_group;" ::: "memory");
}

template <int Pending> CKD_DEVICE void cp_async_wait() {
    asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
}

} // namespace ptx
#endif
