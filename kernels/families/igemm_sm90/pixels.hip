// Forward and backward-data convolution, as a persistent matrix product. The filter gives wgmma's rows (M)
// and the image its columns (N): rows come in 64s, but columns in 8s, and so a tile's pixels can be chosen to
// fill the last wave. Backward data is one such convolution for each phase of the stride.
//
// Warpgroup 2 is the producer, and fills a ring of stages by TMA. Warpgroups 0 and 1 are the consumers.
//
//   shared memory at   holds
//   0                  staging buffers [consumer][buffers][chunk], a row of 64 channels for each pixel
//   filter_offset      [filter_slots][span][tile_m_tiles][64 channels][row_bytes]
//   image_offset       [stages][image_boxes][box_pixels][row_bytes]
//   positions_offset   where results go [consumer][columns], unless TMA stores them
//   barriers_offset    mbarriers, as in walk_params.h
#include "kernels/families/igemm_sm90/pipeline.hip"
#include "kernels/families/igemm_sm90/pixels_params.h"
#include "kernels/families/igemm_sm90/squares.hip"
#include "kernels/families/igemm_sm90/terms.hip"

constexpr int m_tiles = CKD_M_TILES;                      // a consumer's channels, in 64s
constexpr int columns = CKD_COLUMNS;                      // a consumer's pixels
constexpr int warpgroups_down = CKD_WARPGROUPS_DOWN;      // 2 if the consumers divide a tile's channels
constexpr int warpgroups_across = CKD_WARPGROUPS_ACROSS;  // 2 if they divide its pixels
constexpr int row_bytes = CKD_ROW_BYTES;                  // a stage's depth, and its swizzle
constexpr int operand_bytes = CKD_OPERAND_BYTES;          // of one element
constexpr int span = CKD_SPAN;                            // taps that one load serves, by shifting its pixels
constexpr bool transposed_filter = CKD_TRANSPOSED_FILTER; // its rows run along M
constexpr bool pairs_rows = CKD_PAIRS_ROWS;               // so that a thread's two are adjacent channels
constexpr bool has_planes = CKD_HAS_PLANES;               // the image is channels-first
constexpr bool has_phases = CKD_HAS_PHASES;               // backward data with a stride
constexpr bool is_split = CKD_IS_SPLIT;                   // split-K, into slices in the workspace
constexpr bool promotes = CKD_PROMOTES;                   // fp8 products are added up outside wgmma
constexpr int store_mode = CKD_STORE;                     // see pixels_params.h
constexpr int chunk = CKD_CHUNK;                          // pixels in a staging buffer
constexpr int buffers = CKD_BUFFERS;                      // of each consumer
constexpr bool whole_runs = CKD_WHOLE_RUNS;               // the result's channels come in 8s

static_assert(columns % 8 == 0 && columns <= 256, "wgmma has no such N");
static_assert(row_bytes == 32 || row_bytes == 64 || row_bytes == 128, "TMA has no such swizzle");
static_assert(warpgroups_down * warpgroups_across <= 2, "there are two consumers");
static_assert(m_tiles * columns / 2 * (1 + promotes) <= 192, "the accumulators would spill");
static_assert(!transposed_filter || operand_bytes == 2, "wgmma transposes only 16-bit operands");
static_assert(columns % chunk == 0 && buffers >= 2 && buffers <= MAX_BUFFERS, "see suits_staging");
static_assert(!has_planes || (row_bytes == 4 * SQUARE && warpgroups_down == 1), "a square has one reader");
static_assert(!is_split || store_mode == STORE_ACC, "slices hold accumulators");

// Consumers that do not divide a tile take whole tiles in turns: one stores while the other multiplies.
constexpr bool takes_turns = warpgroups_down * warpgroups_across == 1;
constexpr int tile_m_tiles = m_tiles * warpgroups_down, tile_pixels = columns * warpgroups_across;
constexpr int depth = row_bytes / operand_bytes, filter_box_bytes = PANEL_CHANNELS * row_bytes;
constexpr int filter_bytes = span * tile_m_tiles * filter_box_bytes;
enum { staging_barrier = 1, turn_barrier = 3 }; // named barriers, one of each for either consumer

