// The ring of stages between the threads that load and the warpgroups that multiply.
#include "kernels/common/divisor.hip"
#include "kernels/igemm_sm90/hopper.hip"

template <typename Params> struct alignas(64) with_aligned_maps_t : Params {};

// As values that the compiler knows to be the same across the warp.
CKD_DEVICE int warpgroup_id() {
    return shuffle(thread_id() / WARPGROUP_THREADS, 0);
}

CKD_DEVICE int warp_in_group() {
    return shuffle(thread_id() / 32 % 4, 0);
}

CKD_DEVICE int cluster_size(int shares) {
    return shares == SHARES_NOTHING ? 1 : 2;
}

CKD_DEVICE int cluster_id(int shares) {
    return block_id() >> (shares != SHARES_NOTHING);
}

CKD_DEVICE int rank_in_cluster() {
    return block_id() & 1;
}

CKD_DEVICE hopper::pixel_t walk_to(const walk_t &walk, int point) {
    hopper::pixel_t pixel{point, {}};
    if (walk.rank > 2) {
        CKD_UNROLL
        for (int axis = 2; axis >= 0; axis--)
            pixel.at[axis] = walk.lower[axis] + peel(pixel.image, walk.grid[axis]) * walk.step[axis];
    }
    return pixel;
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
    CKD_DEVICE void wait_until_full() const {
        hopper::barrier_wait(full(), parity);
    }
    CKD_DEVICE void wait_until_empty() const {
        hopper::barrier_wait(empty(), parity ^ 1);
    }

    CKD_DEVICE void advance(const divisor_t &stages) {
        if (++stage == (int)stages.value)
            stage = 0, parity ^= 1;
    }

    CKD_DEVICE void skip(int steps, const divisor_t &stages) {
        int laps = stage + steps;
        stage = peel(laps, stages);
        parity ^= laps & 1;
    }

    // A block must not end while the other block of its cluster may still release its stages.
    CKD_DEVICE void wait_until_all_empty(const divisor_t &stages) {
        CKD_NO_UNROLL
        for (int i = 0; i < (int)stages.value; i++, advance(stages))
            wait_until_empty();
    }
};

// Parameters reach the constant cache a line at a time, and a thread that needs eight would wait for each in
// turn. So each warp fetches one at the start.
template <typename First> CKD_DEVICE void fetch_params(const First &first, char *barriers) {
    constexpr int line_words = 16, lines = 8;
    *(volatile int *)(barriers + SINK_OFFSET) = ((const int *)&first)[thread_id() / 32 % lines * line_words];
}

// All threads call this. `readers` is the number of warpgroups that read each stage.
CKD_DEVICE ring_t open_ring(char *memory, int readers, int shares) {
    const u32_t barriers = ptx::shared_address(memory);
    if (thread_id() < 2 * MAX_STAGES) {
        hopper::barrier_init(barriers + 8 * thread_id(),
                             thread_id() < MAX_STAGES ? 1 : readers * 4 * cluster_size(shares));
        hopper::publish_to_copy_engine();
    }
    block_barrier();
    if (shares != SHARES_NOTHING)
        hopper::publish_barriers_to_cluster();
    wait_for_earlier_launch();
    let_next_launch_start();
    return ring_t{barriers, 0, 0};
}

// Each warp hands a stage back to every block that loads into it.
struct releaser_t {
    u32_t empty_barriers;
    bool takes_part;

    // A block that shares no operand can still be in a cluster, where it has `own_rank`.
    CKD_DEVICE releaser_t(const ring_t &ring, int shares, int own_rank = 0)
        : takes_part(lane_id() < cluster_size(shares)) {
        empty_barriers = hopper::address_in_block(ring.barriers + 8 * MAX_STAGES,
                                                  shares == SHARES_NOTHING ? own_rank : lane_id() % 2);
    }

    // A negative stage is none.
    CKD_DEVICE void release(int stage) const {
        hopper::barrier_arrive_if(takes_part && stage >= 0, empty_barriers + 8 * stage);
    }
};
