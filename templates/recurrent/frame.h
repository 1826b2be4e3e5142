/* Running a cell's stages on one frame of a block of sequences. */
#ifndef MG_FRAME_H
#define MG_FRAME_H

#include "cell.h"

/* One stage's product, ready to run. */
typedef struct mg_ready_stage {
  mg_linear_product product; /* whose A is found by its offset from the first row */
  mg_f32_tiling tiling;      /* if the weights are floats */
} mg_ready_stage;

typedef struct mg_stepper {
  const mg_stack *stack;
  mg_ready_stage stages[2];
  mg_block block;
  mg_cell_tile tile;
  float *sums;
  ptrdiff_t frames; /* that have run */
  bool looks_ahead;
} mg_stepper;

/* The scratch that a stepper needs for so many rows, and up to so many frames. */
size_t mg_stepper_bytes(const mg_stack *stack, ptrdiff_t rows, ptrdiff_t frames);

/* Gets ready for so many frames. The scratch is aligned, and `first_row` is where the frames' rows start.
 * It is `steady` if each frame's `previous` will be the result of the one before, in every row. */
void mg_start_stepper(mg_stepper *stepper, const mg_stack *stack, const mg_cell *cell, ptrdiff_t rows, ptrdiff_t frames,
                      bool steady, const float *first_row, char *scratch, const mg_context *context);

/* Turns the input's sums in a frame's rows into its state. */
void mg_advance(mg_stepper *stepper, const float *previous, float *current);

#endif
