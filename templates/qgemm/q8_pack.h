/* Packing integer operands. Each tier compiles this after its int8 header. */
#include "int8_pack.h"

/* Up to Q_BYTES values that lie `stride` apart, flipped, and then zeros. */
MG_INLINE vq gathered(const char *from, ptrdiff_t stride, ptrdiff_t n, uint32_t flip) {
  vq x = {0};
  n = mg_min(n, Q_BYTES);
  if (stride == 1) {
    x = vq_load_first(from, n);
  } else {
    int8_t bytes[Q_BYTES] = {0};
  MG_UNROLL(1)
    for (ptrdiff_t index = 0; index < n; index++) bytes[index] = (int8_t)from[index * stride];
    x = vq_load(bytes);
  }
  return x ^ ((vq)vu_all(flip) & vq_first_mask(n));
}

static MG_NOINLINE void gather(vq *to, const char *from, ptrdiff_t stride, ptrdiff_t n, uint32_t flip) {
  *to = gathered(from, stride, n, flip);
}

/* The same for up to eight values, unflipped. */
MG_INLINE uint64_t gather_word(const char *from, ptrdiff_t stride, ptrdiff_t n) {
  if (stride == 1) return mg_load_word(from, n);
  uint64_t word = 0;
  MG_UNROLL(1)
  while (n--) word = word << 8 | (uint8_t)from[n * stride];
  return word;
}

MG_INLINE void put_values(q_row *row, vq x, vu *totals) {
  q_put_row(row, x);
  *totals = vq_add_quads(*totals, x);
}

/* Each row takes one 64-bit word of a vector, and so do its term and its total. */
MG_INLINE void pack_shallow_rows(mg_i8_rows rows, const char *a, mg_strides strides, ptrdiff_t depth, uint32_t flip,
                                 uint32_t b_zero) {
  enum { TOGETHER = Q_BYTES / MG_I8_SHALLOW };
  const vul present = (vul){0} + (UINT64_MAX >> 8 * (MG_I8_SHALLOW - depth));
  const bool dense = strides.row == depth && (strides.column == 1 || depth == 1);
  for (ptrdiff_t index = 0; index < rows.count; index += TOGETHER, rows.data += LANES * Q_ROW_STEP) {
    const char *from = a + index * strides.row;
    vul words = {0};
    if (dense && (rows.count - index - (TOGETHER - 1)) * depth >= MG_I8_SHALLOW) {
      MG_UNROLL(8)
      for (int row = 0; row < TOGETHER; row++) words[row] = mg_load_word(from + row * depth, MG_I8_SHALLOW);
    } else {
      uint64_t apart[TOGETHER] = {0};
      MG_UNROLL(1)
      for (ptrdiff_t row = 0; row < mg_min(rows.count - index, TOGETHER); row++)
        apart[row] = gather_word(from + row * strides.row, strides.column, depth);
      words = (vul)vq_load(apart);
    }
    const vq x = (vq)((words ^ (vul)vu_all(flip)) & present);
    const vu totals = vq_add_quads(vu_all(0), x);
    const vu terms = -Q_ROW_FACTOR * vq_add_quads(vu_all(0), (vq)((vu)x & Q_ROW_MASK)) - b_zero * totals;
    vq_encode_row(rows.data, x);
    vu_store(rows.info + index, (vu)((vul)totals << 32 | ((vul)terms & UINT32_MAX)) +
                                    (vu)(((vul)totals & ~(uint64_t)UINT32_MAX) | (vul)terms >> 32));
  }
}

