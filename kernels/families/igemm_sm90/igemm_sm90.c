/* Implicit GEMM on Hopper's wgmma and TMA. Of the hundreds of tilings that could run a problem, the
 * tuner gets the few that the cost model likes best. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/allocate.h"
#include "kernels/families/igemm_sm90/parts.h"
#include "kernels/families/igemm_sm90/restate.h"
#include "kernels/families/igemm_sm90/tiling.h"

enum { MAX_OFFERED = 20, MAX_OFFERED_IN_PARTS = 6, WITH_MEMORY_OPTIONS = 6, LEAST_GROUP_CHANNELS = 16 };

_Static_assert(sizeof(tiling_t) == sizeof(int[INSTANCE_CHOICES]), "a tiling is an instance's choices");

void offers_add(offers_t *offers, const tiling_t *tiling, double cost) {
    enum { BATCH = 256 };
    if (offers->count % BATCH == 0)
        offers->items = reallocate(offers->items, (offers->count + BATCH) * sizeof *offers->items);
    offers->items[offers->count++] = (struct offer){*tiling, cost};
}

bool workspace_is_modest(const problem_t *problem, int64_t copied_bytes, int splits) {
    const slot_t slots[] = {input_slot(problem->op), filter_slot(problem->op), output_slot(problem->op)};
    double allowed = 30e6; /* the rest is for padding and partial reductions */
    for (int i = 0; i < 3; i++)
        allowed += (double)tensor_extent(&problem->tensors[slots[i]]);
    double slice = sizeof(float) * (double)tensor_elements(&problem->tensors[result_slot(problem->op)]);
    return (double)copied_bytes + (splits > 1 ? splits * slice : 0) <= allowed;
}

/* Guesses. Power limits the clock, so idle multiprocessors give some of their share to the others. */
double launch_cost(const tiling_t *tiling, double clocks, double active, double bytes,
                   const target_t *target) {
    const double launch_us = 2.5, multicast_us = 0.3, exposed = 0.15, boost_clocks_per_us = 1950,
                 throttling = 400;
    double compute_us = clocks / (boost_clocks_per_us - throttling * active / target->processors);
    return launch_us + overlapped(compute_us, bytes / target->bytes_per_us, exposed) +
           (tiling->shares != SHARES_NOTHING ? multicast_us : 0);
}

launch_t *tiling_launch(recipe_t *recipe, const tiling_t *tiling, int parts, const char *file,
                        const char *entry, size_t params_size) {
    launch_t *launch = hopper_launch(recipe, file, entry, params_size);
    launch_define(launch, "CKD_PARTS", parts);
    launch_define(launch, "CKD_M_TILES", tiling->m_tiles);
    launch_define(launch, "CKD_COLUMNS", tiling->columns);
    launch_define(launch, "CKD_WARPGROUPS_DOWN", tiling->warpgroups_down);
    launch_define(launch, "CKD_WARPGROUPS_ACROSS", tiling->warpgroups_across);
    launch->cluster = tiling->shares == SHARES_NOTHING ? merged_splits(tiling) : 2;
    return launch;
}

static tiling_t tiling_of(const instance_t *instance) {
    tiling_t tiling;
    memcpy(&tiling, instance->choices, sizeof tiling);
    return tiling;
}

static bool has_instruction(const problem_t *problem, dtype_t type) {
    if (type == DTYPE_F16 || type == DTYPE_BF16 || type == DTYPE_F32)
        return true;
    /* Only 16-bit operands can be read transposed, as both of the weight gradient's must be. */
    return problem->op != OP_BWD_WEIGHT && (type == DTYPE_I8 || type == DTYPE_E4M3 || type == DTYPE_E5M2);
}

static bool is_our_kind(const problem_t *problem, const target_t *target) {
    if (!target_is_hopper(target) || !op_is_conv(problem->op))
        return false;
    const int64_t *filter = problem->tensors[filter_slot(problem->op)].lengths;
    return has_instruction(problem, problem->tensors[problem->op == OP_BWD_DATA ? SLOT_DY : SLOT_X].type) &&
           has_instruction(problem, problem->tensors[problem->op == OP_BWD_WEIGHT ? SLOT_DY : SLOT_W].type) &&
           ((filter[AXIS_G] == 1 && operand_parts(problem) == 1) ||
            smaller_of(filter[AXIS_N], filter[AXIS_C]) >= LEAST_GROUP_CHANNELS);
}

static void add_instance(instance_list_t *list, const tiling_t *tiling, const problem_t *problem) {
    static const char *const shares[] = {"", ",share=rows", ",share=columns"};
    static const char *const options[] = {",halo",   ",resident", ",merge=2", ",merge=4", ",merge=8",
                                          ",early",  ",drop",     "",         ",planes",  ",swapped",
                                          ",copied", ",turned",   ",narrow"};
    char words[INSTANCE_NAME_SIZE] = "", name[2 * INSTANCE_NAME_SIZE];
    int length = tiling->splits > 1 ? snprintf(words, sizeof words, ",split=%d%s", full_splits(tiling),
                                               tiling->options & OPTION_SPARE ? "+1" : "")
                                    : 0;
    for (size_t bit = 0; bit < sizeof options / sizeof *options; bit++)
        if (tiling->options >> bit & 1)
            length += snprintf(words + length, sizeof words - length, "%s", options[bit]);
    dtype_t type = problem->tensors[problem->op == OP_FWD ? SLOT_X : SLOT_DY].type;
    int depth = tiling->row_bytes / dtype_size(operand_parts(problem) > 1 ? DTYPE_BF16 : type);
    length = snprintf(name, sizeof name, "%dx%dx%d,%dx%d%s%s", tile_rows(tiling), tile_columns(tiling), depth,
                      tiling->warpgroups_down, tiling->warpgroups_across, shares[tiling->shares], words);
    /* Only both memory options, after all the others, make a name too long. */
    if (strlen(igemm_sm90_family.name) + 1 + length < INSTANCE_NAME_SIZE)
        instance_add(list, &igemm_sm90_family, tiling, "%s", name);
}

