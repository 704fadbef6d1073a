// Reading global memory with zeros for padding, into registers or straight into shared memory.
#include "kernels/arch/base.hip"

#define CKD_BUFFER_LOADS (CKD_CDNA || CKD_RDNA)

#if CKD_BUFFER_LOADS && !defined(CKD_SIMULATOR)
namespace amd {

typedef int i32x2_t __attribute__((vector_size(8)));
typedef int i32x4_t __attribute__((vector_size(16)));

// The intrinsics by name, because only recent compilers have builtins for them.
#define CKD_BUFFER_LOAD(type, suffix)                                                                        \
    __attribute__((device))                                                                                  \
    type buffer_load_##suffix(i32x4_t resource, int offset, int scalar_offset,                               \
                              int cache) __asm("llvm.amdgcn.raw.buffer.load." #suffix)
CKD_BUFFER_LOAD(char, i8);
CKD_BUFFER_LOAD(short, i16);
CKD_BUFFER_LOAD(int, i32);
CKD_BUFFER_LOAD(i32x2_t, v2i32);
CKD_BUFFER_LOAD(i32x4_t, v4i32);

CKD_DEVICE i32x4_t resource_of(const char *data, u32_t size) {
    constexpr int untyped_and_checked = CKD_CDNA ? 0x00020000 : 0x31004000;
    return i32x4_t{(int)(u64_t)data, (int)((u64_t)data >> 32 & 0xFFFF), (int)size, untyped_and_checked};
}

// Gives zeros for an offset past `size`.
template <typename Value> CKD_DEVICE Value buffer_load(const char *data, u32_t size, u32_t offset) {
    const i32x4_t resource = resource_of(data, size);
    if constexpr (sizeof(Value) == 1)
        return bit_cast<Value>(buffer_load_i8(resource, offset, 0, 0));
    else if constexpr (sizeof(Value) == 2)
        return bit_cast<Value>(buffer_load_i16(resource, offset, 0, 0));
    else if constexpr (sizeof(Value) == 4)
        return bit_cast<Value>(buffer_load_i32(resource, offset, 0, 0));
    else if constexpr (sizeof(Value) == 8)
        return bit_cast<Value>(buffer_load_v2i32(resource, offset, 0, 0));
    else
        return bit_cast<Value>(buffer_load_v4i32(resource, offset, 0, 0));
}

#if CKD_CDNA == 4
__attribute__((device)) void buffer_load_lds(i32x4_t resource, __attribute__((address_space(3))) void *lds,
                                             int bytes, int offset, int scalar_offset, int constant_offset,
                                             int cache) __asm("llvm.amdgcn.raw.buffer.load.lds");

CKD_DEVICE void buffer_load_direct(void *shared, const char *data, u32_t size, u32_t offset) {
    buffer_load_lds(resource_of(data, size), (__attribute__((address_space(3))) void *)shared, 16, offset, 0,
                    0, 0);
}

// A fence would wait for all direct loads.
template <int Pending> CKD_DEVICE void barrier_after_loads() {
    asm volatile("s_waitcnt vmcnt(%0) lgkmcnt(0)\n\ts_barrier" ::"n"(Pending) : "memory");
}
#endif

} // namespace amd
#elif CKD_BUFFER_LOADS
namespace amd {

template <typename Value> CKD_DEVICE Value buffer_load(const char *data, u32_t size, u32_t offset) {
    return (u64_t)offset + sizeof(Value) <= size ? *(const Value *)(data + offset) : Value{};
}

#if CKD_CDNA == 4
CKD_DEVICE void buffer_load_direct(void *shared, const char *data, u32_t size, u32_t offset) {
    simulator_load_direct(shared, (u64_t)offset + 16 <= size ? data + offset : nullptr);
}

template <int Pending> CKD_DEVICE void barrier_after_loads() {
    simulator_wait_for_loads(Pending);
    block_barrier();
}
#endif

} // namespace amd
#endif

// Whether copy() of that many bytes returns before they have arrived.
template <int Bytes> constexpr bool copies_in_background = CKD_NVIDIA &&Bytes >= 4;

// Read-only memory, the same for all lanes of a wave. Offset is u32_t if `size` is below 2^31, and otherwise
// u64_t. Offsets are in bytes, and aligned to what is read; if not `valid` they may be anything, and the
// result is zeros.
template <typename Offset = u32_t> struct buffer_t {
    const char *data;
    Offset size;

    // Buffer loads give zeros past the end, even if they are `valid`.
    static constexpr bool checks_bounds = CKD_BUFFER_LOADS && sizeof(Offset) == 4;
    static constexpr u32_t nowhere = 0x80000000;

    // A Value has 1, 2, 4, 8 or 16 bytes.
    template <typename Value> CKD_DEVICE Value load(Offset offset, bool valid) const {
#if CKD_BUFFER_LOADS
        if constexpr (checks_bounds)
            return amd::buffer_load<Value>(data, size, valid ? offset : nowhere);
#endif
        using bits_t = bits_of_t<sizeof(Value)>;
        bits_t bits = {};
        if (valid)
            bits = *(const bits_t *)(data + offset);
        return bit_cast<Value>(bits);
    }

    // Into shared memory. Other threads see the bytes after commit_copies, wait_for_copies and a barrier.
    // `ReadAgain` keeps them in the first-level cache.
    template <int Bytes, bool ReadAgain = false>
    CKD_DEVICE void copy(void *shared, Offset offset, bool valid) const {
#if CKD_NVIDIA
        if constexpr (copies_in_background<Bytes>)
            ptx::cp_async<Bytes, ReadAgain>(shared, data + offset, valid);
        else
#endif
            *(bits_of_t<Bytes> *)shared = load<bits_of_t<Bytes>>(offset, valid);
    }

#if CKD_CDNA == 4
    // 16 bytes a lane, side by side from `shared` on, which is the same for all lanes. All take part. The
    // bytes are there after a barrier_after_direct_loads that has waited for them.
    CKD_DEVICE void load_direct(void *shared, u32_t offset, bool valid) const {
        amd::buffer_load_direct(shared, data, size, valid ? offset : nowhere);
    }
#endif
};

#if CKD_CDNA == 4
// A shared_barrier() that first waits for all of this wave's direct loads but the latest `Pending`.
template <int Pending> CKD_DEVICE void barrier_after_direct_loads() {
    static_assert(Pending < 64, "the counter has six bits");
    amd::barrier_after_loads<Pending>();
}
#endif

// On Hopper the address of shared memory comes from a slow special register, which the assembler would read
// again inside loops. It cannot repeat a shuffle. All lanes take part.
CKD_DEVICE char *shared_memory_in_register() {
#if CKD_PTX >= 900
    return (char *)__cvta_shared_to_generic(shuffle(ptx::shared_address(shared_memory()), 0));
#else
    return shared_memory();
#endif
}

// Closes this thread's current group of copies, which may be empty.
CKD_DEVICE void commit_copies() {
#if CKD_NVIDIA
    ptx::cp_async_commit();
#endif
}

// Waits for all of this thread's groups but the latest `Pending`.
template <int Pending = 0> CKD_DEVICE void wait_for_copies() {
#if CKD_NVIDIA
    ptx::cp_async_wait<Pending>();
#endif
}
