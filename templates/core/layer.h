/* What dense layers of every element type share. */
#ifndef MG_LAYER_H
#define MG_LAYER_H

#include "view.h"

typedef struct mg_layer_form {
  ptrdiff_t outputs, inputs;
  const void *panels;
  size_t input_size, output_size; /* of an element */
} mg_layer_form;

/* Checks a call and, unless it is empty, makes its operands. A layer with no inputs is computed as
 * one with a single input and weight of zero. */
MG_INLINE mg_status mg_layer_operands(mg_operands *o, const mg_layer_form *layer, const mg_shape *shape, const void *x,
                                      const mg_strides *x_strides, void *y, const mg_strides *y_strides) {
  static const float zero = 0;
  if (!shape || !x_strides || !y_strides) return MG_ERROR_NULL;
  MG_TRY(mg_check_shape(shape));
  if (shape->n != layer->outputs || shape->k != layer->inputs) return MG_ERROR_VALUE;
  if (mg_is_empty(shape)) return MG_OK;
  MG_TRY(mg_check_output(y, y_strides, shape, layer->output_size));
  *o = (mg_operands){*shape, x, layer->panels, y, *x_strides, {0, 0, 0, 0}, *y_strides};
  if (shape->k) {
    MG_TRY(mg_check_input(x, x_strides, shape, shape->m, shape->k, layer->input_size));
  } else {
    o->shape.k = 1;
    o->a = &zero;
    o->a_strides = o->b_strides;
  }
  mg_simplify(o);
  return MG_OK;
}

#endif
