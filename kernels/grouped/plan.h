#ifndef CKD_KERNELS_GROUPED_PLAN_H
#define CKD_KERNELS_GROUPED_PLAN_H

#include "kernels/grouped/layout.h"

void grouped_plan(const problem_t *problem, const target_t *target, const shape_t *shape,
                  const choices_t *choices, const layout_t *layout, recipe_t *recipe);

#endif
