// The weight gradient: dy's channels are the rows, x's taps and channels the columns, and the sum runs over a
// slice of the pixels. Both operands are read in panels of 64 channels.
#include "kernels/arch/cluster.hip"
#include "kernels/common/epilogue.hip"
#include "kernels/igemm_sm90/weights_load.hip"

// A thread stores runs of four channels: for each 16 columns, two in each block.
constexpr int run_count = blocks * columns / 8;
using run_t = pack_t<float, 4>;

// Neighbouring lanes trade halves of two 8-column groups, so that each has four channels to store.
CKD_DEVICE run_t gather_run(const hopper::sums_t (&all)[blocks], int index) {
    const int half = index / (columns / 16);
    const float *sums = &all[half / 2][index % (columns / 16) * 8 + half % 2 * 2];
    const bool odd = lane_id() % 2;
    run_t run;
    CKD_UNROLL
    for (int i = 0; i < 2; i++) {
        const float low = sums[i], high = sums[4 + i], taken = shuffle_xor(odd ? low : high, 1);
        run[i] = odd ? taken : low;
        run[2 + i] = odd ? high : taken;
    }
    return run;
}

CKD_DEVICE bool owns(int run) {
    return run % merged == block_id() % merged;
}

// Opening it also tells the cluster that this thread has finished with the ring, which the mail overwrites.
CKD_DEVICE mailbox_t open_mailbox(const weights_params_t &params) {
    const mailbox_t mailbox{
        (u64_t *)(shared_memory() + params.stages.value * params.stage_pitch + MAILBOX_OFFSET)};
    mailbox.open(run_count / merged * (merged - 1) * teams * WARPGROUP_THREADS * sizeof(run_t));
    mailbox.wait_until_all_open();
    return mailbox;
}

CKD_DEVICE run_t *mail_for(int run, int other) {
    return shared_memory<run_t>() + (run / merged * (merged - 1) + other) * teams * WARPGROUP_THREADS +
           thread_id();
}

// Sends each run to the block that owns it, and waits for the other blocks' shares of this one's.
CKD_DEVICE void exchange_runs(const weights_params_t &params, const hopper::sums_t (&sums)[blocks]) {
    const mailbox_t mailbox = open_mailbox(params);
    const int rank = block_id() % merged;
    CKD_UNROLL
    for (int run = 0; run < run_count; run++)
        if (!owns(run))
            mailbox.send(run % merged, mail_for(run, rank - (rank > run % merged)), gather_run(sums, run));
    mailbox.wait_for_all_bytes();
}

CKD_DEVICE run_t whole_run(const hopper::sums_t (&sums)[blocks], int index) {
    run_t run = gather_run(sums, index);
    CKD_UNROLL
    for (int other = 0; other < merged - 1; other++) {
        const run_t part = *mail_for(index, other);
        CKD_UNROLL
        for (int i = 0; i < 4; i++)
            run[i] += part[i];
    }
    return run;
}

CKD_DEVICE void store_sums(const weights_params_t &params, const tile_t &tile, int first_row, int first_panel,
                           const hopper::sums_t (&sums)[blocks]) {
    const int lane = lane_id(), own_row = first_row + thread_id() / 32 % 4 * 16 + lane / 4;
    const int own_channel = lane % 2 * 8 + lane % 4 / 2 * 4;
    epilogue::reduction_t<4> unused{};
    CKD_UNROLL
    for (int column = 0; column < columns; column += BLOCK_CHANNELS) {
        const int index = first_panel + (span > 1 ? 0 : column / BLOCK_CHANNELS);
        if (index >= params.panel_count)
            continue;
        const panel_t panel = panel_of(params, index);
        const int channel = panel.channel + own_channel;
        auto origin = epilogue::locate(params.epilogue, tile.group, own_row, channel, panel.tap[0],
                                       panel.tap[1], span > 1 ? column / BLOCK_CHANNELS : panel.tap[2]);
        origin = epilogue::shifted(origin, tile.slice * params.slice_stride);
        CKD_UNROLL
        for (int half = 0; half < 2 * blocks; half++) {
            const int row = half / 2 * BLOCK_CHANNELS + half % 2 * 8;
            const auto position = epilogue::moved(params.epilogue, origin, epilogue::axis_n, row);
            const int channels_left = own_row + row < params.rows ? params.channels - channel : 0;
            CKD_UNROLL
            for (int c = 0; c < BLOCK_CHANNELS; c += 16) {
                const int run = half * (columns / 16) + (column + c) / 16;
                if (column + c >= columns || !owns(run))
                    continue;
                const run_t whole = whole_run(sums, run);
                if (c < channels_left)
                    epilogue::finish(params.epilogue,
                                     epilogue::moved(params.epilogue, position, epilogue::axis_c, c), whole,
                                     unused, CKD_WHOLE_RUNS ? 4 : channels_left - c);
            }
        }
    }
}

