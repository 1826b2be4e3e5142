/* The driver for recurrent layers: checks, scratch, threads, lengths and the order of frames.
 *
 * Sequences run in blocks of a few rows. For each chunk of frames, one product projects all the
 * inputs into scratch. The frames then run in turn there, and their states are copied out together.
 */
#include "float_mode.h"
#include "form.h"
#include "frame.h"
#include "parallel.h"

enum {
  STACK_BYTES = 32 * 1024,
  BLOCK_ROWS = 64,     /* sequences that run together */
  CHUNK_ROWS = 96,     /* rows projected together, over all the frames of a chunk */
  PIECE_WORK = 1 << 19 /* the fewest multiply-adds that repay handing them to another thread */
};

typedef struct {
  const mg_stack *stack;
  const mg_sequences *sequences;
  const mg_lstm_memory *memory; /* may be null */
  const mg_context *context;
  ptrdiff_t rows, frames; /* of a block and of a chunk */
  int workers, sides;     /* there are two sides if each direction is a piece of its own */
  /* Each worker's scratch has the frames' rows, and then these, at offsets in bytes. */
  size_t stepper, spare, bytes;
  char *scratch; /* null to use each thread's stack */
} plan;

/* ---- Moving floats ---- */

typedef struct {
  float *data;
  const mg_sequence_strides *strides;
} view;

static const float zero = 0;
static const mg_sequence_strides nowhere;
static const view zeros = {(float *)&zero, &nowhere};

MG_INLINE view at(view v, ptrdiff_t outer, ptrdiff_t row, ptrdiff_t feature) {
  if (v.data) v.data += outer * v.strides->outer + row * v.strides->batch + feature * v.strides->feature;
  return v;
}

/* It works upwards, so a dense row may move down over itself. */
static MG_NOINLINE void copy(view to, view from, ptrdiff_t frames, ptrdiff_t rows, ptrdiff_t features) {
  const mg_sequence_strides t = *to.strides, f = *from.strides;
  const ptrdiff_t whole = t.feature == 1 && f.feature == 1 ? features & -8 : 0;
  for (ptrdiff_t frame = 0; frame < frames; frame++)
    for (ptrdiff_t row = 0; row < rows; row++) {
      float *target = to.data + frame * t.outer + row * t.batch;
      const float *source = from.data + frame * f.outer + row * f.batch;
      ptrdiff_t done = 0;
  MG_UNROLL(1)
      for (; done < whole; done += 8) {
        __builtin_memmove(target + done, source + done, 4 * sizeof(float));
        __builtin_memmove(target + done + 4, source + done + 4, 4 * sizeof(float));
      }
      MG_UNROLL(1)
      for (; done < features; done++) target[done * t.feature] = source[done * f.feature];
    }
}

/* ---- One cell ---- */

/* Moves the first few gates of sums that have no padding into their bands. */
static void spread(const mg_stack *stack, view bands, view from, int gates, ptrdiff_t frames, ptrdiff_t rows) {
  const ptrdiff_t hidden = stack->hidden;
  for (int gate = 0; gate < gates; gate++)
    copy(at(bands, 0, 0, gate * stack->band), at(from, 0, 0, gate * hidden), frames, rows, hidden);
}

