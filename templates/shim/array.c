/* Reading and making NumPy arrays, through the structures and the table of NumPy 2's ABI. */
#include "shim.h"

#define SWAPPED (__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__ ? '>' : '<')

static void *const *numpy;
static size_t header;

void set_up_arrays(void *const *table, size_t object_header) {
  numpy = table;
  header = object_header;
}

MG_INLINE void *fields_of(PyObject *object) { return (char *)object + header; }

/* An object's header ends with it. */
PyObject *type_of(PyObject *object) { return ((PyObject **)fields_of(object))[-1]; }

void *data_of(PyObject *known_array) { return ((array_fields *)fields_of(known_array))->data; }

MG_INLINE bool is_array(PyObject *argument) {
  PyObject *type = type_of(argument);
  return type == numpy[ARRAY_TYPE] || python.PyType_IsSubtype(type, numpy[ARRAY_TYPE]);
}

bool is_numpy_complex(PyObject *argument) { return python.PyType_IsSubtype(type_of(argument), numpy[COMPLEX_TYPE]); }

void read_bytes(PyObject *known_array, array *view) {
  const array_fields *fields = fields_of(known_array);
  const dtype_fields *dtype = fields_of(fields->dtype);
  const int shift = dtype->size > 1 ? 64 - __builtin_clzll((uint64_t)dtype->size - 1) : 0;
  *view = (array){fields->data,         fields->rank,  fields->flags & WRITABLE,
                  {dtype->kind, shift}, fields->shape, fields->strides};
}

bool read_array(PyObject *argument, array *view) {
  if (!is_array(argument)) return false;
  const array_fields *fields = fields_of(argument);
  const dtype_fields *dtype = fields_of(fields->dtype);
  const char kind = dtype->kind;
  if (kind != 'f' && kind != 'i' && kind != 'u' && kind != 'b') return false;
  if (dtype->byte_order == SWAPPED || dtype->size > 8 || !(fields->flags & ALIGNED)) return false;
  *view = (array){fields->data,  fields->rank,   fields->flags & WRITABLE, {kind, __builtin_ctz((unsigned)dtype->size)},
                  fields->shape, fields->strides};
  return true;
}

/* The addresses from `low` up to `high`, which are equal for an empty array. */
MG_INLINE void find_range(const array *view, uintptr_t *low, uintptr_t *high) {
  *low = (uintptr_t)view->data;
  *high = *low + ((uintptr_t)1 << view->type.shift);
  for (int axis = 0; axis < view->rank; axis++) {
    if (!view->shape[axis]) {
      *low = *high = 0;
      return;
    }
    const uintptr_t reach = (uintptr_t)(view->shape[axis] - 1) * (uintptr_t)view->strides[axis];
    if (view->strides[axis] < 0) *low += reach;
    else *high += reach;
  }
}

bool may_overlap(const array *one, const array *other) {
  uintptr_t low, high, other_low, other_high;
  find_range(one, &low, &high);
  find_range(other, &other_low, &other_high);
  return low < other_high && other_low < high;
}

bool strides_nest(const array *view) {
  for (int axis = 0; axis < view->rank; axis++) {
    const size_t step = mg_magnitude(view->strides[axis]);
    size_t inside = (size_t)1 << view->type.shift;
    for (int other = 0; other < view->rank; other++)
      if (other != axis && mg_magnitude(view->strides[other]) <= step)
        inside += (size_t)(view->shape[other] - 1) * mg_magnitude(view->strides[other]);
    if (step < inside && view->shape[axis] > 1) return false;
  }
  return true;
}

/* It takes over the reference to `dtype`. */
MG_INLINE PyObject *new_array(PyObject *dtype, int rank, const ptrdiff_t *shape, array *view) {
  PyObject *(*make)(PyObject *, PyObject *, int, const ptrdiff_t *, void *, void *, int, void *) =
      numpy[NEW_FROM_DESCR];
  PyObject *made = make(numpy[ARRAY_TYPE], dtype, rank, shape, NULL, NULL, 0, NULL);
  if (made) read_bytes(made, view);
  return made;
}

MG_INLINE PyObject *take_given(PyObject *given, int rank, const ptrdiff_t *shape, const array *view,
                               mg_status *status) {
  if (!view->writable || view->rank != rank) return decline(status);
  for (int axis = 0; axis < rank; axis++)
    if (view->shape[axis] != shape[axis]) return decline(status);
  python.Py_IncRef(given);
  return given;
}

PyObject *take_output(PyObject *given, element type, int rank, const ptrdiff_t *shape, array *view, mg_status *status) {
  if (given) return read_typed(given, type, view) ? take_given(given, rank, shape, view, status) : decline(status);
  /* NumPy accepts a type's letter in place of its number. */
  const char *letters = type.kind == 'f' ? " efd" : type.kind == 'i' ? "bhiq" : type.kind == 'u' ? "BHIQ" : "?";
  PyObject *(*dtype_for)(int) = numpy[DESCR_FROM_TYPE];
  return new_array(dtype_for(letters[type.shift]), rank, shape, view);
}

PyObject *take_output_of(PyObject *given, PyObject *dtype, int rank, const ptrdiff_t *shape, array *view,
                         mg_status *status) {
  if (!given) {
    python.Py_IncRef(dtype);
    return new_array(dtype, rank, shape, view);
  }
  if (!is_array(given)) return decline(status);
  const array_fields *fields = fields_of(given);
  unsigned char (*equivalent)(PyObject *, PyObject *) = numpy[EQUIVALENT_TYPES];
  if (!(fields->flags & ALIGNED) || (fields->dtype != dtype && !equivalent(fields->dtype, dtype)))
    return decline(status);
  read_bytes(given, view);
  return take_given(given, rank, shape, view, status);
}

PyObject *new_array_like(PyObject *known_array, array *view) {
  PyObject *(*make)(PyObject *, int, PyObject *, int) = numpy[NEW_LIKE];
  PyObject *made = make(known_array, KEEP_ORDER, NULL, false);
  if (made) read_bytes(made, view);
  return made;
}

PyObject *as_scalar(PyObject *result) {
  PyObject *(*unwrap)(PyObject *) = numpy[RETURN];
  return unwrap(result);
}
