/* Dense layers: float products whose B was packed beforehand. */
#include "layer.h"
#include "linear.h"
#include "platform.h"

/* A layer with no inputs is computed as one with a single input and weight of zero. */
static const float zero = 0;

MG_SETUP mg_status mg_linear_create(const mg_linear_weights *w, const mg_context *context, mg_linear **layer) {
  int tier;
  if (!w || !layer) return MG_ERROR_NULL;
  const mg_shape shape = {1, w->outputs, w->inputs, 1, 1};
  const mg_strides strides = {w->input_stride, shape.k ? w->output_stride : 0, 0, 0};
  MG_TRY(mg_check_shape(&shape));
  if ((unsigned)w->activation > MG_HARD_SIGMOID || (unsigned)w->precision > MG_F16_COMPUTE) return MG_ERROR_VALUE;
  MG_TRY(mg_select_tier(&context, &tier));
  if (shape.n > MG_MAX_BYTES) return MG_ERROR_SIZE;
  if (shape.n && shape.k) MG_TRY(mg_check_input(w->weight, &strides, &shape, shape.k, shape.n, sizeof(float)));

  const mg_linear_class *precision = mg_linear_class_for(w);
  if (!precision) return MG_ERROR_UNSUPPORTED;
  const ptrdiff_t depth = mg_max(shape.k, 1);
  const mg_linear_layout layout = precision->layout(tier, depth);
  if (layout.count < 0) return MG_ERROR_OVERFLOW;
  const ptrdiff_t columns = mg_round_up(shape.n, layout.panel), biases = w->bias ? columns + MG_F32_WIDEST : 0;
  size_t items = 0, bytes = sizeof(mg_linear) + 2 * MG_LINE + MG_I8_SLACK * sizeof(uint32_t);
  if (!mg_grow(&items, (size_t)columns, (size_t)layout.count) || !mg_grow(&bytes, items, (size_t)layout.size) ||
      !mg_grow(&bytes, (size_t)biases, sizeof(float)))
    return MG_ERROR_SIZE;
  mg_linear *made = malloc(bytes);
  if (!made) return MG_ERROR_MEMORY;

  char *panels = mg_align(made + 1);
  float *bias = mg_align(panels + items * (size_t)layout.size);
  for (ptrdiff_t column = 0; column < biases; column++) bias[column] = column < shape.n ? w->bias[column] : 0;
  *made = (mg_linear){precision, tier, w->activation, shape.n, shape.k, panels, w->bias ? bias : NULL};
  const mg_status status = shape.n ? precision->pack(made, shape.k ? w->weight : &zero, &strides, depth) : MG_OK;
  if (status == MG_OK) *layer = made;
  else free(made);
  return status;
}

void mg_linear_prepare(const mg_linear *layer, mg_linear_product *product) {
  product->base.operands.b = layer->panels;
  product->base.tier = layer->tier;
  layer->precision->prepare(layer, product);
}

size_t mg_linear_float_scratch(const mg_linear *layer, const mg_context *context) {
  const ptrdiff_t depth = mg_select_schedule(context, layer->tier).blocking.depth;
  return mg_product_scratch_size(context, layer->tier, mg_line_bytes(depth, sizeof(float), 0), 0);
}

mg_status mg_linear_scratch_size(const mg_linear *layer, const mg_context *context, size_t *size) {
  if (!layer || !size) return MG_ERROR_NULL;
  MG_TRY(mg_check_context(&context));
  *size = layer->precision->scratch_size(layer, context);
  return MG_OK;
}

mg_status mg_linear_run_strided(const mg_linear *layer, const mg_shape *shape, const float *x,
                                const mg_strides *x_strides, float *y, const mg_strides *y_strides,
                                const mg_context *context) {
  mg_linear_product p;
  if (!layer) return MG_ERROR_NULL;
  const mg_layer_form form = {layer->outputs, layer->inputs, layer->panels, sizeof(float), sizeof(float)};
  MG_TRY(mg_layer_operands(&p.base.operands, &form, shape, x, x_strides, y, y_strides));
  MG_TRY(mg_check_context(&context));
  if (mg_is_empty(shape)) return MG_OK;
  mg_linear_prepare(layer, &p);
  return mg_product_run(&p.base, context);
}

mg_status mg_linear_run(const mg_linear *layer, ptrdiff_t rows, const float *x, float *y, const mg_context *context) {
  if (!layer) return MG_ERROR_NULL;
  const mg_shape shape = {rows, layer->outputs, layer->inputs, 1, 1};
  const mg_strides x_strides = {layer->inputs, 1, 0, 0}, y_strides = {layer->outputs, 1, 0, 0};
  return mg_linear_run_strided(layer, &shape, x, &x_strides, y, &y_strides, context);
}

mg_status mg_linear_destroy(mg_linear *layer) {
  free(layer);
  return MG_OK;
}