struct tile_t {
    int turn, group, channel, pixel, split;
    phase_t phases[3];
    int first_step, step_count;
};

CKD_DEVICE int work_of(const pixels_params_t &params, int round) {
    return cluster_id(params.shares) + round * (grid_size() >> (params.shares != SHARES_NOTHING));
}

CKD_DEVICE bool has_tile(const pixels_params_t &params, int turn) {
    return work_of(params, has_phases ? quotient(turn, params.inner_phases) : turn) < params.work_count;
}

CKD_DEVICE tile_t tile_of(const pixels_params_t &params, int turn) {
    tile_t tile;
    tile.turn = turn;
    int phase = has_phases ? divmod(turn, params.inner_phases) : 0, work = work_of(params, turn);
    const int channel_tile = divmod(work, params.channel_tiles);
    tile.group = divmod(work, params.groups);
    const int pixel_tile = has_phases || is_split ? divmod(work, params.pixel_tiles) : work;
    tile.split = is_split ? divmod(work, params.splits) : 0;
    tile.channel = (params.shares == SHARES_COLUMNS ? 2 * channel_tile + rank_in_cluster() : channel_tile) *
                   tile_m_tiles * PANEL_CHANNELS;
    tile.pixel =
        (params.shares == SHARES_ROWS ? 2 * pixel_tile + rank_in_cluster() : pixel_tile) * tile_pixels;

    phase += work;
    int steps = terms * params.depth_steps;
    CKD_UNROLL
    for (int axis = 2; axis >= 0; axis--) {
        tile.phases[axis] =
            params.axes[axis].phases[has_phases ? divmod(phase, params.axes[axis].phase_count) : 0];
        steps *= tile.phases[axis].tap_count;
    }
    tile.first_step = is_split ? quotient(steps * tile.split, params.splits) : 0;
    tile.step_count = is_split ? quotient(steps * (tile.split + 1), params.splits) - tile.first_step : steps;
    return tile;
}

CKD_DEVICE int next_slot(const pixels_params_t &params, int slot) {
    return slot + 1 == (int)params.filter_slots.value ? 0 : slot + 1;
}

// The producer. A lone thread runs slowly enough to starve short stages, so four share the work: two have
// the image's boxes, and two the filter's.

// Calls `at_tap(index, term)` for each of the tile's taps in each term, and then its result for each step
// along the depth.
template <typename AtTap>
CKD_DEVICE void walk_taps(const pixels_params_t &params, const tile_t &tile, AtTap at_tap) {
    int index[3] = {}, term = 0, depth_step = 0;
    if constexpr (is_split) {
        if (u32_t rest = tile.first_step) {
            depth_step = rest % params.depth_steps, rest /= params.depth_steps;
            index[2] = rest % tile.phases[2].tap_count, rest /= tile.phases[2].tap_count;
            index[1] = rest % tile.phases[1].tap_count;
            index[0] = rest / tile.phases[1].tap_count;
            if constexpr (terms > 1)
                term = index[0] / tile.phases[0].tap_count, index[0] %= tile.phases[0].tap_count;
        }
    }
    CKD_NO_UNROLL
    for (int left = tile.step_count; left > 0; depth_step = 0) {
        const auto at_depth = at_tap(index, term);
        const int end = is_split ? smaller(params.depth_steps, depth_step + left) : params.depth_steps;
        left -= end - depth_step;
        CKD_NO_UNROLL
        do
            at_depth(depth_step * depth);
        while (++depth_step < end);
        if (++index[2] == tile.phases[2].tap_count) {
            index[2] = 0;
            if (++index[1] == tile.phases[1].tap_count)
                index[1] = 0, index[0]++;
            if (terms > 1 && index[0] == tile.phases[0].tap_count)
                index[0] = 0, term++;
        }
    }
}

