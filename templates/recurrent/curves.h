/* The cells' activations, which each tier compiles after its vector header.
 *
 * An activation is one long chain of dependent instructions, and a small layer spends most of its
 * time waiting for them. So the chains here are shorter than those of a dense layer, at an error of
 * up to 4e-7, and they run in pairs, which lets in-order cores overlap them too.
 */
#include "activations.h"
#include "cell.h"
#include "cells.h"

#define LOG2_E 1.44269504f

/* These work in place on one or two vectors. The compiler keeps to the order written, so each step
 * is done for both before the next. */
#define EACH MG_UNROLL(2) for (int i = 0; i < count; i++)

/* 2^y = power * (even + odd) / (even - odd): a minimax fit to the fraction of y, for |y| <= 127. */
typedef struct {
  vf power[2], even[2], odd[2];
} exponential;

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
