#include "kernels/family.h"

#include <assert.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/allocate.h"

const instance_t *instance_named(const instance_list_t *list, const char *name) {
    for (int i = 0; i < list->count; i++)
        if (strcmp(list->items[i].name, name) == 0)
            return &list->items[i];
    return NULL;
}

void instance_add(instance_list_t *list, const family_t *family, const void *choices, const char *format,
                  ...) {
    instance_t instance = {.family = family};
    memcpy(instance.choices, choices, sizeof instance.choices);
    int length = snprintf(instance.name, sizeof instance.name, "%s:", family->name);
    va_list arguments;
    va_start(arguments, format);
    length += vsnprintf(instance.name + length, sizeof instance.name - length, format, arguments);
    va_end(arguments);
    assert(length < INSTANCE_NAME_SIZE);
    (void)length;

    if (instance_named(list, instance.name))
        return;
    list->items = reallocate(list->items, (list->count + 1) * sizeof instance);
    list->items[list->count++] = instance;
}

typedef struct {
    const problem_t *problem;
    const target_t *target;
} pricing_t;

static int cheapest_first(const void *left, const void *right, void *context) {
    const instance_t *a = left, *b = right;
    const pricing_t *pricing = context;
    double difference = a->family->cost(a, pricing->problem, pricing->target) -
                        b->family->cost(b, pricing->problem, pricing->target);
    return difference != 0 ? (difference < 0 ? -1 : 1) : strcmp(a->name, b->name);
}

void instance_list_keep_cheapest(instance_list_t *list, int first, int most, const problem_t *problem,
                                 const target_t *target) {
    if (list->count - first <= most)
        return;
    qsort_r(list->items + first, (size_t)(list->count - first), sizeof *list->items, cheapest_first,
            &(pricing_t){problem, target});
    list->count = first + most;
}

void instance_list_free(instance_list_t *list) {
    free(list->items);
    *list = (instance_list_t){0};
}
