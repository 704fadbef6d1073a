// Forward and backward-data convolution with few channels in the result. Pixels are wgmma's rows (M). Its
// columns (N) are the channels, once for each tap along the outermost axis: so one layer of the image (a row,
// or a plane of a volume) adds to all the layers of the result that it reaches. A block slides through the
// layers. After each, the first of its sums is whole, and the others move up.
//
// The last warpgroup is the producer, and each of the others takes 64 pixels.
//
//   shared memory at   holds
//   0                  the filter [steps][span][columns][row_bytes]
//   image_offset       [stages][pixels and their halo][row_bytes]
//   staging_offset     channels-first results on their way out [warp][channels][16 pixels]
//   barriers_offset    mbarriers, as in walk_params.h; then a ring of them for planes.hip
#include "kernels/common/epilogue.hip"
#include "kernels/families/igemm_sm90/pipeline.hip"
#include "kernels/families/sliding_sm90/params.h"

constexpr int warpgroups = CKD_WARPGROUPS;      // consumers
constexpr int taps = CKD_TAPS;                  // across the layers
constexpr int span = CKD_SPAN;                  // taps along W, which one load serves by shifting its pixels
constexpr int columns = CKD_COLUMNS;            // taps by channels
constexpr int row_bytes = CKD_ROW_BYTES;        // a stage's depth, and its swizzle
constexpr int filter_width = CKD_FILTER_WIDTH;  // elements that one load can move
constexpr bool loads_planes = CKD_LOADS_PLANES; // the image is channels-first
constexpr bool stores_planes = CKD_STORES_PLANES; // and so is the result
constexpr bool is_full = CKD_IS_FULL;             // no channel is padding

constexpr int channels = columns / taps, consumers = warpgroups * WARPGROUP_THREADS;
constexpr int layer_acc = channels / 2, tap_bytes = columns * row_bytes;
constexpr int run = channels % 32 == 0 ? 8 : 4,
              runs = channels / 4 / run; // of a thread, in each of its pixels
enum { filter_barrier = 1 };

static_assert(channels % 16 == 0 && columns <= 256, "wgmma has no such N");
static_assert(row_bytes == 32 || row_bytes == 64 || row_bytes == 128, "TMA has no such swizzle");
static_assert(warpgroups == 2 || warpgroups == 3, "the registers are divided for these");

// Layers from `first` to before `end` are stored, and those of the image from `first_read` to before
// `end_read` are read.
struct job_t {
    int point, first, end, first_read, end_read;
};

// Neighbouring blocks take the groups of the same pixels, which share lines of the cache.
CKD_DEVICE int own_group(const sliding_params_t &params) {
    int block = block_id();
    return divmod(block, params.groups);
}

CKD_DEVICE int place_in_group(const sliding_params_t &params) {
    return quotient(block_id(), params.groups);
}

template <typename Work> CKD_DEVICE void for_own_jobs(const sliding_params_t &params, Work work) {
    CKD_NO_UNROLL
    for (int index = place_in_group(params); index < params.jobs; index += params.group_blocks) {
        int segment = index;
        job_t job{divmod(segment, params.tiles) * warpgroups * WARPGROUP_PIXELS};
        job.first = segment * params.segment_layers;
        job.end = smaller(job.first + params.segment_layers, params.layers);
        job.first_read = larger(job.first - params.pad, 0);
        job.end_read = job.end - params.pad + taps - 1;
        work(job);
    }
}

// Calls `work(layer, offset along H, depth)`.
template <typename Work>
CKD_DEVICE void for_each_stage(const sliding_params_t &params, const job_t &job, Work work) {
    CKD_NO_UNROLL
    for (int layer = job.first_read; layer < job.end_read; layer++) {
        CKD_NO_UNROLL
        for (int step = 0; step < params.steps; step++) {
            int tap = step;
            const int along = divmod(tap, params.depth_steps) * (row_bytes / 2);
            work(layer, tap * params.dilation_h, along);
        }
    }
}

