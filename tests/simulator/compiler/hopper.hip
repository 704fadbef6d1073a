// The simulator's version of the instructions in kernels/families/sm90/hopper.hip.

inline void mbarrier_init(u32_t barrier, int arrivals) {
    simulator_mbarrier_init(barrier, arrivals);
}
inline void mbarrier_wait(u32_t barrier, int parity) {
    simulator_mbarrier_wait(barrier, parity);
}
inline void mbarrier_expect(u32_t barrier, int bytes) {
    simulator_mbarrier_arrive(barrier, bytes);
}
inline u32_t address_in_block(u32_t address, int rank) {
    return simulator_map_to_rank(address, rank);
}

inline void mbarrier_arrive_if(bool condition, u32_t mapped_barrier) {
    if (condition)
        simulator_mbarrier_arrive(mapped_barrier, 0);
}

inline void publish_barriers_to_cluster() {
    simulator_cluster_arrive();
    simulator_cluster_wait();
}

inline void named_barrier_sync(int name, int threads) {
    simulator_named_barrier(name, threads, true);
}
inline void named_barrier_arrive(int name, int threads) {
    simulator_named_barrier(name, threads, false);
}
inline bool elect_one() {
    return lane_id() == 0;
}

inline u32_t ballot(bool condition) {
    u32_t bits = (u32_t)condition << lane_id();
    for (int mask = 1; mask < 32; mask *= 2)
        bits |= shuffle_xor(bits, mask);
    return bits;
}

template <int Registers> void shrink_registers() {}
template <int Registers> void grow_registers() {}
inline void prefetch_map(const encoded_map_t &) {}

inline void fence_async_proxy() {}

inline void tma_load(const tma_target_t &target, const encoded_map_t &map, int a, int b, int c) {
    const int coordinates[] = {a, b, c};
    simulator_tensor_load(&map, target.address, target.barrier, target.multicast ? 3 : 0, 3, coordinates,
                          nullptr);
}

inline void tma_load(const tma_target_t &target, const encoded_map_t &map, int a, int b, int c, int d) {
    const int coordinates[] = {a, b, c, d};
    simulator_tensor_load(&map, target.address, target.barrier, target.multicast ? 3 : 0, 4, coordinates,
                          nullptr);
}

inline void tma_load(const tma_target_t &target, const encoded_map_t &map, int a, int b, int c, int d,
                     int e) {
    const int coordinates[] = {a, b, c, d, e};
    simulator_tensor_load(&map, target.address, target.barrier, target.multicast ? 3 : 0, 5, coordinates,
                          nullptr);
}

inline void tma_load_im2col(const tma_target_t &target, const encoded_map_t &map, int rank, int channel,
                            const pixel_t &first, const int (&offsets)[3]) {
    int coordinates[5] = {channel, first.at[2], first.at[1], first.at[0]};
    coordinates[rank - 1] = first.image;
    const int reversed[] = {offsets[2], offsets[1], offsets[0]};
    simulator_tensor_load(&map, target.address, target.barrier, target.multicast ? 3 : 0, rank, coordinates,
                          rank > 2 ? reversed : nullptr);
}

inline void tma_store(const encoded_map_t &map, u32_t address, int a, int b, int c) {
    const int coordinates[] = {a, b, c};
    simulator_tensor_store(&map, address, 3, coordinates);
}

inline void tma_store(const encoded_map_t &map, u32_t address, int a, int b, int c, int d, int e) {
    const int coordinates[] = {a, b, c, d, e};
    simulator_tensor_store(&map, address, 5, coordinates);
}

inline void bulk_load(u32_t address, const void *from, int bytes, u32_t barrier) {
    simulator_bulk_load(address, from, bytes, barrier);
}
inline void bulk_prefetch_l2(const void *, int) {}
inline void bulk_store(void *to, u32_t address, int bytes) {
    simulator_bulk_store(to, address, bytes);
}

template <int Pending> void tma_store_wait() {
    simulator_tensor_store_wait(Pending);
}

inline void tma_store_complete() {
    simulator_tensor_store_wait(0);
}

inline void stmatrix(u32_t address, const u32_t (&r)[4]) {
    simulator_store_matrices(address, r, false);
}
inline void stmatrix_trans(u32_t address, const u32_t (&r)[4]) {
    simulator_store_matrices(address, r, true);
}

#ifdef CKD_WGMMA
inline void wgmma(accumulators_t &acc, u64_t rows, u64_t columns, bool adds) {
    simulator_wgmma(CKD_WGMMA, acc, rows, columns, adds);
}
inline void wgmma_from_registers(accumulators_t &acc, const u32_t (&rows)[4], u64_t columns, bool adds) {
    simulator_wgmma_from_registers(CKD_WGMMA, acc, rows, columns, adds);
}
inline void wgmma_fence() {}
inline void wgmma_commit() {
    simulator_wgmma_commit();
}
template <int Pending> void wgmma_wait() {
    simulator_wgmma_wait(Pending);
}
template <int MTiles> void fence_accumulators(accumulators_t (&)[MTiles]) {}
#endif
