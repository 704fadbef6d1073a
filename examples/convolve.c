/* A first client: allocates its own GPU memory, shares it with ckd, convolves and checks the result.
 *
 *     cc -DUSE_HIP -D__HIP_PLATFORM_AMD__ convolve.c -lckd -lamdhip64
 *     cc -DUSE_CUDA convolve.c -lckd -lcudart
 *     cc convolve.c -lckd                                 (for a daemon on the host device)
 */
#include <ckd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#if defined(USE_HIP)
#include <hip/hip_runtime_api.h>
#define device_alloc(pointer, size) hipMalloc(pointer, size)
#define device_copy(to, from, size) (hipMemcpy(to, from, size, hipMemcpyDefault) || hipDeviceSynchronize())
#define device_free(pointer) hipFree(pointer)
#elif defined(USE_CUDA)
#include <cuda_runtime_api.h>
#define device_alloc(pointer, size) cudaMalloc(pointer, size)
#define device_copy(to, from, size) (cudaMemcpy(to, from, size, cudaMemcpyDefault) || cudaDeviceSynchronize())
#define device_free(pointer) cudaFree(pointer)
#else
#define device_alloc(pointer, size) ckd_host_alloc(size, pointer)
#define device_copy(to, from, size) (memcpy(to, from, size), 0)
#define device_free(pointer) ckd_host_free(pointer)
#endif

enum { N = 2, C = 16, K = 32, IN = 14, FILTER = 3, OUT = IN - FILTER + 1 };

static float x[N][IN][IN][C], w[K][FILTER][FILTER][C], y[N][OUT][OUT][K];

static void check(ckd_status_t status) {
    if (status != CKD_OK) {
        fprintf(stderr, "convolve: %s\n", ckd_error());
        exit(1);
    }
}

static void check_device(int error) {
    if (error) {
        fprintf(stderr, "convolve: cannot use device memory (error %d)\n", error);
        exit(1);
    }
}

static void *to_device(const void *data, size_t size) {
    void *pointer;
    check_device(device_alloc(&pointer, size));
    check_device(device_copy(pointer, data, size));
    return pointer;
}

/* Small integers, so that sums are exact in any order. */
static void fill(void *data, size_t size) {
    for (size_t i = 0; i < size / sizeof(float); i++)
        ((float *)data)[i] = (float)(rand() % 9 - 4);
}

static float expected(int n, int row, int column, int k) {
    float sum = 0;
    for (int i = 0; i < FILTER; i++)
        for (int j = 0; j < FILTER; j++)
            for (int c = 0; c < C; c++)
                sum += x[n][row + i][column + j][c] * w[k][i][j][c];
    return sum;
}

static int count_wrong(void) {
    int wrong = 0;
    for (int n = 0; n < N; n++)
        for (int row = 0; row < OUT; row++)
            for (int column = 0; column < OUT; column++)
                for (int k = 0; k < K; k++)
                    wrong += y[n][row][column][k] != expected(n, row, column, k);
    return wrong;
}

int main(void) {
    fill(x, sizeof x);
    fill(w, sizeof w);
    void *device_x = to_device(x, sizeof x);
    void *device_w = to_device(w, sizeof w);
    void *device_y = to_device(y, sizeof y);

    ckd_problem_t problem = {
        .size = sizeof problem,
        .op = CKD_FWD,
        .type = CKD_F32,
        .rank = 2,
        .batch = N,
        .in_channels = C,
        .input = {IN, IN},
        .out_channels = K,
        .filter = {FILTER, FILTER},
    };
    ckd_args_t args = CKD_ARGS_INIT;
    ckd_result_t result = {.size = sizeof result};
    ckd_t *ckd;

    check(ckd_connect(NULL, &ckd));
    check(ckd_import(ckd, device_x, &args.x));
    check(ckd_import(ckd, device_w, &args.w));
    check(ckd_import(ckd, device_y, &args.y));
    check(ckd_conv(ckd, &problem, &args, &result));
    printf("%.1f us, %s\n", result.microseconds, result.instance);
    ckd_disconnect(ckd);

    check_device(device_copy(y, device_y, sizeof y));
    device_free(device_x);
    device_free(device_w);
    device_free(device_y);
    int wrong = count_wrong();
    printf("%d of %d outputs are wrong\n", wrong, N * OUT * OUT * K);
    return wrong != 0;
}
