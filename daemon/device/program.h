/* From a recipe to running work, the same on every device. A program is a recipe with its kernels loaded; a
 * bound program has addresses and scalars as well; a graph replays many bound programs in one launch. */
#ifndef CKD_DAEMON_DEVICE_PROGRAM_H
#define CKD_DAEMON_DEVICE_PROGRAM_H

#include "daemon/device/device.h"
#include "kernels/recipe.h"
#include "launch/loaded.h"

typedef struct program program_t;
typedef struct bound bound_t;
typedef struct graph graph_t;

/* Every module of `recipe` must be loaded, and held until this returns. The program runs a copy that has been
 * encoded and decoded, as a client's has: what is checked here is what is sent. Fails with STATUS_UNSUPPORTED
 * if the device cannot make a launch. Blocks; any thread. */
program_t *program_create(device_t *device, const compiled_recipe_t *recipe, failure_t *failure);
/* A program is immutable, and counts its references; bound programs and graphs hold their own. Neither call
 * blocks. Keep a reference until the program's work has ended. */
program_t *program_retain(program_t *program);
void program_release(program_t *program);
const compiled_recipe_t *program_recipe(const program_t *program);

/* A program runs on the grounds of a passed check. If those are condemned, it is never enqueued again. */
void program_rely_on(program_t *program, const digest_t *grounds);
/* For one that is joined from others: adds the grounds of that part. */
void program_rely_as(program_t *program, const program_t *part);
void programs_condemn(device_t *device, const digest_t *grounds);
bool program_may_run(const program_t *program, failure_t *failure);

typedef struct {
    uint64_t address;
    int64_t size; /* bytes from there to the end of the buffer */
} region_t;

/* Spaces that the program does not use are ignored. Programs may share a workspace and counters if they run
 * one after another. */
typedef struct {
    region_t spaces[SPACE_COUNT];
    double scalars[SCALAR_COUNT];
} run_arguments_t;

/* Checks each tensor's extent and alignment (STATUS_INVALID, naming it), and encodes the tensor maps. Takes a
 * microsecond or so, and does not block. */
bound_t *program_bind(program_t *program, const run_arguments_t *arguments, failure_t *failure);
void bound_free(bound_t *bound);

/* The same in two, for a graph's program, whose steps are bound one by one. The caller checks the extents. */
bool program_check_addresses(const program_t *program, const uint64_t *tensors, int count,
                             failure_t *failure);
bound_t *program_bind_part(program_t *program, const addresses_t *addresses, int first_launch,
                           int launch_count, failure_t *failure);

/* The stream takes a copy, so `bound` may be freed or enqueued again at once. With `overlap`, a first launch
 * that `uses_pdl` may start during the kernel before it. Timings of one problem must not allow that. */
bool bound_enqueue(const bound_t *bound, stream_t *stream, bool overlap, failure_t *failure);

/* Runs them in order; one may appear many times, and all may be freed at once. Creating and destroying block.
 */
graph_t *graph_create(device_t *device, bound_t *const *bounds, int count, bool overlap, failure_t *failure);
void graph_destroy(graph_t *graph); /* once its work has ended */
/* The runtime turned out to run launches instead of recording them. The graph works all the same, launch by
 * launch, but creating it has changed what they write. */
bool graph_ran_while_recorded(const graph_t *graph);
bool graph_enqueue(graph_t *graph, stream_t *stream, failure_t *failure);

#endif
