// The device's half of the fused epilogue; epilogue.h prints its constants. It works on runs (run.hip) along
// the run axis. With `count` left out a run is whole, and the code for partial runs is not compiled.
//
//     epilogue::reduction_t<8> reduction{};
//     const auto position = epilogue::locate(params.epilogue, g, n, c, d, h, w);
//     epilogue::finish(params.epilogue, position, sums, reduction, channels - c);
//     epilogue::publish(params.epilogue, reduction, row, g * channels + c, channels - c);
//
// finish is load, evaluate and store. Loads cannot move above earlier stores, because a D tensor may be the
// result: to hide their latency, load for several runs first.
#include "kernels/common/epilogue_params.h"
#include "kernels/common/expr.hip"
#include "kernels/common/run.hip"
#include "kernels/common/words.hip"

namespace epilogue {

using result_t = CKD_RESULT_T;
using expr::real_t;

enum { axis_g, axis_n, axis_c, axis_d, axis_h, axis_w };

constexpr bool is_plain = CKD_IS_PLAIN; // no expression: the value is only converted
constexpr bool has_amax = CKD_HAS_AMAX, has_sums = CKD_SUM_PLANES > 0;
constexpr bool is_centred = CKD_SUM_PLANES == CENTRED_PLANES;

#define CKD_COUNT(index, type, width, axes) +1
constexpr int extra_count = 0 CKD_EXTRAS(CKD_COUNT);

// Of one element of each D tensor that differs from pixel to pixel, as a residual does.
#define CKD_VARIES(axes) (axes >> epilogue::axis_w & 1)
#define CKD_VARYING_BYTES(index, type, width, axes) +CKD_VARIES(axes) * (int)sizeof(type)
constexpr int varying_bytes = 0 CKD_EXTRAS(CKD_VARYING_BYTES);
constexpr bool has_residual = varying_bytes > 0;

// Where one element lies in the result and in each extra tensor, in elements.
struct position_t {
    i64_t result;
#define CKD_OFFSET(index, type, width, axes) i64_t t##index;
    CKD_EXTRAS(CKD_OFFSET)
};

CKD_DEVICE position_t moved(const epilogue_params_t &params, position_t position, int axis, int steps) {
    position.result +=
        steps * (axis == CKD_RUN_AXIS && CKD_RESULT_WIDTH > 1 ? 1 : params.result.strides[axis]);
#define CKD_MOVE(index, type, width, axes)                                                                   \
    if ((axes >> axis & 1) && !(axis == CKD_RUN_AXIS && width == 0))                                         \
        position.t##index +=                                                                                 \
            steps * (axis == CKD_RUN_AXIS && width > 1 ? 1 : params.extras[index].strides[axis]);
    CKD_EXTRAS(CKD_MOVE)
    return position;
}

CKD_DEVICE position_t locate(const epilogue_params_t &params, int g, int n, int c, int d, int h, int w) {
    const int indices[] = {g, n, c, d, h, w};
    position_t position{};
    CKD_UNROLL
    for (int axis = 0; axis < 6; axis++)
        position = moved(params, position, axis, indices[axis]);
    return position;
}

// Moves in the result alone: from one slice of a split sum to another.
CKD_DEVICE position_t shifted(position_t position, i64_t elements) {
    position.result += elements;
    return position;
}

template <int N> struct extras_t {
#define CKD_ELEMENTS(index, type, width, axes) pack_t<type, N> t##index;
    CKD_EXTRAS(CKD_ELEMENTS)
};

template <int N>
CKD_DEVICE extras_t<N> load(const epilogue_params_t &params, const position_t &position, int count = N) {
    extras_t<N> extras;
#define CKD_LOAD(index, type, width, axes)                                                                   \
    extras.t##index = load_run<N, width>((const type *)params.extras[index].data + position.t##index,        \
                                         params.extras[index].strides[CKD_RUN_AXIS], count);
    CKD_EXTRAS(CKD_LOAD)
    return extras;
}

CKD_DEVICE const real_t *scalars_of(const epilogue_params_t &params) {
    return (const real_t *)(same_type<real_t, f64_t> ? (const void *)params.scalars_f64 : params.scalars_f32);
}

// The expression for element i of a run, not yet rounded to the result's type: an int or a real_t.
template <typename Value, typename Extras, typename Divider = expr::divider_t>
CKD_DEVICE auto apply(const epilogue_params_t &params, Value value, const Extras &extras, int i,
                      [[maybe_unused]] Divider &&divider = {}) {
    [[maybe_unused]] const real_t *scalars = scalars_of(params);
    CKD_EPILOGUE_BODY
}

