// What every kernel needs, spelled the same for NVIDIA, AMD and the simulator. Blocks are one-dimensional.
//   platform.hip  CKD_KERNEL, CKD_PARAMS, CKD_DEVICE, CKD_UNROLL, the target, bit_cast, smaller, larger
//   types.hip     element types, pack_t, convert
//   math.hip      uncontracted arithmetic, square_root, exponential, logarithm
//   here          threads, barriers, shuffles, atomics
// matrix.hip (matrix instructions) and memory.hip (padded loads, asynchronous copies) build on this.
#include "kernels/arch/math.hip"

constexpr int wave_size = CKD_WAVE_SIZE;

CKD_DEVICE int thread_id() {
#if CKD_PTX
    return threadIdx.x;
#else
    return __builtin_amdgcn_workitem_id_x();
#endif
}

CKD_DEVICE int block_id(int axis = 0) {
#if CKD_PTX
    return axis == 0 ? blockIdx.x : axis == 1 ? blockIdx.y : blockIdx.z;
#else
    return axis == 0   ? __builtin_amdgcn_workgroup_id_x()
           : axis == 1 ? __builtin_amdgcn_workgroup_id_y()
                       : __builtin_amdgcn_workgroup_id_z();
#endif
}

// In blocks.
CKD_DEVICE int grid_size(int axis = 0) {
#if defined(CKD_SIMULATOR)
    return simulator_grid_size(axis);
#elif CKD_PTX
    return axis == 0 ? gridDim.x : axis == 1 ? gridDim.y : gridDim.z;
#else
    return axis == 0   ? __builtin_amdgcn_grid_size_x() / __builtin_amdgcn_workgroup_size_x()
           : axis == 1 ? __builtin_amdgcn_grid_size_y()
                       : __builtin_amdgcn_grid_size_z();
#endif
}

CKD_DEVICE int lane_id() {
    return (u32_t)thread_id() % wave_size;
}

// Tells the compiler that all lanes hold this value, so that it can live in a scalar register.
CKD_DEVICE int uniform(int value) {
#if defined(CKD_SIMULATOR) || CKD_NVIDIA
    return value;
#else
    return __builtin_amdgcn_readfirstlane(value);
#endif
}

// Keeps a value of 32 bits in a register from here on. NVIDIA's compiler likes to compute it again where it
// is used, even inside a loop.
template <typename T> CKD_DEVICE void keep_in_register([[maybe_unused]] T &value) {
#if CKD_PTX
    if constexpr (sizeof(T) == 4)
        asm volatile("" : "+r"(value));
#endif
}

// The kernel's parameters, read where they are used. AMD's compiler reads those passed by value at the start,
// and then runs out of scalar registers.
template <typename Params> CKD_DEVICE const Params &read_on_demand([[maybe_unused]] const Params &params) {
#if CKD_AMD && !defined(CKD_SIMULATOR)
    return *(const Params *)(const __attribute__((address_space(4)))
                             Params *)__builtin_amdgcn_kernarg_segment_ptr();
#else
    return params;
#endif
}

// AMD's scheduler moves no instruction past this. Left alone, it delays loads to save registers.
CKD_DEVICE void keep_instruction_order() {
#if CKD_AMD && !defined(CKD_SIMULATOR) && __clang_major__ >= 15
    __builtin_amdgcn_sched_barrier(0);
#endif
}

CKD_DEVICE int wave_id() {
    return uniform((u32_t)thread_id() / wave_size);
}

#ifndef CKD_SIMULATOR
#if CKD_NVIDIA
extern __shared__ __align__(1024) char dynamic_shared_memory[];
#else
extern __attribute__((shared, aligned(1024))) char dynamic_shared_memory[];
#endif
#endif

template <typename T = char> CKD_DEVICE T *shared_memory() {
#ifdef CKD_SIMULATOR
    return (T *)simulator_shared_memory();
#else
    return (T *)dynamic_shared_memory;
#endif
}

// Orders the block's accesses to shared and global memory.
CKD_DEVICE void block_barrier() {
#if CKD_PTX
    __syncthreads();
#else
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
    __builtin_amdgcn_s_barrier();
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
#endif
}

// Orders its accesses to shared memory alone. On RDNA, block_barrier() also waits for every load from global
// memory, and invalidates the vector cache. ROCm 6's compiler waits for them even at a fence marked "local".
CKD_DEVICE void shared_barrier() {
#if CKD_RDNA == 3 && !defined(CKD_SIMULATOR)
    asm volatile("s_waitcnt lgkmcnt(0)\n\ts_barrier" ::: "memory");
#elif CKD_RDNA == 4 && !defined(CKD_SIMULATOR)
    asm volatile("s_wait_dscnt 0\n\ts_barrier_signal -1\n\ts_barrier_wait -1" ::: "memory");
#else
    block_barrier();
#endif
}

