/* The GRU: packing its weights as cells, and its entry points. */
#include "cell.h"
#include "gru_checks.h"
#include "platform.h"
#include "stored.h"

enum { Z, R, C, GATES };

struct mg_gru {
  mg_stack stack;
};

/* What is being packed. */
typedef struct {
  const mg_gru_weights *weights;
  const mg_stack *stack;
  const mg_context *context;
  ptrdiff_t first_row; /* of this cell, in R and the biases */
} packing;

MG_INLINE float bias_at(const packing *p, const float *bias, ptrdiff_t row) {
  return bias ? bias[p->first_row + row] : 0;
}

/* The recurrent product adds the input's bias too, unless the reset would then scale it. */
static float recurrent_bias(const packing *p, int gate, ptrdiff_t row) {
  const mg_gru_weights *w = p->weights;
  return bias_at(p, w->recurrent_bias, row) + (gate != C || w->reset_before ? bias_at(p, w->input_bias, row) : 0);
}

/* Makes a dense layer of some gates' rows, which take turns in runs of `run` hidden units. Its
 * other outputs are zeros that fill whole tiles, so that the kernels write straight into scratch. */
static MG_SETUP mg_status pack_gates(const packing *p, const mg_stored_rows *rows, int first_gate, int gates,
                                     ptrdiff_t run, ptrdiff_t outputs, bool biased, mg_linear **layer) {
  const mg_gru_weights *w = p->weights;
  size_t bytes = 1;
  if (!mg_grow(&bytes, (size_t)outputs * sizeof(float), (size_t)rows->depth + 1)) return MG_ERROR_SIZE;
  float *bias = malloc(bytes);
  if (!bias) return MG_ERROR_MEMORY;
  __builtin_memset(bias, 0, bytes);

  float *matrix = bias + outputs;
  for (ptrdiff_t start = 0, output = 0; start < w->hidden; start += run)
    for (int gate = first_gate; gate < first_gate + gates; gate++)
      for (ptrdiff_t unit = start; unit < start + run; unit++, output++) {
        if (unit >= w->hidden) continue;
        const ptrdiff_t row = gate * w->hidden + unit;
        mg_read_row(matrix + output * rows->depth, rows, row, w->stored);
        bias[output] = recurrent_bias(p, gate, row);
      }

  const mg_linear_weights dense = {
      .outputs = outputs, .inputs = rows->depth, .weight = matrix, .output_stride = rows->depth,
      .input_stride = 1, .bias = biased ? bias : NULL, .precision = w->precision};
  const mg_status status = mg_linear_create(&dense, p->context, layer);
  free(bias);
  return status;
}

/* Each gate fills its slot, unless projecting the padding would cost more than moving the gates apart.
 * Either way it ends in a whole tile, since a model's library may have no code for part of one. */
static MG_SETUP mg_status pack_projection(const packing *p, const mg_stored_rows *input, mg_cell *cell) {
  enum { NARROWEST = 8, MOVING_STEPS = 128 };
  const ptrdiff_t hidden = p->stack->hidden, slot = p->stack->slot, lanes = p->stack->lanes;
  const ptrdiff_t unit = mg_max(lanes, NARROWEST), padding = slot - hidden;
  const ptrdiff_t padded = mg_round_up(GATES * slot, unit);
  const ptrdiff_t close = mg_round_up(GATES * hidden, unit);
  const bool closer = p->weights->precision != MG_INT8 && padding && C * padding + close <= p->stack->row_stride &&
                      (padded - close) * input->depth > (MOVING_STEPS + 2 * hidden) * lanes;
  cell->projection_start = closer ? C * padding : 0;
  return pack_gates(p, input, Z, GATES, closer ? hidden : slot, closer ? close : padded, false, &cell->projection);
}

/* Packs a second copy for the small kernel, if that suits the cell. Each vector of units has the biases
 * of z, r, c and of what the reset scales, then a vector for each gate from every input and every unit. */
static MG_SETUP mg_status pack_small(const packing *p, const mg_stored_rows *input, const mg_stored_rows *recurrent,
                            mg_cell *cell) {
  const mg_gru_weights *w = p->weights;
  const ptrdiff_t lanes = p->stack->lanes, depth = input->depth + w->hidden;
  if (!MG_HAS_SMALL_CELLS || w->precision != MG_F32 || cell->gate.kind != MG_SIGMOID ||
      cell->candidate.kind != MG_TANH || depth > MG_SMALL_DEPTH || p->stack->slot * depth > MG_SMALL_AREA)
    return MG_OK;
  const ptrdiff_t vectors = 4 + GATES * depth;
  const size_t bytes = (size_t)(p->stack->slot * vectors) * sizeof(float) + MG_LINE;
  if (!(cell->small_memory = malloc(bytes))) return MG_ERROR_MEMORY;
  float *packed = mg_align(__builtin_memset(cell->small_memory, 0, bytes)), row[MG_SMALL_DEPTH];
  for (ptrdiff_t unit = 0; unit < w->hidden; unit++)
    for (int gate = Z; gate < GATES; gate++) {
      float *to = packed + (unit & -lanes) * vectors + (unit & (lanes - 1)) + gate * lanes;
      const ptrdiff_t index = gate * w->hidden + unit;
      const bool scaled = gate == C && !w->reset_before;
      if (scaled) *to = cell->bias[unit];
      to[scaled * lanes] = recurrent_bias(p, gate, index);
      mg_read_row(row, input, index, w->stored);
      mg_read_row(row + input->depth, recurrent, index, w->stored);
      for (ptrdiff_t l = 0; l < depth; l++) to[(4 + GATES * l) * lanes] = row[l];
    }
  cell->small = packed;
  cell->whole = mg_gru_by_tier[p->stack->tier]->small;
  return MG_OK;
}

