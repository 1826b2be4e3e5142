/* The LSTM: its stages, and its entry points. An mg_lstm is an mg_stack. */
#include "stack.h"

static MG_SETUP mg_status pack_cell(const mg_packing *p) {
  const mg_form *form = &p->form;
  const mg_lstm_kernels *kernels = mg_lstm_by_tier[p->tier];
  const mg_function *functions = form->functions[mg_is_second_cell(form)];
  mg_cell *cell = p->cell;
  mg_curve *const curves[MG_FUNCTIONS] = {&cell->gate, &cell->candidate, &cell->output};
  for (int use = 0; use < MG_FUNCTIONS; use++)
    mg_shape_curve(p, use, functions[use].kind == MG_SIGMOID ? MG_SIGMOIDS_LIMIT : MG_TANHS_LIMIT, curves[use]);
  cell->coupled = form->coupled;
  cell->has_peepholes = form->peepholes != NULL;
  const bool usual = cell->gate.kind == MG_SIGMOID && cell->candidate.kind == MG_TANH && cell->output.kind == MG_TANH &&
                     !cell->coupled && !cell->has_peepholes;
  if (!usual && !MG_HAS_OTHER_LSTMS) return MG_ERROR_UNSUPPORTED;

  cell->stages[0] =
      (mg_stage){.gates = MG_LSTM_GATES, .source = MG_PREVIOUS_STATE, .finish = usual ? kernels->usual : kernels->any};
  MG_TRY(mg_pack_stage(p, 0, &cell->stages[0]));
  if (!form->narrows) return MG_HAS_SMALL_CELLS && usual ? mg_pack_small(p, kernels->small) : MG_OK;
  cell->stages[1] = (mg_stage){.gates = 1, .source = MG_WIDE_STATE_BAND, .finish = kernels->narrowed};
  return mg_pack_narrowing(p, &cell->stages[1]);
}

MG_SETUP mg_status mg_lstm_create(const mg_lstm_weights *weights, const mg_context *context, mg_lstm **lstm) {
  mg_packing p;
  if (!weights || !lstm) return MG_ERROR_NULL;
  MG_TRY(mg_lstm_form(weights, &p.form));
  MG_TRY(mg_select_tier(&context, &p.tier));
  p.context = context, p.lanes = mg_lstm_by_tier[p.tier]->lanes;
  return mg_stack_create(&p, pack_cell, (mg_stack **)lstm);
}

MG_SETUP mg_status mg_lstm_destroy(mg_lstm *lstm) {
  mg_stack_destroy((mg_stack *)lstm);
  return MG_OK;
}

mg_status mg_lstm_scratch_size(const mg_lstm *lstm, ptrdiff_t frames, ptrdiff_t batch, const mg_context *context,
                               size_t *size) {
  return mg_stack_scratch_size((const mg_stack *)lstm, frames, batch, context, size);
}

mg_status mg_lstm_run_strided(const mg_lstm *lstm, const mg_sequences *sequences, const mg_lstm_memory *memory,
                              const mg_context *context) {
  return mg_stack_run((const mg_stack *)lstm, sequences, memory, context);
}

mg_status mg_lstm_run(const mg_lstm *lstm, ptrdiff_t frames, ptrdiff_t batch, const float *x, float *h, float *c,
                      float *y, const mg_context *context) {
  return mg_stack_run_dense((const mg_stack *)lstm, frames, batch, x, h, c, y, context);
}

mg_status mg_lstm_step(const mg_lstm *lstm, ptrdiff_t batch, const float *x, float *h, float *c, float *y,
                       const mg_context *context) {
  const mg_stack *stack = (const mg_stack *)lstm;
  if (!stack || ((!h || !c) && batch && stack->hidden)) return MG_ERROR_NULL;
  return mg_stack_can_step(stack) ? mg_stack_run_dense(stack, 1, batch, x, h, c, y, context) : MG_ERROR_VALUE;
}
