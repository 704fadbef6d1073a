/* Fibers and barriers. A wave runs as far as it can before the next one starts, which is the least forgiving
 * order that a GPU may take. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "tests/simulator/machine/state.h"

/* The odd size spreads the tops of the stacks over the cache's sets. */
enum { STACK_BYTES = 128 * 1024 + 576, SAVED_REGISTERS = 6, SHARED_ALIGNMENT = 1024 };

machine_t machine;

static void *scheduler_stack_pointer;

/* swapcontext makes a system call, and is ten times slower. */
void switch_fiber(void **from, void *to) __attribute__((visibility("hidden")));
__asm__(".pushsection .text\n"
        "switch_fiber:\n"
        "  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15\n"
        "  mov %rsp, (%rdi)\n"
        "  mov %rsi, %rsp\n"
        "  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp\n"
        "  ret\n"
        ".popsection\n");

static void enter(lane_t *lane, void **from) {
    machine.lane = lane;
    switch_fiber(from, lane->stack_pointer);
}

static void yield(lane_state_t state, const void *site) {
    lane_t *lane = machine.lane, *end = machine.wave->lanes + machine.wave->size;
    if ((uintptr_t)__builtin_frame_address(0) < lane->stack.start)
        fault(site, "needs more stack than the simulator gives a thread");
    lane->state = state;
    lane->site = site;
    for (lane_t *next = lane + 1; next < end; next++)
        if (next->state == LANE_READY) {
            enter(next, &lane->stack_pointer);
            return;
        }
    switch_fiber(&lane->stack_pointer, scheduler_stack_pointer);
}

static void run_thread(void) {
    machine.dispatch->kernel->entry->run(machine.dispatch->params);
    yield(LANE_ENDED, NULL);
}

void wave_meet(wave_operation_t operation, void *operands, const void *site) {
    machine.lane->operation = operation;
    machine.lane->operands = operands;
    yield(LANE_AT_WAVE, site);
}

void wave_require_all_lanes(const wave_t *wave) {
    int present = 0;
    for (int index = 0; index < wave->size; index++)
        present += wave->lanes[index].state == LANE_AT_WAVE;
    if (present != machine.dispatch->kernel->entry->wave_size)
        fault(machine.lane->site, "only %d lanes of the wave reached a matrix instruction", present);
}

int simulator_thread(void) {
    return machine.lane->thread;
}

int simulator_block(int axis) {
    return machine.block->id[axis];
}

int simulator_grid_size(int axis) {
    return (int)machine.dispatch->grid[axis];
}

void *simulator_shared_memory(void) {
    return machine.block->shared;
}

void simulator_block_barrier(void) {
    yield(LANE_AT_BARRIER, CALL_SITE);
}

void simulator_wave_barrier(void) {
    wave_meet(NULL, NULL, CALL_SITE);
}

void lane_sleep(const void *site) {
    yield(LANE_ASLEEP, site);
}

void simulator_sleep(void) {
    if (!machine.dispatch->cooperative)
        fault(CALL_SITE, "waits for another block in a launch that is not cooperative");
    yield(LANE_ASLEEP, CALL_SITE);
}

typedef struct {
    int value, from_lane, result;
} shuffle_t;

static void shuffle(wave_t *wave) {
    for (int index = 0; index < wave->size; index++) {
        if (wave->lanes[index].state != LANE_AT_WAVE)
            continue;
        shuffle_t *own = wave->lanes[index].operands;
        bool present = own->from_lane < wave->size && wave->lanes[own->from_lane].state == LANE_AT_WAVE;
        own->result = present ? ((shuffle_t *)wave->lanes[own->from_lane].operands)->value : -1;
    }
}

int simulator_shuffle(int value, int from_lane) {
    shuffle_t operands = {value, from_lane, 0};
    wave_meet(shuffle, &operands, CALL_SITE);
    return operands.result;
}

static lane_t *first_lane(const wave_t *wave, lane_state_t state) {
    for (int index = 0; index < wave->size; index++)
        if (wave->lanes[index].state == state)
            return &wave->lanes[index];
    return NULL;
}

static void wake(wave_t *wave, lane_state_t state) {
    for (int index = 0; index < wave->size; index++)
        if (wave->lanes[index].state == state)
            wave->lanes[index].state = LANE_READY;
}

/* Until each lane has ended, is at the block's barrier, or waits for another block. */
static void run_wave(wave_t *wave) {
    machine.wave = wave;
    wake(wave, LANE_ASLEEP);
    for (lane_t *lane; (lane = first_lane(wave, LANE_READY));) {
        enter(lane, &scheduler_stack_pointer);
        lane = first_lane(wave, LANE_AT_WAVE);
        if (!lane || first_lane(wave, LANE_ASLEEP))
            return;
        machine.lane = lane;
        for (const lane_t *other = wave->lanes; other < wave->lanes + wave->size; other++)
            if (other->state != LANE_ENDED &&
                (other->state != LANE_AT_WAVE || other->operation != lane->operation))
                fault(lane->site, "the wave has diverged: thread %d waits somewhere else", other->thread);
        wave->met_at = ++machine.clock;
        if (lane->operation)
            lane->operation(wave);
        wave->met_at = ++machine.clock;
        wake(wave, LANE_AT_WAVE);
    }
}

