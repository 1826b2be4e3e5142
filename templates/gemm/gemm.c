/* Float GEMM on unpacked operands: checking a call, and choosing how to compute it. */
#include "f32.h"
#include "f32_small.h"
#include "platform.h"

enum {
  IN_PLACE_ROWS = 24,     /* with more rows than this, packing B repays its cost... */
  IN_PLACE_FLOATS = 6144, /* ...unless all of B stays in the first-level cache */
  IN_PLACE_DEPTH = 32,    /* rows of a large B that are streamed side by side */
  ALIASING_STRIDE = 512,  /* rows a multiple of this apart fall in the same few cache sets... */
  ALIASING_DEPTH = 8,     /* ...which hold only this many of them */
  SMALL_FLOATS = 49152,   /* the largest B for the small kernels, which don't read it in panels */
  TINY_COST = 400,        /* below this, choosing a route would cost more than it saves */
  DRIVER_COST = 220,      /* of cutting a product into blocks */
  UNSHARED_WORK = 1 << 19 /* multiply-adds that are too few for two threads */
};

typedef enum { TILES, DOTS, SMALL, STRIDED } method;

/* One way to compute a product, and its rough cost in vector multiply-adds. */
typedef struct {
  method by;
  float cost;
} route;

/* A product, checked and ready for any operands of its strides. */
struct mg_gemm_plan {
  mg_f32_product product;
  mg_f32_small_kernel alone; /* computes all of it without the driver, or is null */
  bool transposed;           /* whether A and B have changed places */
  mg_f32_areas small;
};

/* The cost of packing a matrix. Transposing works on blocks of a vector's columns by four rows. */
MG_INLINE float pack_cost(ptrdiff_t rows, ptrdiff_t columns, ptrdiff_t row, ptrdiff_t column, ptrdiff_t lanes) {
  const float vectors = (float)rows * (float)mg_round_up(columns, lanes) / (float)lanes;
  const bool blocks = row == 1 && rows >= 4 && columns >= lanes;
  return 150 + vectors * (float)(column == 1 ? 6 : blocks ? 3 * lanes >> 2 : 3 * mg_min(columns, lanes) + (lanes >> 1));
}

MG_INLINE bool loadable(const mg_f32_kernels *kernels, ptrdiff_t n, ptrdiff_t b_column) {
  return b_column == 1 && (n >= 2 * kernels->lanes || n == kernels->narrowest);
}

MG_INLINE float strided_cost(const mg_operands *o, ptrdiff_t lanes) {
  const ptrdiff_t m = o->shape.m, n = o->shape.n, filled = mg_min(n, lanes);
  const ptrdiff_t tiles = ((m - 1) / MG_F32_STRIDED_ROWS + 1) * (((n - 1) >> __builtin_ctz((unsigned)lanes)) + 1);
  const ptrdiff_t step = 7 + (o->b_strides.column == 1 ? 2 : 2 * filled);
  const ptrdiff_t store = mg_min(m, MG_F32_STRIDED_ROWS) * (o->c_strides.column == 1 ? 9 : 8 + 2 * filled);
  return (float)tiles * ((float)o->shape.k * (float)step + (float)(store + 16));
}

MG_INLINE bool has_dense_rows(const mg_operands *o) { return o->b_strides.column == 1 && o->c_strides.column == 1; }

/* Most constants are fitted to timings of every route on drawn products. */
static MG_NOINLINE route best_route(int tier, const mg_operands *o) {
  const mg_f32_kernels *kernels = mg_f32_by_tier[tier];
  const ptrdiff_t m = o->shape.m, n = o->shape.n, k = o->shape.k, lanes = kernels->lanes;
  const mg_strides *a = &o->a_strides, *b = &o->b_strides, *c = &o->c_strides;
  const float rows = (float)m, depth = (float)k, outputs = rows * (float)n, per_lane = 1 / (float)lanes;
  const float pack_b = pack_cost(k, n, b->row, b->column, lanes);
  route best = {STRIDED, strided_cost(o, lanes)};

  if ((c->column == 1 || outputs <= MG_F32_BUFFER) && (n <= 4 * lanes || (float)n * depth <= SMALL_FLOATS)) {
    const float small = mg_f32_small_by_tier[tier]->cost(m, n, k) + (b->column == 1 ? 0 : pack_b) +
                        (c->column == 1 ? 0 : 3 * outputs) + (has_dense_rows(o) ? 0 : DRIVER_COST);
    if (small < best.cost) best = (route){SMALL, small};
  }

  /* Each pass over K after the first gathers and scatters such a C again. Packing A makes more of them. */
  const float later_passes = outputs * (float)((k - 1) >> (a->column == 1 ? 9 : 7)) * 8;
  const float both = DRIVER_COST + (a->column == 1 ? 0 : pack_cost(m, k, a->row, a->column, lanes)) +
                     (c->column == 1 ? 0 : outputs * (c->row == 1 && m >= 4 ? 1 : 1.5f) + later_passes);
  const bool ragged = n & (kernels->narrowest - 1);
  const float across =
      (float)mg_round_up(n, kernels->narrowest) * per_lane + (n <= lanes || (ragged && lanes > 4) ? 0.45f : 0);
  const float tiles = both + rows * across * (depth + 3) + (ragged ? 80 + 10 * rows + depth : 0) +
                      (loadable(kernels, n, b->column) ? 0 : pack_b);
  if (tiles < best.cost) best = (route){TILES, tiles};

  if (b->row == 1 && k >= lanes) {
    /* Each dot product ends in a sum across lanes, and its tile loads more than an ordinary one. */
    const float along = (float)mg_round_up(k, lanes) * per_lane;
    const float dots = both + rows * ((float)mg_round_up(n, 4) * (along * 1.03f + 4.5f) + 25);
    if (dots < best.cost) best = (route){DOTS, dots};
  }
  return best;
}

