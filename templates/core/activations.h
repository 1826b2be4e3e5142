/* The activations, on whatever `vf` the including file has defined. Each one keeps a NaN. */
#ifndef MG_ACTIVATIONS_H
#define MG_ACTIVATIONS_H

MG_INLINE vf vf_clamp(vf x, float low, float high) { return vf_at_most(vf_at_least(x, vf_all(low)), vf_all(high)); }

/* x P(x^2) / Q(x^2), a minimax fit on [0, 9] whose own relative error is 2.2e-8. */
MG_INLINE vf vf_tanh(vf x) {
  x = vf_clamp(x, -10.0f, 10.0f);
  const vf s = x * x;
  vf p = vf_madd(vf_all(2.066126705e-05f), s, vf_all(1.341982829e-08f));
  vf q = vf_madd(vf_all(3.291038813e-04f), s, vf_all(7.804731949e-07f));
  p = vf_madd(vf_all(3.498996343e-03f), s, p);
  q = vf_madd(vf_all(2.589020738e-02f), s, q);
  p = vf_madd(vf_all(1.338398049e-01f), s, p);
  q = vf_madd(vf_all(4.671730198e-01f), s, q);
  p = vf_madd(vf_all(1.0f), s, p);
  q = vf_madd(vf_all(1.0f), s, q);
  return vf_clamp(vf_divide(x * p, q), -1.0f, 1.0f);
}

/* e^x = 2^(n - 1) * 2e^r, where x = n ln 2 + r. Halving the power lets one exponent field cover the
 * whole range: the product is 0 below 2e-38, and overflows to infinity where it should. */
typedef struct {
  vf power, fraction;
} vf_exponential;

MG_INLINE vf_exponential vf_exp_parts(vf x) {
  x = vf_clamp(x, -87.4f, 89.0f);
  /* Adding 1.5 * 2^23 rounds to an integer and leaves n + 126, a float's exponent, in the low bits. */
  const vf rounder = vf_all(12582912.0f + 126.0f);
  const vf biased = vf_madd(rounder, x, vf_all(1.44269504f));
  const vf n = biased - rounder;
  const vf r = vf_madd(vf_madd(x, n, vf_all(-0.693359375f)), n, vf_all(2.12194440e-4f));
  vf e = vf_madd(vf_all(2 * 4.189793005e-02f), r, vf_all(2 * 8.290314726e-03f));
  e = vf_madd(vf_all(2 * 1.666763620e-01f), r, e);
  e = vf_madd(vf_all(2 * 4.999914953e-01f), r, e);
  e = vf_madd(vf_all(2 * 9.999997072e-01f), r, e);
  return (vf_exponential){vf_power_of_two(biased), vf_madd(vf_all(2.0f), r, e)};
}

MG_INLINE vf vf_exp(vf x) {
  const vf_exponential e = vf_exp_parts(x);
  return e.power * e.fraction;
}

/* Going through the exponential keeps small probabilities accurate relative to their size. */
MG_INLINE vf vf_sigmoid(vf x) {
  const vf_exponential e = vf_exp_parts(-x);
  return vf_divide(vf_all(1.0f), vf_madd(vf_all(1.0f), e.fraction, e.power));
}

MG_INLINE vf vf_relu(vf x) { return vf_at_least(x, vf_all(0.0f)); }

MG_INLINE vf vf_hard_sigmoid(vf x, float slope) {
  return vf_clamp(vf_madd(vf_all(0.5f), x, vf_all(slope)), 0.0f, 1.0f);
}

/* `slope` is the hard sigmoid's. */
MG_INLINE vf vf_activate(vf x, mg_activation activation, float slope) {
  switch (activation) {
    case MG_RELU: return vf_relu(x);
    case MG_SIGMOID: return vf_sigmoid(x);
    case MG_TANH: return vf_tanh(x);
    case MG_HARD_SIGMOID: return vf_hard_sigmoid(x, slope);
    default: return x;
  }
}

#endif