// Orders the accesses of one wave's lanes.
CKD_DEVICE void wave_barrier() {
#if CKD_PTX
    __syncwarp();
#else
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "wavefront");
    __builtin_amdgcn_wave_barrier();
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "wavefront");
#endif
}

// All lanes of the wave take part in a shuffle. T is any type of whole 32-bit words.
template <typename T> CKD_DEVICE T shuffle(T value, int from_lane) {
    auto words = bit_cast<pack_t<int, sizeof(T) / 4>>(value);
    CKD_UNROLL
    for (int &word : words.elements)
#if CKD_PTX
        word = __shfl_sync(~0u, word, from_lane);
#else
        word = __builtin_amdgcn_ds_bpermute((from_lane & (wave_size - 1)) * 4, word);
#endif
    return bit_cast<T>(words);
}

template <typename T> CKD_DEVICE T shuffle_xor(T value, int lane_mask) {
#if CKD_PTX
    auto words = bit_cast<pack_t<int, sizeof(T) / 4>>(value);
    CKD_UNROLL
    for (int &word : words.elements)
        word = __shfl_xor_sync(~0u, word, lane_mask);
    return bit_cast<T>(words);
#else
    return shuffle(value, lane_id() ^ lane_mask);
#endif
}

// Each hexadecimal digit of Picks names one of the eight bytes.
template <u32_t Picks> CKD_DEVICE u32_t pick_bytes(u32_t low, u32_t high) {
#if CKD_PTX
    return __byte_perm(low, high, Picks);
#else
    return __builtin_amdgcn_perm(
        high, low, (Picks & 0xF) | (Picks & 0xF0) << 4 | (Picks & 0xF00) << 8 | (Picks & 0xF000) << 12);
#endif
}

// To hand data to another block: write, release, then an atomic; there: the atomic, acquire, then read.
CKD_DEVICE void release_to_device() {
#if CKD_PTX
    ptx::device_fence();
#else
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "agent");
#if CKD_CDNA >= 3 && !defined(CKD_SIMULATOR)
    // The fence writes L2 back. Where no store is outstanding, LLVM up to 22 drops the wait for that.
    asm volatile("s_waitcnt vmcnt(0)" ::: "memory");
#endif
#endif
}

CKD_DEVICE void acquire_from_device() {
#if CKD_PTX
    ptx::acquire_fence();
#else
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "agent");
#endif
}

// Atomics are on int or u32_t in global memory, are relaxed, and return the old value.
template <typename T> CKD_DEVICE T atomic_add(T *address, T value) {
#if defined(CKD_SIMULATOR)
    return __atomic_fetch_add(address, value, __ATOMIC_SEQ_CST);
#elif CKD_PTX
    return atomicAdd(address, value);
#else
    return __hip_atomic_fetch_add(address, value, __ATOMIC_RELAXED, 4 /* the device */);
#endif
}

template <typename T> CKD_DEVICE T atomic_max(T *address, T value) {
#if defined(CKD_SIMULATOR)
    T old = __atomic_load_n(address, __ATOMIC_SEQ_CST);
    while (!__atomic_compare_exchange_n(address, &old, larger(old, value), false, __ATOMIC_SEQ_CST,
                                        __ATOMIC_SEQ_CST)) {
    }
    return old;
#elif CKD_PTX
    return atomicMax(address, value);
#else
    return __hip_atomic_fetch_max(address, value, __ATOMIC_RELAXED, 4);
#endif
}

template <typename T> CKD_DEVICE T atomic_exchange(T *address, T value) {
#if defined(CKD_SIMULATOR)
    return __atomic_exchange_n(address, value, __ATOMIC_SEQ_CST);
#elif CKD_PTX
    return atomicExch(address, value);
#else
    return __hip_atomic_exchange(address, value, __ATOMIC_RELAXED, 4);
#endif
}

template <typename T> CKD_DEVICE T atomic_load(const T *address) {
#if defined(CKD_SIMULATOR)
    return __atomic_load_n(address, __ATOMIC_SEQ_CST);
#elif CKD_PTX
    return (T)ptx::load_relaxed((const u32_t *)address);
#else
    return __hip_atomic_load(address, __ATOMIC_RELAXED, 4);
#endif
}

// For the body of a loop that waits on another block, which only a cooperative launch may do.
CKD_DEVICE void pause_briefly() {
#if !CKD_PTX
    __builtin_amdgcn_s_sleep(1);
#endif
}

// Programmatic dependent launch: a kernel that `uses_pdl` calls this before it touches global memory.
CKD_DEVICE void pdl_wait() {
#if CKD_PTX >= 900
    ptx::pdl_wait();
#endif
}

// Once every block has called this or ended, a later launch that `uses_pdl` may be scheduled.
CKD_DEVICE void pdl_launch_dependents() {
#if CKD_PTX >= 900
    ptx::pdl_launch_dependents();
#endif
}
