/* mg.Embedding. */
#include "shim.h"

/* The binding's values. The table is a view that only the layer holds, so its shape stays put. */
enum { TABLE, ELEMENT_SIZE, PRECISION, SCALES, FROM_END, RESULT_TYPE, SUM, MEAN, INT_TYPE, INT64_TYPE };
enum { AS_IT_IS = -1 }; /* in place of a precision */

/* A call's worth in multiply-adds, for each byte that it reads. */
#define WORK_PER_BYTE 1.0f

/* Strides are in bytes. An axis belongs to the ids or to the table's rows, and has none in the other. */
typedef struct {
  ptrdiff_t extent, ids, table, out;
} axis;

typedef struct {
  const char *ids, *table;
  char *out;
} place;

typedef struct call call;
struct call {
  mg_status (*step)(const binding *self, const call *c, place at, const mg_context *context);
  const array *table, *out;
  place start;
  mg_ids ids;
  mg_bags bags;
  ptrdiff_t out_stride; /* between the results of the library's ids or bags */
  axis columns;
  int id_rank, outer_ids, outer; /* the axes beyond the library's, with the ids' first */
  axis axes[2 * MOST_AXES];
};

MG_INLINE PyObject *object_value(const binding *self, int index) { return (PyObject *)self->values[index]; }

/* Merges the axes of `view` from `first` on, which are the output's from `out_first` on, where they
 * continue each other. Returns the innermost, and adds the rest to the call's. */
MG_INLINE axis merge_axes(call *c, const array *view, int first, int out_first, bool of_ids) {
  axis innermost = {1, 0, 0, 0}, *last = &innermost;
  for (int index = view->rank - 1; index >= first; index--) {
    const ptrdiff_t stride = view->strides[index];
    const axis next = {view->shape[index], of_ids ? stride : 0, of_ids ? 0 : stride,
                       c->out->strides[out_first + index - first]};
    if (next.extent == 1) continue;
    if (last->extent == 1) *last = next;
    else if (next.ids == last->extent * last->ids && next.table == last->extent * last->table &&
             next.out == last->extent * last->out)
      last->extent *= next.extent;
    else *(last = &c->axes[c->outer++]) = next;
  }
  return innermost;
}

static mg_status walk(const binding *self, const call *c, __typeof__(c->step) step, int depth, place at,
                      const mg_context *context) {
  if (!depth) return step(self, c, at, context);
  const axis *along = &c->axes[depth - 1];
  for (ptrdiff_t index = 0; index < along->extent; index++) {
    MG_TRY(walk(self, c, step, depth - 1, at, context));
    at = (place){at.ids + along->ids, at.table + along->table, at.out + along->out};
  }
  return MG_OK;
}

MG_INLINE mg_ids ids_at(const call *c, place at) {
  mg_ids ids = c->ids;
  ids.data = at.ids;
  return ids;
}

MG_INLINE mg_table table_at(const binding *self, const call *c, place at) {
  const int shift = c->table->type.shift;
  return (mg_table){at.table,
                    c->table->shape[0],
                    c->columns.extent,
                    c->table->strides[0] >> shift,
                    c->columns.table >> shift,
                    (mg_precision)self->values[PRECISION],
                    (const float *)self->values[SCALES]};
}

static mg_status check(const binding *self, const call *c, place at, const mg_context *context) {
  const mg_ids ids = ids_at(c, at);
  (void)context;
  return self->session->library->mg_embedding_check(&ids, c->table->shape[0], NULL);
}

static mg_status gather(const binding *self, const call *c, place at, const mg_context *context) {
  int64_t shape[MOST_AXES], table_strides[MOST_AXES], out_strides[MOST_AXES];
  for (int index = 0; index < c->table->rank; index++) {
    shape[index] = c->table->shape[index];
    table_strides[index] = c->table->strides[index];
    out_strides[index] = index ? c->out->strides[c->id_rank + index - 1] : c->out_stride;
  }
  const mg_gather_layout layout = {(size_t)self->values[ELEMENT_SIZE], c->table->rank, shape, table_strides,
                                   out_strides};
  const mg_ids ids = ids_at(c, at);
  return self->session->library->mg_embedding_gather(&layout, at.table, &ids, at.out, context);
}

static mg_status expand(const binding *self, const call *c, place at, const mg_context *context) {
  const mg_table table = table_at(self, c, at);
  const mg_ids ids = ids_at(c, at);
  return self->session->library->mg_embedding_lookup(&table, &ids, (float *)at.out, c->out_stride >> 2,
                                                     c->columns.out >> 2, context);
}

static mg_status sum(const binding *self, const call *c, place at, const mg_context *context) {
  const mg_table table = table_at(self, c, at);
  return self->session->library->mg_embedding_bag(&table, &c->ids, &c->bags, (float *)at.out, c->out_stride >> 2,
                                                  c->columns.out >> 2, context);
}

/* Every id is checked before the first step writes. */
static mg_status run_steps(const binding *self, const void *data, const mg_context *context) {
  const call *c = data;
  if (c->outer) MG_TRY(walk(self, c, check, c->outer_ids, c->start, context));
  return walk(self, c, c->step, c->outer, c->start, context);
}

MG_INLINE bool read_ids(PyObject *argument, array *view) {
  return read_array(argument, view) && view->type.kind == 'i' && view->type.shift >= 2;
}

