/* Quantized products and layers. Both operands become int8 words, and the zero points go into the
 * epilogue with each line's sum, so the result is the CPU's to the bit. */
#include "cl_product.h"
#include "q8.h"

struct mg_cl_qlinear {
  mg_cl_device *device;
  mg_cl_weights weights;
  mg_quantization quantization; /* its pointers are never followed */
};

/* The zero point of the same values once they are int8. It may wrap, as the sums do. */
MG_INLINE int signed_zero(int32_t zero, mg_integer type) {
  return (int)((uint32_t)zero - (type == MG_TYPE_UINT8 ? 128 : 0));
}

MG_INLINE mg_cl_origin origin_of(mg_integer type) { return type == MG_TYPE_UINT8 ? MG_CL_FROM_UINT8 : MG_CL_FROM_INT8; }

/* Leaves *terms null if all the columns are alike. */
static mg_status upload_columns(mg_cl_device *device, const mg_quantization *q, ptrdiff_t n, cl_mem *terms) {
  const float *scales = q->requant.kind == MG_REQUANT_SCALE ? q->requant.scales : NULL;
  if (!n || (!q->b_zeros && !q->bias && !scales)) return MG_OK;
  if (n > MG_CL_MOST_BYTES / (ptrdiff_t)sizeof(mg_cl_column)) return MG_ERROR_DEVICE_LIMIT;
  mg_cl_column *columns = malloc((size_t)n * sizeof *columns);
  if (!columns) return MG_ERROR_MEMORY;
  for (ptrdiff_t j = 0; j < n; j++)
    columns[j] = (mg_cl_column){signed_zero(q->b_zeros ? q->b_zeros[j] : q->b_zero, q->b_type),
                                q->bias ? q->bias[j] : 0, scales ? scales[j] : q->requant.scale};
  const mg_status status = mg_cl_allocate(device, columns, (size_t)n * sizeof *columns, terms);
  free(columns);
  return status;
}

/* Packs A and queues a product whose B, C and terms are set. */
static mg_status multiply(const mg_cl_context *call, const mg_quantization *q, mg_integer a_type, mg_operands *o,
                          mg_cl_product *product) {
  const mg_requant *r = &q->requant;
  const int size = (int)mg_size_of(r->type), high = r->type == MG_TYPE_UINT8 ? UINT8_MAX : INT32_MAX >> (32 - 8 * size);
  product->p.quantized = true;
  product->p.integers = (mg_cl_integers){.requant = r->kind,
                                         .size = size,
                                         .low = r->type == MG_TYPE_UINT8 ? 0 : -high - 1,
                                         .high = high,
                                         .depth = (int)o->shape.k,
                                         .a_zero = signed_zero(q->a_zero, a_type),
                                         .offset = r->offset,
                                         .multiplier = r->multiplier,
                                         .shift = r->shift,
                                         .zero_point = r->zero_point,
                                         .every = {signed_zero(q->b_zero, q->b_type), 0, r->scale}};
  MG_TRY(mg_cl_take_words(call, &o->shape, false, origin_of(a_type), o->a, &o->a_strides, product));
  o->shape.k = mg_cl_quads(o->shape.k);
  return mg_cl_queue_product(call, &o->shape, product);
}

static mg_status qgemm(const mg_cl_context *call, const mg_quantization *q, mg_operands o) {
  mg_cl_device *device = call->device;
  const mg_shape *shape = &o.shape;
  const mg_cl_view *c = o.c;
  MG_TRY(mg_check_shape(shape));
  MG_TRY(mg_q8_check(q, q->a_type, shape->n, shape->k));
  if (mg_is_empty(shape)) return MG_OK;
  const size_t size = (size_t)mg_size_of(q->requant.type);
  MG_TRY(mg_cl_check_output(device, c, &o.c_strides, shape, size));
  if (shape->k) {
    MG_TRY(mg_cl_check_input(device, o.a, &o.a_strides, shape, shape->m, shape->k, 1));
    MG_TRY(mg_cl_check_input(device, o.b, &o.b_strides, shape, shape->k, shape->n, 1));
  }
  mg_simplify(&o);
  mg_cl_product product = {
      .p = {.last_column = (int)mg_round_up(shape->n, 4) - 4, .c = mg_cl_matrix_of(c, &o.c_strides, size)},
      .form = FORM_WORDS,
      .c = c->buffer->memory};
  MG_TRY(mg_cl_take_words(call, shape, true, origin_of(q->b_type), o.b, &o.b_strides, &product));
  MG_TRY(upload_columns(device, q, shape->n, &product.terms));
  return mg_cl_release(device, product.terms, multiply(call, q, q->a_type, &o, &product));
}

