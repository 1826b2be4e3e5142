/* The contract between embeddings and their kernels. */
#ifndef MG_ROWS_H
#define MG_ROWS_H

#include "internal.h"

/* A kernel may prefetch this many rows ahead, so as many valid row numbers follow those it uses. */
enum { MG_ROWS_AHEAD = 16 };

/* Where floats go. */
typedef struct mg_rows_out {
  float *data;
  ptrdiff_t row_stride, column_stride;
} mg_rows_out;

/* Copies `size` bytes, at least one, from the start of each listed row. Strides are in bytes.
 * Rows are copied in order, and one may be copied onto itself. */
typedef void (*mg_copy_kernel)(const char *table, ptrdiff_t table_stride, const ptrdiff_t *rows, ptrdiff_t count,
                               char *out, ptrdiff_t out_stride, size_t size);

/* Writes the listed rows as floats. */
typedef void (*mg_expand_kernel)(const mg_table *table, const ptrdiff_t *rows, ptrdiff_t count, const mg_rows_out *out);

/* One row of the output: `factor` times the sum, in order, of the next `count` listed rows. */
typedef struct mg_rows_sum {
  int count;
  float factor;
} mg_rows_sum;

/* Writes `count` sums. With `resume`, the first one starts from what is there. */
typedef void (*mg_sum_kernel)(const mg_table *table, const ptrdiff_t *rows, const mg_rows_sum *sums, ptrdiff_t count,
                              const mg_rows_out *out, bool resume);

/* Those that a library was built without are null. */
typedef struct mg_rows_kernels {
  mg_copy_kernel copy;
  mg_expand_kernel expand[MG_INT8 + 1]; /* by precision */
  mg_sum_kernel sum[MG_INT8 + 1];
  bool (*to_halves)(const float *from, ptrdiff_t count, uint16_t *to); /* false if one overflowed */
  void (*to_levels)(const float *from, ptrdiff_t rows, ptrdiff_t columns, int8_t *to, float *scales); /* columns > 0 */
} mg_rows_kernels;

extern const mg_rows_kernels *const mg_rows_by_tier[];

#endif