/* Until it has ended, or waits for another block. */
static void run_block(block_t *block) {
    machine.block = block;
    while (!block->ended) {
        bool asleep = false, at_barrier = false;
        for (wave_t *wave = block->waves; wave < block->waves + block->wave_count; wave++) {
            run_wave(wave);
            asleep = asleep || first_lane(wave, LANE_ASLEEP);
            at_barrier = at_barrier || first_lane(wave, LANE_AT_BARRIER);
        }
        if (asleep)
            return;
        block->ended = !at_barrier;
        block->met_at = ++machine.clock;
        for (int index = 0; index < block->wave_count; index++)
            wake(&block->waves[index], LANE_AT_BARRIER);
    }
}

/* Zeroed, and backed only where it is touched. */
static void *reserve(size_t bytes) {
    void *pages =
        mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (pages == MAP_FAILED) {
        perror("simulator: no memory for a block");
        abort();
    }
    return pages;
}

/* Room for one resident block. Seats are kept from launch to launch, because page faults would cost more than
 * most kernels do. */
typedef struct seat {
    struct seat *next;
    block_t block;
    lane_t lanes[MAX_BLOCK_THREADS];
    history_t history[MAX_SHARED_BYTES];
    _Alignas(SHARED_ALIGNMENT) char shared[MAX_SHARED_BYTES];
    copy_t copies[MAX_BLOCK_THREADS][MAX_PENDING_COPIES];
    product_t products[MAX_BLOCK_THREADS / 32][MAX_PENDING_PRODUCTS];
    _Alignas(16) char stacks[MAX_BLOCK_THREADS][STACK_BYTES];
} seat_t;

static seat_t *seats;

static int cluster_size(void) {
    return machine.dispatch->cluster ? (int)machine.dispatch->cluster : 1;
}

/* The seats in use come first, so a block of an earlier launch is never found. */
block_t *cluster_member(int rank) {
    const int *own = machine.block->id, id[3] = {own[0] - own[0] % cluster_size() + rank, own[1], own[2]};
    for (seat_t *seat = seats; seat && rank < cluster_size(); seat = seat->next)
        if (memcmp(seat->block.id, id, sizeof id) == 0)
            return &seat->block;
    return NULL;
}

static _Noreturn void report_deadlock(void) {
    for (seat_t *seat = seats;; seat = seat->next) {
        machine.block = &seat->block;
        for (int index = 0; index < seat->block.wave_count; index++)
            if ((machine.lane = first_lane(&seat->block.waves[index], LANE_ASLEEP)))
                fault(machine.lane->site, "deadlock: every thread waits");
    }
}

static void start_block(seat_t *seat, uint64_t index) {
    const dispatch_t *dispatch = machine.dispatch;
    const int threads = (int)dispatch->threads, wave_size = dispatch->kernel->entry->wave_size;
    block_t *block = &seat->block;
    *block = (block_t){.shared = seat->shared, .history = seat->history, .met_at = ++machine.clock};
    for (int axis = 0; axis < 3; axis++) {
        block->id[axis] = (int)(index % dispatch->grid[axis]);
        index /= dispatch->grid[axis];
    }
    memset(seat->shared, POISON, dispatch->shared_bytes);
    for (int first = 0; first < threads; first += wave_size)
        block->waves[block->wave_count++] =
            (wave_t){.lanes = &seat->lanes[first],
                     .products = seat->products[first / 32],
                     .size = threads - first < wave_size ? threads - first : wave_size};
    for (int thread = 0; thread < threads; thread++) {
        /* As if switch_fiber had been called from just before run_thread's first instruction. */
        uintptr_t *top = (uintptr_t *)(seat->stacks[thread] + STACK_BYTES);
        top[-2] = (uintptr_t)run_thread;
        seat->lanes[thread] = (lane_t){.stack_pointer = top - 2 - SAVED_REGISTERS,
                                       .stack = {(uintptr_t)seat->stacks[thread], STACK_BYTES},
                                       .thread = thread,
                                       .copies = seat->copies[thread]};
    }
}

void machine_run(const dispatch_t *dispatch, const range_t *memory, int memory_count) {
    static bool backwards;
    machine.dispatch = dispatch;
    machine.memory = memory;
    machine.memory_count = memory_count;
    const uint64_t blocks = (uint64_t)dispatch->grid[0] * dispatch->grid[1] * dispatch->grid[2];

    /* A result must not depend on the order of the blocks. */
    backwards = !backwards;
    const uint64_t resident = dispatch->cooperative ? blocks : (uint64_t)cluster_size();
    for (uint64_t first = 0; first < blocks; first += resident) {
        seat_t **link = &seats;
        for (uint64_t index = first; index < first + resident; index++, link = &(*link)->next) {
            if (!*link)
                *link = reserve(sizeof **link);
            start_block(*link, backwards ? blocks - 1 - index : index);
        }
        int idle_rounds = 0;
        for (bool waiting = true; waiting;) {
            const uint64_t before = machine.clock;
            waiting = false;
            for (seat_t *seat = seats; seat != *link; seat = seat->next) {
                run_block(&seat->block);
                waiting = waiting || !seat->block.ended;
            }
            idle_rounds = machine.clock == before ? idle_rounds + 1 : 0;
            if (waiting && idle_rounds > 1 && !dispatch->cooperative)
                report_deadlock();
        }
        require_no_tensor_copies();
    }
}
