/* mg.elementwise: NumPy's broadcasting, as planes for an expression's kernel. */
#include "elementwise.h"
#include "parallel.h"
#include "shim.h"

enum { KERNEL, FLOAT_TYPE }; /* the binding's values */

/* A call's worth in multiply-adds, for each element of each operand. */
#define WORK_PER_ELEMENT 4.0f

typedef struct {
  mg_elementwise_kernel *kernel;
  int count; /* of operands, with the output last */
  array operands[MOST_ARGUMENTS];
  int rank; /* of the loops, innermost first */
  int axes[MOST_AXES];
  ptrdiff_t extents[MOST_AXES];
  float elements;
} call;

/* In floats, along one of the output's axes. */
MG_INLINE ptrdiff_t stride_along(const call *c, int operand, int axis) {
  const array *view = &c->operands[operand];
  const int own = axis - (c->operands[c->count - 1].rank - view->rank);
  return own < 0 || view->shape[own] == 1 ? 0 : view->strides[own] >> 2;
}

/* Loops in the order of the output's memory, with one loop for axes that continue each other. */
static void plan_loops(call *c) {
  const array *out = &c->operands[c->count - 1];
  int sorted = 0;
  for (int axis = out->rank - 1; axis >= 0; axis--) {
    if (out->shape[axis] == 1) continue;
    int at = sorted++;
    for (; at && mg_magnitude(out->strides[c->axes[at - 1]]) > mg_magnitude(out->strides[axis]); at--)
      c->axes[at] = c->axes[at - 1];
    c->axes[at] = axis;
  }
  c->rank = 0;
  for (int index = 0; index < sorted; index++) {
    const int axis = c->axes[index], last = c->rank - 1;
    bool continues = last >= 0;
    for (int operand = 0; continues && operand < c->count; operand++)
      continues = stride_along(c, operand, axis) == c->extents[last] * stride_along(c, operand, c->axes[last]);
    if (continues) {
      c->extents[last] *= out->shape[axis];
    } else {
      c->axes[c->rank] = axis;
      c->extents[c->rank++] = out->shape[axis];
    }
  }
  /* A kernel call has its own cost, so a tiny plane takes its rows from a longer loop instead. */
  for (int loop = 2; loop < c->rank && c->extents[0] * c->extents[1] < 64; loop++) {
    if (c->extents[loop] <= c->extents[1]) continue;
    const int axis = c->axes[1];
    const ptrdiff_t extent = c->extents[1];
    c->axes[1] = c->axes[loop], c->extents[1] = c->extents[loop];
    c->axes[loop] = axis, c->extents[loop] = extent;
  }
}

/* Runs [first, end) of one loop, and the whole of those inside it. */
static void walk(const call *c, int loop, ptrdiff_t first, ptrdiff_t end, const mg_plane *from) {
  mg_plane planes[MOST_ARGUMENTS];
  for (ptrdiff_t index = first; index < (loop > 1 ? end : first + 1); index++) {
    for (int operand = 0; operand < c->count; operand++) {
      planes[operand] = from[operand];
      if (index) planes[operand].data += index * stride_along(c, operand, c->axes[loop]);
    }
    if (loop > 1) walk(c, loop - 1, 0, c->extents[loop - 1], planes);
    else if (loop == 1) c->kernel(planes, end - first, c->extents[0]);
    else c->kernel(planes, 1, end - first);
  }
}

static void run_range(const void *data, ptrdiff_t first, ptrdiff_t end) {
  const call *c = data;
  mg_plane planes[MOST_ARGUMENTS];
  for (int operand = 0; operand < c->count; operand++)
    planes[operand] =
        (mg_plane){(float *)c->operands[operand].data, c->rank > 1 ? stride_along(c, operand, c->axes[1]) : 0,
                   c->rank > 0 ? stride_along(c, operand, c->axes[0]) : 0};
  walk(c, c->rank - 1, first, end, planes);
}

