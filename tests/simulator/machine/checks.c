/* Every access of a kernel's comes here first. Unlike AddressSanitizer, these checks know where device memory
 * ends and which thread is which. */
#include <spawn.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/simulator/machine/state.h"

static void print_source_lines(const void *site) {
    const kernel_t *kernel = machine.dispatch->kernel;
    char image[64], offset[32];
    snprintf(image, sizeof image, "/proc/%d/fd/%d", getpid(), kernel->image_fd);
    snprintf(offset, sizeof offset, "%#zx", (uintptr_t)site - 1 - kernel->image.start);
    char *arguments[] = {"addr2line", "-Cfip", "-e", image, offset, NULL};
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, STDERR_FILENO, STDOUT_FILENO);
    pid_t child;
    if (posix_spawnp(&child, arguments[0], &actions, NULL, arguments, environ) == 0)
        waitpid(child, NULL, 0);
    posix_spawn_file_actions_destroy(&actions);
}

void fault(const void *site, const char *format, ...) {
    char text[256];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    const int *block = machine.block->id;
    dprintf(STDERR_FILENO, "simulator: %s, block (%d, %d, %d), thread %d: %s\n",
            machine.dispatch->kernel->name, block[0], block[1], block[2], machine.lane->thread, text);
    print_source_lines(site);
    abort();
}

static const char *verb(bool writes) {
    return writes ? "writes" : "reads";
}

static int thread_of(uint64_t stamp) {
    return (int)(stamp % MAX_BLOCK_THREADS);
}

static bool since(uint64_t stamp, uint64_t time) {
    return stamp / MAX_BLOCK_THREADS >= time;
}

static bool in_running_wave(uint64_t stamp) {
    return (unsigned)(thread_of(stamp) - machine.wave->lanes->thread) < (unsigned)machine.wave->size;
}

static bool is_unordered(uint64_t stamp, int thread) {
    return since(stamp, machine.block->met_at) && thread_of(stamp) != thread &&
           (!in_running_wave(stamp) || since(stamp, machine.wave->met_at));
}

/* Two writes do not count as a race, since threads often write one value to one place. */
void check_shared(const lane_t *lane, const void *address, size_t size, bool writes, const void *site) {
    const range_t shared = {(uintptr_t)machine.block->shared, machine.dispatch->shared_bytes};
    const ptrdiff_t offset = (const char *)address - machine.block->shared;
    if (!range_holds(shared, (uintptr_t)address, size))
        fault(site, "out of bounds: %s %zu bytes at %td of %zu in shared memory", verb(writes), size, offset,
              shared.size);

    const uint64_t now = machine.clock * MAX_BLOCK_THREADS + (uint64_t)lane->thread;
    history_t before = {UINT64_MAX, UINT64_MAX}, after = before;
    for (history_t *byte = machine.block->history + offset, *end = byte + size; byte < end; byte++) {
        if (byte->written != before.written || byte->read != before.read) {
            before = after = *byte;
            if (before.written == IN_FLIGHT)
                fault(site,
                      "missing wait: thread %d %s byte %td of shared memory, where a load is yet to land",
                      lane->thread, verb(writes), byte - machine.block->history);
            const uint64_t other = writes ? before.read : before.written;
            if (is_unordered(other, lane->thread))
                fault(site, "missing barrier: thread %d %s byte %td of shared memory, which thread %d %s",
                      lane->thread, verb(writes), byte - machine.block->history, thread_of(other),
                      verb(!writes));
            if (writes)
                after.written = now;
            else if (!since(before.read, machine.block->met_at) || in_running_wave(before.read))
                after.read = now; /* another wave's read stays, as it conflicts with more than this one */
        }
        *byte = after;
    }
}

static size_t distance(range_t range, uintptr_t address) {
    const uintptr_t end = range.start + range.size;
    return address < range.start ? range.start - address : address > end ? address - end : 0;
}

void check_global(const void *pointer, size_t size, bool writes, const void *site) {
    const uintptr_t address = (uintptr_t)pointer;
    static int last;
    if (last < machine.memory_count && range_holds(machine.memory[last], address, size))
        return;
    range_t nearest = {(uintptr_t)machine.block->shared, machine.dispatch->shared_bytes};
    for (last = 0; last < machine.memory_count; last++) {
        if (range_holds(machine.memory[last], address, size))
            return;
        if (distance(machine.memory[last], address) < distance(nearest, address))
            nearest = machine.memory[last];
    }
    fault(site, "out of bounds: %s %zu bytes at %td of %zu in %s", verb(writes), size,
          (ptrdiff_t)(address - nearest.start), nearest.size,
          nearest.start == (uintptr_t)machine.block->shared ? "shared memory" : "the nearest allocation");
}

void check_alignment(const void *address, size_t alignment, const void *site) {
    if ((uintptr_t)address & (alignment - 1))
        fault(site, "misaligned address: %p is no multiple of %zu", address, alignment);
}

static void check_beyond_stack(const void *pointer, size_t size, bool writes, const void *site) {
    const dispatch_t *dispatch = machine.dispatch;
    const uintptr_t address = (uintptr_t)pointer;
    const range_t params = {(uintptr_t)dispatch->params, dispatch->kernel->entry->params_size};
    if (address - (uintptr_t)machine.block->shared < MAX_SHARED_BYTES)
        check_shared(machine.lane, pointer, size, writes, site);
    else if (writes ||
             !(range_holds(params, address, size) || range_holds(dispatch->kernel->image, address, size)))
        check_global(pointer, size, writes, site);
}

static inline void check(const void *address, size_t size, size_t alignment, bool writes, const void *site) {
    if ((uintptr_t)address - machine.lane->stack.start < machine.lane->stack.size || size == 0)
        return;
    check_alignment(address, alignment, site);
    check_beyond_stack(address, size, writes, site);
}

void simulator_check_read(const void *address, size_t size, size_t alignment) {
    check(address, size, alignment, false, CALL_SITE);
}

void simulator_check_write(const void *address, size_t size, size_t alignment) {
    check(address, size, alignment, true, CALL_SITE);
}

/* In place of UndefinedBehaviorSanitizer's runtime, which could not say which thread it was. */
void __ubsan_handle_out_of_bounds_minimal_abort(void) {
    fault(CALL_SITE, "out of bounds: an array's index");
}
