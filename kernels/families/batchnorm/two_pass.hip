// Training and backward batchnorm in one launch. A team of blocks sums a slice of channels, keeping as many
// of its rows as fit in shared memory; then it writes that slice's results while it reads and sums the next.
//
// Shared memory holds, with one entry for each of a slice's channels:
//   the coefficients   [BATCHNORM_TABLES]
//   in a cluster       the sums that go out, those that come in [max_cluster], and the mailbox
//   the waves' sums    [waves]
// and then the kept runs of x [kept_steps][threads], and as many of gradients.
#include "kernels/families/batchnorm/team_sum.hip"

constexpr int resident_blocks = CKD_RESIDENT_BLOCKS; // that a processor's registers must hold

// The loads alone cannot keep memory busy in backward, which has much arithmetic between them, nor where a
// residual takes half of the batch's registers.
constexpr bool prefetches_a_batch = backward || epilogue::extra_count > 0;

// With dresidual's offsets there is no register to spare for them.
constexpr bool loads_inputs_early = recomputes || !has_dresidual;

// A thread reads back only what it wrote itself, so these need no barriers.
struct kept_t {
    x_run_t *x;
    gradient_run_t *gradients;
};

CKD_DEVICE kept_t kept_runs(const params_t &params) {
    x_run_t *const x = (x_run_t *)(wave_sums(params) + waves * slice_channels(params));
    return {x + thread_id(), (gradient_run_t *)(x + params.kept_steps * threads) + thread_id()};
}

// The coefficients are read for each batch, which leaves their registers to the sums in between.
CKD_DEVICE void finish_kept(const params_t &params, const column_t &column, rows_t rows, int step) {
    extras_t extras[batch]{};
    if constexpr (!backward && epilogue::extra_count > 0) {
        for_batch(params, column, rows.from(step), [&](int i, const place_t &place) {
            if (step + i < params.kept_steps)
                extras[i] = load_extras(params, place, true);
        });
        for_batch(params, column, rows.from(step + batch), [&](int i, const place_t &place) {
            if (step + batch + i < params.kept_steps)
                prefetch_extras(params, place);
        });
    }
    const coefficients_t by = read_coefficients(params);
    const kept_t kept = kept_runs(params);
    for_batch(params, column, rows.from(step), [&](int i, const place_t &place) {
        if (step + i < params.kept_steps)
            store_result(params, place, by, kept.x[(step + i) * threads],
                         backward ? kept.gradients[(step + i) * threads] : gradient_run_t{}, extras[i]);
    });
}

// The newest first, since those are the likeliest to be in the cache still.
CKD_DEVICE void finish_overflow(const params_t &params, const column_t &column, rows_t rows) {
    const coefficients_t by = read_coefficients(params);
    CKD_NO_UNROLL
    for (int batches = (params.steps - params.kept_steps + batch - 1) / batch; batches > 0; batches--) {
        const rows_t some = rows.from(params.kept_steps + (batches - 1) * batch);
        loaded_t loaded[batch]{};
        load_for_results(params, column, some, loaded);
        store_results(params, column, some, by, loaded);
    }
}

CKD_DEVICE void load_batch(const params_t &params, const column_t &column, rows_t rows, int step,
                           loaded_t (&loaded)[batch]) {
    for_batch(params, column, rows.from(step), [&](int i, const place_t &place) {
        load_operands(params, place, step + i < params.kept_steps, loaded[i]);
    });
}

CKD_DEVICE void prefetch_batch(const params_t &params, const column_t &column, rows_t rows) {
    for_batch(params, column, rows, [&](int, const place_t &place) { prefetch_operands(params, place); });
}

// Gives memory something to do while the team adds up its sums: the next slice, and this one's residual.
CKD_DEVICE void prefetch_next_round(const params_t &params, index_t slice, const column_t &column,
                                    rows_t rows) {
    const column_t next = column_of(params, slice + params.teams.value);
    CKD_NO_UNROLL
    for (int step = 0; step < params.prefetch_steps; step++) {
        if (rows[step] < next.rows)
            prefetch_operands(params, place_of(params, next, rows[step]));
        if (!backward && rows[step] < column.rows)
            prefetch_extras(params, place_of(params, column, rows[step]));
    }
}

CKD_KERNEL(threads, resident_blocks) batchnorm_two_pass(CKD_PARAMS(params_t) params) {
    const team_t team = join_team(params);
    rows_t rows = rows_of(params, team.part);
    pdl_wait();
    pdl_launch_dependents();

    column_t previous{};
    int round = 0;
    // The last round has a column with no rows, and only finishes the one before.
    for (index_t slice = team.index;; slice += params.teams.value, round++) {
        // Or else the first batches' offsets would be computed once, and take registers of their own.
        keep_in_register(rows.first);
        if (round > 0)
            finish_overflow(params, previous, rows);
        const bool is_last = slice >= params.slices;
        const column_t column = column_of(params, slice);
        loaded_t loaded[batch]{};
        load_batch(params, column, rows, 0, loaded);
        if constexpr (prefetches_a_batch)
            prefetch_batch(params, column, rows.from(batch));
        channel_inputs_t inputs{};
        if (loads_inputs_early && has_own_channel(params, slice))
            inputs = load_inputs(params, own_channel(params, slice), team.part == 0);
        gathering_t gathering{};
        if (!is_last)
            gathering.centre = find_centres(params, slice, column, inputs);

        CKD_NO_UNROLL
        for (int step = 0; step < (is_last ? params.kept_steps : params.steps); step += batch) {
            if (round > 0 && step < params.kept_steps)
                finish_kept(params, previous, rows, step);
            if (is_last)
                continue;
            gather_batch(params, column, rows.from(step), loaded, gathering,
                         [&](int i, const x_run_t &x, const gradient_run_t &gradients) {
                             if (step + i >= params.kept_steps)
                                 return;
                             kept_runs(params).x[(step + i) * threads] = x;
                             if constexpr (backward)
                                 kept_runs(params).gradients[(step + i) * threads] = gradients;
                         });
            load_batch(params, column, rows, step + batch, loaded);
            if constexpr (prefetches_a_batch)
                prefetch_batch(params, column, rows.from(step + 2 * batch));
        }
        if (is_last)
            break;

        if (!loads_inputs_early && has_own_channel(params, slice))
            inputs = load_inputs(params, own_channel(params, slice), team.part == 0);
        const sums_t totals = team.add_parts(params, slice, round, block_sum(params, gathering),
                                             [&] { prefetch_next_round(params, slice, column, rows); });
        if (has_own_channel(params, slice))
            settle_channel(params, own_channel(params, slice), inputs,
                           table(params, table_centre)[thread_id()], totals, team.part == 0);
        block_barrier();
        previous = column;
    }
    team.leave(params, round);
}
