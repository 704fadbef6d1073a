/* A family is one algorithm; an instance is a family with its free choices fixed. */
#ifndef CKD_KERNELS_FAMILY_H
#define CKD_KERNELS_FAMILY_H

#include "kernels/recipe.h"
#include "kernels/target.h"
#include "protocol/failure.h"
#include "protocol/problem.h"

enum { INSTANCE_NAME_SIZE = 64, INSTANCE_CHOICES = 8 };

typedef struct family family_t;

typedef struct {
    const family_t *family;
    char
        name[INSTANCE_NAME_SIZE]; /* "family:choices". Databases store it: one name, one meaning, for good. */
    int choices[INSTANCE_CHOICES];
} instance_t;

typedef struct {
    instance_t *items;
    int count;
} instance_list_t;

/* A family never sees an empty batch, nor a convolution with operand expressions: the catalog deals with
 * those first. All four functions are pure, and safe on any thread. */
struct family {
    const char *name;
    /* Adds the instances worth trying; none if the problem or the target is not this family's kind. */
    void (*list)(const problem_t *problem, const target_t *target, instance_list_t *list);
    /* May be NULL, if `list` adds only instances that do. */
    bool (*supports)(const instance_t *instance, const problem_t *problem, const target_t *target,
                     failure_t *why_not);
    /* Roughly, in microseconds. It orders trials, and stands in for them when there is no time to tune. */
    double (*cost)(const instance_t *instance, const problem_t *problem, const target_t *target);
    /* Appends launches, finding tensors at recipe->places. Called only for a supporting instance. */
    void (*plan)(const instance_t *instance, const problem_t *problem, const target_t *target,
                 recipe_t *recipe);
};

/* Adds the instance named "family:" and the formatted text, unless the list has that name already. */
void instance_add(instance_list_t *list, const family_t *family, const int choices[INSTANCE_CHOICES],
                  const char *format, ...) __attribute__((format(printf, 4, 5)));
void instance_list_free(instance_list_t *list);

#endif
