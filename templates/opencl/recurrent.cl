/* Steps of one cell, on the axes (quad of hidden units, sequence, slice of the depth). QUADS is its
 * number of gates: 3 for a GRU, and 4 for an LSTM.
 *
 * R's columns are each gate's in turn, padded to whole quads, and the gates are applied while the sums
 * are in registers. A launch may take many steps only if one group holds all the units. */
#include "tile.cl"

#include "activations.h"
#include "cells.h"

#define ROW(array, row) (*(global vf *)(array + (row) * p.padded + unit))

static __attribute__((noinline)) vf activated(vf x, int kind, float slope, float offset, float clip) {
  if (clip != 0) x = vf_clamp(x, -clip, clip);
  if (kind == MG_HARD_SIGMOID) return vf_clamp(slope * x + offset, 0, 1);
  return vf_activate(x, (mg_activation)kind, 0);
}

#define ACTIVATE(how, x) activated(x, how.kind, how.slope, how.offset, p.clip)
/* One minus a gate, which cells.h explains. */
#define COMPLEMENT(x) (p.gate.kind == MG_SIGMOID ? ACTIVATE(p.gate, -(x)) : 1 - ACTIVATE(p.gate, x))
#define INPUT(gate) \
  vf_gather(x + offset_of(p.x, place + (int4)(gate * p.hidden, 0, 0, -p.first_frame)), p.x.column, count)
/* `terms` has a row of biases for each gate, and then the cell's other terms. */
#define SUMS(gate) (INPUT(gate) + ROW(terms, gate) + sums[0][gate])
#define PEEPING(gate, c) (p.has_peepholes ? vf_madd(SUMS(gate), ROW(terms, QUADS + gate), c) : SUMS(gate))

kernel void recurrent(mg_cl_cell_parameters p, global const float *x, WEIGHTS b, global const mg_cl_line *lines,
                      global float *terms, global const int *lengths, global float *work, global float *y,
                      global float *h AND_LOCAL(word4, shares)) {
  const int unit = 4 * (int)get_global_id(0), sequence = get_global_id(1);
  const int length = p.has_lengths ? lengths[sequence] : p.frames;
  work += sequence * CELL_ROWS * p.padded;

  for (int step = p.first_step; step < p.end_step; step++) {
    const int done = step >> p.two_stages, second = step & p.two_stages, is_last = second == p.two_stages;
    const int frame = p.reverse ? p.frames - 1 - done : done, now = CELL_EVEN_STATE + (done & 1);
    const int count = (second ? p.width : p.hidden) - unit, depth = second ? p.hidden : p.width;
    const int4 place = (int4)(unit, sequence, 0, frame);
    const int rows[1] = {(second ? CELL_SECOND_SOURCE : now) * p.padded};
    /* A GRU's second stage takes the last of R's gates, and an LSTM's has weights of its own. */
    const int stride = QUADS == 4 && second ? (p.width + 3) & ~3 : QUADS * p.padded;
    int columns[QUADS];
    word4 sums[1][QUADS];
    EACH(q, QUADS) {
      columns[q] = unit + (!second ? q : QUADS == 3 ? 2 : 0) * p.padded;
      sums[0][q] = (word4)(0);
    }
    if (count > 0 && frame < length) {
      if (second) accumulate(sums, 1, work, rows, b, 0, stride, columns, 0, depth);
      else if (QUADS == 3 && p.two_stages) accumulate(sums, 2, work, rows, b, 0, stride, columns, 0, depth);
      else accumulate(sums, QUADS, work, rows, b, 0, stride, columns, 0, depth);
    }
#if SPLIT
    share(shares, sums);
#endif

    if (SLICE == 0 && count > 0) {
      EACH(q, QUADS) {
#if SPLIT
        sums[0][q] = total(shares, q);
#endif
#if FORM == FORM_BYTES
        sums[0][q] *= scales_of(lines + columns[q]);
#endif
      }
      const vf old = ROW(work, now);
      vf next = sums[0][0];
#if QUADS == 3
      vf taken, candidate;
      if (second) {
        taken = ROW(work, CELL_KEPT);
        candidate = sums[0][0] + ROW(terms, 2);
      } else {
        const vf z = SUMS(0), r = ACTIVATE(p.gate, SUMS(1));
        taken = p.update_takes_candidate ? ACTIVATE(p.gate, z) : COMPLEMENT(z);
        candidate = vf_madd(ROW(terms, QUADS), r, sums[0][2] + ROW(terms, 2));
        if (!is_last) ROW(work, CELL_KEPT) = taken, ROW(work, CELL_SECOND_SOURCE) = r * old;
      }
      if (is_last) next = vf_gru_state(old, taken, ACTIVATE(p.candidate, INPUT(2) + candidate));
#else
      if (!second && frame < length) {
        vf c = ROW(work, CELL_KEPT);
        const vf input_gate = ACTIVATE(p.gate, PEEPING(0, c)), forget = PEEPING(2, c);
        c = vf_lstm_memory(c, p.coupled ? input_gate : COMPLEMENT(forget), input_gate, ACTIVATE(p.candidate, SUMS(3)));
        next = vf_lstm_state(ACTIVATE(p.gate, PEEPING(1, c)),
                             activated(c, p.output.kind, p.output.slope, p.output.offset, 0));
        ROW(work, CELL_KEPT) = c;
        if (!is_last) ROW(work, CELL_SECOND_SOURCE) = next;
      }
#endif
      if (is_last) {
        if (frame >= length) next = old;
        ROW(work, now ^ 1) = next;
        if (p.has_y) vf_scatter(y + offset_of(p.y, place), p.y.column, frame < length ? next : vf_all(0), count);
        if (p.has_h && done == p.frames - 1) vf_scatter(h + offset_of(p.h, place), p.h.column, next, count);
      }
    }
    barrier(CLK_GLOBAL_MEM_FENCE | CLK_LOCAL_MEM_FENCE);
  }
}
