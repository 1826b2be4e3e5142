/* The contract between the driver for sequences and the cells that it runs.
 *
 * Each frame of each sequence has a row of `slots` in scratch, each `slot` floats long. The input's
 * projection fills them, one for each gate. The cell's stages then run in order. A stage is a product
 * with its recurrent weights, and a kernel that finishes each tile of sums while it is still in the
 * first-level cache. The kernels overwrite the slots, and the last leaves the new state in the first.
 */
#ifndef MG_CELL_H
#define MG_CELL_H

#include "cell_kinds.h"
#include "linear.h"

/* An activation, whose input is first clamped to +-limit. All but the sigmoid and tanh are
 * slope * x + offset, clamped to [low, high]. */
typedef struct mg_curve {
  mg_activation kind;
  float limit, slope, offset, low, high;
} mg_curve;

/* The sigmoid's limits, and twice the tanh's. At a gate's, its divisor overflows, so that a closed gate is
 * exactly 0 and holds back even the largest float. A candidate must stop short, or its dividend would too. */
enum { MG_GATE_LIMIT = 88, MG_CANDIDATE_LIMIT = 80 };

typedef struct mg_cell mg_cell;

/* The same few hidden units of some sequences. The pointers are to the first of those units. */
typedef struct mg_cell_tile {
  const mg_cell *cell;
  ptrdiff_t rows, units; /* the kernels round the units up to whole vectors */
  ptrdiff_t slot, row_stride, sums_stride;
  const float *sums;     /* one vector for each of the stage's gates, then the next vector of units */
  const float *previous; /* the state before this frame, whose rows are also row_stride apart */
  const float *bias;
  float *slots;
} mg_cell_tile;

typedef void (*mg_cell_kernel)(const mg_cell_tile *tile);

/* All the frames of a block of sequences, for a kernel that does the whole of a small cell's work. It
 * reads all of a frame's x before it writes that frame's y. Strides are in floats, and features are dense. */
typedef struct mg_small_run {
  const mg_cell *cell;
  ptrdiff_t frames, rows, inputs, hidden;
  ptrdiff_t slot, row_stride; /* of the state and of the slots, which the kernel uses as it likes */
  ptrdiff_t x_frame, x_row, y_frame, y_row;
  const float *x;
  float *y, *state, *slots;
} mg_small_run;

typedef void (*mg_small_kernel)(const mg_small_run *run);

enum { MG_PREVIOUS_STATE = -1 };

typedef struct mg_stage {
  mg_linear *weights; /* with their outputs in the order of a tile's sums */
  int gates;
  int source; /* the slot that the weights multiply, or MG_PREVIOUS_STATE */
  mg_cell_kernel finish;
} mg_stage;

/* One direction of one layer. */
struct mg_cell {
  mg_linear *projection; /* null if the input is projected already */
  /* If this isn't 0, the projection starts so far into a row and its gates have no padding between
   * them, so that only the last is already in its slot. */
  ptrdiff_t projection_start;
  mg_stage stages[2];    /* those not used have no weights */
  const float *bias;     /* one slot of what the products can't add */
  mg_small_kernel whole; /* null unless the cell is small enough for one */
  const float *small;    /* that kernel's own copy of the weights */
  void *small_memory;    /* what holds it */
  int refined_slot;      /* where a second pass refines a quantized projection from, or 0 */
  mg_curve gate, candidate;
  bool reversed, update_takes_candidate;
};

typedef struct mg_stack {
  int tier, lanes, slots, directions;
  ptrdiff_t inputs, hidden, layers;
  ptrdiff_t slot;       /* `hidden` in whole vectors */
  ptrdiff_t row_stride; /* the slots in whole panels */
  ptrdiff_t packed_row; /* the bytes of a state once it is quantized, or 0 if the weights are floats */
  mg_cell *cells;
} mg_stack;

mg_status mg_stack_scratch_size(const mg_stack *stack, ptrdiff_t frames, ptrdiff_t batch,
                                const mg_context *context, size_t *size);
mg_status mg_stack_run(const mg_stack *stack, const mg_sequences *sequences, const mg_context *context);

/* The GRU's slots are z, r and c. */
typedef struct mg_gru_kernels {
  int lanes;
  mg_cell_kernel reset_after;      /* all three gates */
  mg_cell_kernel gates, candidate; /* the two stages with the reset before, which pass r * h in r */
  mg_small_kernel small;
} mg_gru_kernels;

extern const mg_gru_kernels *const mg_gru_by_tier[];

#endif