static void project(const plan *p, const mg_cell *cell, view x, view bands, ptrdiff_t frames, ptrdiff_t rows) {
  const mg_stack *stack = p->stack;
  if (!cell->input) {
    spread(stack, bands, x, stack->gates, frames, rows);
    return;
  }
  if (!cell->input->inputs) {
    copy(bands, zeros, frames, rows, stack->row_stride);
    return;
  }
  const view sums = at(bands, 0, 0, cell->input_start);
  mg_linear_product product;
  mg_operands *o = &product.base.operands;
  *o = (mg_operands){{rows, cell->input->outputs, cell->input->inputs, frames, 1}, x.data, NULL, sums.data,
                     {x.strides->batch, x.strides->feature, x.strides->outer, 0}, {0, 0, 0, 0},
                     {bands.strides->batch, 1, bands.strides->outer, 0}};
  /* Where frames and rows can't be merged into one axis, the longer makes the better tiles. */
  if (frames > rows && (size_t)x.strides->outer != (size_t)rows * (size_t)x.strides->batch) {
    o->shape.m = frames, o->shape.batches = rows;
    o->a_strides.row = x.strides->outer, o->a_strides.batch = x.strides->batch;
    o->c_strides.row = bands.strides->outer, o->c_strides.batch = bands.strides->batch;
  }
  if (frames > 1) mg_simplify(o);
  mg_linear_prepare(cell->input, &product);

  /* It packs on the stack, where a row always fits, so it can't fail. */
  mg_context context = *p->context;
  context.scratch_size = 0;
  if (p->workers > 1) context.pool = NULL;
  mg_product_run(&product.base, &context);
  if (cell->input_start) spread(stack, bands, sums, stack->gates - 1, frames, rows);
  if (MG_HAS_BYTE_CELLS && cell->refined_band) {
    mg_i8_refine(&product.i8, cell->refined_band * stack->band);
    mg_product_run(&product.base, &context);
  }
}

/* One cell at work on one block of sequences, at which the views point. */
typedef struct {
  const mg_cell *cell;
  ptrdiff_t frames, rows; /* the frames are those of the longest sequence */
  const int32_t *lengths; /* null if all are that long */
  view x, y;
  view state; /* in scratch, with each frame's rows after it */
} job;

/* Returns the final state. A chunk's inputs are all read before its outputs are written. */
static MG_NOINLINE view run_chunks(const plan *p, const job *j, char *scratch) {
  const ptrdiff_t rows = j->rows, state_floats = p->stack->state_floats;
  const view bands = at(j->state, 1, 0, 0);
  view state = j->state;
  mg_stepper stepper;
  mg_start_stepper(&stepper, p->stack, j->cell, rows, j->frames, !j->lengths, state.data, scratch + p->stepper, p->context);
  for (ptrdiff_t done = 0, frames; done < j->frames; done += frames) {
    frames = mg_min(p->frames, j->frames - done);
    const ptrdiff_t first = j->cell->reversed ? j->frames - done - frames : done;
    if (done) copy(j->state, state, 1, rows, state_floats);
    state = j->state;
    project(p, j->cell, at(j->x, first, 0, 0), bands, frames, rows);
    for (ptrdiff_t turn = 0; turn < frames; turn++) {
      const ptrdiff_t frame = j->cell->reversed ? frames - 1 - turn : turn;
      const view next = at(bands, frame, 0, 0);
      mg_advance(&stepper, state.data, next.data);
      for (ptrdiff_t row = 0; j->lengths && row < rows; row++)
        if (first + frame >= j->lengths[row]) copy(at(next, 0, row, 0), at(state, 0, row, 0), 1, 1, state_floats);
      state = next;
    }
    if (j->y.data) copy(at(j->y, first, 0, 0), bands, frames, rows, p->stack->width);
  }
  return state;
}

/* The small kernel saves a fixed cost for each frame, but loads a weight for every multiply-add.
 * On an in-order core, the tile kernels' schedules soon make up for that cost. */
MG_INLINE bool suits_small(const plan *p, const job *j) {
  enum { FEW_STEPS = 128, MOST_STEPS = 512 };
  const mg_stack *stack = p->stack;
  if (!MG_HAS_SMALL_CELLS || !j->cell->small || j->lengths || j->x.strides->feature != 1 ||
      (j->y.data && j->y.strides->feature != 1))
    return false;
  const ptrdiff_t lane_steps = j->rows * stack->band * (j->cell->input->inputs + stack->hidden);
  if (lane_steps <= FEW_STEPS * stack->lanes || (j->rows == 1 && j->frames == 1)) return true;
  const float work = (float)j->frames * (float)(stack->gates * lane_steps);
  return lane_steps <= MOST_STEPS * stack->lanes &&
         mg_schedule_here(p->context, stack->tier, work).blocking.pipeline <= MG_PIPELINE_GENERIC;
}

