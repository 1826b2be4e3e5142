/* Covering a block of a float product with tiles. */
#include "f32.h"

MG_INLINE const mg_f32_product *as_f32(const mg_product *product) { return (const mg_f32_product *)product; }

MG_INLINE ptrdiff_t packed_row(const mg_block *block) {
  return mg_line_bytes(block->depth.count, sizeof(float), 0) / (ptrdiff_t)sizeof(float);
}

static void pack_a(const mg_product *product, const mg_block *block) {
  const mg_operands *o = &product->operands;
  as_f32(product)->kernels->pack(block->packed_a, (const float *)o->a + block->a_offset, o->a_strides.row,
                                 o->a_strides.column, block->rows.count, block->depth.count, packed_row(block));
}

void mg_f32_pack_b(const mg_product *product, const mg_block *block) {
  const mg_operands *o = &product->operands;
  as_f32(product)->kernels->pack(block->packed_b, (const float *)o->b + block->b_offset, o->b_strides.row,
                                 o->b_strides.column, block->depth.count, block->columns.count, product->panel);
}

/* Fills in what both kinds of kernel need, and returns the block's A. Only the first pass over K
 * scales C, and only the last one applies the activation. */
MG_INLINE const float *begin_block(const mg_product *product, const mg_block *block, mg_f32_tile *tile,
                                   mg_f32_epilogue *epilogue) {
  const mg_f32_product *p = as_f32(product);
  const mg_operands *o = &product->operands;
  const bool last = block->depth.start + block->depth.count == o->shape.k;
  *epilogue = (mg_f32_epilogue){o->c_strides.row, o->c_strides.column, p->alpha, block->depth.start ? 1.0f : p->beta,
                                last ? p->activation : MG_IDENTITY};
  tile->depth = block->depth.count;
  tile->pipeline = block->schedule.blocking.pipeline;
  tile->a_stride = product->pack_a ? packed_row(block) : o->a_strides.row;
  return product->pack_a ? block->packed_a : (const float *)o->a + block->a_offset;
}

MG_INLINE const float *bias_of(const mg_f32_product *p, const mg_block *block) {
  return p->bias && !block->depth.start ? p->bias + block->columns.start : NULL;
}

/* Finds the block's B, and the strides with which the tile kernels walk it. */
MG_INLINE const char *locate_b(const mg_product *product, const mg_block *block, mg_f32_tile *tile) {
  const mg_operands *o = &product->operands;
  const ptrdiff_t size = product->b_size, panel_row = product->panel * size;
  tile->b_stride = panel_row;
  if (as_f32(product)->prepacked) {
    tile->panel_stride = o->shape.k * panel_row;
    return (const char *)o->b + block->columns.start * o->shape.k * size + block->depth.start * panel_row;
  }
  if (product->pack_b) {
    tile->panel_stride = block->depth.count * panel_row;
    return block->packed_b;
  }
  tile->b_stride = o->b_strides.row * size;
  tile->panel_stride = panel_row;
  return (const char *)o->b + block->b_offset * size;
}

MG_INLINE void choose_tiles(const mg_f32_product *p, const mg_block *block, mg_f32_tiling *t) {
  t->kernels = p->kernels;
  t->tallest = mg_min(block->schedule.blocking.rows, p->kernels->rows);
  t->panel_shift = __builtin_ctz((unsigned)p->base.panel);
}

void mg_f32_start_tiling(const mg_product *product, const mg_block *block, mg_f32_tiling *t) {
  mg_f32_epilogue epilogue;
  t->tile = (mg_f32_tile){.c_stride = product->operands.c_strides.row, .alpha = 1.0f};
  begin_block(product, block, &t->tile, &epilogue);
  locate_b(product, block, &t->tile);
  choose_tiles(as_f32(product), block, t);
}

/* The columns from `column` on, which are a part of a tile or lie in a C whose rows aren't dense.
 * Their sums go through a buffer, a strip at a time. */
static MG_NOINLINE void multiply_buffered(const mg_f32_product *p, mg_f32_tiling *t, const mg_f32_epilogue *epilogue,
                                          const float *a, const char *b, const float *bias, float *c,
                                          const mg_block *block, ptrdiff_t column) {
  float sums[MG_F32_BUFFER + MG_F32_WIDEST] __attribute__((aligned(MG_LINE)));
  const ptrdiff_t panel = p->base.panel, height = block->rows.count;
  const ptrdiff_t strip = height > 8 ? 2 * panel : MG_F32_WIDEST;
  t->tile.alpha = 1.0f;
  t->tile.beta = 0.0f;
  t->tile.relu = false;
  for (ptrdiff_t count; column < block->columns.count; column += count) {
    count = mg_min(block->columns.count - column, strip);
    if (count > panel) count &= -panel;
    const ptrdiff_t width = t->tile.c_stride = mg_round_up(count, t->kernels->narrowest);
    /* To stay inside a B that is read in place, step back and compute some columns again. */
    const ptrdiff_t again = p->prepacked || p->base.pack_b ? 0 : width - count;
    const char *panels = b + (column >> t->panel_shift) * t->tile.panel_stride - again * p->base.b_size;
    /* Whole tiles at a time, and as many as surely fit. */
    ptrdiff_t most = t->tallest;
    while (most < height && 2 * most * width <= MG_F32_BUFFER) most *= 2;
    for (ptrdiff_t row = 0, rows; row < height; row += rows) {
      rows = mg_min(height - row, most);
      mg_f32_sweep(t, a + row * t->tile.a_stride, panels, bias ? bias + column : NULL, sums, rows, width, MG_IDENTITY);
      t->kernels->finish(epilogue, sums + again, width,
                         c + row * epilogue->row_stride + column * epilogue->column_stride, rows, count);
    }
  }
}

