// The weight gradient's tiles, and which of them a block takes.
#include "kernels/igemm_sm90/pipeline.hip"
#include "kernels/igemm_sm90/weights_params.h"

constexpr int blocks = CKD_BLOCKS, columns = CKD_COLUMNS, teams = CKD_ROW_TEAMS * CKD_COLUMN_TEAMS;

// With a span, one panel of x serves that many taps of a filter row, each starting a few pixels further on.
constexpr int span = CKD_SPAN;
constexpr int team_panels = span > 1 ? 1 : (columns + BLOCK_CHANNELS - 1) / BLOCK_CHANNELS;
constexpr int dy_panels = blocks * CKD_ROW_TEAMS, x_panels = team_panels * CKD_COLUMN_TEAMS;

// In a pointwise layer's channels-first tensors, a panel's rows are channels instead of pixels.
constexpr bool has_planes = CKD_HAS_PLANES;
constexpr int pixel_bytes = has_planes ? 2 : PANEL_ROW_BYTES;

// The blocks of a cluster that have slices of one tile, and add them up among themselves.
constexpr int merged = CKD_MERGED;

// A job is one split of one tile. The splits take steps in turns, so that together they sweep through memory
// once; but a spare split has the last steps to itself.
struct tile_t {
    int group, row, panel, slice, first_step, step_count, step_stride;
};

CKD_DEVICE tile_t tile_of(const weights_params_t &params, int job) {
    tile_t tile;
    int work = (job >> (params.shares != SHARES_NOTHING)) / merged;
    const int inner = peel(work, params.inner_tiles), outer = peel(work, params.outer_tiles);
    const int row_tile = params.rows_are_inner ? inner : outer,
              column_tile = params.rows_are_inner ? outer : inner;
    tile.group = peel(work, params.groups);
    tile.slice = work;
    const int split = work * merged + job % merged;
    tile.row = (params.shares == SHARES_COLUMNS ? 2 * row_tile + rank_in_cluster() : row_tile) * dy_panels *
               BLOCK_CHANNELS;
    tile.panel =
        (params.shares == SHARES_ROWS ? 2 * column_tile + rank_in_cluster() : column_tile) * x_panels;
    const bool is_spare = CKD_IS_PERSISTENT && split == params.splits;
    tile.first_step = is_spare ? params.splits * params.least_steps + params.longer_splits : split;
    tile.step_count = is_spare ? params.spare_steps : params.least_steps + (split < params.longer_splits);
    tile.step_stride = is_spare ? 1 : params.splits;
    return tile;
}

// The next tile's operands arrive while a block stores its sums.
template <typename Work> CKD_DEVICE void for_own_tiles(const weights_params_t &params, Work work) {
    int job = block_id();
    CKD_NO_UNROLL
    do {
        work(tile_of(params, job));
        job += grid_size() - params.blocks_with_one_job;
    } while (CKD_IS_PERSISTENT && block_id() >= params.blocks_with_one_job && job < params.jobs);
}

struct panel_t {
    int channel, tap[3];
};

CKD_DEVICE panel_t panel_of(const weights_params_t &params, int index) {
    panel_t panel;
    const u32_t within = peel(index, params.channel_panels);
    panel.channel = span > 1 ? within * BLOCK_CHANNELS
                             : within / team_panels * columns + within % team_panels * BLOCK_CHANNELS;
    CKD_UNROLL
    for (int axis = 2; axis >= 0; axis--)
        panel.tap[axis] = peel(index, params.taps[axis]);
    return panel;
}