template <int N, typename Apply, typename Divider>
CKD_DEVICE auto words_from(Apply apply_to, Divider &&divider) {
    pack_t<decltype(apply_to(0, divider)), N> exact;
    CKD_UNROLL
    for (int i = 0; i < N; i++)
        exact[i] = apply_to(i, divider);
    return words_of(convert<result_t>(exact));
}

// False if the bounds leave any of the bytes in doubt.
template <int N, typename Apply>
CKD_DEVICE bool bound_quotients(Apply apply_to, words_t<pack_t<result_t, N>> &results) {
    pack_t<f32_t, N> inner, outer;
    bool certain = true;
    CKD_UNROLL
    for (int i = 0; i < N; i++) {
        expr::deferring_divider_t divider;
        const f32_t dividend = apply_to(i, divider);
        inner[i] = divider.bound<-1>(dividend);
        outer[i] = divider.bound<1>(dividend);
        certain &= divider.divisors_fit;
    }
    results = words_of(convert<result_t>(inner));
    const auto others = words_of(convert<result_t>(outer));
    CKD_UNROLL
    for (int i = 0; i < (int)(sizeof others.words / sizeof *others.words); i++)
        certain &= results.words[i] == others.words[i];
    return certain;
}

// N results, each from `apply_to(i, divider)`. A quick way of dividing stands only where it proves exact.
template <int N, typename Apply> CKD_DEVICE pack_t<result_t, N> results_of(Apply apply_to) {
    constexpr bool hurries = CKD_NVIDIA && same_type<real_t, f32_t>;
    words_t<pack_t<result_t, N>> results;
    bool done = false;
    if constexpr (hurries && CKD_ENDS_IN_DIVISIONS && sizeof(result_t) == 1)
        done = __builtin_expect(bound_quotients<N>(apply_to, results), true);
    if constexpr (hurries) {
        if (!done) {
            expr::quick_divider_t quick;
            results = words_from<N>(apply_to, quick);
            done = quick.was_exact();
        }
    }
    if (!done)
        results = words_from<N>(apply_to, expr::divider_t{});
    return results.value();
}

template <typename Value, typename Extras>
CKD_DEVICE auto reduced_value(const epilogue_params_t &params, Value value, const Extras &extras, int i,
                              result_t stored) {
#ifdef CKD_REDUCED_BODY
    [[maybe_unused]] const real_t *scalars = scalars_of(params);
    [[maybe_unused]] expr::divider_t divider;
    CKD_REDUCED_BODY
#else
    return expr::widen(stored);
#endif
}

// Centred sums are of distances from a pivot. That is one of the terms, so that little cancels in f32.
template <int N> struct pivots_t {
    float pivot[N];
    u32_t count; // of the terms in each sum
};
struct no_pivots_t {};

// A thread's share of the reductions, over any number of runs; element i of each goes to sum[i]. What the
// problem does not ask for costs no registers.
template <int N> struct reduction_t : choose_t<is_centred, pivots_t<N>, no_pivots_t> {
    float sum[N], sum_sq[N];
    u32_t amax_bits; // of a magnitude, which order as integers do, with NaN on top
};

// A kernel that does not use evaluate calls this with a real term before it accumulates its first, and
// count_terms after each batch of them.
template <int N> CKD_DEVICE void offer_pivot(reduction_t<N> &reduction, int i, float term) {
    if constexpr (is_centred)
        reduction.pivot[i] = reduction.count == 0 ? term : reduction.pivot[i];
}

template <int N> CKD_DEVICE void count_terms(reduction_t<N> &reduction, int terms) {
    if constexpr (is_centred)
        reduction.count += terms;
}

template <int N> CKD_DEVICE void accumulate(reduction_t<N> &reduction, int i, float term) {
    float distance = term;
    if constexpr (is_centred)
        distance -= reduction.pivot[i];
    reduction.sum[i] += distance;
    if constexpr (CKD_SUM_PLANES > 1)
        reduction.sum_sq[i] = multiply_add(distance, distance, reduction.sum_sq[i]);
#if CKD_PTX >= 800
    reduction.amax_bits =
        bit_cast<u32_t>(ptx::larger_or_nan(bit_cast<float>(reduction.amax_bits), absolute(term)));
#else
    reduction.amax_bits = larger(reduction.amax_bits, bit_cast<u32_t>(term) & 0x7FFFFFFF);
#endif
}

