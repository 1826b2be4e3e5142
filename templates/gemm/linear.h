/* Dense layers, for the operations that are built from them. */
#ifndef MG_LINEAR_H
#define MG_LINEAR_H

#include "f32.h"
#include "i8.h"

typedef struct mg_linear_class mg_linear_class;

struct mg_linear {
  const mg_linear_class *precision;
  int tier;
  mg_activation activation;
  ptrdiff_t outputs, inputs;
  void *panels;
  const float *bias; /* null, or padded by MG_F32_WIDEST past the last panel */
};

/* Room for the product of a layer of any precision. */
typedef union mg_linear_product {
  mg_product base;
  mg_f32_product f32;
  mg_i8_product i8;
} mg_linear_product;

/* Completes a product whose other operands are set, with the layer's weights as its B. */
void mg_linear_prepare(const mg_linear *layer, mg_linear_product *product);

/* ---- Precisions ---- */

/* Packed weights take `count` items of `size` bytes for each column of whole panels. A negative
 * count means that sums of this depth could overflow. */
typedef struct mg_linear_layout {
  ptrdiff_t panel, count, size;
} mg_linear_layout;

struct mg_linear_class {
  mg_linear_layout (*layout)(int tier, ptrdiff_t depth);
  /* Fills the panels of a layer that has outputs, from a depth x outputs matrix. */
  mg_status (*pack)(mg_linear *layer, const float *weight, const mg_strides *strides, ptrdiff_t depth);
  void (*prepare)(const mg_linear *layer, mg_linear_product *product);
  size_t (*scratch_size)(const mg_linear *layer, const mg_context *context);
};

/* Null for a precision that the library was built without. */
const mg_linear_class *mg_linear_class_for(const mg_linear_weights *weights);

/* What the precisions with float arithmetic share. */
size_t mg_linear_float_scratch(const mg_linear *layer, const mg_context *context);

MG_INLINE void mg_linear_prepare_floats(const mg_linear *layer, const mg_f32_kernels *kernels, mg_f32_product *p) {
  mg_f32_prepare_with(p, kernels);
  p->prepacked = true;
  p->bias = layer->bias;
  p->activation = layer->activation;
}

#endif
