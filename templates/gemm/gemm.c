/* Float GEMM on unpacked operands: checking a call, and choosing how to compute it. */
#include "f32.h"
#include "f32_small.h"

enum {
  IN_PLACE_ROWS = 24,     /* with more rows than this, packing B repays its cost... */
  IN_PLACE_FLOATS = 6144, /* ...unless all of B stays in the first-level cache */
  IN_PLACE_DEPTH = 32,    /* rows of a large B that are streamed side by side */
  ALIASING_STRIDE = 512,  /* rows a multiple of this apart fall in the same few cache sets... */
  ALIASING_DEPTH = 8,     /* ...which hold only this many of them */
  TINY_COST = 400         /* below this, choosing a route would cost more than it saves */
};

typedef enum { TILES, DOTS, SMALL } method;

/* One way to compute a product, and its rough cost in vector multiply-adds. */
typedef struct {
  method by;
  float cost;
} route;

/* The cost of packing a matrix. Transposing works on blocks of a vector's columns by four rows. */
MG_INLINE float pack_cost(ptrdiff_t rows, ptrdiff_t columns, ptrdiff_t row, ptrdiff_t column, ptrdiff_t lanes) {
  const float vectors = (float)rows * (float)mg_round_up(columns, lanes) / (float)lanes;
  const bool blocks = row == 1 && rows >= 4 && columns >= lanes;
  return 60 + vectors * (column == 1 ? 4 : blocks ? (float)lanes : 3 * (float)lanes);
}

MG_INLINE bool loadable(const mg_f32_kernels *kernels, ptrdiff_t n, ptrdiff_t b_column) {
  return b_column == 1 && (n >= 2 * kernels->lanes || n == kernels->narrowest);
}

MG_INLINE float small_cost(const mg_operands *o, ptrdiff_t lanes) {
  const ptrdiff_t m = o->shape.m, n = o->shape.n, filled = mg_min(n, lanes);
  const ptrdiff_t tiles = ((m - 1) / MG_F32_SMALL_ROWS + 1) * (((n - 1) >> __builtin_ctz((unsigned)lanes)) + 1);
  const ptrdiff_t step = (m == 1 ? 4 : 7) + (o->b_strides.column == 1 ? n < lanes : 2 * filled);
  const ptrdiff_t store = mg_min(m, MG_F32_SMALL_ROWS) * (o->c_strides.column == 1 ? 6 : 8 + 2 * filled);
  return (float)tiles * ((float)o->shape.k * (float)step + (float)(store + 16));
}

static route best_route(const mg_f32_kernels *kernels, const mg_operands *o) {
  const ptrdiff_t m = o->shape.m, n = o->shape.n, k = o->shape.k, lanes = kernels->lanes;
  const mg_strides *a = &o->a_strides, *b = &o->b_strides, *c = &o->c_strides;
  const float rows = (float)m, depth = (float)k, outputs = rows * (float)n, per_lane = 1 / (float)lanes;
  route best = {SMALL, small_cost(o, lanes)};

  /* Each pass over K after the first gathers and scatters such a C again. Packing A makes more of them. */
  const float later_passes = outputs * (float)((k - 1) / (a->column == 1 ? 512 : 128)) * 8;
  const float both = (a->column == 1 ? 0 : pack_cost(m, k, a->row, a->column, lanes)) +
                     (c->column == 1 ? 0 : outputs * (c->row == 1 && m >= 4 ? 1 : 2.5f) + later_passes);
  const bool ragged = n & (kernels->narrowest - 1);
  const float across = (float)mg_round_up(n, kernels->narrowest) * per_lane + (n <= lanes ? 0.3f : 0);
  const float tiles = both + rows * across * (depth + 3) + (ragged ? 80 + 10 * rows : 0) + 60 +
                      (loadable(kernels, n, b->column) ? 0 : pack_cost(k, n, b->row, b->column, lanes));
  if (tiles < best.cost) best = (route){TILES, tiles};

  if (b->row == 1 && k >= lanes) {
    /* Each dot product ends in a sum across lanes, and its tile loads more than an ordinary one. */
    const float along = (float)mg_round_up(k, lanes) * per_lane;
    const float dots = both + rows * ((float)mg_round_up(n, 4) * (along * 1.03f + 5) + 25) + 60;
    if (dots < best.cost) best = (route){DOTS, dots};
  }
  return best;
}

/* Transposes the product if that is cheaper, and says how to compute it. */
static method orient(mg_operands *o, const mg_f32_kernels *kernels) {
  const mg_shape *shape = &o->shape;
  if (o->a_strides.column == 1 && o->c_strides.column == 1 && loadable(kernels, shape->n, o->b_strides.column))
    return TILES;
  mg_operands transposed = *o;
  mg_transpose(&transposed);
  const route given = best_route(kernels, o), other = best_route(kernels, &transposed);
  if (given.cost <= other.cost) return given.by;
  *o = transposed;
  return other.by;
}

static void choose_b_source(mg_f32_product *p) {
  const mg_operands *o = &p->base.operands;
  const bool in_place = loadable(p->kernels, o->shape.n, o->b_strides.column);
  const ptrdiff_t span = (o->shape.k - 1) * o->b_strides.row;
  if (in_place && -IN_PLACE_FLOATS <= span && span <= IN_PLACE_FLOATS) return;
  const bool aliasing = o->b_strides.row % ALIASING_STRIDE == 0;
  /* Each pass over a C whose rows aren't dense is costly, so that calls for deep ones. */
  const bool dense_c = o->c_strides.column == 1;
  if (in_place && o->shape.m <= (aliasing ? IN_PLACE_ROWS / 2 : IN_PLACE_ROWS))
    p->base.depth_limit = !dense_c ? 0 : aliasing ? ALIASING_DEPTH : IN_PLACE_DEPTH;
  else p->base.pack_b = mg_f32_pack_b;
}

