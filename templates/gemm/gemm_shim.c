/* mg.gemm and mg.Linear. */
#include "shim.h"

typedef struct {
  float alpha, beta;
} scales;

static mg_status scratch_size(const binding *self, const void *data, const mg_context *context, size_t *size) {
  (void)data;
  return self->session->library->mg_gemm_scratch_size(context, size);
}

static mg_status multiply(const binding *self, const void *data, const mg_operands *o, const mg_context *context) {
  const scales *by = data;
  return self->session->library->mg_gemm(&o->shape, by->alpha, o->a, &o->a_strides, o->b, &o->b_strides, by->beta, o->c,
                                         &o->c_strides, context);
}

/* a, b, out, alpha, beta */
MG_API PyObject *shim_gemm(const binding *self, PyObject *const *arguments, mg_status *status) {
  array a, b;
  scales by = {1.0f, 0.0f};
  if (!read_typed(arguments[0], FLOAT32, &a) || !read_typed(arguments[1], FLOAT32, &b) ||
      !read_float(arguments[3], &by.alpha) || !read_float(arguments[4], &by.beta) || (by.beta != 0.0f && !arguments[2]))
    return decline(status);
  const product_kind kind = {FLOAT32, multiply, scratch_size, false, &by};
  return run_product(self, &kind, &a, &b, arguments[2], status);
}

static mg_status apply(const binding *self, const void *data, const mg_operands *o, const mg_context *context) {
  (void)data;
  return self->session->library->mg_linear_run_strided(self->handle, &o->shape, o->a, &o->a_strides, o->c,
                                                       &o->c_strides, context);
}

static mg_status layer_scratch_size(const binding *self, const void *data, const mg_context *context, size_t *size) {
  (void)data;
  return self->session->library->mg_linear_scratch_size(self->handle, context, size);
}

/* x, out */
MG_API PyObject *shim_linear(const binding *self, PyObject *const *arguments, mg_status *status) {
  array x;
  if (!read_typed(arguments[0], FLOAT32, &x)) return decline(status);
  const product_kind kind = {FLOAT32, apply, layer_scratch_size, self->values[0] > MG_MOST_STACK_INPUTS, NULL};
  return run_layer(self, &kind, &x, arguments[1], status);
}
