#include <limits.h>

#include "base/arithmetic.h"
#include "graph/passes.h"

/* Only the latest few padded tensors are considered, since each that is taken again stays in the arena. */
enum { MOST_FILLS = 2 * MAX_RANK, REMEMBERED = 3 };

typedef struct {
    storage_t *storage;
    step_t *fills[MOST_FILLS];
    int fill_count;
    int first_turn, last_turn; /* of the other steps that touch it */
} padded_t;

static bool is_fill(const step_t *step) {
    const storage_t *storage = step->y.storage;
    return step->op == OP_ELEMENTWISE && step->epilogue.operand_count == 0 && !ref_is_whole(&step->y) &&
           storage->argument == INTERNAL && !storage->constant;
}

static bool survey(flow_t *flow, storage_t *storage, padded_t *padded) {
    *padded = (padded_t){.storage = storage, .first_turn = INT_MAX};
    LIST_EACH(at, &flow->steps) {
        step_t *step = STEP(at);
        if (step->y.storage == storage && is_fill(step)) {
            if (padded->fill_count == MOST_FILLS)
                return false;
            padded->fills[padded->fill_count++] = step;
            continue;
        }
        ref_t *refs[2 * MOST_STEP_REFS];
        for (int i = step_refs(step, refs) - 1; i >= 0; i--) {
            if (refs[i]->storage != storage)
                continue;
            padded->first_turn = (int)smaller_of(padded->first_turn, step->turn);
            padded->last_turn = step->turn;
        }
    }
    return true;
}

/* Whether both have the same values in the same places. */
static bool have_same_borders(const padded_t *a, const padded_t *b) {
    bool same = a->storage->type == b->storage->type && a->storage->elements == b->storage->elements &&
                a->fill_count == b->fill_count;
    for (int i = 0; same && i < a->fill_count; i++) {
        ref_t moved = b->fills[i]->y;
        moved.storage = a->storage;
        same = ref_equal(&a->fills[i]->y, &moved) &&
               formula_equal(&a->fills[i]->epilogue, &b->fills[i]->epilogue);
    }
    return same;
}

static void move_into(flow_t *flow, padded_t *earlier, const padded_t *later) {
    for (int i = 0; i < later->fill_count; i++)
        flow_remove(flow, later->fills[i]);
    LIST_EACH(at, &flow->steps) {
        ref_t *refs[2 * MOST_STEP_REFS];
        step_count_reads(STEP(at), -1);
        for (int i = step_refs(STEP(at), refs) - 1; i >= 0; i--)
            if (refs[i]->storage == later->storage)
                refs[i]->storage = earlier->storage;
        step_count_reads(STEP(at), 1);
    }
    earlier->last_turn = later->last_turn;
}

void reuse_borders(flow_t *flow) {
    padded_t recent[REMEMBERED] = {0}, padded;
    int count = 0;
    for (link_t *at = flow->steps.next; at != &flow->steps; at = at->next) {
        if (!is_fill(STEP(at)) || !survey(flow, STEP(at)->y.storage, &padded) || padded.fills[0] != STEP(at))
            continue;
        padded_t *earlier = recent, *end = recent + smaller_of(count, REMEMBERED);
        while (earlier < end &&
               !(earlier->last_turn < padded.first_turn && have_same_borders(earlier, &padded)))
            earlier++;
        if (earlier == end) {
            recent[count++ % REMEMBERED] = padded;
        } else {
            at = at->previous;
            move_into(flow, earlier, &padded);
        }
    }
}
