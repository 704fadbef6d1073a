/* The factor by which `dither` multiplies an element of dx before it is rounded to bf16.
 *
 * A norm's backward pass subtracts a mean that may be far under one step of bf16, from gradients that have
 * only 128 significands. Plain rounding then loses much of that mean, alike in every pixel, and the gradients
 * before the norm add the loss up. */
#ifndef CKD_KERNELS_COMMON_DITHER_PARAMS_H
#define CKD_KERNELS_COMMON_DITHER_PARAMS_H

/* Factors lie this far on both sides of 1, which spans 0.75 to 1.5 steps. */
#define DITHER_REACH (3.0f / 1024)

/* An even spread, by multiples of the golden ratio. The result is a float's bits, from 1 up to 2. */
#define DITHER_PHASE_BITS(offset) (0x3F800000u | (unsigned)(offset)*0x9E3779B9u >> 9)

#endif
