#include "stack.h"

#include "platform.h"

/* Some gates' rows of one matrix. */
typedef struct {
  const mg_stored_rows *rows;
  ptrdiff_t units; /* rows of each gate */
  int first_gate, gates;
} selection;

/* Makes a dense layer in which the gates take turns in runs of `run` units. Its other outputs are zeros
 * that fill whole tiles, so that the kernels write straight into scratch. */
static MG_SETUP mg_status pack_gates(const mg_packing *p, const selection *from, ptrdiff_t run, ptrdiff_t outputs,
                                     mg_linear **layer) {
  const mg_form *form = &p->form;
  const ptrdiff_t depth = from->rows->depth;
  const bool biased = from->rows == &form->recurrent;
  size_t bytes = 1;
  if (!mg_grow(&bytes, (size_t)outputs * sizeof(float), (size_t)depth + 1)) return MG_ERROR_SIZE;
  float *bias = malloc(bytes);
  if (!bias) return MG_ERROR_MEMORY;
  __builtin_memset(bias, 0, bytes);

  float *matrix = bias + outputs;
  for (ptrdiff_t start = 0, output = 0; start < from->units; start += run)
    for (int gate = from->first_gate; gate < from->first_gate + from->gates; gate++)
      for (ptrdiff_t unit = start; unit < start + run; unit++, output++) {
        if (unit >= from->units) continue;
        mg_read_row(matrix + output * depth, from->rows, gate * from->units + unit, form->stored);
        if (biased) bias[output] = mg_recurrent_bias(form, gate, unit);
      }

  const mg_linear_weights dense = {.outputs = outputs,
                                   .inputs = depth,
                                   .weight = matrix,
                                   .output_stride = depth,
                                   .input_stride = 1,
                                   .bias = biased ? bias : NULL,
                                   .precision = form->precision};
  const mg_status status = mg_linear_create(&dense, p->context, layer);
  free(bias);
  return status;
}

static MG_SETUP mg_status pack_interleaved(const mg_packing *p, const selection *from, mg_stage *stage) {
  stage->units = mg_round_up(from->units, p->lanes);
  return pack_gates(p, from, p->lanes, mg_round_up(stage->gates * stage->units, 2 * p->lanes), &stage->weights);
}

MG_SETUP mg_status mg_pack_stage(const mg_packing *p, int first_gate, mg_stage *stage) {
  return pack_interleaved(p, &(selection){&p->form.recurrent, p->form.hidden, first_gate, stage->gates}, stage);
}

MG_SETUP mg_status mg_pack_narrowing(const mg_packing *p, mg_stage *stage) {
  return pack_interleaved(p, &(selection){&p->form.narrowing, p->form.width, 0, 1}, stage);
}

/* Each gate fills its band, unless computing the padding would cost more than moving the gates apart.
 * Either way it ends in a whole tile, so that the kernels write straight into scratch. */
static MG_SETUP mg_status pack_input(const mg_packing *p) {
  enum { NARROWEST = 8, MOVING_STEPS = 128 };
  const mg_form *form = &p->form;
  const int gates = form->gates;
  const ptrdiff_t hidden = form->hidden, band = p->stack->band, unit = mg_max(p->lanes, NARROWEST);
  const ptrdiff_t start = (gates - 1) * (band - hidden);
  const ptrdiff_t padded = mg_round_up(gates * band, unit), close = mg_round_up(gates * hidden, unit);
  const bool closer = form->precision != MG_INT8 && start && start + close <= p->stack->row_stride &&
                      (padded - close) * form->input.depth > (MOVING_STEPS + (gates - 1) * hidden) * p->lanes;
  p->cell->input_start = closer ? start : 0;
  return pack_gates(p, &(selection){&form->input, hidden, 0, gates}, closer ? hidden : band, closer ? close : padded,
                    &p->cell->input);
}

MG_SETUP mg_status mg_pack_small(const mg_packing *p, mg_small_kernel kernel) {
  enum { BIASES = 4 };
  const mg_form *form = &p->form;
  mg_cell *cell = p->cell;
  const ptrdiff_t lanes = p->lanes, depth = form->input.depth + form->hidden, vectors = BIASES + form->gates * depth;
  if (!kernel || !mg_has_input_weights(form) ||
      !MG_IS_SMALL(form->precision, cell->gate.kind, cell->candidate.kind, form->gates, depth, form->hidden, lanes))
    return MG_OK;
  const size_t bytes = (size_t)(p->stack->band * vectors) * sizeof(float) + MG_LINE;
  if (!(cell->small_memory = malloc(bytes))) return MG_ERROR_MEMORY;
  float *packed = mg_align(__builtin_memset(cell->small_memory, 0, bytes)), row[MG_SMALL_DEPTH];
  for (ptrdiff_t unit = 0; unit < form->hidden; unit++)
    for (int gate = 0; gate < form->gates; gate++) {
      float *to = packed + (unit & -lanes) * vectors + (unit & (lanes - 1)) + gate * lanes;
      const bool scaled = mg_is_scaled(form, gate);
      if (scaled) *to = cell->terms[unit];
      to[scaled * lanes] = mg_recurrent_bias(form, gate, unit);
      mg_read_row(row, &form->input, gate * form->hidden + unit, form->stored);
      mg_read_row(row + form->input.depth, &form->recurrent, gate * form->hidden + unit, form->stored);
      for (ptrdiff_t l = 0; l < depth; l++) to[(BIASES + form->gates * l) * lanes] = row[l];
    }
  cell->small_weights = packed;
  cell->small = kernel;
  return MG_OK;
}

