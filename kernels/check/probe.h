/* Launches that fill and inspect tensors where they lie, so that little has to cross the bus. */
#ifndef CKD_KERNELS_CHECK_PROBE_H
#define CKD_KERNELS_CHECK_PROBE_H

#include "kernels/check/probe_params.h"
#include "kernels/recipe.h"
#include "kernels/target.h"

/* The whole extent, gaps included. */
void probe_fill(recipe_t *recipe, const target_t *target, const tensor_t *tensor, place_t place,
                pattern_t pattern);

typedef struct {
    tensor_t tensor;       /* whose axes nest; it may have no elements */
    int64_t before, after; /* bytes around its extent */
    place_t runs[2];
    uint8_t poisons[2];
    bool use_baseline;
    place_t baseline;
    float slack;
    place_t findings; /* FINDING_KINDS of finding_t, zeroed */
} scan_t;

void probe_scan(recipe_t *recipe, const target_t *target, const scan_t *scan);

/* Copies `count` elements, each into the low bytes of a 64-bit word. */
void probe_gather(recipe_t *recipe, const target_t *target, place_t from, place_t items, int64_t count,
                  place_t to);

/* The element at or before `index`, which counts from the tensor's address. */
void position_from_index(const tensor_t *tensor, int64_t index, int32_t at[AXES]);

#endif
