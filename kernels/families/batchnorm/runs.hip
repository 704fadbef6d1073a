// Loading runs, and turning them into results. A gradient is an element of dy after its expression.
#include "kernels/common/dither.hip"
#include "kernels/families/batchnorm/matrix.hip"

constexpr bool has_mask = CKD_HAS_MASK;             // forward writes it, and backward reads it
constexpr bool has_dresidual = CKD_HAS_DRESIDUAL;   // the first pass stores the gradients, for the second too
constexpr bool streams_loads = CKD_STREAMS_LOADS;   // the cache evicts those data first
constexpr bool streams_stores = CKD_STREAMS_STORES; // likewise
static_assert(!has_mask || column_channels == 8, "a run has one byte of the mask");

using gradient_t = CKD_GRADIENT_T; // dy's own type, where that holds them exactly
using x_run_t = words_t<pack_t<CKD_X_T, run>>;
using gradient_run_t = words_t<pack_t<gradient_t, run>>;
using extras_t = words_t<epilogue::extras_t<run>>;

// The members that a pass does not use cost no registers.
struct loaded_t {
    x_run_t x;
    words_t<pack_t<CKD_DY_T, run>> dy;
    gradient_run_t gradients;
    extras_t extras;
    u32_t mask;
};

// `last_use` lets the cache drop the run early, in favour of those that will be read again, or that a
// convolution has left there.
template <int Width, typename T, typename Run = words_t<pack_t<T, run>>>
CKD_DEVICE Run load_from(const view_t &view, i64_t offset, bool last_use) {
    const T *const first = (const T *)view.data + offset;
    if constexpr (Width >= run)
        return streams_loads && last_use ? load_streaming((const Run *)first) : *(const Run *)first;
    else
        return words_of(load_run<run, Width>(first, view.strides[run_axis], run));
}

// Of the axes on which an extra may vary, as CKD_EXTRAS gives them: it has more than a value a channel.
constexpr int every_axis = 63;

CKD_DEVICE extras_t load_extras(const params_t &params, const place_t &place, bool last_use) {
    if constexpr (epilogue::extra_count == 0)
        return {};
    epilogue::extras_t<run> extras;
#define CKD_LOAD_EXTRA(index, type, width, axes)                                                             \
    extras.t##index = load_from<width, type>(params.epilogue.extras[index], place.result.t##index,           \
                                             last_use && axes == every_axis)                                 \
                          .value();
    CKD_EXTRAS(CKD_LOAD_EXTRA)
    return words_of(extras);
}

