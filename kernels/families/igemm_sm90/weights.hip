// The weight gradient: dy's channels are wgmma's rows (M), x's taps and channels its columns (N), and the sum
// runs over a slice of the pixels. Both operands are read in panels of 64 channels, or x of 32. The last
// warpgroup is the producer, and the others are consumers.
//
//   shared memory at       holds
//   0                      [stages]: dy [dy_panels][PANEL_BYTES], then x [x_panels][x_panel_pitch]
//                          and at the end of a merge, the mail [own run][other block][consumer thread]
//   stages * stage_pitch   mbarriers, as in walk_params.h
#include "kernels/arch/cluster.hip"
#include "kernels/common/epilogue.hip"
#include "kernels/families/igemm_sm90/pipeline.hip"
#include "kernels/families/igemm_sm90/terms.hip"
#include "kernels/families/igemm_sm90/weights_params.h"

constexpr int m_tiles = CKD_M_TILES;                     // a consumer's rows, in 64s
constexpr int columns = CKD_COLUMNS;                     // a consumer's
constexpr int warpgroups_down = CKD_WARPGROUPS_DOWN;     // consumers along the rows
constexpr int warpgroups_across = CKD_WARPGROUPS_ACROSS; // and along the columns
constexpr int span = CKD_SPAN;                           // taps that a panel of x serves, by shifting it
constexpr int x_channels = CKD_X_CHANNELS;               // of a panel
constexpr bool has_planes = CKD_HAS_PLANES;              // channels-first: a panel's rows are channels
constexpr bool is_matrix = CKD_IS_MATRIX;                // both operands are plain matrices, of one group
constexpr bool is_swapped = CKD_IS_SWAPPED;              // x is really dy, so the taps run backwards
constexpr int merged = CKD_MERGED;                       // blocks of a cluster that add up their slices
constexpr bool is_persistent = CKD_IS_PERSISTENT;        // some blocks have several jobs
constexpr bool whole_runs = CKD_WHOLE_RUNS;              // the result's channels come in 4s

constexpr int warpgroups = warpgroups_down * warpgroups_across;
constexpr int warpgroup_panels = span > 1 ? 1 : (columns + x_channels - 1) / x_channels;
constexpr int dy_panels = m_tiles * warpgroups_down, x_panels = warpgroup_panels * warpgroups_across;
constexpr int pixel_bytes = has_planes ? 2 : PANEL_ROW_BYTES; // a pixel of tf32 counts as two

// A thread stores runs of four channels: for each 16 columns, two in each M tile.
constexpr int run_count = m_tiles * columns / 8;
using run_t = pack_t<float, 4>;

static_assert(columns % 16 == 0 && columns <= 256 && warpgroups <= 3, "no such tile");
static_assert(x_channels == PANEL_CHANNELS || (x_channels == 32 && !has_planes), "TMA has no such swizzle");
static_assert(span == 1 || (columns == span * x_channels && !has_planes), "a tap has one panel of pixels");
static_assert(!is_swapped || span > 1, "see swap_operands");
static_assert(merged <= max_cluster && run_count % merged == 0, "a cluster's blocks own equal shares");
static_assert(merged == 1 || !is_persistent, "the mail overwrites the ring");

// A job is one split of one tile. The splits take steps in turns, so that together they sweep through memory
// once; but a spare split has the last steps to itself.
struct tile_t {
    int group, row, panel, slice, first_step, step_count, step_stride;
};

