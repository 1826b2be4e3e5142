/* Checking and simplifying strided operands. */
#ifndef MG_VIEW_H
#define MG_VIEW_H

#include "internal.h"

/* The operands of a product, whatever their element types. */
typedef struct mg_operands {
  mg_shape shape;
  const void *a, *b;
  void *c;
  mg_strides a_strides, b_strides, c_strides;
} mg_operands;

MG_INLINE mg_status mg_check_shape(const mg_shape *shape) {
  return (shape->m | shape->n | shape->k | shape->batches | shape->planes) < 0 ? MG_ERROR_SIZE : MG_OK;
}

MG_INLINE bool mg_is_empty(const mg_shape *shape) {
  return !shape->m || !shape->n || !shape->batches || !shape->planes;
}

/* Checks a stack of rows x columns matrices, of `size` bytes an element, whose batch axes are the
 * shape's. No extent may be zero. */
mg_status mg_check_input(const void *data, const mg_strides *strides, const mg_shape *shape, ptrdiff_t rows,
                         ptrdiff_t columns, size_t size);

/* Checks the same of a product's output, and that its elements are distinct. */
mg_status mg_check_output(const void *data, const mg_strides *strides, const mg_shape *shape, size_t size);

/* Turns batch axes over which B is broadcast into more rows where the strides allow it, and gives
 * each matrix axis of extent 1 a stride of 1, so that it counts as dense. */
void mg_simplify(mg_operands *operands);

/* Rewrites C = A B as C^T = B^T A^T. */
void mg_transpose(mg_operands *operands);

#endif
