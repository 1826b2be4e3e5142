/* The loops of the embedding kernels, on whatever `vf` the including file has defined. Each is
 * inlined with a constant precision. */
#ifndef MG_ROWS_LOOPS_H
#define MG_ROWS_LOOPS_H

#include "rows.h"

#define UNROLLED MG_UNROLL(16)

/* Whether these rows, and those that may be prefetched after them, are all in the table. */
MG_INLINE bool are_listed(const mg_table *table, const ptrdiff_t *rows, ptrdiff_t count) {
  for (ptrdiff_t at = 0; count && at < count + MG_ROWS_AHEAD; at++)
    if (rows[at] < 0 || rows[at] >= table->rows) return false;
  return count >= 0;
}

MG_INLINE ptrdiff_t rows_in(const mg_rows_sum *sums, ptrdiff_t count) {
  ptrdiff_t total = 0;
  for (ptrdiff_t at = 0; at < count; at++) total += sums[at].count;
  return total;
}

/* Widening takes registers too, most of all for halves with no instruction for it, and 32-bit ARM has 16. */
MG_INLINE int widest_sum(mg_precision precision) {
#if defined(WIDEN_IN_PAIRS) && defined(__arm__)
  if (precision == MG_INT8) return WIDEST_SUM / 2;
#endif
  return precision == MG_F16 && !CONVERTS_HALVES ? WIDEST_SUM / 4 : WIDEST_SUM;
}

typedef char vector_bytes __attribute__((vector_size(sizeof(vf)), aligned(1), may_alias));
typedef int8_t levels __attribute__((vector_size(LANES), aligned(1), may_alias));

MG_INLINE void copy_line(char *to, const char *from) {
  UNROLLED for (size_t at = 0; at < MG_LINE; at += sizeof(vf))
    *(vector_bytes *)(to + at) = *(const vector_bytes *)(from + at);
}

typedef struct {
  const char *table;
  ptrdiff_t table_stride;
  const ptrdiff_t *rows;
  ptrdiff_t count;
  char *out;
  ptrdiff_t out_stride;
  size_t size;
} short_rows;

/* Rows of `part` to twice `part` bytes, each as one piece or as two that overlap. */
MG_INLINE void copy_short(short_rows s, size_t part) {
  const size_t rest = s.size - part;
  for (ptrdiff_t index = 0; index < s.count; index++) {
    const char *from = s.table + s.rows[index] * s.table_stride;
    char *to = s.out + index * s.out_stride;
    if (part == 32) __builtin_prefetch(s.table + s.rows[index + MG_ROWS_AHEAD] * s.table_stride);
    __builtin_memmove(to, from, part);
    if (part > 1) __builtin_memmove(to + rest, from + rest, part);
  }
}

/* How many rows ahead to prefetch: about 4 KB, which covers the memory's latency and fits any L1. */
MG_INLINE int lead_for(size_t row_bytes) {
  return row_bytes <= 400 ? MG_ROWS_AHEAD : row_bytes <= 800 ? MG_ROWS_AHEAD / 2 : MG_ROWS_AHEAD / 4;
}

MG_INLINE void copy_rows(const char *table, ptrdiff_t table_stride, const ptrdiff_t *rows, ptrdiff_t count,
                         char *out, ptrdiff_t out_stride, size_t size) {
  MG_ASSERT(size >= 1 && count >= 0);
  if (size < MG_LINE) {
    const short_rows all = {table, table_stride, rows, count, out, out_stride, size};
    if (size >= 32) copy_short(all, 32);
    else if (size >= 16) copy_short(all, 16);
    else if (size >= 8) copy_short(all, 8);
    else if (size >= 4) copy_short(all, 4);
    else if (size >= 2) copy_short(all, 2);
    else copy_short(all, 1);
    return;
  }
  const ptrdiff_t *later = rows + lead_for(size);
  for (ptrdiff_t index = 0; index < count; index++) {
    const char *from = table + rows[index] * table_stride;
    const char *ahead = table + later[index] * table_stride;
    char *to = out + index * out_stride;
    for (size_t at = 0; at < size - MG_LINE; at += MG_LINE) {
      __builtin_prefetch(ahead + at);
      copy_line(to + at, from + at);
    }
    /* The last line's worth overlaps the one before. */
    __builtin_prefetch(ahead + size - MG_LINE);
    __builtin_prefetch(ahead + size - 1);
    copy_line(to + size - MG_LINE, from + size - MG_LINE);
  }
}

MG_INLINE ptrdiff_t element_size(mg_precision precision) {
  return precision == MG_F32 ? 4 : precision == MG_F16 ? 2 : 1;
}

