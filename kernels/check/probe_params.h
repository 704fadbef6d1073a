#ifndef CKD_KERNELS_CHECK_PROBE_PARAMS_H
#define CKD_KERNELS_CHECK_PROBE_PARAMS_H

#include "kernels/check/pattern_params.h"

enum { PROBE_THREADS = 256, FINDING_EXAMPLES = 8 };

typedef struct {
    void *to;
    long long count;
    pattern_t pattern;
    int type;
} fill_params_t;

typedef enum {
    FINDING_STRAY,     /* a write outside the tensor's elements */
    FINDING_UNWRITTEN, /* an element that kept its poison in both runs */
    FINDING_UNSTABLE,  /* an element on which the runs disagree */
    FINDING_UNLIKE,    /* an element that is not the baseline's; the reference must say which is right */
    FINDING_KINDS
} finding_kind_t;

typedef struct {
    unsigned count;
    unsigned reports;                     /* from threads that found any */
    long long examples[FINDING_EXAMPLES]; /* in elements, from the tensor's address */
} finding_t;

/* Compares what two runs left in a tensor and its surroundings, which were poisoned differently. */
typedef struct {
    const char *runs[2], *baseline; /* the tensor's address in each */
    finding_t *findings;
    long long first, end; /* elements from there: `first` is negative */
    long long elements;
    long long lengths[6], strides[6]; /* the largest stride first */
    unsigned long long poisons[2];
    int type, size;
    int dense, use_baseline;
    float slack; /* a baseline this close, relatively and absolutely, counts as alike */
} scan_params_t;

typedef struct {
    long long offset;
    long long size;
} gather_item_t;

typedef struct {
    const char *from;
    const gather_item_t *items;
    unsigned long long *to;
    long long count;
} gather_params_t;

CKD_PATTERN_FUNCTION unsigned long long probe_load(const char *base, long long index, int size) {
    return size == 2   ? ((const unsigned short *)base)[index]
           : size == 4 ? ((const unsigned *)base)[index]
           : size == 1 ? ((const unsigned char *)base)[index]
                       : ((const unsigned long long *)base)[index];
}

CKD_PATTERN_FUNCTION int scan_is_element(const scan_params_t *scan, long long index) {
    if (index < 0 || scan->dense)
        return index >= 0 && index < scan->elements;
    for (int axis = 0; axis < 6; axis++) {
        if (scan->strides[axis] == 0)
            continue;
        if (index / scan->strides[axis] >= scan->lengths[axis])
            return 0;
        index %= scan->strides[axis];
    }
    return index == 0;
}

/* FINDING_KINDS if all is well. FINDING_UNLIKE is by bits: the caller applies the slack. */
CKD_PATTERN_FUNCTION int scan_classify(const scan_params_t *scan, long long index) {
    unsigned long long first = probe_load(scan->runs[0], index, scan->size);
    unsigned long long second = probe_load(scan->runs[1], index, scan->size);
    int untouched = first == scan->poisons[0] && second == scan->poisons[1];
    if (!scan_is_element(scan, index))
        return untouched ? FINDING_KINDS : FINDING_STRAY;
    if (first != second)
        return untouched ? FINDING_UNWRITTEN : FINDING_UNSTABLE;
    return scan->use_baseline && first != probe_load(scan->baseline, index, scan->size) ? FINDING_UNLIKE
                                                                                        : FINDING_KINDS;
}

CKD_PATTERN_FUNCTION int scan_alike(const scan_params_t *scan, float a, float b) {
    float room = scan->slack * (1 + (a < 0 ? -a : a));
    return a - b <= room && b - a <= room;
}

#endif
