/* One row of A times a B whose rows are dense. Packing B would cost more than the product, so its
 * rows stream past in place. Each tier compiles this after q8_pack.h and q8_store.h. */

enum {
  STREAM_COLUMNS = 1024,                                  /* whose sums stay in the first-level cache */
  STREAM_STEPS = Q_DOT_PARTS == 1 || LANES == 16 ? 2 : 1, /* that are added to them at a time, as the registers allow */
  STREAM_ROWS = 4 * STREAM_STEPS
};

typedef struct {
  const char *rows[STREAM_ROWS];
  vq factors[STREAM_STEPS][Q_DOT_PARTS]; /* each step's values of A, in every lane */
  uint32_t flip, a_zero;
} stream;

/* A tier that widens its bytes has room to take the zero point off each. The others take it off the sums. */
MG_INLINE vq factor_of(vq x, int part, uint32_t a_zero) {
  x = vq_dot_part(vq_arrange(x), part);
  if (Q_DOT_PARTS == 4) return (vq)((vu)x - a_zero);
  return Q_DOT_PARTS == 2 ? (vq)((vus)x - (uint16_t)a_zero) : x;
}

/* Adds to the sums of Q_BYTES columns. */
MG_INLINE void add_rows(uint32_t *to, const stream *s) {
  vq x[STREAM_STEPS][4];
  MG_UNROLL(2)
  for (int step = 0; step < STREAM_STEPS; step++) {
    MG_UNROLL(4)
    for (int i = 0; i < 4; i++) x[step][i] = vq_load(s->rows[4 * step + i]) ^ (vq)vu_all(s->flip);
    vq_interleave(x[step]);
    MG_UNROLL(4)
    for (int i = 0; i < 4; i++) x[step][i] = (vq)vu_finished((vu)x[step][i]);
  }
  MG_UNROLL(4)
  for (int i = 0; i < 4; i++) {
    vu total = vu_all(0);
    MG_UNROLL(2)
    for (int step = 0; step < STREAM_STEPS; step++) total = vq_add_quads(total, x[step][i]);
    vu sum = vu_finished(vu_load(to + i * LANES) - (Q_DOT_PARTS == 1 ? s->a_zero : 0) * total);
    MG_UNROLL(2)
    for (int step = 0; step < STREAM_STEPS; step++) {
      MG_UNROLL(4)
      for (int part = 0; part < Q_DOT_PARTS; part++) {
        /* SSE2 multiplies words by way of a shuffled copy, which mustn't be kept for each factor. */
        const vq factor = Q_DOT_PARTS == 4 ? (vq)vu_finished((vu)s->factors[step][part]) : s->factors[step][part];
        sum = vu_finished(vq_dot(sum, vq_dot_part(vq_arrange(x[step][i]), part), factor));
      }
    }
    vu_store(to + i * LANES, sum);
  }
}

/* The last vector ends where the columns do, so it may start before them, though never before B. */
static void multiply_stream(const mg_product *product, const mg_block *block) {
  uint32_t room[Q_BYTES + STREAM_COLUMNS] __attribute__((aligned(MG_LINE))), *sums = room + Q_BYTES;
  char blank[Q_BYTES + STREAM_COLUMNS]; /* stands for rows past B's last, and is zeros once flipped */
  const mg_q8_product *p = (const mg_q8_product *)product;
  const mg_operands *o = &product->operands;
  const mg_quantization *q = p->given;
  const char *a = (const char *)o->a + block->a_offset;
  const ptrdiff_t depth = o->shape.k, a_stride = o->a_strides.column, b_stride = o->b_strides.row;
  const uint64_t a_flips = mg_q8_flip(p->a_type) * 0x100000001u;
  stream s;
  s.flip = mg_q8_flip(q->b_type);
  s.a_zero = mg_q8_signed_zero(q->a_zero, p->a_type);
  for (ptrdiff_t first = 0; first < block->columns.count; first += STREAM_COLUMNS) {
    const ptrdiff_t columns = mg_min(block->columns.count - first, STREAM_COLUMNS), last = columns - Q_BYTES;
    const char *b = (const char *)o->b + block->b_offset + first;
    vu total = vu_all(-(uint32_t)depth * s.a_zero);
    MG_UNROLL(1)
    for (ptrdiff_t at = 0; at < columns + Q_BYTES; at += Q_BYTES) {
      vu_store(blank + at, vu_all(s.flip));
      MG_UNROLL(4)
      for (int i = 0; i < 4; i++) vu_store(room + at + i * LANES, vu_all(0));
    }
    for (ptrdiff_t l = 0; l < depth; l += STREAM_ROWS) {
      const ptrdiff_t count = mg_min(depth - l, STREAM_ROWS);
      const uint64_t word = (gather_word(a + l * a_stride, a_stride, count) ^ a_flips) & UINT64_MAX >> 8 * (8 - count);
      MG_UNROLL(2)
      for (int step = 0; step < STREAM_STEPS; step++) {
        const vq x = (vq)vu_all((uint32_t)(word >> 32 * step));
        total = vq_add_quads(total, x);
        MG_UNROLL(4)
        for (int part = 0; part < Q_DOT_PARTS; part++) s.factors[step][part] = factor_of(x, part, s.a_zero);
      }
      MG_UNROLL(8)
      for (int row = 0; row < STREAM_ROWS; row++)
        s.rows[row] = (row < count ? b + (l + row) * b_stride : blank + Q_BYTES) + mg_min(last, 0);
      uint32_t *to = sums;
      MG_UNROLL(1)
      for (ptrdiff_t left = last; left > -Q_BYTES; left -= Q_BYTES, to = mg_settled(to + Q_BYTES)) {
        add_rows(to, &s);
        MG_UNROLL(8)
        for (int row = 0; row < STREAM_ROWS; row++) s.rows[row] = mg_settled(s.rows[row] + mg_max(mg_min(left, Q_BYTES), 0));
      }
    }

    const mg_i8_row info = {.total = total[0]};
    const mg_i8_strip strip = {sums, &info, 1, columns, block->columns.start + first,
                               block->c_offset + first * o->c_strides.column};
    const uint32_t *end = sums + ((columns - 1) & -Q_BYTES);
    const uint32_t term = -mg_q8_signed_zero(q->b_zeros ? 0 : q->b_zero, q->b_type) * info.total;
    MG_UNROLL(4)
    for (int i = 0; i < 4; i++) vu_store(sums + last + i * LANES, vu_load(end + i * LANES));
    for (ptrdiff_t at = 0; at < columns; at += LANES)
      vu_store(sums + at, vu_load(sums + at) + term + (q->bias ? load_columns(q->bias, &strip, at) : vu_all(0)));
    store(&p->bytes, &strip);
  }
}
