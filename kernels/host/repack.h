#ifndef CKD_KERNELS_HOST_REPACK_H
#define CKD_KERNELS_HOST_REPACK_H

#include "kernels/common/repack.h"

void host_repack_plan(recipe_t *recipe, const repack_t *repack);

#endif