static void shape_curve(const mg_gru_activation *activation, float clip, float sigmoid_limit, mg_curve *curve) {
  const mg_activation kind = activation->kind;
  const float endless = __builtin_inff();
  *curve = (mg_curve){kind, clip > 0 ? clip : endless, 1, 0, kind == MG_IDENTITY ? -endless : 0, endless};
  if (kind == MG_HARD_SIGMOID) curve->slope = activation->slope, curve->offset = activation->offset, curve->high = 1;
  const float flat = kind == MG_SIGMOID ? sigmoid_limit : kind == MG_TANH ? sigmoid_limit / 2 : endless;
  if (curve->limit > flat) curve->limit = flat;
}

static MG_SETUP mg_status pack_cell(const packing *p, const mg_stored_rows *input, const mg_stored_rows *recurrent,
                           bool second, float *bias, mg_cell *cell) {
  const mg_gru_weights *w = p->weights;
  const mg_gru_activations activations = mg_gru_activations_of(w, second);
  const mg_gru_kernels *kernels = mg_gru_by_tier[p->stack->tier];
  if (!(w->reset_before ? MG_HAS_RESET_BEFORE : MG_HAS_RESET_AFTER) ||
      !(w->precision == MG_INT8 ? MG_HAS_BYTE_CELLS : MG_HAS_FLOAT_CELLS) ||
      (!MG_HAS_OTHER_GATES && activations.gate.kind != MG_SIGMOID) ||
      (!MG_HAS_OTHER_CANDIDATES && activations.candidate.kind != MG_TANH))
    return MG_ERROR_UNSUPPORTED;
  shape_curve(&activations.gate, w->clip, MG_GATE_LIMIT, &cell->gate);
  shape_curve(&activations.candidate, w->clip, MG_CANDIDATE_LIMIT, &cell->candidate);
  cell->reversed = second || w->direction == MG_REVERSE;
  cell->update_takes_candidate = w->update_takes_candidate;
  cell->bias = bias;
  for (ptrdiff_t unit = 0; unit < w->hidden; unit++) bias[unit] = bias_at(p, w->input_bias, C * w->hidden + unit);

  if (w->reset_before) {
    cell->stages[0] = (mg_stage){NULL, 2, MG_PREVIOUS_STATE, kernels->gates};
    cell->stages[1] = (mg_stage){NULL, 1, R, kernels->candidate};
  } else {
    cell->stages[0] = (mg_stage){NULL, GATES, MG_PREVIOUS_STATE, kernels->reset_after};
  }
  mg_stage *stage = cell->stages;
  for (int gate = Z; gate < GATES; gate += stage++->gates)
    MG_TRY(pack_gates(p, recurrent, gate, stage->gates, kernels->lanes,
                      mg_round_up(stage->gates * p->stack->slot, 2 * kernels->lanes), true, &stage->weights));
  if (!input) return MG_OK;
  MG_TRY(pack_small(p, input, recurrent, cell));
  return pack_projection(p, input, cell);
}

/* Moves on to the next cell's rows. */
static void skip_rows(mg_stored_rows *rows, ptrdiff_t count, mg_precision stored) {
  if (rows->values) rows->values += count * rows->depth * mg_stored_size(stored);
  if (rows->scales) rows->scales += count;
}

MG_INLINE bool is_missing(const mg_stored_rows *rows, const mg_gru_weights *w) {
  return w->hidden && rows->depth && (!rows->values || (w->stored == MG_INT8 && !rows->scales));
}

static MG_SETUP mg_status pack_cells(const mg_gru_weights *w, const mg_context *context, mg_stack *stack, float *biases) {
  const ptrdiff_t rows = GATES * w->hidden;
  mg_stored_rows input = {w->input_weights, w->input_scales, w->inputs};
  mg_stored_rows recurrent = {w->recurrent_weights, w->recurrent_scales, w->hidden};
  for (ptrdiff_t index = 0; index < stack->layers * stack->directions; index++) {
    const packing p = {w, stack, context, index * rows};
    const bool first_layer = index < stack->directions, projects = !first_layer || !w->projected;
    if (!first_layer) input.depth = stack->directions * w->hidden;
    if (is_missing(&recurrent, w) || (projects && is_missing(&input, w))) return MG_ERROR_NULL;
    MG_TRY(pack_cell(&p, projects ? &input : NULL, &recurrent, index & (stack->directions - 1),
                     biases + index * stack->slot, &stack->cells[index]));
    /* Most of int8's error would come from rounding the first layer's input for the candidate. */
    if (first_layer && w->precision == MG_INT8) stack->cells[index].refined_slot = C;
    if (projects) skip_rows(&input, rows, w->stored);
    skip_rows(&recurrent, rows, w->stored);
  }
  return MG_OK;
}