CKD_DEVICE void load_squares(const pixels_params_t &params, hopper::tma_target_t target, int image,
                             int channel) {
    int pixel = divmod(image, params.walk.grid[2]);
    CKD_UNROLL
    for (int i = 0; i < tile_pixels / SQUARE; i++, target.address += square_bytes) {
        hopper::tma_load(target, params.image, pixel, channel, image);
        pixel += SQUARE;
        if (pixel == (int)params.walk.grid[2].value)
            pixel = 0, image++;
    }
}

// The first of the two also tells each stage's barrier how many bytes to expect.
CKD_DEVICE void load_images(const pixels_params_t &params, ring_t ring, bool first) {
    const bool shared = params.shares == SHARES_COLUMNS;
    if (!first && (shared || params.image_boxes == 1))
        return;
    const int skipped = (shared ? rank_in_cluster() : !first) * params.box_pixels;
    const u32_t base = ptx::shared_address(shared_memory()) + params.image_offset + skipped * row_bytes;
    int filter_loads = params.filter_loads;
    for (int turn = 0; has_tile(params, turn); turn++) {
        const tile_t tile = tile_of(params, turn);
        const hopper::pixel_t pixel = walk_to(params.walk, tile.pixel + skipped);
        walk_taps(params, tile, [&](const int(&index)[3], int term) {
            int offsets[3];
            CKD_UNROLL
            for (int axis = 0; axis < 3; axis++)
                offsets[axis] = tile.phases[axis].first_offset + index[axis] * params.axes[axis].offset_step;
            const int group = tile.group + part_in_term(term, false) * params.groups.value;
            return [&, offsets, group](int along) {
                ring.wait_until_empty();
                const hopper::tma_target_t target{base + ring.stage * params.image_bytes, ring.full(),
                                                  shared && !has_planes, params.policy};
                if constexpr (has_planes)
                    load_squares(params, target, tile.pixel, along);
                else
                    hopper::tma_load_im2col(target, params.image, params.walk.rank,
                                            group * params.group_depth + along, pixel, offsets);
                if (first)
                    hopper::mbarrier_expect(ring.full(),
                                            params.image_bytes + (filter_loads-- > 0 ? filter_bytes : 0));
                ring.advance(params.stages);
            };
        });
    }
    if (first && params.shares != SHARES_NOTHING)
        ring.wait_until_all_empty(params.stages);
}

CKD_DEVICE void load_filter_box(const pixels_params_t &params, const hopper::tma_target_t &target, int group,
                                int channel, int tap, int along) {
    if constexpr (pairs_rows)
        hopper::tma_load(target, params.filter, along, 0, 0, (u32_t)(group * params.channels + channel) / 16,
                         tap);
    else
        hopper::tma_load(target, params.filter, transposed_filter ? channel : along, tap,
                         transposed_filter ? along : channel, group);
}

