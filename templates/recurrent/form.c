#include "form.h"

/* The fields that the two public structures share. */
#define SHARED_FIELDS(w)                                                                                     \
  .inputs = w->inputs, .hidden = w->hidden, .layers = w->layers, .clip = w->clip, .precision = w->precision, \
  .stored = w->stored, .input_bias = w->input_bias, .recurrent_bias = w->recurrent_bias,                     \
  .input = {w->input_weights, w->input_scales, w->inputs}, .recurrent = {w->recurrent_weights, w->recurrent_scales, 0}

#define FUNCTION(given) ((mg_function){(given).kind, (given).slope, (given).offset})

static bool is_valid(const mg_function *f) {
  return f->kind == MG_HARD_SIGMOID ? f->slope - f->slope == 0 && f->offset - f->offset == 0
                                    : (unsigned)f->kind < MG_HARD_SIGMOID;
}

static MG_SETUP mg_status complete(mg_form *form, mg_direction direction, bool custom_activations) {
  enum { MOST_UNITS = 1 << 24, MOST_LAYERS = 1 << 16 };
  if ((size_t)form->inputs > MOST_UNITS || (size_t)form->hidden > MOST_UNITS ||
      (size_t)form->width > (size_t)form->hidden || (size_t)form->layers - 1 >= MOST_LAYERS)
    return MG_ERROR_SIZE;
  if ((unsigned)direction > MG_BIDIRECTIONAL || (unsigned)form->stored > MG_INT8 ||
      (unsigned)form->precision > MG_F16_COMPUTE || !(form->clip >= 0) ||
      (form->projected && form->inputs != form->gates * form->hidden))
    return MG_ERROR_VALUE;
  form->directions = direction == MG_BIDIRECTIONAL ? 2 : 1;
  form->reverse = direction == MG_REVERSE;
  form->recurrent.depth = form->width;
  for (int side = 0; side < form->directions; side++)
    for (int use = 0; use < MG_FUNCTIONS; use++) {
      mg_function *function = &form->functions[side][use];
      if (!custom_activations) function->kind = use == MG_FOR_GATES ? MG_SIGMOID : MG_TANH;
      if (!is_valid(function)) return MG_ERROR_VALUE;
    }
  return MG_OK;
}

MG_SETUP mg_status mg_gru_form(const mg_gru_weights *w, mg_form *form) {
  *form = (mg_form){
      SHARED_FIELDS(w),          .gates = MG_GRU_GATES,           .width = w->hidden,
      .projected = w->projected, .reset_after = !w->reset_before, .update_takes_candidate = w->update_takes_candidate};
  for (int side = 0; side < 2; side++) {
    const mg_gru_activations *given = side ? &w->second : &w->first;
    form->functions[side][MG_FOR_GATES] = FUNCTION(given->gate);
    form->functions[side][MG_FOR_CANDIDATE] = FUNCTION(given->candidate);
  }
  return complete(form, w->direction, w->custom_activations);
}

MG_SETUP mg_status mg_lstm_form(const mg_lstm_weights *w, mg_form *form) {
  *form = (mg_form){SHARED_FIELDS(w),
                    .gates = MG_LSTM_GATES,
                    .width = w->proj_size ? w->proj_size : w->hidden,
                    .coupled = w->coupled,
                    .narrows = w->proj_size,
                    .peepholes = w->peepholes,
                    .narrowing = {w->proj_weights, w->proj_scales, w->proj_size ? w->hidden : 0}};
  for (int side = 0; side < 2; side++) {
    const mg_lstm_activations *given = side ? &w->second : &w->first;
    form->functions[side][MG_FOR_GATES] = FUNCTION(given->gate);
    form->functions[side][MG_FOR_CANDIDATE] = FUNCTION(given->candidate);
    form->functions[side][MG_FOR_OUTPUT] = FUNCTION(given->output);
  }
  return complete(form, w->direction, w->custom_activations);
}

static MG_SETUP bool is_missing(const mg_form *form, const mg_stored_rows *rows) {
  return form->hidden && rows->depth && (!rows->values || (form->stored == MG_INT8 && !rows->scales));
}

MG_SETUP mg_status mg_check_cell(const mg_form *form) {
  const bool missing = is_missing(form, &form->recurrent) || is_missing(form, &form->narrowing) ||
                       (mg_has_input_weights(form) && is_missing(form, &form->input));
  return missing ? MG_ERROR_NULL : MG_OK;
}

static MG_SETUP void skip_rows(mg_stored_rows *rows, ptrdiff_t count, mg_precision stored) {
  if (rows->values) rows->values += count * rows->depth * mg_stored_size(stored);
  if (rows->scales) rows->scales += count;
}

MG_SETUP void mg_next_cell(mg_form *form) {
  const ptrdiff_t rows = form->gates * form->hidden;
  if (mg_has_input_weights(form)) skip_rows(&form->input, rows, form->stored);
  skip_rows(&form->recurrent, rows, form->stored);
  if (form->narrows) skip_rows(&form->narrowing, form->width, form->stored);
  if (form->input_bias) form->input_bias += rows;
  if (form->recurrent_bias) form->recurrent_bias += rows;
  if (form->peepholes) form->peepholes += 3 * form->hidden;
  if (++form->cell == form->directions) form->input.depth = form->directions * form->width;
}
