// From the accumulators to the result. They pass through shared memory, where the parts of a split sum are
// added in order, and where each thread can take a run of channels.
#include "kernels/arch/cluster.hip"
#include "kernels/common/epilogue.hip"
#include "kernels/families/igemm/work.hip"

constexpr int runs_per_row = tile_columns / run_length, rows_at_once = threads / runs_per_row;
constexpr int pass_rows = (tile_rows / (16 * waves_down) + passes - 1) / passes * 16 * waves_down; // at most
constexpr int row_bytes = tile_columns * 4 + (CKD_NVIDIA ? IGEMM_ROW_PADDING : 16);
constexpr int most_parts = in_cluster ? max_cluster : waves_deep;

// A thread loads the extra tensors for a batch of rows before it uses any, to hide their latency. Where one
// small batch is all that it has, it does so before the products.
constexpr int rounds = ((in_cluster ? tile_rows / 2 : pass_rows) + rows_at_once - 1) / rows_at_once;
constexpr bool prepares_early = CKD_NVIDIA && passes == 1 && rounds * (1 + epilogue::extra_count) <= 4 &&
                                tile_rows * tile_columns * waves_deep <= 32 * threads;
constexpr int most_batch_rows = epilogue::extra_count == 1 ? 4 : epilogue::extra_count == 2 ? 2 : 1;
constexpr int batch_rows = prepares_early || rounds < most_batch_rows ? rounds : most_batch_rows;
static_assert(rows_at_once > 0, "a thread keeps to one run of channels");

// Exchanging neighbours in every second 128 bytes lets the halves of 32-byte runs be read without conflict.
CKD_DEVICE u32_t acc_byte(u32_t row, u32_t column) {
    return row * row_bytes + (column * 4 ^ column / 32 % 2 * 16);
}

// Adds up `parts` rows, at most MostParts, that lie `spacing` rows apart.
template <int N, int MostParts, typename Acc>
CKD_DEVICE pack_t<Acc, N> sum_of_parts(const char *acc, int row, int column, int parts, int spacing) {
    constexpr int piece = smaller(N, 4);
    using piece_t = pack_t<Acc, piece>;
    pack_t<Acc, N> total;
    CKD_UNROLL
    for (int i = 0; i < N; i += piece) {
        const char *first = acc + acc_byte(row, column + i);
        piece_t values[MostParts] = {};
        CKD_UNROLL
        for (int part = 0; part < MostParts; part++)
            if (part == 0 || part < parts)
                values[part] = *(const piece_t *)(first + part * spacing * row_bytes);
        CKD_UNROLL
        for (int e = 0; e < piece; e++) {
            total[i + e] = values[0][e];
            CKD_UNROLL
            for (int part = 1; part < MostParts; part++)
                total[i + e] = expr::add(total[i + e], values[part][e]);
        }
    }
    return total;
}

