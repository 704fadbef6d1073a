/* wgmma, with operands in registers or swizzled shared memory. A warp's products are done when it waits for
 * them. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/simulator/machine/hopper.h"

enum { WARP_ROWS = 16, MAX_COLUMNS = 256, MAX_DEPTH = 32, DEPTH_BYTES = 32 };

typedef struct {
    simulator_type_t type;
    bool transposed;
} operand_t;

typedef struct {
    const char *text;
    int columns, depth;
    operand_t a, b;
} instruction_t;

static const char *read_type(const char *text, operand_t *operand) {
    static const char *const names[] = {
        [SIMULATOR_F32] = "?", [SIMULATOR_TF32] = "tf32", [SIMULATOR_F16] = "f16",  [SIMULATOR_BF16] = "bf16",
        [SIMULATOR_I8] = "s8", [SIMULATOR_E4M3] = "e4m3", [SIMULATOR_E5M2] = "e5m2"};
    for (operand->type = 0; operand->type <= SIMULATOR_E5M2; operand->type++)
        if (strncmp(text, names[operand->type], strlen(names[operand->type])) == 0)
            return text + strlen(names[operand->type]) + 1;
    fault(machine.lane->site, "wgmma has no such type: %.8s", text);
}

static instruction_t parse(const char *text) {
    instruction_t instruction = {.text = text};
    char *rest = strstr(text, ".m64n") + strlen(".m64n");
    instruction.columns = (int)strtol(rest, &rest, 10);
    instruction.depth = (int)strtol(rest + 1, &rest, 10);
    read_type(read_type(rest + strlen(".f32."), &instruction.a), &instruction.b);
    if (instruction.depth == DEPTH_BYTES / 2) {
        const char *end = strrchr(text, ';');
        instruction.a.transposed = end[-4] == '1';
        instruction.b.transposed = end[-1] == '1';
    }
    return instruction;
}

/* Reads `count` of A's rows or B's columns from `first` on, as values[depth][line]. */
static void read_operand(operand_t operand, uint64_t descriptor, int depth, int first, int count,
                         float values[][MAX_COLUMNS]) {
    const unsigned start = (descriptor & 0x3FFF) * 16, leading = (descriptor >> 16 & 0x3FFF) * 16,
                   stride = (descriptor >> 32 & 0x3FFF) * 16;
    const unsigned row_bytes = 256u >> (descriptor >> 62), size = DEPTH_BYTES / (unsigned)depth,
                   per_piece = 16 / size;
    if (row_bytes == 256)
        fault(machine.lane->site, "the simulator has no wgmma without a swizzle");
    const unsigned lines_at_once = operand.transposed ? per_piece : 1,
                   depths_at_once = per_piece / lines_at_once;
    for (unsigned line = (unsigned)first; line < (unsigned)(first + count); line += lines_at_once) {
        for (unsigned k = 0; k < (unsigned)depth; k += depths_at_once) {
            const unsigned offset = operand.transposed
                                        ? line * size / row_bytes * leading + line * size % row_bytes +
                                              k / 8 * stride + k % 8 * row_bytes
                                        : line / 8 * stride + line % 8 * row_bytes + k * size;
            const char *piece = shared_bytes_at(swizzle(start + offset, row_bytes), 16, machine.lane->site);
            for (unsigned i = 0; i < per_piece; i++)
                values[operand.transposed ? k : k + i][line - first + (operand.transposed ? i : 0)] =
                    matrix_element(operand.type, piece, (int)i);
        }
    }
}

static void read_registers(simulator_type_t type, const product_t *product, float values[][MAX_COLUMNS]) {
    for (int k = 0; k < DEPTH_BYTES / 2; k++)
        for (int row = 0; row < WARP_ROWS; row++)
            values[k][row] = matrix_element(
                type, &product->registers[row % 8 * 4 + k % 8 / 2][k / 8 * 2 + row / 8], k % 2);
}

static void multiply(const wave_t *wave, const product_t *product) {
    static float a[MAX_DEPTH][MAX_COLUMNS], b[MAX_DEPTH][MAX_COLUMNS];
    const instruction_t instruction = parse(product->instruction);
    if (product->has_registers)
        read_registers(instruction.a.type, product, a);
    else
        read_operand(instruction.a, product->a, instruction.depth, wave->lanes->thread / 32 % 4 * WARP_ROWS,
                     WARP_ROWS, a);
    read_operand(instruction.b, product->b, instruction.depth, 0, instruction.columns, b);
    for (int row = 0; row < WARP_ROWS; row++) {
        float sums[MAX_COLUMNS] = {0};
        for (int k = 0; k < instruction.depth; k++)
            for (int column = 0; column < instruction.columns; column += 8)
                for (int i = 0; i < 8; i++)
                    sums[column + i] += a[k][row] * b[k][column + i];
        for (int column = 0; column < instruction.columns; column++) {
            const lane_t *holder = &wave->lanes[row % 8 * 4 + column % 8 / 2];
            char *sum = product->sums + (holder->stack.start - wave->lanes->stack.start) +
                        sizeof(float) * (column / 8 * 4 + row / 8 * 2 + column % 2);
            if (instruction.a.type == SIMULATOR_I8)
                *(uint32_t *)sum = (product->adds ? *(uint32_t *)sum : 0) + (uint32_t)(int)sums[column];
            else
                *(float *)sum = (product->adds ? *(float *)sum : 0) + sums[column];
        }
    }
}

/* The first lane speaks for the warp: the others' sums lie at the same place in their stacks. */
static product_t *add_product(wave_t *wave, const product_t *product) {
    if (wave->product_count == MAX_PENDING_PRODUCTS)
        fault(wave->lanes->site, "has more products in flight than the simulator can hold");
    product_t *added = &wave->products[wave->product_count++];
    *added = *product;
    added->group = wave->product_groups;
    return added;
}

void simulator_wgmma(const char *instruction, void *sums, unsigned long long a, unsigned long long b,
                     int adds) {
    if (machine.lane == machine.wave->lanes)
        add_product(machine.wave, &(product_t){instruction, sums, a, b, .adds = adds});
}

static void collect_registers(wave_t *wave) {
    wave_require_all_lanes(wave);
    product_t *added = add_product(wave, wave->lanes->operands);
    for (int lane = 0; lane < wave->size; lane++)
        memcpy(added->registers[lane], ((const product_t *)wave->lanes[lane].operands)->registers[0],
               sizeof added->registers[lane]);
}

void simulator_wgmma_from_registers(const char *instruction, void *sums, const unsigned *a,
                                    unsigned long long b, int adds) {
    product_t own = {instruction, sums, .b = b, .adds = adds, .has_registers = true};
    memcpy(own.registers[0], a, sizeof own.registers[0]);
    wave_meet(collect_registers, &own, CALL_SITE);
}

void simulator_wgmma_commit(void) {
    machine.wave->product_groups += machine.lane == machine.wave->lanes;
}

static void finish_products(wave_t *wave) {
    wave_require_all_lanes(wave);
    const int pending_groups = *(const int *)wave->lanes->operands;
    int done = 0;
    for (; done < wave->product_count && wave->products[done].group < wave->product_groups - pending_groups;
         done++)
        multiply(wave, &wave->products[done]);
    wave->product_count -= done;
    memmove(wave->products, wave->products + done, (size_t)wave->product_count * sizeof *wave->products);
}

void simulator_wgmma_wait(int pending_groups) {
    wave_meet(finish_products, &pending_groups, CALL_SITE);
}