/* One id that is a number, such as an argmax. `view` points to `id`. */
static bool read_one_id(const binding *self, PyObject *argument, int64_t *id, array *view) {
  const PyObject *type = type_of(argument);
  if (type != object_value(self, INT_TYPE) && type != object_value(self, INT64_TYPE)) return false;
  *id = python.PyLong_AsLongLong(argument);
  *view = (array){(char *)id, 0, false, {'i', 3}, NULL, NULL};
  if (*id != -1 || !python.PyErr_Occurred()) return true;
  python.PyErr_Clear();
  return false;
}

MG_INLINE mg_ids list_of(const array *view, ptrdiff_t count, ptrdiff_t stride, bool from_end) {
  return (mg_ids){view->data, count, stride >> view->type.shift, view->type.shift == 3, from_end};
}

/* The result: `rank` axes of this shape, then those of a row. */
MG_INLINE PyObject *take_result(const binding *self, const array *table, int rank, const ptrdiff_t *leading,
                                PyObject *given, array *out, mg_status *status) {
  ptrdiff_t shape[2 * MOST_AXES];
  for (int index = 0; index < rank + table->rank - 1; index++)
    shape[index] = index < rank ? leading[index] : table->shape[index - rank + 1];
  return take_output_of(given, object_value(self, RESULT_TYPE), rank + table->rank - 1, shape, out, status);
}

/* `awkward` says that only the general form may pass this output. */
MG_INLINE PyObject *finish(const binding *self, const call *c, float ids, bool awkward, PyObject *result,
                           mg_status *status) {
  float work = ids * (float)self->values[ELEMENT_SIZE] * WORK_PER_BYTE;
  for (int index = 1; index < c->table->rank; index++) work *= (float)c->table->shape[index];
  *status = awkward && self->general ? MG_ERROR_STRIDE : run_task(self, run_steps, NULL, c, work);
  if (*status == MG_OK) return result;
  python.Py_DecRef(result);
  return NULL;
}

MG_INLINE bool overwrites(const binding *self, const array *out, const array *table, const array *ids) {
  static const ptrdiff_t dense = sizeof(float);
  const array scales = {(char *)self->values[SCALES], 1, false, FLOAT32, table->shape, &dense};
  return may_overlap(out, table) || may_overlap(out, ids) || (scales.data && may_overlap(out, &scales));
}

/* ids, out */
MG_API PyObject *shim_embedding(const binding *self, PyObject *const *arguments, mg_status *status) {
  array table, ids, out;
  int64_t one;
  if (!read_ids(arguments[0], &ids) && !read_one_id(self, arguments[0], &one, &ids)) return decline(status);
  read_bytes(object_value(self, TABLE), &table);
  PyObject *result = take_result(self, &table, ids.rank, ids.shape, arguments[1], &out, status);
  if (!result) return NULL;

  call c;
  c.table = &table, c.out = &out, c.id_rank = ids.rank, c.outer = 0;
  c.start = (place){ids.data, table.data, out.data};
  const axis list = merge_axes(&c, &ids, 0, 0, true);
  c.ids = list_of(&ids, list.extent, list.ids, self->values[FROM_END]);
  c.out_stride = list.out;
  c.outer_ids = c.outer;
  c.step = self->values[PRECISION] == AS_IT_IS ? gather : expand;
  if (c.step == expand) c.columns = merge_axes(&c, &table, 1, ids.rank, false);
  float count = 1;
  for (int index = 0; index < ids.rank; index++) count *= (float)ids.shape[index];
  const bool awkward = arguments[1] && (overwrites(self, &out, &table, &ids) || (c.outer && !strides_nest(&out)));
  return finish(self, &c, count, awkward, result, status);
}

/* ids, offsets, mode, out */
MG_API PyObject *shim_bag(const binding *self, PyObject *const *arguments, mg_status *status) {
  array table, ids, offsets, out;
  call c;
  const bool from_end = self->values[FROM_END], mean = arguments[2] == object_value(self, MEAN);
  if (self->values[PRECISION] == AS_IT_IS || !read_ids(arguments[0], &ids) ||
      (arguments[2] && !mean && arguments[2] != object_value(self, SUM)))
    return decline(status);
  if (arguments[1]) {
    if (ids.rank != 1 || !read_ids(arguments[1], &offsets) || offsets.rank != 1) return decline(status);
    c.ids = list_of(&ids, ids.shape[0], ids.strides[0], from_end);
    c.bags.offsets = list_of(&offsets, offsets.shape[0], offsets.strides[0], false);
  } else {
    if (ids.rank != 2) return decline(status);
    const ptrdiff_t bags = ids.shape[0], length = ids.shape[1], stride = ids.strides[length != 1];
    if (bags > 1 && length > 1 && ids.strides[0] != length * stride) return decline(status);
    c.ids = list_of(&ids, bags * length, stride, from_end);
    c.bags.offsets = (mg_ids){NULL, bags, 0, 0, 0};
  }
  read_bytes(object_value(self, TABLE), &table);
  PyObject *result = take_result(self, &table, 1, &c.bags.offsets.count, arguments[3], &out, status);
  if (!result) return NULL;

  c.step = sum, c.table = &table, c.out = &out, c.outer = c.outer_ids = 0;
  c.start = (place){ids.data, table.data, out.data};
  c.bags.mode = mean ? MG_BAG_MEAN : MG_BAG_SUM;
  c.out_stride = out.strides[0];
  c.columns = merge_axes(&c, &table, 1, 1, false);
  const bool awkward = arguments[3] && (overwrites(self, &out, &table, &ids) || (c.outer && !strides_nest(&out)) ||
                                        (arguments[1] && may_overlap(&out, &offsets)));
  return finish(self, &c, (float)c.ids.count, awkward, result, status);
}
