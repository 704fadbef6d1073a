// The filter's gradient for narrow groups. A block keeps the sums of a slab of units, for one depth and
// CKD_BLOCK_TAPS columns of the filter, while it works through its tiles; they are one slice of the whole
// sum. A wave has CKD_WAVE_FRAGMENTS fragments of dy's channels and one of x's. Strips are the products'
// depth, and are shared out among CKD_TEAMS waves.
#include "kernels/common/epilogue.hip"
#include "kernels/common/slices_params.h"
#include "kernels/grouped/tile.hip"

using x_box = box_t<CKD_X_BOX>;
using dy_box = box_t<CKD_DY_BOX>;

constexpr int stage_bytes = x_box::bytes + dy_box::bytes, line_bytes = FRAGMENT_LINES * sizeof(element_t);
constexpr int x_fragments = x_box::unit_bytes / line_bytes;
constexpr int unit_waves = x_fragments * (dy_box::unit_bytes / line_bytes / CKD_WAVE_FRAGMENTS);
constexpr int team_waves = CKD_WAVES / CKD_TEAMS, slab_units = team_waves / unit_waves;

constexpr int sum_fragments = along_h::taps * CKD_BLOCK_TAPS * CKD_WAVE_FRAGMENTS;

struct wave_sums_t {
    sums_t all[sum_fragments];

    CKD_DEVICE sums_t &of(int y, int x, int fragment) {
        return all[(y * CKD_BLOCK_TAPS + x) * CKD_WAVE_FRAGMENTS + fragment];
    }
};

// Shared memory starts with zeros, which both operands read for a strip that is not in the tensor: were only
// dy zero there, an infinity in x would spoil taps that never meet it.
CKD_DEVICE void multiply_strips(wave_sums_t &sums, const tiling_t &tiling, corner_t tile, int first_strip,
                                u32_t x_start, u32_t dy_start) {
    constexpr int window_rows = x_box::height - (CKD_TILE_HEIGHT - strip_rows) * along_h::step;
    const auto address = [&](int line, u32_t strip, int window, int offset) {
        constexpr int below_all = -(1 << 20);
        const corner_t corner = strip_corner(strip);
        const bool exists = (strip < strip_count) & (tile.plane + corner.plane < tiling.planes) &
                            (tile.row + corner.row < tiling.height) &
                            (tile.column + corner.column < tiling.width);
        const int start = exists ? window + line * (int)sizeof(element_t) : below_all;
        return shared_memory() + larger(start + offset, 0);
    };
    product::a gradients[strip_rows][CKD_WAVE_FRAGMENTS];
    CKD_UNROLL
    for (int row = 0; row < window_rows; row++) {
        const int newest = along_h::reader_of(row, 0);
        CKD_UNROLL
        for (int fragment = 0; fragment < CKD_WAVE_FRAGMENTS; fragment++)
            if (newest >= 0)
                gradients[newest][fragment] = product::a::load_transposed([&](int line, int depth) {
                    return address(line, first_strip + depth,
                                   dy_start + dy_box::window_of(first_strip + depth),
                                   dy_box::at(newest, 0) + fragment * line_bytes);
                });
        if (!along_h::is_read(row))
            continue;
        CKD_UNROLL
        for (int x = 0; x < CKD_BLOCK_TAPS; x++) {
            const auto pixels = product::b::load_transposed([&](int line, int depth) {
                return address(line, first_strip + depth, x_start + x_box::window_of(first_strip + depth),
                               x_box::at(row, along_w::offset(x)));
            });
            CKD_UNROLL
            for (int y = 0; y < along_h::taps; y++) {
                const int reader = along_h::reader_of(row, y);
                CKD_UNROLL
                for (int fragment = 0; fragment < CKD_WAVE_FRAGMENTS; fragment++)
                    if (reader >= 0)
                        product::multiply(sums.of(y, x, fragment), gradients[reader][fragment], pixels);
            }
        }
    }
}

struct share_t {
    int worker, first_unit, z, first_x;
    int unit, first_k, first_c; // the wave's: in the slab, and in the unit
};

// In the end shared memory holds each team's sums as [group][k][tap][c], so that they leave in whole lines.
constexpr int block_taps = along_h::taps * CKD_BLOCK_TAPS,
              slab_filters = slab_units * CKD_UNIT_GROUPS * CKD_DY_CHANNELS;
constexpr int tap_runs = (CKD_X_CHANNELS + SLICES_RUN - 1) / SLICES_RUN;

CKD_DEVICE product::sum_t *staged(int team, int filter, int tap, int c) {
    return shared_memory<product::sum_t>() + (team * slab_filters + filter) * CKD_FILTER_PITCH +
           tap * tap_runs * SLICES_RUN + c;
}

