/* Quantizing floats to [-127, 127], and scaling sums back. Each tier compiles this. */
#include "activations.h"
#include "int8_pack.h"

MG_INLINE vu vu_larger(vu a, vu b) { return (vu)vf_select((vi)a > (vi)b, (vf)a, (vf)b); }

/* Magnitudes order as their bits do, with NaN above all, so a running maximum keeps it. */
MG_INLINE vu widen_range(vu range, vf x) { return vu_larger(range, (vu)x & 0x7FFFFFFF); }

/* The value of one unit. It is NaN if the range isn't finite, and is never zero or subnormal. */
MG_INLINE float unit_of(uint32_t range) {
  const union {
    uint32_t bits;
    float value;
  } largest = {range};
  const float scale = largest.value / 127;
  return range >= 0x7F800000 ? __builtin_nanf("") : scale > 0x1p-126f ? scale : 0x1p-126f;
}

/* Up to Q_BYTES floats that lie `stride` apart, and then zeros. */
static MG_NOINLINE void gather(vf *to, const float *from, ptrdiff_t stride, ptrdiff_t n) {
  to[1] = to[2] = to[3] = vf_all(0);
  if (stride == 1) {
  MG_UNROLL(1)
    for (; n > 0; n -= LANES, from += LANES) *to++ = vf_load_first(from, n);
    return;
  }
  to[0] = vf_all(0);
  MG_UNROLL(1)
  for (ptrdiff_t index = 0; index < mg_min(n, Q_BYTES); index++) ((float *)to)[index] = from[index * stride];
}

/* The next Q_BYTES values of a line, in place if they are all there and dense. */
MG_INLINE const float *next_values(vf *spare, const float *x, ptrdiff_t stride, ptrdiff_t left) {
  if (stride == 1 && left >= Q_BYTES) return x;
  gather(spare, x, stride, left);
  return (const float *)spare;
}

/* A few lines at a time, which are rows of A or columns of B. They stay in the cache to be
 * quantized, and one's divisions overlap the next one's. */
typedef struct {
  float units[LANES];
  vf spares[LANES][4]; /* each still holds its line's end, if that was gathered */
} measured;

static MG_NOINLINE void measure(measured *to, const float *x, ptrdiff_t line_stride, ptrdiff_t stride,
                                ptrdiff_t lines, ptrdiff_t depth) {
  for (ptrdiff_t line = 0; line < lines; line++) {
    vu range = vu_all(0);
    for (ptrdiff_t l = 0; l < depth; l += Q_BYTES) {
      const float *p = next_values(to->spares[line], x + line * line_stride + l * stride, stride, depth - l);
      const vu first = widen_range((vu)vf_load(p) & 0x7FFFFFFF, vf_load(p + LANES));
      const vu second = widen_range((vu)vf_load(p + 2 * LANES) & 0x7FFFFFFF, vf_load(p + 3 * LANES));
      range = vu_larger(range, vu_larger(first, second));
    }
    VU_ACROSS(range, vu_larger);
    to->units[line] = unit_of(range[0]);
  }
}

/* What rounding takes off x, in 254ths. */
MG_INLINE vf rounded_off(vf x) { return (x - vu_to_float(vf_round(x))) * vf_all(254); }

MG_INLINE vq in_units(vf x0, vf x1, vf x2, vf x3, vf inverse, bool remainder) {
  x0 *= inverse, x1 *= inverse, x2 *= inverse, x3 *= inverse;
  if (remainder) x0 = rounded_off(x0), x1 = rounded_off(x1), x2 = rounded_off(x2), x3 = rounded_off(x3);
  return vq_narrow(vf_round(x0), vf_round(x1), vf_round(x2), vf_round(x3));
}

/* The next Q_BYTES values of a measured line, in units. */
MG_INLINE vq quantized(vf *spare, const float *x, ptrdiff_t stride, ptrdiff_t left, vf inverse, bool remainder) {
  const float *p = stride == 1 && left < Q_BYTES ? (const float *)spare : next_values(spare, x, stride, left);
  return in_units(vf_load(p), vf_load(p + LANES), vf_load(p + 2 * LANES), vf_load(p + 3 * LANES), inverse, remainder);
}

MG_INLINE void end_row(mg_i8_row *info, const q_row *row, float scale, bool remainder) {
  info->term = Q_ROW_FACTOR ? -Q_ROW_FACTOR * vu_total(row->excess) : 0;
  info->scale = remainder ? scale * (1.0f / 254) : scale;
}

/* Dense rows of so many vectors, of which the last may be a part, never leave the registers. A small
 * recurrent layer waits for this in every frame. */
MG_INLINE void quantize_short_rows(const mg_i8_rows *to, const float *x, ptrdiff_t row_stride, ptrdiff_t depth,
                                   int vectors, bool remainder) {
  for (ptrdiff_t index = 0; index < to->count; index++, x += row_stride) {
    vf v[4] = {vf_all(0), vf_all(0), vf_all(0), vf_all(0)};
    vu range = vu_all(0);
    MG_UNROLL(4)
    for (int i = 0; i < vectors; i++) {
      v[i] = i + 1 < vectors ? vf_load(x + i * LANES) : vf_load_first(x + i * LANES, depth - i * LANES);
      range = widen_range(range, v[i]);
    }
    VU_ACROSS(range, vu_larger);
    const float scale = unit_of(range[0]);
    q_row row = q_begin_row(to, index);
    q_put_row(&row, in_units(v[0], v[1], v[2], v[3], vf_all(1 / scale), remainder));
    end_row(&to->info[index], &row, scale, remainder);
  }
}

