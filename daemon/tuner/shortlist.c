#include "daemon/tuner/shortlist.h"

#include "base/allocate.h"
#include "compiler/source_ref.h"
#include "kernels/catalog.h"

/* Of the cheapest instance's cost. The families' models disagree, so each family's first is given more room.
 * Without --shortlist there is a second chance, and so the first cut is closer. */
static const double favourite_ratio = 1.2, promising_ratio = 1.5, family_ratio = 2;
/* Short problems are mostly latency, which the models know least about. */
static const double favourite_microseconds = 1.5;

static bool has_kernel(const recipe_t *recipe, const launch_t *launch) {
    for (int i = 0; i < recipe->launch_count; i++)
        if (recipe->launches[i]->kind == LAUNCH_KERNEL && source_ref_equal(recipe->launches[i], launch))
            return true;
    return false;
}

static bool needs_no_other_kernel(const recipe_t *recipe, const recipe_t *chosen, int count) {
    for (int i = 0; i < recipe->launch_count; i++) {
        bool known = recipe->launches[i]->kind != LAUNCH_KERNEL;
        for (int other = 0; other < count && !known; other++)
            known = has_kernel(&chosen[other], recipe->launches[i]);
        if (!known)
            return false;
    }
    return true;
}

static bool is_first_of_family(const instance_list_t *list, int index) {
    for (int i = 0; i < index; i++)
        if (list->items[i].family == list->items[index].family)
            return false;
    return true;
}

static bool tries_everything(const question_t *question) {
    return question->options.retune || question->options.survey != SURVEY_NONE;
}

bool shortlist_is_final(const question_t *question) {
    return question->services->shortlist > 0 && !tries_everything(question);
}

bool *shortlist_choose(const question_t *question, const instance_list_t *list) {
    const problem_t *problem = &question->problem;
    bool *listed = memset(new_zeroed(list->count, sizeof *listed), true, list->count * sizeof *listed);
    if (tries_everything(question))
        return listed;
    int length = question->services->shortlist, count = 0;
    recipe_t *chosen = new_zeroed(list->count, sizeof *chosen);
    double least = instance_cost(list->items, problem, question->target);
    int64_t least_workspace = INT64_MAX;
    bool all_cooperative = true;
    for (int i = 0; i < list->count; i++) {
        recipe_t recipe = instance_plan(&list->items[i], problem, question->target);
        double cost = instance_cost(&list->items[i], problem, question->target);
        bool cooperative = recipe_is_cooperative(&recipe), first = is_first_of_family(list, i);
        bool is_free = needs_no_other_kernel(&recipe, chosen, count);
        bool promising = length > 0 ? (count < length && cost <= promising_ratio * least) ||
                                          (first && cost <= family_ratio * least)
                                    : cost <= favourite_ratio * least + favourite_microseconds || first ||
                                          (!cooperative && recipe.workspace_bytes < least_workspace);
        listed[i] = is_free || promising || (all_cooperative && !cooperative);
        all_cooperative &= cooperative;
        if (!cooperative)
            least_workspace = smaller_of(least_workspace, recipe.workspace_bytes);
        if (listed[i] && !is_free)
            chosen[count++] = recipe;
        else
            recipe_free(&recipe);
    }
    for (int i = 0; i < count; i++)
        recipe_free(&chosen[i]);
    free(chosen);
    return listed;
}
