/* Products of integer operands: what goes before and after the byte kernels. */
#ifndef MG_Q8_H
#define MG_Q8_H

#include "i8.h"

/* An mg_requant, ready for the vectors. */
typedef struct mg_q8_requant {
  mg_requant_kind kind;
  mg_integer type;
  int32_t low, high; /* the type's range */
  float scale;
  int32_t zero_point, multiplier;
  int shift;
  /* offset * multiplier + half, split as whole * 2^shift + fraction so that no sum overflows. */
  int64_t whole, fraction;
} mg_q8_requant;

typedef struct mg_q8_kernels {
  /* XORing with `flip` makes the bytes signed. Each row's term includes -b_zero times its total. */
  void (*pack_rows)(const mg_i8_rows *to, const char *a, const mg_strides *strides, ptrdiff_t depth, uint32_t flip,
                    uint32_t b_zero);
  /* Writes whole panels, and for each of their columns the tier's term and the signed bytes' total. */
  void (*pack_columns)(char *panels, uint32_t *terms, uint32_t *totals, ptrdiff_t steps, const char *b,
                       const mg_strides *strides, ptrdiff_t depth, ptrdiff_t columns, uint32_t flip);
  /* The same for dot products, in the room of one panel. */
  void (*pack_dots)(char *to, uint32_t *terms, uint32_t *totals, const char *b, const mg_strides *strides,
                    ptrdiff_t depth, ptrdiff_t columns, uint32_t flip);
  /* These are of an mg_q8_product. */
  mg_i8_store store;
  mg_step multiply_run; /* for a C of one panel that is a run */
  mg_step multiply_dots;
  mg_step multiply_stream; /* for one row of A, and dense rows of B that are a vector long or more */
} mg_q8_kernels;

extern const mg_q8_kernels *const mg_q8_by_tier[];

typedef struct mg_q8_product {
  mg_i8_product bytes;
  const mg_quantization *given;
  mg_integer a_type;
  const int32_t *b_zeros; /* one for each column, or null */
  mg_q8_requant requant;
} mg_q8_product;

MG_INLINE ptrdiff_t mg_size_of(mg_integer type) { return type == MG_TYPE_INT32 ? 4 : type == MG_TYPE_INT16 ? 2 : 1; }

MG_INLINE bool mg_is_byte(mg_integer type) { return type == MG_TYPE_UINT8 || type == MG_TYPE_INT8; }

MG_INLINE uint32_t mg_q8_flip(mg_integer type) { return type == MG_TYPE_UINT8 ? 0x80808080 : 0; }

MG_INLINE uint32_t mg_q8_signed_zero(int32_t zero, mg_integer type) {
  return (uint32_t)zero - (mg_q8_flip(type) & 0xFF);
}

/* Whether C's rows follow one another with no gaps. */
MG_INLINE bool mg_q8_is_run(const mg_operands *o) { return o->c_strides.column == 1 && o->c_strides.row == o->shape.n; }

enum { MG_Q8_MOST_DOTS = 4 };

/* Whether a B of this size is packed for dot products, and not in panels. */
MG_INLINE bool mg_q8_takes_dots(int tier, const mg_quantization *given, ptrdiff_t n, ptrdiff_t k) {
  const ptrdiff_t lanes = mg_i8_by_tier[tier]->lanes;
  return n <= mg_min(lanes >> 1, MG_Q8_MOST_DOTS) && k > MG_I8_SHALLOW && !given->b_zeros;
}

/* The bytes for each column of whole panels. Dot products take the same room, in whole vectors. */
MG_INLINE ptrdiff_t mg_q8_column_bytes(int tier, const mg_quantization *given, ptrdiff_t n, ptrdiff_t k) {
  const mg_i8_kernels *kernels = mg_i8_by_tier[tier];
  return mg_q8_takes_dots(tier, given, n, k) ? mg_round_up(k, 4 * kernels->lanes) : 4 * mg_i8_steps(kernels, k);
}

/* Where a product that packs B keeps the terms of a block's columns. Their totals follow. */
MG_INLINE uint32_t *mg_q8_packed_terms(const mg_q8_product *p, const mg_block *block) {
  const mg_product *base = &p->bytes.base;
  const mg_shape *shape = &base->operands.shape;
  return (uint32_t *)((char *)block->packed_b + mg_round_up(block->columns.count, base->panel) *
                                                    mg_q8_column_bytes(base->tier, p->given, shape->n, shape->k));
}

/* Checks everything but a_type, and that no sum of this shape can overflow with an A of that type. */
mg_status mg_q8_check(const mg_quantization *given, mg_integer a_type, ptrdiff_t n, ptrdiff_t k);

/* Whether a layer that was made for the first type runs on the second. */
MG_INLINE bool mg_q8_accepts(mg_integer made_for, mg_integer type) {
  return mg_is_byte(type) && (made_for == type || made_for == MG_TYPE_ANY_BYTE);
}

/* Checks a layer's sizes, and its quantization with each type of input that it accepts. */
MG_INLINE mg_status mg_q8_check_layer(const mg_qlinear_weights *w) {
  const mg_integer made_for = w->quantization.a_type;
  if ((w->outputs | w->inputs) < 0 || w->outputs > MG_MAX_BYTES) return MG_ERROR_SIZE;
  if (!mg_is_byte(made_for) && made_for != MG_TYPE_ANY_BYTE) return MG_ERROR_VALUE;
  for (mg_integer type = MG_TYPE_UINT8; type <= MG_TYPE_INT8; type++)
    if (mg_q8_accepts(made_for, type)) MG_TRY(mg_q8_check(&w->quantization, type, w->outputs, w->inputs));
  return MG_OK;
}

/* Packs some columns of a B that has n, and leaves the tier's term and the total of each. */
void mg_q8_pack_columns(int tier, const mg_quantization *given, ptrdiff_t n, char *panels, uint32_t *terms,
                        uint32_t *totals, const char *b, const mg_strides *strides, ptrdiff_t depth, ptrdiff_t columns);

/* Adds the bias and what the zero points take to the terms of the columns from `first` on. */
void mg_q8_complete_terms(const mg_quantization *given, mg_integer a_type, ptrdiff_t depth, ptrdiff_t first,
                          ptrdiff_t columns, const uint32_t *totals, uint32_t *terms);

/* A product with no depth is computed as one of this single zero by itself, under mg_q8_without_depth. */
extern const int8_t mg_q8_zero;

MG_INLINE mg_quantization mg_q8_without_depth(const mg_quantization *given) {
  return (mg_quantization){MG_TYPE_INT8, MG_TYPE_INT8, 0, 0, NULL, given->bias, given->requant};
}

/* Completes a product whose operands and tier are set, but for where B's panels and terms are. */
void mg_q8_prepare(mg_q8_product *product, const mg_quantization *given, mg_integer a_type);

#endif