CKD_DEVICE void compute_tile(const weights_params_t &params, const tile_t &tile, ring_t &ring, int team) {
    const int first_block = team % CKD_ROW_TEAMS * blocks, first_panel = team / CKD_ROW_TEAMS * team_panels;
    const u32_t base = ptx::shared_address(shared_memory());
    const u64_t dy = hopper::describe<PANEL_ROW_BYTES>(base + first_block * PANEL_BYTES);
    const u64_t x =
        hopper::describe<PANEL_ROW_BYTES>(base + dy_panels * PANEL_BYTES + first_panel * params.x_panel_pitch,
                                          span > 1 ? params.dilation[2] * PANEL_ROW_BYTES : PANEL_BYTES);
    const releaser_t releaser(ring, cluster_size(params.shares), block_id() % merged);
    hopper::sums_t sums[blocks]{};
    hopper::settle(sums);
    int in_use = -1;
    CKD_NO_UNROLL
    for (int step = 0; step < tile.step_count; step++) {
        const int stage = ring.stage * params.stage_pitch;
        ring.wait_until_full();
        hopper::begin_products();
        CKD_UNROLL
        for (int pixel = 0; pixel < STEP_PIXELS; pixel += 16) {
            CKD_UNROLL
            for (int block = 0; block < blocks; block++)
                hopper::multiply(
                    sums[block],
                    hopper::advanced(hopper::advanced(dy, stage), block * PANEL_BYTES + pixel * pixel_bytes),
                    hopper::advanced(hopper::advanced(x, stage), pixel * pixel_bytes), true);
        }
        hopper::commit_products();
        hopper::wait_for_products<1>();
        releaser.release(in_use);
        in_use = ring.stage;
        ring.advance(params.stages);
    }
    hopper::wait_for_products<0>();
    hopper::settle(sums);
    releaser.release(in_use);
    if constexpr (merged > 1)
        exchange_runs(params, sums);
    store_sums(params, tile, tile.row + first_block * BLOCK_CHANNELS, tile.panel + first_panel, sums);
}

// Where the sums are few, this bound leaves registers for the next launch to get ready.
constexpr int most_warpgroups = blocks * columns <= 2 * FEW_SUMS ? 4 : teams + 1;

CKD_KERNEL(most_warpgroups *WARPGROUP_THREADS, 1)
convolve_weights(CKD_PARAMS(with_aligned_maps_t<weights_params_t>) params) {
    // Only two warpgroups can have more sums than an even share of the registers holds.
    constexpr bool moves_registers = teams == 2 && blocks * columns > 192;
    if (thread_id() == 32) {
        hopper::prefetch_map(params.dy);
        hopper::prefetch_map(params.x);
    }
    char *barriers = shared_memory() + params.stages.value * params.stage_pitch;
    fetch_params(params.heads, barriers);
    ring_t ring = open_ring<4 * teams + 4>(barriers, params.heads, teams, params.shares);
    const int team = warpgroup_id();
    if (team == teams) {
        if constexpr (moves_registers)
            hopper::shrink_registers<56>();
        const int warp = warp_in_group();
        if (hopper::elect_one())
            warp < 2 ? load_panels<false>(params, ring, warp) : load_panels<true>(params, ring, warp - 2);
        if constexpr (merged > 1) {
            wave_barrier();
            open_mailbox(params);
        }
    } else {
        if constexpr (moves_registers)
            hopper::grow_registers<224>();
        for_own_tiles(params, [&](const tile_t &tile) { compute_tile(params, tile, ring, team); });
    }
}
