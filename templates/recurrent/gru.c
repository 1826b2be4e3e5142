/* The GRU: its stages, and its entry points. An mg_gru is an mg_stack. */
#include "stack.h"

enum { Z, R, C };

static MG_SETUP mg_status pack_cell(const mg_packing *p) {
  const mg_form *form = &p->form;
  const mg_gru_kernels *kernels = mg_gru_by_tier[p->tier];
  mg_cell *cell = p->cell;
  mg_shape_curve(p, MG_FOR_GATES, MG_SIGMOIDS_LIMIT, &cell->gate);
  mg_shape_curve(p, MG_FOR_CANDIDATE, MG_TANHS_LIMIT, &cell->candidate);
  if (!(form->reset_after ? MG_HAS_RESET_AFTER : MG_HAS_RESET_BEFORE) ||
      (!MG_HAS_OTHER_GATES && cell->gate.kind != MG_SIGMOID) ||
      (!MG_HAS_OTHER_CANDIDATES && cell->candidate.kind != MG_TANH))
    return MG_ERROR_UNSUPPORTED;
  cell->update_takes_candidate = form->update_takes_candidate;
  /* Most of int8's error would come from rounding the first layer's input for the candidate. */
  if (form->cell < form->directions && form->precision == MG_INT8) cell->refined_band = C;

  if (form->reset_after) {
    cell->stages[0] = (mg_stage){.gates = 3, .source = MG_PREVIOUS_STATE, .finish = kernels->reset_after};
  } else {
    cell->stages[0] = (mg_stage){.gates = 2, .source = MG_PREVIOUS_STATE, .finish = kernels->gates};
    cell->stages[1] = (mg_stage){.gates = 1, .source = R, .finish = kernels->candidate};
    MG_TRY(mg_pack_stage(p, C, &cell->stages[1]));
  }
  MG_TRY(mg_pack_stage(p, Z, &cell->stages[0]));
  return MG_HAS_SMALL_CELLS ? mg_pack_small(p, kernels->small) : MG_OK;
}

MG_SETUP mg_status mg_gru_create(const mg_gru_weights *weights, const mg_context *context, mg_gru **gru) {
  mg_packing p;
  if (!weights || !gru) return MG_ERROR_NULL;
  MG_TRY(mg_gru_form(weights, &p.form));
  MG_TRY(mg_select_tier(&context, &p.tier));
  p.context = context, p.lanes = mg_gru_by_tier[p.tier]->lanes;
  return mg_stack_create(&p, pack_cell, (mg_stack **)gru);
}

MG_SETUP mg_status mg_gru_destroy(mg_gru *gru) {
  mg_stack_destroy((mg_stack *)gru);
  return MG_OK;
}

mg_status mg_gru_scratch_size(const mg_gru *gru, ptrdiff_t frames, ptrdiff_t batch, const mg_context *context,
                              size_t *size) {
  return mg_stack_scratch_size((const mg_stack *)gru, frames, batch, context, size);
}

mg_status mg_gru_run_strided(const mg_gru *gru, const mg_sequences *sequences, const mg_context *context) {
  return mg_stack_run((const mg_stack *)gru, sequences, NULL, context);
}

mg_status mg_gru_run(const mg_gru *gru, ptrdiff_t frames, ptrdiff_t batch, const float *x, float *state, float *y,
                     const mg_context *context) {
  return mg_stack_run_dense((const mg_stack *)gru, frames, batch, x, state, NULL, y, context);
}

mg_status mg_gru_step(const mg_gru *gru, ptrdiff_t batch, const float *x, float *state, float *y,
                      const mg_context *context) {
  const mg_stack *stack = (const mg_stack *)gru;
  if (!stack || (!state && batch && stack->hidden)) return MG_ERROR_NULL;
  return mg_stack_can_step(stack) ? mg_stack_run_dense(stack, 1, batch, x, state, NULL, y, context) : MG_ERROR_VALUE;
}
