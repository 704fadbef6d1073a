#include "kernels/arch/base.hip"

// One store of an aligned value to global memory. NVRTC takes a struct's store apart, and where it knows the
// address's low bits it does not always put it together again.
template <typename Value> CKD_DEVICE void store_whole(Value *to, const Value &value) {
#if CKD_PTX
    const auto bits = bit_cast<bits_of_t<sizeof(Value)>>(value);
    if constexpr (sizeof(Value) == 16)
        asm volatile("st.global.v4.b32 [%0], {%1, %2, %3, %4};" ::"l"(to), "r"(bits[0]), "r"(bits[1]),
                     "r"(bits[2]), "r"(bits[3])
                     : "memory");
    else if constexpr (sizeof(Value) == 8)
        asm volatile("st.global.v2.b32 [%0], {%1, %2};" ::"l"(to), "r"(bits[0]), "r"(bits[1]) : "memory");
    else
#endif
        *to = value;
}