// A thread's share of the result: one run of channels, in every rows_at_once-th row.
template <typename Acc> struct writer_t {
    int lane_row, column; // in the tile
    int count;            // of the run's channels that exist
    digits_t at;
    epilogue::position_t start;
    epilogue::reduction_t<run_length> reduction{};

    bool exists[batch_rows];
    epilogue::position_t positions[batch_rows];
    epilogue::extras_t<run_length> extras[batch_rows];

    CKD_DEVICE void find_channels(const igemm_params_t &params, const work_t &work) {
        // Neighbouring lanes go along whichever is closer in memory, channels or pixels.
        const u32_t thread = thread_id();
        lane_row = lanes_along_rows ? thread % rows_at_once : thread / runs_per_row;
        column = (lanes_along_rows ? thread / rows_at_once : thread % runs_per_row) * run_length;
        const index_t index = (index_t)work.column_tile * tile_columns + column;
        const bool inside = thread < rows_at_once * runs_per_row && index < (index_t)params.columns;
        at = digits_of<column_space>(params, work, inside ? index : 0);
        count = inside ? params.result_channels - at.other : 0;
        start = epilogue::shifted(epilogue::locate(params.epilogue, work.group, 0, at.other, at.spatial[0],
                                                   at.spatial[1], at.spatial[2]),
                                  work.slice * params.slice_stride);
    }

    CKD_DEVICE bool locate(const igemm_params_t &params, const work_t &work, int row_in_tile,
                           epilogue::position_t &position) const {
        const index_t row = (index_t)work.row_tile * tile_rows + row_in_tile;
        const digits_t digits = digits_of<row_space>(params, work, row);
        bool inside =
            row < (index_t)params.result_rows && (pass_rows * passes == tile_rows || row_in_tile < tile_rows);
        position = epilogue::moved(params.epilogue, start, epilogue::axis_n, inside ? digits.other : 0);
        CKD_UNROLL
        for (int axis = first_axis; axis < 3 && row_space == of_pixels; axis++) {
            index_t pixel = digits.spatial[axis];
            if constexpr (has_phases) {
                pixel = pixel * (index_t)params.phases[axis].stride.value + work.first_pixel[axis];
                inside &= pixel < params.phases[axis].result_length;
            }
            position = epilogue::moved(params.epilogue, position, epilogue::axis_d + axis, (int)pixel);
        }
        return inside;
    }

    // The block is to finish `rows` rows of the tile, from `first_row` on; the batch starts at the `next`.
    CKD_DEVICE void prepare(const igemm_params_t &params, const work_t &work, int first_row, int rows,
                            int next) {
        CKD_UNROLL
        for (int i = 0; i < batch_rows; i++) {
            const int row = next + i * rows_at_once;
            exists[i] = locate(params, work, first_row + row, positions[i]) && row < rows && count > 0;
            if constexpr (prepares_early) {
                auto halves = bit_cast<pack_t<u32_t, 2>>(positions[i].result);
                keep_in_register(halves[0]);
                keep_in_register(halves[1]);
                positions[i].result = bit_cast<i64_t>(halves);
            }
            if (exists[i])
                extras[i] = epilogue::load<run_length>(params.epilogue, positions[i], channels());
        }
    }

    // Each row is the sum of `parts` in shared memory.
    CKD_DEVICE void write(const igemm_params_t &params, const work_t &work, const char *acc, int first_row,
                          int rows, int parts) {
        CKD_NO_UNROLL
        for (int next = lane_row; next < rows; next += batch_rows * rows_at_once) {
            if constexpr (!prepares_early)
                prepare(params, work, first_row, rows, next);
            CKD_UNROLL
            for (int i = 0; i < batch_rows; i++) {
                if (!exists[i])
                    continue;
                const auto values = sum_of_parts<run_length, most_parts, Acc>(acc, next + i * rows_at_once,
                                                                              column, parts, rows);
                epilogue::store(params.epilogue, positions[i],
                                epilogue::evaluate(params.epilogue, values, extras[i], reduction, channels()),
                                channels());
            }
            if constexpr (prepares_early)
                break;
        }
    }

    CKD_DEVICE int channels() const {
        return whole_runs ? run_length : count;
    }

    // One row of partial sums for each block, and for each tap where columns have taps.
    CKD_DEVICE void publish_reductions(const igemm_params_t &params, const work_t &work, char *scratch) {
        epilogue::publish_amax(params.epilogue, reduction);
        if constexpr (epilogue::has_sums) {
            auto *shares = (epilogue::reduction_t<run_length> *)scratch + column / run_length;
            block_barrier();
            if (count > 0)
                shares[lane_row * runs_per_row] = reduction;
            block_barrier();
            if (count <= 0 || lane_row != 0)
                return;
            CKD_NO_UNROLL
            for (int other = 1; other < rows_at_once; other++)
                epilogue::merge(reduction, shares[other * runs_per_row]);
            i64_t row =
                (((i64_t)work.row_tile * work.phase_count + work.phase) << params.cluster_shift) + work.rank;
            CKD_UNROLL
            for (int axis = first_axis; axis < 3 && column_space == of_taps; axis++)
                row = row * work.taps[axis].value + at.spatial[axis];
            epilogue::publish_sums(params.epilogue, reduction, row,
                                   (i64_t)work.group * params.result_channels + at.other, count);
        }
    }
};

// The blocks of a cluster each finish some of the tile's rows, and send one another their parts of them.
template <typename Acc>
CKD_DEVICE void exchange_acc(const igemm_params_t &params, const work_t &work, const char *acc,
                             const mailbox_t &mailbox, char *received) {
    constexpr int pieces_per_row = tile_columns / 4;
    const int rows = tile_rows >> params.cluster_shift;
    mailbox.wait_until_all_open();
    CKD_UNROLL
    for (int first = 0; first < tile_rows * pieces_per_row; first += threads) {
        const u32_t piece = first + thread_id(), row = piece / pieces_per_row,
                    column = piece % pieces_per_row * 4;
        if (tile_rows * pieces_per_row % threads == 0 || row < tile_rows)
            mailbox.send((row << params.cluster_shift) / tile_rows,
                         received + acc_byte(work.rank * rows + (row & (rows - 1)), column),
                         sum_of_parts<4, waves_deep, Acc>(acc, row, column, waves_deep, tile_rows));
    }
    mailbox.wait_for_all_bytes();
}
