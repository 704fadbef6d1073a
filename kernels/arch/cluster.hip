// Messages between the blocks of a Hopper cluster. Elsewhere there are no clusters, and this does nothing.
#include "kernels/arch/base.hip"

constexpr int max_cluster = 8;

// Counts the bytes that arrive in this block's shared memory, once in the life of the block. Every thread of
// the cluster calls open, wait_until_all_open, any number of sends, and wait_for_all_bytes, in that order.
struct mailbox_t {
    u64_t *barrier; // in shared memory, at the same place in every block

#if CKD_PTX >= 900
    CKD_DEVICE void open(int expected_bytes) const {
        if (thread_id() == 0)
            asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;"
                         "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;"
                         "fence.mbarrier_init.release.cluster;" ::"r"(ptx::shared_address(barrier)),
                         "r"(expected_bytes)
                         : "memory");
        asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory");
    }

    CKD_DEVICE void wait_until_all_open() const {
        asm volatile("barrier.cluster.wait;" ::: "memory");
    }

    // Writes 16 bytes to where `place` is in the shared memory of the block of that rank.
    template <typename Value> CKD_DEVICE void send(int rank, void *place, const Value &value) const {
        const auto words = bit_cast<pack_t<u32_t, 4>>(value);
        asm volatile("{.reg .b32 to, bar;"
                     "mapa.shared::cluster.u32 to, %0, %2;"
                     "mapa.shared::cluster.u32 bar, %1, %2;"
                     "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.b32"
                     " [to], {%3, %4, %5, %6}, [bar];}" ::"r"(ptx::shared_address(place)),
                     "r"(ptx::shared_address(barrier)), "r"(rank), "r"(words[0]), "r"(words[1]),
                     "r"(words[2]), "r"(words[3])
                     : "memory");
    }

    CKD_DEVICE void wait_for_all_bytes() const {
        for (u32_t done = 0; !done;)
            asm volatile("{.reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], 0;"
                         "selp.u32 %0, 1, 0, p;}"
                         : "=r"(done)
                         : "r"(ptx::shared_address(barrier))
                         : "memory");
    }
#elif defined(CKD_SIMULATOR) && CKD_NVIDIA >= 900
    void open(int expected_bytes) const {
        if (thread_id() == 0) {
            simulator_mbarrier_init(ptx::shared_address(barrier), 1);
            simulator_mbarrier_arrive(ptx::shared_address(barrier), expected_bytes);
        }
        simulator_cluster_arrive();
    }

    void wait_until_all_open() const {
        simulator_cluster_wait();
    }

    template <typename Value> void send(int rank, void *place, const Value &value) const {
        simulator_store_async(simulator_map_to_rank(ptx::shared_address(place), rank),
                              simulator_map_to_rank(ptx::shared_address(barrier), rank), &value,
                              sizeof value);
    }

    void wait_for_all_bytes() const {
        simulator_mbarrier_wait(ptx::shared_address(barrier), 0);
    }
#else
    CKD_DEVICE void open(int) const {}
    CKD_DEVICE void wait_until_all_open() const {}
    template <typename Value> CKD_DEVICE void send(int, void *, const Value &) const {}
    CKD_DEVICE void wait_for_all_bytes() const {}
#endif
};
