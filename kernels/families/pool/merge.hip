// How pooling joins two values, in f32.
#include "kernels/common/expr.hip"

constexpr bool averages = CKD_AVERAGE; // or else takes the maximum

CKD_DEVICE float nothing() {
    return averages ? 0.0f : bit_cast<float>(0xFF800000u);
}

CKD_DEVICE float merged(float a, float b) {
    return averages ? add(a, b) : expr::max(a, b);
}

template <int N> CKD_DEVICE void merge(pack_t<float, N> &total, const pack_t<float, N> &part) {
    CKD_UNROLL
    for (int i = 0; i < N; i++)
        total[i] = merged(total[i], part[i]);
}

template <typename T, int N> CKD_DEVICE pack_t<T, N> repeated(T value) {
    pack_t<T, N> pack;
    CKD_UNROLL
    for (int i = 0; i < N; i++)
        pack[i] = value;
    return pack;
}
