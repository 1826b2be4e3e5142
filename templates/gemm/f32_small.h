/* The kernel for float products too small or thin to repay packing. It takes any strides. */
#ifndef MG_F32_SMALL_H
#define MG_F32_SMALL_H

#include "view.h"

enum { MG_F32_SMALL_ROWS = 4 };

typedef struct mg_f32_small_kernels {
  /* C = alpha * A * B + beta * C for one matrix of each, with the operands' row and column strides. */
  void (*multiply)(const mg_operands *strides, ptrdiff_t m, ptrdiff_t n, ptrdiff_t k, const float *a, const float *b,
                   float *c, float alpha, float beta);
} mg_f32_small_kernels;

extern const mg_f32_small_kernels *const mg_f32_small_by_tier[];

#endif