static void add_variant(instance_list_t *list, tiling_t tiling, int options, const problem_t *problem) {
    tiling.options |= options;
    add_instance(list, &tiling, problem);
}

/* These need no kernels of their own. Dropping the operands keeps a split sum's slices in the cache. */
static void add_memory_options(instance_list_t *list, const tiling_t *tiling, int rank,
                               const problem_t *problem) {
    const int64_t *filter = problem->tensors[filter_slot(problem->op)].lengths;
    bool is_promising = rank < WITH_MEMORY_OPTIONS,
         pointwise = filter[AXIS_D] * filter[AXIS_H] * filter[AXIS_W] == 1;
    bool drops = problem->op == OP_BWD_WEIGHT || (pointwise && is_promising);
    if (drops)
        add_variant(list, *tiling, OPTION_EVICT_FIRST, problem);
    if (drops && (is_promising || pointwise))
        add_variant(list, *tiling, OPTION_PREFETCH | OPTION_EVICT_FIRST, problem);
    if (is_promising)
        add_variant(list, *tiling, OPTION_PREFETCH, problem);
}

/* The model is rough, so a tiling much like one already chosen counts as dearer than it is. */
static double likeness(const tiling_t *a, const tiling_t *b) {
    bool same_kind =
        a->m_tiles == b->m_tiles && a->warpgroups_down == b->warpgroups_down &&
        a->warpgroups_across == b->warpgroups_across && a->row_bytes == b->row_bytes &&
        ((a->options ^ b->options) & (OPTION_HALO | OPTION_SPARE | OPTION_PLANES | OPTION_SWAPPED |
                                      OPTION_COPIED | OPTION_TURNED | OPTION_NARROW)) == 0 &&
        (a->splits > 1) == (b->splits > 1) && merged_splits(a) == merged_splits(b);
    if (!same_kind) /* the model flatters merges, which would crowd out the rest */
        return merged_splits(a) > 1 && merged_splits(b) > 1 ? 1.02 : 1;
    return a->columns == b->columns && a->shares == b->shares ? 1.1 : 1.04;
}

static offers_t all_offers(const problem_t *problem, const target_t *target) {
    void (*offer)(const problem_t *, const target_t *, offers_t *) =
        problem->op == OP_BWD_WEIGHT ? weights_offer : pixels_offer;
    offers_t offers = {0}, turned_offers = {0};
    offer(problem, target, &offers);
    problem_t turned = *problem;
    if (turn_axes(&turned))
        offer(&turned, target, &turned_offers);
    for (int i = 0; i < turned_offers.count; i++) {
        struct offer *one = &turned_offers.items[i];
        one->tiling.options |= OPTION_TURNED;
        if (one->tiling.options & OPTION_HALO)
            offers_add(&offers, &one->tiling, one->cost);
    }
    free(turned_offers.items);
    return offers;
}

static void list(const problem_t *problem, const target_t *target, instance_list_t *instances) {
    if (!is_our_kind(problem, target))
        return;
    offers_t offers = all_offers(problem, target);
    bool in_parts = operand_parts(problem) > 1;
    for (int chosen = 0; chosen < (in_parts ? MAX_OFFERED_IN_PARTS : MAX_OFFERED) && offers.count > 0;
         chosen++) {
        struct offer *best = offers.items;
        for (int i = 1; i < offers.count; i++)
            best = offers.items[i].cost < best->cost ? &offers.items[i] : best;
        tiling_t tiling = best->tiling;
        add_instance(instances, &tiling, problem);
        if (!in_parts)
            add_memory_options(instances, &tiling, chosen, problem);
        *best = offers.items[--offers.count];
        for (int i = 0; i < offers.count; i++)
            offers.items[i].cost *= likeness(&offers.items[i].tiling, &tiling);
    }
    free(offers.items);
}

static problem_t as_tiled(const problem_t *problem, const tiling_t *tiling) {
    problem_t stated = *problem;
    if (tiling->options & OPTION_TURNED)
        turn_axes(&stated);
    return stated;
}

static double cost(const instance_t *instance, const problem_t *problem, const target_t *target) {
    tiling_t tiling = tiling_of(instance);
    problem_t stated = as_tiled(problem, &tiling);
    return (problem->op == OP_BWD_WEIGHT ? weights_cost : pixels_cost)(&tiling, &stated, target);
}

static void plan(const instance_t *instance, const problem_t *problem, const target_t *target,
                 recipe_t *recipe) {
    tiling_t tiling = tiling_of(instance);
    problem_t stated = as_tiled(problem, &tiling);
    (problem->op == OP_BWD_WEIGHT ? weights_plan : pixels_plan)(&tiling, &stated, target, recipe);
}

const family_t igemm_sm90_family = {.name = "igemm_sm90", .list = list, .cost = cost, .plan = plan};
