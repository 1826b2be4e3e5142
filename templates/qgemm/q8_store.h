/* Requantizing a strip of sums into C. Each tier compiles this after its int8 header. */
#include "int8_pack.h"
#include "q8.h"

#define FOR_ROWS(sums, strip) \
  for (uint32_t *sums = strip->sums; sums < strip->sums + strip->rows * MG_I8_STRIP; sums += MG_I8_STRIP)

/* The caller's values for the next columns, or as many of them as there are. */
MG_INLINE vu load_columns(const void *values, const mg_i8_strip *strip, ptrdiff_t column) {
  return (vu)vq_load_first((const uint32_t *)values + strip->first_column + column, 4 * (strip->columns - column));
}

MG_INLINE vi vi_select(vi mask, vi yes, vi no) { return (mask & yes) | (~mask & no); }

MG_INLINE void subtract_zeros(const int32_t *zeros, const mg_i8_strip *strip) {
  for (ptrdiff_t column = 0; column < strip->columns; column += LANES) {
    const vu zero = load_columns(zeros, strip, column);
    const mg_i8_row *row = strip->info;
    FOR_ROWS(sums, strip) vu_store(sums + column, vu_load(sums + column) - zero * (row++)->total);
  }
}

MG_INLINE void shift_sums(const mg_q8_requant *given, const mg_i8_strip *strip) {
  const mg_q8_requant r = *given;
  const vi low = (vi)vu_all((uint32_t)r.low), high = (vi)vu_all((uint32_t)r.high);
  const vl multiplier = vl_widen_low((vi)vu_all((uint32_t)r.multiplier));
  /* Raised by 2^62, the value is never negative, so the shift need not be arithmetic. */
  const uint64_t fraction = (uint64_t)r.fraction + (1ull << 62);
  const uint64_t whole = (uint64_t)r.whole - (1ull << (62 - r.shift));
  FOR_ROWS(sums, strip) {
    for (ptrdiff_t column = 0; column < strip->columns; column += LANES) {
      const vi x = (vi)vu_load(sums + column);
      const vl first = (vl)((((vul)(vl_widen_low(x) * multiplier) + fraction) >> r.shift) + whole);
      const vl second = (vl)((((vul)(vl_widen_high(x) * multiplier) + fraction) >> r.shift) + whole);
      const vi lower = vl_low_words(first, second), upper = vl_high_words(first, second);
      vi y = vi_select(upper == lower >> 31, lower, (upper >> 31) ^ INT32_MAX);
      y = vi_select(y < low, low, y);
      vu_store(sums + column, (vu)vi_select(y > high, high, y));
    }
  }
}

/* Whether results, less the zero point, are small enough for vf_round. */
MG_INLINE bool rounds_in_float(const mg_q8_requant *r) {
  return r->type != MG_TYPE_INT32 && r->zero_point > -(1 << 21) && r->zero_point < 1 << 21;
}

typedef struct {
  vf low, high;
  vu zero;
} rounding;

MG_INLINE rounding rounding_of(const mg_q8_requant *r, uint32_t less) {
  return (rounding){vf_all((float)(r->low - r->zero_point)), vf_all((float)(r->high - r->zero_point)),
                    vu_all((uint32_t)r->zero_point - less)};
}

MG_INLINE vf times(const uint32_t *sums, vf scale) { return vu_to_float(vu_load(sums)) * scale; }

MG_INLINE vu scaled(const uint32_t *sums, vf scale, const rounding *r) {
  return vf_round(vf_at_most(vf_at_least(times(sums, scale), r->low), r->high)) + r->zero;
}

/* The same for one sum, with any zero point and any type. */
MG_INLINE uint32_t scaled_exactly(uint32_t sum, float scale, const mg_q8_requant *r) {
  const float x = (float)(int32_t)sum * scale, shifter = x < 0 ? -0x1p23f : 0x1p23f;
  const double y = (double)(__builtin_fabsf(x) < 0x1p23f ? x + shifter - shifter : x) + r->zero_point;
  return (uint32_t)(y < r->low ? r->low : y > r->high ? r->high : (int32_t)y);
}

MG_INLINE void scale_sums(const mg_q8_requant *r, const float *scales, const mg_i8_strip *strip) {
  if (rounds_in_float(r)) {
    const rounding limits = rounding_of(r, 0);
    for (ptrdiff_t column = 0; column < strip->columns; column += LANES) {
      const vf scale = scales ? (vf)load_columns(scales, strip, column) : vf_all(r->scale);
      FOR_ROWS(sums, strip) vu_store(sums + column, scaled(sums + column, scale, &limits));
    }
    return;
  }
  for (ptrdiff_t column = 0; column < strip->columns; column++) {
    const float scale = scales ? scales[strip->first_column + column] : r->scale;
    FOR_ROWS(sums, strip) sums[column] = scaled_exactly(sums[column], scale, r);
  }
}