MG_INLINE void run_small(const mg_stack *stack, const job *j) {
  const ptrdiff_t first = j->cell->reversed ? j->frames - 1 : 0, sign = j->cell->reversed ? -1 : 1;
  /* With no output to write, the state is written twice. */
  const mg_sequence_strides in_place = {0, stack->row_stride, 1};
  const view y = j->y.data ? j->y : (view){j->state.data, &in_place};
  const mg_small_run run = {j->cell, j->frames, j->rows, j->cell->input->inputs, stack->hidden,
                            stack->band, stack->row_stride,
                            sign * j->x.strides->outer, j->x.strides->batch, sign * y.strides->outer, y.strides->batch,
                            at(j->x, first, 0, 0).data, at(y, first, 0, 0).data,
                            j->state.data, at(j->state, 1, 0, 0).data};
  j->cell->small(&run);
}

/* x and y point at the block's sequences, and y may be x. */
static void run_cell(const plan *p, ptrdiff_t index, mg_range block, view x, view y, char *scratch) {
  const mg_stack *stack = p->stack;
  const mg_sequences *q = p->sequences;
  const ptrdiff_t rows = block.count, width = stack->width;
  const int32_t *lengths = q->lengths ? q->lengths + block.start : NULL;
  const mg_sequence_strides in_scratch = {rows * stack->row_stride, stack->row_stride, 1};
  view state = {(float *)scratch, &in_scratch};
  job j = {&stack->cells[index], lengths ? lengths[0] : q->frames, rows, NULL, x, y, state};
  for (ptrdiff_t row = 1; lengths && row < rows; row++) {
    if (lengths[row] != j.frames) j.lengths = lengths;
    j.frames = mg_max(j.frames, lengths[row]);
  }

  const mg_lstm_memory *m = MG_HAS_LSTMS ? p->memory : NULL;
  if (!q->h0 || (stack->gates == MG_LSTM_GATES && !(m && m->c0)))
    __builtin_memset(scratch, 0, (size_t)in_scratch.outer * sizeof(float));
  if (q->h0) copy(state, at((view){(float *)q->h0, &q->h0_strides}, index, block.start, 0), 1, rows, width);
  if (m && m->c0)
    copy(at(state, 0, 0, stack->band), at((view){(float *)m->c0, &m->c0_strides}, index, block.start, 0), 1, rows, stack->hidden);
  if (j.frames && suits_small(p, &j)) run_small(stack, &j);
  else state = run_chunks(p, &j, scratch);
  if (q->h) copy(at((view){q->h, &q->h_strides}, index, block.start, 0), state, 1, rows, width);
  if (m && m->c)
    copy(at((view){m->c, &m->c_strides}, index, block.start, 0), at(state, 0, 0, stack->band), 1, rows, stack->hidden);
  for (ptrdiff_t row = 0; lengths && y.data && row < rows; row++)
    if (lengths[row] < q->frames) copy(at(y, lengths[row], row, 0), zeros, q->frames - lengths[row], 1, width);
}

/* ---- One call ---- */

/* Each layer after the first works in place on y. Both directions read all of it, so there the
 * forward outputs wait in scratch until the backward cell is done. */
static void run_layers(const plan *p, ptrdiff_t piece, char *scratch) {
  const mg_stack *stack = p->stack;
  const mg_sequences *q = p->sequences;
  const ptrdiff_t start = (p->sides == 2 ? piece >> 1 : piece) * p->rows, width = stack->width;
  const mg_range block = {start, mg_min(p->rows, q->batch - start)};
  const view x = at((view){(float *)q->x, &q->x_strides}, 0, start, 0);
  const view y = at((view){q->y, &q->y_strides}, 0, start, 0);
  const mg_sequence_strides dense = mg_dense_sequences(block.count, width);
  const view spare = {(float *)(scratch + p->spare), &dense};
  for (ptrdiff_t layer = 0; layer < stack->layers; layer++) {
    const bool waits = layer && stack->directions == 2;
    for (int side = 0; side < stack->directions; side++)
      if (p->sides == 1 || side == (piece & 1))
        run_cell(p, layer * stack->directions + side, block, layer ? y : x,
                 waits && !side ? spare : at(y, 0, 0, side * width), scratch);
    if (waits) copy(y, spare, q->frames, block.count, width);
  }
}

