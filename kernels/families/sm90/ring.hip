// The ring of stages between the producer, which loads, and the consumers, which multiply.
#include "kernels/arch/cache.hip"
#include "kernels/common/divisor.hip"
#include "kernels/families/sm90/hopper.hip"

template <typename Params> struct alignas(64) with_aligned_maps_t : Params {};

// As a value that the compiler knows to be the same across the warp.
CKD_DEVICE int warp_id() {
    return shuffle(thread_id() / 32, 0);
}

// Keeps the compiler from finding a value any later than here.
template <typename T> CKD_DEVICE T found_now(T value) {
#if CKD_PTX
    if constexpr (sizeof(T) == 8)
        asm volatile("" : "+l"(value));
    else
        asm volatile("" : "+r"(value));
#endif
    return value;
}

// Parameters reach the constant cache a line at a time, and a thread that needs eight would wait for each in
// turn. So each warp asks for one at the start, and at last drops it in a word that nothing reads.
template <int Lines> struct params_fetch_t {
    int word;

    CKD_DEVICE params_fetch_t(const void *first)
        : word(found_now(((const int *)first)[(u32_t)thread_id() / 32 % Lines * 16])) {}

    CKD_DEVICE void drop(char *sink) const {
        *(volatile int *)sink = word;
    }
};

// The first `Threads` of each block take part. It changes nothing, so it need not wait for an earlier launch.
template <int Threads> CKD_DEVICE void prefetch_head(const head_t &head) {
    constexpr int line_bytes = 128;
    const int first_line = (thread_id() / 32 * grid_size() + block_id()) * 32 + lane_id();
    CKD_NO_UNROLL
    for (i64_t at = (i64_t)first_line * line_bytes; thread_id() < Threads && at < head.bytes;
         at += (i64_t)grid_size() * Threads * line_bytes)
        prefetch_l2(head.data + at);
}

struct ring_t {
    u32_t barriers;
    int stage, parity;

    CKD_DEVICE u32_t full() const {
        return barriers + 8 * stage;
    }
    CKD_DEVICE u32_t empty() const {
        return full() + 8 * MAX_STAGES;
    }

    // Each of the first `Warps` warps takes a few stages: a warp sets up one barrier at a time whatever its
    // lanes do, and all in one warp take a microsecond. A block barrier must follow.
    template <int Warps> CKD_DEVICE void set_up(int warp, int releases, int stages = MAX_STAGES) const {
        if (warp < Warps && hopper::elect_one())
            set_up_by_one_lane<Warps>(warp, releases, stages);
    }

    template <int Warps> CKD_DEVICE void set_up_by_one_lane(int warp, int releases, int stages) const {
        CKD_UNROLL
        for (int first = 0; first < MAX_STAGES; first += Warps) {
            const ring_t own{barriers, first + warp};
            if (first == 0 ? Warps <= MAX_STAGES || warp < MAX_STAGES : own.stage < stages) {
                hopper::mbarrier_init(own.full(), 1);
                hopper::mbarrier_init(own.empty(), releases);
            }
        }
        hopper::fence_async_proxy();
    }

    CKD_DEVICE void wait_until_full() const {
        hopper::mbarrier_wait(full(), parity);
    }
    CKD_DEVICE void wait_until_empty() const {
        hopper::mbarrier_wait(empty(), parity ^ 1);
    }

    CKD_DEVICE void advance(const divisor_t &stages) {
        if (++stage == (int)stages.value)
            stage = 0, parity ^= 1;
    }

    CKD_DEVICE void skip(int steps, const divisor_t &stages) {
        int laps = stage + steps;
        stage = divmod(laps, stages);
        parity ^= laps & 1;
    }

    // A block must not end while the other block of its cluster may still release its stages.
    CKD_DEVICE void wait_until_all_empty(const divisor_t &stages) {
        CKD_NO_UNROLL
        for (int i = 0; i < (int)stages.value; i++, advance(stages))
            wait_until_empty();
    }
};

// Each warp hands a stage back to the `loaders` blocks, one or two, that load into it.
struct releaser_t {
    u32_t empty_barriers;
    bool takes_part;

    // A block that loads for itself alone can still be in a cluster, where it has `own_rank`.
    CKD_DEVICE releaser_t(const ring_t &ring, int loaders, int own_rank = 0)
        : empty_barriers(hopper::address_in_block(ring_t{ring.barriers}.empty(),
                                                  loaders == 1 ? own_rank : lane_id() % 2)),
          takes_part(lane_id() < loaders) {}

    // A negative stage is none.
    CKD_DEVICE void release(int stage) const {
        hopper::mbarrier_arrive_if(takes_part && stage >= 0, empty_barriers + 8 * stage);
    }
};
