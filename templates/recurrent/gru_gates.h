/* The GRU's stages. Each tier compiles this after its vector header and PAIRED_TANHS. */
#include "curves.h"

/* Leaves the candidate's share of the new state in z. With the reset after, r then scales the
 * candidate's sums into c. With it before, r * h takes the place of r. */
MG_INLINE void open_gates(const mg_cell_tile *tile, bool reset_after, bool smooth) {
  const mg_cell_tile t = *tile;
  const mg_curve curve = t.cell->gate;
  const float sign = t.cell->update_takes_candidate ? 1.0f : -1.0f;
  /* tanh(x) = 2 sigmoid(2x) - 1 */
  const bool tanh = MG_HAS_OTHER_GATES && curve.kind == MG_TANH;
  const float factor = tanh ? 2.0f : 1.0f;
  for (ptrdiff_t row = 0; row < t.rows; row++) {
    const float *sums = t.sums + row * t.sums_stride;
    const float *bias_or_h = reset_after ? t.terms : t.previous + row * t.row_stride;
    float *z = t.current + row * t.row_stride;
    for (const float *end = z + t.units; z < end; z += LANES, bias_or_h += LANES, sums += (2 + reset_after) * LANES) {
      float *r = z + t.band, *c = r + t.band;
      vf x[2] = {vf_load(z) + vf_load(sums), vf_load(r) + vf_load(sums + LANES)};
      if (smooth) {
        sigmoids(x, 2, sign * factor, factor, curve.limit);
        if (tanh) x[0] += sign < 0 ? x[0] : x[0] - vf_all(1.0f), x[1] += x[1] - vf_all(1.0f);
      } else {
        x[0] = straight(&curve, x[0]), x[1] = straight(&curve, x[1]);
        if (sign < 0) x[0] = vf_all(1.0f) - x[0];
      }
      vf_store(z, x[0]);
      if (reset_after) vf_store(c, vf_madd(vf_load(c) + vf_load(bias_or_h), x[1], vf_load(sums + 2 * LANES)));
      else vf_store(r, x[1] * vf_load(bias_or_h));
    }
  }
}

/* Activates some vectors of one row's candidate, and writes the new state over z. */
MG_INLINE void update_vectors(const mg_cell_tile *t, const mg_curve *curve, ptrdiff_t row, ptrdiff_t unit, int count,
                              bool reset_after, bool smooth) {
  const float *sums = t->sums + row * t->sums_stride + unit, *h = t->previous + row * t->row_stride + unit;
  float *z = t->current + row * t->row_stride + unit;
  /* sigmoid(x) = (tanh(x / 2) + 1) / 2 */
  const bool sigmoid = MG_HAS_OTHER_CANDIDATES && curve->kind == MG_SIGMOID;
  vf x[2];
  EACH x[i] = vf_load(z + 2 * t->band + i * LANES);
  if (!reset_after) {
    EACH x[i] += vf_load(sums + i * LANES);
  }
  if (smooth) tanhs(x, count, sigmoid ? 0.5f : 1.0f, curve->limit);
  else x[0] = straight(curve, x[0]);
  if (smooth && sigmoid) {
    EACH x[i] = vf_madd(vf_all(0.5f), vf_all(0.5f), x[i]);
  }
  EACH vf_store(z + i * LANES, vf_gru_state(vf_load(h + i * LANES), vf_load(z + i * LANES), x[i]));
}

MG_INLINE void update(const mg_cell_tile *tile, bool reset_after, bool smooth) {
  const mg_cell_tile t = *tile;
  const mg_curve curve = t.cell->candidate;
  for (ptrdiff_t row = 0; row < t.rows; row++) {
    ptrdiff_t unit = 0;
    for (; PAIRED_TANHS && smooth && unit + LANES < t.units; unit += 2 * LANES)
      update_vectors(&t, &curve, row, unit, 2, reset_after, smooth);
    for (; unit < t.units; unit += LANES) update_vectors(&t, &curve, row, unit, 1, reset_after, smooth);
  }
}

static MG_NOINLINE void smooth_gates(const mg_cell_tile *tile, bool reset_after) {
  open_gates(tile, reset_after, true);
}
static MG_NOINLINE void straight_gates(const mg_cell_tile *tile, bool reset_after) {
  open_gates(tile, reset_after, false);
}
static MG_NOINLINE void smooth_update(const mg_cell_tile *tile, bool reset_after) { update(tile, reset_after, true); }
static MG_NOINLINE void straight_update(const mg_cell_tile *tile, bool reset_after) {
  update(tile, reset_after, false);
}

MG_INLINE void any_gates(const mg_cell_tile *tile, bool reset_after) {
  if (!MG_HAS_OTHER_GATES || is_smooth(&tile->cell->gate)) smooth_gates(tile, reset_after);
  else straight_gates(tile, reset_after);
}

MG_INLINE void any_update(const mg_cell_tile *tile, bool reset_after) {
  if (!MG_HAS_OTHER_CANDIDATES || is_smooth(&tile->cell->candidate)) smooth_update(tile, reset_after);
  else straight_update(tile, reset_after);
}

static void gru_reset_after(const mg_cell_tile *tile) {
  any_gates(tile, true);
  any_update(tile, true);
}

static void gru_gates(const mg_cell_tile *tile) { any_gates(tile, false); }
static void gru_candidate(const mg_cell_tile *tile) { any_update(tile, false); }