/* Unsigned outputs are narrowed as signed ones that are 128 less, and then flipped. */
MG_INLINE uint32_t excess_of(mg_integer type) { return type == MG_TYPE_UINT8 ? 128 : 0; }

/* The first n bytes, from 1 to LANES. */
MG_INLINE void store_few(char *to, vq x, ptrdiff_t n) {
  if (n < 1 || n > LANES) __builtin_unreachable();
  vq_store_part(to, x, n);
}

/* Q_BYTES sums as signed bytes. */
MG_INLINE vq scaled_bytes(const uint32_t *x, const vf scale[4], const rounding *r) {
#ifdef Q_ROUNDS_TO_BYTES
  return vq_round_to_bytes(times(x, scale[0]), times(x + LANES, scale[1]), times(x + 2 * LANES, scale[2]),
                           times(x + 3 * LANES, scale[3]), (int32_t)r->zero[0]);
#else
  return vq_narrow(scaled(x, scale[0], r), scaled(x + LANES, scale[1], r), scaled(x + 2 * LANES, scale[2], r),
                   scaled(x + 3 * LANES, scale[3], r));
#endif
}

/* The strip's first columns, which are whole vectors of bytes. `scales` are those columns'. */
MG_INLINE void store_whole_bytes(const mg_q8_product *p, const float *scales, const mg_i8_strip *strip,
                                 ptrdiff_t columns, char *c, ptrdiff_t row_stride, const rounding *limits, vq flip) {
  const vf shared = vf_all(p->requant.scale);
  const uint32_t *sums = strip->sums;
  for (ptrdiff_t rows = strip->rows; rows--; sums += MG_I8_STRIP, c += row_stride) {
    const uint32_t *x = sums;
    const float *own = scales;
  MG_UNROLL(1)
    for (char *to = c; to != c + columns; to += Q_BYTES, x += Q_BYTES) {
      vf scale[4] = {shared, shared, shared, shared};
      MG_UNROLL(4)
      for (int i = 0; i < 4; i++)
        if (scales) scale[i] = vf_load(own), own += LANES;
      vq_store(to, scaled_bytes(x, scale, limits) ^ flip);
    }
  }
}

/* The usual case in one pass: scaled sums to dense bytes. */
static MG_NOINLINE void store_scaled_bytes(const mg_q8_product *p, const float *scales, const mg_i8_strip *strip,
                                           char *c, ptrdiff_t row_stride) {
  const uint32_t less = excess_of(p->requant.type);
  const rounding limits = rounding_of(&p->requant, less);
  const vq flip = (vq)vu_all(less * 0x01010101);
  const ptrdiff_t whole = strip->columns & -Q_BYTES, left = strip->columns - whole;
  if (whole && scales) store_whole_bytes(p, scales + strip->first_column, strip, whole, c, row_stride, &limits, flip);
  else if (whole) store_whole_bytes(p, NULL, strip, whole, c, row_stride, &limits, flip);
  if (!left) return;

  const uint32_t *x = strip->sums + whole;
  c += whole;
  if (left <= LANES) {
    const vf scale = scales ? (vf)load_columns(scales, strip, whole) : vf_all(p->requant.scale);
    for (ptrdiff_t rows = strip->rows; rows--; x += MG_I8_STRIP, c += row_stride) {
      const vu y = scaled(x, scale, &limits);
      store_few(c, vq_narrow(y, y, y, y) ^ flip, left);
    }
    return;
  }
  vf scale[4];
  MG_UNROLL(1)
  for (int i = 0; i < 4; i++)
    scale[i] = scales && left > i * LANES ? (vf)load_columns(scales, strip, whole + i * LANES) : vf_all(p->requant.scale);
  for (ptrdiff_t rows = strip->rows; rows--; x += MG_I8_STRIP, c += row_stride)
    vq_store_part(c, scaled_bytes(x, scale, &limits) ^ flip, left);
}