template <typename Value, int N>
CKD_DEVICE pack_t<result_t, N> evaluate(const epilogue_params_t &params, const pack_t<Value, N> &values,
                                        const extras_t<N> &extras, reduction_t<N> &reduction, int count = N) {
    pack_t<result_t, N> results;
    if constexpr (is_plain)
        results = convert<result_t>(values);
    else
        results =
            results_of<N>([&](int i, auto &divider) { return apply(params, values[i], extras, i, divider); });
    if constexpr (has_amax || has_sums) {
        CKD_UNROLL
        for (int i = 0; i < N; i++) {
            const float term = i < count ? (float)reduced_value(params, values[i], extras, i, results[i]) : 0;
            offer_pivot(reduction, i, term);
            accumulate(reduction, i, term);
        }
        count_terms(reduction, 1);
    }
    return results;
}

// With `Streams`, the cache may drop the results first.
template <bool Streams = false, int N>
CKD_DEVICE void store(const epilogue_params_t &params, const position_t &position,
                      const pack_t<result_t, N> &results, int count = N) {
    store_run<CKD_RESULT_WIDTH, Streams>((result_t *)params.result.data + position.result,
                                         params.result.strides[CKD_RUN_AXIS], results, count);
}

template <typename Value, int N>
CKD_DEVICE void finish(const epilogue_params_t &params, const position_t &position,
                       const pack_t<Value, N> &values, reduction_t<N> &reduction, int count = N) {
    store(params, position, evaluate(params, values, load<N>(params, position, count), reduction, count),
          count);
}

// Adds other sums of the same channels.
template <int N> CKD_DEVICE void merge(reduction_t<N> &reduction, const reduction_t<N> &other) {
    CKD_UNROLL
    for (int i = 0; i < N; i++) {
        float sum = other.sum[i], sum_sq = other.sum_sq[i];
        if constexpr (is_centred) {
            offer_pivot(reduction, i, other.pivot[i]);
            const float shift = other.count > 0 ? other.pivot[i] - reduction.pivot[i] : 0;
            sum = multiply_add((float)other.count, shift, sum);
            sum_sq = multiply_add(shift, other.sum[i] + sum, sum_sq);
        }
        reduction.sum[i] += sum;
        reduction.sum_sq[i] += sum_sq;
    }
    if constexpr (is_centred)
        reduction.count += other.count;
}

// Adds the sums of the lane `lane_mask` away, which holds the same channels. All lanes take part.
template <int N> CKD_DEVICE void merge_lanes(reduction_t<N> &reduction, int lane_mask) {
    if constexpr (has_sums) {
        reduction_t<N> other{};
        CKD_UNROLL
        for (int i = 0; i < N; i++) {
            other.sum[i] = shuffle_xor(reduction.sum[i], lane_mask);
            if constexpr (CKD_SUM_PLANES > 1)
                other.sum_sq[i] = shuffle_xor(reduction.sum_sq[i], lane_mask);
            if constexpr (is_centred)
                other.pivot[i] = shuffle_xor(reduction.pivot[i], lane_mask);
        }
        if constexpr (is_centred)
            other.count = shuffle_xor(reduction.count, lane_mask);
        merge(reduction, other);
    }
}

// Writes the sums into one of the rows that epilogue_reserve_rows made. `channel` counts over all groups.
template <int N>
CKD_DEVICE void publish_sums(const epilogue_params_t &params, const reduction_t<N> &reduction, i64_t row,
                             i64_t channel, int count = N) {
    if constexpr (has_sums) {
        float *sums = params.partial_sums + row * CKD_SUM_PLANES * params.channels + channel;
        CKD_UNROLL
        for (int i = 0; i < N; i++) {
            if (i < count) {
                sums[i] = reduction.sum[i];
                if constexpr (CKD_SUM_PLANES > 1)
                    sums[PLANE_SUM_SQ * params.channels + i] = reduction.sum_sq[i];
                if constexpr (is_centred) {
                    sums[PLANE_PIVOT * params.channels + i] = reduction.pivot[i];
                    sums[PLANE_COUNT * params.channels + i] = bit_cast<float>(reduction.count);
                }
            }
        }
    }
}

// Every thread that evaluated anything calls this, whether or not it publishes sums.
template <int N>
CKD_DEVICE void publish_amax(const epilogue_params_t &params, const reduction_t<N> &reduction) {
    if constexpr (has_amax)
        if (reduction.amax_bits > atomic_load(params.amax_bits))
            atomic_max(params.amax_bits, reduction.amax_bits);
}

template <int N>
CKD_DEVICE void publish(const epilogue_params_t &params, const reduction_t<N> &reduction, i64_t row,
                        i64_t channel, int count = N) {
    publish_sums(params, reduction, row, channel, count);
    publish_amax(params, reduction);
}

} // namespace epilogue