/* Apart, so that calls with scratch don't grow the stack. */
static MG_NOINLINE void run_on_stack(const plan *p, ptrdiff_t piece) {
  char scratch[STACK_BYTES] __attribute__((aligned(MG_LINE)));
  run_layers(p, piece, scratch);
}

static void run_piece(const void *data, ptrdiff_t piece, int worker) {
  const plan *p = data;
  if (p->scratch) run_layers(p, piece, p->scratch + (size_t)worker * p->bytes);
  else run_on_stack(p, piece);
}

MG_INLINE bool add_part(size_t *bytes, ptrdiff_t count, ptrdiff_t size) {
  const bool fits = mg_grow(bytes, (size_t)count, (size_t)size);
  *bytes = (*bytes + MG_LINE - 1) & -(size_t)MG_LINE;
  return fits;
}

/* Lays out one worker's scratch, and returns false if it is too large to address. */
static MG_NOINLINE bool lay_out(plan *p, ptrdiff_t frames) {
  const mg_stack *stack = p->stack;
  const ptrdiff_t size = sizeof(float);
  size_t bytes = 0, half = 0;
  bool fits = add_part(&bytes, (p->frames + 1) * p->rows, stack->row_stride * size);
  p->stepper = bytes;
  fits &= add_part(&bytes, 1, (ptrdiff_t)mg_stepper_bytes(stack, p->rows, frames));
  p->spare = bytes;
  if (stack->layers > 1 && stack->directions == 2)
    fits &= mg_grow(&half, (size_t)p->rows, (size_t)(stack->width * size)) && add_part(&bytes, frames, (ptrdiff_t)half);
  p->bytes = bytes;
  return fits;
}

/* Chooses full-size blocks and chunks, for a batch that isn't empty. */
static void choose_blocks(plan *p, ptrdiff_t frames, ptrdiff_t batch) {
  const mg_stack *stack = p->stack;
  ptrdiff_t blocks = (batch - 1) / BLOCK_ROWS + 1;
  p->workers = mg_threads(p->context);
  p->sides = 1;
  if (p->workers > 1) {
    const float affordable = (float)frames * (float)batch * (float)(stack->layers * stack->directions) *
                             (float)stack->row_stride * (float)(stack->hidden + stack->inputs) / PIECE_WORK;
    if (affordable < (float)p->workers) p->workers = (int)mg_max((int)affordable, 1);
    if (p->workers > 1 && stack->layers == 1) p->sides = stack->directions;
    /* Blocks that are still tall enough are halved again, so that fast cores can take more of them. */
    const ptrdiff_t each = mg_divide_up(p->workers, p->sides);
    if (p->workers > 1) blocks = mg_max(blocks, batch >= 12 * each ? 2 * each : mg_min(batch, each));
    if (blocks < p->workers) p->workers = (int)mg_min(p->workers, blocks * p->sides);
  }
  p->rows = blocks > 1 ? mg_divide_up(batch, blocks) : batch;
  p->frames = frames > 1 ? mg_min(frames, CHUNK_ROWS / p->rows) : 1;
}

mg_status mg_stack_scratch_size(const mg_stack *stack, ptrdiff_t frames, ptrdiff_t batch,
                                const mg_context *context, size_t *size) {
  if (!stack || !size) return MG_ERROR_NULL;
  if ((frames | batch) < 0) return MG_ERROR_SIZE;
  MG_TRY(mg_check_context(&context));
  plan p = {.stack = stack, .context = context};
  size_t total = MG_LINE;
  if (batch && stack->hidden) {
    choose_blocks(&p, frames, batch);
    if (!lay_out(&p, frames) || !mg_grow(&total, (size_t)p.workers, p.bytes)) return MG_ERROR_SIZE;
  }
  *size = total;
  return MG_OK;
}

