/* The Python shim: calls from Python into the library, without ctypes' cost on each one.
 *
 * An operation here takes only well-formed arguments. It declines any others, and they go to the
 * operation's general form in Python, which explains what is wrong or tidies them and calls again.
 * The shim imports nothing from Python or the library: the loader hands it their addresses.
 */
#ifndef MG_SHIM_H
#define MG_SHIM_H

#include "platform.h"
#include "shim_library.h"
#include "view.h"

typedef struct PyObject PyObject, PyTypeObject;
typedef void PyThreadState;
#include "python_abi.h"

#define DECLARE_POINTER(result, name, parameters) result(*name) parameters;
typedef struct {
  PYTHON_FUNCTIONS(DECLARE_POINTER)
} python_functions;
extern python_functions python;

/* ---- Calls. runtime/shim.py mirrors these two structures. ---- */

/* One loaded library. */
typedef struct {
  const library_functions *library;
  mg_context context;   /* with no pool and no scratch */
  PyObject *pool_owner; /* keeps `pool` alive; null for one thread */
  mg_pool *pool;
  struct spare *spare; /* scratch left by the last long call */
} session;

enum { MOST_ARGUMENTS = 32 };
typedef struct binding binding;

/* Absent and None arguments are null. Returns a new reference, or null with *status set to decline,
 * or null with *status left at MG_OK if Python has an exception pending. */
typedef PyObject *(*operation)(const binding *self, PyObject *const *arguments, mg_status *status);

/* One callable: a function, or a method of one layer. */
struct binding {
  session *session;
  operation run;
  PyObject *general; /* null to return a declined call's status as an int */
  void *handle;
  ptrdiff_t count, positional;  /* of arguments: in all, and those that need no keyword */
  ptrdiff_t required, optional; /* the first are needed, and bit i says that argument i may be None */
  PyObject *names[MOST_ARGUMENTS];
  ptrdiff_t values[MOST_ARGUMENTS]; /* the operation's own, such as a layer's sizes */
};

MG_INLINE PyObject *decline(mg_status *status) {
  *status = MG_ERROR_VALUE;
  return NULL;
}

bool is_none(PyObject *argument);

/* Leaves *value alone if the argument is absent. */
bool read_float(PyObject *argument, float *value);

/* Multiply-adds from which a call lets other Python threads run, and may use the pool. */
#define LONG_CALL 500000.0f

typedef mg_status (*task)(const binding *self, const void *data, const mg_context *context);
typedef mg_status (*scratch_query)(const binding *self, const void *data, const mg_context *context, size_t *size);

/* Runs a task of about `work` multiply-adds, with the scratch that it asks for if `query` is given. */
mg_status run_task(const binding *self, task run, scratch_query query, const void *data, float work);

/* ---- NumPy arrays ---- */

/* NumPy's kind letter, and log2 of the size. */
typedef struct {
  char kind;
  int shift;
} element;
#define FLOAT32 ((element){'f', 2})

typedef struct {
  char *data;
  int rank;
  bool writable;
  element type;
  const ptrdiff_t *shape, *strides; /* strides are in bytes */
} array;

void set_up_arrays(void *const *numpy, size_t header);
PyObject *type_of(PyObject *object);
void *data_of(PyObject *known_array);
bool is_numpy_complex(PyObject *argument);

/* False for anything but an aligned NumPy array of numbers in the native byte order. */
bool read_array(PyObject *argument, array *view);

/* Reads an array of any type, aligned or not. Its `shift` is rounded up, and so only bounds its reach. */
void read_bytes(PyObject *known_array, array *view);

MG_INLINE bool has_type(const array *view, element type) {
  return view->type.kind == type.kind && view->type.shift == type.shift;
}

MG_INLINE bool read_typed(PyObject *argument, element type, array *view) {
  return read_array(argument, view) && has_type(view, type);
}

/* In elements. */
MG_INLINE ptrdiff_t stride_of(const array *view, int axis) { return view->strides[axis] >> view->type.shift; }

/* Whether the address ranges meet. */
bool may_overlap(const array *one, const array *other);

/* Whether each stride steps past all that the smaller ones reach, so that the elements are distinct. */
bool strides_nest(const array *view);

/* A new reference to `given` if it is writable and has this type and shape, or to a new array if it
 * is null. Fails as an operation does. */
PyObject *take_output(PyObject *given, element type, int rank, const ptrdiff_t *shape, array *view, mg_status *status);

/* The same for a NumPy dtype, with the view as `read_bytes` gives it. */
PyObject *take_output_of(PyObject *given, PyObject *dtype, int rank, const ptrdiff_t *shape, array *view,
                         mg_status *status);

/* A new dense array with the type, shape and axis order of another. */
PyObject *new_array_like(PyObject *known_array, array *view);

/* Turns a reference to a 0-D array into one to its value. */
PyObject *as_scalar(PyObject *result);

/* ---- Products ---- */

/* What is particular to one kind of product. */
typedef struct {
  element result;
  mg_status (*multiply)(const binding *self, const void *data, const mg_operands *operands, const mg_context *context);
  scratch_query query; /* may be null; its data is the mg_operands */
  bool always_query;   /* short calls need scratch too */
  const void *data;
} product_kind;

/* np.matmul's rules: 1-D operands, and batch axes that broadcast. */
PyObject *run_product(const binding *self, const product_kind *kind, const array *a, const array *b, PyObject *out,
                      mg_status *status);

/* The same for a layer whose binding's first two values are its inputs and outputs. */
PyObject *run_layer(const binding *self, const product_kind *kind, const array *x, PyObject *out, mg_status *status);

#endif
