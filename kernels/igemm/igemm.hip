// The portable implicit GEMM. Every wave both loads and multiplies, through a ring of tiles in shared memory.
#include "kernels/igemm/operand.hip"
#include "kernels/igemm/result.hip"

using a_in_t = choose_t<CKD_TF32, tf32_t, CKD_A_T>;
using b_in_t = choose_t<CKD_TF32, tf32_t, CKD_B_T>;
using a_stored_t = matrix::operand_t<a_in_t, b_in_t>;
using b_stored_t = matrix::operand_t<b_in_t, a_in_t>;
static_assert(sizeof(a_stored_t) == CKD_STORED_SIZE, "the host sized shared memory for another type");

constexpr int stages = CKD_STAGES;
constexpr int wave_depth = tile_depth / waves_deep;
constexpr int fragments_down = tile_rows / waves_down / 16,
              fragments_across = tile_columns / waves_across / 16;

using product = matrix_t<a_stored_t, b_stored_t,
                         smaller(matrix::best_depth_bytes<a_stored_t>, wave_depth *CKD_STORED_SIZE)>;
using sum_t = product::sum_t;
using a_t = operand_t<a_in_t, a_stored_t, product::a, tile_rows, CKD_A_WIDTH, row_space, is_backward_weight,
                      !is_backward_weight>;
using b_t = operand_t<b_in_t, b_stored_t, product::b, tile_columns, CKD_B_WIDTH, column_space, !is_forward,
                      is_backward_weight>;

constexpr int stage_bytes = a_t::tile_bytes + b_t::tile_bytes;

struct wave_t {
    int down, across, deep;
    product::sums_t sums[fragments_down][fragments_across] = {};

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
                product::multiply(sums[i][j], rows, columns[j]);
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

    // Writes the sums of the rows that belong to one pass of the epilogue.
    CKD_DEVICE void spill(char *shared, int pass) const {
        constexpr int per_pass = fragments_down / CKD_PASSES;
        CKD_UNROLL
        for (int i = 0; i < fragments_down; i++) {
            if (i / per_pass != pass)
                continue;
            CKD_UNROLL
            for (int j = 0; j < fragments_across; j++) {
                const auto runs =
                    bit_cast<pack_t<pack_t<sum_t, product::run>, product::sum_count / product::run>>(
                        sums[i][j]);
                CKD_UNROLL
                for (int e = 0; e < product::sum_count; e += product::run) {
                    char *place = shared + sum_byte(product::row(e), first_column(j) + product::column(e)) +
                                  (deep * pass_rows + first_row(i % per_pass)) * row_bytes;
                    *(pack_t<sum_t, product::run> *)place = runs[e / product::run];
                }
            }
        }
    }
};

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
            block_barrier();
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

CKD_KERNEL(threads, 1) igemm(CKD_PARAMS(igemm_params_t) given) {
    const igemm_params_t &params = read_on_demand(given);
    const index_t block = (CKD_TALL_GRID ? (index_t)block_id(1) * IGEMM_GRID_WIDTH : 0) + block_id(0);
    if (CKD_TALL_GRID && block >= (index_t)params.blocks)
        return;
    const work_t work = work_of_block(params, grouped_by_chiplet(block, (index_t)params.blocks));

    // Other blocks of a cluster may send their sums while this one still uses its ring.
    char *const shared = shared_memory_in_register();
    const mailbox_t mailbox{(u64_t *)shared};
    char *const received = shared + IGEMM_MAILBOX_BYTES;
    char *const ring = in_cluster ? received + tile_rows * row_bytes : shared;

    pipeline_t pipeline(params, work, ring);
    pipeline.fill();
    if constexpr (in_cluster)
        mailbox.open(tile_rows * tile_columns * sizeof(sum_t));
    const int rows = in_cluster ? tile_rows >> params.cluster_shift : pass_rows;
    writer_t<sum_t> writer;
    if constexpr (prepares_early) {
        writer.find_channels(params, work);
        writer.prepare(params, work, work.rank * rows, rows, writer.lane_row);
    }
    wave_t wave;
    pipeline.drain_into(wave);
    let_next_launch_start();

    if constexpr (!prepares_early)
        writer.find_channels(params, work);
    CKD_NO_UNROLL
    for (int pass = 0; pass < CKD_PASSES; pass++) {
        block_barrier();
        wave.spill(ring, pass);
        block_barrier();
        if constexpr (in_cluster) {
            static_assert(!in_cluster || CKD_PASSES == 1, "a mailbox is used once");
            exchange_sums<sum_t>(params, work, ring, mailbox, received);
            writer.write(params, work, received, work.rank * rows, rows, 1 << params.cluster_shift);
        } else {
            writer.write(params, work, ring, pass * rows, rows, waves_deep);
        }
    }
    writer.publish_reductions(params, work, ring);
}
