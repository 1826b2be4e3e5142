/* The LSTM's stages. Each tier compiles this after its vector header and PAIRED_TANHS. */
#include "curves.h"

/* The bands of the input's sums, and the vectors of the recurrent ones. The first three also order the
 * peepholes. */
enum { INPUT_GATE, OUTPUT_GATE, FORGET_GATE, CANDIDATE, GATES };
/* The band of c. */
enum { MEMORY = 1 };

MG_INLINE ptrdiff_t state_offset(const mg_cell_tile *t) {
  return t->cell->stages[1].weights ? MG_WIDE_STATE_BAND * t->band : 0;
}

MG_INLINE vf sums_of(int gate, const float *current, ptrdiff_t band, const float *sums) {
  return vf_load(current + gate * band) + vf_load(sums + gate * LANES);
}

/* PyTorch's cell takes three passes, so that each one's constants fit in 16 registers. The first leaves
 * the output gate in h's band, and the input gate and what is forgotten where the second finds them. */
enum { OPEN_OUTPUT = 0, OPEN_INPUT = MEMORY };

MG_INLINE void open_gates(const mg_cell_tile *t, ptrdiff_t row, ptrdiff_t unit, float limit) {
  const float *sums = t->sums + row * t->sums_stride + GATES * unit;
  float *at = t->current + row * t->row_stride + unit;
  vf x[2] = {sums_of(INPUT_GATE, at, t->band, sums), sums_of(OUTPUT_GATE, at, t->band, sums)};
  sigmoids(x, 2, 1.0f, 1.0f, limit);
  vf_store(at + OPEN_INPUT * t->band, x[0]);
  vf_store(at + OPEN_OUTPUT * t->band, x[1]);
  vf_store(at + FORGET_GATE * t->band, quick_sigmoid(-sums_of(FORGET_GATE, at, t->band, sums), 1.0f, limit));
}

MG_INLINE void remember(const mg_cell_tile *t, ptrdiff_t row, ptrdiff_t unit, int count, float limit) {
  const float *sums = t->sums + row * t->sums_stride + GATES * unit;
  const float *old = t->previous + row * t->row_stride + MEMORY * t->band + unit;
  float *at = t->current + row * t->row_stride + unit;
  vf x[2];
  EACH x[i] = sums_of(CANDIDATE, at + i * LANES, t->band, sums + i * GATES * LANES);
  tanhs(x, count, 1, limit);
  EACH
    x[i] = vf_lstm_memory(vf_load(old + i * LANES), vf_load(at + FORGET_GATE * t->band + i * LANES),
                          vf_load(at + OPEN_INPUT * t->band + i * LANES), x[i]);
  EACH vf_store(at + MEMORY * t->band + i * LANES, x[i]);
}

MG_INLINE void show(const mg_cell_tile *t, ptrdiff_t row, ptrdiff_t unit, int count, ptrdiff_t h) {
  float *at = t->current + row * t->row_stride + unit;
  vf x[2];
  EACH x[i] = vf_load(at + MEMORY * t->band + i * LANES);
  tanhs(x, count, 1, MG_TANHS_LIMIT / 2);
  EACH vf_store(at + h + i * LANES, vf_lstm_state(vf_load(at + OPEN_OUTPUT * t->band + i * LANES), x[i]));
}

#define FOR_EACH_VECTOR(pass, argument)                                                                 \
  for (ptrdiff_t row = 0; row < t.rows; row++) {                                                        \
    ptrdiff_t unit = 0;                                                                                 \
    for (; PAIRED_TANHS && unit + LANES < t.units; unit += 2 * LANES) pass(&t, row, unit, 2, argument); \
    for (; unit < t.units; unit += LANES) pass(&t, row, unit, 1, argument);                             \
  }

static MG_NOINLINE void usual_gates(const mg_cell_tile *tile) {
  const mg_cell_tile t = *tile;
  const float limit = t.cell->gate.limit;
  for (ptrdiff_t row = 0; row < t.rows; row++)
    for (ptrdiff_t unit = 0; unit < t.units; unit += LANES) open_gates(&t, row, unit, limit);
}

