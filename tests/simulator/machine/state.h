/* What the parts of the machine share while a launch runs. */
#ifndef CKD_TESTS_SIMULATOR_MACHINE_STATE_H
#define CKD_TESTS_SIMULATOR_MACHINE_STATE_H

#include "tests/simulator/machine/machine.h"

enum { MAX_WAVE_SIZE = 64, MAX_PENDING_COPIES = 256, MAX_PENDING_PRODUCTS = 80, NAMED_BARRIERS = 16 };

typedef enum { LANE_READY, LANE_AT_WAVE, LANE_AT_BARRIER, LANE_ASLEEP, LANE_ENDED } lane_state_t;

typedef struct {
    void *to;
    int bytes, group;
    char data[16];
} copy_t;

typedef struct {
    const char *instruction;
    char *sums; /* the first lane's */
    uint64_t a, b;
    int adds, group;
    bool has_registers; /* in place of `a` */
    uint32_t registers[32][4];
} product_t;

typedef struct wave wave_t;
typedef void (*wave_operation_t)(wave_t *wave);

typedef struct {
    void *stack_pointer;
    range_t stack;
    lane_state_t state;
    int thread;
    const void *site; /* in the kernel, of the last call that waited */

    wave_operation_t operation;
    void *operands;

    copy_t *copies;
    int copy_count, copy_groups;
    int cluster_rounds;
} lane_t;

struct wave {
    lane_t *lanes;
    int size;
    uint64_t met_at; /* on the machine's clock */
    product_t *products;
    int product_count, product_groups;
};

/* The last accesses to a byte of shared memory: the clock's reading times MAX_BLOCK_THREADS, plus the thread.
 */
typedef struct {
    uint64_t written, read;
} history_t;

#define IN_FLIGHT (UINT64_MAX - 1) /* as `written`: a direct load has not been waited for */

typedef struct {
    int id[3];
    wave_t waves[MAX_BLOCK_THREADS / 32];
    int wave_count;
    char *shared;
    history_t *history;
    uint64_t met_at;
    int named_arrivals[NAMED_BARRIERS], cluster_arrivals;
    bool ended;
} block_t;

typedef struct {
    const dispatch_t *dispatch;
    const range_t *memory;
    int memory_count;
    block_t *block;
    wave_t *wave;
    lane_t *lane;
    uint64_t clock; /* advances whenever threads meet */
} machine_t;

extern machine_t machine __attribute__((visibility("hidden")));

#define CALL_SITE __builtin_return_address(0)

/* Waits for the wave's other lanes; `operation` then runs once, and finds each lane's `operands`. */
void wave_meet(wave_operation_t operation, void *operands, const void *site);
void wave_require_all_lanes(const wave_t *wave);

/* Lets all others run; the caller then looks again at what it waits for. */
void lane_sleep(const void *site);
/* Of the running block's cluster; NULL past the last. */
block_t *cluster_member(int rank);
void require_no_tensor_copies(void);

float matrix_element(simulator_type_t type, const void *registers, int index);

void check_alignment(const void *address, size_t alignment, const void *site);
void check_shared(const lane_t *lane, const void *address, size_t size, bool writes, const void *site);
void check_global(const void *address, size_t size, bool writes, const void *site);

_Noreturn void fault(const void *site, const char *format, ...) __attribute__((format(printf, 2, 3)));

#endif