// Sums whose two channels lie in different groups are dropped.
CKD_DEVICE void stage_sums(wave_sums_t &sums, const share_t &share, int team) {
    constexpr int run = smaller(product::run, CKD_X_CHANNELS & -CKD_X_CHANNELS);
    CKD_UNROLL
    for (int index = 0; index < CKD_WAVE_FRAGMENTS * product::sum_count; index += run) {
        const int fragment = index / product::sum_count, first = index % product::sum_count;
        const u32_t k = share.first_k + fragment * FRAGMENT_LINES + product::row(first);
        const u32_t c = share.first_c + product::column(first), group = k / CKD_DY_CHANNELS;
        if (group != c / CKD_X_CHANNELS || group >= CKD_UNIT_GROUPS)
            continue;
        const int filter = share.unit * CKD_UNIT_GROUPS * CKD_DY_CHANNELS + k;
        CKD_UNROLL
        for (int tap = 0; tap < block_taps; tap++) {
            pack_t<product::sum_t, run> values;
            CKD_UNROLL
            for (int i = 0; i < run; i++)
                values[i] = sums.of(tap / CKD_BLOCK_TAPS, tap % CKD_BLOCK_TAPS, fragment)[first + i];
            *(pack_t<product::sum_t, run> *)staged(team, filter, tap, c % CKD_X_CHANNELS) = values;
        }
    }
}

// Adds the teams' sums in a fixed order.
CKD_DEVICE void store_slice(const correlate_params_t &params, const share_t &share) {
    using run_t = pack_t<product::sum_t, SLICES_RUN>;
    const auto start = epilogue::shifted(epilogue::locate(params.epilogue, share.first_unit * CKD_UNIT_GROUPS,
                                                          0, 0, share.z, 0, share.first_x),
                                         share.worker * params.slice_stride);
    const int filters =
        smaller(slab_filters, (params.x.groups - share.first_unit * CKD_UNIT_GROUPS) * CKD_DY_CHANNELS);
    CKD_NO_UNROLL
    for (u32_t index = thread_id(); index < (u32_t)filters * block_taps * tap_runs; index += threads) {
        const u32_t c = index % tap_runs * SLICES_RUN, tap = index / tap_runs % block_taps,
                    filter = index / (tap_runs * block_taps);
        run_t total = *(const run_t *)staged(0, filter, tap, c);
        CKD_UNROLL
        for (int team = 1; team < CKD_TEAMS; team++) {
            const run_t part = *(const run_t *)staged(team, filter, tap, c);
            CKD_UNROLL
            for (int i = 0; i < SLICES_RUN; i++)
                total[i] = expr::add(total[i], part[i]);
        }
        // A slice is dense, and pads its channels to whole runs.
        const int taps_apart = tap / CKD_BLOCK_TAPS * along_w::taps + tap % CKD_BLOCK_TAPS;
        const int offset =
            (filter * along_d::taps * along_h::taps * along_w::taps + taps_apart) * tap_runs * SLICES_RUN + c;
        epilogue::store(params.epilogue, epilogue::shifted(start, offset), total);
    }
}

CKD_KERNEL(threads, CKD_RESIDENT_BLOCKS) grouped_correlate(CKD_PARAMS(correlate_params_t) given) {
    const correlate_params_t &params = read_on_demand(given);
    constexpr int tap_parts = along_w::taps / CKD_BLOCK_TAPS;
    const tiling_t &tiling = params.tiling;
    const int team = wave_id() / team_waves, member = wave_id() % team_waves;
    share_t share{block_id()};
    const u32_t slab = peel(share.worker, tiling.slabs);
    share.first_unit = slab / (tap_parts * along_d::taps) * slab_units;
    share.unit = member / unit_waves;
    share.z = slab / tap_parts % along_d::taps;
    share.first_x = slab % tap_parts * CKD_BLOCK_TAPS;
    share.first_k = member % unit_waves / x_fragments * CKD_WAVE_FRAGMENTS * FRAGMENT_LINES;
    share.first_c = member % x_fragments * FRAGMENT_LINES;

    const auto corner_of = [&](int job) { return tile_corner(tiling, share.worker + job * tiling.workers); };
    const auto copy = [&](int job, int stage) {
        char *boxes = shared_memory() + ZERO_BYTES + stage * stage_bytes;
        corner_t corner = halo_corner(corner_of(job));
        corner.column += along_w::offset(share.first_x);
        x_box::copy(boxes, params.x, tiling, corner, share.first_unit, 0,
                    [&](int depth) { return along_d::source_of(depth, share.z); });
        dy_box::copy(boxes + x_box::bytes, params.dy, tiling, corner_of(job), share.first_unit, 0,
                     [](int depth) { return depth; });
    };

    const int jobs = tiles_of(tiling, share.worker);
    if (jobs > 0)
        copy(0, 0);
    if (thread_id() < ZERO_BYTES / 4)
        shared_memory<u32_t>()[thread_id()] = 0;
    let_next_launch_start();

    wave_sums_t sums{};
    run_pipeline(jobs, copy, [&](int job, int stage) {
        const u32_t boxes = ZERO_BYTES + stage * stage_bytes;
        const u32_t x_start = boxes + share.unit * x_box::unit_bytes + share.first_c * sizeof(element_t);
        const u32_t dy_start =
            boxes + x_box::bytes + share.unit * dy_box::unit_bytes + share.first_k * sizeof(element_t);
        CKD_NO_UNROLL
        for (int strip = team * product::depth; strip < strip_count; strip += CKD_TEAMS * product::depth)
            multiply_strips(sums, tiling, corner_of(job), strip, x_start, dy_start);
    });
    block_barrier();
    stage_sums(sums, share, team);
    block_barrier();
    store_slice(params, share);
}
