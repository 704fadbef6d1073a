// Forward and backward-data convolution, as a persistent matrix product. The filter gives the rows and the
// image the columns: wgmma's rows come in 64s, but its columns in 8s, and so a tile's pixels can be chosen to
// fill the last wave. Backward data is one such convolution for each phase of the stride.
#include "kernels/igemm_sm90/pixels_load.hip"
#include "kernels/igemm_sm90/pixels_results.hip"
#include "kernels/igemm_sm90/pixels_sums.hip"

using storer_t = choose_t<stages_sums, sums_storer_t<>, results_storer_t<>>;

CKD_DEVICE void multiply_stage(hopper::sums_t (&sums)[blocks], u32_t filter, u32_t image, int tap_shift,
                               bool adds) {
    constexpr int filter_row_bytes = CKD_TRANSPOSED_FILTER ? 128 : row_bytes;
    constexpr int filter_advance = CKD_TRANSPOSED_FILTER ? 16 * 128 : 32;
    const u64_t rows = hopper::describe<filter_row_bytes>(filter),
                pixels = hopper::describe<row_bytes>(image);
    hopper::begin_products();
    CKD_UNROLL
    for (int tap = 0; tap < span; tap++) {
        CKD_UNROLL
        for (int slice = 0; slice < row_bytes / 32; slice++) {
            CKD_UNROLL
            for (int block = 0; block < blocks; block++)
                hopper::multiply(sums[block],
                                 hopper::advanced(rows, (tap * tile_blocks + block) * filter_box_bytes +
                                                            slice * filter_advance),
                                 hopper::advanced(pixels, tap * tap_shift + slice * 32),
                                 adds || tap > 0 || slice > 0);
        }
    }
    hopper::commit_products();
}

CKD_DEVICE void clear(hopper::sums_t (&sums)[blocks]) {
    CKD_UNROLL
    for (int i = 0; i < blocks * columns / 2; i++)
        sums[i / (columns / 2)][i % (columns / 2)] = 0;
}

// A warpgroup's place in the ring, and in the filter's slots.
struct multiplier_t {
    const pixels_params_t &params;
    ring_t ring;
    releaser_t releaser;
    u32_t filters, images;
    int slot = 0, in_use = -1;

    CKD_DEVICE void skip(int steps) {
        ring.skip(steps, params.stages);
        int laps = slot + steps;
        slot = peel(laps, params.filter_slots);
    }

    // Leaves the last step's products in flight.
    CKD_DEVICE void start(hopper::sums_t (&sums)[blocks], int steps) {
        const int tap_shift = params.axes[2].offset_step * row_bytes;
        in_use = -1;
        CKD_NO_UNROLL
        for (int step = 0; step < steps; step++) {
            const u32_t filter = filters + slot * filter_bytes,
                        image = images + ring.stage * params.image_bytes;
            ring.wait_until_full();
            multiply_stage(sums, filter, image, tap_shift, step > 0);
            hopper::wait_for_products<1>();
            releaser.release(in_use);
            in_use = ring.stage;
            ring.advance(params.stages);
            slot = next_slot(params, slot);
        }
    }

    CKD_DEVICE void finish(hopper::sums_t (&sums)[blocks]) const {
        hopper::wait_for_products<0>();
        hopper::settle(sums);
        releaser.release(in_use);
    }

    // Calls `when_started` once the last products are under way.
    template <typename Callback>
    CKD_DEVICE void multiply(hopper::sums_t (&sums)[blocks], int steps, Callback when_started) {
        if (CKD_PROMOTES || (CKD_HAS_PHASES && steps == 0))
            clear(sums);
        if constexpr (!CKD_PROMOTES) {
            start(sums, steps);
            when_started();
            finish(sums);
        } else {
            // The tensor cores keep only some 14 bits of a sum of fp8 products, so each is kept short.
            constexpr int part_steps = larger(256 / (span * depth), 1);
            CKD_NO_UNROLL
            for (int left = steps; left > 0; left -= part_steps) {
                hopper::sums_t parts[blocks];
                start(parts, smaller(left, part_steps));
                finish(parts);
                CKD_UNROLL
                for (int i = 0; i < blocks * columns / 2; i++)
                    sums[i / (columns / 2)][i % (columns / 2)] += parts[i / (columns / 2)][i % (columns / 2)];
            }
            when_started();
        }
    }
};

CKD_DEVICE void compute_tiles(const pixels_params_t &params, ring_t ring, int team) {
    const u32_t base = ptx::shared_address(shared_memory());
    multiplier_t multiplier{
        params, ring, releaser_t(ring, cluster_size(params.shares)),
        base + params.filter_offset + (CKD_ROW_TEAMS > 1 ? team * blocks * filter_box_bytes : 0),
        base + params.image_offset + (CKD_COLUMN_TEAMS > 1 ? team * columns * row_bytes : 0)};
    storer_t storer{stage_t{params, team, thread_id() % WARPGROUP_THREADS}};
    storer.open();

    for (int turn = 0; has_tile(params, turn); turn++) {
        const tile_t tile = tile_of(params, turn);
        if (takes_turns && turn % 2 != team) {
            multiplier.skip(tile.step_count);
            continue;
        }
        // The residual would otherwise be ahead of the first stage in memory's queues.
        if (has_residual && turn == 0 && tile.step_count > 0)
            ring.wait_until_full();
        storer.prepare(tile);
        // A barrier's parity only tells one lap from the next, so no warpgroup may run ahead of its turn.
        if (takes_turns && turn > 0)
            hopper::meet(turn_barrier + team, 2 * WARPGROUP_THREADS);

        hopper::sums_t sums[blocks];
        multiplier.multiply(sums, tile.step_count, [&] {
            if (takes_turns && has_tile(params, turn + 1))
                hopper::signal(turn_barrier + 1 - team, 2 * WARPGROUP_THREADS);
        });
        storer.store(tile, sums);
    }
    storer.close();
}

CKD_KERNEL(3 * WARPGROUP_THREADS, 1)
convolve_pixels(CKD_PARAMS(with_aligned_maps_t<pixels_params_t>) params) {
    if (thread_id() == 32) {
        hopper::prefetch_map(params.image);
        hopper::prefetch_map(params.filter);
        if (store_mode == STORE_BULK)
            hopper::prefetch_map(params.result);
    }
    char *barriers = shared_memory() + params.barriers_offset;
    fetch_params(params.heads, barriers);
    const ring_t ring = open_ring<12>(barriers, params.heads, takes_turns ? 1 : 2, params.shares);
    const int team = warpgroup_id();
    if (team == 2) {
        hopper::shrink_registers<40>();
        const int warp = warp_in_group();
        if (hopper::elect_one())
            warp < 2 ? load_images(params, ring, warp == 0) : load_filters(params, ring, warp - 2);
    } else {
        hopper::grow_registers<232>();
        compute_tiles(params, ring, team);
    }
}
