/* Launching products, and the weights that layers keep for them. */
#ifndef MG_CL_PRODUCT_H
#define MG_CL_PRODUCT_H

#include "cl_sources.h"

/* A product whose operands are ready for product.cl. */
typedef struct {
  mg_cl_product_parameters p; /* all but the sizes */
  int form;
  cl_mem a, b, c, terms, a_lines, b_lines; /* the last three may be null */
} mg_cl_product;

/* Chooses a tile and a work group, and queues the product. The shape's k counts words. */
mg_status mg_cl_queue_product(const mg_cl_context *call, const mg_shape *shape, mg_cl_product *product);

/* How many work items should share a depth, when there are so many tiles. */
size_t mg_cl_slices(const mg_cl_context *call, float tiles, ptrdiff_t depth);

/* Sets the product's A from floats, which it first copies if their rows aren't dense. */
mg_status mg_cl_take_floats(const mg_cl_context *call, const mg_shape *shape, const mg_cl_view *a,
                            const mg_strides *strides, mg_cl_product *product);

/* What the elements of an operand are, on their way to int8. */
typedef enum { MG_CL_FROM_INT8, MG_CL_FROM_UINT8, MG_CL_FROM_FLOAT } mg_cl_origin;

/* Sets the product's A or B to a copy in words, with its lines. */
mg_status mg_cl_take_words(const mg_cl_context *call, const mg_shape *shape, bool is_b, mg_cl_origin origin,
                           const mg_cl_view *view, const mg_strides *strides, mg_cl_product *product);

MG_INLINE ptrdiff_t mg_cl_quads(ptrdiff_t count) { return (count + 3) >> 2; }

/* ---- Layers ---- */

/* Weights in the host's memory, with one row for each output. */
typedef struct {
  const void *data;
  mg_precision stored;
  const float *scales; /* of int8 rows, or null for 1 */
  bool is_unsigned;    /* int8 rows are really uint8 */
  ptrdiff_t groups;    /* each is padded to whole quads on its own */
  ptrdiff_t outputs;   /* in each group */
  ptrdiff_t inputs, output_stride, input_stride;
} mg_cl_rows;

/* A packed B. Its rows are dense and a whole number of quads, so neighbouring work items read
 * neighbouring addresses. */
typedef struct {
  cl_mem values, lines, terms; /* the last two may be null */
  int form;
  ptrdiff_t outputs, inputs, columns;
} mg_cl_weights;

MG_INLINE bool mg_cl_drop_weights(const mg_cl_device *device, const mg_cl_weights *weights) {
  bool dropped = mg_cl_drop(device, weights->values);
  dropped &= mg_cl_drop(device, weights->lines);
  return mg_cl_drop(device, weights->terms) && dropped;
}

/* Checks, packs and uploads all but the terms. After a failure, they must still be dropped. */
mg_status mg_cl_upload_weights(const mg_cl_context *call, const mg_cl_rows *rows, mg_precision precision,
                               mg_cl_weights *weights);

/* A product with these weights as its B, and a checked C. */
mg_cl_product mg_cl_layer_product(const mg_cl_weights *weights, const mg_cl_view *c, const mg_strides *strides,
                                  size_t size);

/* Checks a layer's call. */
mg_status mg_cl_check_layer(const mg_cl_context *call, const mg_cl_device *device, const mg_cl_weights *weights,
                            const mg_shape *shape, const mg_cl_view *x, const mg_strides *x_strides, size_t x_size,
                            const mg_cl_view *y, const mg_strides *y_strides, size_t y_size);

/* y = activation(x * weights + bias), on checked float operands that aren't empty. */
mg_status mg_cl_queue_dense(const mg_cl_context *call, const mg_cl_weights *weights, mg_activation activation,
                            const mg_shape *shape, const mg_cl_view *x, const mg_strides *x_strides,
                            const mg_cl_view *y, const mg_strides *y_strides);

#endif
