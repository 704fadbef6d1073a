/* Other ways to state a problem, each behind an option of the tiling. They are false where they do not apply,
 * and may then have changed it. */
#ifndef CKD_KERNELS_IGEMM_SM90_RESTATE_H
#define CKD_KERNELS_IGEMM_SM90_RESTATE_H

#include "protocol/problem/problem.h"

/* Restates a matrix product of channels-first tf32 so that each plane is one row. */
bool flatten_planes(problem_t *problem);

/* A phase of a channels-first result fills only a part of each sector that it writes. */
bool put_channels_last(problem_t *problem);

/* With no stride, dy can slide over x as well as x over dy. That fills wgmma's rows where dy is narrow. */
bool swap_operands(problem_t *problem);

/* Only the taps along W can share a load. So in a channels-last layer with one there, the last axis that has
 * several takes its place. */
bool turn_axes(problem_t *problem);

#endif
