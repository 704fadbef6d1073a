// Fills and inspects tensors where they lie. FOR_EACH_TYPE(X) gives X(number, type) for every element type,
// so that one build serves all problems.
#include "kernels/arch/base.hip"
#include "kernels/check/probe_params.h"

CKD_DEVICE i64_t first_index() {
    return (i64_t)block_id() * PROBE_THREADS + thread_id();
}

CKD_DEVICE i64_t index_step() {
    return (i64_t)grid_size() * PROBE_THREADS;
}

template <typename T> CKD_DEVICE void fill_as(const fill_params_t &params) {
    for (i64_t index = first_index(); index < params.count; index += index_step())
        ((T *)params.to)[index] = convert<T>(pattern_value(params.pattern, index));
}

CKD_KERNEL(PROBE_THREADS, 1) probe_fill(CKD_PARAMS(fill_params_t) params) {
#define FILL(number, T)                                                                                      \
    if (params.type == number)                                                                               \
        fill_as<T>(params);
    FOR_EACH_TYPE(FILL)
}

CKD_DEVICE float load_value(int type, const char *base, i64_t index) {
#define LOAD(number, T)                                                                                      \
    if (type == number)                                                                                      \
        return convert<f32_t>(((const T *)base)[index]);
    FOR_EACH_TYPE(LOAD)
    return 0;
}

CKD_KERNEL(PROBE_THREADS, 1) probe_scan(CKD_PARAMS(scan_params_t) params) {
    u32_t counts[FINDING_KINDS] = {};
    i64_t examples[FINDING_KINDS] = {};
    for (i64_t index = params.first + first_index(); index < params.end; index += index_step()) {
        const int found = scan_classify(&params, index);
        if (found == FINDING_KINDS ||
            (found == FINDING_UNLIKE && scan_alike(&params, load_value(params.type, params.runs[0], index),
                                                   load_value(params.type, params.baseline, index))))
            continue;
        CKD_UNROLL
        for (int kind = 0; kind < FINDING_KINDS; kind++)
            if (kind == found && counts[kind]++ == 0)
                examples[kind] = index;
    }
    CKD_UNROLL
    for (int kind = 0; kind < FINDING_KINDS; kind++) {
        if (counts[kind] == 0)
            continue;
        finding_t &finding = params.findings[kind];
        atomic_add(&finding.count, counts[kind]);
        const u32_t report = atomic_add(&finding.reports, 1u);
        if (report < FINDING_EXAMPLES)
            finding.examples[report] = examples[kind];
    }
}

CKD_KERNEL(PROBE_THREADS, 1) probe_gather(CKD_PARAMS(gather_params_t) params) {
    for (i64_t index = first_index(); index < params.count; index += index_step())
        params.to[index] =
            probe_load(params.from + params.items[index].offset, 0, (int)params.items[index].size);
}