static void pack_rows(const mg_i8_rows *to, const char *a, const mg_strides *strides, ptrdiff_t depth,
                      uint32_t flip, uint32_t b_zero) {
  const mg_i8_rows rows = *to;
  if (depth <= MG_I8_SHALLOW) {
    pack_shallow_rows(rows, a, *strides, depth, flip, b_zero);
    return;
  }
  const ptrdiff_t stride = strides->column, row_stride = strides->row, whole = stride == 1 ? depth & -Q_BYTES : 0;
  const vq flips = (vq)vu_all(flip), end = vq_first_mask(depth & (Q_BYTES - 1));
  /* Where rows follow one another with no gap, a row's end is read together with what comes next. */
  ptrdiff_t readable = row_stride == depth ? rows.count * depth - whole : 0;
  for (ptrdiff_t index = 0; index < rows.count; index++, readable -= depth) {
    const char *from = a + index * row_stride;
    q_row row = q_begin_row(&rows, index);
    vu totals = vu_all(0);
    MG_UNROLL(1)
    for (ptrdiff_t l = 0; l < whole; l += Q_BYTES) put_values(&row, vq_load(from + l) ^ flips, &totals);
    if (stride != 1) {
      for (ptrdiff_t l = 0; l < depth; l += Q_BYTES) {
        vq x;
        gather(&x, from + l * stride, stride, depth - l, flip);
        put_values(&row, x, &totals);
      }
    } else if (whole < depth) {
      const vq x = readable >= Q_BYTES ? vq_load(from + whole) : vq_load_part(from + whole, depth - whole);
      put_values(&row, (x ^ flips) & end, &totals);
    }
    const vu both = vu_two_totals(totals, Q_ROW_MASK == 0xFFFFFFFF ? totals : row.excess);
    rows.info[index].term = -Q_ROW_FACTOR * both[1] - b_zero * both[0];
    rows.info[index].total = both[0];
  }
}

/* What one vector of columns adds up while it is packed. */
typedef struct { vu excess, totals; } column_sums;

MG_INLINE void put_step(char *to, ptrdiff_t step, vq x, column_sums *sums) {
  q_put_weights(to, step, x, &sums->excess);
  sums->totals = vq_add_quads(sums->totals, x);
}

MG_INLINE void put_sums(uint32_t *terms, uint32_t *totals, column_sums sums, bool adding) {
  vu_store(terms, (adding ? vu_load(terms) : vu_all(0)) - Q_COLUMN_FACTOR * sums.excess);
  vu_store(totals, (adding ? vu_load(totals) : vu_all(0)) + sums.totals);
}

/* Four rows at a time, for two panels at a time, over a band of steps that stays in the cache. */
MG_INLINE void pack_across(char *panels, uint32_t *terms, uint32_t *totals, ptrdiff_t steps, mg_range band,
                           const char *b, mg_strides strides, ptrdiff_t depth, ptrdiff_t columns, uint32_t flip) {
  const vq flips = (vq)vu_all(flip);
  for (ptrdiff_t column = 0; column < columns; column += Q_BYTES) {
    const ptrdiff_t left = columns - column;
    const ptrdiff_t whole = strides.column == 1 && (left >= Q_BYTES || left == 2 * LANES) ? depth >> 2 : 0;
    /* Where rows follow one another with no gap, a row is read together with those after it. */
    const ptrdiff_t spare = columns >= Q_BYTES ? 1 : columns >= 4 ? LANES : Q_BYTES;
    const bool gapless = strides.column == 1 && strides.row == columns;
    const ptrdiff_t wide = left >= Q_BYTES ? whole : gapless ? (depth - spare) >> 2 : 0;
    char *first = q_columns(panels, steps, column), *second = first + 2 * Q_BYTES * steps;
    column_sums sums[4] = {0};
    for (ptrdiff_t step = band.start; step < band.start + band.count; step++) {
      vq x[4];
      const char *from = b + column * strides.column;
      if (step < wide) {
        MG_UNROLL(4)
        for (int i = 0; i < 4; i++) x[i] = vq_load(from + (4 * step + i) * strides.row) ^ flips;
      } else if (step < whole) {
        MG_UNROLL(4)
        for (int i = 0; i < 4; i++) x[i] = vq_load_part(from + (4 * step + i) * strides.row, 2 * LANES) ^ flips;
      } else {
        vq edge[4] = {0};
        for (ptrdiff_t l = 4 * step; l < mg_min(4 * step + 4, depth); l++)
          gather(&edge[l & 3], from + l * strides.row, strides.column, left, flip);
        x[0] = edge[0], x[1] = edge[1], x[2] = edge[2], x[3] = edge[3];
      }
      vq_interleave(x);
      put_step(first, step, x[0], &sums[0]);
      put_step(first + Q_BYTES, step, x[1], &sums[1]);
      if (left <= 2 * LANES) continue;
      put_step(second, step, x[2], &sums[2]);
      put_step(second + Q_BYTES, step, x[3], &sums[3]);
    }
    MG_UNROLL(4)
    for (int i = 0; i < 4; i++)
      if (i < 2 || left > 2 * LANES) put_sums(terms + column + i * LANES, totals + column + i * LANES, sums[i], band.start);
  }
}