MG_SETUP void mg_shape_curve(const mg_packing *p, int use, float limit, mg_curve *curve) {
  const mg_function *function = &p->form.functions[mg_is_second_cell(&p->form)][use];
  const mg_activation kind = function->kind;
  const float endless = __builtin_inff();
  *curve = (mg_curve){kind,
                      kind == MG_SIGMOID ? limit : kind == MG_TANH ? limit / 2 : endless,
                      1,
                      0,
                      kind == MG_IDENTITY ? -endless : 0,
                      endless};
  if (kind == MG_HARD_SIGMOID) curve->slope = function->slope, curve->offset = function->offset, curve->high = 1;
  /* The clip is for sums, and so not for an LSTM's c. */
  if (use != MG_FOR_OUTPUT && p->form.clip > 0 && p->form.clip < curve->limit) curve->limit = p->form.clip;
}

/* The scratch that a stage's product takes for each row of its source, of which none is wider than this. */
static ptrdiff_t packed_row(const mg_linear *weights, ptrdiff_t hidden) {
  mg_linear_product product = {.base.operands = {.shape.k = hidden, .a_strides.column = 1}};
  mg_linear_prepare(weights, &product);
  return product.base.pack_a ? mg_line_bytes(hidden, product.base.a_size, product.base.line_extra) : 0;
}

static MG_SETUP mg_status pack_cells(mg_packing *p, mg_cell_packer pack) {
  mg_form *form = &p->form;
  mg_cell *const end = p->stack->cells + form->layers * form->directions;
  float *terms = mg_align(end);
  for (p->cell = p->stack->cells; p->cell < end; p->cell++, mg_next_cell(form)) {
    MG_TRY(mg_check_cell(form));
    p->cell->reversed = form->reverse || mg_is_second_cell(form);
    p->cell->terms = terms;
    for (int term = 0; term < mg_term_count(form); term++, terms += p->stack->band)
      for (ptrdiff_t unit = 0; unit < form->hidden; unit++) terms[unit] = mg_term(form, term, unit);
    MG_TRY(pack(p));
    if (mg_has_input_weights(form)) MG_TRY(pack_input(p));
  }
  return MG_OK;
}

MG_SETUP mg_status mg_stack_create(mg_packing *p, mg_cell_packer pack, mg_stack **stack) {
  const mg_form *form = &p->form;
  const ptrdiff_t band = mg_round_up(form->hidden, p->lanes), cells = form->layers * form->directions;
  const bool of_bytes = form->precision == MG_INT8;
  /* The input's product quantizes its rows on the stack. */
  if (of_bytes && mg_max(form->inputs, form->directions * form->width) > MG_MOST_STACK_INPUTS) return MG_ERROR_SIZE;
  if (!(of_bytes ? MG_HAS_BYTE_CELLS : MG_HAS_FLOAT_CELLS)) return MG_ERROR_UNSUPPORTED;
  /* A cell with no terms still points at a band, which no kernel reads. */
  size_t bytes = sizeof(mg_stack) + MG_LINE + (size_t)band * sizeof(float);
  if (!mg_grow(&bytes, (size_t)cells, sizeof(mg_cell) + (size_t)(mg_term_count(form) * band) * sizeof(float)))
    return MG_ERROR_SIZE;
  mg_stack *made = malloc(bytes);
  if (!made) return MG_ERROR_MEMORY;
  __builtin_memset(made, 0, bytes);

  *made = (mg_stack){p->tier,
                     p->lanes,
                     form->gates,
                     form->directions,
                     form->inputs,
                     form->hidden,
                     form->layers,
                     form->width,
                     band,
                     mg_round_up(form->gates * band, 2 * p->lanes),
                     form->hidden + (form->gates == MG_LSTM_GATES ? band : 0),
                     0,
                     (mg_cell *)(made + 1)};
  p->stack = made;
  const mg_status status = pack_cells(p, pack);
  if (status != MG_OK) {
    mg_stack_destroy(made);
    return status;
  }
  if (MG_HAS_BYTE_CELLS) made->packed_row = packed_row(made->cells->stages[0].weights, made->hidden);
  *stack = made;
  return MG_OK;
}

MG_SETUP void mg_stack_destroy(mg_stack *stack) {
  for (ptrdiff_t index = stack ? stack->layers * stack->directions : 0; index--;) {
    const mg_cell *cell = &stack->cells[index];
    free(cell->small_memory);
    mg_linear_destroy(cell->input);
    mg_linear_destroy(cell->stages[0].weights);
    mg_linear_destroy(cell->stages[1].weights);
  }
  free(stack);
}
