// How both kernels of the family start, find their pixels, and share a ring in a cluster.
#include "kernels/families/igemm_sm90/walk_params.h"
#include "kernels/families/sm90/ring.hip"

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
            pixel.at[axis] = walk.lower[axis] + divmod(pixel.image, walk.grid[axis]) * walk.step[axis];
    }
    return pixel;
}

// Making one is a kernel's first statement.
using fetch_t = params_fetch_t<8>;

// All threads call this. `readers` is the number of warpgroups that read each stage, and the last warpgroup
// is the producer, which nothing but the barriers holds up.
template <int Warps, typename Params>
CKD_DEVICE ring_t open_ring(const Params &params, const fetch_t &fetch, int barriers_offset, int readers,
                            int shares) {
    char *const memory = shared_memory() + barriers_offset;
    const ring_t ring{ptx::shared_address(memory)};
    const int warp = warp_id();
    ring.set_up<Warps>(warp, readers * 4 * cluster_size(shares), params.stages.value);
    block_barrier();
    if (warp < Warps - 4) {
        prefetch_head<32 * Warps - WARPGROUP_THREADS>(params.heads[0]);
        prefetch_head<32 * Warps - WARPGROUP_THREADS>(params.heads[1]);
    }
    if (shares != SHARES_NOTHING)
        hopper::publish_barriers_to_cluster();
    fetch.drop(memory + SINK_OFFSET);
    pdl_wait();
    pdl_launch_dependents();
    return ring;
}
