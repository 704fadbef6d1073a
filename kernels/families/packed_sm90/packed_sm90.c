/* Channel counts that are not multiples of eight, with no repacking pass. shape.h has the idea. */
#include <stdlib.h>
#include <string.h>

#include "kernels/families/packed_sm90/shape.h"

enum { MAX_OFFERED = 5 };

_Static_assert(sizeof(packed_tiling_t) == sizeof(int[INSTANCE_CHOICES]), "a tiling is an instance's choices");

static const packed_kernel_t *kernel_of(const problem_t *problem) {
    return problem->op == OP_BWD_WEIGHT ? &packed_weights : &packed_pixels;
}

static packed_tiling_t tiling_of(const instance_t *instance) {
    packed_tiling_t tiling;
    memcpy(&tiling, instance->choices, sizeof tiling);
    return tiling;
}

static double cost(const instance_t *instance, const problem_t *problem, const target_t *target) {
    packed_tiling_t tiling = tiling_of(instance);
    return kernel_of(problem)->cost(&tiling, problem, target);
}

typedef struct {
    const problem_t *problem;
    const target_t *target;
} question_t;

static int cheapest_first(const void *left, const void *right, void *context) {
    const instance_t *a = left, *b = right;
    const question_t *asked = context;
    double difference = cost(a, asked->problem, asked->target) - cost(b, asked->problem, asked->target);
    return difference != 0 ? (difference < 0 ? -1 : 1) : strcmp(a->name, b->name);
}

static void list(const problem_t *problem, const target_t *target, instance_list_t *list) {
    if (!target_is_hopper(target) || !op_is_conv(problem->op))
        return;
    int first = list->count;
    kernel_of(problem)->list(problem, target, list);
    if (list->count - first > MAX_OFFERED) {
        qsort_r(list->items + first, (size_t)(list->count - first), sizeof *list->items, cheapest_first,
                &(question_t){problem, target});
        list->count = first + MAX_OFFERED;
    }
}

static void plan(const instance_t *instance, const problem_t *problem, const target_t *target,
                 recipe_t *recipe) {
    packed_tiling_t tiling = tiling_of(instance);
    kernel_of(problem)->plan(&tiling, problem, target, recipe);
}

const family_t packed_sm90_family = {.name = "packed_sm90", .list = list, .cost = cost, .plan = plan};
