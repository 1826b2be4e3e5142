#include "product.h"
#include "parallel.h"

enum {
  STACK_BYTES = 32 * 1024,
  DEPTH_UNIT = 16,     /* passes start on a cache line */
  PIECES_EACH = 4,     /* pieces for each thread, so that fast cores can take more of them */
  PIECE_WORK = 1 << 18 /* the fewest multiply-adds that repay handing them to another thread */
};

typedef struct {
  ptrdiff_t rows, columns, depth;
} extent;

typedef struct {
  const mg_product *product;
  const mg_context *context;
  mg_schedule schedule; /* of the calling thread */
  bool shared;          /* among threads, each with a core of its own */
  extent block;
  ptrdiff_t a_bytes, b_bytes; /* of a packed block */
  char *scratch;              /* null to use each thread's stack */
  /* Pieces form a grid over the matrices, rows and columns, with these steps and counts. */
  ptrdiff_t matrices, matrix_step, row_step, column_step, row_pieces, column_pieces;
} plan;

MG_INLINE bool packs_a(const mg_product *product) { return product->pack_a != NULL; }
MG_INLINE bool packs_b(const mg_product *product) { return product->pack_b != NULL; }

/* The step that cuts `total` into the fewest near-equal parts of about `limit`. */
static ptrdiff_t even_step(ptrdiff_t total, ptrdiff_t limit, ptrdiff_t unit) {
  if (total <= limit) return total;
  return mg_round_up(mg_divide_up(total, mg_divide_up(total, limit)), unit);
}

static void choose_blocks(plan *p, const mg_blocking *blocking) {
  const mg_product *product = p->product;
  const mg_shape *shape = &product->operands.shape;
  /* A is packed again for each block of B, so then shallow and wide blocks are better. */
  const ptrdiff_t usual = packs_a(product) ? mg_divide_up(blocking->depth, 4) : blocking->depth;
  const ptrdiff_t limit = product->depth_limit ? product->depth_limit : usual;
  const ptrdiff_t unit = limit < DEPTH_UNIT ? 4 : DEPTH_UNIT;
  p->block.rows = packs_a(product) ? mg_min(shape->m, MG_PACKED_ROWS) : shape->m;
  p->block.depth = limit == MG_WHOLE_DEPTH ? shape->k : even_step(shape->k, limit, unit);
  p->block.columns = shape->n;
  const ptrdiff_t room = blocking->block_kb * 1024, column = p->block.depth * product->b_size;
  size_t whole = 0;
  if (!mg_grow(&whole, (size_t)shape->n, (size_t)column) || whole > (size_t)room) {
    /* Wide kernels span up to four panels. */
    const ptrdiff_t group = product->panel * (room / column >= 4 * product->panel ? 4 : 1);
    p->block.columns = even_step(shape->n, mg_max(room / column & -group, group), group);
  }
}

/* Shrinks the blocks until their packed copies fit in `room` bytes. */
static bool fit_blocks(plan *p, ptrdiff_t room) {
  const mg_product *product = p->product;
  extent *block = &p->block;
  for (;;) {
    const ptrdiff_t columns = mg_round_up(block->columns, product->panel);
    const ptrdiff_t a_line = mg_line_bytes(block->depth, product->a_size, product->line_extra);
    const ptrdiff_t b_line = mg_line_bytes(block->depth, product->b_size, product->line_extra);
    p->a_bytes = packs_a(product) ? mg_round_up(block->rows * a_line, MG_LINE) : 0;
    p->b_bytes = packs_b(product) ? mg_round_up(columns * b_line, MG_LINE) : 0;
    if (p->a_bytes + p->b_bytes <= room) return true;

    const bool narrower = packs_b(product) && columns > product->panel;
    const bool shorter = packs_a(product) && block->rows > 1;
    if (product->depth_limit != MG_WHOLE_DEPTH && block->depth > 8 * DEPTH_UNIT)
      block->depth = mg_round_up(block->depth / 2, DEPTH_UNIT);
    else if (narrower && (p->b_bytes >= p->a_bytes || !shorter))
      block->columns = mg_round_up(columns / 2, product->panel);
    else if (shorter) block->rows /= 2;
    else return false;
  }
}

MG_INLINE ptrdiff_t offset(const mg_strides *strides, ptrdiff_t batch, ptrdiff_t plane, ptrdiff_t row,
                           ptrdiff_t column) {
  return batch * strides->batch + plane * strides->plane + row * strides->row + column * strides->column;
}

