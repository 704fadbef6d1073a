// Short depthwise filters along contiguous rows, each of which may start anywhere in memory. A wave takes one
// segment of a row, in a few rounds. Every access is an aligned chunk, but for those that a row's ends cut. A
// lane has one chunk of the target; it gets the source's from itself and the next two lanes, and shifts them
// into place.
#include "kernels/common/divisor.hip"
#include "kernels/common/epilogue.hip"
#include "kernels/families/depthwise1d/params.h"

using params_t = row_params_t;
using element_t = CKD_ELEMENT_T;

constexpr int taps = CKD_TAPS, rounds = CKD_ROUNDS;
constexpr int chunk = ROW_CHUNK, round_lanes = wave_size - ROW_SPARE_LANES,
              round_columns = round_lanes * chunk;
constexpr int window_words = (chunk + taps) / 2;
static_assert(sizeof(element_t) == 2 && taps <= chunk + 1, "three chunks hold a window");

using chunk_t = pack_t<u32_t, chunk / 2>;
using values_t = pack_t<f32_t, chunk>;
using window_t = pack_t<f32_t, 2 * window_words>;

struct job_t {
    int channel, image, segment;
    int column; // of the lane's first chunk of the target; negative if that starts before the row
    int shift;  // from its first chunk of the source to its window
};

CKD_DEVICE int start_of(const row_tensor_t &tensor, const job_t &job) {
    return job.channel * tensor.channel_stride + job.image * tensor.image_stride;
}

CKD_DEVICE job_t job_at(const params_t &params, int index) {
    job_t job;
    job.segment = divmod(index, params.segments);
    job.channel = divmod(index, params.channels);
    job.image = index;
    const int lead = start_of(params.target, job) % (u32_t)chunk;
    job.column = job.segment * rounds * round_columns + lane_id() * chunk - lead;
    job.shift = (u32_t)(start_of(params.source, job) - lead - params.pad) % chunk;
    return job;
}

CKD_DEVICE bool is_inside(const row_tensor_t &tensor, int column) {
    return column >= 0 && column + chunk <= tensor.length;
}

CKD_DEVICE bool is_cut(const row_tensor_t &tensor, int column) {
    return !is_inside(tensor, column) && column > -chunk && column < tensor.length;
}

// Outside the row there are zeros.
struct chunks_t {
    chunk_t of[rounds];

    CKD_DEVICE void load_whole(const row_tensor_t &tensor, const job_t &job, int first) {
        const u16_t *const row = (const u16_t *)tensor.data + start_of(tensor, job);
        CKD_UNROLL
        for (int round = 0; round < rounds; round++) {
            of[round] = {};
            if (is_inside(tensor, first + round * round_columns))
                of[round] = *(const chunk_t *)(row + first + round * round_columns);
        }
    }

    // This waits for its loads, so it comes after all the whole ones.
    CKD_DEVICE void load_cut(const row_tensor_t &tensor, const job_t &job, int first, int round) {
        const int column = first + round * round_columns;
        if (!is_cut(tensor, column))
            return;
        const u16_t *const start = (const u16_t *)tensor.data + start_of(tensor, job) + column;
        pack_t<u16_t, chunk> elements{};
        CKD_UNROLL
        for (int i = 0; i < chunk; i++)
            if ((u32_t)(column + i) < (u32_t)tensor.length)
                elements[i] = start[i];
        of[round] = bit_cast<chunk_t>(elements);
    }
};

template <int Count, int Length> CKD_DEVICE void drop_words(u32_t (&words)[Length], bool condition) {
    const u32_t mask = condition ? ~0u : 0; // a choice would become an index, and move them out of registers
    CKD_UNROLL
    for (int i = 0; i < window_words + Count; i++)
        words[i] = (words[i + Count] & mask) | (words[i] & ~mask);
}

// All lanes take part.
CKD_DEVICE window_t window_of(const chunk_t &own, int shift) {
    u32_t words[window_words + 4];
    CKD_UNROLL
    for (int i = 0; i < window_words + 4; i++)
        words[i] = i < 4 ? own[i] : shuffle(own[i % 4], (lane_id() + i / 4) % wave_size);
    drop_words<2>(words, shift & 4);
    drop_words<1>(words, shift & 2);
    pack_t<u32_t, window_words> shifted;
    CKD_UNROLL
    for (int i = 0; i < window_words; i++)
        shifted[i] = (u32_t)(((u64_t)words[i + 1] << 32 | words[i]) >> 16 * (shift & 1));
    return convert<f32_t>(bit_cast<pack_t<element_t, 2 * window_words>>(shifted));
}

