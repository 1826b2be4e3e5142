/* Dense layers that multiply in half floats. They are MG_F16 layers with other kernels. */
#include "f16.h"
#include "half.h"
#include "linear.h"

extern const mg_linear_class mg_linear_f16;

static mg_linear_layout layout(int tier, ptrdiff_t depth) { return mg_linear_f16.layout(tier, depth + 1); }

static MG_SETUP mg_status pack(mg_linear *layer, const float *weight, const mg_strides *strides, ptrdiff_t depth) {
  MG_TRY(mg_linear_f16.pack(layer, weight, strides, depth));
  const ptrdiff_t panel = layout(layer->tier, depth).panel, count = mg_round_up(layer->outputs, panel) * depth;
  mg_half *const weights = layer->panels, largest = mg_to_half(MG_HALF_LARGEST_WEIGHT);
  for (ptrdiff_t n = 0; n < panel; n++) weights[count + n] = 0;
  for (ptrdiff_t n = 0; n < count; n++)
    if ((weights[n] & 0x7FFF) > largest) layer->precision = &mg_linear_f16;
  return MG_OK;
}

static void prepare(const mg_linear *layer, mg_linear_product *product) {
  const mg_f16_compute_kernels *kernels = mg_f16_compute_by_tier[layer->tier];
  mg_linear_f16.prepare(layer, product);
  if (kernels->tiles) product->f32.kernels = kernels;
}

const mg_linear_class mg_linear_f16_compute = {layout, pack, prepare, mg_linear_float_scratch};