MG_INLINE mg_range next_range(ptrdiff_t start, ptrdiff_t step, ptrdiff_t end) {
  return (mg_range){start, mg_min(step, end - start)};
}

#define FOR_BLOCKS(range, whole, step, next)                                    \
  for (range = next(whole.start, step, whole.start + whole.count); range.count; \
       range = next(range.start + range.count, step, whole.start + whole.count))

/* No pass is left shallower than a vector of dot products: the one before it gives up a little. */
MG_INLINE mg_range next_pass(ptrdiff_t start, ptrdiff_t step, ptrdiff_t end) {
  const ptrdiff_t after = end - start - step;
  const bool leaves_too_little = step >= 2 * DEPTH_UNIT && 0 < after && after < DEPTH_UNIT;
  return next_range(start, leaves_too_little ? step - DEPTH_UNIT : step, end);
}

/* The batch is walked inside each block of B, so a broadcast B is packed once and stays cached. */
static void run_blocks(const plan *p, mg_range matrices, mg_range rows, mg_range columns, char *scratch) {
  MG_ASSERT(scratch == mg_align(scratch));
  MG_ASSERT(columns.start % p->product->panel == 0);
  const mg_product *product = p->product;
  const mg_operands *o = &product->operands;
  const mg_range depth = {0, o->shape.k};
  const ptrdiff_t first_batch = matrices.start ? matrices.start / o->shape.planes : 0;
  typedef struct {
    ptrdiff_t offset, rows, depth;
  } packed;
  packed held = {0, 0, 0}; /* the block of A that is in scratch */
  mg_block block;
  block.packed_a = scratch;
  block.packed_b = scratch ? scratch + p->a_bytes : NULL;
  block.schedule = p->schedule;
  if (p->shared) block.schedule = mg_schedule_here(p->context, product->tier, PIECE_WORK);

  FOR_BLOCKS(block.columns, columns, p->block.columns, next_range) {
    FOR_BLOCKS(block.depth, depth, p->block.depth, next_pass) {
      ptrdiff_t batch = first_batch, plane = matrices.start - batch * o->shape.planes;
      for (ptrdiff_t done = 0; done < matrices.count; done++) {
        const ptrdiff_t b = offset(&o->b_strides, batch, plane, block.depth.start, block.columns.start);
        const bool fresh = !done || b != block.b_offset;
        block.b_offset = b;
        if (fresh && packs_b(product)) product->pack_b(product, &block);
        FOR_BLOCKS(block.rows, rows, p->block.rows, next_range) {
          block.a_offset = offset(&o->a_strides, batch, plane, block.rows.start, block.depth.start);
          block.c_offset = offset(&o->c_strides, batch, plane, block.rows.start, block.columns.start);
          if (packs_a(product) &&
              (block.a_offset != held.offset || block.rows.count != held.rows || block.depth.count != held.depth)) {
            product->pack_a(product, &block);
            held = (packed){block.a_offset, block.rows.count, block.depth.count};
          }
          product->multiply(product, &block);
        }
        if (++plane == o->shape.planes) plane = 0, batch++;
      }
    }
  }
}

/* Apart, so that calls which pack nothing don't grow the stack. */
static MG_NOINLINE void run_on_stack(const plan *p, mg_range matrices, mg_range rows, mg_range columns) {
  char scratch[STACK_BYTES] __attribute__((aligned(MG_LINE)));
  run_blocks(p, matrices, rows, columns, scratch);
}

MG_INLINE void run_part(const plan *p, mg_range matrices, mg_range rows, mg_range columns, int worker) {
  const ptrdiff_t bytes = p->a_bytes + p->b_bytes;
  if (bytes && !p->scratch) run_on_stack(p, matrices, rows, columns);
  else run_blocks(p, matrices, rows, columns, bytes ? p->scratch + worker * bytes : NULL);
}

static void run_piece(const void *data, ptrdiff_t piece, int worker) {
  const plan *p = data;
  const mg_shape *shape = &p->product->operands.shape;
  const ptrdiff_t strip = piece / p->row_pieces, row = piece - strip * p->row_pieces;
  const ptrdiff_t matrix = strip / p->column_pieces, column = strip - matrix * p->column_pieces;
  run_part(p, next_range(matrix * p->matrix_step, p->matrix_step, p->matrices),
           next_range(row * p->row_step, p->row_step, shape->m),
           next_range(column * p->column_step, p->column_step, shape->n), worker);
}

