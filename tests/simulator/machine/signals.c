/* Hopper's barriers: mbarriers, named barriers, and those of a cluster. */
#include <string.h>

#include "tests/simulator/machine/hopper.h"

enum { RANK_SHIFT = 24 };

typedef struct {
    int32_t bytes; /* expected and not yet there; negative if they came first */
    uint16_t pending;
    uint16_t arrivals : 15, parity : 1;
} mbarrier_t;

unsigned simulator_map_to_rank(unsigned address, int rank) {
    return address | (unsigned)(rank + 1) << RANK_SHIFT;
}

char *shared_bytes_at(unsigned address, size_t size, const void *site) {
    const unsigned offset = address % (1u << RANK_SHIFT), mapped = address >> RANK_SHIFT;
    const block_t *block = mapped ? cluster_member((int)mapped - 1) : machine.block;
    if (!block || block->ended)
        fault(site, "names the shared memory of block %u of the cluster, which is not running", mapped - 1);
    if (offset + size > machine.dispatch->shared_bytes)
        fault(site, "out of bounds: %zu bytes at %u of %u in shared memory", size, offset,
              machine.dispatch->shared_bytes);
    return block->shared + offset;
}

static mbarrier_t *mbarrier_at(unsigned address, const void *site) {
    mbarrier_t *barrier = (mbarrier_t *)shared_bytes_at(address, sizeof *barrier, site);
    check_alignment(barrier, sizeof *barrier, site);
    if (barrier->pending > barrier->arrivals)
        fault(site, "uses an mbarrier that was never initialised");
    return barrier;
}

void simulator_mbarrier_init(unsigned barrier, int arrivals) {
    *(mbarrier_t *)shared_bytes_at(barrier, sizeof(mbarrier_t), CALL_SITE) =
        (mbarrier_t){.pending = arrivals, .arrivals = arrivals};
}

void mbarrier_complete_bytes(char *address, int bytes) {
    mbarrier_t *barrier = (mbarrier_t *)address;
    machine.clock++;
    barrier->bytes -= bytes;
    if (barrier->bytes == 0 && barrier->pending == 0) {
        barrier->pending = barrier->arrivals;
        barrier->parity ^= 1;
    }
}

void simulator_mbarrier_arrive(unsigned address, int expected_bytes) {
    mbarrier_t *barrier = mbarrier_at(address, CALL_SITE);
    if (barrier->pending-- == 0)
        fault(CALL_SITE, "arrives at an mbarrier that waits only for bytes");
    mbarrier_complete_bytes((char *)barrier, -expected_bytes);
}

void simulator_mbarrier_wait(unsigned address, int parity) {
    const mbarrier_t *barrier = mbarrier_at(address, CALL_SITE);
    while (barrier->parity == parity) {
        land_tensor_loads((const char *)barrier);
        if (barrier->parity == parity)
            lane_sleep(CALL_SITE);
    }
}

void simulator_store_async(unsigned address, unsigned barrier, const void *value, int bytes) {
    char *to = shared_bytes_at(address, (size_t)bytes, CALL_SITE);
    check_alignment(to, (size_t)bytes, CALL_SITE);
    memcpy(to, value, (size_t)bytes);
    mbarrier_complete_bytes((char *)mbarrier_at(barrier, CALL_SITE), bytes);
}

/* For the search for races, this counts as a barrier of the whole block. */
void simulator_named_barrier(int name, int threads, int waits) {
    block_t *block = machine.block;
    const int round = block->named_arrivals[name]++ / threads;
    if (block->named_arrivals[name] % threads == 0)
        block->met_at = ++machine.clock;
    while (waits && block->named_arrivals[name] / threads == round)
        lane_sleep(CALL_SITE);
}

void simulator_cluster_arrive(void) {
    machine.clock++;
    machine.block->cluster_arrivals++;
    machine.lane->cluster_rounds++;
}

void simulator_cluster_wait(void) {
    const int wanted = machine.lane->cluster_rounds * (int)machine.dispatch->threads;
    for (int rank = 0; cluster_member(rank); rank++)
        while (cluster_member(rank)->cluster_arrivals < wanted)
            lane_sleep(CALL_SITE);
}