MG_INLINE const char *element_at(const mg_table *table, ptrdiff_t row, ptrdiff_t offset, mg_precision precision) {
  return (const char *)table->data + (row * table->row_stride + offset) * element_size(precision);
}

/* Vector number `vector` from `from`, without the row's scale. */
MG_INLINE vf load_whole(const char *from, ptrdiff_t vector, mg_precision precision) {
  if (precision == MG_F32) return vf_load((const float *)from + vector * LANES);
  if (precision == MG_F16) return vf_load_half((const uint16_t *)from + vector * LANES);
  return (vf)__builtin_convertvector(__builtin_convertvector(((const levels *)from)[vector], vi), vf_unaligned);
}

/* The same for one of so many vectors. */
MG_INLINE vf load_one_of(const char *from, int vector, int vectors, mg_precision precision) {
#ifdef WIDEN_IN_PAIRS
  /* NEON widens 8 bytes at a time. The empty statement keeps that apart from the load, since on
   * ARMv7 clang does an unaligned widening load by way of the stack. */
  if (precision == MG_INT8) {
    typedef uint32_t four_levels __attribute__((aligned(1), may_alias));
    int8x8_t bytes = vectors > 1 ? vld1_s8((const int8_t *)from + vector / 2 * 8)
                                 : vreinterpret_s8_u32(vdup_n_u32(*(const four_levels *)from));
    __asm__("" : "+w"(bytes));
    const int16x8_t pair = vmovl_s8(bytes);
    return (vf)vcvtq_f32_s32(vmovl_s16(vector % 2 ? vget_high_s16(pair) : vget_low_s16(pair)));
  }
#endif
  (void)vectors;
  return load_whole(from, vector, precision);
}

/* The same for 1 to LANES elements that lie `stride` apart. */
MG_INLINE vf load_some(const char *from, ptrdiff_t stride, ptrdiff_t n, mg_precision precision) {
  if (precision == MG_F32)
    return n == LANES ? vf_gather((const float *)from, stride, LANES) : vf_gather((const float *)from, stride, n);
  const ptrdiff_t size = element_size(precision);
  uint16_t dense[LANES] = {0};
  UNROLLED for (ptrdiff_t lane = 0; lane < LANES; lane++)
    if (lane < n) __builtin_memcpy((char *)dense + lane * size, from + lane * stride * size, (size_t)size);
  return load_whole((const char *)dense, 0, precision);
}

/* A row that doesn't start on a line ends in one more. */
MG_INLINE void prefetch_vectors(const char *from, int vectors, mg_precision precision) {
  const int size = vectors * LANES * (int)element_size(precision);
  UNROLLED for (int at = 0; at < size; at += MG_LINE) __builtin_prefetch(from + at);
  if (vectors > 1) __builtin_prefetch(from + size - 1);
}

/* Whether rows can be read and written as whole vectors. */
MG_INLINE bool is_dense(const mg_table *table, const mg_rows_out *out) {
  return table->column_stride == 1 && out->column_stride == 1 && table->columns >= LANES;
}

MG_INLINE void expand_vectors(float *to, const char *from, int vectors, vf scale, mg_precision precision) {
  vf x[4];
  UNROLLED for (int vector = 0; vector < vectors; vector++) x[vector] = load_one_of(from, vector, vectors, precision);
  UNROLLED for (int vector = 0; vector < vectors; vector++)
    vf_store(to + vector * LANES, precision == MG_INT8 ? x[vector] * scale : x[vector]);
}

MG_INLINE void expand_rows(const mg_table *given, const ptrdiff_t *rows, ptrdiff_t count, const mg_rows_out *place,
                           mg_precision precision) {
  MG_ASSERT(are_listed(given, rows, count));
  const mg_table table = *given;
  const mg_rows_out out = *place;
  const ptrdiff_t size = element_size(precision), columns = table.columns;
  const ptrdiff_t *later = rows + lead_for((size_t)(columns * size));
  const bool dense = is_dense(&table, &out);
  for (ptrdiff_t index = 0; index < count; index++) {
    const char *from = element_at(&table, rows[index], 0, precision);
    const char *ahead = element_at(&table, later[index], 0, precision);
    const vf scale = vf_all(precision == MG_INT8 ? table.scales[rows[index]] : 1);
    float *to = out.data + index * out.row_stride;
    ptrdiff_t column = 0;
    if (!dense) {
      for (; column < columns; column += LANES) {
        const ptrdiff_t n = mg_min(columns - column, LANES);
        const vf x = load_some(from + column * table.column_stride * size, table.column_stride, n, precision);
        vf_scatter(to + column * out.column_stride, out.column_stride, precision == MG_INT8 ? x * scale : x, n);
      }
      continue;
    }
    for (; column + 4 * LANES <= columns; column += 4 * LANES) {
      prefetch_vectors(ahead + column * size, 4, precision);
      expand_vectors(to + column, from + column * size, 4, scale, precision);
    }
    if (column == columns) continue;
    /* The last vector overlaps the one before. */
    for (; column < columns - LANES; column += LANES) {
      __builtin_prefetch(ahead + column * size);
      expand_vectors(to + column, from + column * size, 1, scale, precision);
    }
    __builtin_prefetch(ahead + (columns - LANES) * size);
    expand_vectors(to + columns - LANES, from + (columns - LANES) * size, 1, scale, precision);
  }
}

