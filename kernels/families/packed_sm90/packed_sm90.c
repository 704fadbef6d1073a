/* Channel counts that are not multiples of eight, with no repacking pass. shape.h has the idea. */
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

static void list(const problem_t *problem, const target_t *target, instance_list_t *list) {
    if (!target_is_hopper(target) || !op_is_conv(problem->op))
        return;
    int first = list->count;
    kernel_of(problem)->list(problem, target, list);
    instance_list_keep_cheapest(list, first, MAX_OFFERED, problem, target);
}

static void plan(const instance_t *instance, const problem_t *problem, const target_t *target,
                 recipe_t *recipe) {
    packed_tiling_t tiling = tiling_of(instance);
    kernel_of(problem)->plan(&tiling, problem, target, recipe);
}

const family_t packed_sm90_family = {.name = "packed_sm90", .list = list, .cost = cost, .plan = plan};
