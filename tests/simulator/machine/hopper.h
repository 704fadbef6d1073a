/* What the parts of the simulated Hopper share. Whatever is asynchronous happens as late as it may. */
#ifndef CKD_TESTS_SIMULATOR_MACHINE_HOPPER_H
#define CKD_TESTS_SIMULATOR_MACHINE_HOPPER_H

#include "tests/simulator/machine/hopper_abi.h"
#include "tests/simulator/machine/state.h"

/* Checks the bounds, and that the block which owns the memory has not ended. */
char *shared_bytes_at(unsigned address, size_t size, const void *site);

void mbarrier_complete_bytes(char *barrier, int bytes);

/* Finishes the loads that signal this barrier. */
void land_tensor_loads(const char *barrier);

/* Within each 8 rows of `row_bytes`, 16-byte pieces trade places. */
static inline unsigned swizzle(unsigned address, unsigned row_bytes) {
    return row_bytes ? address ^ (address >> 7 & (row_bytes / 16 - 1)) << 4 : address;
}

#endif
