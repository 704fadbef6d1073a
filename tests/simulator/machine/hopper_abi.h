/* Hopper's instructions, as a simulated kernel calls them. A shared address is an offset in the block's own
 * memory, unless simulator_map_to_rank made it. */
#ifndef CKD_TESTS_SIMULATOR_MACHINE_HOPPER_ABI_H
#define CKD_TESTS_SIMULATOR_MACHINE_HOPPER_ABI_H

#ifdef __cplusplus
extern "C" {
#endif

unsigned simulator_map_to_rank(unsigned address, int rank);
void simulator_cluster_arrive(void);
void simulator_cluster_wait(void);
void simulator_named_barrier(int name, int threads, int waits);

void simulator_mbarrier_init(unsigned barrier, int arrivals);
void simulator_mbarrier_arrive(unsigned barrier, int expected_bytes);
void simulator_mbarrier_wait(unsigned barrier, int parity);
void simulator_store_async(unsigned address, unsigned barrier, const void *value, int bytes);

/* Coordinates and offsets are in the instruction's order. `offsets` is null for a tiled box. */
void simulator_tensor_load(const void *map, unsigned address, unsigned barrier, int rank_mask, int dimensions,
                           const int *coordinates, const int *offsets);
void simulator_tensor_store(const void *map, unsigned address, int dimensions, const int *coordinates);
void simulator_bulk_load(unsigned address, const void *from, int bytes, unsigned barrier);
void simulator_bulk_store(void *to, unsigned address, int bytes);
void simulator_tensor_store_wait(int pending);
void simulator_store_matrices(unsigned address, const unsigned *registers, int transposed);

/* `instruction` is the PTX text. */
void simulator_wgmma(const char *instruction, void *sums, unsigned long long a, unsigned long long b,
                     int adds);
void simulator_wgmma_from_registers(const char *instruction, void *sums, const unsigned *a,
                                    unsigned long long b, int adds);
void simulator_wgmma_commit(void);
void simulator_wgmma_wait(int pending_groups);

#ifdef __cplusplus
}
#endif

#endif