CKD_DEVICE int own_job() {
    return block_id() * (ROW_THREADS / wave_size) + wave_id();
}

#if CKD_IS_WEIGHT

// Each job writes a slice, which has the groups in C's place.
CKD_KERNEL(ROW_THREADS, 1) depthwise_rows(CKD_PARAMS(params_t) params) {
    const job_t job = job_at(params, own_job());
    const int first = job.column - params.pad - job.shift;
    pdl_wait();
    pdl_launch_dependents();
    if (own_job() >= params.jobs)
        return;
    chunks_t x, dy;
    x.load_whole(params.source, job, first);
    dy.load_whole(params.target, job, job.column);
    f32_t sums[taps]{};
    CKD_UNROLL
    for (int round = 0; round < rounds; round++) {
        x.load_cut(params.source, job, first, round);
        dy.load_cut(params.target, job, job.column, round);
        const window_t window = window_of(x.of[round], job.shift);
        const values_t values = convert<f32_t>(bit_cast<pack_t<element_t, chunk>>(dy.of[round]));
        CKD_UNROLL
        for (int i = 0; i < chunk * taps; i++)
            sums[i % taps] = multiply_add(window[i / taps + i % taps], values[i / taps], sums[i % taps]);
    }
    pack_t<f32_t, 1> own{};
    CKD_UNROLL
    for (int tap = 0; tap < taps; tap++) {
        f32_t sum = lane_id() < round_lanes ? sums[tap] : 0;
        CKD_UNROLL
        for (int mask = 1; mask < wave_size; mask *= 2)
            sum += shuffle_xor(sum, mask);
        own[0] = lane_id() == tap ? sum : own[0];
    }
    const i64_t slice = job.image * params.segments.value + job.segment;
    const auto position = epilogue::locate(params.epilogue, 0, 0, job.channel, 0, 0, lane_id());
    if (lane_id() < taps)
        epilogue::store(params.epilogue, epilogue::shifted(position, slice * params.slice_stride), own);
}

#else

CKD_DEVICE void store_chunk(const row_tensor_t &tensor, const job_t &job, int column,
                            const pack_t<epilogue::result_t, chunk> &results) {
    epilogue::result_t *const start = (epilogue::result_t *)tensor.data + start_of(tensor, job) + column;
    if (is_inside(tensor, column)) {
        store_whole((chunk_t *)start, bit_cast<chunk_t>(results));
    } else if (is_cut(tensor, column)) {
        CKD_UNROLL
        for (int i = 0; i < chunk; i++)
            if ((u32_t)(column + i) < (u32_t)tensor.length)
                start[i] = results[i];
    }
}

CKD_KERNEL(ROW_THREADS, 1) depthwise_rows(CKD_PARAMS(params_t) params) {
    const job_t job = job_at(params, own_job());
    const int first = job.column - params.pad - job.shift;
    pdl_wait();
    pdl_launch_dependents();
    if (own_job() >= params.jobs)
        return;
    chunks_t source;
    source.load_whole(params.source, job, first);
    const i64_t *const strides = params.filter.strides;
    f32_t filter[taps];
    CKD_UNROLL
    for (int tap = 0; tap < taps; tap++)
        filter[tap] = convert<f32_t>(
            ((const element_t *)params.filter
                 .data)[job.channel * (int)strides[epilogue::axis_g] + tap * (int)strides[epilogue::axis_w]]);
    const auto extras =
        epilogue::load<chunk>(params.epilogue, epilogue::locate(params.epilogue, job.channel, 0, 0, 0, 0, 0));
    CKD_UNROLL
    for (int round = 0; round < rounds; round++) {
        source.load_cut(params.source, job, first, round);
        const window_t window = window_of(source.of[round], job.shift);
        values_t sums{};
        CKD_UNROLL
        for (int i = 0; i < chunk * taps; i++)
            sums[i % chunk] = multiply_add(window[i % chunk + i / chunk], filter[i / chunk], sums[i % chunk]);
        epilogue::reduction_t<chunk> unused{};
        if (lane_id() < round_lanes)
            store_chunk(params.target, job, job.column + round * round_columns,
                        epilogue::evaluate(params.epilogue, sums, extras, unused));
    }
}

#endif
