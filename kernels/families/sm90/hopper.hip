// Hopper's asynchronous instructions: mbarriers, TMA and wgmma. Shared memory is named by 32-bit addresses.
#include "kernels/arch/base.hip"
#include "kernels/families/sm90/hopper_params.h"

namespace hopper {

// Where a load goes. With `multicast`, to the same place in both blocks of the cluster.
struct tma_target_t {
    u32_t address, barrier;
    bool multicast;
    u64_t policy = NORMAL_POLICY;
};

// For a map of rank 2, `image` is the row.
struct pixel_t {
    int image, at[3];
};

// The descriptor of a swizzled operand, in rows of RowBytes. `panel_pitch` parts the panels, each a row wide,
// of a transposed one. The swizzle is a function of the address, so an operand may start on any row. Add
// bytes / 16 to move it.
template <int RowBytes> CKD_DEVICE u64_t descriptor_of(u32_t address, u32_t panel_pitch = 16) {
    constexpr u64_t swizzle = RowBytes == 128 ? 1 : RowBytes == 64 ? 2 : 3;
    return swizzle << 62 | (u64_t)(8 * RowBytes / 16) << 32 |
           (panel_pitch / 16 << 16 | (address & 0x3FFFF) / 16);
}

// Only the low word changes, and saying so saves a carry.
CKD_DEVICE u64_t advanced(u64_t operand, u32_t bytes) {
    return (operand & ~0xFFFFFFFFull) | ((u32_t)operand + bytes / 16);
}

#ifdef CKD_WGMMA
// A warpgroup's 64 x CKD_COLUMNS accumulators. Element 4j + 2h + e of a thread is in row
// 16 warp + 8h + lane / 4, and column 8j + 2 (lane % 4) + e.
using acc_t = CKD_ACC_T;
using accumulators_t = acc_t[CKD_COLUMNS / 2];
#endif

#ifdef CKD_SIMULATOR
#include <tests/simulator/compiler/hopper.hip>
#else

CKD_DEVICE void mbarrier_init(u32_t barrier, int arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals) : "memory");
}

CKD_DEVICE void mbarrier_wait(u32_t barrier, int parity) {
    asm volatile("{.reg .pred done;\n"
                 "again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n"
                 "@!done bra again;}" ::"r"(barrier),
                 "r"(parity)
                 : "memory");
}

CKD_DEVICE void mbarrier_expect(u32_t barrier, int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes)
                 : "memory");
}

CKD_DEVICE u32_t address_in_block(u32_t address, int rank) {
    u32_t mapped;
    asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(mapped) : "r"(address), "r"(rank));
    return mapped;
}

CKD_DEVICE void mbarrier_arrive_if(bool condition, u32_t mapped_barrier) {
    asm volatile(
        "{.reg .pred p; setp.ne.u32 p, %1, 0; @p mbarrier.arrive.shared::cluster.b64 _, [%0];}" ::"r"(
            mapped_barrier),
        "r"((int)condition)
        : "memory");
}

CKD_DEVICE void publish_barriers_to_cluster() {
    asm volatile("fence.mbarrier_init.release.cluster;\n"
                 "barrier.cluster.arrive.relaxed.aligned;\n"
                 "barrier.cluster.wait.aligned;" ::
                     : "memory");
}

CKD_DEVICE void named_barrier_sync(int name, int threads) {
    asm volatile("bar.sync %0, %1;" ::"r"(name), "r"(threads) : "memory");
}

CKD_DEVICE void named_barrier_arrive(int name, int threads) {
    asm volatile("bar.arrive %0, %1;" ::"r"(name), "r"(threads) : "memory");
}

// True in one lane of a converged warp. Under it the compiler keeps addresses in uniform registers.
CKD_DEVICE bool elect_one() {
    int elected;
    asm volatile("{.reg .pred p; elect.sync _|p, 0xFFFFFFFF; selp.b32 %0, 1, 0, p;}" : "=r"(elected));
    return elected;
}

