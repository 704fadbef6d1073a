/* Hopper's tensor copies, and stmatrix. A load's destination is poison until someone waits for it; a store
 * reads its source only when it is waited for. */
#include <string.h>

#include "tests/simulator/machine/hopper.h"
#include "tests/simulator/machine/tensor_map.h"

enum { MAX_TRANSFERS = 512, PIECE = 16 };

typedef struct {
    const simulated_map_t *map;
    char *shared;
    char *barrier;      /* of a load */
    const lane_t *lane; /* of a store */
    int at[5], offsets[3];
    const void *site;
    char *run; /* in global memory, if there is no map */
    int run_bytes;
} transfer_t;

static transfer_t transfers[MAX_TRANSFERS];
static int transfer_count;

static int row_bytes(const simulated_map_t *map) {
    return map->box[0] * (int)map->strides[0];
}

static int row_count(const simulated_map_t *map) {
    int rows = 1;
    for (int axis = 1; axis < (map->im2col ? 2 : map->rank); axis++)
        rows *= map->box[axis];
    return rows;
}

static void next_row(const transfer_t *transfer, int at[5]) {
    const simulated_map_t *map = transfer->map;
    int axis = 1;
    for (; axis < map->rank - 1; axis++) {
        const int end = map->im2col ? (int)map->lengths[axis] + map->upper[axis - 1]
                                    : transfer->at[axis] + map->box[axis];
        if ((at[axis] += map->steps[axis]) < end)
            return;
        at[axis] = map->im2col ? map->lower[axis - 1] : transfer->at[axis];
    }
    at[axis]++;
}

/* The part of a row that lies in the tensor. */
static range_t global_row(const transfer_t *transfer, const int at[5]) {
    const simulated_map_t *map = transfer->map;
    const int64_t first = at[0] < 0 ? 0 : at[0], box_end = (int64_t)at[0] + map->box[0];
    const int64_t end = box_end < map->lengths[0] ? box_end : map->lengths[0];
    if (first >= end)
        return (range_t){0};
    uintptr_t start = (uintptr_t)map->address + (uint64_t)first * map->strides[0];
    for (int axis = 1; axis < map->rank; axis++) {
        const int64_t index = at[axis] + (axis < map->rank - 1 ? transfer->offsets[axis - 1] : 0);
        if (index < 0 || index >= map->lengths[axis])
            return (range_t){0};
        start += (uint64_t)index * map->strides[axis];
    }
    return (range_t){start, (size_t)(end - first) * map->strides[0]};
}

static void round_to_tf32(char *row, size_t bytes) {
    for (uint32_t *word = (uint32_t *)row; (char *)word < row + bytes; word++)
        if ((*word & 0x7F800000) != 0x7F800000)
            *word = (*word + 0xFFF + (*word >> 13 & 1)) & ~0x1FFFu;
}

static void perform(const transfer_t *transfer) {
    const simulated_map_t *map = transfer->map;
    const bool loads = transfer->barrier != NULL;
    const unsigned phase = (uintptr_t)transfer->shared % 1024, width = (unsigned)row_bytes(map);
    int at[5];
    memcpy(at, transfer->at, sizeof at);
    for (int row = 0; row < row_count(map); row++, next_row(transfer, at)) {
        const range_t global = global_row(transfer, at);
        char *memory = map->address + (global.start - (uintptr_t)map->address);
        _Alignas(PIECE) char bytes[1024];
        memset(bytes, 0, width);
        if (global.size)
            check_global(memory, global.size, !loads, transfer->site);
        if (loads && global.size)
            memcpy(bytes + (at[0] < 0 ? -at[0] * map->strides[0] : 0), memory, global.size);
        if (loads && map->tf32)
            round_to_tf32(bytes, width);
        for (unsigned piece = 0; piece < width; piece += PIECE) {
            char *shared =
                transfer->shared - phase + swizzle(phase + row * width + piece, map->swizzle_bytes);
            memcpy(loads ? shared : bytes + piece, loads ? bytes + piece : shared, PIECE);
        }
        if (!loads && global.size)
            memcpy(memory, bytes, global.size);
    }
    if (loads)
        mbarrier_complete_bytes(transfer->barrier, row_count(map) * row_bytes(map));
}

static void perform_run(const transfer_t *transfer) {
    const bool loads = transfer->barrier != NULL;
    check_global(transfer->run, (size_t)transfer->run_bytes, !loads, transfer->site);
    memcpy(loads ? transfer->shared : transfer->run, loads ? transfer->run : transfer->shared,
           (size_t)transfer->run_bytes);
    if (loads)
        mbarrier_complete_bytes(transfer->barrier, transfer->run_bytes);
}

static transfer_t *add_transfer(unsigned address, size_t bytes, const void *site) {
    if (transfer_count == MAX_TRANSFERS)
        fault(site, "has more tensor copies in flight than the simulator can hold");
    transfer_t *transfer = &transfers[transfer_count++];
    *transfer = (transfer_t){.shared = shared_bytes_at(address, bytes, site), .site = site};
    machine.clock++;
    return transfer;
}

