/* Dense layers with half-float weights, in the same panels as float ones. */
#include "f16.h"
#include "half.h"
#include "linear.h"

static mg_linear_layout layout(int tier, ptrdiff_t depth) {
  return (mg_linear_layout){2 * mg_f16_by_tier[tier]->lanes, depth, sizeof(mg_half)};
}

static mg_status pack(mg_linear *layer, const float *weight, const mg_strides *strides, ptrdiff_t depth) {
  enum { STAGE = 1024 }; /* floats that are packed and then converted */
  float stage[STAGE] __attribute__((aligned(MG_LINE)));
  const mg_f16_kernels *kernels = mg_f16_by_tier[layer->tier];
  const ptrdiff_t panel = layout(layer->tier, depth).panel, most = STAGE >> __builtin_ctz((unsigned)panel);
  mg_half *to = layer->panels;
  for (ptrdiff_t first = 0; first < layer->outputs; first += panel)
    for (ptrdiff_t l = 0, rows; l < depth; l += rows, to += rows * panel) {
      rows = mg_min(depth - l, most);
      kernels->pack(stage, weight + l * strides->row + first * strides->column, strides->row, strides->column, rows,
                    mg_min(layer->outputs - first, panel), panel);
      if (!kernels->to_halves(stage, rows * panel, to)) return MG_ERROR_VALUE;
    }
  return MG_OK;
}

static void prepare(const mg_linear *layer, mg_linear_product *product) {
  mg_linear_prepare_floats(layer, mg_f16_by_tier[layer->tier], &product->f32);
  product->base.b_size = sizeof(mg_half);
}

const mg_linear_class mg_linear_f16 = {layout, pack, prepare, mg_linear_float_scratch};