/* Shrinks the chunks, and then the blocks, until they fit in the context's scratch or on the stack. */
static bool fit_blocks(plan *p) {
  const mg_context *context = p->context;
  size_t room = context->scratch_size > MG_LINE ? context->scratch_size - MG_LINE : 0;
  if (p->workers > 1) room /= (size_t)p->workers;
  for (;;) {
    if (lay_out(p, p->sequences->frames) && (p->bytes <= room || p->bytes <= STACK_BYTES)) break;
    if (p->frames > 1) p->frames /= 2;
    else if (p->rows > 1) p->rows /= 2;
    else return false;
  }
  p->scratch = p->bytes <= room ? mg_align(context->scratch) : NULL;
  return true;
}

static mg_status check_view(const float *data, const mg_sequence_strides *strides, ptrdiff_t outer,
                            ptrdiff_t batch, ptrdiff_t features, bool written) {
  if (!outer || !features) return MG_OK;
  const mg_shape shape = {batch, features, 0, outer, 1};
  const mg_strides steps = {strides->batch, strides->feature, strides->outer, 0};
  return written ? mg_check_output(data, &steps, &shape, sizeof(float))
                 : mg_check_input(data, &steps, &shape, batch, features, sizeof(float));
}

mg_status mg_stack_run(const mg_stack *stack, const mg_sequences *q, const mg_lstm_memory *m, const mg_context *context) {
  if (!stack || !q) return MG_ERROR_NULL;
  const ptrdiff_t cells = stack->layers * stack->directions, hidden = stack->hidden, width = stack->width;
  MG_TRY(mg_check_lengths(q->frames, q->batch, q->lengths));
  MG_TRY(mg_check_context(&context));
  if (!q->batch || !hidden) return MG_OK;
  MG_TRY(check_view(q->x, &q->x_strides, q->frames, q->batch, stack->inputs, false));
  if (q->y || stack->layers > 1)
    MG_TRY(check_view(q->y, &q->y_strides, q->frames, q->batch, stack->directions * width, true));
  if (q->h0) MG_TRY(check_view(q->h0, &q->h0_strides, cells, q->batch, width, false));
  if (q->h) MG_TRY(check_view(q->h, &q->h_strides, cells, q->batch, width, true));
  if (MG_HAS_LSTMS && m && m->c0) MG_TRY(check_view(m->c0, &m->c0_strides, cells, q->batch, hidden, false));
  if (MG_HAS_LSTMS && m && m->c) MG_TRY(check_view(m->c, &m->c_strides, cells, q->batch, hidden, true));

  plan p = {.stack = stack, .sequences = q, .memory = m, .context = context};
  choose_blocks(&p, q->frames, q->batch);
  if (!fit_blocks(&p)) return MG_ERROR_SCRATCH;
  const ptrdiff_t blocks = p.rows < q->batch ? mg_divide_up(q->batch, p.rows) : 1;

  /* A state that decays through silence reaches denormals, which can be twenty times slower. */
  const mg_float_mode mode = mg_get_float_mode();
  mg_set_float_mode(mode | MG_FLUSH_DENORMALS);
  mg_parallel(context->pool, p.workers, blocks * p.sides, run_piece, &p);
  mg_set_float_mode(mode);
  return MG_OK;
}

mg_status mg_stack_run_dense(const mg_stack *stack, ptrdiff_t frames, ptrdiff_t batch, const float *x, float *h,
                             float *c, float *y, const mg_context *context) {
  if (!stack) return MG_ERROR_NULL;
  const mg_sequence_strides of_h = mg_dense_sequences(batch, stack->width), of_c = mg_dense_sequences(batch, stack->hidden);
  const mg_sequences sequences = {frames, batch, NULL, x, mg_dense_sequences(batch, stack->inputs), h, of_h,
                                  y, mg_dense_sequences(batch, stack->directions * stack->width), h, of_h};
  return mg_stack_run(stack, &sequences, c ? &(mg_lstm_memory){c, of_c, c, of_c} : NULL, context);
}
