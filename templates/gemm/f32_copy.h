/* Moving floats into panels and out of tiles. Each tier compiles this after its vector header. */
#include "activations.h"
#include "f32.h"

/* Packs one vector's worth of columns from a source whose columns are dense. Returns how many
 * rows it did. */
MG_INLINE ptrdiff_t pack_transposing(float *to, const float *from, ptrdiff_t column_stride, ptrdiff_t rows,
                                     ptrdiff_t width) {
  ptrdiff_t row = 0;
  for (; row <= rows - 4; row += 4) {
    vf x0 = vf_load_quads(from + row, 4 * column_stride);
    vf x1 = vf_load_quads(from + row + column_stride, 4 * column_stride);
    vf x2 = vf_load_quads(from + row + 2 * column_stride, 4 * column_stride);
    vf x3 = vf_load_quads(from + row + 3 * column_stride, 4 * column_stride);
    vf_transpose_quads(&x0, &x1, &x2, &x3);
    vf_store(to + row * width, x0);
    vf_store(to + (row + 1) * width, x1);
    vf_store(to + (row + 2) * width, x2);
    vf_store(to + (row + 3) * width, x3);
  }
  return row;
}

/* Packs the whole panels of a source whose rows are dense, and returns how many columns they hold.
 * Going along a few rows at a time suits the prefetcher on both sides. */
MG_INLINE ptrdiff_t pack_dense(float *to, const float *from, ptrdiff_t row_stride, ptrdiff_t rows, ptrdiff_t columns) {
  enum { WIDTH = 2 * LANES, BAND = 8 };
  const ptrdiff_t whole = columns & -WIDTH;
  for (ptrdiff_t top = 0; top < rows; top += BAND)
    for (ptrdiff_t column = 0; column < whole; column += WIDTH)
      for (ptrdiff_t row = top; row < mg_min(top + BAND, rows); row++) {
        const float *source = from + row * row_stride + column;
        float *target = to + column * rows + row * WIDTH;
        vf_store(target, vf_load(source));
        vf_store(target + LANES, vf_load(source + LANES));
      }
  return whole;
}

static void pack(float *to, const float *from, ptrdiff_t row_stride, ptrdiff_t column_stride, ptrdiff_t rows,
                 ptrdiff_t columns, ptrdiff_t width) {
  MG_ASSERT(width > 0 && width % LANES == 0);
  const bool dense = column_stride == 1 && width == 2 * LANES;
  for (ptrdiff_t panel = dense ? pack_dense(to, from, row_stride, rows, columns) : 0; panel < columns; panel += width) {
    for (ptrdiff_t column = panel; column < panel + width; column += LANES) {
      float *target = to + panel * rows + (column - panel);
      const ptrdiff_t left = columns - column;
      if (left <= 0) {
        for (ptrdiff_t row = 0; row < rows; row++) vf_store(target + row * width, vf_all(0));
        continue;
      }
      const float *source = from + column * column_stride;
      const bool transposed = row_stride == 1 && left >= LANES;
      for (ptrdiff_t row = transposed ? pack_transposing(target, source, column_stride, rows, width) : 0; row < rows;
           row++)
        vf_store(target + row * width, vf_gather(source + row * row_stride, column_stride, left));
    }
  }
}

MG_INLINE vf finished(const mg_f32_epilogue *e, const float *sums, const float *c, ptrdiff_t left) {
  vf x = vf_load(sums) * vf_all(e->alpha);
  if (e->beta != 0.0f) x = vf_madd(x, vf_gather(c, e->column_stride, left), vf_all(e->beta));
  return e->activation == MG_IDENTITY ? x : vf_activate(x, e->activation, 1.0f / 6);
}

/* Writes four rows by one vector into a C whose columns are dense. */
MG_INLINE void store_transposed(const float *sums, ptrdiff_t sums_stride, float *c, ptrdiff_t column_stride, vf alpha) {
  vf x[4];
  float quads[4][LANES];
  for (int row = 0; row < 4; row++) x[row] = vf_load(sums + row * sums_stride) * alpha;
  vf_transpose_quads(&x[0], &x[1], &x[2], &x[3]);
  for (int index = 0; index < 4; index++) vf_store(quads[index], x[index]);
  MG_UNROLL(16)
  for (int column = 0; column < LANES; column++, c = mg_settled(c + column_stride))
    quad_store(c, quad_load(quads[column % 4] + column / 4 * 4));
}

/* The same for four rows or more, of which the last four may overlap the ones before. */
static MG_NOINLINE void store_columns(const float *sums, ptrdiff_t sums_stride, float *c, ptrdiff_t column_stride,
                                      ptrdiff_t rows, float alpha) {
  for (ptrdiff_t next = 0; next < rows; next += 4) {
    const ptrdiff_t row = mg_min(next, rows - 4);
    store_transposed(sums + row * sums_stride, sums_stride, c + row, column_stride, vf_all(alpha));
  }
}

/* The usual case, where C is only written. */
MG_INLINE void store_scaled(const mg_f32_epilogue *e, const float *sums, ptrdiff_t sums_stride, float *c,
                            ptrdiff_t rows, ptrdiff_t columns) {
  const vf alpha = vf_all(e->alpha), floor = vf_all(e->activation == MG_RELU ? 0.0f : -__builtin_inff());
  const ptrdiff_t whole = columns & -LANES;
  if (e->column_stride == 1) {
    ptrdiff_t row = 0;
    /* Short rows with no gaps go as whole vectors, while the rows after them cover the excess. */
    if (!whole && e->row_stride == columns) {
      MG_UNROLL(1)
      for (ptrdiff_t at = 0; at <= rows * columns - LANES; at += columns, row++, sums += sums_stride)
        vf_store(c + at, vf_at_least(vf_load(sums) * alpha, floor));
    }
    for (; row < rows; row++, sums += sums_stride) {
      float *target = c + row * e->row_stride;
      for (ptrdiff_t column = 0; column < whole; column += LANES)
        vf_store(target + column, vf_at_least(vf_load(sums + column) * alpha, floor));
      if (whole < columns)
        vf_store_part(target + whole, vf_at_least(vf_load(sums + whole) * alpha, floor), columns - whole);
    }
    return;
  }
  const ptrdiff_t transposed = e->row_stride == 1 && rows >= 4 ? whole : 0;
  for (ptrdiff_t column = 0; column < transposed; column += LANES)
    store_columns(sums + column, sums_stride, c + column * e->column_stride, e->column_stride, rows, e->alpha);
  for (ptrdiff_t row = 0; row < rows; row++)
    MG_UNROLL(4)
    for (ptrdiff_t column = transposed; column < columns; column++)
      c[row * e->row_stride + column * e->column_stride] = sums[row * sums_stride + column] * e->alpha;
}

static void finish(const mg_f32_epilogue *epilogue, const float *sums, ptrdiff_t sums_stride, float *c,
                   ptrdiff_t rows, ptrdiff_t columns) {
  const mg_f32_epilogue e = *epilogue;
  if (e.beta == 0.0f && e.activation <= (e.column_stride == 1 ? MG_RELU : MG_IDENTITY)) {
    store_scaled(&e, sums, sums_stride, c, rows, columns);
    return;
  }
  for (ptrdiff_t row = 0; row < rows; row++)
    for (ptrdiff_t column = 0; column < columns; column += LANES) {
      float *target = c + row * e.row_stride + column * e.column_stride;
      vf_scatter(target, e.column_stride, finished(&e, sums + row * sums_stride + column, target, columns - column),
                 columns - column);
    }
}
