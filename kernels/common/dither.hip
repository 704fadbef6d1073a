// Rounds a run of a norm's dx, which lies at `offset`.
#include "kernels/arch/base.hip"
#include "kernels/common/dither_params.h"

template <typename Result, typename Real, int N>
CKD_DEVICE pack_t<Result, N> round_gradients(pack_t<Real, N> values, [[maybe_unused]] i64_t offset) {
    if constexpr (CKD_DITHERS) {
        const float factor =
            multiply_add(bit_cast<float>(DITHER_PHASE_BITS(offset)), 2 * DITHER_REACH, 1 - 3 * DITHER_REACH);
        CKD_UNROLL
        for (int i = 0; i < N; i++)
            values[i] *= factor;
    }
    return convert<Result>(values);
}
