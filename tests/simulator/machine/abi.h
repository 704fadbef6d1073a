/* What a kernel that was built for the host exports, and what it may call. Shared by C and C++. */
#ifndef CKD_TESTS_SIMULATOR_MACHINE_ABI_H
#define CKD_TESTS_SIMULATOR_MACHINE_ABI_H

#ifdef __cplusplus
extern "C" {
#endif

/* Exported as simulator_entry_NAME. */
typedef struct {
    void (*run)(const void *params);
    unsigned long params_size;
    int wave_size;
} simulator_entry_t;

/* Constant for any one thread. */
int simulator_thread(void) __attribute__((const));
int simulator_block(int axis) __attribute__((const));
int simulator_grid_size(int axis) __attribute__((const));
void *simulator_shared_memory(void) __attribute__((const));

void simulator_block_barrier(void);
void simulator_wave_barrier(void);
int simulator_shuffle(int value, int from_lane);
void simulator_sleep(void);

typedef enum { SIMULATOR_MFMA, SIMULATOR_WMMA_GFX11, SIMULATOR_WMMA_GFX12, SIMULATOR_MMA } simulator_layout_t;

typedef enum {
    SIMULATOR_F32,
    SIMULATOR_TF32,
    SIMULATOR_F16,
    SIMULATOR_BF16,
    SIMULATOR_I8,
    SIMULATOR_E4M3,
    SIMULATOR_E5M2,
    SIMULATOR_E4M3_FNUZ,
    SIMULATOR_E5M2_FNUZ
} simulator_type_t;

typedef struct {
    simulator_layout_t layout;
    simulator_type_t a_type, b_type;
    int rows, columns, depth;
} simulator_matrix_t;

/* sums += a * b, on this lane's registers. */
void simulator_multiply(const simulator_matrix_t *instruction, const void *a, const void *b, void *sums);

void simulator_load_matrices(unsigned *registers, int count, const void *row, int transposed);

/* `global` is null for zeros. */
void simulator_copy_async(void *shared, const void *global, int bytes);
void simulator_copy_commit(void);
void simulator_copy_wait(int pending_groups);

/* gfx950's buffer_load_dwordx4 with `lds`, where `global` is null for zeros; s_waitcnt vmcnt; and
 * ds_read_b64_tr_b16. */
void simulator_load_direct(void *shared, const void *global);
void simulator_wait_for_loads(int pending);
unsigned long simulator_read_transposed(const void *address);

#ifdef __cplusplus
}
#endif

#endif