static MG_NOINLINE void usual_memory(const mg_cell_tile *tile) {
  const mg_cell_tile t = *tile;
  const float limit = t.cell->candidate.limit;
  FOR_EACH_VECTOR(remember, limit)
}

static void lstm_usual(const mg_cell_tile *tile) {
  usual_gates(tile);
  usual_memory(tile);
  const mg_cell_tile t = *tile;
  const ptrdiff_t h = state_offset(&t);
  FOR_EACH_VECTOR(show, h)
}

/* Activates a run of units in place. With a sign of -1, it leaves one minus the result. */
static MG_NOINLINE void activate(const mg_curve *given, float sign, float *at, ptrdiff_t units) {
  const mg_curve curve = *given;
  for (const float *end = at + units; at < end; at += LANES) {
    vf x = vf_load(at);
    if (curve.kind == MG_SIGMOID) x = quick_sigmoid(x, sign, curve.limit);
    else x = curve.kind == MG_TANH ? quick_tanh(x, curve.limit) : straight(&curve, x);
    vf_store(at, sign < 0 && curve.kind != MG_SIGMOID ? vf_all(1.0f) - x : x);
  }
}

/* Turns one gate's band into its activation. `memory` is the c that its peephole sees. */
static MG_NOINLINE void open_gate(const mg_cell_tile *t, ptrdiff_t row, int gate, const float *memory) {
  const float *sums = t->sums + row * t->sums_stride;
  const bool peeps = t->cell->has_peepholes && gate != CANDIDATE;
  float *current = t->current + row * t->row_stride, *own = current + gate * t->band;
  for (ptrdiff_t unit = 0; unit < t->units; unit += LANES) {
    const vf x = sums_of(gate, current + unit, t->band, sums + GATES * unit);
    vf_store(own + unit, peeps ? vf_madd(x, vf_load(t->terms + gate * t->band + unit), vf_load(memory + unit)) : x);
  }
  activate(gate == CANDIDATE ? &t->cell->candidate : &t->cell->gate, gate == FORGET_GATE ? -1.0f : 1.0f, own, t->units);
}

static MG_NOINLINE void any_row(const mg_cell_tile *t, ptrdiff_t row) {
  const ptrdiff_t band = t->band, units = t->units;
  const float *old = t->previous + row * t->row_stride + MEMORY * band;
  float *at = t->current + row * t->row_stride, *h = at + state_offset(t);
  const float *forgotten = at + (t->cell->coupled ? INPUT_GATE : FORGET_GATE) * band;
  /* The output gate still needs its band, so c waits in the input gate's. */
  float *c = at + INPUT_GATE * band, *candidate = at + CANDIDATE * band, *output = at + OUTPUT_GATE * band;
  open_gate(t, row, INPUT_GATE, old);
  if (!t->cell->coupled) open_gate(t, row, FORGET_GATE, old);
  open_gate(t, row, CANDIDATE, old);
  for (ptrdiff_t unit = 0; unit < units; unit += LANES) {
    const vf memory =
        vf_lstm_memory(vf_load(old + unit), vf_load(forgotten + unit), vf_load(c + unit), vf_load(candidate + unit));
    vf_store(c + unit, memory);
    vf_store(candidate + unit, memory);
  }
  open_gate(t, row, OUTPUT_GATE, c);
  activate(&t->cell->output, 1.0f, candidate, units);
  for (ptrdiff_t unit = 0; unit < units; unit += LANES) {
    const vf state = vf_lstm_state(vf_load(output + unit), vf_load(candidate + unit));
    vf_store(at + MEMORY * band + unit, vf_load(c + unit));
    vf_store(h + unit, state);
  }
}

static void lstm_any(const mg_cell_tile *tile) {
  for (ptrdiff_t row = 0; row < tile->rows; row++) any_row(tile, row);
}

static void lstm_narrowed(const mg_cell_tile *tile) {
  const mg_cell_tile t = *tile;
  for (ptrdiff_t row = 0; row < t.rows; row++) {
  MG_UNROLL(1)
    for (ptrdiff_t unit = 0; unit < t.units; unit += LANES)
      vf_store(t.current + row * t.row_stride + unit, vf_load(t.sums + row * t.sums_stride + unit));
  }
}
