/* One description of any recurrent layer's weights, and the rules that hold on every back end. */
#ifndef MG_FORM_H
#define MG_FORM_H

#include "stored.h"

enum { MG_GRU_GATES = 3, MG_LSTM_GATES = 4 };
enum { MG_FOR_GATES, MG_FOR_CANDIDATE, MG_FOR_OUTPUT, MG_FUNCTIONS };

typedef struct {
  mg_activation kind;
  float slope, offset;
} mg_function;

/* What mg_gru_weights or mg_lstm_weights says, once it is checked. Its arrays start at some cell. */
typedef struct {
  int gates, directions;
  ptrdiff_t inputs, hidden, layers;
  ptrdiff_t width; /* of h */
  ptrdiff_t cell;
  bool reverse, projected;
  bool reset_after, update_takes_candidate; /* a GRU's */
  bool coupled, narrows;                    /* an LSTM's */
  float clip;
  mg_function functions[2][MG_FUNCTIONS]; /* by direction */
  mg_precision precision, stored;
  mg_stored_rows input, recurrent, narrowing;
  const float *input_bias, *recurrent_bias, *peepholes;
} mg_form;

/* Both check all but the arrays, and start at the first cell. */
mg_status mg_gru_form(const mg_gru_weights *weights, mg_form *form);
mg_status mg_lstm_form(const mg_lstm_weights *weights, mg_form *form);

/* Whether the cell's arrays are there. */
mg_status mg_check_cell(const mg_form *form);
void mg_next_cell(mg_form *form);

MG_INLINE bool mg_is_second_cell(const mg_form *form) { return form->cell & (form->directions - 1); }
MG_INLINE bool mg_has_input_weights(const mg_form *form) { return form->cell >= form->directions || !form->projected; }
MG_INLINE float mg_or_zero(const float *values, ptrdiff_t index) { return values ? values[index] : 0; }

/* Whether a GRU's reset scales this gate's recurrent sums, so that its input bias must be added apart. */
MG_INLINE bool mg_is_scaled(const mg_form *form, int gate) { return form->reset_after && gate == MG_GRU_GATES - 1; }

/* What to add to the recurrent sums: both biases, unless they are scaled. */
MG_INLINE float mg_recurrent_bias(const mg_form *form, int gate, ptrdiff_t unit) {
  const ptrdiff_t row = gate * form->hidden + unit;
  return mg_or_zero(form->recurrent_bias, row) + (mg_is_scaled(form, gate) ? 0 : mg_or_zero(form->input_bias, row));
}

/* A cell's other terms have one float for each unit: a GRU's scaled gate's input bias, or three peepholes. */
MG_INLINE int mg_term_count(const mg_form *form) { return form->peepholes ? 3 : form->reset_after; }

MG_INLINE float mg_term(const mg_form *form, int term, ptrdiff_t unit) {
  return form->peepholes ? form->peepholes[term * form->hidden + unit]
                         : mg_or_zero(form->input_bias, (MG_GRU_GATES - 1) * form->hidden + unit);
}

/* The lengths may be null. */
MG_INLINE mg_status mg_check_lengths(ptrdiff_t frames, ptrdiff_t batch, const int32_t *lengths) {
  if ((frames | batch) < 0 || batch > MG_MAX_BYTES / 4) return MG_ERROR_SIZE;
  for (ptrdiff_t row = 0; lengths && row < batch; row++)
    if (lengths[row] < 0 || lengths[row] > frames) return MG_ERROR_INDEX;
  return MG_OK;
}

/* Where the product wraps around, the checks refuse the batch. */
MG_INLINE mg_sequence_strides mg_dense_sequences(ptrdiff_t batch, ptrdiff_t features) {
  return (mg_sequence_strides){(ptrdiff_t)((size_t)batch * (size_t)features), features, 1};
}

#endif
