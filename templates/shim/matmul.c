/* Laying NumPy operands out as the library's batches of matrices. */
#include "shim.h"

typedef struct {
  ptrdiff_t extent, a, b, c;
} batch_axis;

typedef struct {
  mg_operands operands; /* first, for the scratch query */
  const product_kind *kind;
  int a_shift, b_shift, outer_axes; /* the axes beyond the library's two */
  batch_axis axes[MOST_AXES];       /* innermost first */
} layout;

/* Axis `back` from the end of the batch axes. One that is missing or of extent 1 has no stride. */
MG_INLINE ptrdiff_t batch_extent(const array *view, int back) {
  return view->rank - 3 - back >= 0 ? view->shape[view->rank - 3 - back] : 1;
}

MG_INLINE ptrdiff_t batch_stride(const array *view, int back) {
  return batch_extent(view, back) == 1 ? 0 : stride_of(view, view->rank - 3 - back);
}

/* Merges batch axes that continue each other, and gives the library the innermost two. */
static void lay_out_batches(layout *l, const array *a, const array *b, const array *c, int batch_rank) {
  batch_axis *axes = l->axes;
  int count = 0;
  for (int back = 0; back < batch_rank; back++) {
    const int index = batch_rank - 1 - back;
    const batch_axis next = {c->shape[index], batch_stride(a, back), batch_stride(b, back), stride_of(c, index)};
    batch_axis *last = count ? &axes[count - 1] : NULL;
    if (last && next.a == last->extent * last->a && next.b == last->extent * last->b &&
        next.c == last->extent * last->c)
      last->extent *= next.extent;
    else if (next.extent != 1) axes[count++] = next;
  }
  while (count < 2) axes[count++] = (batch_axis){1, 0, 0, 0};
  mg_operands *o = &l->operands;
  o->shape.planes = axes[0].extent, o->shape.batches = axes[1].extent;
  o->a_strides.plane = axes[0].a, o->a_strides.batch = axes[1].a;
  o->b_strides.plane = axes[0].b, o->b_strides.batch = axes[1].b;
  o->c_strides.plane = axes[0].c, o->c_strides.batch = axes[1].c;
  l->outer_axes = count - 2;
}

static mg_status walk(const binding *self, const layout *l, int depth, mg_operands o, const mg_context *context) {
  if (!depth) return l->kind->multiply(self, l->kind->data, &o, context);
  const batch_axis *axis = &l->axes[depth + 1];
  for (ptrdiff_t index = 0; index < axis->extent; index++) {
    MG_TRY(walk(self, l, depth - 1, o, context));
    o.a = (const char *)o.a + axis->a * (1 << l->a_shift);
    o.b = (const char *)o.b + axis->b * (1 << l->b_shift);
    o.c = (char *)o.c + axis->c * (1 << l->kind->result.shift);
  }
  return MG_OK;
}

static mg_status multiply_all(const binding *self, const void *data, const mg_context *context) {
  const layout *l = data;
  if (l->outer_axes) return walk(self, l, l->outer_axes, l->operands, context);
  return l->kind->multiply(self, l->kind->data, &l->operands, context);
}

PyObject *run_product(const binding *self, const product_kind *kind, const array *a, const array *b, PyObject *out,
                      mg_status *status) {
  if (!a->rank || !b->rank) return decline(status);
  const bool has_rows = a->rank > 1, has_columns = b->rank > 1;
  const int b_depth_axis = b->rank - 1 - has_columns;
  const ptrdiff_t m = has_rows ? a->shape[a->rank - 2] : 1, k = a->shape[a->rank - 1];
  const ptrdiff_t n = has_columns ? b->shape[b->rank - 1] : 1;
  if (b->shape[b_depth_axis] != k) return decline(status);

  ptrdiff_t shape[MOST_AXES];
  float work = (float)m * (float)n * (float)k;
  const int batch_rank = (int)mg_max(mg_max(a->rank, b->rank) - 2, 0);
  for (int back = 0; back < batch_rank; back++) {
    const ptrdiff_t of_a = batch_extent(a, back), of_b = batch_extent(b, back);
    if (of_a != of_b && of_a != 1 && of_b != 1) return decline(status);
    work *= (float)(shape[batch_rank - 1 - back] = of_a == 1 ? of_b : of_a);
  }
  int rank = batch_rank;
  if (has_rows) shape[rank++] = m;
  if (has_columns) shape[rank++] = n;

  array c;
  PyObject *result = take_output(out, kind->result, rank, shape, &c, status);
  if (!result) return NULL;

  layout l;
  l.kind = kind;
  l.a_shift = a->type.shift;
  l.b_shift = b->type.shift;
  l.outer_axes = 0;
  l.operands =
      (mg_operands){{m, n, k, 1, 1},
                    a->data,
                    b->data,
                    c.data,
                    {has_rows ? stride_of(a, a->rank - 2) : 1, stride_of(a, a->rank - 1), 0, 0},
                    {stride_of(b, b_depth_axis), has_columns ? stride_of(b, b->rank - 1) : 1, 0, 0},
                    {has_rows ? stride_of(&c, batch_rank) : n, has_columns ? stride_of(&c, rank - 1) : 1, 0, 0}};
  if (batch_rank) lay_out_batches(&l, a, b, &c, batch_rank);

  /* The library checks that the output is distinct only along the axes that it is given. */
  if (out && self->general && (l.outer_axes || may_overlap(&c, a) || (b->data && may_overlap(&c, b))))
    *status = MG_ERROR_STRIDE;
  else *status = run_task(self, multiply_all, kind->always_query || work >= LONG_CALL ? kind->query : NULL, &l, work);
  if (*status == MG_OK) return rank || out ? result : as_scalar(result);
  python.Py_DecRef(result);
  return NULL;
}

PyObject *run_layer(const binding *self, const product_kind *kind, const array *x, PyObject *out, mg_status *status) {
  static const ptrdiff_t no_strides[2];
  const array weights = {NULL, 2, false, x->type, self->values, no_strides};
  return run_product(self, kind, x, &weights, out, status);
}
