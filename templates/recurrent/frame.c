#include "frame.h"

enum {
  TILE_VECTORS = 8,        /* of hidden units in a tile, and of columns in the widest kernel */
  AHEAD_UNITS = 32,        /* in a tile when looking ahead */
  AHEAD_ROWS = 3,          /* with more, the multiply-adds set the pace and not the loads */
  CACHED_BYTES = 40 * 1024 /* weights up to this size mostly stay in the first-level cache */
};

MG_INLINE ptrdiff_t tile_floats(const mg_stack *stack) {
  return mg_min(stack->gates * TILE_VECTORS * stack->lanes, stack->row_stride);
}

MG_INLINE bool has_floats(const mg_stack *stack) {
  return !MG_HAS_BYTE_CELLS || (MG_HAS_FLOAT_CELLS && !stack->packed_row);
}

/* Whether any cell could look ahead, which takes float weights and a single stage. */
#define MAY_LOOK_AHEAD (MG_HAS_FLOAT_CELLS && (MG_HAS_RESET_AFTER || MG_HAS_LSTMS))

MG_INLINE bool could_look_ahead(const mg_stack *stack, ptrdiff_t rows, ptrdiff_t frames) {
  return MAY_LOOK_AHEAD && has_floats(stack) && rows <= AHEAD_ROWS && frames > 2;
}

/* Between the copies of states that looking ahead keeps, if it has several rows. */
MG_INLINE ptrdiff_t copy_stride(const mg_stack *stack) { return mg_round_up(stack->band, AHEAD_UNITS); }

/* A tile for each row. Looking ahead takes two frames' whole rows, and then those copies. */
MG_INLINE ptrdiff_t sums_bytes(const mg_stack *stack, ptrdiff_t rows, ptrdiff_t frames) {
  const ptrdiff_t floats = !could_look_ahead(stack, rows, frames)
                               ? tile_floats(stack)
                               : 2 * (stack->row_stride + (rows > 1 ? copy_stride(stack) : 0));
  return mg_round_up(rows * floats * (ptrdiff_t)sizeof(float), MG_LINE);
}

size_t mg_stepper_bytes(const mg_stack *stack, ptrdiff_t rows, ptrdiff_t frames) {
  return (size_t)sums_bytes(stack, rows, frames) + (size_t)mg_round_up(rows * stack->packed_row, MG_LINE);
}

void mg_start_stepper(mg_stepper *s, const mg_stack *stack, const mg_cell *cell, ptrdiff_t rows, ptrdiff_t frames,
                      bool steady, const float *first_row, char *scratch, const mg_context *context) {
  MG_ASSERT(rows > 0 && frames >= 0);
  MG_ASSERT(scratch == mg_align(scratch));
  const ptrdiff_t hidden = stack->hidden, width = tile_floats(stack);
  const float work = (float)frames * (float)(rows * stack->row_stride) * (float)hidden;
  s->stack = stack;
  s->sums = (float *)scratch;
  s->frames = 0;
  s->tile = (mg_cell_tile){cell, rows, 0, stack->band, stack->row_stride, width, s->sums, NULL, NULL, NULL};
  s->block = (mg_block){.rows = {0, rows},
                        .packed_a = scratch + sums_bytes(stack, rows, frames),
                        .schedule = mg_schedule_here(context, stack->tier, work)};
  for (int index = 0; index < 2 && cell->stages[index].weights; index++) {
    const mg_linear *weights = cell->stages[index].weights;
    mg_ready_stage *ready = &s->stages[index];
    ready->product.base.operands = (mg_operands){{rows, weights->outputs, weights->inputs, 1, 1},
                                                 first_row,
                                                 NULL,
                                                 s->sums,
                                                 {stack->row_stride, 1, 0, 0},
                                                 {0, 0, 0, 0},
                                                 {width, 1, 0, 0}};
    s->block.depth.count = weights->inputs;
    mg_linear_prepare(weights, &ready->product);
    if (has_floats(stack)) mg_f32_start_tiling(&ready->product.base, &s->block, &ready->tiling);
  }
  const mg_product *first = &s->stages[0].product.base;
  s->looks_ahead = could_look_ahead(stack, rows, frames) && steady && !cell->stages[1].weights &&
                   s->stages[0].tiling.tallest >= 2 * rows && hidden * stack->row_stride * first->b_size > CACHED_BYTES;
  if (s->looks_ahead) {
    s->stages[0].tiling.tile.beta = 1.0f;
    s->tile.sums_stride = stack->row_stride;
    __builtin_memset(s->sums, 0, (size_t)(2 * rows * stack->row_stride) * sizeof(float));
  }
}

/* One of the runs of `step` that make up `total`, `offset` from either end. */
MG_INLINE mg_range run_at(ptrdiff_t offset, ptrdiff_t step, ptrdiff_t total, bool backwards) {
  const ptrdiff_t start = backwards ? mg_round_up(total, step) - step - offset : offset;
  return (mg_range){start, mg_min(step, total - start)};
}

MG_INLINE void finish(mg_stepper *s, const mg_stage *stage, mg_range units, const float *previous, float *current) {
  s->tile.units = units.count;
  s->tile.previous = previous + units.start;
  s->tile.terms = s->tile.cell->terms + units.start;
  s->tile.current = current + units.start;
  stage->finish(&s->tile);
}

