#include "kernels/common/baked.h"

#include <inttypes.h>
#include <string.h>

enum { WORD_BYTES = sizeof(uint64_t) };

static bool is_bound(const launch_t *launch, size_t word) {
    for (int i = 0; i < launch->binding_count; i++)
        if (launch->bindings[i].field / WORD_BYTES == word)
            return true;
    return false;
}

void launch_bake(launch_t *launch) {
    launch_print(launch, "#define CKD_BAKED_WORDS(given) ");
    for (size_t i = 0; i < launch->params_size / WORD_BYTES; i++) {
        uint64_t word;
        memcpy(&word, (const char *)launch->params + i * WORD_BYTES, WORD_BYTES);
        if (is_bound(launch, i))
            launch_print(launch, "given[%zu],", i);
        else
            launch_print(launch, "%" PRIu64 "u,", word);
    }
    launch_print(launch, "\n");
}
