// The portable implicit GEMM: acc[row][column] += a[row][depth] * b[column][depth]. Every wave both loads and
// multiplies, through a ring of tiles. AMD's large tiles have a main loop of their own, in woven.hip.
//
//                 rows     columns     depth       a              b
//   fwd           pixels   k           taps by c   x, gathered    w
//   bwd_data      pixels   c           taps by k   dy, gathered   w, transposed
//   bwd_weight    k        taps by c   pixels      dy, transposed x, gathered and transposed
//
// Shared memory holds, as igemm_shared_bytes counts it:
//   in a cluster   the mailbox, and what other blocks send [tile_rows][row_bytes]
//   the ring       [stages]: a's tile, then b's; after the main loop, [waves_deep][pass_rows][row_bytes]
constexpr bool is_forward = CKD_IS_FORWARD;
constexpr bool is_backward_weight = CKD_IS_BACKWARD_WEIGHT;
constexpr bool has_phases = CKD_HAS_PHASES;    // backward data with a stride
constexpr int spatial_rank = CKD_SPATIAL_RANK; // less the axes that count as batch
constexpr int tile_rows = CKD_TILE_ROWS;       // M
constexpr int tile_columns = CKD_TILE_COLUMNS; // N
constexpr int tile_depth = CKD_TILE_DEPTH;     // K
constexpr int waves_down = CKD_WAVES_DOWN;     // that divide M
constexpr int waves_across = CKD_WAVES_ACROSS; // N
constexpr int waves_deep = CKD_WAVES_DEEP;     // K
constexpr int stages = CKD_STAGES;             // of the ring
constexpr bool woven = CKD_WOVEN;
constexpr bool loads_directly = woven && stages > 1; // into shared memory, on gfx950
constexpr int loaded_rows = CKD_LOADED_ROWS;         // tile_rows, and any that give all threads as many loads
constexpr bool in_cluster = CKD_IN_CLUSTER;          // whose blocks divide K
constexpr bool tall_grid = CKD_TALL_GRID;            // the blocks go on along y
constexpr bool wide_indices = CKD_WIDE_INDICES;      // 64 bits
constexpr bool wide_offsets = CKD_WIDE_OFFSETS;      // likewise
constexpr bool rounds_to_tf32 = CKD_TF32;
constexpr int stored_size = CKD_STORED_SIZE; // of an element in the ring
constexpr int a_width = CKD_A_WIDTH;         // channels that one load moves
constexpr int b_width = CKD_B_WIDTH;         // likewise
constexpr bool flat_depth = CKD_FLAT_DEPTH;  // the operand that is not gathered has one stride along K
constexpr bool step_in_one_tap = CKD_STEP_IN_ONE_TAP;   // tile_depth divides the channels
constexpr bool whole_steps = CKD_WHOLE_STEPS;           // it is known to divide the depth
constexpr bool caches_filter = CKD_CACHES_FILTER;       // in L1
constexpr int passes = CKD_PASSES;                      // in which the accumulators leave
constexpr int run_length = CKD_RUN_LENGTH;              // channels that a thread stores at once
constexpr bool whole_runs = CKD_WHOLE_RUNS;             // run_length divides the channels
constexpr bool lanes_along_rows = CKD_LANES_ALONG_ROWS; // the result is channels-first

static_assert(tile_rows % (16 * waves_down) == 0 && tile_columns % (16 * waves_across) == 0,
              "a wave has whole fragments");
static_assert(tile_depth * stored_size % (32 * waves_deep) == 0, "a wave has whole steps");
static_assert(stages >= 2 || woven, "loads run ahead");
static_assert(!in_cluster || passes == 1, "a mailbox is used once");

#include "kernels/families/igemm/operand.hip"
#include "kernels/families/igemm/result.hip"