mg_status mg_cl_qgemm(const mg_shape *shape, const mg_quantization *quantization, const mg_cl_view *a,
                      const mg_strides *a_strides, const mg_cl_view *b, const mg_strides *b_strides,
                      const mg_cl_view *c, const mg_strides *c_strides, const mg_cl_context *context) {
  if (!shape || !quantization || !a_strides || !b_strides || !c_strides) return MG_ERROR_NULL;
  const mg_operands operands = {*shape, a, b, (void *)c, *a_strides, *b_strides, *c_strides};
  MG_CL_CALL(context, qgemm(&call, quantization, operands));
}

static mg_status create(const mg_cl_context *call, const mg_qlinear_weights *w, mg_cl_qlinear **layer) {
  if (!w || !layer) return MG_ERROR_NULL;
  MG_TRY(mg_q8_check_layer(w));
  const mg_quantization *q = &w->quantization;
  mg_cl_qlinear *made = mg_cl_object_create(call->device, sizeof *made);
  if (!made) return MG_ERROR_MEMORY;
  made->device = call->device;
  made->quantization = *q;
  const mg_cl_rows rows = {w->weight, MG_INT8,          NULL,           q->b_type == MG_TYPE_UINT8, 1, w->outputs,
                           w->inputs, w->output_stride, w->input_stride};
  mg_status status = mg_cl_upload_weights(call, &rows, MG_INT8, &made->weights);
  if (status == MG_OK) status = upload_columns(call->device, q, w->outputs, &made->weights.terms);
  if (status == MG_OK) *layer = made;
  else mg_cl_qlinear_destroy(made);
  return status;
}

mg_status mg_cl_qlinear_create(const mg_qlinear_weights *weights, const mg_cl_context *context, mg_cl_qlinear **layer) {
  MG_CL_CALL(context, create(&call, weights, layer));
}

static mg_status run(const mg_cl_context *call, const mg_cl_qlinear *layer, const mg_shape *shape, mg_integer a_type,
                     const mg_cl_view *a, const mg_strides *a_strides, const mg_cl_view *y,
                     const mg_strides *y_strides) {
  if (!layer) return MG_ERROR_NULL;
  const mg_quantization *q = &layer->quantization;
  const size_t size = (size_t)mg_size_of(q->requant.type);
  if (!mg_q8_accepts(q->a_type, a_type)) return MG_ERROR_VALUE;
  MG_TRY(mg_cl_check_layer(call, layer->device, &layer->weights, shape, a, a_strides, 1, y, y_strides, size));
  if (mg_is_empty(shape)) return MG_OK;
  mg_operands o = {*shape, a, NULL, NULL, *a_strides, {0}, *y_strides};
  mg_simplify(&o);
  mg_cl_product product = mg_cl_layer_product(&layer->weights, y, &o.c_strides, size);
  return multiply(call, q, a_type, &o, &product);
}

mg_status mg_cl_qlinear_run_strided(const mg_cl_qlinear *layer, const mg_shape *shape, mg_integer a_type,
                                    const mg_cl_view *a, const mg_strides *a_strides, const mg_cl_view *y,
                                    const mg_strides *y_strides, const mg_cl_context *context) {
  MG_CL_CALL(context, run(&call, layer, shape, a_type, a, a_strides, y, y_strides));
}

mg_status mg_cl_qlinear_destroy(mg_cl_qlinear *layer) {
  return layer ? mg_cl_object_destroy(layer->device, layer, mg_cl_drop_weights(layer->device, &layer->weights)) : MG_OK;
}
