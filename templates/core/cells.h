/* How each recurrent cell updates its state, on whatever `vf` the including file has defined.
 *
 * The gates come already activated. Where a framework has a gate that keeps the old state, these take
 * one minus it, which for a sigmoid is sigmoid(-x). A float near 1 would round off most of what a
 * slowly changing state loses in a frame, and that error would build up.
 */
#ifndef MG_CELLS_H
#define MG_CELLS_H

/* A GRU's h. `taken` is the candidate's share: 1 - z. */
MG_INLINE vf vf_gru_state(vf h, vf taken, vf candidate) { return vf_madd(h, taken, candidate - h); }

/* An LSTM's c. `forgotten` is 1 - f, which is the input gate where the two are coupled. */
MG_INLINE vf vf_lstm_memory(vf c, vf forgotten, vf input_gate, vf candidate) {
  return vf_madd(vf_madd(c, -forgotten, c), input_gate, candidate);
}

/* An LSTM's h, from the activation of its new c. */
MG_INLINE vf vf_lstm_state(vf output_gate, vf activated_memory) { return output_gate * activated_memory; }

#endif