using a_in_t = choose_t<rounds_to_tf32, tf32_t, CKD_A_T>;
using b_in_t = choose_t<rounds_to_tf32, tf32_t, CKD_B_T>;
using a_stored_t = matrix::operand_t<a_in_t, b_in_t>;
using b_stored_t = matrix::operand_t<b_in_t, a_in_t>;
static_assert(sizeof(a_stored_t) == stored_size, "the host sized shared memory for another type");

constexpr int wave_depth = tile_depth / waves_deep;
constexpr int fragments_down = tile_rows / waves_down / 16,
              fragments_across = tile_columns / waves_across / 16;

using product =
    matrix_t<a_stored_t, b_stored_t, smaller(matrix::best_depth_bytes<a_stored_t>, wave_depth *stored_size)>;
using acc_t = product::acc_t;
using a_t = operand_t<a_in_t, a_stored_t, product::a, loaded_rows, a_width, row_space, is_backward_weight,
                      !is_backward_weight>;
using b_t = operand_t<b_in_t, b_stored_t, product::b, tile_columns, b_width, column_space, !is_forward,
                      is_backward_weight>;

constexpr int stage_bytes = a_t::tile_bytes + b_t::tile_bytes;

struct wave_t {
    int down, across, deep;
    product::accumulators_t acc[fragments_down][fragments_across] = {};

    CKD_DEVICE wave_t() {
        const u32_t wave = wave_id();
        across = wave % waves_across;
        down = wave / waves_across % waves_down;
        deep = wave / (waves_across * waves_down) % waves_deep;
    }

    // The waves' rows alternate, so that a few fragments of each make up consecutive rows of the tile.
    CKD_DEVICE int first_row(int fragment) const {
        return (fragment * waves_down + down) * 16;
    }

    CKD_DEVICE int first_column(int fragment) const {
        return (across * fragments_across + fragment) * 16;
    }

    CKD_DEVICE void multiply_at(const char *stage, int depth) {
        product::b columns[fragments_across];
        CKD_UNROLL
        for (int j = 0; j < fragments_across; j++)
            columns[j] = b_t::fragment(stage + a_t::tile_bytes, first_column(j), depth);
        CKD_UNROLL
        for (int i = 0; i < fragments_down; i++) {
            const product::a rows = a_t::fragment(stage, first_row(i), depth);
            CKD_UNROLL
            for (int j = 0; j < fragments_across; j++)
                product::multiply(acc[i][j], rows, columns[j]);
        }
    }

    CKD_DEVICE void multiply(const char *stage) {
        if constexpr (product::unit == matrix::plain_fma) {
            CKD_NO_UNROLL
            for (int depth = 0; depth < wave_depth; depth += product::depth)
                multiply_at(stage, deep * wave_depth + depth);
        } else {
            CKD_UNROLL
            for (int depth = 0; depth < wave_depth; depth += product::depth)
                multiply_at(stage, deep * wave_depth + depth);
        }
    }

    // Writes the accumulators of the rows that belong to one pass of the epilogue.
    CKD_DEVICE void stage_acc(char *shared, int pass) const {
        constexpr int per_pass = pass_rows / waves_down / 16;
        CKD_UNROLL
        for (int i = 0; i < fragments_down; i++) {
            if (i / per_pass != pass)
                continue;
            CKD_UNROLL
            for (int j = 0; j < fragments_across; j++) {
                const auto runs =
                    bit_cast<pack_t<pack_t<acc_t, product::run>, product::acc_count / product::run>>(
                        acc[i][j]);
                CKD_UNROLL
                for (int e = 0; e < product::acc_count; e += product::run) {
                    char *place = shared + acc_byte(product::row(e), first_column(j) + product::column(e)) +
                                  (deep * pass_rows + first_row(i % per_pass)) * row_bytes;
                    *(pack_t<acc_t, product::run> *)place = runs[e / product::run];
                }
            }
        }
    }
};

#if CKD_WOVEN
#include "kernels/families/igemm/woven.hip"
#else
// The ring of tiles. A step's loads start `stages - 1` steps before it is multiplied.
struct pipeline_t {
    const igemm_params_t &params;
    const work_t &work;
    char *ring;
    a_t a;
    b_t b;

