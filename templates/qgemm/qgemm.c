/* Quantized GEMM on unpacked operands. */
#include "q8.h"

static void pack_b(const mg_product *product, const mg_block *block) {
  const mg_q8_product *p = (const mg_q8_product *)product;
  const mg_operands *o = &product->operands;
  const ptrdiff_t columns = block->columns.count, padded = mg_round_up(columns, product->panel);
  uint32_t *terms = mg_q8_packed_terms(p, block);
  mg_q8_pack_columns(product->tier, p->given, o->shape.n, block->packed_b, terms, terms + padded,
                     (const char *)o->b + block->b_offset, &o->b_strides, o->shape.k, columns);
  mg_q8_complete_terms(p->given, p->a_type, o->shape.k, block->columns.start, columns, terms + padded, terms);
}

/* Whether a product of this shape, with this stride along B's rows, can read B in place. */
MG_INLINE bool streams(int tier, ptrdiff_t m, ptrdiff_t n, ptrdiff_t stride) {
  return m == 1 && stride == 1 && n >= 8 * mg_i8_by_tier[tier]->lanes;
}

/* Whether C^T = B^T A^T is the quicker: its panels may be fuller, and its rows of A or C dense. */
static bool better_transposed(const mg_operands *o, const mg_quantization *q, int tier) {
  const ptrdiff_t panel = 2 * mg_i8_by_tier[tier]->lanes;
  if (streams(tier, o->shape.m, o->shape.n, o->b_strides.column)) return false;
  if (streams(tier, o->shape.n, o->shape.m, o->a_strides.row)) return true;
  /* Dot products read the larger operand in place, if it is dense along K. */
  const bool dots = o->a_strides.column == 1 && mg_q8_takes_dots(tier, q, o->shape.n, o->shape.k);
  const bool other_dots = o->b_strides.row == 1 && mg_q8_takes_dots(tier, q, o->shape.m, o->shape.k);
  if (dots || other_dots) return other_dots && (!dots || o->shape.m < o->shape.n);
  const float m = (float)o->shape.m, n = (float)o->shape.n, k = (float)o->shape.k;
  /* In multiply-adds. Moving a value alone costs about as much as a panel's worth of them. */
  const float alone = 2.0f * (float)panel;
  const float given = m * (float)mg_round_up(o->shape.n, panel) * k + (o->a_strides.column == 1 ? 0 : m * k * alone) +
                      (o->c_strides.column == 1 ? 0 : m * n * alone);
  const float other = n * (float)mg_round_up(o->shape.m, panel) * k + (o->b_strides.row == 1 ? 0 : n * k * alone) +
                      (o->c_strides.row == 1 ? 0 : m * n * alone);
  return other < 0.9f * given;
}

mg_status mg_qgemm(const mg_shape *shape, const mg_quantization *quantization, const void *a,
                   const mg_strides *a_strides, const void *b, const mg_strides *b_strides, void *c,
                   const mg_strides *c_strides, const mg_context *context) {
  mg_q8_product p;
  mg_product *base = &p.bytes.base;
  mg_operands *o = &base->operands;
  if (!shape || !quantization || !a_strides || !b_strides || !c_strides) return MG_ERROR_NULL;
  mg_quantization q = *quantization;
  MG_TRY(mg_check_shape(shape));
  MG_TRY(mg_select_tier(&context, &base->tier));
  MG_TRY(mg_q8_check(&q, q.a_type, shape->n, shape->k));
  if (mg_is_empty(shape)) return MG_OK;
  MG_TRY(mg_check_output(c, c_strides, shape, (size_t)mg_size_of(q.requant.type)));

  if (shape->k) {
    MG_TRY(mg_check_input(a, a_strides, shape, shape->m, shape->k, 1));
    MG_TRY(mg_check_input(b, b_strides, shape, shape->k, shape->n, 1));
    *o = (mg_operands){*shape, a, b, c, *a_strides, *b_strides, *c_strides};
  } else {
    *o = (mg_operands){*shape, &mg_q8_zero, &mg_q8_zero, c, {0, 0, 0, 0}, {0, 0, 0, 0}, *c_strides};
    o->shape.k = 1;
    q = mg_q8_without_depth(quantization);
  }
  mg_simplify(o);
  const bool by_column = q.b_zeros || q.bias || q.requant.scales;
  if (!by_column && better_transposed(o, &q, base->tier)) {
    mg_transpose(o);
    q = (mg_quantization){q.b_type, q.a_type, q.b_zero, q.a_zero, NULL, NULL, q.requant};
  }
  mg_q8_prepare(&p, &q, q.a_type);
  p.bytes.terms = NULL;
  /* Some tiers take A's zero point off in 16 bits there. */
  if (streams(base->tier, o->shape.m, o->shape.n, o->b_strides.column) && mg_magnitude(q.a_zero) < 1 << 14) {
    base->pack_a = NULL;
    base->multiply = mg_q8_by_tier[base->tier]->multiply_stream;
    base->b_size = 0; /* no block of it is read twice, so none need fit the cache */
  } else {
    base->pack_b = pack_b;
  }
  return mg_product_run(base, context);
}

mg_status mg_qgemm_scratch_size(ptrdiff_t k, const mg_context *context, size_t *size) {
  int tier;
  if (!size) return MG_ERROR_NULL;
  if (k < 0) return MG_ERROR_SIZE;
  MG_TRY(mg_select_tier(&context, &tier));
  *size = mg_i8_scratch_size(context, tier, k);
  return MG_OK;
}