// Takes every second box. A resident filter is whole after the block's first round of tiles.
CKD_DEVICE void load_filters(const pixels_params_t &params, ring_t ring, int first_box) {
    constexpr int boxes = span * tile_m_tiles;
    const bool shared = params.shares == SHARES_ROWS;
    if (first_box >= boxes || (shared && first_box != rank_in_cluster()))
        return;
    const u32_t base = ptx::shared_address(shared_memory()) + params.filter_offset;
    int slot = 0, loads_left = params.filter_loads;
    for (int turn = 0; loads_left > 0 && has_tile(params, turn); turn++) {
        const tile_t tile = tile_of(params, turn);
        loads_left -= tile.step_count;
        walk_taps(params, tile, [&](const int(&index)[3], int term) {
            int tap = 0;
            CKD_UNROLL
            for (int axis = 0; axis < 3; axis++)
                tap += (tile.phases[axis].first_tap + index[axis] * params.axes[axis].tap_step) *
                       params.axes[axis].tap_pitch;
            const int group = tile.group + part_in_term(term, true) * params.groups.value;
            return [&, tap, group](int along) {
                ring.wait_until_empty();
                CKD_UNROLL
                for (int pair = 0; pair < boxes; pair += 2) {
                    const u32_t box = pair + first_box;
                    const int channel = tile.channel + box % tile_m_tiles * PANEL_CHANNELS;
                    if (pair + 1 < boxes || first_box == 0)
                        load_filter_box(
                            params,
                            {base + slot * filter_bytes + box * filter_box_bytes, ring.full(), shared}, group,
                            channel, tap + (span > 1 ? box / tile_m_tiles * params.axes[2].tap_step : 0),
                            along);
                }
                slot = next_slot(params, slot);
                ring.advance(params.stages);
            };
        });
    }
}

// The consumers: the main loop, and then the epilogue.
#include "kernels/families/igemm_sm90/pixels_epilogue.hip"

CKD_DEVICE void multiply_stage(hopper::accumulators_t (&acc)[m_tiles], u32_t filter, u32_t image,
                               int tap_shift, bool adds) {
    constexpr int filter_row_bytes = transposed_filter ? 128 : row_bytes;
    constexpr int filter_advance = transposed_filter ? 16 * 128 : 32;
    const u64_t rows = hopper::descriptor_of<filter_row_bytes>(filter),
                pixels = hopper::descriptor_of<row_bytes>(image);
    hopper::wgmma_fence();
    CKD_UNROLL
    for (int tap = 0; tap < span; tap++) {
        CKD_UNROLL
        for (int slice = 0; slice < row_bytes / 32; slice++) {
            CKD_UNROLL
            for (int m_tile = 0; m_tile < m_tiles; m_tile++)
                hopper::wgmma(acc[m_tile],
                              hopper::advanced(rows, (tap * tile_m_tiles + m_tile) * filter_box_bytes +
                                                         slice * filter_advance),
                              hopper::advanced(pixels, tap * tap_shift + slice * 32),
                              adds || tap > 0 || slice > 0);
        }
    }
    hopper::wgmma_commit();
}

CKD_DEVICE void transpose_squares(u32_t image) {
    char *const first = shared_memory() + (image - ptx::shared_address(shared_memory()));
    CKD_NO_UNROLL
    for (int square = thread_id() / 32 % 4; square < columns / SQUARE; square += 4)
        transpose_square(first + square * square_bytes);
    hopper::fence_async_proxy();
    hopper::named_barrier_sync(staging_barrier + thread_id() / WARPGROUP_THREADS, WARPGROUP_THREADS);
}

