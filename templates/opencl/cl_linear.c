/* Dense layers of every precision. */
#include "cl_product.h"

struct mg_cl_linear {
  mg_cl_device *device;
  mg_cl_weights weights;
  mg_activation activation;
};

mg_status mg_cl_queue_dense(const mg_cl_context *call, const mg_cl_weights *weights, mg_activation activation,
                            const mg_shape *shape, const mg_cl_view *x, const mg_strides *x_strides,
                            const mg_cl_view *y, const mg_strides *y_strides) {
  /* With no inputs, the output stands in for x and is never read. */
  mg_operands o = {*shape, shape->k ? x : y, NULL, NULL, shape->k ? *x_strides : (mg_strides){0, 1, 0, 0},
                   {0},    *y_strides};
  mg_simplify(&o);
  mg_cl_product product = mg_cl_layer_product(weights, y, &o.c_strides, sizeof(float));
  product.p.activation = activation;
  if (weights->form == FORM_WORDS) {
    MG_TRY(mg_cl_take_words(call, &o.shape, false, MG_CL_FROM_FLOAT, o.a, &o.a_strides, &product));
    o.shape.k = mg_cl_quads(o.shape.k);
  } else {
    MG_TRY(mg_cl_take_floats(call, &o.shape, o.a, &o.a_strides, &product));
  }
  return mg_cl_queue_product(call, &o.shape, &product);
}

static mg_status upload_bias(mg_cl_device *device, const float *bias, mg_cl_weights *weights) {
  if (!bias || !weights->columns) return MG_OK;
  const size_t size = (size_t)weights->columns * sizeof(float);
  float *padded = malloc(size);
  if (!padded) return MG_ERROR_MEMORY;
  for (ptrdiff_t column = 0; column < weights->columns; column++)
    padded[column] = column < weights->outputs ? bias[column] : 0;
  const mg_status status = mg_cl_allocate(device, padded, size, &weights->terms);
  free(padded);
  return status;
}

static mg_status create(const mg_cl_context *call, const mg_linear_weights *w, mg_cl_linear **layer) {
  if (!w || !layer) return MG_ERROR_NULL;
  if ((unsigned)w->activation > MG_HARD_SIGMOID || (unsigned)w->precision > MG_F16_COMPUTE) return MG_ERROR_VALUE;
  if (w->precision == MG_INT8 && w->inputs > INT32_MAX / (127 * 127)) return MG_ERROR_OVERFLOW;
  mg_cl_linear *made = mg_cl_object_create(call->device, sizeof *made);
  if (!made) return MG_ERROR_MEMORY;
  made->device = call->device;
  made->activation = w->activation;
  const mg_cl_rows rows = {w->weight, MG_F32, NULL, false, 1, w->outputs, w->inputs, w->output_stride, w->input_stride};
  mg_status status = mg_cl_upload_weights(call, &rows, w->precision, &made->weights);
  if (status == MG_OK) status = upload_bias(call->device, w->bias, &made->weights);
  if (status == MG_OK) *layer = made;
  else mg_cl_linear_destroy(made);
  return status;
}

mg_status mg_cl_linear_create(const mg_linear_weights *weights, const mg_cl_context *context, mg_cl_linear **layer) {
  MG_CL_CALL(context, create(&call, weights, layer));
}

static mg_status run(const mg_cl_context *call, const mg_cl_linear *layer, const mg_shape *shape, const mg_cl_view *x,
                     const mg_strides *x_strides, const mg_cl_view *y, const mg_strides *y_strides) {
  if (!layer) return MG_ERROR_NULL;
  MG_TRY(mg_cl_check_layer(call, layer->device, &layer->weights, shape, x, x_strides, sizeof(float), y, y_strides,
                           sizeof(float)));
  return mg_is_empty(shape)
             ? MG_OK
             : mg_cl_queue_dense(call, &layer->weights, layer->activation, shape, x, x_strides, y, y_strides);
}

mg_status mg_cl_linear_run_strided(const mg_cl_linear *layer, const mg_shape *shape, const mg_cl_view *x,
                                   const mg_strides *x_strides, const mg_cl_view *y, const mg_strides *y_strides,
                                   const mg_cl_context *context) {
  MG_CL_CALL(context, run(&call, layer, shape, x, x_strides, y, y_strides));
}

mg_status mg_cl_linear_destroy(mg_cl_linear *layer) {
  return layer ? mg_cl_object_destroy(layer->device, layer, mg_cl_drop_weights(layer->device, &layer->weights)) : MG_OK;
}
