/* The simulator's own encoding of a tensor map. Arrays have the innermost dimension first. */
#ifndef CKD_TESTS_SIMULATOR_MACHINE_TENSOR_MAP_H
#define CKD_TESTS_SIMULATOR_MACHINE_TENSOR_MAP_H

#include <stdbool.h>
#include <stdint.h>

typedef struct {
    char *address;
    uint64_t unused; /* ckd clears a bit of the second word, for the real driver's sake */
    uint64_t strides[5];
    uint32_t lengths[5];
    uint16_t box[5]; /* for im2col: channels, then pixels */
    int16_t lower[3], upper[3];
    uint8_t steps[5], rank, swizzle_bytes;
    bool im2col, tf32;
} simulated_map_t;

_Static_assert(sizeof(simulated_map_t) <= 128, "it must fit where the real one does");

#endif