/* The step for a product that adds nothing to C. */
static void scale_c(const mg_product *product, const mg_block *block) {
  const mg_operands *o = &product->operands;
  const float beta = ((const mg_f32_product *)product)->beta;
  for (ptrdiff_t row = 0; row < block->rows.count; row++) {
    float *c = (float *)o->c + block->c_offset + row * o->c_strides.row;
    for (ptrdiff_t column = 0; column < block->columns.count; column++) {
      float *value = c + column * o->c_strides.column;
      *value = beta == 0 ? 0 : beta * *value;
    }
  }
}

static void multiply_small(const mg_product *product, const mg_block *block) {
  const mg_f32_product *p = (const mg_f32_product *)product;
  const mg_operands *o = &product->operands;
  mg_f32_small_by_tier[product->tier]->multiply(o, block->rows.count, block->columns.count, block->depth.count,
                                                (const float *)o->a + block->a_offset,
                                                (const float *)o->b + block->b_offset, (float *)o->c + block->c_offset,
                                                p->alpha, block->depth.start ? 1.0f : p->beta);
}

static void choose_steps(mg_f32_product *p) {
  mg_simplify(&p->base.operands);
  const method by = orient(&p->base.operands, mg_f32_by_tier[p->base.tier]);
  mg_f32_prepare(p);
  if (by == SMALL) {
    p->base.pack_a = NULL;
    p->base.multiply = multiply_small;
  } else if (by == DOTS) {
    p->base.multiply = mg_f32_multiply_dots;
    p->base.depth_limit = MG_F32_DOT_DEPTH;
  } else {
    choose_b_source(p);
  }
}

/* Checks and runs a product of which only the operands are set. */
static mg_status run(mg_f32_product *p, float alpha, float beta, const mg_context *context) {
  mg_operands *o = &p->base.operands;
  const mg_shape *shape = &o->shape;
  MG_TRY(mg_check_shape(shape));
  MG_TRY(mg_select_tier(&context, &p->base.tier));
  if (mg_is_empty(shape)) return MG_OK;
  MG_TRY(mg_check_output(o->c, &o->c_strides, shape, sizeof(float)));

  if (alpha == 0 || shape->k == 0) {
    o->shape.k = 1;
    o->a_strides = o->b_strides = (mg_strides){0, 1, 0, 0};
    mg_f32_prepare(p);
    p->base.multiply = scale_c;
  } else {
    MG_TRY(mg_check_input(o->a, &o->a_strides, shape, shape->m, shape->k, sizeof(float)));
    MG_TRY(mg_check_input(o->b, &o->b_strides, shape, shape->k, shape->n, sizeof(float)));
    if ((shape->batches | shape->planes) == 1 && (shape->m | shape->n | shape->k) < TINY_COST &&
        small_cost(o, mg_f32_by_tier[p->base.tier]->lanes) < TINY_COST) {
      mg_f32_small_by_tier[p->base.tier]->multiply(o, shape->m, shape->n, shape->k, o->a, o->b, o->c, alpha, beta);
      return MG_OK;
    }
    choose_steps(p);
  }
  p->alpha = alpha;
  p->beta = beta;
  return mg_product_run(&p->base, context);
}

mg_status mg_gemm(const mg_shape *shape, float alpha, const float *a, const mg_strides *a_strides, const float *b,
                  const mg_strides *b_strides, float beta, float *c, const mg_strides *c_strides,
                  const mg_context *context) {
  if (!shape || !a_strides || !b_strides || !c_strides) return MG_ERROR_NULL;
  mg_f32_product p;
  p.base.operands = (mg_operands){*shape, a, b, c, *a_strides, *b_strides, *c_strides};
  return run(&p, alpha, beta, context);
}

mg_status mg_sgemm(int transpose_a, int transpose_b, ptrdiff_t m, ptrdiff_t n, ptrdiff_t k, float alpha, const float *a,
                   ptrdiff_t lda, const float *b, ptrdiff_t ldb, float beta, float *c, ptrdiff_t ldc,
                   const mg_context *context) {
  if (lda < mg_max(transpose_a ? m : k, 1) || ldb < mg_max(transpose_b ? k : n, 1) || ldc < mg_max(n, 1))
    return MG_ERROR_STRIDE;
  mg_f32_product p;
  p.base.operands = (mg_operands){{m, n, k, 1, 1},
                                  a,
                                  b,
                                  c,
                                  {transpose_a ? 1 : lda, transpose_a ? lda : 1, 0, 0},
                                  {transpose_b ? 1 : ldb, transpose_b ? ldb : 1, 0, 0},
                                  {ldc, 1, 0, 0}};
  return run(&p, alpha, beta, context);
}

mg_status mg_gemm_scratch_size(const mg_context *context, size_t *size) {
  int tier;
  if (!size) return MG_ERROR_NULL;
  MG_TRY(mg_select_tier(&context, &tier));
  const ptrdiff_t depth = mg_select_schedule(context, tier).blocking.depth;
  *size =
      mg_product_scratch_size(context, tier, mg_line_bytes(depth, sizeof(float), 0), 2 * mg_f32_by_tier[tier]->lanes);
  return MG_OK;
}
