#include "graph/passes.h"

static bool is_part(const step_t *step) {
    return step->is_part && step_is_copy(step);
}

static bool has_order_of(const ref_t *a, const ref_t *b) {
    ref_t dense = ref_dense(a->rank, a->lengths, ref_order(a));
    dense.storage = b->storage;
    return ref_equal(&dense, b) && !ref_broadcasts(a) &&
           (a->rank == 0 || ref_elements(a) == 1 || a->strides[ref_order(a).axes[a->rank - 1]] == 1);
}

static bool can_use(const step_t *step, const ref_t *ref, const ref_t *moved) {
    if (ref == &step->scale || ref == &step->bias)
        return moved->strides[0] == ref->strides[0];
    return step->op == OP_ELEMENTWISE || !ref_has_aligned_rows(ref) || ref_has_aligned_rows(moved);
}

/* Has all that is in `whole` lie in `target` instead, if every step can reach it there as fast. */
static bool move_storage(flow_t *flow, ref_t whole, ref_t target, step_t *copy) {
    storage_t *storage = whole.storage;
    if (!ref_is_whole(&whole) || storage == target.storage || storage->constant != target.storage->constant ||
        !has_order_of(&target, &whole))
        return false;
    for (int moving = 0; moving < 2; moving++) {
        LIST_EACH(at, &flow->steps) {
            ref_t *refs[2 * MOST_STEP_REFS], moved;
            for (int i = step_refs(STEP(at), refs) - 1; i >= 0; i--) {
                if (refs[i]->storage != storage)
                    continue;
                if (!ref_compose(refs[i], &whole, &target, &moved) || !can_use(STEP(at), refs[i], &moved))
                    return false;
                if (!moving)
                    continue;
                step_count_reads(STEP(at), -1);
                *refs[i] = moved;
                step_count_reads(STEP(at), 1);
            }
        }
    }
    target.storage->writer = NULL;
    flow_remove(flow, copy);
    return true;
}

/* Lengthens `ref` by `next`, if that follows it on this axis. */
static bool extend(ref_t *ref, const ref_t *next, int axis) {
    int64_t stride = ref->strides[axis] ?: next->offset - ref->offset;
    ref_t expected = *ref;
    expected.offset += ref->lengths[axis] * stride;
    expected.lengths[axis] = next->lengths[axis];
    expected.strides[axis] = next->lengths[axis] > 1 ? stride : 0;
    if (stride <= 0 || (ref->lengths[axis] > 1 && !ref->strides[axis]) || !ref_equal(&expected, next))
        return false;
    ref->lengths[axis] += next->lengths[axis];
    ref->strides[axis] = stride;
    return true;
}

/* Parts that lie side by side already are one. */
static bool absorb_previous(flow_t *flow, step_t *copy) {
    step_t *previous = STEP(copy->link.previous);
    if (copy->link.previous == &flow->steps || !is_part(previous) ||
        previous->last_value != copy->last_value ||
        flow->network->nodes[copy->last_value - 1].kind != NODE_CONCAT || previous->y.rank != copy->y.rank)
        return false;
    int axis = (int)flow->network->nodes[copy->last_value - 1].axis;
    ref_t from = previous->epilogue.operands[0], to = previous->y;
    if (!extend(&from, &copy->epilogue.operands[0], axis) || !extend(&to, &copy->y, axis))
        return false;
    copy->epilogue.operands[0] = from;
    copy->y = to;
    flow_remove(flow, previous);
    return true;
}

/* From the end, so that a nest of concatenations is placed outermost first, and each of DenseNet's finds that
 * it is the start of the next. */
void alias_parts(flow_t *flow) {
    for (link_t *at = flow->steps.previous, *earlier; at != &flow->steps; at = earlier) {
        step_t *copy = STEP(at);
        while (is_part(copy) && absorb_previous(flow, copy))
            continue;
        earlier = at->previous;
        if (!is_part(copy))
            continue;
        const ref_t *from = &copy->epilogue.operands[0];
        if (ref_equal(from, &copy->y))
            flow_remove(flow, copy);
        else if (!move_storage(flow, copy->y, *from, copy))
            move_storage(flow, *from, copy->y, copy);
    }
}
