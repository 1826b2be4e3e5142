/* Quantized dense layers: products of bytes whose B was packed beforehand. */
#include "layer.h"
#include "platform.h"
#include "q8.h"

struct mg_qlinear {
  int tier;
  ptrdiff_t outputs, inputs;
  mg_integer accepts;
  mg_quantization quantization; /* pointing to the layer's own copies */
  const char *panels;
  const uint32_t *terms[2]; /* for unsigned and for signed input */
};

static const mg_integer byte_types[] = {MG_TYPE_UINT8, MG_TYPE_INT8};

/* Copies n words, if there are any, to *room and moves that on. */
static void *keep(uint32_t **room, const void *values, ptrdiff_t n) {
  if (!values) return NULL;
  *room += n;
  return __builtin_memcpy(*room - n, values, (size_t)n * 4);
}

MG_INLINE bool all_equal(const int32_t *values, ptrdiff_t n) {
  while (n > 1 && values[n - 1] == values[0]) n--;
  return n == 1;
}

MG_SETUP mg_status mg_qlinear_create(const mg_qlinear_weights *w, const mg_context *context, mg_qlinear **layer) {
  int tier;
  if (!w || !layer) return MG_ERROR_NULL;
  const mg_shape shape = {1, w->outputs, w->inputs, 1, 1};
  const mg_integer accepted = w->quantization.a_type;
  mg_strides strides = {w->input_stride, w->output_stride, 0, 0};
  mg_quantization q = w->quantization;
  MG_TRY(mg_q8_check_layer(w));
  MG_TRY(mg_select_tier(&context, &tier));
  if (shape.n && shape.k) MG_TRY(mg_check_input(w->weight, &strides, &shape, shape.k, shape.n, 1));

  const char *weight = w->weight;
  if (!shape.k || !shape.n) {
    weight = (const char *)&mg_q8_zero;
    strides = (mg_strides){0, 0, 0, 0};
    q = mg_q8_without_depth(&w->quantization);
  }
  if (q.requant.kind != MG_REQUANT_SCALE) q.requant.scales = NULL;
  if (q.b_zeros && all_equal(q.b_zeros, shape.n)) q.b_zero = q.b_zeros[0], q.b_zeros = NULL;

  const mg_i8_kernels *kernels = mg_i8_by_tier[tier];
  const ptrdiff_t depth = shape.n ? mg_max(shape.k, 1) : 1, column_bytes = mg_q8_column_bytes(tier, &q, shape.n, depth);
  const ptrdiff_t columns = mg_round_up(shape.n, 2 * kernels->lanes), words = columns + MG_I8_SLACK;
  size_t bytes = sizeof(mg_qlinear) + MG_LINE;
  if (!mg_grow(&bytes, (size_t)columns, (size_t)column_bytes) ||
      !mg_grow(&bytes, (size_t)words, 4 * (size_t)(3 + !!q.b_zeros + !!q.requant.scales)))
    return MG_ERROR_SIZE;
  mg_qlinear *made = malloc(bytes);
  if (!made) return MG_ERROR_MEMORY;

  char *panels = mg_align(made + 1);
  uint32_t *terms = (uint32_t *)(panels + columns * column_bytes), *totals = terms + 2 * words, *room = totals + words;
  mg_q8_pack_columns(tier, &q, shape.n, panels, terms, totals, weight, &strides, depth, shape.n);
  __builtin_memcpy(terms + words, terms, (size_t)columns * 4);
  for (int type = 0; type < 2; type++)
    mg_q8_complete_terms(&q, byte_types[type], depth, 0, shape.n, totals, terms + type * words);
  q.bias = NULL;
  q.b_zeros = keep(&room, q.b_zeros, shape.n);
  q.requant.scales = keep(&room, q.requant.scales, shape.n);
  *made = (mg_qlinear){tier, shape.n, shape.k, accepted, q, panels, {terms, terms + words}};
  *layer = made;
  return MG_OK;
}

mg_status mg_qlinear_run_strided(const mg_qlinear *layer, const mg_shape *shape, mg_integer a_type, const void *a,
                                 const mg_strides *a_strides, void *y, const mg_strides *y_strides,
                                 const mg_context *context) {
  mg_q8_product p;
  mg_product *base = &p.bytes.base;
  if (!layer) return MG_ERROR_NULL;
  if (!mg_q8_accepts(layer->accepts, a_type)) return MG_ERROR_VALUE;
  const mg_layer_form form = {layer->outputs, layer->inputs, layer->panels, 1,
                              (size_t)mg_size_of(layer->quantization.requant.type)};
  MG_TRY(mg_layer_operands(&base->operands, &form, shape, a, a_strides, y, y_strides));
  MG_TRY(mg_check_context(&context));
  if (mg_is_empty(shape)) return MG_OK;
  base->tier = layer->tier;
  mg_q8_prepare(&p, &layer->quantization, a_type);
  p.bytes.terms = layer->terms[a_type == MG_TYPE_INT8];
  return mg_product_run(base, context);
}

mg_status mg_qlinear_run(const mg_qlinear *layer, ptrdiff_t rows, mg_integer a_type, const void *a, void *y,
                         const mg_context *context) {
  if (!layer) return MG_ERROR_NULL;
  const mg_shape shape = {rows, layer->outputs, layer->inputs, 1, 1};
  const mg_strides a_strides = {layer->inputs, 1, 0, 0}, y_strides = {layer->outputs, 1, 0, 0};
  return mg_qlinear_run_strided(layer, &shape, a_type, a, &a_strides, y, &y_strides, context);
}

mg_status mg_qlinear_destroy(mg_qlinear *layer) {
  free(layer);
  return MG_OK;
}
