/* Cutting a small float product into areas of equal tiles. Each tier compiles this after its table
 * of kernels.
 *
 *        the widest tiles      the side
 *     +---------+---------+   +------+
 *     |         |         |   |      |    the tallest tiles
 *     +---------+---------+   +------+
 *     +---------+---------+   +------+    the rows that they leave
 */

static mg_status run_pieces(const mg_f32_area *whole, const float *a, const float *b, float *c) {
  const mg_f32_areas *areas = (const mg_f32_areas *)whole;
  for (const struct mg_f32_piece *p = areas->pieces; p < areas->pieces + areas->count; p++)
    p->area.run(&p->area, a + p->row * whole->a_row, b + p->column, c + p->row * whole->c_row + p->column);
  return MG_OK;
}

/* How many vectors wide the tiles of so many columns are, where 0 is a part of one. */
MG_INLINE ptrdiff_t vectors_of(ptrdiff_t columns) {
  return columns < LANES ? 0 : mg_min((ptrdiff_t)((size_t)(columns + LANES - 1) / LANES), WIDEST);
}

static void cut(mg_f32_areas *areas) {
  mg_f32_area *whole = &areas->whole;
  const ptrdiff_t m = whole->rows, n = whole->columns;
  struct mg_f32_piece *piece = areas->pieces;
  MG_ASSERT(m > 0 && n > 0 && whole->b_column == 1 && whole->c_column == 1);
  for (ptrdiff_t column = 0, columns; column < n; column += columns) {
    /* Where C is only written, a narrow side steps back to make a whole vector. */
    if (column && n - column < LANES && whole->beta == 0.0f) column = n - LANES;
    columns = n - column < WIDEST * LANES ? n - column : n & -(WIDEST * LANES);
    const ptrdiff_t vectors = vectors_of(columns);
    ptrdiff_t rest;
    const ptrdiff_t height = tallest(vectors, (size_t)m, &rest);
    for (ptrdiff_t row = 0, rows; row < m; row += rows, piece++) {
      rows = m - row < height ? rest : m - rest;
      whole->run = kernels[vectors][mg_min(rows, height) - 1];
      if (rows == m && columns == n) return;
      *piece = (struct mg_f32_piece){*whole, row, column};
      piece->area.rows = rows;
      piece->area.columns = columns;
    }
  }
  areas->count = (int)(piece - areas->pieces);
  whole->run = run_pieces;
}

static float cost(ptrdiff_t rows, ptrdiff_t columns, ptrdiff_t depth) {
  const float across = (float)mg_round_up(columns, LANES) * (1.0f / LANES);
  /* Wide tiers load beside their multiply-adds. The others spend as many instructions on that. */
  const float each = LANES > 4 ? (columns > LANES ? 1.02f : 1.25f) : columns > LANES ? 1.7f : 2.4f;
  const float step = ((float)rows * each + 0.2f) * across + (columns < LANES ? 1.6f : 0.5f);
  return step * (float)(depth + 2);
}