    CKD_DEVICE pipeline_t(const igemm_params_t &params, const work_t &work, char *ring)
        : params(params), work(work), ring(ring),
          a(params, params.a, work, (index_t)work.row_tile * tile_rows, (index_t)params.rows),
          b(params, params.b, work, (index_t)work.column_tile * tile_columns, (index_t)params.columns) {}

    CKD_DEVICE void fetch(index_t step, int stage_offset) {
        const index_t depth = (work.first_step + step) * tile_depth;
        a.fetch(params, params.a, work, depth, step < work.steps, ring + stage_offset);
        b.fetch(params, params.b, work, depth, step < work.steps, ring + stage_offset + a_t::tile_bytes);
        commit_copies();
    }

    CKD_DEVICE void deposit(index_t step, int stage_offset) {
        if (step < work.steps) {
            a.deposit(ring + stage_offset);
            b.deposit(ring + stage_offset + a_t::tile_bytes);
        }
    }

    CKD_DEVICE void fill() {
        CKD_NO_UNROLL
        for (int step = 0; step < stages - 1; step++) {
            fetch(step, step * stage_bytes);
            deposit(step, step * stage_bytes);
        }
    }

    // Loads that pass through registers are waited for only after the products that hide them.
    CKD_DEVICE void drain_into(wave_t &wave) {
        int vacant = (stages - 1) * stage_bytes, oldest = 0;
        CKD_NO_UNROLL
        for (index_t step = 0; step < work.steps; step++) {
            wait_for_copies<stages - 2>();
            shared_barrier();
            fetch(step + stages - 1, vacant);
            keep_instruction_order();
            wave.multiply(ring + oldest);
            keep_instruction_order();
            deposit(step + stages - 1, vacant);
            vacant = oldest;
            oldest = oldest == (stages - 1) * stage_bytes ? 0 : oldest + stage_bytes;
        }
    }
};
#endif

CKD_KERNEL(threads, 1) igemm(CKD_PARAMS(igemm_params_t) given) {
    const igemm_params_t &params = read_on_demand(given);
    const index_t block = (tall_grid ? (index_t)block_id(1) * IGEMM_GRID_WIDTH : 0) + block_id(0);
    if (tall_grid && block >= (index_t)params.blocks)
        return;
    const work_t work = work_of_block(params, grouped_by_chiplet(block, (index_t)params.blocks));

    // Other blocks of a cluster may send their accumulators while this one still uses its ring.
    char *const shared = shared_memory_in_register();
    const mailbox_t mailbox{(u64_t *)shared};
    char *const received = shared + IGEMM_MAILBOX_BYTES;
    char *const ring = in_cluster ? received + tile_rows * row_bytes : shared;

    pipeline_t pipeline(given, work, ring); // read on demand, they would be read again at every step
    pipeline.fill();
    if constexpr (in_cluster)
        mailbox.open(tile_rows * tile_columns * sizeof(acc_t));
    const int rows = in_cluster ? tile_rows >> params.cluster_shift : pass_rows;
    writer_t<acc_t> writer;
    if constexpr (prepares_early) {
        writer.find_channels(params, work);
        writer.prepare(params, work, work.rank * rows, rows, writer.lane_row);
    }
    wave_t wave;
    pipeline.drain_into(wave);
    pdl_launch_dependents();

    if constexpr (!prepares_early)
        writer.find_channels(params, work);
    CKD_NO_UNROLL
    for (int pass = 0; pass < passes; pass++) {
        shared_barrier();
        wave.stage_acc(ring, pass);
        shared_barrier();
        if constexpr (in_cluster) {
            exchange_acc<acc_t>(params, work, ring, mailbox, received);
            writer.write(params, work, received, work.rank * rows, rows, 1 << params.cluster_shift);
        } else {
            writer.write(params, work, ring, pass * rows, rows, waves_deep);
        }
    }
    writer.publish_reductions(params, work, ring);
}