CKD_DEVICE void clear(hopper::accumulators_t (&acc)[m_tiles]) {
    CKD_UNROLL
    for (int i = 0; i < m_tiles * columns / 2; i++)
        acc[i / (columns / 2)][i % (columns / 2)] = 0;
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
        slot = divmod(laps, params.filter_slots);
    }

    // Leaves the last step's products in flight.
    CKD_DEVICE void start(hopper::accumulators_t (&acc)[m_tiles], int steps) {
        const int tap_shift = params.axes[2].offset_step * row_bytes;
        in_use = -1;
        CKD_NO_UNROLL
        for (int step = 0; step < steps; step++) {
            const u32_t filter = filters + slot * filter_bytes,
                        image = images + ring.stage * params.image_bytes;
            ring.wait_until_full();
            if constexpr (has_planes)
                transpose_squares(image);
            multiply_stage(acc, filter, image, tap_shift, step > 0);
            hopper::wgmma_wait<1>();
            releaser.release(in_use);
            in_use = ring.stage;
            ring.advance(params.stages);
            slot = next_slot(params, slot);
        }
    }

    CKD_DEVICE void finish(hopper::accumulators_t (&acc)[m_tiles]) const {
        hopper::wgmma_wait<0>();
        hopper::fence_accumulators(acc);
        releaser.release(in_use);
    }

    // Calls `when_started` once the last products are under way.
    template <typename Callback>
    CKD_DEVICE void multiply(hopper::accumulators_t (&acc)[m_tiles], int steps, Callback when_started) {
        if (promotes || (has_phases && steps == 0))
            clear(acc);
        if constexpr (!promotes) {
            start(acc, steps);
            when_started();
            finish(acc);
        } else {
            // The tensor cores keep only some 14 bits of a sum of fp8 products, so each is kept short.
            constexpr int part_steps = larger(256 / (span * depth), 1);
            CKD_NO_UNROLL
            for (int left = steps; left > 0; left -= part_steps) {
                hopper::accumulators_t parts[m_tiles];
                start(parts, smaller(left, part_steps));
                finish(parts);
                CKD_UNROLL
                for (int i = 0; i < m_tiles * columns / 2; i++)
                    acc[i / (columns / 2)][i % (columns / 2)] += parts[i / (columns / 2)][i % (columns / 2)];
            }
            when_started();
        }
    }
};

CKD_DEVICE void compute_tiles(const pixels_params_t &params, ring_t ring, int warpgroup) {
    const u32_t base = ptx::shared_address(shared_memory());
    multiplier_t multiplier{
        params, ring, releaser_t(ring, cluster_size(params.shares)),
        base + params.filter_offset + (warpgroups_down > 1 ? warpgroup * m_tiles * filter_box_bytes : 0),
        base + params.image_offset + (warpgroups_across > 1 ? warpgroup * columns * row_bytes : 0)};
    storer_t storer{stage_t{params, warpgroup, thread_id() % WARPGROUP_THREADS}};
    storer.open();

    for (int turn = 0; has_tile(params, turn); turn++) {
        const tile_t tile = tile_of(params, turn);
        if (takes_turns && turn % 2 != warpgroup) {
            multiplier.skip(tile.step_count);
            continue;
        }
        // The residual would otherwise be ahead of the first stage in memory's queues.
        if (has_residual && turn == 0 && tile.step_count > 0)
            ring.wait_until_full();
        storer.prepare(tile);
        // A barrier's parity only tells one lap from the next, so no warpgroup may run ahead of its turn.
        if (takes_turns && turn > 0)
            hopper::named_barrier_sync(turn_barrier + warpgroup, 2 * WARPGROUP_THREADS);

        hopper::accumulators_t acc[m_tiles];
        multiplier.multiply(acc, tile.step_count, [&] {
            if (takes_turns && has_tile(params, turn + 1))
                hopper::named_barrier_arrive(turn_barrier + 1 - warpgroup, 2 * WARPGROUP_THREADS);
        });
        storer.store(tile, acc);
    }
    storer.close();
}

CKD_KERNEL(3 * WARPGROUP_THREADS, 1)
convolve_pixels(CKD_PARAMS(with_aligned_maps_t<pixels_params_t>) params) {
    const fetch_t fetch(params.heads);
    if (thread_id() == 32) {
        hopper::prefetch_map(params.image);
        hopper::prefetch_map(params.filter);
        if (store_mode == STORE_TMA)
            hopper::prefetch_map(params.result);
    }
    const ring_t ring =
        open_ring<12>(params, fetch, params.barriers_offset, takes_turns ? 1 : 2, params.shares);
    const int warpgroup = warpgroup_id();
    if (warpgroup == 2) {
        hopper::shrink_registers<40>();
        const int warp = warp_in_group();
        if (hopper::elect_one())
            warp < 2 ? load_images(params, ring, warp == 0) : load_filters(params, ring, warp - 2);
    } else {
        hopper::grow_registers<232>();
        compute_tiles(params, ring, warpgroup);
    }
}