/* Cuts the batch first, then the columns, then the rows, so that B is seldom packed twice. */
static MG_SETUP ptrdiff_t cut_into_pieces(plan *p, ptrdiff_t wanted, int tile_rows) {
  const mg_shape *shape = &p->product->operands.shape;
  p->matrix_step = mg_divide_up(p->matrices, wanted);
  const ptrdiff_t matrix_pieces = mg_divide_up(p->matrices, p->matrix_step);
  wanted = mg_divide_up(wanted, matrix_pieces);
  p->column_step = mg_round_up(mg_divide_up(shape->n, wanted), 4 * p->product->panel);
  p->column_pieces = mg_divide_up(shape->n, p->column_step);
  wanted = mg_divide_up(wanted, p->column_pieces);
  p->row_step = mg_divide_up(mg_divide_up(shape->m, wanted), tile_rows) * tile_rows;
  p->row_pieces = mg_divide_up(shape->m, p->row_step);
  return matrix_pieces * p->column_pieces * p->row_pieces;
}

mg_status mg_product_run(const mg_product *product, const mg_context *context) {
  MG_ASSERT(context && product->multiply);
  MG_ASSERT(product->tier >= 0 && product->tier < mg_tier_count);
  MG_ASSERT(product->operands.shape.m > 0 && product->operands.shape.n > 0);
  MG_ASSERT(product->operands.shape.batches > 0 && product->operands.shape.planes > 0);
  MG_ASSERT(product->panel > 0 && !(product->panel & (product->panel - 1)));
  MG_ASSERT(product->depth_limit >= MG_WHOLE_DEPTH);
  const mg_shape *shape = &product->operands.shape;
  plan p;
  p.product = product;
  p.context = context;
  p.matrices = shape->batches * shape->planes;
  const float work = (float)(p.matrices * shape->m * shape->n) * (float)shape->k;
  p.schedule = mg_schedule_here(context, product->tier, work);
  const mg_blocking blocking = p.schedule.blocking;
  p.a_bytes = p.b_bytes = 0;
  p.scratch = NULL;
  choose_blocks(&p, &blocking);

  int workers = mg_threads(context);
  ptrdiff_t wanted = 1;
  if (workers > 1) {
    const float affordable = work / PIECE_WORK;
    wanted = affordable < (float)(workers * PIECES_EACH) ? (ptrdiff_t)affordable : workers * PIECES_EACH;
    workers = (int)mg_max(mg_min(workers, wanted), 1);
  }

  if (packs_a(product) || packs_b(product)) {
    const size_t usable = context->scratch_size > MG_LINE ? context->scratch_size - MG_LINE : 0;
    const size_t share = workers > 1 ? usable / (size_t)workers : usable;
    if (share > STACK_BYTES) p.scratch = mg_align(context->scratch);
    if (!fit_blocks(&p, p.scratch ? (ptrdiff_t)share : STACK_BYTES)) return MG_ERROR_SCRATCH;
  }
  if (workers == 1 && p.matrices == 1 && !packs_b(product) && (p.scratch || !packs_a(product)) &&
      p.block.rows == shape->m && p.block.columns == shape->n && p.block.depth == shape->k) {
    /* Walking the blocks would be a tenth of a small call. */
    const mg_block whole = {.rows = {0, shape->m},
                            .columns = {0, shape->n},
                            .depth = {0, shape->k},
                            .packed_a = p.scratch,
                            .schedule = p.schedule};
    if (packs_a(product)) product->pack_a(product, &whole);
    product->multiply(product, &whole);
    return MG_OK;
  }

  p.shared = workers > 1;
  if (workers == 1) run_part(&p, (mg_range){0, p.matrices}, (mg_range){0, shape->m}, (mg_range){0, shape->n}, 0);
  else
    mg_parallel(context->pool, workers, cut_into_pieces(&p, wanted, (int)mg_min(blocking.rows, MG_PACKED_ROWS)),
                run_piece, &p);
  return MG_OK;
}

MG_SETUP size_t mg_product_scratch_size(const mg_context *context, int tier, ptrdiff_t line_bytes, int panel) {
  const ptrdiff_t block = mg_select_schedule(context, tier).blocking.block_kb * 1024;
  /* An eighth more covers the padding of each column to whole lines. */
  const ptrdiff_t each = block + block / 8 + (MG_PACKED_ROWS + panel) * line_bytes + 2 * MG_LINE;
  size_t total = MG_LINE;
  return mg_grow(&total, (size_t)mg_threads(context), (size_t)each) ? total : (size_t)MG_MAX_BYTES;
}