/* Whether a route can be chosen without weighing the others. */
MG_INLINE bool is_obvious(const mg_operands *o, int tier, method *by) {
  const mg_f32_kernels *kernels = mg_f32_by_tier[tier];
  const mg_shape *shape = &o->shape;
  if ((shape->batches | shape->planes) != 1) return false;
  *by = has_dense_rows(o) ? SMALL : STRIDED;
  if ((shape->m | shape->n | shape->k) < TINY_COST &&
      (*by == SMALL ? mg_f32_small_by_tier[tier]->cost(shape->m, shape->n, shape->k)
                    : strided_cost(o, kernels->lanes)) < TINY_COST)
    return true;
  *by = TILES;
  return o->a_strides.column == 1 && has_dense_rows(o) && !(shape->n & (2 * kernels->lanes - 1));
}

/* Transposes the product if that is cheaper, and says how to compute it. */
static MG_NOINLINE method orient(mg_gemm_plan *plan) {
  mg_product *base = &plan->product.base;
  mg_simplify(&base->operands);
  mg_operands transposed = base->operands;
  mg_transpose(&transposed);
  const route given = best_route(base->tier, &base->operands), other = best_route(base->tier, &transposed);
  if (given.cost <= other.cost) return given.by;
  base->operands = transposed;
  plan->transposed = true;
  return other.by;
}

