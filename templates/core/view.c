#include "view.h"

MG_INLINE bool reach(size_t *span, ptrdiff_t extent, ptrdiff_t stride) {
  return mg_grow(span, (size_t)extent - 1, mg_magnitude(stride));
}

mg_status mg_check_input(const void *data, const mg_strides *strides, const mg_shape *shape, ptrdiff_t rows,
                         ptrdiff_t columns, size_t size) {
  size_t span = 1, bytes = 0;
  if (!data) return MG_ERROR_NULL;
  /* The usual matrix is so far from the limit that no multiplication is needed. */
  const size_t bits = (size_t)(rows | columns | strides->row | strides->column);
  if ((shape->batches | shape->planes) == 1 && size <= 4 && !(bits >> (4 * sizeof bits - 3))) return MG_OK;
  bool fits = mg_max(rows, columns) <= MG_MAX_BYTES && reach(&span, rows, strides->row) &&
              reach(&span, columns, strides->column);
  if ((shape->batches | shape->planes) != 1)
    fits = fits && reach(&span, shape->batches, strides->batch) && reach(&span, shape->planes, strides->plane);
  return fits && mg_grow(&bytes, span, size) ? MG_OK : MG_ERROR_SIZE;
}

mg_status mg_check_output(const void *data, const mg_strides *strides, const mg_shape *shape, size_t size) {
  MG_TRY(mg_check_input(data, strides, shape, shape->m, shape->n, size));
  if ((shape->batches | shape->planes) == 1 && strides->column == 1 && strides->row >= shape->n) return MG_OK;
  const ptrdiff_t extents[] = {shape->m, shape->n, shape->batches, shape->planes};
  const size_t steps[] = {mg_magnitude(strides->row), mg_magnitude(strides->column), mg_magnitude(strides->batch),
                          mg_magnitude(strides->plane)};
  for (int axis = 0; axis < 4; axis++) {
    if (extents[axis] == 1) continue;
    size_t inner = 0;
    for (int other = 0; other < 4; other++)
      if (other != axis && steps[other] <= steps[axis]) inner += (size_t)(extents[other] - 1) * steps[other];
    if (steps[axis] <= inner) return MG_ERROR_STRIDE;
  }
  return MG_OK;
}

static void fold_into_rows(mg_operands *o, ptrdiff_t *extent, ptrdiff_t a_step, ptrdiff_t c_step) {
  const size_t m = (size_t)o->shape.m;
  if (m == 1) {
    o->a_strides.row = a_step;
    o->c_strides.row = c_step;
  } else if ((size_t)a_step != m * (size_t)o->a_strides.row || (size_t)c_step != m * (size_t)o->c_strides.row) {
    return;
  }
  o->shape.m *= *extent;
  *extent = 1;
}

void mg_simplify(mg_operands *o) {
  if (o->shape.planes > 1 && !o->b_strides.plane)
    fold_into_rows(o, &o->shape.planes, o->a_strides.plane, o->c_strides.plane);
  if (o->shape.batches > 1 && !o->b_strides.batch)
    fold_into_rows(o, &o->shape.batches, o->a_strides.batch, o->c_strides.batch);
  if (o->shape.m == 1) o->a_strides.row = o->c_strides.row = 1;
  if (o->shape.n == 1) o->b_strides.column = o->c_strides.column = 1;
  if (o->shape.k == 1) o->a_strides.column = o->b_strides.row = 1;
}

MG_INLINE mg_strides flipped(mg_strides s) { return (mg_strides){s.column, s.row, s.batch, s.plane}; }

void mg_transpose(mg_operands *o) {
  const mg_operands was = *o;
  o->shape.m = was.shape.n;
  o->shape.n = was.shape.m;
  o->a = was.b;
  o->b = was.a;
  o->a_strides = flipped(was.b_strides);
  o->b_strides = flipped(was.a_strides);
  o->c_strides = flipped(was.c_strides);
}
