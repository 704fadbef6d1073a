/* This process's own device memory. The runtime is loaded to suit the daemon, so that one build serves HIP,
 * CUDA and the host; convolve.c shows the same with a runtime that is linked in. */
#ifndef CKD_EXAMPLES_SUPPORT_RUNTIME_H
#define CKD_EXAMPLES_SUPPORT_RUNTIME_H

#include <ckd.h>

void runtime_load(const ckd_info_t *daemon);
char *runtime_alloc(size_t size);
void runtime_free(char *pointer);

/* Both are complete when they return. */
void runtime_upload(char *to, const void *from, size_t size);
void runtime_download(void *to, const char *from, size_t size);

#endif
