/* The one driver for matrix products: blocking, scratch, batches and threads.
 *
 * It knows nothing of element types. An operation embeds an mg_product as its first member, and
 * supplies the steps that pack and multiply one block.
 */
#ifndef MG_PRODUCT_H
#define MG_PRODUCT_H

#include "cpu.h"
#include "view.h"

typedef struct mg_range {
  ptrdiff_t start, count;
} mg_range;

/* The part of one product that a step works on. */
typedef struct mg_block {
  mg_range rows, columns, depth;
  ptrdiff_t a_offset, b_offset, c_offset; /* of the block's first elements, in elements */
  void *packed_a, *packed_b;              /* aligned scratch, where the product packs */
  mg_schedule schedule;                   /* of the core that runs this block */
} mg_block;

typedef struct mg_product mg_product;
typedef void (*mg_step)(const mg_product *product, const mg_block *block);

struct mg_product {
  mg_operands operands; /* checked, and not empty */
  int tier;
  mg_step pack_a, pack_b; /* null where the operand is read in place */
  mg_step multiply;
  /* Bytes of each element of A and B as the kernels read them. Each packed row of A and column of
   * B gets mg_line_bytes of scratch, with `line_extra` for a sum or a scale. */
  int a_size, b_size, line_extra;
  int panel;       /* a power of two: blocks start at multiples of this many columns */
  int depth_limit; /* 0 for the schedule's depth, MG_WHOLE_DEPTH, or the most that a pass may sum */
};

/* The most rows of A that are packed at a time: whole tiles of most heights, and whole lines. */
enum { MG_PACKED_ROWS = 48 };

/* For kernels that cannot add to an earlier pass's output. */
enum { MG_WHOLE_DEPTH = -1 };

MG_INLINE ptrdiff_t mg_line_bytes(ptrdiff_t depth, int size, int extra) {
  return mg_round_up(depth * size, MG_LINE) + extra;
}

/* The height of the next tile. The last two share their rows, since a short tile is slow. */
MG_INLINE ptrdiff_t mg_tile_rows(ptrdiff_t left, ptrdiff_t tallest) {
  return left <= tallest ? left : left >= 2 * tallest ? tallest : (left + 1) >> 1;
}

/* Runs the product under a checked context. With too little scratch it works in smaller blocks,
 * on the stack if need be, and fails only if one tile's operands at whole depth don't fit. */
mg_status mg_product_run(const mg_product *product, const mg_context *context);

/* The scratch for full-size blocks, given the largest mg_line_bytes and panel that will be used. */
size_t mg_product_scratch_size(const mg_context *context, int tier, ptrdiff_t line_bytes, int panel);

#endif