static mg_status run_loops(const binding *self, const void *data, const mg_context *context) {
  const call *c = data;
  (void)self;
  if (c->elements)
    mg_share_out(context, c->rank ? c->extents[c->rank - 1] : 1, c->elements * 4 * (float)c->count, run_range, c);
  return MG_OK;
}

/* Widens a shape, which ends at `end`, to hold a view's. False if the two don't broadcast. */
MG_INLINE bool broadcast(ptrdiff_t *end, int *rank, const array *view) {
  for (int back = 1; back <= view->rank; back++) {
    const ptrdiff_t extent = view->shape[view->rank - back];
    if (back > *rank || end[-back] == 1) end[-back] = extent;
    else if (extent != 1 && extent != end[-back]) return false;
  }
  *rank = (int)mg_max(*rank, view->rank);
  return true;
}

/* Whether the output's elements are distinct, and each input is apart from it or is the same view. */
static bool is_safe(const call *c) {
  const int last = c->count - 1;
  const array *out = &c->operands[last];
  for (int operand = 0; operand < last; operand++) {
    if (!may_overlap(out, &c->operands[operand])) continue;
    if (c->operands[operand].data != out->data) return false;
    for (int axis = 0; axis < out->rank; axis++)
      if (stride_along(c, operand, axis) != stride_along(c, last, axis)) return false;
  }
  return strides_nest(out);
}

/* As in NumPy, a new output has the axis order of the first input that is as large. */
static PyObject *new_output(call *c, PyObject *const *arguments, int rank, const ptrdiff_t *shape, mg_status *status) {
  array *out = &c->operands[c->count - 1];
  for (int operand = 0; rank > 1 && operand < c->count - 1; operand++) {
    const array *view = &c->operands[operand];
    bool whole = view->rank == rank;
    for (int axis = 0; whole && axis < rank; axis++)
      whole = view->shape[axis] == shape[axis] && (view->strides[axis] || shape[axis] == 1);
    if (whole) return new_array_like(arguments[operand], out);
  }
  return take_output(NULL, FLOAT32, rank, shape, out, status);
}

/* the expression's names, out */
MG_API PyObject *shim_elementwise(const binding *self, PyObject *const *arguments, mg_status *status) {
  call c;
  float numbers[MOST_ARGUMENTS];
  ptrdiff_t shape[MOST_AXES], *end = shape + MOST_AXES;
  const int inputs = (int)self->required;
  int rank = 0;
  for (int input = 0; input < inputs; input++) {
    array *view = &c.operands[input];
    if (type_of(arguments[input]) == (PyObject *)self->values[FLOAT_TYPE]) {
      read_float(arguments[input], &numbers[input]);
      *view = (array){(char *)&numbers[input], 0, false, FLOAT32, NULL, NULL};
    } else if (!read_typed(arguments[input], FLOAT32, view) || !broadcast(end, &rank, view)) {
      return decline(status);
    }
  }
  c.kernel = (mg_elementwise_kernel *)self->values[KERNEL];
  c.count = inputs + 1;
  PyObject *given = arguments[inputs];
  array *out = &c.operands[inputs];
  if (given && (!read_typed(given, FLOAT32, out) || !broadcast(end, &rank, out))) return decline(status);
  PyObject *result = given ? take_output(given, FLOAT32, rank, end - rank, out, status)
                           : new_output(&c, arguments, rank, end - rank, status);
  if (!result) return NULL;
  if (given && self->general && !is_safe(&c)) {
    python.Py_DecRef(result);
    return decline(status);
  }
  c.elements = 1;
  for (int axis = 0; axis < rank; axis++) c.elements *= (float)out->shape[axis];
  plan_loops(&c);
  run_task(self, run_loops, NULL, &c, c.elements * (float)c.count * WORK_PER_ELEMENT);
  return rank || given ? result : as_scalar(result);
}
