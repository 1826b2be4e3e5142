/* Covering a block of a product of bytes with tiles. */
#include "i8.h"

/* One band of rows, with what its tiles read. */
typedef struct {
  mg_i8_tile tile;
  const char *a, *b;
  const mg_i8_row *info;
  const uint32_t *terms;
} band;

/* Sums columns from `first` on, with the widest kernels that they fill. */
MG_INLINE void sum_strip(const band *at, const mg_i8_choice *kernel, ptrdiff_t lanes, ptrdiff_t first,
                         ptrdiff_t columns, uint32_t *sums) {
  columns = mg_round_up(columns, lanes);
  for (ptrdiff_t done = 0, count; done < columns; done += count) {
    const ptrdiff_t column = first + done, left = columns - done;
    while (kernel->width > left && kernel[1].width) kernel++;
    count = left < kernel->width ? left : left & -kernel->width;
    kernel->run(&at->tile, at->a, at->info, at->b + column * at->tile.steps * 4, at->terms + column, sums + done,
                count);
  }
}

/* All that the bands of a block share. */
MG_INLINE band any_band(const mg_i8_product *p, const mg_block *block, ptrdiff_t a_stride) {
  const ptrdiff_t steps = mg_i8_steps(p->kernels, block->depth.count), panel = p->base.panel;
  band at = {
      {steps, a_stride, 4 * steps * panel, 0, block->schedule.blocking.pipeline}, NULL, block->packed_b, NULL, NULL};
  if (p->terms) {
    at.b = (const char *)p->base.operands.b + block->columns.start * steps * 4;
    at.terms = p->terms + block->columns.start;
  } else {
    at.terms = (const uint32_t *)(at.b + mg_round_up(block->columns.count, panel) * steps * 4);
  }
  return at;
}

/* The height of the next band, when `left` rows remain. */
MG_INLINE ptrdiff_t band_rows(const mg_i8_kernels *kernels, const mg_block *block, ptrdiff_t left) {
  const ptrdiff_t group = kernels->row_group;
  const ptrdiff_t tallest = mg_round_up(mg_min(block->schedule.blocking.rows, kernels->rows), group);
  ptrdiff_t rows = mg_min(mg_round_up(mg_tile_rows(left, tallest), group), left);
  return rows;
}

/* One kernel covers each band. It stores rows in order, so each overwrites the excess of the last. */
void mg_i8_sum_run(const mg_i8_product *p, const mg_block *block, uint32_t *sums) {
  const mg_i8_rows a = mg_i8_packed_rows(p, block);
  const ptrdiff_t columns = block->columns.count, width = mg_round_up(columns, p->kernels->lanes);
  const mg_i8_choice *kernel = NULL;
  band at = any_band(p, block, a.stride);
  at.tile.c_stride = columns;
  for (ptrdiff_t row = 0, rows = 0; row < a.count; row += rows) {
    if (!kernel || a.count - row < 2 * rows) {
      rows = band_rows(p->kernels, block, a.count - row);
      for (kernel = p->kernels->tiles[rows - 1]; kernel[1].width >= width;) kernel++;
    }
    kernel->run(&at.tile, a.data + row * a.stride, a.info + row, at.b, at.terms, sums + row * columns, width);
  }
}

/* A few rows of A stay in the first-level cache while the block of B streams past them. */
static void multiply(const mg_product *product, const mg_block *block) {
  uint32_t sums[MG_I8_TALLEST * MG_I8_STRIP] __attribute__((aligned(MG_LINE)));
  const mg_i8_product *p = (const mg_i8_product *)product;
  const mg_i8_kernels *kernels = p->kernels;
  const mg_strides *c = &product->operands.c_strides;
  const mg_i8_rows a = mg_i8_packed_rows(p, block);
  const ptrdiff_t columns = block->columns.count;
  band at = any_band(p, block, a.stride);
  for (ptrdiff_t row = 0, rows; row < a.count; row += rows) {
    rows = band_rows(kernels, block, a.count - row);
    const mg_i8_choice *widest = kernels->tiles[rows - 1];
    const ptrdiff_t c_offset = block->c_offset + row * c->row;
    at.a = a.data + row * a.stride;
    at.info = a.info + row;
    ptrdiff_t column = p->plain ? columns & -widest->width : 0;
    if (column) {
      at.tile.c_stride = c->row;
      widest->run(&at.tile, at.a, at.info, at.b, at.terms, (uint32_t *)product->operands.c + c_offset, column);
    }
    at.tile.c_stride = MG_I8_STRIP;
    for (; column < columns; column += MG_I8_STRIP) {
      const mg_i8_strip strip = {sums,
                                 at.info,
                                 rows,
                                 mg_min(columns - column, MG_I8_STRIP),
                                 block->columns.start + column,
                                 c_offset + column * c->column};
      sum_strip(&at, widest, kernels->lanes, column, strip.columns, sums);
      p->store(p, &strip);
    }
  }
}

void mg_i8_prepare(mg_i8_product *p) {
  p->kernels = mg_i8_by_tier[p->base.tier];
  p->base.pack_b = NULL;
  p->base.multiply = multiply;
  p->base.a_size = p->kernels->a_size;
  p->base.b_size = 1;
  p->base.line_extra = MG_I8_LINE_EXTRA;
  p->base.panel = 2 * p->kernels->lanes;
  p->base.depth_limit = MG_WHOLE_DEPTH;
  p->shallow = p->plain = p->refines = false;
}

size_t mg_i8_scratch_size(const mg_context *context, int tier, ptrdiff_t depth) {
  const mg_i8_kernels *kernels = mg_i8_by_tier[tier];
  const ptrdiff_t line = mg_line_bytes(mg_min(depth, MG_I8_DEEPEST), kernels->a_size, MG_I8_LINE_EXTRA);
  return mg_product_scratch_size(context, tier, line, 2 * kernels->lanes);
}
