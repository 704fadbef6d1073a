// The filter's gradient for narrow groups. A block keeps the sums of a slab of units, for one depth and
// CKD_BLOCK_TAPS columns of the filter, while it works through its tiles; they are one slice of the whole
// sum. A wave has CKD_WAVE_FRAGMENTS fragments of dy's channels and one of x's. Strips are the products'
// depth, and are shared out among CKD_TEAMS waves.
#include "kernels/common/epilogue.hip"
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

// Into the first team's waves, in a fixed order.
CKD_DEVICE void add_teams(wave_sums_t &sums, int team) {
    constexpr int team_threads = team_waves * wave_size, pieces = product::sum_count / 4;
    using piece_t = pack_t<product::sum_t, 4>;
    piece_t *handed = shared_memory<piece_t>() + thread_id() % team_threads;
    CKD_NO_UNROLL
    for (int other = 1; other < CKD_TEAMS; other++) {
        block_barrier();
        if (team == other) {
            CKD_UNROLL
            for (int i = 0; i < sum_fragments * pieces; i++)
                handed[i * team_threads] =
                    bit_cast<pack_t<piece_t, pieces>>(sums.all[i / pieces])[i % pieces];
        }
        block_barrier();
        if (team == 0) {
            CKD_UNROLL
            for (int i = 0; i < sum_fragments * pieces; i++) {
                const piece_t piece = handed[i * team_threads];
                CKD_UNROLL
                for (int j = 0; j < 4; j++) {
                    product::sum_t &sum = sums.all[i / pieces][i % pieces * 4 + j];
                    sum = expr::add(sum, piece[j]);
                }
            }
        }
    }
}

struct share_t {
    int worker, unit, z, first_x;
    int first_k, first_c; // in the unit
};

// Sums whose two channels lie in different groups are dropped.
CKD_DEVICE void store_slice(const correlate_params_t &params, wave_sums_t &sums, const share_t &share) {
    constexpr int run = smaller(product::run, CKD_X_CHANNELS & -CKD_X_CHANNELS);
    CKD_UNROLL
    for (int index = 0; index < CKD_WAVE_FRAGMENTS * product::sum_count; index += run) {
        const int fragment = index / product::sum_count, first = index % product::sum_count;
        const u32_t k = share.first_k + fragment * FRAGMENT_LINES + product::row(first);
        const u32_t c = share.first_c + product::column(first);
        const int group_in_unit = k / CKD_DY_CHANNELS, group = share.unit * CKD_UNIT_GROUPS + group_in_unit;
        if (group_in_unit != c / CKD_X_CHANNELS || group_in_unit >= CKD_UNIT_GROUPS ||
            group >= params.x.groups)
            continue;
        const auto start = epilogue::shifted(epilogue::locate(params.epilogue, group, k % CKD_DY_CHANNELS,
                                                              c % CKD_X_CHANNELS, share.z, 0, share.first_x),
                                             share.worker * params.slice_stride);
        CKD_UNROLL
        for (int tap = 0; tap < along_h::taps * CKD_BLOCK_TAPS; tap++) {
            const int y = tap / CKD_BLOCK_TAPS, x = tap % CKD_BLOCK_TAPS;
            pack_t<product::sum_t, run> values;
            CKD_UNROLL
            for (int i = 0; i < run; i++)
                values[i] = sums.of(y, x, fragment)[first + i];
            const auto row = epilogue::moved(params.epilogue, start, epilogue::axis_h, y);
            epilogue::store(params.epilogue, epilogue::moved(params.epilogue, row, epilogue::axis_w, x),
                            values);
        }
    }
}

CKD_KERNEL(threads, CKD_RESIDENT_BLOCKS) grouped_correlate(CKD_PARAMS(correlate_params_t) given) {
    const correlate_params_t &params = read_on_demand(given);
    constexpr int tap_parts = along_w::taps / CKD_BLOCK_TAPS;
    const tiling_t &tiling = params.tiling;
    const int team = wave_id() / team_waves, member = wave_id() % team_waves;
    share_t share{block_id()};
    const u32_t slab = peel(share.worker, tiling.slabs);
    const int first_unit = slab / (tap_parts * along_d::taps) * slab_units;
    share.unit = first_unit + member / unit_waves;
    share.z = slab / tap_parts % along_d::taps;
    share.first_x = slab % tap_parts * CKD_BLOCK_TAPS;
    share.first_k = member % unit_waves / x_fragments * CKD_WAVE_FRAGMENTS * FRAGMENT_LINES;
    share.first_c = member % x_fragments * FRAGMENT_LINES;

    const auto corner_of = [&](int job) { return tile_corner(tiling, share.worker + job * tiling.workers); };
    const auto copy = [&](int job, int stage) {
        char *boxes = shared_memory() + ZERO_BYTES + stage * stage_bytes;
        corner_t corner = halo_corner(corner_of(job));
        corner.column += along_w::offset(share.first_x);
        x_box::copy(boxes, params.x, tiling, corner, first_unit, 0,
                    [&](int depth) { return along_d::source_of(depth, share.z); });
        dy_box::copy(boxes + x_box::bytes, params.dy, tiling, corner_of(job), first_unit, 0,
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
        const u32_t boxes = ZERO_BYTES + stage * stage_bytes, unit = member / unit_waves;
        const u32_t x_start = boxes + unit * x_box::unit_bytes + share.first_c * sizeof(element_t);
        const u32_t dy_start =
            boxes + x_box::bytes + unit * dy_box::unit_bytes + share.first_k * sizeof(element_t);
        CKD_NO_UNROLL
        for (int strip = team * product::depth; strip < strip_count; strip += CKD_TEAMS * product::depth)
            multiply_strips(sums, tiling, corner_of(job), strip, x_start, dy_start);
    });
    add_teams(sums, team);
    if (team == 0)
        store_slice(params, sums, share);
}
