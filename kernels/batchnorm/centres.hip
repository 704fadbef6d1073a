// Sums are taken of x less a centre: the saved mean, or else a guess at it. Variance from such sums keeps its
// precision however far the mean is from zero.
#include "kernels/batchnorm/matrix.hip"

constexpr bool measures = CKD_MEASURES;

// One outlier cannot drag it away from the mean.
CKD_DEVICE real_t median(real_t a, real_t b, real_t c) {
    return larger(smaller(a, b), smaller(larger(a, b), c));
}

CKD_DEVICE channels_t guess_mean(const params_t &params, const column_t &column) {
    channels_t samples[BATCHNORM_PIVOTS], medians;
    CKD_UNROLL
    for (int i = 0; i < BATCHNORM_PIVOTS; i++) {
        const CKD_X_T *x =
            (const CKD_X_T *)params.x.data + place_of(params, column, (index_t)params.pivots[i]).x;
        samples[i] = convert<real_t>(*(const pack_t<CKD_X_T, column_channels> *)x);
    }
    CKD_UNROLL
    for (int c = 0; c < column_channels; c++)
        medians[c] = median(samples[0][c], samples[1][c], samples[2][c]);
    return medians;
}

CKD_DEVICE real_t guess_plane_mean(const params_t &params, int channel) {
    const auto sample = [&](int i) {
        return convert<real_t>(
            ((const CKD_X_T *)params.x.data)[params.pivots[i] * params.x.strides[1] +
                                             channel * params.plane.value + params.plane_pivots[i]]);
    };
    return median(sample(0), sample(1), sample(2));
}

CKD_DEVICE real_t saved_mean(const params_t &params, const channel_t &channel) {
    return convert<real_t>(*channel.in<CKD_MEAN_T>(params, params.mean));
}

// Straddling runs get theirs from the table, which the others fill only later, to save the barrier.
CKD_DEVICE channels_t find_centres(const params_t &params, index_t slice, const column_t &column) {
    if constexpr (straddles) {
        const channel_t channel = own_channel(params, slice);
        if (has_own_channel(params, slice))
            table(params, table_centre)[thread_id()] =
                measures ? guess_plane_mean(params, channel.element) : saved_mean(params, channel);
        block_barrier();
        return own_entries(params, table_centre);
    } else if constexpr (measures) {
        return guess_mean(params, column);
    } else {
        channels_t means;
        CKD_UNROLL
        for (int c = 0; c < column_channels; c++)
            means[c] = saved_mean(params, {column.index, c});
        return means;
    }
}
