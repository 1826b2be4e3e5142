/* Kernels for float products too small or thin to repay packing A or buffering C. */
#ifndef MG_F32_SMALL_H
#define MG_F32_SMALL_H

#include "view.h"

typedef struct mg_f32_area mg_f32_area;

/* C = alpha * A * B + beta * C over an area. It returns MG_OK, so that a planned call can end by
 * jumping to it. */
typedef mg_status (*mg_f32_small_kernel)(const mg_f32_area *area, const float *a, const float *b, float *c);

/* A rectangle of C that one kernel covers. No size is zero. */
struct mg_f32_area {
  mg_f32_small_kernel run;
  ptrdiff_t rows, columns, depth;
  ptrdiff_t a_row, a_column, b_row, b_column, c_row, c_column; /* strides */
  float alpha, beta;
  bool scales; /* whether alpha isn't 1, or beta isn't 0 */
};

/* One product as a few areas: whole tiles, and the edges below and beside them. */
typedef struct mg_f32_areas {
  mg_f32_area whole; /* whose kernel runs the pieces, if there are several */
  int count;
  struct mg_f32_piece {
    mg_f32_area area;
    ptrdiff_t row, column;
  } pieces[4];
} mg_f32_areas;

enum { MG_F32_STRIDED_ROWS = 4 };

typedef struct mg_f32_small_kernels {
  /* Chooses the kernels for `areas->whole`, whose rows of B and of C are dense. */
  void (*cut)(mg_f32_areas *areas);
  /* What those would take, in the time of a tile kernel's vector multiply-adds. */
  float (*cost)(ptrdiff_t rows, ptrdiff_t columns, ptrdiff_t depth);
  mg_f32_small_kernel strided; /* for any strides */
} mg_f32_small_kernels;

extern const mg_f32_small_kernels *const mg_f32_small_by_tier[];

#endif
