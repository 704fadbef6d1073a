// Hints to the L2 cache. They change no result, and only NVIDIA's targets act on them.
#include "kernels/arch/base.hip"

// The address need not be valid.
CKD_DEVICE void request_in_cache([[maybe_unused]] const void *address) {
#if CKD_PTX
    asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
#endif
}

// Says that nothing will read these aligned 128 bytes again, so that they need not be written back.
CKD_DEVICE void discard_line([[maybe_unused]] const void *line) {
#if CKD_PTX >= 800
    asm volatile("discard.global.L2 [%0], 128;" ::"l"(line) : "memory");
#endif
}

// For data that will not be used again, which the cache may then drop first.
template <typename T> CKD_DEVICE T load_streaming(const T *address) {
#if CKD_PTX
    if constexpr (sizeof(T) == 16 && alignof(T) == 16)
        return bit_cast<T>(__ldcs((const int4 *)address));
    else
#endif
        return *address;
}

template <typename T> CKD_DEVICE void store_streaming(T *address, const T &value) {
#if CKD_PTX
    if constexpr (sizeof(T) == 16 && alignof(T) == 16)
        __stcs((int4 *)address, bit_cast<int4>(value));
    else
#endif
        *address = value;
}
