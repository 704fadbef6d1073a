/* A family is one algorithm; an instance is a family with its free choices fixed. */
#ifndef CKD_KERNELS_FAMILY_H
#define CKD_KERNELS_FAMILY_H

#include "base/failure.h"
#include "kernels/recipe.h"
#include "kernels/target.h"
#include "protocol/problem/problem.h"

enum { INSTANCE_NAME_SIZE = 64, INSTANCE_CHOICES = 8 };
enum { ALONG_D, ALONG_H, ALONG_W }; /* the spatial axes */

/* What a family may take on itself, of that which prepare.h otherwise does for it. */
enum {
    HANDLES_X_EXPR = 1, /* in fwd. It is asked for instances twice: with the expression, and after its pass */
    HANDLES_IMAGES = 2, /* per_image: its rows of partial sums go image by image, equally many for each */
};

typedef struct family family_t;

typedef struct {
    const family_t *family;
    const family_t *lender;        /* if it is that family's instance, for a restated problem */
    char name[INSTANCE_NAME_SIZE]; /* "family:choices". Databases store it, so it keeps its meaning. */
    int choices[INSTANCE_CHOICES];
    unsigned handles; /* the catalog sets it */
} instance_t;

typedef struct {
    instance_t *items;
    int count;
} instance_list_t;

/* A family never sees an empty batch; nor, unless it handles them, a convolution's operand expressions or
 * sums for each image. The catalog deals with those first. All its functions are pure, and safe on any
 * thread. */
struct family {
    const char *name;
    unsigned handles;
    /* Adds the instances worth trying; none if the problem or the target is not this family's kind. */
    void (*list)(const problem_t *problem, const target_t *target, instance_list_t *list);
    /* In place of `list`, for a family that offers others' instances, which `list_all` gives. */
    void (*borrow)(const problem_t *problem, const target_t *target, instance_list_t *list,
                   instance_list_t (*list_all)(const problem_t *, const target_t *));
    /* Roughly, in microseconds. It orders trials, and stands in for them when there is no time to tune. */
    double (*cost)(const instance_t *instance, const problem_t *problem, const target_t *target);
    /* Appends launches, finding tensors at recipe->places. */
    void (*plan)(const instance_t *instance, const problem_t *problem, const target_t *target,
                 recipe_t *recipe);
};

#define FAMILY(name) extern const family_t name##_family;
#include "kernels/families/families.def"
#undef FAMILY

/* Adds the instance named "family:" and the formatted text, unless the list has that name already.
 * `choices` is as large as an instance's. */
void instance_add(instance_list_t *list, const family_t *family, const void *choices, const char *format, ...)
    __attribute__((format(printf, 4, 5)));
const instance_t *instance_named(const instance_list_t *list, const char *name);
/* Of the instances from `first` on, leaves at most `most`. */
void instance_list_keep_cheapest(instance_list_t *list, int first, int most, const problem_t *problem,
                                 const target_t *target);
void instance_list_free(instance_list_t *list);

/* For cost models: the longer of two overlapping times, and the `exposed` share of the shorter. */
static inline double overlapped(double a, double b, double exposed) {
    return a > b ? a + exposed * b : b + exposed * a;
}

#endif
