/* Planning needs only small blocks, whose sizes no client controls; it aborts rather than unwinds without
 * them. */
#ifndef CKD_KERNELS_ALLOCATE_H
#define CKD_KERNELS_ALLOCATE_H

#include <stdlib.h>

static inline void *allocate_zeroed(size_t bytes) {
    void *block = calloc(1, bytes ? bytes : 1);
    if (!block)
        abort();
    return block;
}

static inline void *reallocate(void *block, size_t bytes) {
    void *moved = realloc(block, bytes);
    if (!moved)
        abort();
    return moved;
}

#endif
