/* The GRU's activations and update. Each tier compiles this after its vector header and
 * PAIRED_CANDIDATES.
 *
 * An activation is one long chain of dependent instructions, and a small layer spends most of its
 * time waiting for them. So the chains here are shorter than those of a dense layer, at an error of
 * up to 4e-7, and they run in pairs, which lets in-order cores overlap them too.
 */
#include "activations.h"
#include "cell.h"

#define LOG2_E 1.44269504f

/* These work in place on one or two vectors. The compiler keeps to the order written, so each step
 * is done for both before the next. */
#define EACH _Pragma("GCC unroll 2") for (int i = 0; i < count; i++)

/* 2^y = power * (even + odd) / (even - odd): a minimax fit to the fraction of y, for |y| <= 127. */
typedef struct { vf power[2], even[2], odd[2]; } exponential;

MG_INLINE void exp2_of(exponential *e, vf *x, int count, const float *scale, float limit) {
  const vf rounder = vf_all(12582912.0f + 127.0f);
  vf biased[2], fraction[2];
  EACH x[i] = vf_at_least(x[i], vf_all(-limit));
  EACH x[i] = vf_at_most(x[i], vf_all(limit));
  EACH biased[i] = vf_madd(rounder, x[i], vf_all(scale[i]));
  EACH fraction[i] = rounder - biased[i];
  EACH fraction[i] = vf_madd(fraction[i], x[i], vf_all(scale[i]));
  EACH e->power[i] = vf_power_of_two(biased[i]);
  EACH e->even[i] = vf_madd(vf_all(25.0389234f), fraction[i], fraction[i]);
  EACH e->odd[i] = fraction[i] * vf_all(8.67777579f);
}

/* The sigmoids of each x times its factor. */
MG_INLINE void sigmoids(vf *x, int count, float first, float second, float limit) {
  exponential e;
  vf whole[2];
  exp2_of(&e, x, count, (const float[]){first * -LOG2_E, second * -LOG2_E}, limit);
  EACH x[i] = e.even[i] - e.odd[i], whole[i] = e.even[i] + e.odd[i];
  EACH whole[i] = vf_madd(x[i], e.power[i], whole[i]);
  EACH x[i] = vf_divide(x[i], whole[i]);
}

/* Likewise, and arranged so that nothing cancels near zero. */
MG_INLINE void tanhs(vf *x, int count, float factor, float limit) {
  exponential e;
  vf whole[2];
  exp2_of(&e, x, count, (const float[]){factor * (2 * LOG2_E), factor * (2 * LOG2_E)}, limit);
  EACH {
    const vf less = e.power[i] - vf_all(1.0f), more = e.power[i] + vf_all(1.0f);
    x[i] = vf_madd(e.even[i] * less, e.odd[i], more);
    whole[i] = vf_madd(e.even[i] * more, e.odd[i], less);
  }
  EACH x[i] = vf_divide(x[i], whole[i]);
}

MG_INLINE vf quick_sigmoid(vf x, float sign, float limit) {
  sigmoids(&x, 1, sign, 0, limit);
  return x;
}

MG_INLINE vf quick_tanh(vf x, float limit) {
  tanhs(&x, 1, 1, limit);
  return x;
}

MG_INLINE bool is_smooth(const mg_curve *curve) { return curve->kind == MG_SIGMOID || curve->kind == MG_TANH; }

MG_INLINE vf straight(const mg_curve *curve, vf x) {
  x = vf_madd(vf_all(curve->offset), vf_all(curve->slope), vf_clamp(x, -curve->limit, curve->limit));
  return vf_clamp(x, curve->low, curve->high);
}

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
    const float *bias_or_h = reset_after ? t.bias : t.previous + row * t.row_stride;
    float *z = t.slots + row * t.row_stride;
    for (const float *end = z + t.units; z < end; z += LANES, bias_or_h += LANES, sums += (2 + reset_after) * LANES) {
      float *r = z + t.slot, *c = r + t.slot;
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

/* Adding a step to h keeps a slowly changing state accurate, where z * h would round z. */
MG_INLINE vf mixed(vf h, vf share, vf candidate) { return vf_madd(h, share, candidate - h); }

/* Activates some vectors of one row's candidate, and writes the new state over z. */
MG_INLINE void update_vectors(const mg_cell_tile *t, const mg_curve *curve, ptrdiff_t row, ptrdiff_t unit,
                              int count, bool reset_after, bool smooth) {
  const float *sums = t->sums + row * t->sums_stride + unit, *h = t->previous + row * t->row_stride + unit;
  float *z = t->slots + row * t->row_stride + unit;
  /* sigmoid(x) = (tanh(x / 2) + 1) / 2 */
  const bool sigmoid = MG_HAS_OTHER_CANDIDATES && curve->kind == MG_SIGMOID;
  vf x[2];
  EACH x[i] = vf_load(z + 2 * t->slot + i * LANES);
  if (!reset_after) {
    EACH x[i] += vf_load(sums + i * LANES);
  }
  if (smooth) tanhs(x, count, sigmoid ? 0.5f : 1.0f, curve->limit);
  else x[0] = straight(curve, x[0]);
  if (smooth && sigmoid) {
    EACH x[i] = vf_madd(vf_all(0.5f), vf_all(0.5f), x[i]);
  }
  EACH vf_store(z + i * LANES, mixed(vf_load(h + i * LANES), vf_load(z + i * LANES), x[i]));
}

MG_INLINE void update(const mg_cell_tile *tile, bool reset_after, bool smooth) {
  const mg_cell_tile t = *tile;
  const mg_curve curve = t.cell->candidate;
  for (ptrdiff_t row = 0; row < t.rows; row++) {
    ptrdiff_t unit = 0;
    for (; PAIRED_CANDIDATES && smooth && unit + LANES < t.units; unit += 2 * LANES)
      update_vectors(&t, &curve, row, unit, 2, reset_after, smooth);
    for (; unit < t.units; unit += LANES) update_vectors(&t, &curve, row, unit, 1, reset_after, smooth);
  }
}

static MG_NOINLINE void smooth_gates(const mg_cell_tile *tile, bool reset_after) { open_gates(tile, reset_after, true); }
static MG_NOINLINE void straight_gates(const mg_cell_tile *tile, bool reset_after) { open_gates(tile, reset_after, false); }
static MG_NOINLINE void smooth_update(const mg_cell_tile *tile, bool reset_after) { update(tile, reset_after, true); }
static MG_NOINLINE void straight_update(const mg_cell_tile *tile, bool reset_after) { update(tile, reset_after, false); }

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
