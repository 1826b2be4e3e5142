/* Planes of any strides, as dense tiles. The including file defines INPUTS and `run_dense`. */
#ifndef MG_TILES_H
#define MG_TILES_H

/* Every operand's tile stays in the L1 cache. A strip of a transposed one uses whole lines of it. */
enum { OPERANDS = INPUTS + 1, TILE = OPERANDS <= 4 ? 2048 : OPERANDS <= 8 ? 1024 : 256, STRIP = TILE / 16 };

/* Copies the whole quads of rows from a plane whose columns are dense. Returns how many rows that is. */
MG_INLINE ptrdiff_t transpose(const mg_plane *to, const mg_plane *from, ptrdiff_t rows, ptrdiff_t columns) {
  const ptrdiff_t stride = from->column_stride, step = to->row_stride;
  for (ptrdiff_t column = 0; column < columns; column += LANES) {
    column = mg_min(column, columns - LANES);
    for (ptrdiff_t row = 0; row + 4 <= rows; row += 4) {
      const float *x = from->data + column * stride + row;
      float *y = to->data + row * step + column;
      vf x0 = vf_load_quads(x, 4 * stride), x1 = vf_load_quads(x + stride, 4 * stride);
      vf x2 = vf_load_quads(x + 2 * stride, 4 * stride), x3 = vf_load_quads(x + 3 * stride, 4 * stride);
      vf_transpose_quads(&x0, &x1, &x2, &x3);
      vf_store(y, x0);
      vf_store(y + step, x1);
      vf_store(y + 2 * step, x2);
      vf_store(y + 3 * step, x3);
    }
  }
  return rows & -4;
}

MG_INLINE void copy_line(float *to, ptrdiff_t to_stride, const float *from, ptrdiff_t stride, ptrdiff_t count) {
  ptrdiff_t at = 0;
  if (to_stride == 1)
    for (; at + 4 <= count; at += 4)
      quad_store(to + at,
                 (quad){from[at * stride], from[(at + 1) * stride], from[(at + 2) * stride], from[(at + 3) * stride]});
  MG_UNROLL(4) for (; at < count; at++) to[at * to_stride] = from[at * stride];
}

static MG_NOINLINE void copy(mg_plane to, mg_plane from, ptrdiff_t rows, ptrdiff_t columns) {
  if (columns < LANES && rows > columns) {
    for (ptrdiff_t column = 0; column < columns; column++)
      copy_line(place(&to, 0, column), to.row_stride, place(&from, 0, column), from.row_stride, rows);
    return;
  }
  const bool transposed = from.row_stride == 1 && to.column_stride == 1 && columns >= LANES;
  for (ptrdiff_t row = transposed ? transpose(&to, &from, rows, columns) : 0; row < rows; row++)
    copy_line(place(&to, row, 0), to.column_stride, place(&from, row, 0), from.column_stride, columns);
}

/* Whether `run_dense` can take the operand's rows where they lie. */
MG_INLINE bool has_dense_rows(const mg_plane *p, int operand) {
  return p[operand].column_stride == 1 || (operand < INPUTS && !p[operand].column_stride);
}

/* Rows shorter than a vector are joined into one, of at least a vector. */
static void run_tile(const mg_plane *p, ptrdiff_t top, ptrdiff_t left, ptrdiff_t rows, ptrdiff_t columns) {
  float copies[OPERANDS][TILE];
  mg_plane given, tile[OPERANDS];
  const bool joined = columns < LANES, tiny = joined && rows * columns < LANES;
  for (int operand = 0; operand < OPERANDS; operand++) {
    tile[operand] = given = p[operand];
    tile[operand].data = given.data = place(&given, top, left);
    if (!tiny && has_dense_rows(p, operand) && (!joined || given.row_stride == columns * given.column_stride))
      continue;
    const bool one_row = !joined && !given.row_stride;
    tile[operand] = (mg_plane){copies[operand], one_row ? 0 : columns, 1};
    if (tiny) vf_store(copies[operand], vf_all(1));
    if (operand < INPUTS) copy(tile[operand], given, one_row ? 1 : rows, columns);
  }
  if (joined) run_dense(tile, 1, mg_max(rows * columns, LANES));
  else run_dense(tile, rows, columns);
  if (tile[INPUTS].data == copies[INPUTS]) copy(given, tile[INPUTS], rows, columns);
}

MG_API mg_elementwise_kernel mg_elementwise;

void mg_elementwise(const mg_plane *p, ptrdiff_t rows, ptrdiff_t columns) {
  bool dense = columns >= LANES, copies_rows = false, transposed = false;
  for (int operand = 0; operand < OPERANDS; operand++) {
    if (has_dense_rows(p, operand)) continue;
    const size_t row_step = mg_magnitude(p[operand].row_stride);
    dense = false;
    copies_rows |= row_step > 0;
    transposed |= row_step > 0 && row_step < mg_magnitude(p[operand].column_stride);
  }
  if (dense) {
    run_dense(p, rows, columns);
    return;
  }
  /* Strips are about equal, so that none is narrower than a vector unless the plane is. */
  const ptrdiff_t strips = mg_divide_up(columns, transposed ? mg_max(STRIP, 2 * LANES) : TILE);
  const ptrdiff_t narrow = columns / strips, wider = columns % strips;
  const ptrdiff_t height = copies_rows || columns < LANES ? TILE / (narrow + (wider > 0)) : rows;
  for (ptrdiff_t top = 0; top < rows; top += height)
    for (ptrdiff_t strip = 0; strip < strips; strip++)
      run_tile(p, top, strip * narrow + mg_min(strip, wider), mg_min(height, rows - top), narrow + (strip < wider));
}

#endif
