// A value that a kernel holds across a branch or a loop while its load is in flight. As narrow elements, the
// compiler would unpack it into a register each at once, and so wait for the load.
#include "kernels/arch/base.hip"

template <typename T> struct alignas(T) words_t {
    using word_t = choose_t<sizeof(T) % 4 == 0 && alignof(T) >= 4, u32_t,
                            choose_t<sizeof(T) % 2 == 0 && alignof(T) >= 2, u16_t, u8_t>>;
    word_t words[sizeof(T) / sizeof(word_t)];

    CKD_DEVICE T value() const {
        return bit_cast<T>(*this);
    }
};

template <typename T> CKD_DEVICE words_t<T> words_of(const T &value) {
    return bit_cast<words_t<T>>(value);
}