// A bit for each lane.
CKD_DEVICE u32_t ballot(bool condition) {
    return __ballot_sync(~0u, condition);
}

template <int Registers> CKD_DEVICE void shrink_registers() {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Registers));
}

template <int Registers> CKD_DEVICE void grow_registers() {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Registers));
}

CKD_DEVICE void prefetch_map(const encoded_map_t &map) {
    asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

#define CKD_TMA_LOAD(rank, mode, coordinates, offsets, ...)                                                  \
    if (target.multicast)                                                                                    \
        asm volatile(                                                                                        \
            "cp.async.bulk.tensor." rank ".shared::cluster.global" mode                                      \
            ".mbarrier::complete_tx::bytes.multicast::cluster.L2::cache_hint [%0], [%1, " coordinates        \
            "], [%2]" offsets ", 3, %3;" ::"r"(target.address),                                              \
            "l"(&map), "r"(target.barrier), "l"(target.policy), __VA_ARGS__                                  \
            : "memory");                                                                                     \
    else                                                                                                     \
        asm volatile("cp.async.bulk.tensor." rank ".shared::cluster.global" mode                             \
                     ".mbarrier::complete_tx::bytes.L2::cache_hint [%0], [%1, " coordinates                  \
                     "], [%2]" offsets ", %3;" ::"r"(target.address),                                        \
                     "l"(&map), "r"(target.barrier), "l"(target.policy), __VA_ARGS__                         \
                     : "memory")

CKD_DEVICE void tma_load(const tma_target_t &target, const encoded_map_t &map, int a, int b, int c) {
    CKD_TMA_LOAD("3d", "", "{%4, %5, %6}", "", "r"(a), "r"(b), "r"(c));
}

CKD_DEVICE void tma_load(const tma_target_t &target, const encoded_map_t &map, int a, int b, int c, int d) {
    CKD_TMA_LOAD("4d", "", "{%4, %5, %6, %7}", "", "r"(a), "r"(b), "r"(c), "r"(d));
}

CKD_DEVICE void tma_load(const tma_target_t &target, const encoded_map_t &map, int a, int b, int c, int d,
                         int e) {
    CKD_TMA_LOAD("5d", "", "{%4, %5, %6, %7, %8}", "", "r"(a), "r"(b), "r"(c), "r"(d), "r"(e));
}

CKD_DEVICE void tma_load_im2col(const tma_target_t &target, const encoded_map_t &map, int rank, int channel,
                                const pixel_t &first, const int (&offsets)[3]) {
    const u16_t d = offsets[0], h = offsets[1], w = offsets[2];
    if (rank == 2) {
        CKD_TMA_LOAD("2d", "", "{%4, %5}", "", "r"(channel), "r"(first.image));
    } else if (rank == 3) {
        CKD_TMA_LOAD("3d", ".im2col", "{%4, %5, %6}", ", {%7}", "r"(channel), "r"(first.at[2]),
                     "r"(first.image), "h"(w));
    } else if (rank == 4) {
        CKD_TMA_LOAD("4d", ".im2col", "{%4, %5, %6, %7}", ", {%8, %9}", "r"(channel), "r"(first.at[2]),
                     "r"(first.at[1]), "r"(first.image), "h"(w), "h"(h));
    } else {
        CKD_TMA_LOAD("5d", ".im2col", "{%4, %5, %6, %7, %8}", ", {%9, %10, %11}", "r"(channel),
                     "r"(first.at[2]), "r"(first.at[1]), "r"(first.at[0]), "r"(first.image), "h"(w), "h"(h),
                     "h"(d));
    }
}

// Each thread that wrote the box calls this, before the barrier that precedes tma_store.
CKD_DEVICE void fence_async_proxy() {
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

CKD_DEVICE void tma_store(const encoded_map_t &map, u32_t address, int a, int b, int c) {
    asm volatile("cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [%0, {%2, %3, %4}], [%1];\n"
                 "cp.async.bulk.commit_group;" ::"l"(&map),
                 "r"(address), "r"(a), "r"(b), "r"(c)
                 : "memory");
}

CKD_DEVICE void tma_store(const encoded_map_t &map, u32_t address, int a, int b, int c, int d, int e) {
    asm volatile("cp.async.bulk.tensor.5d.global.shared::cta.bulk_group [%0, {%2, %3, %4, %5, %6}], [%1];\n"
                 "cp.async.bulk.commit_group;" ::"l"(&map),
                 "r"(address), "r"(a), "r"(b), "r"(c), "r"(d), "r"(e)
                 : "memory");
}

// A run of bytes, with no map. Both addresses and the length are multiples of 16.
CKD_DEVICE void bulk_load(u32_t address, const void *from, int bytes, u32_t barrier) {
    asm volatile(
        "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(
            address),
        "l"(from), "r"(bytes), "r"(barrier)
        : "memory");
}

CKD_DEVICE void bulk_prefetch_l2(const void *from, int bytes) {
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(from), "r"(bytes) : "memory");
}