CKD_DEVICE void load_images(const sliding_params_t &params, ring_t ring) {
    const u32_t base = ptx::shared_address(shared_memory()) + params.image_offset;
    const int first_channel = own_group(params) * params.group_depth;
    for_own_jobs(params, [&](const job_t &job) {
        const hopper::pixel_t first = walk_to(params.walk, job.point);
        for_each_stage(params, job, [&](int layer, int h, int along) {
            hopper::pixel_t pixel = first;
            pixel.image += layer * (params.walk.rank > 2 ? 1 : params.layer_points);
            ring.wait_until_empty();
            hopper::tma_load_im2col({base + ring.stage * params.image_bytes, ring.full(), false},
                                    params.image, params.walk.rank, first_channel + along, pixel, {0, h, 0});
            hopper::mbarrier_expect(ring.full(), params.image_bytes);
            ring.advance(params.stages);
        });
    });
}

// wgmma gives a thread two columns in every eight. In this order those are whole runs of channels, which it
// can store as they are.
CKD_DEVICE int channel_in_column(u32_t column) {
    const u32_t own = column / 8 * 2 + column % 2;
    return (own / run * 4 + column % 8 / 2) * run + own % run;
}

#include "kernels/families/sliding_sm90/planes.hip"

CKD_DEVICE void load_filter(const sliding_params_t &params) {
    using piece_t = words_t<pack_t<u16_t, 8>>;
    constexpr u32_t in_flight = filter_width == 8 ? 6 : 2;
    const u32_t pieces = params.steps * span * columns * row_pieces;
    CKD_NO_UNROLL
    for (u32_t first = thread_id(); first < pieces; first += in_flight * consumers) {
        piece_t loaded[in_flight];
        CKD_UNROLL
        for (u32_t i = 0; i < in_flight; i++) {
            const u32_t piece = smaller(first + i * consumers, pieces - 1), row = piece / row_pieces;
            int tap_h = row / (span * columns);
            const int along = (divmod(tap_h, params.depth_steps) * row_pieces + piece % row_pieces) * 8;
            const int channel = channel_in_column(row % channels);
            const int tap = taps - 1 - row / channels % taps, tap_w = row / columns % span;
            const i64_t offset = channel * params.channel_stride + along * params.depth_stride +
                                 tap * params.layer_stride + tap_h * params.h_stride +
                                 tap_w * params.w_stride;
            const int count = channel < params.channels ? params.depth - along : 0;
            const u16_t *const filter =
                (const u16_t *)params.filter + own_group(params) * params.group_stride;
            // Loads under a branch would wait for one another.
            if constexpr (filter_width == 8)
                loaded[i] = *(const piece_t *)(filter + (count > 0 ? offset : 0));
            else
                loaded[i] = words_of(load_run<8, 1>(filter + offset, params.depth_stride, count));
            loaded[i] = count > 0 ? loaded[i] : piece_t{};
        }
        CKD_UNROLL
        for (u32_t i = 0; i < in_flight; i++) {
            const u32_t piece = first + i * consumers;
            if (piece < pieces)
                shared_memory<piece_t>()[swizzled<row_pieces>(piece)] = loaded[i];
        }
    }
    hopper::fence_async_proxy();
    hopper::named_barrier_sync(filter_barrier, consumers);
}

// A thread's two pixels, in one layer. Channels-first, the first of the eight that each is among.
struct pixels_t {
    epilogue::position_t positions[2];
    bool exist[2];
};

CKD_DEVICE int own_channel(int index) {
    return (index * 4 + lane_id() % 4) * run;
}

