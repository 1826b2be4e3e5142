/* Products with so few columns that panels would be mostly empty. Vectors run along K instead, and
 * A is read in place. Each tier compiles this after q8_pack.h and q8_store.h.
 *
 * A packed column is a line of vectors, each in its Q_DOT_PARTS parts. The last vector of a row is
 * read so as to end where the row does, and the column has zeros where that repeats values. Rows
 * shorter than a vector are read with what follows them, which meets zeros too.
 */

enum { DOT_BYTES = Q_DOT_PARTS * Q_BYTES };

_Static_assert(Q_DOT_PARTS <= 4, "the columns must fit where a panel would");

MG_INLINE ptrdiff_t dot_line_bytes(ptrdiff_t depth) { return mg_round_up(depth, Q_BYTES) * Q_DOT_PARTS; }

/* Ones for the values of the last vector that no other has. */
MG_INLINE vq last_mask(ptrdiff_t depth) {
  return depth < Q_BYTES ? vq_first_mask(depth) : ~vq_first_mask(-depth & (Q_BYTES - 1));
}

/* The vector at l of a line. `whole` is whether it is dense, and all there to be read. */
MG_INLINE vq load_signed(const char *line, ptrdiff_t stride, ptrdiff_t l, ptrdiff_t depth, uint32_t flip, bool whole) {
  if (whole) return vq_load(line + l) ^ (vq)vu_all(flip);
  return gathered(line + l * stride, stride, depth - l, flip);
}

static void pack_dots(char *to, uint32_t *terms, uint32_t *totals, const char *b, const mg_strides *strides,
                      ptrdiff_t depth, ptrdiff_t columns, uint32_t flip) {
  for (ptrdiff_t column = 0; column < columns; column++) {
    vu total = vu_all(0);
    for (ptrdiff_t l = 0; l < depth; l += Q_BYTES, to += DOT_BYTES) {
      vq x = load_signed(b + column * strides->column, strides->row, mg_min(l, mg_max(depth - Q_BYTES, 0)), depth, flip,
                         strides->row == 1 && depth >= Q_BYTES);
      if (l + Q_BYTES > depth) x &= last_mask(depth);
      total = vq_add_quads(total, x);
  MG_UNROLL(4)
      for (int part = 0; part < Q_DOT_PARTS; part++) vq_store(to + part * Q_BYTES, vq_dot_part(x, part));
    }
    terms[column] = 0;
    totals[column] = vu_total(total);
  }
}

typedef struct {
  const char *a, *b[4];
  mg_strides strides;
  ptrdiff_t depth, columns;
  uint32_t flip, b_zero;
  const uint32_t *terms;
} dots;

/* A tile is four sums: of four rows, of two rows and two columns, or of four columns. */
MG_INLINE void dot_step(vu *sums, vu *totals, const dots *d, const char *const *rows, int width, bool whole,
                        ptrdiff_t l, ptrdiff_t at, vq fresh) {
  MG_UNROLL(4)
  for (int row = 0; row < 4 / width; row++) {
    /* Four parts of a column are read again for each row, since they would crowd out the sums. */
    if (Q_DOT_PARTS == 4) __asm__ volatile("" : : : "memory");
    const vq x = load_signed(rows[row], d->strides.column, l, d->depth, d->flip, whole);
    totals[row] = vu_finished(vq_add_quads(totals[row], x & fresh));
    MG_UNROLL(4)
    for (int part = 0; part < Q_DOT_PARTS; part++) {
      MG_UNROLL(4)
      for (int column = 0; column < width; column++)
        sums[row * width + column] = vu_finished(vq_dot(sums[row * width + column], vq_dot_part(x, part),
                                            vq_load(d->b[column] + at + part * Q_BYTES)));
    }
  }
}

