// What both ways of taking a warpgroup's sums out have in common. A thread holds pairs of pixels, and memory
// wants runs of channels, so they pass through shared memory, in chunks of 64 channels by `chunk` pixels.
#include "kernels/common/epilogue.hip"
#include "kernels/igemm_sm90/pixels_tile.hip"

constexpr int store_mode = CKD_STORE, chunk = CKD_CHUNK, buffers = CKD_BUFFERS;
constexpr int chunks = columns / chunk * blocks;
constexpr bool stages_sums = store_mode >= STORE_SUMS;
constexpr int staged_row_bytes = stages_sums ? SUMS_PITCH * 4 : BLOCK_CHANNELS * sizeof(epilogue::result_t);

// Of one element of each D tensor that differs from pixel to pixel.
#define CKD_VARIES(axes) (axes >> epilogue::axis_w & 1)
#define CKD_VARYING_BYTES(index, type, width, axes) +CKD_VARIES(axes) * (int)sizeof(type)
constexpr int varying_bytes = 0 CKD_EXTRAS(CKD_VARYING_BYTES);

struct stage_t {
    const pixels_params_t &params;
    int team, thread;
    int next_buffer = 0;

    CKD_DEVICE int first_channel(const tile_t &tile) const {
        return tile.channel + (CKD_ROW_TEAMS > 1 ? team * blocks * BLOCK_CHANNELS : 0);
    }

    CKD_DEVICE int first_pixel(const tile_t &tile) const {
        return tile.pixel + (CKD_COLUMN_TEAMS > 1 ? team * columns : 0);
    }

    CKD_DEVICE int own_row(int half) const {
        return thread / 32 * 16 + half * 8 + thread % 32 / 4;
    }

    CKD_DEVICE void meet() const {
        hopper::meet(staging_barrier + team, WARPGROUP_THREADS);
    }

    CKD_DEVICE char *buffer_at(int index) const {
        return shared_memory() + (team * buffers + index) * chunk * staged_row_bytes;
    }

    CKD_DEVICE char *take_buffer() {
        next_buffer = (next_buffer + 1) % buffers;
        return buffer_at(next_buffer);
    }

    // Of each of the warpgroup's pixels; the result's is negative where the grid has no real pixel.
    CKD_DEVICE epilogue::position_t *positions() const {
        return (epilogue::position_t *)(shared_memory() + params.positions_offset) + team * columns;
    }

    CKD_DEVICE epilogue::position_t position_of(const tile_t &tile, int column) const {
        int image = first_pixel(tile) + column, at[3];
        bool real = true;
        CKD_UNROLL
        for (int axis = 2; axis >= 0; axis--) {
            at[axis] = peel(image, params.walk.grid[axis]) * params.axes[axis].phase_count.value +
                       tile.phases[axis].residue;
            real &= at[axis] < params.axes[axis].result_length;
        }
        auto position =
            epilogue::locate(params.epilogue, tile.group, image, first_channel(tile), at[0], at[1], at[2]);
        position = epilogue::shifted(position, tile.split * params.slice_stride);
        if (!real || image >= params.images)
            position.result = -1;
        return position;
    }

    // Fills positions(), and shows `visit` the thread's own.
    template <typename Visit> CKD_DEVICE void locate(const tile_t &tile, Visit visit) const {
        meet();
        CKD_NO_UNROLL
        for (int column = thread; column < columns; column += WARPGROUP_THREADS)
            visit(positions()[column] = position_of(tile, column));
    }

    // Of the partial sums. The planner sees to it that a block keeps to the channels of its first tile.
    CKD_DEVICE int partial_row() const {
        int row = quotient(quotient(cluster_id(params.shares), params.channel_tiles), params.groups);
        row = params.shares == SHARES_ROWS ? 2 * row + rank_in_cluster() : row;
        return CKD_ROW_TEAMS > 1 ? row : 2 * row + team;
    }
};
