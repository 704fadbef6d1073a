// Fills the weight gradient's ring.
#include "kernels/igemm_sm90/weights_tile.hip"

// What one of four threads does: it loads every second panel of one operand.
struct duty_t {
    int first;
    bool shared, loads, expects;
};

// Panels of x past the end wrap round to real ones, whose products are then not stored.
template <bool LoadsX>
CKD_DEVICE void load_tile(const weights_params_t &params, const tile_t &tile, const duty_t &duty,
                          ring_t &ring) {
    constexpr int panels = LoadsX ? x_panels : dy_panels, most = (panels + 1) / 2;
    const auto [first, shared, loads, expects] = duty;
    const walk_t &walk = LoadsX ? params.x_walk : params.dy_walk;
    const int pitch = LoadsX ? params.x_panel_pitch : PANEL_BYTES;
    const u32_t base =
        ptx::shared_address(shared_memory()) + (LoadsX ? dy_panels * PANEL_BYTES : 0) + first * pitch;
    int channels[most], offsets[most][3];
    CKD_UNROLL
    for (int i = 0; i < most; i++) {
        const panel_t panel = panel_of(params, tile.panel + first + 2 * i);
        channels[i] = LoadsX ? tile.group * params.group_channels + panel.channel
                             : tile.group * params.group_rows + tile.row + (first + 2 * i) * BLOCK_CHANNELS;
        CKD_UNROLL
        for (int axis = 0; axis < 3; axis++)
            offsets[i][axis] = LoadsX ? panel.tap[axis] * params.dilation[axis] : 0;
    }
    CKD_NO_UNROLL
    for (int step = tile.first_step, left = tile.step_count; left > 0; left--, step += tile.step_stride) {
        int image = step;
        const int in_plane = has_planes ? peel(image, params.plane_steps) * STEP_PIXELS : 0;
        const hopper::pixel_t pixel = walk_to(walk, step * STEP_PIXELS);
        ring.wait_until_empty();
        CKD_UNROLL
        for (int i = 0; i < most; i++) {
            const hopper::landing_t landing{base + ring.stage * params.stage_pitch + 2 * i * pitch,
                                            ring.full(), shared, params.policy};
            const encoded_map_t &map = LoadsX ? params.x : params.dy;
            if (!loads || first + 2 * i >= panels)
                continue;
            if constexpr (has_planes)
                hopper::load_box(landing, map, in_plane, channels[i], image);
            else
                hopper::load_pixels(landing, map, walk.rank, channels[i], pixel, offsets[i]);
        }
        if (expects)
            hopper::barrier_expect(ring.full(), dy_panels * PANEL_BYTES + x_panels * params.x_panel_bytes);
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
        load_tile<LoadsX>(params, tile, {first, shared, loads, expects}, ring);
    });
    if (expects && params.shares != SHARES_NOTHING)
        ring.wait_until_all_empty(params.stages);
}
