/* What the kernels on Hopper's TMA share with their planners. */
#ifndef CKD_KERNELS_SM90_HOPPER_PARAMS_H
#define CKD_KERNELS_SM90_HOPPER_PARAMS_H

enum { WARPGROUP_THREADS = 128, MAX_STAGES = 16, RING_BARRIER_BYTES = 2 * MAX_STAGES * 8 };

/* What createpolicy gives for the L2 cache. */
#define NORMAL_POLICY 0x1000000000000000ull
#define EVICT_FIRST_POLICY 0x12F0000000000000ull

typedef struct {
    unsigned long long words[16];
} encoded_map_t;

/* The start of an operand, which the blocks together prefetch into L2 while they set themselves up. */
typedef struct {
    const char *data;
    int bytes;
} head_t;

#endif
