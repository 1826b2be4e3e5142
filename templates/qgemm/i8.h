/* The contract between products of bytes and their micro-kernels.
 *
 * Both operands are always packed, as signed bytes in the tier's own form, and K is never split.
 * A step is four values of K. B lies in panels that are two vectors wide, one step after another.
 * Zero points, bias and whatever a tier's steps add in excess all come down to one term for each
 * row and one for each column. All sums wrap modulo 2^32, which is exact if the result fits.
 */
#ifndef MG_I8_H
#define MG_I8_H

#include "product.h"

/* What packing learns of one row of A. */
typedef struct mg_i8_row {
  uint32_t term;
  union {
    uint32_t total; /* of an integer row's signed bytes */
    float scale;    /* of a row that was quantized from floats */
  };
} mg_i8_row;

/* A block of packed A. Where the tier pairs rows, each whole pair takes turns of eight bytes. */
typedef struct mg_i8_rows {
  char *data;
  mg_i8_row *info;
  ptrdiff_t stride; /* bytes */
  ptrdiff_t count;
} mg_i8_rows;

/* What stays the same from one tile of a block to the next. */
typedef struct mg_i8_tile {
  ptrdiff_t steps;        /* at least 1, and even where the tier pairs rows */
  ptrdiff_t a_stride;     /* bytes between packed rows */
  ptrdiff_t panel_stride; /* bytes between panels */
  ptrdiff_t c_stride;     /* sums between rows of C, which are dense */
  mg_pipeline pipeline;
} mg_i8_tile;

/* C = A * B + each row's term + each column's, on the kernel's own number of rows.
 *
 * `columns` is a multiple of the kernel's width, or less than it. The kernel always reads `terms`
 * and writes C at its whole width, one row after another, but reads no panel that starts past
 * `columns`. */
typedef void (*mg_i8_kernel)(const mg_i8_tile *tile, const char *a, const mg_i8_row *info, const char *b,
                             const uint32_t *terms, uint32_t *c, ptrdiff_t columns);

/* The kernels of one height, from the widest down, ending in a width of zero. */
typedef struct mg_i8_choice {
  mg_i8_kernel run;
  ptrdiff_t width; /* a power of two, at most MG_I8_STRIP */
} mg_i8_choice;

enum {
  MG_I8_STRIP = 128, /* columns of sums that wait in the first-level cache to become outputs */
  MG_I8_TALLEST = 8,
  MG_I8_RUN = (MG_I8_TALLEST - 1) * MG_I8_STRIP, /* the most sums in one run. See mg_i8_sum_run */
  MG_I8_SHALLOW = 8,                       /* bytes: integer rows no longer than this are packed several to a vector */
  MG_I8_DEEPEST = INT32_MAX / (127 * 127), /* no deeper product is sure to fit, whatever its operands */
  MG_I8_SLACK = 16,                        /* terms that may be read past the last panel */
  MG_I8_LINE_EXTRA = MG_LINE + sizeof(mg_i8_row) /* whole vectors of widened A, and a line's terms */
};

/* Sums, MG_I8_STRIP apart, and where they go. The step that stores them may change them. */
typedef struct mg_i8_strip {
  uint32_t *sums;
  const mg_i8_row *info;
  ptrdiff_t rows, columns;
  ptrdiff_t first_column; /* within the whole product */
  ptrdiff_t c_offset;     /* in elements */
} mg_i8_strip;

typedef struct mg_i8_product mg_i8_product;
typedef void (*mg_i8_store)(const mg_i8_product *product, const mg_i8_strip *strip);

typedef struct mg_i8_kernels {
  int lanes;
  int rows;                         /* the tallest kernel */
  int row_group;                    /* 2 where rows and steps go in pairs, or 1 */
  int a_size;                       /* bytes for each value of a packed row */
  const mg_i8_choice *const *tiles; /* by height - 1 */

  /* For float layers. Each scale is the value of one unit of its row or column. */
  void (*quantize_rows)(const mg_i8_rows *to, const float *x, const mg_strides *strides, ptrdiff_t depth,
                        bool remainder);
  void (*quantize_weights)(char *panels, uint32_t *terms, float *scales, ptrdiff_t steps, const float *w,
                           const mg_strides *strides, ptrdiff_t depth, ptrdiff_t columns);
  mg_i8_store store_floats;
} mg_i8_kernels;

extern const mg_i8_kernels *const mg_i8_by_tier[];

/* A product of bytes for the driver. */
struct mg_i8_product {
  mg_product base;
  const mg_i8_kernels *kernels;
  const uint32_t *terms; /* of a layer's columns. Null if the product packs B, which they then follow */
  mg_i8_store store;
  bool shallow;        /* packed rows hold MG_I8_SHALLOW values, and not whole vectors */
  bool plain;          /* C takes the sums as they are, so kernels may write it */
  const float *scales; /* one for each column, or null */
  const float *bias;   /* likewise. A float layer's are padded to whole panels */
  mg_activation activation;
  bool refines; /* see mg_i8_refine */
};

MG_INLINE ptrdiff_t mg_i8_steps(const mg_i8_kernels *kernels, ptrdiff_t depth) {
  return mg_round_up(depth, 4 * kernels->row_group) >> 2;
}

/* Turns a float layer's product into a second pass over its columns from `first` on, which is a
 * multiple of the panel. It quantizes what the first pass rounded off each row of A, and adds that
 * product to C, so those columns get about 15 bits of A. The layer has no activation, and
 * C has dense rows of whole vectors. */
MG_INLINE void mg_i8_refine(mg_i8_product *p, ptrdiff_t first) {
  mg_operands *o = &p->base.operands;
  o->shape.n -= first;
  o->b = (const char *)o->b + first * mg_i8_steps(p->kernels, o->shape.k) * 4;
  o->c = (float *)o->c + first * o->c_strides.column;
  p->terms += first;
  p->scales += first;
  p->bias = NULL;
  p->refines = true;
}

/* Where a block's A is packed. */
MG_INLINE mg_i8_rows mg_i8_packed_rows(const mg_i8_product *p, const mg_block *block) {
  const ptrdiff_t stride = mg_round_up(block->depth.count, 4 * p->kernels->lanes) * p->base.a_size;
  char *data = block->packed_a;
  return (mg_i8_rows){data, (mg_i8_row *)(data + block->rows.count * stride),
                      p->shallow ? MG_I8_SHALLOW * p->base.a_size : stride, block->rows.count};
}

/* Fills in what all such products share, given the tier. The caller adds how A is packed and how
 * sums are stored. */
void mg_i8_prepare(mg_i8_product *product);

/* Sums a block of at most one panel and MG_I8_RUN sums, with no gap between its rows. What follows
 * them is overwritten, up to MG_I8_STRIP. */
void mg_i8_sum_run(const mg_i8_product *product, const mg_block *block, uint32_t *sums);

/* The scratch for full-size blocks of any product up to this depth. */
size_t mg_i8_scratch_size(const mg_context *context, int tier, ptrdiff_t depth);

#endif