static void quantize_rows(const mg_i8_rows *to, const float *from, const mg_strides *strides, ptrdiff_t depth,
                          bool remainder) {
  enum { TOGETHER = 4 };
  const ptrdiff_t stride = strides->column;
  /* With four lanes, too few layers are this short to repay the code. */
  if (LANES > 4 && stride == 1 && depth <= Q_BYTES) {
    if (depth <= LANES) quantize_short_rows(to, from, strides->row, depth, 1, remainder);
    else if (depth <= 2 * LANES) quantize_short_rows(to, from, strides->row, depth, 2, remainder);
    else if (depth <= 3 * LANES) quantize_short_rows(to, from, strides->row, depth, 3, remainder);
    else quantize_short_rows(to, from, strides->row, depth, 4, remainder);
    return;
  }
  measured rows;
  for (ptrdiff_t index = 0; index < to->count; index++) {
    const float *x = from + index * strides->row;
    const ptrdiff_t line = index & (TOGETHER - 1);
    if (!line) measure(&rows, x, strides->row, stride, mg_min(to->count - index, TOGETHER), depth);
    const float scale = rows.units[line];
    const vf inverse = vf_all(1 / scale);
    q_row row = q_begin_row(to, index);
    for (ptrdiff_t l = 0; l < depth; l += Q_BYTES)
      q_put_row(&row, quantized(rows.spares[line], x + l * stride, stride, depth - l, inverse, remainder));
    end_row(&to->info[index], &row, scale, remainder);
  }
}

static void quantize_weights(char *panels, uint32_t *terms, float *scales, ptrdiff_t steps, const float *w,
                             const mg_strides *strides, ptrdiff_t depth, ptrdiff_t columns) {
  const ptrdiff_t stride = strides->row;
  for (ptrdiff_t column = 0; column < mg_round_up(columns, 2 * LANES); column += LANES) {
    const ptrdiff_t count = mg_min(columns - column, LANES);
    const float *from = count > 0 ? w + column * strides->column : w;
    measured lines;
    vu excess = vu_all(0), quads[LANES] = {0}; /* by step, with a column in each lane */
    vf_store(lines.units, vf_all(0));
    measure(&lines, from, strides->column, stride, count, depth);
    vf_store(scales + column, vf_load(lines.units));
    for (ptrdiff_t step = 0; step < steps; step++) {
      const ptrdiff_t l = 4 * step;
      for (ptrdiff_t line = 0; line < count && !(step & (LANES - 1)); line++) {
        const vu x = (vu)quantized(lines.spares[line], from + line * strides->column + l * stride, stride,
                                   depth - l, vf_all(1 / lines.units[line]), false);
        for (int at = 0; at < LANES; at++) ((uint32_t *)&quads[at])[line] = x[at];
      }
      q_put_weights(q_columns(panels, steps, column), step, (vq)quads[step & (LANES - 1)], &excess);
    }
    vu_store(terms + column, -Q_COLUMN_FACTOR * excess);
  }
}

/* Not fused, so that every tier rounds alike. One scale alone might overflow. */
MG_INLINE vf dequantized(const uint32_t *sums, const float *scales, vf scale, const float *addend, ptrdiff_t column) {
  const vf x = vu_to_float(vu_load(sums + column)) * (vf_load(scales + column) * scale);
  return addend ? x + vf_load(addend + column) : x;
}

/* Stores columns from `first` on. `plain` ones are whole dense vectors with no activation. */
MG_INLINE void store_columns(const mg_i8_product *p, const mg_i8_strip *strip, ptrdiff_t first, ptrdiff_t end, bool plain) {
  const ptrdiff_t stride = p->base.operands.c_strides.column, row_stride = p->base.operands.c_strides.row;
  const float *scales = p->scales + strip->first_column, *bias = p->bias ? p->bias + strip->first_column : NULL;
  const mg_activation activation = p->activation;
  const bool adds = p->refines;
  const uint32_t *sums = strip->sums;
  float *c = (float *)p->base.operands.c + strip->c_offset;
  for (const mg_i8_row *info = strip->info, *last = info + strip->rows; info < last; info++, c += row_stride, sums += MG_I8_STRIP) {
    const float *addend = adds ? c : bias;
    const vf scale = vf_all(info->scale);
    MG_UNROLL(1)
    for (ptrdiff_t column = first; column < end; column += LANES) {
      const vf x = dequantized(sums, scales, scale, addend, column);
      if (plain) vf_store(c + column, x);
      else vf_scatter(c + column * stride, stride, vf_activate(x, activation, 1.0f / 6), end - column);
    }
  }
}

/* Apart, so that the plain columns don't wait for the activations' constants. */
static MG_NOINLINE void store_others(const mg_i8_product *p, const mg_i8_strip *strip, ptrdiff_t first) {
  store_columns(p, strip, first, strip->columns, false);
}

static void store_floats(const mg_i8_product *p, const mg_i8_strip *strip) {
  const ptrdiff_t plain = p->base.operands.c_strides.column == 1 && p->activation == MG_IDENTITY ? strip->columns & -LANES : 0;
  if (plain) store_columns(p, strip, 0, plain, true);
  if (plain < strip->columns) store_others(p, strip, plain);
}