static transfer_t *start_run(unsigned address, const void *run, int bytes, const void *site) {
    if (bytes <= 0 || bytes % PIECE != 0)
        fault(site, "a bulk copy cannot move %d bytes", bytes);
    transfer_t *transfer = add_transfer(address, (size_t)bytes, site);
    transfer->run = (char *)run;
    transfer->run_bytes = bytes;
    check_alignment(transfer->shared, PIECE, site);
    check_alignment(run, PIECE, site);
    return transfer;
}

void simulator_bulk_load(unsigned address, const void *from, int bytes, unsigned barrier) {
    transfer_t *transfer = start_run(address, from, bytes, CALL_SITE);
    transfer->barrier = shared_bytes_at(barrier, 8, CALL_SITE);
    memset(transfer->shared, POISON, (size_t)bytes);
}

void simulator_bulk_store(void *to, unsigned address, int bytes) {
    start_run(address, to, bytes, CALL_SITE)->lane = machine.lane;
}

static transfer_t *start(const simulated_map_t *map, unsigned address, int dimensions, const int *at,
                         const void *site) {
    check_alignment(map, 64, site);
    if (dimensions != map->rank || (map->swizzle_bytes && map->swizzle_bytes != row_bytes(map)))
        fault(site, "the instruction does not suit its tensor map");
    if ((at[0] < 0 && map->im2col) || at[0] * map->strides[0] % PIECE != 0)
        fault(site, "misaligned address: a box starts at element %d of its rows", at[0]);
    for (int axis = 1; map->im2col && axis < map->rank - 1; axis++)
        if (at[axis] < map->lower[axis - 1] || at[axis] >= (int)map->lengths[axis] + map->upper[axis - 1])
            fault(site, "an im2col load starts outside its bounding box");
    transfer_t *transfer = add_transfer(address, (size_t)row_count(map) * row_bytes(map), site);
    transfer->map = map;
    check_alignment(transfer->shared, 128, site);
    memcpy(transfer->at, at, (size_t)dimensions * sizeof *at);
    return transfer;
}

void simulator_tensor_load(const void *encoded, unsigned address, unsigned barrier, int rank_mask,
                           int dimensions, const int *coordinates, const int *offsets) {
    const simulated_map_t *map = encoded;
    if (map->im2col != (offsets != NULL))
        fault(CALL_SITE, "the instruction's mode is not its tensor map's");
    for (int rank = 0; rank == 0 || rank_mask >> rank; rank++) {
        if (rank_mask && !(rank_mask >> rank & 1))
            continue;
        transfer_t *transfer = start(map, rank_mask ? simulator_map_to_rank(address, rank) : address,
                                     dimensions, coordinates, CALL_SITE);
        transfer->barrier =
            shared_bytes_at(rank_mask ? simulator_map_to_rank(barrier, rank) : barrier, 8, CALL_SITE);
        for (int axis = 0; offsets && axis < dimensions - 2; axis++)
            transfer->offsets[axis] = offsets[axis] % (1 << 16 / (dimensions - 2));
        memset(transfer->shared, POISON, (size_t)row_count(map) * row_bytes(map));
    }
}

void simulator_tensor_store(const void *map, unsigned address, int dimensions, const int *coordinates) {
    if (coordinates[0] < 0)
        fault(CALL_SITE, "only a load may start before its tensor");
    start(map, address, dimensions, coordinates, CALL_SITE)->lane = machine.lane;
}

/* Performs the oldest `count` transfers with this barrier and lane. */
static void finish(const char *barrier, const lane_t *lane, int count) {
    int kept = 0;
    for (int i = 0; i < transfer_count; i++) {
        if (transfers[i].barrier == barrier && transfers[i].lane == lane && count-- > 0)
            (transfers[i].map ? perform : perform_run)(&transfers[i]);
        else if (kept++ != i)
            transfers[kept - 1] = transfers[i];
    }
    transfer_count = kept;
}

void land_tensor_loads(const char *barrier) {
    finish(barrier, NULL, transfer_count);
}

void simulator_tensor_store_wait(int pending) {
    int count = 0;
    for (int i = 0; i < transfer_count; i++)
        count += transfers[i].lane == machine.lane;
    finish(NULL, machine.lane, count - pending);
}

void require_no_tensor_copies(void) {
    if (transfer_count > 0)
        fault(transfers[0].site, "the block ended without waiting for this tensor copy");
}

typedef struct {
    unsigned address;
    const unsigned *registers;
    bool transposed;
} matrix_store_t;

static void store_matrices(wave_t *wave) {
    wave_require_all_lanes(wave);
    for (int index = 0; index < wave->size; index++) {
        const lane_t *lane = &wave->lanes[index];
        const matrix_store_t *own = lane->operands;
        uint16_t *line = (uint16_t *)shared_bytes_at(own->address, PIECE, lane->site);
        check_alignment(line, PIECE, lane->site);
        check_shared(lane, line, PIECE, true, lane->site);
        for (int i = 0; i < 8; i++) {
            const int row = own->transposed ? i : index % 8, column = own->transposed ? index % 8 : i;
            const matrix_store_t *holder = wave->lanes[4 * row + column / 2].operands;
            line[i] = (uint16_t)(holder->registers[index / 8] >> 16 * (column % 2));
        }
    }
}

void simulator_store_matrices(unsigned address, const unsigned *registers, int transposed) {
    wave_meet(store_matrices, &(matrix_store_t){address, registers, transposed}, CALL_SITE);
}