/* Four steps at a time, for a B whose columns are dense. Those past its edge repeat its last,
 * or are zeros if they fill a vector. */
MG_INLINE void pack_down(char *panels, uint32_t *terms, uint32_t *totals, ptrdiff_t steps, const char *b,
                         ptrdiff_t stride, ptrdiff_t depth, ptrdiff_t columns, uint32_t flip) {
  const vq flips = (vq)vu_all(flip);
  for (ptrdiff_t column = 0; column < mg_round_up(columns, 2 * LANES); column += LANES) {
    const char *lines[LANES];
    vq ends[LANES];
    char *to = q_columns(panels, steps, column);
    column_sums sums = {0};
    if (column >= columns) {
      MG_UNROLL(1)
      for (ptrdiff_t step = 0; step < steps; step++) vq_store(to + step * 2 * Q_BYTES, (vq){0});
      put_sums(terms + column, totals + column, sums, false);
      break;
    }
    for (int lane = 0; lane < LANES; lane++) lines[lane] = b + mg_min(column + lane, columns - 1) * stride;
    for (ptrdiff_t l = 0, at = 0; l < depth; l += 16, at += 16) {
      if (depth - l < 16) {
        MG_UNROLL(1)
        for (int lane = 0; lane < LANES; lane++) {
          /* The flip below then leaves zeros past the end. */
          ends[lane] = vq_load_part(lines[lane] + l, depth - l) ^ (flips & ~vq_first_mask(depth - l));
          lines[lane] = (const char *)&ends[lane];
        }
        at = 0;
      }
      vf x0 = vq_load_quads(lines, at), x1 = vq_load_quads(lines + 1, at);
      vf x2 = vq_load_quads(lines + 2, at), x3 = vq_load_quads(lines + 3, at);
      vf_transpose_quads(&x0, &x1, &x2, &x3);
      const ptrdiff_t step = (l >> 4) * 4;
      put_step(to, step, (vq)x0 ^ flips, &sums);
      if (step + 1 < steps) put_step(to, step + 1, (vq)x1 ^ flips, &sums);
      if (step + 2 < steps) put_step(to, step + 2, (vq)x2 ^ flips, &sums);
      if (step + 3 < steps) put_step(to, step + 3, (vq)x3 ^ flips, &sums);
    }
    put_sums(terms + column, totals + column, sums, false);
  }
}

static void pack_columns(char *panels, uint32_t *terms, uint32_t *totals, ptrdiff_t steps, const char *b,
                         const mg_strides *strides, ptrdiff_t depth, ptrdiff_t columns, uint32_t flip) {
  MG_ASSERT(steps >= 1 && depth > 0 && columns >= 0);
  enum { BAND = 16 };
  if (strides->row == 1 && (depth > 1 || strides->column != 1)) {
    pack_down(panels, terms, totals, steps, b, strides->column, depth, columns, flip);
    return;
  }
  for (ptrdiff_t first = 0; first < steps; first += BAND) {
    const mg_range band = {first, mg_min(steps - first, BAND)};
    pack_across(panels, terms, totals, steps, band, b, *strides, depth, columns, flip);
  }
}