CKD_DEVICE tile_t tile_of(const weights_params_t &params, int job) {
    tile_t tile;
    int work = (job >> (params.shares != SHARES_NOTHING)) / merged;
    const int inner = divmod(work, params.inner_tiles), outer = divmod(work, params.outer_tiles);
    const int row_tile = params.rows_are_inner ? inner : outer,
              column_tile = params.rows_are_inner ? outer : inner;
    tile.group = is_matrix ? 0 : divmod(work, params.groups);
    tile.slice = work;
    const int split = work * merged + job % merged;
    tile.row = (params.shares == SHARES_COLUMNS ? 2 * row_tile + rank_in_cluster() : row_tile) * dy_panels *
               PANEL_CHANNELS;
    tile.panel =
        (params.shares == SHARES_ROWS ? 2 * column_tile + rank_in_cluster() : column_tile) * x_panels;
    const bool is_spare = is_persistent && split == params.splits;
    tile.first_step = is_spare ? params.splits * params.least_steps + params.longer_splits : split;
    tile.step_count = is_spare ? params.spare_steps : params.least_steps + (split < params.longer_splits);
    tile.step_stride = is_spare ? 1 : params.splits;
    return tile;
}

// The next tile's operands arrive while a block stores its accumulators.
template <typename Work> CKD_DEVICE void for_own_tiles(const weights_params_t &params, Work work) {
    int job = block_id();
    CKD_NO_UNROLL
    do {
        work(tile_of(params, job));
        job += grid_size() - params.blocks_with_one_job;
    } while (is_persistent && block_id() >= params.blocks_with_one_job && job < params.jobs);
}

struct panel_t {
    int channel, tap[3];
};

CKD_DEVICE panel_t panel_of(const weights_params_t &params, int index) {
    panel_t panel;
    const u32_t within = is_matrix ? index : divmod(index, params.channel_panels);
    panel.channel = columns % x_channels == 0
                        ? within * x_channels
                        : within / warpgroup_panels * columns + within % warpgroup_panels * PANEL_CHANNELS;
    CKD_UNROLL
    for (int axis = 2; axis >= 0; axis--)
        panel.tap[axis] = is_matrix ? 0 : divmod(index, params.taps[axis]);
    return panel;
}

// The producer has four threads. Each loads every second panel of one operand.
struct duty_t {
    int first;
    bool shared, loads, expects;
};

// Panels of x past the end are zeros, or wrap round to real ones. Their products are not stored.
template <bool LoadsX>
CKD_DEVICE void load_tile(const weights_params_t &params, const tile_t &tile, const duty_t &duty, int term,
                          ring_t &ring) {
    constexpr int panels = LoadsX ? x_panels : dy_panels, most = (panels + 1) / 2;
    const auto [first, shared, loads, expects] = duty;
    const walk_t &walk = LoadsX ? params.x_walk : params.dy_walk;
    const int pitch = LoadsX ? params.x_panel_pitch : PANEL_BYTES;
    const u32_t base =
        ptx::shared_address(shared_memory()) + (LoadsX ? dy_panels * PANEL_BYTES : 0) + first * pitch;
    const int group = tile.group + part_in_term(term, LoadsX) * params.groups.value;
    int channels[most], offsets[most][3];
    CKD_UNROLL
    for (int i = 0; i < most; i++) {
        const panel_t panel = panel_of(params, tile.panel + first + 2 * i);
        channels[i] = LoadsX ? group * params.group_channels + panel.channel
                             : group * params.group_rows + tile.row + (first + 2 * i) * PANEL_CHANNELS;
        CKD_UNROLL
        for (int axis = 0; axis < 3; axis++)
            offsets[i][axis] = LoadsX ? panel.tap[axis] * params.dilation[axis] : 0;
    }
    CKD_NO_UNROLL
    for (int step = tile.first_step, left = tile.step_count; left > 0; left--, step += tile.step_stride) {
        int image = step;
        const int in_plane = has_planes ? divmod(image, params.plane_steps) * params.plane_step_pixels : 0;
        const auto pixel =
            is_matrix ? hopper::pixel_t{step * STEP_PIXELS} : walk_to(walk, step * STEP_PIXELS);
        ring.wait_until_empty();
        CKD_UNROLL
        for (int i = 0; i < most; i++) {
            const hopper::tma_target_t target{base + ring.stage * params.stage_pitch + 2 * i * pitch,
                                              ring.full(), shared, params.policy};
            const encoded_map_t &map = LoadsX ? params.x : params.dy;
            if (!loads || first + 2 * i >= panels)
                continue;
            if constexpr (has_planes)
                hopper::tma_load(target, map, in_plane, channels[i], image);
            else
                hopper::tma_load_im2col(target, map, is_matrix ? 2 : walk.rank, channels[i], pixel,
                                        offsets[i]);
        }
        if (expects)
            hopper::mbarrier_expect(ring.full(), dy_panels * PANEL_BYTES + x_panels * params.x_panel_bytes);
        ring.advance(params.stages);
    }
}

