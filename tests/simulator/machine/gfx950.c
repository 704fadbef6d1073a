/* gfx950's ways into and out of shared memory, by the CDNA 4 manual's "Memory Buffer Load to LDS" and by
 * AMD's emulator rocjitsu. */
#include <string.h>

#include "tests/simulator/machine/state.h"

enum { LANE_BYTES = 16, GROUP_LANES = 16, HALFWORDS = 4 };

static history_t *history_at(const void *shared) {
    return machine.block->history + ((const char *)shared - machine.block->shared);
}

/* The address is in a scalar register, M0. */
static void require_one_address(wave_t *wave) {
    wave_require_all_lanes(wave);
    for (const lane_t *lane = wave->lanes; lane < wave->lanes + wave->size; lane++)
        if (lane->operands != wave->lanes->operands)
            fault(lane->site, "the lanes of a direct load differ in its address in shared memory");
}

/* A lane that is out of range writes zeros. The bytes may land at any time until they are waited for, so
 * nothing may touch their place. */
void simulator_load_direct(void *shared, const void *global) {
    wave_meet(require_one_address, shared, CALL_SITE);
    lane_t *lane = machine.lane;
    if (lane->copy_count == MAX_PENDING_COPIES)
        fault(CALL_SITE, "has more direct loads in flight than the simulator can hold");
    copy_t *copy = &lane->copies[lane->copy_count++];
    *copy = (copy_t){.to = (char *)shared + (lane - machine.wave->lanes) * LANE_BYTES};
    if (global) {
        check_alignment(global, LANE_BYTES, CALL_SITE);
        check_global(global, LANE_BYTES, false, CALL_SITE);
        memcpy(copy->data, global, LANE_BYTES);
    }
    check_alignment(copy->to, LANE_BYTES, CALL_SITE);
    check_shared(lane, copy->to, LANE_BYTES, true, CALL_SITE);
    for (int byte = 0; byte < LANE_BYTES; byte++)
        history_at(copy->to)[byte].written = IN_FLIGHT;
}

/* Loads complete in the order of their issue. */
void simulator_wait_for_loads(int pending) {
    lane_t *lane = machine.lane;
    const int done = lane->copy_count > pending ? lane->copy_count - pending : 0;
    for (const copy_t *copy = lane->copies; copy < lane->copies + done; copy++) {
        memset(history_at(copy->to), 0, LANE_BYTES * sizeof(history_t));
        check_shared(lane, copy->to, LANE_BYTES, true, CALL_SITE);
        memcpy(copy->to, copy->data, LANE_BYTES);
    }
    lane->copy_count -= done;
    memmove(lane->copies, lane->copies + done, (size_t)lane->copy_count * sizeof *lane->copies);
}

typedef struct {
    const uint16_t *address;
    uint16_t result[HALFWORDS];
} transposed_read_t;

/* Within a group, halfword n of lane l is halfword l % 4 of what lane 4n + l / 4 reads. */
static void read_transposed(wave_t *wave) {
    wave_require_all_lanes(wave);
    for (const lane_t *lane = wave->lanes; lane < wave->lanes + wave->size; lane++) {
        const transposed_read_t *read = lane->operands;
        check_alignment(read->address, sizeof read->result, lane->site);
        check_shared(lane, read->address, sizeof read->result, false, lane->site);
    }
    for (const lane_t *group = wave->lanes; group < wave->lanes + wave->size; group += GROUP_LANES)
        for (int l = 0; l < GROUP_LANES; l++)
            for (int n = 0; n < HALFWORDS; n++)
                ((transposed_read_t *)group[l].operands)->result[n] =
                    ((const transposed_read_t *)group[4 * n + l / 4].operands)->address[l % 4];
}

unsigned long simulator_read_transposed(const void *address) {
    transposed_read_t read = {address, {0}};
    wave_meet(read_transposed, &read, CALL_SITE);
    unsigned long bits;
    memcpy(&bits, read.result, sizeof bits);
    return bits;
}