static void multiply_tiles(const mg_product *product, const mg_block *block) {
  const mg_f32_product *p = as_f32(product);
  mg_f32_tiling t;
  mg_f32_epilogue epilogue;
  const float *a = begin_block(product, block, &t.tile, &epilogue);
  const char *b = locate_b(product, block, &t.tile);
  const float *bias = bias_of(p, block);
  float *c = (float *)product->operands.c + block->c_offset;
  choose_tiles(p, block, &t);

  const ptrdiff_t columns = block->columns.count;
  ptrdiff_t direct = columns & (p->kernels->narrowest - 1) ? columns & -product->panel : columns;
  if (epilogue.column_stride != 1) direct = 0;
  if (direct) {
    t.tile.c_stride = epilogue.row_stride;
    t.tile.alpha = epilogue.alpha;
    t.tile.beta = epilogue.beta;
    t.tile.relu = epilogue.activation == MG_RELU;
    mg_f32_sweep(&t, a, b, bias, c, block->rows.count, direct, epilogue.activation);
  }
  if (direct < columns) multiply_buffered(p, &t, &epilogue, a, b, bias, c, block, direct);
}

/* Dense vectors of A or of B, and the stride in C from one's results to the next one's. */
typedef struct {
  const float *data;
  ptrdiff_t stride, count, c_stride;
} vectors;

void mg_f32_multiply_dots(const mg_product *product, const mg_block *block) {
  float sums[MG_F32_BUFFER] __attribute__((aligned(MG_LINE)));
  const mg_f32_product *p = as_f32(product);
  const mg_operands *o = &product->operands;
  mg_f32_tile tile;
  mg_f32_epilogue epilogue;
  const float *a = begin_block(product, block, &tile, &epilogue), *bias = bias_of(p, block);
  const vectors of_a = {a, tile.a_stride, block->rows.count, epilogue.row_stride};
  const vectors of_b = {(const float *)o->b + block->b_offset, o->b_strides.column, block->columns.count,
                        epilogue.column_stride};
  /* A kernel takes its columns four at a time, so with fewer the two sides change places. */
  const bool swapped = of_b.count < mg_min(of_a.count, 4);
  const vectors left = swapped ? of_b : of_a, right = swapped ? of_a : of_b;
  tile.a_stride = left.stride;
  tile.b_stride = right.stride * (ptrdiff_t)sizeof(float);
  tile.c_stride = MG_F32_WIDEST;
  epilogue.row_stride = left.c_stride;
  epilogue.column_stride = right.c_stride;

  for (ptrdiff_t column = 0, columns; column < right.count; column += columns) {
    columns = mg_min(right.count - column, MG_F32_WIDEST);
    for (ptrdiff_t row = 0, rows; row < left.count; row += rows) {
      rows = mg_tile_rows(left.count - row, p->kernels->dot_rows);
      p->kernels->dots[rows - 1](&tile, left.data + row * left.stride,
                                 (const char *)(right.data + column * right.stride), sums, columns);
      for (ptrdiff_t i = 0; bias && i < rows; i++)
        for (ptrdiff_t j = 0; j < columns; j++) sums[i * MG_F32_WIDEST + j] += bias[swapped ? row + i : column + j];
      p->kernels->finish(&epilogue, sums, MG_F32_WIDEST,
                         (float *)o->c + block->c_offset + row * left.c_stride + column * right.c_stride, rows,
                         columns);
    }
  }
}

void mg_f32_prepare_with(mg_f32_product *p, const mg_f32_kernels *kernels) {
  p->kernels = kernels;
  p->base.pack_a = p->base.operands.a_strides.column == 1 ? NULL : pack_a;
  p->base.pack_b = NULL;
  p->base.multiply = multiply_tiles;
  p->base.a_size = p->base.b_size = sizeof(float);
  p->base.line_extra = p->base.depth_limit = 0;
  p->base.panel = 2 * p->kernels->lanes;
  p->alpha = 1.0f;
  p->beta = 0.0f;
  p->activation = MG_IDENTITY;
  p->bias = NULL;
  p->prepacked = false;
}