MG_INLINE vf add_row(vf sum, vf x, const mg_table *table, ptrdiff_t row, mg_precision precision) {
  return precision == MG_INT8 ? vf_madd(sum, x, vf_all(table->scales[row])) : sum + x;
}

/* So many whole vectors of a sum, which stay in registers from the first row to the last. */
MG_INLINE void sum_vectors(const mg_table *table, const ptrdiff_t *rows, mg_rows_sum sum, ptrdiff_t column,
                           float *to, bool resume, int vectors, mg_precision precision) {
  const ptrdiff_t *later = rows + lead_for((size_t)(table->columns * element_size(precision)));
  vf sums[WIDEST_SUM];
  UNROLLED for (int vector = 0; vector < vectors; vector++)
    sums[vector] = resume ? vf_load(to + vector * LANES) : vf_all(0);
  for (int index = 0; index < sum.count; index++) {
    const char *from = element_at(table, rows[index], column, precision);
    prefetch_vectors(element_at(table, later[index], column, precision), vectors, precision);
    UNROLLED for (int vector = 0; vector < vectors; vector++)
      sums[vector] = add_row(sums[vector], load_one_of(from, vector, vectors, precision), table, rows[index],
                             precision);
  }
  UNROLLED for (int vector = 0; vector < vectors; vector++)
    vf_store(to + vector * LANES, sums[vector] * vf_all(sum.factor));
}

MG_INLINE void sum_dense(const mg_table *table, const ptrdiff_t *rows, mg_rows_sum sum, float *to, bool resume,
                         mg_precision precision) {
  const ptrdiff_t columns = table->columns;
  ptrdiff_t column = 0;
  /* The last vector overlaps the one before, so it resumes from a copy that is taken first. */
  float last[LANES];
  if (resume) vf_store(last, vf_load(to + columns - LANES));
  const int widest = widest_sum(precision);
  for (; column + widest * LANES <= columns; column += widest * LANES)
    sum_vectors(table, rows, sum, column, to + column, resume, widest, precision);
  if (column == columns) return;
  UNROLLED for (int halvings = 1; widest >> halvings; halvings++) {
    const int vectors = widest >> halvings;
    if (column + vectors * LANES > columns) continue;
    sum_vectors(table, rows, sum, column, to + column, resume, vectors, precision);
    column += vectors * LANES;
  }
  if (column == columns) return;
  sum_vectors(table, rows, sum, columns - LANES, last, resume, 1, precision);
  vf_store(to + columns - LANES, vf_load(last));
}

MG_INLINE void sum_strided(const mg_table *table, const ptrdiff_t *rows, mg_rows_sum sum, float *to,
                           ptrdiff_t stride, bool resume, mg_precision precision) {
  for (ptrdiff_t column = 0; column < table->columns; column += LANES) {
    const ptrdiff_t n = mg_min(table->columns - column, LANES);
    vf x = resume ? vf_gather(to + column * stride, stride, n) : vf_all(0);
    for (int index = 0; index < sum.count; index++) {
      const char *from = element_at(table, rows[index], column * table->column_stride, precision);
      x = add_row(x, load_some(from, table->column_stride, n, precision), table, rows[index], precision);
    }
    vf_scatter(to + column * stride, stride, x * vf_all(sum.factor), n);
  }
}

MG_INLINE void sum_rows(const mg_table *given, const ptrdiff_t *rows, const mg_rows_sum *sums, ptrdiff_t count,
                        const mg_rows_out *place, bool resume, mg_precision precision) {
  MG_ASSERT(are_listed(given, rows, rows_in(sums, count)));
  const mg_table table = *given;
  const mg_rows_out out = *place;
  const bool dense = is_dense(&table, &out);
  for (ptrdiff_t index = 0; index < count; rows += sums[index++].count) {
    float *to = out.data + index * out.row_stride;
    if (dense) sum_dense(&table, rows, sums[index], to, resume && !index, precision);
    else sum_strided(&table, rows, sums[index], to, out.column_stride, resume && !index, precision);
  }
}

#endif
