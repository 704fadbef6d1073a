/* Compiles a launch's parameters into its kernel. Each line of them misses the constant cache when a launch
 * first reads it, which costs an H100 about half a microsecond in all; but a baked kernel serves one shape.
 */
#ifndef CKD_KERNELS_COMMON_BAKED_H
#define CKD_KERNELS_COMMON_BAKED_H

#include "kernels/recipe.h"

/* Call it once the parameters are filled in and bound; padding among them must still be zero. The kernel
 * reads them through baked.hip. */
void launch_bake(launch_t *launch);

#endif
