// How the team of blocks that share a slice add up their sums within one launch. A team is a cooperative
// launch's neighbours, or on Hopper a cluster. `add_parts` calls `prefetch` once the block's sums are on
// their way.
#include "kernels/arch/cluster.hip"
#include "kernels/families/batchnorm/sums.hip"

#if CKD_IN_CLUSTER

// A cluster takes one slice. Each block sends its sums to all, and so needs no fence.
struct team_t {
    int index, part;

    using piece_t = pack_t<u32_t, 4>;

    // Box 0 is outgoing; one from each part follows it, and then the mailbox's barrier.
    static CKD_DEVICE sums_t *box(const params_t &params, int which) {
        return (sums_t *)table(params, BATCHNORM_TABLES + which * BATCHNORM_MOST_SUMS);
    }

    static CKD_DEVICE mailbox_t mailbox(const params_t &params) {
        return {(u64_t *)box(params, 1 + max_cluster)};
    }

    static CKD_DEVICE int pieces(const params_t &params) {
        return (slice_channels(params) * sizeof(sums_t) + sizeof(piece_t) - 1) / sizeof(piece_t);
    }

    template <typename Prefetch>
    CKD_DEVICE sums_t add_parts(const params_t &params, index_t, int, const sums_t &own,
                                Prefetch prefetch) const {
        const bool has_channel = thread_id() < slice_channels(params);
        if (has_channel)
            box(params, 0)[thread_id()] = own;
        block_barrier();
        mailbox(params).wait_until_all_open();
        for (int other = wave_id(); other < params.parts; other += waves)
            for (int i = lane_id(); i < pieces(params); i += wave_size)
                mailbox(params).send(other, (piece_t *)box(params, 1 + part) + i,
                                     ((piece_t *)box(params, 0))[i]);
        prefetch();
        mailbox(params).wait_for_all_bytes();
        return total_of<max_cluster>(0, 1, has_channel ? params.parts : 0,
                                     [&](int other) { return box(params, 1 + other)[thread_id()]; });
    }

    CKD_DEVICE void leave(const params_t &, int) const {}
};

CKD_DEVICE team_t join_team(const params_t &params) {
    team_t::mailbox(params).open(params.parts * team_t::pieces(params) * sizeof(team_t::piece_t));
    return {block_id() / params.parts, block_id() % params.parts};
}

#else

struct team_t {
    int index, part;

    CKD_DEVICE u32_t *arrivals(const params_t &params) const {
        return params.arrivals + index * BATCHNORM_COUNTER_PITCH;
    }

    template <typename Prefetch>
    CKD_DEVICE sums_t add_parts(const params_t &params, index_t slice, int round, const sums_t &own,
                                Prefetch prefetch) const {
        if (params.parts == 1) {
            prefetch();
            return own;
        }
        if (thread_id() < slice_channels(params))
            part_sums(params, slice, part, thread_id()) = own;
        // By the memory models, thread 0's fences are enough. AMD's own grid barrier has them in every
        // thread.
        if constexpr (CKD_AMD)
            release_to_device();
        block_barrier();
        if (thread_id() == 0) {
            release_to_device();
            atomic_add(arrivals(params), 1u);
        }
        // A processor's requests leave in order, so prefetches before the arrival would hold up the whole
        // team.
        if (params.prefetch_steps > 0) {
            block_barrier();
            prefetch();
        }
        if (thread_id() == 0) {
            while (atomic_load(arrivals(params)) < (u32_t)(round + 1) * params.parts)
                pause_briefly();
            acquire_from_device();
        }
        block_barrier();
        if constexpr (CKD_AMD)
            acquire_from_device();
        return total_of_parts<9>(params, slice);
    }

    // The last block to leave clears the counter.
    CKD_DEVICE void leave(const params_t &params, int rounds) const {
        if (params.parts > 1 && thread_id() == 0 &&
            atomic_add(arrivals(params), 1u) + 1 == (u32_t)(rounds + 1) * params.parts)
            atomic_exchange(arrivals(params), 0u);
    }
};

// Neighbouring blocks take neighbouring slices of the same rows.
CKD_DEVICE team_t join_team(const params_t &params) {
    int part = block_id();
    const int index = divmod(part, params.teams);
    return {index, part};
}

#endif