CKD_DEVICE pixels_t own_pixels(const sliding_params_t &params, const job_t &job) {
    pixels_t pixels;
    CKD_UNROLL
    for (int half = 0; half < 2; half++) {
        int point = job.point + thread_id() / 32 * 16 + half * 8 + (stores_planes ? 0 : lane_id() / 4);
        const bool in_layer = point < params.layer_points;
        const int w = divmod(point, params.walk.grid[2]), h = divmod(point, params.walk.grid[1]);
        pixels.positions[half] = epilogue::locate(params.epilogue, own_group(params), 0,
                                                  stores_planes ? 0 : own_channel(0), point, h, w);
        pixels.exist[half] = in_layer && w < params.width;
    }
    return pixels;
}

// Holds a layer of whole sums, so that it can leave while the next products are under way.
struct storer_t {
    const sliding_params_t &params;
    pixels_t pixels{};
    pack_t<float, run> sums[2][runs]{};
    epilogue::extras_t<run> per_channel[runs]{};
    words_t<epilogue::extras_t<run>> varying[2][runs]{};
    epilogue::reduction_t<run> reductions[runs]{};

    CKD_DEVICE int count_of(int index) const {
        return is_full ? run : params.channels - own_channel(index);
    }

    CKD_DEVICE epilogue::position_t position_of(int half, int index) const {
        return epilogue::moved(params.epilogue, pixels.positions[half], epilogue::axis_c, index * 4 * run);
    }

    CKD_DEVICE void open() {
        CKD_UNROLL
        for (int index = 0; index < runs; index++)
            per_channel[index] = epilogue::load<run>(
                params.epilogue,
                epilogue::locate(params.epilogue, own_group(params), 0, own_channel(index), 0, 0, 0),
                count_of(index));
    }

    // Names the layer that `take` is to get, and asks for its D tensors.
    CKD_DEVICE void expect(const pixels_t &own, int layer, bool is_stored) {
        CKD_UNROLL
        for (int half = 0; half < 2; half++) {
            pixels.positions[half] =
                epilogue::moved(params.epilogue, own.positions[half], epilogue::axis_n, layer);
            pixels.exist[half] = own.exist[half] && is_stored;
            if constexpr (epilogue::has_residual) {
                CKD_UNROLL
                for (int index = 0; index < runs; index++)
                    if (pixels.exist[half])
                        varying[half][index] = words_of(
                            epilogue::load<run>(params.epilogue, position_of(half, index), count_of(index)));
            }
        }
    }

    CKD_DEVICE void take(const hopper::accumulators_t &acc) {
        CKD_UNROLL
        for (int i = 0; i < layer_acc; i++) {
            const int own = i / 4 * 2 + i % 2;
            sums[i / 2 % 2][own / run][own % run] = acc[i];
        }
    }

    CKD_DEVICE void store() {
        pack_t<pack_t<epilogue::result_t, run>, runs> results[2]{};
        CKD_UNROLL
        for (int i = 0; i < 2 * runs; i++) {
            const int half = i / runs, which = i % runs;
            auto extras = per_channel[which];
#define CKD_TAKE_VARYING(index, type, width, axes)                                                           \
    if constexpr (CKD_VARIES(axes))                                                                          \
        extras.t##index = varying[half][which].value().t##index;
            CKD_EXTRAS(CKD_TAKE_VARYING)
            if (!pixels.exist[half] || count_of(which) <= 0)
                continue;
            results[half][which] = epilogue::evaluate(params.epilogue, sums[half][which], extras,
                                                      reductions[which], count_of(which));
            if constexpr (!stores_planes)
                epilogue::store(params.epilogue, position_of(half, which), results[half][which],
                                count_of(which));
        }
        const bool odd = lane_id() % 2;
        store_planes(params, results, odd ? pixels.positions[1].result : pixels.positions[0].result,
                     odd ? pixels.exist[1] : pixels.exist[0]);
    }

    // Each warp has a row of partial sums.
    CKD_DEVICE void close() {
        store();
        CKD_UNROLL
        for (int index = 0; index < runs; index++) {
            CKD_UNROLL
            for (int mask = 4; mask < 32; mask *= 2)
                epilogue::merge_lanes(reductions[index], mask);
            epilogue::publish(params.epilogue, reductions[index],
                              place_in_group(params) * (consumers / 32) + thread_id() / 32,
                              own_group(params) * params.channels + own_channel(index),
                              lane_id() < 4 ? count_of(index) : 0);
        }
    }
};

