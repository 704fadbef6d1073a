// Loading runs of the data, and storing results. A run lies along the channels or along the pixels.
#include "kernels/common/dither.hip"
#include "kernels/common/epilogue.hip"
#include "kernels/families/norm/vectors.hip"

constexpr int run = CKD_RUN; // it divides its axis
constexpr int run_axis = CKD_RUN_AXIS;
constexpr bool along_channels = run_axis == epilogue::axis_c;
constexpr int run_channels = along_channels ? run : 1, run_pixels = along_channels ? 1 : run;

struct place_t {
    i64_t x, dy;
    epilogue::position_t result;
};

CKD_DEVICE place_t moved(const norm_data_t &data, place_t place, int axis, int steps) {
    place.x += steps * (axis == run_axis && run > 1 ? 1 : data.x.strides[axis]);
    place.dy += steps * (axis == run_axis && CKD_DY_WIDTH > 1 ? 1 : data.dy.strides[axis]);
    place.result = epilogue::moved(data.epilogue, place.result, axis, steps);
    return place;
}

struct loaded_t {
    words_t<pack_t<CKD_X_T, run>> x;
    words_t<pack_t<CKD_DY_T, run>> dy;
    words_t<epilogue::extras_t<run>> extras;
};

template <int Width, bool LastUse, typename T, typename Run = words_t<pack_t<T, run>>>
CKD_DEVICE Run load_from(const view_t &view, i64_t offset) {
    const T *const first = (const T *)view.data + offset;
    if constexpr (Width >= run)
        return LastUse ? load_streaming((const Run *)first) : *(const Run *)first;
    else
        return words_of(load_run<run, Width>(first, view.strides[run_axis], run));
}

// `LastUse` lets the cache drop these runs first, and so keep those that are still to be read again.
template <bool LastUse>
CKD_DEVICE void load(const norm_data_t &data, const place_t &place, loaded_t &loaded) {
    loaded.x = load_from<run, LastUse, CKD_X_T>(data.x, place.x);
    if constexpr (backward)
        loaded.dy = load_from<CKD_DY_WIDTH, LastUse, CKD_DY_T>(data.dy, place.dy);
    if constexpr (backward && epilogue::extra_count > 0)
        loaded.extras = words_of(epilogue::load<run>(data.epilogue, place.result));
}

CKD_DEVICE void load_for_epilogue(const norm_data_t &data, const place_t &place, loaded_t &loaded) {
    if constexpr (!backward && epilogue::extra_count > 0)
        loaded.extras = words_of(epilogue::load<run>(data.epilogue, place.result));
}

CKD_DEVICE void prefetch(const norm_data_t &data, const place_t &place) {
    prefetch_l2((const CKD_X_T *)data.x.data + place.x);
    if constexpr (backward)
        prefetch_l2((const CKD_DY_T *)data.dy.data + place.dy);
}

struct dy_operands_t : epilogue::extras_t<run> {
    floats_t<run> t8;
};
static_assert(NORM_ACC_EXTRA == 8, "it names that member");

template <typename Operands>
CKD_DEVICE float dy_expression(const norm_data_t &data, float value, const Operands &extras, int i) {
    [[maybe_unused]] const float *scalars = epilogue::scalars_of(data.epilogue);
    [[maybe_unused]] expr::divider_t divider;
    using expr::real_t;
    CKD_EPILOGUE_BODY
}

CKD_DEVICE floats_t<run> gradients_of(const norm_data_t &data, const loaded_t &loaded,
                                      const floats_t<run> &acc) {
    floats_t<run> gradients = convert<float>(loaded.dy.value());
    if constexpr (backward) {
        const dy_operands_t operands{loaded.extras.value(), acc};
        CKD_UNROLL
        for (int i = 0; i < run; i++)
            gradients[i] = dy_expression(data, gradients[i], operands, i);
    }
    return gradients;
}

// `values` are acc, or dx.
CKD_DEVICE void store(const norm_data_t &data, const place_t &place, const loaded_t &loaded,
                      const floats_t<run> &values) {
#if CKD_BACKWARD
    const auto results = round_gradients<epilogue::result_t>(values, place.result.result);
#else
    epilogue::reduction_t<run> unused{};
    const auto results = epilogue::evaluate(data.epilogue, values, loaded.extras.value(), unused);
#endif
    epilogue::store(data.epilogue, place.result, results);
}
