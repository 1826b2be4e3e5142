/* mg.qgemm and mg.QLinear. */
#include "shim.h"

/* Without scratch, qgemm can be this deep. */
enum { QGEMM_STACK_DEPTH = 768 };

static bool read_bytes_type(PyObject *argument, array *view, mg_integer *type) {
  if (!read_array(argument, view)) return false;
  *type = view->type.kind == 'u' ? MG_TYPE_UINT8 : MG_TYPE_INT8;
  return view->type.shift == 0 && (view->type.kind == 'u' || view->type.kind == 'i');
}

MG_INLINE element element_of(mg_integer type) {
  return (element){type == MG_TYPE_UINT8 ? 'u' : 'i', type == MG_TYPE_INT32 ? 2 : type == MG_TYPE_INT16};
}

/* Leaves *value alone if the argument is absent. */
static bool read_int32(PyObject *argument, int32_t *value) {
  if (!argument) return true;
  const long long wide = python.PyLong_AsLongLong(argument);
  *value = (int32_t)wide;
  if (wide != -1 || !python.PyErr_Occurred()) return wide == *value;
  python.PyErr_Clear();
  return false;
}

MG_INLINE bool is_dense(const array *view, element type, ptrdiff_t n) {
  return has_type(view, type) && view->rank == 1 && view->shape[0] == n && (n < 2 || stride_of(view, 0) == 1);
}

/* The words of a requantization's `packed` array: see layers/requant.py. */
enum { KIND, TYPE, OFFSET, MULTIPLIER, SHIFT, ZERO_POINT, SCALES };

static bool read_requant(PyObject *packed, ptrdiff_t n, mg_requant *r) {
  array view;
  if (!read_array(packed, &view) || view.rank != 1 || view.shape[0] < SCALES ||
      !is_dense(&view, (element){'i', 2}, view.shape[0]))
    return false;
  const int32_t *words = (const int32_t *)view.data;
  const float *scales = (const float *)(words + SCALES);
  const ptrdiff_t count = view.shape[0] - SCALES;
  *r = (mg_requant){words[KIND],
                    words[TYPE],
                    words[OFFSET],
                    words[MULTIPLIER],
                    words[SHIFT],
                    count == 1 ? *scales : 0,
                    count > 1 ? scales : NULL,
                    words[ZERO_POINT]};
  return r->kind != MG_REQUANT_SCALE || count == 1 || count == n;
}

static mg_status scratch_size(const binding *self, const void *data, const mg_context *context, size_t *size) {
  return self->session->library->mg_qgemm_scratch_size(((const mg_operands *)data)->shape.k, context, size);
}

static mg_status multiply(const binding *self, const void *data, const mg_operands *o, const mg_context *context) {
  return self->session->library->mg_qgemm(&o->shape, data, o->a, &o->a_strides, o->b, &o->b_strides, o->c,
                                          &o->c_strides, context);
}

/* a, b, a_zero, b_zero, requant, out */
MG_API PyObject *shim_qgemm(const binding *self, PyObject *const *arguments, mg_status *status) {
  array a, b, zeros, out;
  mg_quantization q = {0};
  if (!read_bytes_type(arguments[0], &a, &q.a_type) || !read_bytes_type(arguments[1], &b, &q.b_type) || !a.rank ||
      !read_int32(arguments[2], &q.a_zero))
    return decline(status);
  const ptrdiff_t n = b.rank > 1 ? b.shape[b.rank - 1] : 1;
  if (arguments[3] && read_array(arguments[3], &zeros)) {
    if (!is_dense(&zeros, (element){'i', 2}, n) ||
        (arguments[5] && read_array(arguments[5], &out) && may_overlap(&out, &zeros)))
      return decline(status);
    q.b_zeros = (const int32_t *)zeros.data;
  } else if (!read_int32(arguments[3], &q.b_zero)) {
    return decline(status);
  }

  PyObject *packed = NULL, *result;
  if (arguments[4] && !(packed = python.PyObject_GetAttrString(arguments[4], "packed"))) {
    python.PyErr_Clear();
    return decline(status);
  }
  if (packed && !read_requant(packed, n, &q.requant)) {
    result = decline(status);
  } else {
    const bool deep = a.shape[a.rank - 1] > QGEMM_STACK_DEPTH;
    const product_kind kind = {element_of(q.requant.type), multiply, scratch_size, deep, &q};
    result = run_product(self, &kind, &a, &b, arguments[5], status);
  }
  python.Py_DecRef(packed);
  return result;
}

static mg_status apply(const binding *self, const void *data, const mg_operands *o, const mg_context *context) {
  return self->session->library->mg_qlinear_run_strided(self->handle, &o->shape, *(const mg_integer *)data, o->a,
                                                        &o->a_strides, o->c, &o->c_strides, context);
}

/* a, out. The binding's third value is the output's type. */
MG_API PyObject *shim_qlinear(const binding *self, PyObject *const *arguments, mg_status *status) {
  array a;
  mg_integer type;
  if (!read_bytes_type(arguments[0], &a, &type)) return decline(status);
  const product_kind kind = {element_of((mg_integer)self->values[2]), apply, scratch_size,
                             self->values[0] > MG_MOST_STACK_INPUTS, &type};
  return run_layer(self, &kind, &a, arguments[1], status);
}