/* Leaves no gap between rows: each tile overwrites the excess of the last. */
MG_INLINE void sum_dots(uint32_t *to, const dots *d, ptrdiff_t start, ptrdiff_t end, int width, bool whole) {
  const int height = 4 / width;
  const ptrdiff_t last = mg_max(d->depth - Q_BYTES, 0);
  const vq fresh = last_mask(d->depth);
  vu terms = {0};
  MG_UNROLL(4)
  for (int i = 0; i < 4; i++) terms[i] = d->terms[mg_min(i & (width - 1), d->columns - 1)];
  for (ptrdiff_t first = start; first < end; first += height) {
    const char *rows[4];
    vu sums[4] = {0}, totals[4] = {0};
    MG_UNROLL(4)
    for (int row = 0; row < height; row++) rows[row] = d->a + mg_min(first + row, end - 1) * d->strides.row;
    ptrdiff_t at = 0;
    MG_UNROLL(1)
    for (ptrdiff_t l = 0; l < last; l += Q_BYTES, at += DOT_BYTES)
      dot_step(sums, totals, d, rows, width, whole, l, at, ~(vq){0});
    dot_step(sums, totals, d, rows, width, whole, last, at, fresh);
    MG_UNROLL(4)
    for (int i = 0; i < 4; i++) sums[i] -= d->b_zero * totals[i / width];
    vu_store(to + first * d->columns, vu_four_totals(sums) + terms);
  }
}

/* Spreads rows of sums into strips, for a C that has gaps. */
MG_INLINE void store_apart(const mg_q8_product *p, const uint32_t *run, ptrdiff_t count, ptrdiff_t c_offset) {
  uint32_t sums[MG_I8_TALLEST * MG_I8_STRIP] __attribute__((aligned(MG_LINE)));
  const mg_operands *o = &p->bytes.base.operands;
  for (ptrdiff_t first = 0; first < count; first += MG_I8_TALLEST) {
    const mg_i8_strip strip = {sums, NULL, mg_min(count - first, MG_I8_TALLEST), o->shape.n, 0,
                               c_offset + first * o->c_strides.row};
    MG_UNROLL(1)
    for (ptrdiff_t row = 0; row < strip.rows; row++, run += strip.columns) vu_store(sums + row * MG_I8_STRIP, vu_load(run));
    store(&p->bytes, &strip);
  }
}

/* The first `whole` of the rows can be read in whole vectors. */
static MG_NOINLINE void sum_rows(uint32_t *sums, const dots *given, ptrdiff_t whole, ptrdiff_t count) {
  const dots d = *given;
  if (whole && d.columns == 1) sum_dots(sums, &d, 0, whole, 1, true);
  else if (whole && (d.columns == 2 || LANES == 4)) sum_dots(sums, &d, 0, whole, 2, true);
  else if (whole) sum_dots(sums, &d, 0, whole, 4, true);
  if (whole < count) sum_dots(sums, &d, whole, count, 4, false);
}

static void multiply_dots(const mg_product *product, const mg_block *block) {
  uint32_t sums[MG_PACKED_ROWS * MG_Q8_MOST_DOTS + Q_BYTES] __attribute__((aligned(MG_LINE)));
  const mg_q8_product *p = (const mg_q8_product *)product;
  const mg_operands *o = &product->operands;
  const ptrdiff_t depth = o->shape.k, columns = o->shape.n;
  const char *b = p->bytes.terms ? o->b : block->packed_b;
  dots d = {NULL, {NULL}, o->a_strides, depth, columns, mg_q8_flip(p->a_type),
            mg_q8_signed_zero(p->given->b_zero, p->given->b_type),
            p->bytes.terms ? p->bytes.terms : mg_q8_packed_terms(p, block)};
  for (int i = 0; i < 4; i++) d.b[i] = b + mg_min(i, columns - 1) * dot_line_bytes(depth);
  /* How many rows can be read in whole vectors. Short ones need enough after them, with no gaps. */
  ptrdiff_t readable = d.strides.column == 1 ? block->rows.count : 0;
  for (ptrdiff_t bytes = depth; bytes < Q_BYTES; bytes += depth) readable = d.strides.row == depth ? readable - 1 : 0;
  for (ptrdiff_t first = 0; first < block->rows.count; first += MG_PACKED_ROWS) {
    const ptrdiff_t count = mg_min(block->rows.count - first, MG_PACKED_ROWS);
    const ptrdiff_t c_offset = block->c_offset + first * o->c_strides.row;
    d.a = (const char *)o->a + block->a_offset + first * d.strides.row;
    sum_rows(sums, &d, mg_min(mg_max(readable - first, 0), count), count);
    if (mg_q8_is_run(o)) store_run(p, sums, count, c_offset);
    else store_apart(p, sums, count, c_offset);
  }
}
