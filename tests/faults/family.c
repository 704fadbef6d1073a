/* Instances that misbehave, for the daemon's test build. $CKD_TEST_INSTANCES lists those to offer, for every
 * problem and as the cheapest:
 *     fault   writes to an address that is not mapped; on the host, aborts, as ROCm then does
 *     hang    never ends
 *     wrong   is very fast, and writes zeros
 *     greedy  wants a workspace of 16 MiB
 *     held    (host only) makes the file $CKD_TEST_HOLD.entered, and ends once $CKD_TEST_HOLD is gone */
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "kernels/catalog.h"

enum { FAULT, HANG, WRONG, GREEDY, HELD, KINDS };

static const char *const names[KINDS] = {"fault", "hang", "wrong", "greedy", "held"};
static const family_t test_family;

static const char device_code[] = "struct params_t { int *zero; };\n"
                                  "CKD_KERNEL(64, 1) misbehave(CKD_PARAMS(params_t) params) {\n"
                                  "    if (FAULTS)\n"
                                  "        *(volatile int *)(params.zero + (1LL << 42)) = 1;\n"
                                  "    while (!FAULTS && *(volatile int *)params.zero == 0) {}\n"
                                  "}\n";

static void list(const problem_t *problem, const target_t *target, instance_list_t *instances) {
    (void)problem;
    const char *wanted = getenv("CKD_TEST_INSTANCES");
    for (int kind = 0; wanted && kind < KINDS; kind++)
        if (strstr(wanted, names[kind]) && (kind != HELD || target->vendor == VENDOR_HOST))
            instance_add(instances, &test_family, (int[INSTANCE_CHOICES]){kind}, "%s", names[kind]);
}

static double cost(const instance_t *instance, const problem_t *problem, const target_t *target) {
    (void)instance, (void)problem, (void)target;
    return 0.001;
}

static void hold(void) {
    const char *path = getenv("CKD_TEST_HOLD");
    char entered[PATH_MAX];
    if (!path)
        return;
    snprintf(entered, sizeof entered, "%s.entered", path);
    close(creat(entered, 0600));
    while (access(path, F_OK) == 0)
        usleep(2000);
}

static void misbehave(const void *params, int64_t task) {
    (void)task;
    int kind = *(const int *)params;
    if (kind == FAULT)
        abort();
    if (kind == HELD)
        hold();
    if (kind == HANG)
        for (;;)
            pause();
}

static void plan(const instance_t *instance, const problem_t *problem, const target_t *target,
                 recipe_t *recipe) {
    int kind = instance->choices[0];
    slot_t result = result_slot(problem->op);
    if (kind == WRONG) {
        recipe_zero(recipe, recipe->places[result], tensor_extent(&problem->tensors[result]));
    } else if (kind == GREEDY) {
        recipe_zero(recipe, recipe_workspace(recipe, 16 << 20), 4);
    } else if (target->vendor == VENDOR_HOST) {
        *(int *)recipe_host_kernel(recipe, misbehave, sizeof kind)->params = kind;
    } else {
        launch_t *launch = recipe_kernel(recipe, NULL, "misbehave", sizeof(int *));
        launch->threads = 64;
        launch_define(launch, "FAULTS", kind == FAULT);
        launch_print(launch, "%s", device_code);
        launch_bind(launch, launch->params, recipe_counters(recipe, sizeof(int)));
    }
}

static const family_t test_family = {.name = "test", .list = list, .cost = cost, .plan = plan};

__attribute__((constructor)) static void add_test_family(void) {
    setrlimit(RLIMIT_CORE, &(struct rlimit){0});
    catalog_add_family(&test_family);
}
