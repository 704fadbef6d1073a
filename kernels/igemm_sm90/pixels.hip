// Forward and backward-data convolution, as a persistent matrix product. The filter gives the rows and the
// image the columns: wgmma's rows come in 64s, but its columns in 8s, and so a tile's pixels can be chosen to
// fill the last wave. Backward data is one such convolution for each phase of the stride.
#include "kernels/igemm_sm90/pixels_load.hip"
#include "kernels/igemm_sm90/pixels_store.hip"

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

// The tensor cores keep only some 14 bits of a sum of fp8 products, so each stage's is added in f32.
CKD_DEVICE void multiply_and_promote(hopper::sums_t (&sums)[blocks], u32_t filter, u32_t image,
                                     int tap_shift) {
    hopper::sums_t parts[blocks];
    multiply_stage(parts, filter, image, tap_shift, false);
    hopper::wait_for_products<0>();
    hopper::settle(parts);
    CKD_UNROLL
    for (int i = 0; i < blocks * columns / 2; i++)
        sums[i / (columns / 2)][i % (columns / 2)] += parts[i / (columns / 2)][i % (columns / 2)];
}

CKD_DEVICE void compute_tiles(const pixels_params_t &params, ring_t ring, int team) {
    const u32_t base = ptx::shared_address(shared_memory());
    const u32_t filters =
        base + params.filter_offset + (CKD_ROW_TEAMS > 1 ? team * blocks * filter_box_bytes : 0);
    const u32_t images = base + params.image_offset + (CKD_COLUMN_TEAMS > 1 ? team * columns * row_bytes : 0);
    const int tap_shift = params.axes[2].offset_step * row_bytes;
    const releaser_t releaser(ring, params.shares);
    storer_t storer{params, team, thread_id() % WARPGROUP_THREADS};
    int slot = 0;

    for (int turn = 0; has_tile(params, turn); turn++) {
        const tile_t tile = tile_of(params, turn);
        if (takes_turns && turn % 2 != team) {
            ring.skip(tile.step_count, params.stages);
            int laps = slot + tile.step_count;
            slot = peel(laps, params.filter_slots);
            continue;
        }
        storer.locate(tile);
        // A barrier's parity only tells one lap from the next, so no warpgroup may run ahead of its turn.
        if (takes_turns && turn > 0)
            hopper::meet(turn_barrier + team, 2 * WARPGROUP_THREADS);

        hopper::sums_t sums[blocks];
        if (CKD_PROMOTES || (CKD_HAS_PHASES && tile.step_count == 0))
            clear(sums);
        int in_use = -1;
        CKD_NO_UNROLL
        for (int step = 0; step < tile.step_count; step++) {
            const u32_t filter = filters + slot * filter_bytes,
                        image = images + ring.stage * params.image_bytes;
            ring.wait_until_full();
            if constexpr (CKD_PROMOTES) {
                multiply_and_promote(sums, filter, image, tap_shift);
                releaser.release(ring.stage);
            } else {
                multiply_stage(sums, filter, image, tap_shift, step > 0);
                hopper::wait_for_products<1>();
                releaser.release(in_use);
                in_use = ring.stage;
            }
            ring.advance(params.stages);
            slot = next_slot(params, slot);
        }
        if (takes_turns && has_tile(params, turn + 1))
            hopper::signal(turn_barrier + 1 - team, 2 * WARPGROUP_THREADS);
        hopper::wait_for_products<0>();
        hopper::settle(sums);
        releaser.release(in_use);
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
    fetch_params(params.walk, barriers);
    const ring_t ring = open_ring(barriers, takes_turns ? 1 : 2, params.shares);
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
