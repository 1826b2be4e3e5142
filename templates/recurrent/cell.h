/* The contract between the driver for sequences and the cells that it runs.
 *
 * A cell is one direction of one layer. Each frame of each sequence has a row in scratch, with a band
 * for each gate. A band has one float for each hidden unit, and is padded to whole vectors:
 *
 *                 <-- band -->
 *    before      | gate 0   . | gate 1   . | gate 2   . | gate 3   . | .. |     the input's sums
 *    after       | h        . | c        . |            |            |    |     the new state
 *                 <-------------------- row_stride --------------------->
 *
 * One product with the input weights fills the bands. The cell's stages then run in order. A stage is
 * a product with recurrent weights, and a kernel that finishes each tile of sums while it is still in
 * the first-level cache. The kernels overwrite the bands, and leave the new state in the first, with an
 * LSTM's c in the second. So the state before a frame is simply the row of the frame before.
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

/* The largest inputs of the kernels' `sigmoids`, and twice those of their `tanhs`. At the first, the
 * divisor overflows, so that a closed gate is exactly 0 and holds back even the largest float. The
 * second stops short of that, or its dividend would overflow too. */
enum { MG_SIGMOIDS_LIMIT = 88, MG_TANHS_LIMIT = 80 };

typedef struct mg_cell mg_cell;

/* The same few hidden units of some sequences. The pointers are to the first of those units. */
typedef struct mg_cell_tile {
  const mg_cell *cell;
  ptrdiff_t rows, units; /* the kernels round the units up to whole vectors */
  ptrdiff_t band, row_stride, sums_stride;
  const float *sums;     /* one vector for each of the stage's gates, then the next vector of units */
  const float *previous; /* the rows of the frame before */
  const float *terms;    /* the cell's */
  float *current;        /* this frame's rows */
} mg_cell_tile;

typedef void (*mg_cell_kernel)(const mg_cell_tile *tile);

/* All the frames of a block of sequences, for a kernel that does the whole of a small cell's work. It
 * reads all of a frame's x before it writes that frame's y. Strides are in floats, and features are dense. */
typedef struct mg_small_run {
  const mg_cell *cell;
  ptrdiff_t frames, rows, inputs, hidden;
  ptrdiff_t band, row_stride;
  ptrdiff_t x_frame, x_row, y_frame, y_row;
  const float *x;
  float *y;
  float *state, *spare; /* rows that it updates in place, and as many to use as it likes */
} mg_small_run;

typedef void (*mg_small_kernel)(const mg_small_run *run);

/* Whether a cell gets a small kernel: it has the usual activations, and its float weights stay in the
 * first-level cache. cell_kinds.h asks this of a workload's layers too. */
enum { MG_SMALL_DEPTH = 128, MG_SMALL_WEIGHTS = 7200 };
#define MG_IS_SMALL(precision, gate, candidate, gates, depth, hidden, lanes)                               \
  ((precision) == MG_F32 && (gate) == MG_SIGMOID && (candidate) == MG_TANH && (depth) <= MG_SMALL_DEPTH && \
   (int64_t)(gates) * (depth) * (((hidden) + (lanes) - 1) & -(lanes)) <= MG_SMALL_WEIGHTS)

/* Whether any tier has one. The narrowest vectors pad a cell the least. */
#define MG_HAS_SMALL_CELLS (MG_HAS_SMALL_GRUS(4) || MG_HAS_SMALL_LSTMS(4))

enum { MG_PREVIOUS_STATE = -1 };

typedef struct mg_stage {
  mg_linear *weights; /* with their outputs in the order of a tile's sums */
  int gates;
  int source;      /* the band that the weights multiply, or MG_PREVIOUS_STATE */
  ptrdiff_t units; /* of each gate, in whole vectors */
  mg_cell_kernel finish;
} mg_stage;

struct mg_cell {
  mg_linear *input; /* null if the input is projected already */
  /* If this isn't 0, the input's sums start so far into a row and their gates have no padding between
   * them, so that only the last is already in its band. */
  ptrdiff_t input_start;
  mg_stage stages[2];         /* those not used have no weights */
  float *terms;               /* bands of what no product can add: a bias, or peepholes */
  mg_small_kernel small;      /* null unless the cell is small */
  const float *small_weights; /* that kernel's own copy */
  void *small_memory;         /* what holds it */
  int refined_band;           /* where a second pass refines the input's quantized sums from, or 0 */
  mg_curve gate, candidate, output;
  bool reversed;
  bool update_takes_candidate; /* a GRU's */
  bool coupled, has_peepholes; /* an LSTM's */
};

typedef struct mg_stack {
  int tier, lanes, gates, directions;
  ptrdiff_t inputs, hidden, layers;
  ptrdiff_t width;        /* of h: `hidden`, unless an LSTM's proj_size narrows it */
  ptrdiff_t band;         /* `hidden`, rounded up to whole vectors */
  ptrdiff_t row_stride;   /* all the bands, rounded up to the two vectors that a product writes at once */
  ptrdiff_t state_floats; /* how far into a row the state reaches */
  ptrdiff_t packed_row;   /* the bytes of a state once it is quantized, or 0 if the weights are floats */
  mg_cell *cells;
} mg_stack;

/* sequence.c runs a stack. The memory is an LSTM's, and may be null. */
mg_status mg_stack_scratch_size(const mg_stack *stack, ptrdiff_t frames, ptrdiff_t batch, const mg_context *context,
                                size_t *size);
mg_status mg_stack_run(const mg_stack *stack, const mg_sequences *sequences, const mg_lstm_memory *memory,
                       const mg_context *context);
mg_status mg_stack_run_dense(const mg_stack *stack, ptrdiff_t frames, ptrdiff_t batch, const float *x, float *h,
                             float *c, float *y, const mg_context *context);

MG_INLINE bool mg_stack_can_step(const mg_stack *stack) { return !stack->cells[stack->directions - 1].reversed; }

/* The GRU's bands are z, r and c. */
typedef struct mg_gru_kernels {
  int lanes;
  mg_cell_kernel reset_after;      /* all three gates */
  mg_cell_kernel gates, candidate; /* the two stages with the reset before, which pass r * h in r's band */
  mg_small_kernel small;
} mg_gru_kernels;

/* The LSTM's bands are i, o, f and g. With a second stage, the first leaves its h in this one. */
enum { MG_WIDE_STATE_BAND = 2 };

typedef struct mg_lstm_kernels {
  int lanes;
  mg_cell_kernel usual;    /* PyTorch's cell */
  mg_cell_kernel any;      /* with other activations, peepholes or coupled gates */
  mg_cell_kernel narrowed; /* the second stage of a cell with a proj_size */
  mg_small_kernel small;
} mg_lstm_kernels;

extern const mg_gru_kernels *const mg_gru_by_tier[];
extern const mg_lstm_kernels *const mg_lstm_by_tier[];

#endif