CKD_DEVICE void bulk_store(void *to, u32_t address, int bytes) {
    asm volatile("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], %2;\n"
                 "cp.async.bulk.commit_group;" ::"l"(to),
                 "r"(address), "r"(bytes)
                 : "memory");
}

template <int Pending> CKD_DEVICE void tma_store_wait() {
    asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(Pending) : "memory");
}

// Waits until they have not only been read, but written, so that ordinary stores may overwrite them.
CKD_DEVICE void tma_store_complete() {
    asm volatile("cp.async.bulk.wait_group 0;\nfence.proxy.async;" ::: "memory");
}

// Four 8x8 matrices of 16-bit elements; lane l says where row l % 8 of matrix l / 8 goes.
CKD_DEVICE void stmatrix(u32_t address, const u32_t (&r)[4]) {
    asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(address), "r"(r[0]),
                 "r"(r[1]), "r"(r[2]), "r"(r[3])
                 : "memory");
}

// The same, with columns for rows.
CKD_DEVICE void stmatrix_trans(u32_t address, const u32_t (&r)[4]) {
    asm volatile("stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(address),
                 "r"(r[0]), "r"(r[1]), "r"(r[2]), "r"(r[3])
                 : "memory");
}

#ifdef CKD_WGMMA
// These two are templates so that only the one that CKD_WGMMA suits is compiled.
template <int = 0> CKD_DEVICE void wgmma(accumulators_t &acc, u64_t rows, u64_t columns, bool adds) {
    asm volatile(CKD_WGMMA : CKD_WGMMA_ACC(acc) : "l"(rows), "l"(columns), "r"((int)adds));
}

// Word 2j + h of a thread is in row 16 warp + 8h + lane / 4, at depth 8j + 2 (lane % 4) and the next.
template <int = 0>
CKD_DEVICE void wgmma_from_registers(accumulators_t &acc, const u32_t (&rows)[4], u64_t columns, bool adds) {
    asm volatile(CKD_WGMMA
                 : CKD_WGMMA_ACC(acc)
                 : "r"(rows[0]), "r"(rows[1]), "r"(rows[2]), "r"(rows[3]), "l"(columns), "r"((int)adds));
}

CKD_DEVICE void wgmma_fence() {
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

CKD_DEVICE void wgmma_commit() {
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

template <int Pending> CKD_DEVICE void wgmma_wait() {
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
}

// Keeps the compiler from reading accumulators before the wait that precedes this.
template <int MTiles> CKD_DEVICE void fence_accumulators(accumulators_t (&acc)[MTiles]) {
    CKD_UNROLL
    for (int m_tile = 0; m_tile < MTiles; m_tile++)
        asm volatile("" : CKD_WGMMA_ACC(acc[m_tile])::"memory");
}
#endif

#endif

} // namespace hopper
