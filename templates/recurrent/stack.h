/* Making a stack of cells. Each kind of cell says how to pack one, with the steps below. */
#ifndef MG_STACK_H
#define MG_STACK_H

#include "cell.h"
#include "form.h"

typedef struct {
  mg_form form; /* at the cell that is being packed */
  const mg_context *context;
  int tier, lanes;
  const mg_stack *stack;
  mg_cell *cell;
} mg_packing;

/* Sets the cell's curves and stages. Its terms and its input weights are packed for it. */
typedef mg_status (*mg_cell_packer)(const mg_packing *packing);

/* The packing needs its form, context, tier and lanes. */
mg_status mg_stack_create(mg_packing *packing, mg_cell_packer pack, mg_stack **stack);
void mg_stack_destroy(mg_stack *stack);

/* The cell's activation for one use. `limit` is that of the kernel that will compute it. */
void mg_shape_curve(const mg_packing *packing, int use, float limit, mg_curve *curve);

/* Packs a stage that has its gates and its source, from the recurrent weights of so many gates from
 * `first_gate` on. */
mg_status mg_pack_stage(const mg_packing *packing, int first_gate, mg_stage *stage);

/* The same from an LSTM's narrowing weights. */
mg_status mg_pack_narrowing(const mg_packing *packing, mg_stage *stage);

/* Packs a second copy for a small kernel, if that suits the cell. Each vector of units has a vector of
 * biases for each gate, of which a GRU's fourth is what the reset scales, and then a vector for each gate
 * from every input and every unit. */
mg_status mg_pack_small(const mg_packing *packing, mg_small_kernel kernel);

#endif