CKD_DEVICE void prefetch_extras([[maybe_unused]] const params_t &params,
                                [[maybe_unused]] const place_t &place) {
#define CKD_PREFETCH_EXTRA(index, type, width, axes)                                                         \
    if constexpr (axes == every_axis)                                                                        \
        prefetch_l2((const type *)params.epilogue.extras[index].data + place.result.t##index);
    CKD_EXTRAS(CKD_PREFETCH_EXTRA)
}

CKD_DEVICE u8_t *mask_at(const params_t &params, const place_t &place) {
    return (u8_t *)params.mask.data + place.mask;
}

// What the sums need.
CKD_DEVICE void load_operands(const params_t &params, const place_t &place, bool last_use, loaded_t &loaded) {
    loaded.x = load_from<CKD_X_WIDTH, CKD_X_T>(params.x, place.x, last_use);
    if constexpr (backward) {
        loaded.dy = load_from<CKD_DY_WIDTH, CKD_DY_T>(params.dy, place.dy, last_use || has_dresidual);
        loaded.extras = load_extras(params, place, last_use || has_dresidual);
        if constexpr (has_mask)
            loaded.mask = *mask_at(params, place);
    }
}

CKD_DEVICE void prefetch_operands(const params_t &params, const place_t &place) {
    prefetch_l2((const CKD_X_T *)params.x.data + place.x);
    if constexpr (backward) {
        prefetch_l2((const CKD_DY_T *)params.dy.data + place.dy);
        prefetch_extras(params, place);
        if constexpr (has_mask)
            prefetch_l2(mask_at(params, place));
    }
}

struct dy_operands_t : epilogue::extras_t<run> {
    pack_t<real_t, run> t8, t9;
};
static_assert(BATCHNORM_ACC_EXTRA == 8 && BATCHNORM_MASK_EXTRA == 9, "they name those members");

template <typename Value, typename Operands>
CKD_DEVICE auto dy_expression(const params_t &params, Value value, const Operands &extras, int i) {
    [[maybe_unused]] const real_t *scalars = epilogue::scalars_of(params.epilogue);
    [[maybe_unused]] expr::divider_t divider;
    CKD_EPILOGUE_BODY
}

CKD_DEVICE gradient_run_t gradients_of(const params_t &params, const loaded_t &loaded,
                                       const affine_t &affine) {
#if !CKD_BACKWARD
    return {};
#else
    const auto dy = loaded.dy.value();
    if constexpr (epilogue::is_plain)
        return words_of(convert<gradient_t>(dy));
    const auto x = convert<real_t>(loaded.x.value());
    dy_operands_t operands{loaded.extras.value()};
    pack_t<real_t, run> gradients;
    CKD_UNROLL
    for (int i = 0; i < run; i++) {
        operands.t8[i] = affine(x[i], i % column_channels);
        operands.t9[i] = loaded.mask >> i & 1 ? 1 : 0;
        gradients[i] = (real_t)dy_expression(params, dy[i], operands, i);
    }
    return words_of(convert<gradient_t>(gradients));
#endif
}

CKD_DEVICE void store_dresidual(const params_t &params, const place_t &place,
                                const gradient_run_t &gradients) {
    store_run<CKD_DRESIDUAL_WIDTH, false>((gradient_t *)params.dresidual.data + place.dresidual,
                                          params.dresidual.strides[run_axis], gradients.value(), run);
}

CKD_DEVICE u8_t mask_of(const pack_t<result_t, run> &results) {
    const auto stored = convert<real_t>(results);
    u32_t bits = 0;
    CKD_UNROLL
    for (int i = 0; i < run; i++)
        bits |= stored[i] <= 0 ? 0 : 1 << i;
    return (u8_t)bits;
}

CKD_DEVICE void store_result(const params_t &params, const place_t &place, const coefficients_t &by,
                             const x_run_t &x, const gradient_run_t &gradients, const extras_t &extras) {
    auto values = convert<real_t>(x.value());
    const auto dy = convert<real_t>(gradients.value());
    CKD_UNROLL
    for (int i = 0; i < run; i++) {
        const int c = i % column_channels;
        values[i] = backward ? multiply_add(by.affine.mean[c] - values[i], by.slope[c], dy[i] - by.shift[c]) *
                                   by.affine.gain[c]
                             : by.affine(values[i], c);
    }
#if CKD_BACKWARD
    const auto results = round_gradients<result_t>(values, place.result.result);
#else
    epilogue::reduction_t<run> unused{};
    const auto results = epilogue::evaluate(params.epilogue, values, extras.value(), unused);
    if constexpr (has_mask)
        *mask_at(params, place) = mask_of(results);
#endif
    epilogue::store<streams_stores>(params.epilogue, place.result, results);
}

// Calls `visit(i, place)` for those of the first `Count` rows that the column has.
template <int Count = batch, typename Visit>
CKD_DEVICE void for_batch(const params_t &params, const column_t &column, rows_t rows, Visit visit) {
    CKD_UNROLL
    for (int i = 0; i < Count; i++)
        if (rows[i] < column.rows)
            visit(i, place_of(params, column, rows[i]));
}

CKD_DEVICE void load_for_results(const params_t &params, const column_t &column, rows_t rows,
                                 loaded_t (&loaded)[batch]) {
    for_batch(params, column, rows, [&](int i, const place_t &place) {
        if constexpr (has_dresidual) {
            loaded[i].x = load_from<CKD_X_WIDTH, CKD_X_T>(params.x, place.x, true);
            loaded[i].gradients =
                load_from<CKD_DRESIDUAL_WIDTH, gradient_t>(params.dresidual, place.dresidual, true);
        } else {
            load_operands(params, place, true, loaded[i]);
        }
        if constexpr (!backward)
            loaded[i].extras = load_extras(params, place, true);
    });
}

CKD_DEVICE void store_results(const params_t &params, const column_t &column, rows_t rows,
                              const coefficients_t &by, const loaded_t (&loaded)[batch]) {
    for_batch(params, column, rows, [&](int i, const place_t &place) {
        store_result(params, place, by, loaded[i].x,
                     has_dresidual ? loaded[i].gradients : gradients_of(params, loaded[i], by.affine),
                     loaded[i].extras);
    });
}
