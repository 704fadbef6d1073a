// `const params_t &params = params_of(given);` makes constants of all that launch_bake knew. Tensor maps, and
// arrays with an index known only at run time, must still be read from `given`.
#include "kernels/arch/base.hip"

#ifdef CKD_BAKED_WORDS
template <typename Params> CKD_DEVICE Params params_of(const Params &given) {
    struct words_t {
        u64_t words[sizeof(Params) / sizeof(u64_t)];
    };
    const words_t bound = bit_cast<words_t>(given);
    return bit_cast<Params>(words_t{{CKD_BAKED_WORDS(bound.words)}});
}
#else
template <typename Params> CKD_DEVICE const Params &params_of(const Params &given) {
    return read_on_demand(given);
}
#endif
