#include "runtime.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#include "example.h"

/* HIP and CUDA's driver agree on these. They stay NULL on the host. */
static int (*gpu_alloc)(void **pointer, size_t size);
static int (*gpu_free)(void *pointer);
static int (*gpu_copy)(void *to, const void *from, size_t size);
static int (*gpu_synchronize)(void);

static void check_gpu(int error) {
    if (error)
        die("the GPU's runtime gave error %d", error);
}

static void *find(void *library, const char *name) {
    void *function = library ? dlsym(library, name) : NULL;
    if (!function)
        die("cannot load the GPU's runtime: %s", dlerror());
    return function;
}

#define LOAD(function, name) (*(void **)&(function) = find(library, name))

static int (*hip_memcpy)(void *to, const void *from, size_t size, int direction);

static int hip_copy(void *to, const void *from, size_t size) {
    enum { BY_THE_POINTERS = 4 }; /* hipMemcpyDefault */
    return hip_memcpy(to, from, size, BY_THE_POINTERS);
}

static void load_hip(int index) {
    const char *names[] = {getenv("CKD_HIP_LIBRARY"), "libamdhip64.so.7", "libamdhip64.so.6",
                           "libamdhip64.so.5", "/opt/rocm/lib/libamdhip64.so"};
    void *library = NULL;
    for (int i = 0; i < COUNT_OF(names) && !library; i++)
        library = names[i] ? dlopen(names[i], RTLD_NOW) : NULL;
    int (*set_device)(int index);
    LOAD(set_device, "hipSetDevice");
    LOAD(gpu_alloc, "hipMalloc");
    LOAD(gpu_free, "hipFree");
    LOAD(hip_memcpy, "hipMemcpy");
    gpu_copy = hip_copy;
    LOAD(gpu_synchronize, "hipDeviceSynchronize");
    check_gpu(set_device(index));
}

static void load_cuda(int index) {
    void *library = dlopen("libcuda.so.1", RTLD_NOW), *context;
    int (*init)(unsigned flags), (*retain_context)(void **context, int device), (*set_context)(void *context);
    LOAD(init, "cuInit");
    LOAD(retain_context, "cuDevicePrimaryCtxRetain");
    LOAD(set_context, "cuCtxSetCurrent");
    LOAD(gpu_alloc, "cuMemAlloc_v2");
    LOAD(gpu_free, "cuMemFree_v2");
    LOAD(gpu_copy, "cuMemcpy");
    LOAD(gpu_synchronize, "cuCtxSynchronize");
    check_gpu(init(0));
    check_gpu(retain_context(&context, index));
    check_gpu(set_context(context));
}

void runtime_load(const ckd_info_t *daemon) {
    if (strcmp(daemon->driver, "hip") == 0)
        load_hip((int)daemon->index);
    else if (strcmp(daemon->driver, "cuda") == 0)
        load_cuda((int)daemon->index);
}

char *runtime_alloc(size_t size) {
    void *pointer = NULL;
    if (gpu_alloc)
        check_gpu(gpu_alloc(&pointer, size));
    else
        check(ckd_host_alloc(size, &pointer));
    return pointer;
}

void runtime_free(char *pointer) {
    if (gpu_free)
        check_gpu(gpu_free(pointer));
    else
        ckd_host_free(pointer);
}

void runtime_copy(void *to, const void *from, size_t size) {
    if (gpu_copy)
        check_gpu(gpu_copy(to, from, size) ?: gpu_synchronize());
    else
        memcpy(to, from, size);
}
