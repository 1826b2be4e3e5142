/* Dense layers with byte weights, whose input rows are quantized as they are packed. */
#include "linear.h"

/* The panels are followed by each column's scale, and then by each one's term. */
static mg_linear_layout layout(int tier, ptrdiff_t depth) {
  const mg_i8_kernels *kernels = mg_i8_by_tier[tier];
  return (mg_linear_layout){2 * kernels->lanes, depth > MG_I8_DEEPEST ? -1 : mg_i8_steps(kernels, depth) + 2, 4};
}

MG_INLINE float *scales_of(const mg_linear *layer, const mg_i8_kernels *kernels, uint32_t **terms) {
  const ptrdiff_t columns = mg_round_up(layer->outputs, 2 * kernels->lanes);
  float *scales = (float *)layer->panels + columns * mg_i8_steps(kernels, mg_max(layer->inputs, 1));
  *terms = (uint32_t *)(scales + columns);
  return scales;
}

static mg_status pack(mg_linear *layer, const float *weight, const mg_strides *strides, ptrdiff_t depth) {
  const mg_i8_kernels *kernels = mg_i8_by_tier[layer->tier];
  uint32_t *terms;
  float *scales = scales_of(layer, kernels, &terms);
  kernels->quantize_weights(layer->panels, terms, scales, mg_i8_steps(kernels, depth), weight, strides, depth,
                            layer->outputs);
  return MG_OK;
}

static void pack_a(const mg_product *product, const mg_block *block) {
  const mg_i8_product *p = (const mg_i8_product *)product;
  const mg_i8_rows rows = mg_i8_packed_rows(p, block);
  p->kernels->quantize_rows(&rows, (const float *)product->operands.a + block->a_offset, &product->operands.a_strides,
                            block->depth.count, p->refines);
}

static void prepare(const mg_linear *layer, mg_linear_product *product) {
  mg_i8_product *p = &product->i8;
  uint32_t *terms;
  mg_i8_prepare(p);
  p->base.pack_a = pack_a;
  p->store = p->kernels->store_floats;
  p->scales = scales_of(layer, p->kernels, &terms);
  p->terms = terms;
  p->bias = layer->bias;
  p->activation = layer->activation;
}

static size_t scratch_size(const mg_linear *layer, const mg_context *context) {
  return mg_i8_scratch_size(context, layer->tier, layer->inputs);
}

const mg_linear_class mg_linear_int8 = {layout, pack, prepare, scratch_size};