CKD_DEVICE void multiply_stage(hopper::accumulators_t &acc, u32_t image, u32_t filter, int tap_shift) {
    const u64_t pixels = hopper::descriptor_of<row_bytes>(image),
                weights = hopper::descriptor_of<row_bytes>(filter);
    hopper::wgmma_fence();
    CKD_UNROLL
    for (int tap = 0; tap < span; tap++) {
        CKD_UNROLL
        for (int slice = 0; slice < row_bytes; slice += 32)
            hopper::wgmma(acc, hopper::advanced(pixels, tap * tap_shift + slice),
                          hopper::advanced(weights, tap * tap_bytes + slice), true);
    }
    hopper::wgmma_commit();
}

CKD_DEVICE void compute_jobs(const sliding_params_t &params, ring_t ring, int warpgroup) {
    const u32_t filter = ptx::shared_address(shared_memory()),
                images = filter + params.image_offset +
                         (warpgroup * WARPGROUP_PIXELS + params.skipped_pixels) * row_bytes;
    const releaser_t releaser(ring, 1);
    storer_t storer{params};
    storer.open();
    load_filter(params);
    for_own_jobs(params, [&](const job_t &job) {
        const pixels_t own = own_pixels(params, job);
        hopper::accumulators_t acc[1]{};
        // Returns the stage that it reads.
        const auto start = [&](int step) {
            const int stage = ring.stage;
            ring.wait_until_full();
            multiply_stage(acc[0], images + stage * params.image_bytes, filter + step * span * tap_bytes,
                           params.dilation_w * row_bytes);
            ring.advance(params.stages);
            return stage;
        };
        CKD_NO_UNROLL
        for (int layer = job.end - (job.end_read - job.first_read); layer < job.end; layer++) {
            hopper::fence_accumulators(acc);
            int in_use = start(0);
            storer.store();
            storer.expect(own, layer, layer >= job.first);
            CKD_NO_UNROLL
            for (int step = 1; step < params.steps; step++) {
                const int stage = start(step);
                hopper::wgmma_wait<1>();
                releaser.release(in_use);
                in_use = stage;
            }
            hopper::wgmma_wait<0>();
            hopper::fence_accumulators(acc);
            releaser.release(in_use);
            storer.take(acc[0]);
            CKD_UNROLL
            for (int i = 0; i < columns / 2; i++)
                acc[0][i] = i + layer_acc < columns / 2 ? acc[0][i + layer_acc] : 0;
        }
    });
    storer.close();
}

CKD_KERNEL(consumers + WARPGROUP_THREADS, 1)
convolve_sliding(CKD_PARAMS(with_aligned_maps_t<sliding_params_t>) params) {
    const fetch_t fetch(params.heads);
    if (thread_id() == 32)
        hopper::prefetch_map(params.image);
    if constexpr (loads_planes)
        landing_of({ptx::shared_address(shared_memory()) + params.barriers_offset})
            .set_up<4 * warpgroups + 4>(warp_id(), 1, params.stages.value);
    const ring_t ring =
        open_ring<4 * warpgroups + 4>(params, fetch, params.barriers_offset, warpgroups, SHARES_NOTHING);
    const int warpgroup = warpgroup_id();
    if (warpgroup == warpgroups) {
        hopper::shrink_registers<loads_planes ? 56 : 32>();
        const int warp = warp_in_group();
        if constexpr (loads_planes)
            warp == TRANSPOSERS ? load_planes(params, ring) : transpose_planes(params, ring, warp);
        else if (warp == 0 && hopper::elect_one())
            load_images(params, ring);
    } else {
        hopper::grow_registers<(warpgroups == 2 ? 232 : 160) - 8 * loads_planes>();
        compute_jobs(params, ring, warpgroup);
    }
}