template <bool LoadsX> CKD_DEVICE void load_panels(const weights_params_t &params, ring_t ring, int first) {
    const bool shared = params.shares == (LoadsX ? SHARES_COLUMNS : SHARES_ROWS);
    const bool loads = first < (LoadsX ? x_panels : dy_panels) && (!shared || first == rank_in_cluster()),
               expects = !LoadsX && first == 0;
    if (!loads && !expects)
        return;
    for_own_tiles(params, [&](const tile_t &tile) {
        CKD_NO_UNROLL
        for (int term = 0; term < terms; term++)
            load_tile<LoadsX>(params, tile, {first, shared, loads, expects}, term, ring);
    });
    if (expects && params.shares != SHARES_NOTHING)
        ring.wait_until_all_empty(params.stages);
}

// Neighbouring lanes trade halves of two 8-column groups, so that each has four channels to store.
CKD_DEVICE run_t gather_run(const hopper::accumulators_t (&all)[m_tiles], int index) {
    const int half = index / (columns / 16);
    const float *acc = &all[half / 2][index % (columns / 16) * 8 + half % 2 * 2];
    const bool odd = lane_id() % 2;
    run_t run;
    CKD_UNROLL
    for (int i = 0; i < 2; i++) {
        const float low = acc[i], high = acc[4 + i], taken = shuffle_xor(odd ? low : high, 1);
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
    mailbox.open(run_count / merged * (merged - 1) * warpgroups * WARPGROUP_THREADS * sizeof(run_t));
    mailbox.wait_until_all_open();
    return mailbox;
}

CKD_DEVICE run_t *mail_for(int run, int other) {
    return shared_memory<run_t>() + (run / merged * (merged - 1) + other) * warpgroups * WARPGROUP_THREADS +
           thread_id();
}

// Sends each run to the block that owns it, and waits for the other blocks' shares of this one's.
CKD_DEVICE void exchange_runs(const weights_params_t &params, const hopper::accumulators_t (&acc)[m_tiles]) {
    const mailbox_t mailbox = open_mailbox(params);
    const int rank = block_id() % merged;
    CKD_UNROLL
    for (int run = 0; run < run_count; run++)
        if (!owns(run))
            mailbox.send(run % merged, mail_for(run, rank - (rank > run % merged)), gather_run(acc, run));
    mailbox.wait_for_all_bytes();
}

CKD_DEVICE run_t whole_run(const hopper::accumulators_t (&acc)[m_tiles], int index) {
    run_t run = gather_run(acc, index);
    CKD_UNROLL
    for (int other = 0; other < merged - 1; other++) {
        const run_t part = *mail_for(index, other);
        CKD_UNROLL
        for (int i = 0; i < 4; i++)
            run[i] += part[i];
    }
    return run;
}

// Where a thread's first run of a panel goes, and how many channels and rows are left from there.
struct destination_t {
    epilogue::position_t position;
    int channels, rows;
};

CKD_DEVICE destination_t destination_of(const weights_params_t &params, const tile_t &tile, int first_row,
                                        int index) {
    const int lane = lane_id(), row = first_row + thread_id() / 32 % 4 * 16 + lane / 4;
    panel_t panel = panel_of(params, index);
    const int channel = panel.channel + lane % 2 * 8 + lane % 4 / 2 * 4;
    CKD_UNROLL
    for (int axis = 0; axis < 3 && is_swapped; axis++)
        panel.tap[axis] = (axis == 2 ? span : params.taps[axis].value) - 1 - panel.tap[axis];
    const auto position =
        epilogue::locate(params.epilogue, tile.group, row, channel, panel.tap[0], panel.tap[1], panel.tap[2]);
    return {epilogue::shifted(position, tile.slice * params.slice_stride),
            index < params.panel_count ? params.channels - channel : 0, params.rows - row};
}

// With no branch where that is simple: each would take as long as several stores.
CKD_DEVICE void store_run_if(bool condition, const weights_params_t &params,
                             const epilogue::position_t &position, const run_t &run, int count) {
#if CKD_PTX
    if constexpr (epilogue::is_plain && whole_runs && CKD_RESULT_WIDTH >= 4 &&
                  (sizeof(epilogue::result_t) == 2 || sizeof(epilogue::result_t) == 4)) {
        const auto *const to = (epilogue::result_t *)params.epilogue.result.data + position.result;
        const auto bits = words_of(convert<epilogue::result_t>(run));
        if constexpr (sizeof bits == 16)
            asm volatile(
                "{.reg .pred p; setp.ne.u32 p, %0, 0; @p st.global.v4.b32 [%1], {%2, %3, %4, %5};}" ::"r"(
                    (int)condition),
                "l"(to), "r"(bits.words[0]), "r"(bits.words[1]), "r"(bits.words[2]), "r"(bits.words[3])
                : "memory");
        else
            asm volatile("{.reg .pred p; setp.ne.u32 p, %0, 0; @p st.global.v2.b32 [%1], {%2, %3};}" ::"r"(
                             (int)condition),
                         "l"(to), "r"(bits.words[0]), "r"(bits.words[1])
                         : "memory");
        return;
    }
#endif
    epilogue::reduction_t<4> unused{};
    if (condition)
        epilogue::finish(params.epilogue, position, run, unused, count);
}

// Stores x_channels of the columns from `column` on. The shuffles come first, since each would otherwise wait
// behind a store's branch.
CKD_DEVICE void store_panel(const weights_params_t &params, const destination_t &to, int column,
                            const hopper::accumulators_t (&acc)[m_tiles]) {
    const auto origin = epilogue::moved(params.epilogue, to.position, epilogue::axis_w,
                                        span == 1 ? 0 : (is_swapped ? -column : column) / x_channels);
    CKD_UNROLL
    for (int half = 0; half < 2 * m_tiles; half++) {
        const int row = half / 2 * PANEL_CHANNELS + half % 2 * 8, first = half * (columns / 16) + column / 16;
        const int count = smaller(x_channels, columns - column) / 16,
                  channels = row < to.rows ? to.channels : 0;
        const auto position = epilogue::moved(params.epilogue, origin, epilogue::axis_n, row);
        run_t runs[x_channels / 16];
        CKD_UNROLL
        for (int i = 0; i < count; i++)
            if (owns(first + i))
                runs[i] = whole_run(acc, first + i);
        CKD_UNROLL
        for (int i = 0; i < count; i++)
            if (owns(first + i))
                store_run_if(16 * i < channels, params,
                             epilogue::moved(params.epilogue, position, epilogue::axis_c, 16 * i), runs[i],
                             whole_runs ? 4 : channels - 16 * i);
    }
}

// If so, the results' addresses are found while the first stage is on its way.
constexpr bool has_spare_registers = epilogue::extra_count == 0 && m_tiles * columns <= 192;

CKD_DEVICE void compute_tile(const weights_params_t &params, const tile_t &tile, ring_t &ring,
                             int warpgroup) {
    const int first_m_tile = warpgroup % warpgroups_down * m_tiles,
              first_panel = warpgroup / warpgroups_down * warpgroup_panels;
    const u32_t base = ptx::shared_address(shared_memory());
    const u64_t dy = hopper::descriptor_of<PANEL_ROW_BYTES>(base + first_m_tile * PANEL_BYTES);
    const u64_t x = hopper::descriptor_of<2 * x_channels>(
        base + dy_panels * PANEL_BYTES + first_panel * params.x_panel_pitch,
        span > 1 ? params.dilation[2] * 2 * x_channels : STEP_PIXELS * 2 * x_channels);
    const releaser_t releaser(ring, cluster_size(params.shares), block_id() % merged);
    destination_t destinations[warpgroup_panels];
    const auto find_destinations = [&] {
        CKD_UNROLL
        for (int i = 0; i < warpgroup_panels; i++) {
            destination_t &to = destinations[i];
            to = destination_of(params, tile, tile.row + first_m_tile * PANEL_CHANNELS,
                                tile.panel + first_panel + i);
            to.position.result = found_now(to.position.result), to.channels = found_now(to.channels);
        }
    };
    if constexpr (has_spare_registers)
        find_destinations();
    hopper::accumulators_t acc[m_tiles]{};
    hopper::fence_accumulators(acc);
    int in_use = -1;
    CKD_NO_UNROLL
    for (int step = 0; step < terms * tile.step_count; step++) {
        const int stage = ring.stage * params.stage_pitch;
        ring.wait_until_full();
        hopper::wgmma_fence();
        CKD_UNROLL
        for (int pixel = 0; pixel < STEP_PIXELS; pixel += 16) {
            CKD_UNROLL
            for (int m_tile = 0; m_tile < m_tiles; m_tile++)
                hopper::wgmma(
                    acc[m_tile],
                    hopper::advanced(hopper::advanced(dy, stage), m_tile * PANEL_BYTES + pixel * pixel_bytes),
                    hopper::advanced(hopper::advanced(x, stage),
                                     pixel * pixel_bytes * x_channels / PANEL_CHANNELS),
                    true);
        }
        hopper::wgmma_commit();
        hopper::wgmma_wait<1>();
        releaser.release(in_use);
        in_use = ring.stage;
        ring.advance(params.stages);
    }
    if constexpr (!has_spare_registers)
        find_destinations();
    hopper::wgmma_wait<0>();
    hopper::fence_accumulators(acc);
    releaser.release(in_use);
    if constexpr (merged > 1)
        exchange_runs(params, acc);
    CKD_UNROLL
    for (int column = 0; column < columns; column += x_channels)
        store_panel(params, destinations[span > 1 ? 0 : column / x_channels], column, acc);
}

// Where accumulators are few, this bound leaves registers for the next launch to get ready.
constexpr int most_warpgroups = m_tiles * columns <= 2 * FEW_ACCUMULATORS ? 4 : warpgroups + 1;

CKD_KERNEL(most_warpgroups *WARPGROUP_THREADS, 1)
convolve_weights(CKD_PARAMS(with_aligned_maps_t<weights_params_t>) params) {
    // Only two warpgroups can have more accumulators than an even share of the registers holds.
    constexpr bool moves_registers = warpgroups == 2 && m_tiles * columns > 192;
    const fetch_t fetch(params.heads);
    if (thread_id() == 32) {
        hopper::prefetch_map(params.dy);
        hopper::prefetch_map(params.x);
    }
    ring_t ring = open_ring<4 * warpgroups + 4>(params, fetch, params.stages.value * params.stage_pitch,
                                                warpgroups, params.shares);
    const u32_t own_warp = warp_id();
    const int warpgroup = own_warp / 4;
    if (warpgroup == warpgroups) {
        if constexpr (moves_registers)
            hopper::shrink_registers<56>();
        const int warp = own_warp % 4;
        if (hopper::elect_one())
            warp < 2 ? load_panels<false>(params, ring, warp) : load_panels<true>(params, ring, warp - 2);
        if constexpr (merged > 1) {
            wave_barrier();
            open_mailbox(params);
        }
    } else {
        if constexpr (moves_registers)
            hopper::grow_registers<224>();
        for_own_tiles(params, [&](const tile_t &tile) { compute_tile(params, tile, ring, warpgroup); });
    }
}
