/* This process's own device memory. The runtime is loaded to suit the daemon, so that one build serves HIP,
 * CUDA and the host; convolve.c shows the same with a runtime that is linked in. */
#ifndef CKD_EXAMPLES_SUPPORT_RUNTIME_H
#define CKD_EXAMPLES_SUPPORT_RUNTIME_H

#include <ckd.h>

void runtime_load(const ckd_info_t *daemon);
char *runtime_alloc(size_t size);
void runtime_free(char *pointer);

/* To or from the device. Complete when it returns. */
void runtime_copy(void *to, const void *from, size_t size);

#endif