/* Whether B is small or has so few uses that it is best read where it is. It may limit the depth. */
MG_INLINE bool reads_in_place(mg_product *p) {
  const mg_operands *o = &p->operands;
  const ptrdiff_t span = (o->shape.k - 1) * o->b_strides.row;
  if (-IN_PLACE_FLOATS <= span && span <= IN_PLACE_FLOATS) return true;
  const bool aliasing = o->b_strides.row % ALIASING_STRIDE == 0;
  if (o->shape.m > (aliasing ? IN_PLACE_ROWS / 2 : IN_PLACE_ROWS)) return false;
  /* Each pass over a C whose rows aren't dense is costly, so that calls for deep ones. */
  if (o->c_strides.column == 1 && o->shape.n > 2 * p->panel)
    p->depth_limit = aliasing ? ALIASING_DEPTH : IN_PLACE_DEPTH;
  return true;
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

/* ---- The small kernels ---- */

/* Their copy of B is one panel, as wide as the block. */
MG_INLINE ptrdiff_t packed_width(const mg_product *product, ptrdiff_t columns) {
  return mg_round_up(columns, product->panel / 2);
}

static void pack_small_b(const mg_product *product, const mg_block *block) {
  const mg_operands *o = &product->operands;
  mg_f32_by_tier[product->tier]->pack(block->packed_b, (const float *)o->b + block->b_offset, o->b_strides.row,
                                      o->b_strides.column, block->depth.count, block->columns.count,
                                      packed_width(product, block->columns.count));
}

MG_INLINE void choose_small_kernels(mg_f32_areas *areas, int tier) {
  mg_f32_area *whole = &areas->whole;
  whole->scales = whole->alpha != 1.0f || whole->beta != 0.0f;
  if (whole->b_column == 1 && whole->c_column == 1) mg_f32_small_by_tier[tier]->cut(areas);
  else whole->run = mg_f32_small_by_tier[tier]->strided;
}

static void multiply_small(const mg_product *product, const mg_block *block) {
  const mg_operands *o = &product->operands;
  const mg_f32_area *area = &((const mg_gemm_plan *)product)->small.whole;
  const bool buffers = area->c_column != o->c_strides.column;
  mg_f32_areas part;
  if (block->rows.count != area->rows || block->columns.count != area->columns || block->depth.count != area->depth) {
    part.whole = *area;
    part.whole.rows = block->rows.count;
    part.whole.columns = block->columns.count;
    part.whole.depth = block->depth.count;
    if (product->pack_b) part.whole.b_row = packed_width(product, block->columns.count);
    if (block->depth.start && !buffers) part.whole.beta = 1.0f;
    choose_small_kernels(&part, product->tier);
    area = &part.whole;
  }
  const float *a = (const float *)o->a + block->a_offset;
  const float *b = product->pack_b ? block->packed_b : (const float *)o->b + block->b_offset;
  float *c = (float *)o->c + block->c_offset, sums[MG_F32_BUFFER + MG_F32_WIDEST];
  area->run(area, a, b, buffers ? sums : c);
  if (!buffers) return;
  const mg_f32_product *p = (const mg_f32_product *)product;
  const mg_f32_epilogue epilogue = {o->c_strides.row, o->c_strides.column, p->alpha,
                                    block->depth.start ? 1.0f : p->beta, MG_IDENTITY};
  p->kernels->finish(&epilogue, sums, area->c_row, c, area->rows, area->columns);
}

/* ---- Planning ---- */

MG_INLINE void choose_steps(mg_gemm_plan *plan, method by, float alpha, float beta) {
  mg_f32_product *p = &plan->product;
  const mg_operands *o = &p->base.operands;
  const mg_shape *shape = &o->shape;
  const bool small = by == SMALL || by == STRIDED, packs = by == SMALL && o->b_strides.column != 1;
  if (small) {
    mg_f32_area *whole = &plan->small.whole;
    whole->rows = shape->m, whole->columns = shape->n, whole->depth = shape->k;
    whole->a_row = o->a_strides.row, whole->a_column = o->a_strides.column;
    whole->b_row = o->b_strides.row, whole->b_column = o->b_strides.column;
    whole->c_row = o->c_strides.row, whole->c_column = o->c_strides.column;
    whole->alpha = alpha, whole->beta = beta;
    /* The dense kernels get a copy of a B whose rows aren't dense, and a buffer for such a C. */
    const bool buffers = by == SMALL && whole->c_column != 1;
    if (packs) whole->b_row = mg_round_up(shape->n, mg_f32_by_tier[p->base.tier]->lanes), whole->b_column = 1;
    if (buffers) whole->c_row = shape->n, whole->c_column = 1, whole->alpha = 1.0f, whole->beta = 0.0f;
    choose_small_kernels(&plan->small, p->base.tier);
    if (!packs && !buffers && (shape->batches | shape->planes) == 1 &&
        (float)(shape->m * shape->n) * (float)shape->k < UNSHARED_WORK) {
      plan->alone = whole->run;
      return;
    }
  }
  mg_f32_prepare(p);
  p->alpha = alpha;
  p->beta = beta;
  if (small) {
    p->base.pack_a = NULL;
    p->base.pack_b = packs ? pack_small_b : NULL;
    p->base.multiply = multiply_small;
  } else if (by == DOTS) {
    p->base.multiply = mg_f32_multiply_dots;
    p->base.depth_limit = MG_F32_DOT_DEPTH;
  } else if (!loadable(p->kernels, shape->n, o->b_strides.column) || !reads_in_place(&p->base)) {
    p->base.pack_b = mg_f32_pack_b;
  }
}

/* Checks and plans a product of which only the operands are set. One that runs just `once` isn't
 * worth as much thought. */
static MG_NOINLINE mg_status prepare(mg_gemm_plan *plan, float alpha, float beta, const mg_context **context,
                                     bool once) {
  mg_f32_product *p = &plan->product;
  mg_operands *o = &p->base.operands;
  const mg_shape *shape = &o->shape;
  plan->alone = NULL;
  plan->transposed = false;
  MG_TRY(mg_check_shape(shape));
  MG_TRY(mg_select_tier(context, &p->base.tier));
  if (mg_is_empty(shape)) return MG_OK;
  MG_TRY(mg_check_output(o->c, &o->c_strides, shape, sizeof(float)));

  if (alpha == 0 || shape->k == 0) {
    o->shape.k = 1;
    o->a_strides = o->b_strides = (mg_strides){0, 1, 0, 0};
    mg_f32_prepare(p);
    p->base.multiply = scale_c;
    p->beta = beta;
    return MG_OK;
  }
  MG_TRY(mg_check_input(o->a, &o->a_strides, shape, shape->m, shape->k, sizeof(float)));
  MG_TRY(mg_check_input(o->b, &o->b_strides, shape, shape->k, shape->n, sizeof(float)));
  method by;
  if (!once || !is_obvious(o, p->base.tier, &by)) by = orient(plan);
  choose_steps(plan, by, alpha, beta);
  return MG_OK;
}

static MG_NOINLINE mg_status run_once(mg_gemm_plan *plan, float alpha, float beta, const mg_context *context) {
  const mg_operands *o = &plan->product.base.operands;
  MG_TRY(prepare(plan, alpha, beta, &context, true));
  if (plan->alone) return plan->alone(&plan->small.whole, o->a, o->b, o->c);
  return mg_is_empty(&o->shape) ? MG_OK : mg_product_run(&plan->product.base, context);
}

mg_status mg_gemm(const mg_shape *shape, float alpha, const float *a, const mg_strides *a_strides, const float *b,
                  const mg_strides *b_strides, float beta, float *c, const mg_strides *c_strides,
                  const mg_context *context) {
  if (!shape || !a_strides || !b_strides || !c_strides) return MG_ERROR_NULL;
  mg_gemm_plan plan;
  plan.product.base.operands = (mg_operands){*shape, a, b, c, *a_strides, *b_strides, *c_strides};
  return run_once(&plan, alpha, beta, context);
}

mg_status mg_sgemm(int transpose_a, int transpose_b, ptrdiff_t m, ptrdiff_t n, ptrdiff_t k, float alpha, const float *a,
                   ptrdiff_t lda, const float *b, ptrdiff_t ldb, float beta, float *c, ptrdiff_t ldc,
                   const mg_context *context) {
  if (lda < mg_max(transpose_a ? m : k, 1) || ldb < mg_max(transpose_b ? k : n, 1) || ldc < mg_max(n, 1))
    return MG_ERROR_STRIDE;
  mg_gemm_plan plan;
  plan.product.base.operands = (mg_operands){{m, n, k, 1, 1},
                                             a,
                                             b,
                                             c,
                                             {transpose_a ? 1 : lda, transpose_a ? lda : 1, 0, 0},
                                             {transpose_b ? 1 : ldb, transpose_b ? ldb : 1, 0, 0},
                                             {ldc, 1, 0, 0}};
  return run_once(&plan, alpha, beta, context);
}

MG_SETUP mg_status mg_gemm_plan_create(const mg_shape *shape, float alpha, const mg_strides *a_strides,
                                       const mg_strides *b_strides, float beta, const mg_strides *c_strides,
                                       const mg_context *context, mg_gemm_plan **plan) {
  if (!shape || !a_strides || !b_strides || !c_strides || !plan) return MG_ERROR_NULL;
  mg_gemm_plan *made = malloc(sizeof *made);
  if (!made) return MG_ERROR_MEMORY;
  /* The checks want pointers, and never follow them. */
  made->product.base.operands = (mg_operands){*shape, made, made, made, *a_strides, *b_strides, *c_strides};
  const mg_status status = prepare(made, alpha, beta, &context, false);
  if (status == MG_OK) *plan = made;
  else free(made);
  return status;
}

/* Apart, so that small products need no stack. Threads may share the plan, so this fills in a copy. */
static MG_NOINLINE mg_status run_in_blocks(const mg_gemm_plan *plan, const float *a, const float *b, float *c,
                                           const mg_context *context) {
  const mg_product *planned = &plan->product.base;
  if (mg_is_empty(&planned->operands.shape)) return MG_OK;
  if (plan->alone || !c || ((!a || !b) && planned->multiply != scale_c)) return MG_ERROR_NULL;
  MG_TRY(mg_check_context(&context));
  mg_gemm_plan copy;
  copy.product = plan->product;
  if (planned->multiply == multiply_small) copy.small = plan->small;
  mg_operands *o = &copy.product.base.operands;
  o->a = a, o->b = b, o->c = c;
  return mg_product_run(&copy.product.base, context);
}

mg_status mg_gemm_plan_run(const mg_gemm_plan *plan, const float *a, const float *b, float *c,
                           const mg_context *context) {
  if (!plan) return MG_ERROR_NULL;
  const float *left = plan->transposed ? b : a, *right = plan->transposed ? a : b;
  if (plan->alone && a && b && c) return plan->alone(&plan->small.whole, left, right, c);
  return run_in_blocks(plan, left, right, c, context);
}

mg_status mg_gemm_plan_destroy(mg_gemm_plan *plan) {
  free(plan);
  return MG_OK;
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