/* Float weights go straight to the tile kernels, since a small layer can't afford any more setting up. */
MG_INLINE void multiply_floats(const mg_ready_stage *ready, const float *a, ptrdiff_t rows, ptrdiff_t depth_start,
                               mg_range columns, bool biased, float *sums) {
  const mg_f32_tiling *t = &ready->tiling;
  const char *b = (const char *)ready->product.base.operands.b + depth_start * t->tile.b_stride +
                  (columns.start >> t->panel_shift) * t->tile.panel_stride;
  mg_f32_sweep(t, a + depth_start, b, biased ? ready->product.f32.bias + columns.start : NULL, sums, rows,
               columns.count, MG_IDENTITY);
}

MG_INLINE void copy_units(float *to, const float *from, const mg_stack *stack, ptrdiff_t rows) {
  for (; rows--; to += copy_stride(stack), from += stack->row_stride)
    __builtin_memcpy(to, from, AHEAD_UNITS * sizeof(float));
}

/* With few sequences, each weight is loaded for few multiply-adds, and the loads set the pace. But
 * once some units' new state is known, the weights from them to the later units can serve this frame
 * and the next at once. That is one triangle of the matrix. The next frame goes backwards, needs only
 * the other triangle, and does the same for the frame after it. So half as many weights are loaded.
 *
 * The two frames' sums take turns in two blocks of rows, and a tile's rows must be evenly spaced. Two
 * single rows always are. With more, the states are copied into two such blocks too. */
static void run_looking_ahead(mg_stepper *s, const float *previous, float *current, bool backwards) {
  const mg_stage *stage = s->tile.cell->stages;
  mg_ready_stage *ready = s->stages;
  mg_f32_tile *tile = &ready->tiling.tile;
  const mg_stack *stack = s->stack;
  const ptrdiff_t hidden = stack->hidden, band = stack->band, width = stack->row_stride, rows = s->tile.rows;
  float *own_sums = s->sums + (backwards ? rows * width : 0), *both_sums = own_sums, *next_copies = NULL;
  const float *own = previous, *both = previous;
  tile->a_stride = current - previous;
  tile->c_stride = backwards ? -width : width;
  if (rows > 1) {
    float *copies = s->sums + 2 * rows * width, *second = copies + rows * copy_stride(stack);
    for (ptrdiff_t unit = 0; !s->frames && unit < band; unit += AHEAD_UNITS)
      copy_units(copies + unit, previous + unit, stack, rows);
    both = copies, own = backwards ? second : copies, next_copies = backwards ? copies : second, both_sums = s->sums;
    tile->a_stride = copy_stride(stack);
    tile->c_stride = width;
  }
  for (ptrdiff_t done = 0; done < band; done += AHEAD_UNITS) {
    const mg_range units = run_at(done, AHEAD_UNITS, band, backwards);
    const ptrdiff_t end = mg_min(units.start + units.count, hidden), first = stage->gates * units.start;
    const mg_range columns = {first, mg_min(stage->gates * AHEAD_UNITS, width - first)};
    float *sums = own_sums + first;
    /* The first frame has had nothing done for it. */
    tile->depth = (s->frames ? end : hidden) - units.start;
    multiply_floats(ready, own, rows, units.start, columns, true, sums);
    tile->depth = backwards ? hidden - end : units.start;
    if (tile->depth) multiply_floats(ready, both, 2 * rows, backwards ? end : 0, columns, false, both_sums + first);
    s->tile.sums = sums;
    finish(s, stage, units, previous, current);
    if (next_copies) copy_units(next_copies + units.start, current + units.start, stack, rows);
    for (ptrdiff_t row = 0; row < rows; row++)
      __builtin_memset(sums + row * width, 0, (size_t)columns.count * sizeof(float));
  }
}

MG_INLINE void run_stage(mg_stepper *s, const mg_stage *stage, const mg_ready_stage *ready, const float *previous,
                         float *current, bool backwards) {
  const mg_product *product = &ready->product.base;
  const ptrdiff_t units_in_all = stage->units, step = TILE_VECTORS * s->stack->lanes;
  const float *source = stage->source == MG_PREVIOUS_STATE ? previous : current + stage->source * s->stack->band;
  if (!has_floats(s->stack)) {
    s->block.depth.count = product->operands.shape.k;
    s->block.a_offset = source - (const float *)product->operands.a;
    product->pack_a(product, &s->block);
  }
  for (ptrdiff_t done = 0; done < units_in_all; done += step) {
    const mg_range units = run_at(done, step, units_in_all, backwards);
    const ptrdiff_t first = stage->gates * units.start;
    const ptrdiff_t columns = mg_min(stage->gates * step, product->operands.shape.n - first);
    for (ptrdiff_t column = 0; column < columns; column += step) {
      const mg_range part = run_at(column, step, columns, backwards);
      s->block.columns = (mg_range){first + part.start, part.count};
      s->block.c_offset = part.start;
      if (!has_floats(s->stack)) product->multiply(product, &s->block);
      else
        multiply_floats(ready, source, s->tile.rows, 0, s->block.columns, ready->product.f32.bias,
                        s->sums + part.start);
    }
    finish(s, stage, units, previous, current);
  }
}

/* Alternate frames walk the weights backwards, and so start with those that are still in the cache. */
void mg_advance(mg_stepper *s, const float *previous, float *current) {
  const mg_stage *stages = s->tile.cell->stages;
  const bool backwards = s->frames & 1;
  if (MAY_LOOK_AHEAD && s->looks_ahead) run_looking_ahead(s, previous, current, backwards);
  else
    for (int index = 0; index < 2 && stages[index].weights; index++)
      run_stage(s, &stages[index], &s->stages[index], previous, current, backwards);
  s->frames++;
}