/* Stores one dense row of values that are within their type. */
MG_INLINE void store_row(void *c, mg_integer type, const uint32_t *x, ptrdiff_t columns) {
  if (type == MG_TYPE_INT16) {
    for (ptrdiff_t column = 0; column < columns; column++) ((uint16_t *)c)[column] = (uint16_t)x[column];
    return;
  }
  const uint32_t less = excess_of(type);
  const ptrdiff_t bytes = type == MG_TYPE_INT32 ? 4 * columns : columns;
  for (ptrdiff_t at = 0; at < bytes; at += Q_BYTES) {
    const vq y = type == MG_TYPE_INT32 ? vq_load(x + at / 4)
                                       : vq_narrow(vu_load(x + at) - less, vu_load(x + at + LANES) - less,
                                                   vu_load(x + at + 2 * LANES) - less, vu_load(x + at + 3 * LANES) - less);
    vq_store_first((char *)c + at, y ^ (vq)vu_all(less * 0x01010101), bytes - at);
  }
}

/* For a C whose rows aren't dense. Two rows go together, as they are neighbours if it is transposed. */
#define SCATTER(type)                                                                          \
  for (ptrdiff_t row = 0; row < rows; row += 2) {                                              \
    const ptrdiff_t other = mg_min(row + 1, rows - 1);                                         \
    type *first = (type *)c + row * strides.row, *second = (type *)c + other * strides.row;    \
    MG_UNROLL(1) for (ptrdiff_t column = 0; column < columns; column++) {           \
      first[column * strides.column] = (type)sums[row * MG_I8_STRIP + column];                 \
      second[column * strides.column] = (type)sums[other * MG_I8_STRIP + column];              \
    }                                                                                          \
  }

MG_INLINE void scatter(void *c, mg_strides strides, ptrdiff_t size, const mg_i8_strip *strip) {
  const uint32_t *sums = strip->sums;
  const ptrdiff_t rows = strip->rows, columns = strip->columns;
  if (size == 4) SCATTER(uint32_t)
  else if (size == 2) SCATTER(uint16_t)
  else SCATTER(uint8_t)
}

static MG_NOINLINE void requantize(const mg_i8_product *product, const mg_i8_strip *strip, const float *scales) {
  const mg_q8_product *p = (const mg_q8_product *)product;
  const mg_q8_requant *r = &p->requant;
  const mg_strides *strides = &product->base.operands.c_strides;
  const ptrdiff_t size = mg_size_of(r->type);
  char *c = (char *)product->base.operands.c + strip->c_offset * size;
  if (p->b_zeros) subtract_zeros(p->b_zeros, strip);
  if (r->kind == MG_REQUANT_SCALE && size == 1 && strides->column == 1 && mg_magnitude(r->zero_point) < 1 << 13) {
    store_scaled_bytes(p, scales, strip, c, strides->row);
    return;
  }
  if (r->kind == MG_REQUANT_SCALE) scale_sums(r, scales, strip);
  if (r->kind == MG_REQUANT_SHIFT) shift_sums(r, strip);
  if (strides->column != 1) {
    scatter(c, *strides, size, strip);
    return;
  }
  for (ptrdiff_t row = 0; row < strip->rows; row++)
    store_row(c + row * strides->row * size, r->type, strip->sums + row * MG_I8_STRIP, strip->columns);
}

static void store(const mg_i8_product *p, const mg_i8_strip *strip) { requantize(p, strip, p->scales); }

/* Short rows would leave most of each vector empty, so those of a run are requantized as one. */
static MG_NOINLINE void store_run(const mg_q8_product *p, uint32_t *sums, ptrdiff_t rows, ptrdiff_t c_offset) {
  float repeated[MG_I8_RUN + 2 * LANES] __attribute__((aligned(MG_LINE)));
  const ptrdiff_t columns = p->bytes.base.operands.shape.n;
  const mg_i8_strip run = {sums, NULL, 1, rows * columns, 0, c_offset};
  const float *scales = p->requant.kind == MG_REQUANT_SCALE ? p->bytes.scales : NULL;
  if (scales) {
    const vf first = vf_load_first(scales, columns);
    const vf second = columns > LANES ? vf_load_first(scales + LANES, columns - LANES) : first;
    MG_UNROLL(1)
    for (float *to = repeated; to < repeated + run.columns; to += columns) {
      vf_store(to, first);
      if (columns > LANES) vf_store(to + LANES, second);
    }
  }
  requantize(&p->bytes, &run, scales ? repeated : NULL);
}

static void multiply_run(const mg_product *product, const mg_block *block) {
  uint32_t sums[MG_I8_RUN + MG_I8_STRIP] __attribute__((aligned(MG_LINE)));
  const mg_q8_product *p = (const mg_q8_product *)product;
  mg_i8_sum_run(&p->bytes, block, sums);
  store_run(p, sums, block->rows.count, block->c_offset);
}
