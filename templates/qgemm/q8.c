/* Checking a quantization, and turning its zero points into terms.
 *
 * Unsigned bytes are packed as signed ones that are 128 less, and their zero points move with them.
 * Then sum (a - za)(b - zb) = sum ab - zb * sum a - za * (sum b - k * zb).
 */
#include "q8.h"

const int8_t mg_q8_zero = 0;

MG_INLINE int32_t lowest(mg_integer type) {
  return type == MG_TYPE_UINT8 ? 0 : type == MG_TYPE_INT16 ? INT16_MIN : type == MG_TYPE_INT32 ? INT32_MIN : INT8_MIN;
}

MG_INLINE int32_t highest(mg_integer type) { return type == MG_TYPE_UINT8 ? UINT8_MAX : ~lowest(type); }
MG_INLINE bool is_finite(float x) { return __builtin_fabsf(x) < __builtin_inff(); }

typedef struct {
  int64_t low, high;
} interval;

/* The sums that k products can reach, or something wider than any int32 if that is so. */
static MG_NOINLINE interval reach(mg_integer a_type, int32_t a_zero, mg_integer b_type, int32_t b_zero, ptrdiff_t k) {
  const int64_t limit = 1ll << 33, depth = mg_min(k, 1 << 20);
  interval range = {limit, -limit};
  for (int corner = 0; corner < 4; corner++) {
    const int64_t a = (int64_t)lowest(a_type) + (corner & 1) * 255 - a_zero;
    const int64_t b = (int64_t)lowest(b_type) + (corner >> 1) * 255 - b_zero;
    const int64_t product = a * b > limit ? limit : a * b < -limit ? -limit : a * b;
    if (product < range.low) range.low = product;
    if (product > range.high) range.high = product;
  }
  return (interval){range.low * depth, range.high * depth};
}

static mg_status check_requant(const mg_requant *r, ptrdiff_t n) {
  bool valid = (unsigned)r->type <= MG_TYPE_INT16;
  switch (r->kind) {
    case MG_REQUANT_NONE: valid = r->type == MG_TYPE_INT32; break;
    case MG_REQUANT_SHIFT: valid &= (unsigned)r->shift <= 62; break;
    case MG_REQUANT_SCALE:
      if (!r->scales) valid &= is_finite(r->scale);
      else
        for (ptrdiff_t column = 0; column < n; column++) valid &= is_finite(r->scales[column]);
      break;
    default: valid = false;
  }
  return valid ? MG_OK : MG_ERROR_VALUE;
}

mg_status mg_q8_check(const mg_quantization *q, mg_integer a_type, ptrdiff_t n, ptrdiff_t k) {
  if (!mg_is_byte(a_type) || !mg_is_byte(q->b_type)) return MG_ERROR_VALUE;
  if ((q->b_zeros || q->bias || q->requant.scales) && n > MG_MAX_BYTES / 4) return MG_ERROR_SIZE;
  MG_TRY(check_requant(&q->requant, n));
  interval sums = reach(a_type, q->a_zero, q->b_type, q->b_zero, k);
  for (ptrdiff_t column = 0; column < (q->b_zeros || q->bias ? n : 1); column++) {
    if (q->b_zeros) sums = reach(a_type, q->a_zero, q->b_type, q->b_zeros[column], k);
    const int32_t bias = q->bias ? q->bias[column] : 0;
    if (sums.low + bias < INT32_MIN || sums.high + bias > INT32_MAX) return MG_ERROR_OVERFLOW;
  }
  return MG_OK;
}

void mg_q8_pack_columns(int tier, const mg_quantization *given, ptrdiff_t n, char *panels, uint32_t *terms,
                        uint32_t *totals, const char *b, const mg_strides *strides, ptrdiff_t depth,
                        ptrdiff_t columns) {
  const mg_q8_kernels *kernels = mg_q8_by_tier[tier];
  const uint32_t flip = mg_q8_flip(given->b_type);
  if (mg_q8_takes_dots(tier, given, n, depth))
    kernels->pack_dots(panels, terms, totals, b, strides, depth, columns, flip);
  else
    kernels->pack_columns(panels, terms, totals, mg_i8_steps(mg_i8_by_tier[tier], depth), b, strides, depth, columns,
                          flip);
}

void mg_q8_complete_terms(const mg_quantization *q, mg_integer a_type, ptrdiff_t depth, ptrdiff_t first,
                          ptrdiff_t columns, const uint32_t *totals, uint32_t *terms) {
  const uint32_t a_zero = mg_q8_signed_zero(q->a_zero, a_type);
  const mg_quantization given = *q;
  for (ptrdiff_t column = 0; column < columns; column++) {
    const uint32_t b_zero =
        mg_q8_signed_zero(given.b_zeros ? given.b_zeros[first + column] : given.b_zero, given.b_type);
    const uint32_t bias = given.bias ? (uint32_t)given.bias[first + column] : 0;
    terms[column] += bias - a_zero * (totals[column] - (uint32_t)depth * b_zero);
  }
}

/* Zero points that differ by column are left to the store, all but the 128 that they share. */
static void pack_a(const mg_product *product, const mg_block *block) {
  const mg_q8_product *p = (const mg_q8_product *)product;
  const mg_operands *o = &product->operands;
  const mg_i8_rows rows = mg_i8_packed_rows(&p->bytes, block);
  mg_q8_by_tier[product->tier]->pack_rows(&rows, (const char *)o->a + block->a_offset, &o->a_strides,
                                          block->depth.count, mg_q8_flip(p->a_type),
                                          mg_q8_signed_zero(p->b_zeros ? 0 : p->given->b_zero, p->given->b_type));
}

MG_INLINE mg_q8_requant prepared(const mg_requant *r) {
  mg_q8_requant made = {
      r->kind, r->type, lowest(r->type), highest(r->type), r->scale, r->zero_point, r->multiplier, r->shift, 0, 0};
  if (r->kind != MG_REQUANT_SHIFT) return made;
  const int64_t unit = 1ll << r->shift, added = (int64_t)r->offset * r->multiplier + (unit >> 1);
  made.fraction = added & (unit - 1);
  /* With 2^62 here, one sum would reach 2^63. All then saturate, with one less as well. */
  made.whole = added >> r->shift == 1ll << 62 ? (1ll << 62) - 1 : added >> r->shift;
  return made;
}

void mg_q8_prepare(mg_q8_product *p, const mg_quantization *given, mg_integer a_type) {
  mg_i8_product *bytes = &p->bytes;
  const mg_operands *o = &bytes->base.operands;
  const mg_q8_kernels *kernels = mg_q8_by_tier[bytes->base.tier];
  mg_i8_prepare(bytes);
  bytes->base.pack_a = pack_a;
  bytes->store = kernels->store;
  bytes->scales = given->requant.scales;
  bytes->shallow = o->shape.k <= MG_I8_SHALLOW;
  bytes->plain = given->requant.kind == MG_REQUANT_NONE && !given->b_zeros && o->c_strides.column == 1;
  if (mg_q8_takes_dots(bytes->base.tier, given, o->shape.n, o->shape.k)) {
    bytes->base.pack_a = NULL;
    bytes->base.multiply = kernels->multiply_dots;
  } else if (o->shape.m > 2 && o->shape.n <= mg_min(bytes->base.panel, MG_I8_RUN / MG_PACKED_ROWS) && mg_q8_is_run(o) &&
             !given->b_zeros) {
    bytes->base.multiply = kernels->multiply_run;
  }
  p->given = given;
  p->a_type = a_type;
  p->b_zeros = given->b_zeros;
  p->requant = prepared(&given->requant);
}
