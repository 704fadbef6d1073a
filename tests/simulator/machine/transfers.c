/* NVIDIA's ways into and out of shared memory: cp.async and ldmatrix. */
#include <string.h>

#include "tests/simulator/machine/state.h"

/* The copy lands as late as it may. Until then its destination is poison, and counts as being written. */
void simulator_copy_async(void *shared, const void *global, int bytes) {
    lane_t *lane = machine.lane;
    if (lane->copy_count == MAX_PENDING_COPIES)
        fault(CALL_SITE, "has more asynchronous copies in flight than the simulator can hold");
    copy_t *copy = &lane->copies[lane->copy_count++];
    *copy = (copy_t){.to = shared, .bytes = bytes, .group = lane->copy_groups};
    if (global) {
        check_alignment(global, bytes, CALL_SITE);
        check_global(global, (size_t)bytes, false, CALL_SITE);
        memcpy(copy->data, global, (size_t)bytes);
    }
    check_alignment(shared, bytes, CALL_SITE);
    check_shared(lane, shared, (size_t)bytes, true, CALL_SITE);
    memset(shared, POISON, (size_t)bytes);
}

void simulator_copy_commit(void) {
    machine.lane->copy_groups++;
}

void simulator_copy_wait(int pending_groups) {
    lane_t *lane = machine.lane;
    int done = 0;
    for (; done < lane->copy_count && lane->copies[done].group < lane->copy_groups - pending_groups; done++) {
        const copy_t *copy = &lane->copies[done];
        check_shared(lane, copy->to, (size_t)copy->bytes, true, CALL_SITE);
        memcpy(copy->to, copy->data, (size_t)copy->bytes);
    }
    lane->copy_count -= done;
    memmove(lane->copies, lane->copies + done, (size_t)lane->copy_count * sizeof *lane->copies);
}

typedef struct {
    unsigned *registers;
    int count;
    const void *row;
    bool transposed;
} matrix_load_t;

static void load_matrices(wave_t *wave) {
    wave_require_all_lanes(wave);
    const matrix_load_t *first = wave->lanes[0].operands;
    for (int matrix = 0; matrix < first->count; matrix++) {
        uint16_t cells[8][8];
        for (int row = 0; row < 8; row++) {
            const lane_t *lane = &wave->lanes[8 * matrix + row];
            const void *address = ((const matrix_load_t *)lane->operands)->row;
            check_alignment(address, sizeof cells[row], lane->site);
            check_shared(lane, address, sizeof cells[row], false, lane->site);
            memcpy(cells[row], address, sizeof cells[row]);
        }
        for (int lane = 0; lane < wave->size; lane++) {
            const int row = lane / 4, column = 2 * (lane % 4);
            ((const matrix_load_t *)wave->lanes[lane].operands)->registers[matrix] =
                first->transposed ? cells[column][row] | (unsigned)cells[column + 1][row] << 16
                                  : cells[row][column] | (unsigned)cells[row][column + 1] << 16;
        }
    }
}

void simulator_load_matrices(unsigned *registers, int count, const void *row, int transposed) {
    matrix_load_t operands = {registers, count, row, transposed};
    wave_meet(load_matrices, &operands, CALL_SITE);
}
