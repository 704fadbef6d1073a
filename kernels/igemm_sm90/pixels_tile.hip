// The shape of a tile of the forward and backward-data kernel, and the order in which a block takes tiles.
#include "kernels/igemm_sm90/pipeline.hip"
#include "kernels/igemm_sm90/pixels_params.h"

// Each of two warpgroups has `blocks` x 64 channels of `columns` pixels. They stand side by side along the
// channels or the pixels, or take whole tiles in turns, so that one stores while the other multiplies.
constexpr int blocks = CKD_BLOCKS, columns = CKD_COLUMNS;
constexpr int tile_blocks = blocks * CKD_ROW_TEAMS, tile_pixels = columns * CKD_COLUMN_TEAMS;
constexpr bool takes_turns = CKD_ROW_TEAMS * CKD_COLUMN_TEAMS == 1;

// A stage has one row of the filter, `span` taps, if the image's pixels can be shifted for them.
constexpr int span = CKD_SPAN, row_bytes = CKD_ROW_BYTES, depth = row_bytes / CKD_OPERAND_BYTES;
constexpr int filter_box_bytes = BLOCK_CHANNELS * row_bytes,
              filter_bytes = span * tile_blocks * filter_box_bytes;

enum { staging_barrier = 1, turn_barrier = 3 }; // each has one for either warpgroup

struct tile_t {
    int group, channel, pixel, split;
    phase_t phases[3];
    int first_step, step_count;
};

CKD_DEVICE int work_of(const pixels_params_t &params, int round) {
    return cluster_id(params.shares) + round * (grid_size() >> (params.shares != SHARES_NOTHING));
}

CKD_DEVICE bool has_tile(const pixels_params_t &params, int turn) {
    return work_of(params, CKD_HAS_PHASES ? quotient(turn, params.inner_phases) : turn) < params.work_count;
}

CKD_DEVICE tile_t tile_of(const pixels_params_t &params, int turn) {
    tile_t tile;
    int phase = CKD_HAS_PHASES ? peel(turn, params.inner_phases) : 0, work = work_of(params, turn);
    const int channel_tile = peel(work, params.channel_tiles);
    tile.group = peel(work, params.groups);
    const int pixel_tile = CKD_HAS_PHASES || CKD_IS_SPLIT ? peel(work, params.pixel_tiles) : work;
    tile.split = CKD_IS_SPLIT ? peel(work, params.splits) : 0;
    tile.channel = (params.shares == SHARES_COLUMNS ? 2 * channel_tile + rank_in_cluster() : channel_tile) *
                   tile_blocks * BLOCK_CHANNELS;
    tile.pixel =
        (params.shares == SHARES_ROWS ? 2 * pixel_tile + rank_in_cluster() : pixel_tile) * tile_pixels;

    phase += work;
    int steps = params.depth_steps;
    CKD_UNROLL
    for (int axis = 2; axis >= 0; axis--) {
        tile.phases[axis] =
            params.axes[axis].phases[CKD_HAS_PHASES ? peel(phase, params.axes[axis].phase_count) : 0];
        steps *= tile.phases[axis].tap_count;
    }
    tile.first_step = CKD_IS_SPLIT ? quotient(steps * tile.split, params.splits) : 0;
    tile.step_count =
        CKD_IS_SPLIT ? quotient(steps * (tile.split + 1), params.splits) - tile.first_step : steps;
    return tile;
}

CKD_DEVICE int next_slot(const pixels_params_t &params, int slot) {
    return slot + 1 == (int)params.filter_slots.value ? 0 : slot + 1;
}
