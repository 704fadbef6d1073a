// Fills the ring. A lone thread runs slowly enough to starve short stages, so four share the work: two have
// the image's boxes, and two the filter's.
#include "kernels/igemm_sm90/pixels_tile.hip"

// Calls `at_tap(index)` for each of the tile's taps, and then what that returns for each step along the
// depth.
template <typename AtTap>
CKD_DEVICE void walk_taps(const pixels_params_t &params, const tile_t &tile, AtTap at_tap) {
    int index[3] = {}, depth_step = 0;
    if constexpr (CKD_IS_SPLIT) {
        if (u32_t rest = tile.first_step) {
            depth_step = rest % params.depth_steps, rest /= params.depth_steps;
            index[2] = rest % tile.phases[2].tap_count, rest /= tile.phases[2].tap_count;
            index[1] = rest % tile.phases[1].tap_count;
            index[0] = rest / tile.phases[1].tap_count;
        }
    }
    CKD_NO_UNROLL
    for (int left = tile.step_count; left > 0; depth_step = 0) {
        const auto at_depth = at_tap(index);
        const int end = CKD_IS_SPLIT ? smaller(params.depth_steps, depth_step + left) : params.depth_steps;
        left -= end - depth_step;
        CKD_NO_UNROLL
        do
            at_depth(depth_step * depth);
        while (++depth_step < end);
        if (++index[2] == tile.phases[2].tap_count) {
            index[2] = 0;
            if (++index[1] == tile.phases[1].tap_count)
                index[1] = 0, index[0]++;
        }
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
        walk_taps(params, tile, [&](const int(&index)[3]) {
            int offsets[3];
            CKD_UNROLL
            for (int axis = 0; axis < 3; axis++)
                offsets[axis] = tile.phases[axis].first_offset + index[axis] * params.axes[axis].offset_step;
            return [&, offsets](int along) {
                ring.wait_until_empty();
                hopper::load_pixels(
                    {base + ring.stage * params.image_bytes, ring.full(), shared, params.policy},
                    params.image, params.walk.rank, tile.group * params.group_depth + along, pixel, offsets);
                if (first)
                    hopper::barrier_expect(ring.full(),
                                           params.image_bytes + (filter_loads-- > 0 ? filter_bytes : 0));
                ring.advance(params.stages);
            };
        });
    }
    if (first && params.shares != SHARES_NOTHING)
        ring.wait_until_all_empty(params.stages);
}

// Takes every second box. A resident filter is whole after the block's first round of tiles.
CKD_DEVICE void load_filters(const pixels_params_t &params, ring_t ring, int first_box) {
    constexpr int boxes = span * tile_blocks;
    const bool shared = params.shares == SHARES_ROWS;
    if (first_box >= boxes || (shared && first_box != rank_in_cluster()))
        return;
    const u32_t base = ptx::shared_address(shared_memory()) + params.filter_offset;
    int slot = 0, loads_left = params.filter_loads;
    for (int turn = 0; loads_left > 0 && has_tile(params, turn); turn++) {
        const tile_t tile = tile_of(params, turn);
        loads_left -= tile.step_count;
        walk_taps(params, tile, [&](const int(&index)[3]) {
            int tap = 0;
            CKD_UNROLL
            for (int axis = 0; axis < 3; axis++)
                tap += (tile.phases[axis].first_tap + index[axis] * params.axes[axis].tap_step) *
                       params.axes[axis].tap_pitch;
            return [&, tap](int along) {
                ring.wait_until_empty();
                CKD_UNROLL
                for (int pair = 0; pair < boxes; pair += 2) {
                    const u32_t box = pair + first_box;
                    const int channel = tile.channel + box % tile_blocks * BLOCK_CHANNELS;
                    if (pair + 1 < boxes || first_box == 0)
                        hopper::load_box(
                            {base + slot * filter_bytes + box * filter_box_bytes, ring.full(), shared},
                            params.filter, CKD_TRANSPOSED_FILTER ? channel : along,
                            tap + (span > 1 ? box / tile_blocks * params.axes[2].tap_step : 0),
                            CKD_TRANSPOSED_FILTER ? along : channel, tile.group);
                }
                slot = next_slot(params, slot);
                ring.advance(params.stages);
            };
        });
    }
}
