// The main loop of AMD's large tiles. A compute unit holds only one or two such blocks, so a wave cannot
// count on others to fill its pauses: it issues each access to memory between two of its own matrix
// instructions.
//
// A step has two halves along the depth, each with its own fragments. Its products run in three thirds:
//
//   third   with one stage                                   with direct loads
//   0       read the second half                             the same
//           barrier: all have read the tile                  barrier: the same, and the next tile has landed
//   1       store the next tile; load the one after that     load the tile `stages` ahead in this one's place
//           barrier: all have stored
//   2       read the next tile's first half                  the same
//
// So a load has a whole step to arrive in registers, or `stages - 1` steps in shared memory.
static_assert(wave_depth == 2 * product::depth, "a step has two halves");

struct pipeline_t {
    static constexpr int half_products = fragments_down * fragments_across;
    static constexpr int half_reads = fragments_down + fragments_across;
    static constexpr int refills = a_t::repeats + b_t::repeats;

    const igemm_params_t &params;
    const work_t &work;
    char *ring;
    a_t a;
    b_t b;
    product::a rows[2][fragments_down];
    product::b columns[2][fragments_across];

    CKD_DEVICE pipeline_t(const igemm_params_t &params, const work_t &work, char *ring)
        : params(params), work(work), ring(ring),
          a(params, params.a, work, (index_t)work.row_tile * tile_rows,
            smaller((index_t)params.rows, ((index_t)work.row_tile + 1) * tile_rows)),
          b(params, params.b, work, (index_t)work.column_tile * tile_columns, (index_t)params.columns) {}

    // Stores what one of a thread's loads has brought, if Deposits, and starts that load for another step.
    template <bool Deposits, typename Operand>
    CKD_DEVICE void refill(Operand &operand, const igemm_operand_t &place, index_t step, char *tile,
                           int repeat) {
        const int d = repeat / Operand::line_repeats, i = repeat % Operand::line_repeats;
        if constexpr (Deposits) {
            CKD_UNROLL
            for (int part = 0; part < Operand::interleave; part++)
                matrix::hold_back(operand.fetched[d][part][i]);
            operand.deposit_one(tile, d, i);
        }
        const index_t depth = (work.first_step + step) * tile_depth;
        CKD_UNROLL
        for (int part = 0; part < Operand::interleave; part++) {
            const auto source = operand.source_of(params, place, work, depth, step < work.steps, d, part);
            operand.fetch_one(params, source, tile, d, part, i);
        }
    }

    template <bool Deposits> CKD_DEVICE void refill(index_t step, char *stage, int which) {
        if (which < a_t::repeats)
            refill<Deposits>(a, params.a, step, stage, which);
        else
            refill<Deposits>(b, params.b, step, stage + a_t::tile_bytes, which - a_t::repeats);
    }

    // In the loop's order, so that its waits count the same loads in the first step as in the others.
    template <bool Deposits> CKD_DEVICE void refill_all(index_t step, char *stage) {
        CKD_UNROLL
        for (int which = 0; which < refills; which++) {
            refill<Deposits>(step, stage, which);
            keep_instruction_order();
        }
    }

    CKD_DEVICE void fill() {
        CKD_NO_UNROLL
        for (int step = 0; step < stages; step++)
            refill_all<false>(step, ring + step * stage_bytes);
        if constexpr (!loads_directly)
            refill_all<true>(1, ring);
    }

    // Waits until the oldest of `Tiles` tiles is whole.
    template <int Tiles> static CKD_DEVICE void barrier() {
#if CKD_STAGES > 1
        barrier_after_direct_loads<(Tiles - 1) * refills>();
#else
        shared_barrier();
#endif
    }

    // In the order in which the products need them.
    CKD_DEVICE void read(const wave_t &wave, const char *stage, int half, int which) {
        const int depth = wave.deep * wave_depth + half * product::depth, i = which - fragments_across;
        if (i < 0)
            columns[half][which] = b_t::fragment(stage + a_t::tile_bytes, wave.first_column(which), depth);
        else
            rows[half][i] = a_t::fragment(stage, wave.first_row(i), depth);
    }

    // A third's accesses from the Which'th on, each followed by its share of the products.
    template <int Third, int Which = 0> CKD_DEVICE void weave(wave_t &wave, index_t step, char *stage) {
        constexpr int count = Third == 1 ? refills : half_reads;
        if constexpr (Third == 1)
            refill<!loads_directly>(step + (loads_directly ? stages : 2), stage, Which);
        else
            read(wave, stage, Third == 0, Which);
        keep_instruction_order();

        constexpr int first = 2 * half_products * (Third * count + Which) / (3 * count);
        constexpr int end = 2 * half_products * (Third * count + Which + 1) / (3 * count);
        CKD_UNROLL
        for (int p = first; p < end; p++) {
            const int half = p / half_products, i = p % half_products / fragments_across;
            const int j = p % fragments_across;
            if (p == first || j == 0)
                matrix::hold_back(rows[half][i].words);
            product::multiply(wave.acc[i][j], rows[half][i], columns[half][j]);
        }
        keep_instruction_order();
        if constexpr (Which + 1 < count)
            weave<Third, Which + 1>(wave, step, stage);
    }

    CKD_DEVICE void drain_into(wave_t &wave) {
        barrier<stages>();
        CKD_UNROLL
        for (int which = 0; which < half_reads; which++)
            read(wave, ring, 0, which);
        int oldest = 0;
        CKD_NO_UNROLL
        for (index_t step = 0; step < work.steps; step++) {
            weave<0>(wave, step, ring + oldest);
            barrier<stages - 1>();
            weave<1>(wave, step, ring + oldest);
            if constexpr (!loads_directly)
                shared_barrier();
            oldest = oldest == (stages - 1) * stage_bytes ? 0 : oldest + stage_bytes;
            weave<2>(wave, step, ring + oldest);
        }
        // The loads past the last step bring zeros, which must not land on the accumulators.
        if constexpr (loads_directly)
            barrier<1>();
    }
};
