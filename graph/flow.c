#include "graph/flow.h"

#include "base/allocate.h"

void flow_init(flow_t *flow, const network_t *network, const uint8_t *unfused) {
    *flow = (flow_t){.network = network, .unfused = unfused, .cursor = &flow->steps};
    list_init(&flow->steps);
    list_init(&flow->storages);
}

static void free_step(step_t *step) {
    free(step->load);
    free(step);
}

void flow_free(flow_t *flow) {
    for (link_t *link; (link = list_take(&flow->steps));)
        free_step(STEP(link));
    for (link_t *link; (link = list_take(&flow->storages));)
        free(OWNER(link, storage_t, link));
}

ref_t flow_store(flow_t *flow, ref_t ref, dtype_t type, bool constant) {
    ref.storage = new_zeroed(1, sizeof *ref.storage);
    *ref.storage = (storage_t){.type = type,
                               .elements = ref_elements(&ref),
                               .alignment = MAX_ALIGNMENT,
                               .argument = INTERNAL,
                               .constant = constant};
    list_append(&flow->storages, &ref.storage->link);
    return ref;
}

static int list_present(ref_t *const *candidates, int candidate_count, ref_t **refs) {
    int count = 0;
    for (int i = 0; i < candidate_count; i++)
        if (candidates[i]->storage)
            refs[count++] = candidates[i];
    return count;
}

int step_reads(step_t *step, ref_t *refs[MOST_STEP_REFS]) {
    int count =
        list_present((ref_t *[]){&step->x, &step->w, &step->scale, &step->bias, step->sums, step->sums + 1},
                     step->op == OP_FWD ? 2 : 6, refs);
    for (int i = 0; i < step->epilogue.operand_count; i++)
        refs[count++] = &step->epilogue.operands[i];
    for (int i = 0; step->load && i < step->load->operand_count; i++)
        refs[count++] = &step->load->operands[i];
    return count;
}

int step_writes(step_t *step, ref_t *refs[MOST_STEP_REFS]) {
    return list_present((ref_t *[]){&step->y, step->sums, step->sums + 1}, step->op == OP_FWD ? 3 : 1, refs);
}

int step_refs(step_t *step, ref_t *refs[2 * MOST_STEP_REFS]) {
    int count = step_reads(step, refs);
    return count + step_writes(step, refs + count);
}

void step_count_reads(step_t *step, int change) {
    ref_t *refs[MOST_STEP_REFS];
    for (int i = step_reads(step, refs) - 1; i >= 0; i--) {
        bool repeated = false;
        for (int earlier = 0; earlier < i; earlier++)
            repeated |= refs[earlier]->storage == refs[i]->storage;
        refs[i]->storage->readers += repeated ? 0 : change;
    }
}

static bool reads_only_constants(step_t *step) {
    ref_t *refs[MOST_STEP_REFS];
    int count = step_reads(step, refs);
    for (int i = 0; i < count; i++)
        if (!refs[i]->storage->constant)
            return false;
    return count > 0;
}

step_t *flow_add(flow_t *flow, const step_t *given, dtype_t type) {
    step_t *step = new_zeroed(1, sizeof *step);
    *step = *given;
    step->first_value = step->last_value = flow->value;
    if (step->epilogue.expr.count == 0)
        step->epilogue = *formula_plain();
    if (!step->y.storage) {
        step->y = flow_store(flow, step->y, type, reads_only_constants(step));
        step->y.storage->writer = step;
    }
    list_append(flow->cursor, &step->link);
    flow->step_count++;
    step_count_reads(step, 1);
    return step;
}

void flow_remove(flow_t *flow, step_t *step) {
    if (step->y.storage->writer == step)
        step->y.storage->writer = NULL;
    step_count_reads(step, -1);
    list_remove(&step->link);
    flow->step_count--;
    free_step(step);
}

static const step_t *find_twin(const flow_t *flow, const formula_t *formula, ref_t y, dtype_t type) {
    const storage_t *source = formula->operand_count ? formula->operands[0].storage : NULL;
    if (!source || source->readers == 0 || !flow_fuses(flow))
        return NULL;
    for (link_t *at = flow->cursor->previous; at != &flow->steps && STEP(at) != source->writer;
         at = at->previous) {
        const step_t *step = STEP(at);
        y.storage = step->y.storage;
        if (step->op == OP_ELEMENTWISE && y.storage->writer == step && y.storage->type == type &&
            y.storage->argument == INTERNAL && formula_equal(&step->epilogue, formula) &&
            ref_equal(&step->y, &y))
            return step;
    }
    return NULL;
}

ref_t flow_compute(flow_t *flow, const formula_t *formula, ref_t like, dtype_t type) {
    ref_t y = ref_dense(like.rank, like.lengths, ref_order(&like));
    return (find_twin(flow, formula, y, type)
                ?: flow_add(flow, &(step_t){.op = OP_ELEMENTWISE, .y = y, .epilogue = *formula}, type))
        ->y;
}

ref_t flow_copy(flow_t *flow, const ref_t *from, dtype_t type, axis_order_t order) {
    formula_t formula;
    formula_parse(&formula, "x0", from, NULL);
    return flow_compute(flow, &formula, ref_dense(from->rank, from->lengths, order), type);
}

step_t *flow_copy_into(flow_t *flow, const ref_t *from, const ref_t *to) {
    step_t step = {.op = OP_ELEMENTWISE, .y = *to};
    formula_parse(&step.epilogue, "x0", from, NULL);
    return flow_add(flow, &step, DTYPE_NONE);
}

void flow_drop_dead_steps(flow_t *flow) {
    for (link_t *at = flow->steps.previous, *earlier; at != &flow->steps; at = earlier) {
        earlier = at->previous;
        ref_t *refs[MOST_STEP_REFS];
        bool needed = false;
        for (int i = step_writes(STEP(at), refs) - 1; i >= 0; i--)
            needed |= refs[i]->storage->readers > 0 || refs[i]->storage->argument != INTERNAL;
        if (!needed)
            flow_remove(flow, STEP(at));
    }
}

bool step_blame(const flow_t *flow, const step_t *step, failure_t *failure) {
    return node_blame(&flow->network->nodes[step->first_value - 1], step->first_value, failure);
}