/* The scratch that a stage's product takes for each row of the state. */
static ptrdiff_t packed_row(const mg_linear *weights) {
  mg_linear_product product = {.base.operands = {.shape.k = weights->inputs, .a_strides.column = 1}};
  mg_linear_prepare(weights, &product);
  return product.base.pack_a ? mg_line_bytes(weights->inputs, product.base.a_size, product.base.line_extra) : 0;
}

MG_SETUP mg_status mg_gru_create(const mg_gru_weights *w, const mg_context *context, mg_gru **gru) {
  enum { MOST_INT8_INPUTS = 16000 };
  int tier;
  if (!w || !gru) return MG_ERROR_NULL;
  MG_TRY(mg_check_gru_weights(w));
  MG_TRY(mg_select_tier(&context, &tier));

  const int lanes = mg_gru_by_tier[tier]->lanes, directions = w->direction == MG_BIDIRECTIONAL ? 2 : 1;
  const ptrdiff_t slot = mg_round_up(w->hidden, lanes), cells = w->layers * directions;
  size_t bytes = sizeof(mg_gru) + MG_LINE;
  /* The projection quantizes its rows on the stack. */
  if (w->precision == MG_INT8 && mg_max(w->inputs, directions * w->hidden) > MOST_INT8_INPUTS) return MG_ERROR_SIZE;
  if (!mg_grow(&bytes, (size_t)cells, sizeof(mg_cell) + (size_t)slot * sizeof(float))) return MG_ERROR_SIZE;
  mg_gru *made = malloc(bytes);
  if (!made) return MG_ERROR_MEMORY;
  __builtin_memset(made, 0, bytes);

  made->stack = (mg_stack){tier, lanes, GATES, directions, w->inputs, w->hidden, w->layers,
                           slot, mg_round_up(GATES * slot, 2 * lanes), 0, (mg_cell *)(made + 1)};
  const mg_status status = pack_cells(w, context, &made->stack, mg_align(made->stack.cells + cells));
  if (status != MG_OK) {
    mg_gru_destroy(made);
    return status;
  }
  if (MG_HAS_BYTE_CELLS) made->stack.packed_row = packed_row(made->stack.cells->stages[0].weights);
  *gru = made;
  return MG_OK;
}

MG_SETUP mg_status mg_gru_destroy(mg_gru *gru) {
  for (ptrdiff_t index = gru ? gru->stack.layers * gru->stack.directions : 0; index--;) {
    const mg_cell *cell = &gru->stack.cells[index];
    free(cell->small_memory);
    mg_linear_destroy(cell->projection);
    mg_linear_destroy(cell->stages[0].weights);
    mg_linear_destroy(cell->stages[1].weights);
  }
  free(gru);
  return MG_OK;
}

mg_status mg_gru_scratch_size(const mg_gru *gru, ptrdiff_t frames, ptrdiff_t batch,
                              const mg_context *context, size_t *size) {
  return gru && size ? mg_stack_scratch_size(&gru->stack, frames, batch, context, size) : MG_ERROR_NULL;
}

mg_status mg_gru_run_strided(const mg_gru *gru, const mg_sequences *sequences, const mg_context *context) {
  return gru && sequences ? mg_stack_run(&gru->stack, sequences, context) : MG_ERROR_NULL;
}

mg_status mg_gru_run(const mg_gru *gru, ptrdiff_t frames, ptrdiff_t batch, const float *x,
                     float *state, float *y, const mg_context *context) {
  if (!gru) return MG_ERROR_NULL;
  const mg_stack *stack = &gru->stack;
  const mg_sequence_strides states = mg_dense_sequences(batch, stack->hidden);
  const mg_sequences sequences = {frames, batch, NULL, x, mg_dense_sequences(batch, stack->inputs), state, states,
                                  y, mg_dense_sequences(batch, stack->directions * stack->hidden), state, states};
  return mg_stack_run(stack, &sequences, context);
}

mg_status mg_gru_step(const mg_gru *gru, ptrdiff_t batch, const float *x, float *state, float *y,
                      const mg_context *context) {
  if (!gru || (!state && batch && gru->stack.hidden)) return MG_ERROR_NULL;
  if (gru->stack.cells[gru->stack.directions - 1].reversed) return MG_ERROR_VALUE;
  return mg_gru_run(gru, 1, batch, x, state, y, context);
}
