/* First and last layers: convolutions with one to seven channels on one side. shape.h has the idea. */
#include <stdlib.h>
#include <string.h>

#include "kernels/stem/shape.h"

enum { MAX_OFFERS = 16 };

static const stem_kernel_t *kernel_of(const stem_t *stem) {
    static const stem_kernel_t *const kernels[FORM_COUNT] = {&stem_expand, &stem_contract, &stem_weight};
    return kernels[stem->form];
}

static double cost_of(const stem_t *stem, const int *choices) {
    stem_layout_t layout = kernel_of(stem)->lay_out(stem, choices);
    return stem_cost(stem, &layout);
}

void stem_consider(const stem_t *stem, const int *choices, stem_best_t *best) {
    stem_layout_t layout = kernel_of(stem)->lay_out(stem, choices);
    if (!stem_fits(stem, &layout))
        return;
    double cost = stem_cost(stem, &layout);
    if (best->cost == 0 || cost < best->cost) {
        memcpy(best->choices, choices, sizeof best->choices);
        best->cost = cost;
    }
}

static int cheapest_first(const void *left, const void *right, void *stem) {
    const instance_t *a = left, *b = right;
    double difference = cost_of(stem, a->choices) - cost_of(stem, b->choices);
    return difference != 0 ? (difference < 0 ? -1 : 1) : strcmp(a->name, b->name);
}

static void list(const problem_t *problem, const target_t *target, instance_list_t *list) {
    stem_t stem;
    if (!stem_init(&stem, problem, target))
        return;
    int first = list->count;
    kernel_of(&stem)->list(&stem, list);
    if (list->count - first > MAX_OFFERS) {
        qsort_r(list->items + first, (size_t)(list->count - first), sizeof *list->items, cheapest_first,
                &stem);
        list->count = first + MAX_OFFERS;
    }
}

static double cost(const instance_t *instance, const problem_t *problem, const target_t *target) {
    stem_t stem;
    return stem_init(&stem, problem, target) ? cost_of(&stem, instance->choices) : 0;
}

static void plan(const instance_t *instance, const problem_t *problem, const target_t *target,
                 recipe_t *recipe) {
    stem_t stem;
    if (stem_init(&stem, problem, target))
        kernel_of(&stem)->plan(&stem, instance->choices, recipe);
}

const family_t stem_family = {.name = "stem", .list = list, .cost = cost, .plan = plan};
