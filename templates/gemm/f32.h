/* The contract between float products and their micro-kernels. */
#ifndef MG_F32_H
#define MG_F32_H

#include "product.h"

/* What stays the same from one tile of a block to the next. */
typedef struct mg_f32_tile {
  ptrdiff_t depth;        /* at least 1 */
  ptrdiff_t a_stride;     /* floats between rows of A, which are dense */
  ptrdiff_t b_stride;     /* bytes between rows of B */
  ptrdiff_t panel_stride; /* bytes between panels of B, each two vectors wide */
  ptrdiff_t c_stride;     /* floats between rows of C, which are dense */
  float alpha, beta;
  int relu;
  mg_pipeline pipeline;
} mg_f32_tile;

/* C = alpha * (bias + A * B) + beta * C, then ReLU if asked, on the kernel's own number of rows.
 *
 * `columns` is a multiple of the kernel's width, and equals it for a kernel narrower than a panel.
 * Null bias is zeros, and with beta = 0 it doesn't read C. */
typedef void (*mg_f32_kernel)(const mg_f32_tile *tile, const float *a, const char *b, const float *bias, float *c,
                              ptrdiff_t columns);

/* The kernels of one height, from the widest down, ending in a width of zero. */
typedef struct mg_f32_choice {
  mg_f32_kernel run;
  ptrdiff_t width; /* a power of two, at most MG_F32_WIDEST */
} mg_f32_choice;

/* C = A * B^T as dot products, for a B whose columns are dense and `b_stride` bytes apart. The
 * depth is at least one vector. It writes C in groups of four columns, and ignores alpha and beta. */
typedef void (*mg_f32_dot_kernel)(const mg_f32_tile *tile, const float *a, const char *b, float *c, ptrdiff_t columns);

/* The last step for sums that a kernel could not write into C itself. */
typedef struct mg_f32_epilogue {
  ptrdiff_t row_stride, column_stride; /* of C */
  float alpha, beta;
  mg_activation activation;
} mg_f32_epilogue;

enum { MG_F32_WIDEST = 128, MG_F32_BUFFER = 8 * MG_F32_WIDEST };

typedef struct mg_f32_kernels {
  int lanes, narrowest;
  int rows, dot_rows;                /* the tallest kernels */
  const mg_f32_choice *const *tiles; /* by height - 1 */
  const mg_f32_dot_kernel *dots;     /* likewise */
  /* Copies a matrix into panels of `width` columns, a multiple of the lanes. Each panel is dense
   * and `rows` deep, and the last is padded with zeros. */
  void (*pack)(float *to, const float *from, ptrdiff_t row_stride, ptrdiff_t column_stride, ptrdiff_t rows,
               ptrdiff_t columns, ptrdiff_t width);
  /* C = activation(alpha * sums + beta * C). The sums are read in whole vectors, and may be C
   * itself. */
  void (*finish)(const mg_f32_epilogue *epilogue, const float *sums, ptrdiff_t sums_stride, float *c, ptrdiff_t rows,
                 ptrdiff_t columns);
  /* Only where B is half floats. It returns false if a finite value became infinite. */
  bool (*to_halves)(const float *from, ptrdiff_t count, uint16_t *to);
} mg_f32_kernels;

extern const mg_f32_kernels *const mg_f32_by_tier[];

/* A float product for the driver. */
typedef struct mg_f32_product {
  mg_product base;
  const mg_f32_kernels *kernels;
  float alpha, beta;
  mg_activation activation;
  const float *bias; /* null, or padded by MG_F32_WIDEST */
  bool prepacked;    /* B is a layer's panels, each k deep */
} mg_f32_product;

/* Completes a product whose operands and tier are set, as plain C = A * B with B read in place. */
void mg_f32_prepare_with(mg_f32_product *product, const mg_f32_kernels *kernels);

MG_INLINE void mg_f32_prepare(mg_f32_product *product) {
  mg_f32_prepare_with(product, mg_f32_by_tier[product->base.tier]);
}

/* The driver's steps. mg_f32_prepare chooses the tiles, and packs A if its rows aren't dense. */
void mg_f32_pack_b(const mg_product *product, const mg_block *block);
void mg_f32_multiply_dots(const mg_product *product, const mg_block *block);

/* A block, as the tile kernels see it. */
typedef struct mg_f32_tiling {
  const mg_f32_kernels *kernels;
  mg_f32_tile tile;
  ptrdiff_t tallest;
  int panel_shift;
} mg_f32_tiling;

/* For a caller that sweeps the same product many times: plain C = A * B, into dense rows. */
void mg_f32_start_tiling(const mg_product *product, const mg_block *block, mg_f32_tiling *tiling);

/* Covers an area with tiles that write straight into dense rows. Its columns are whole panels, then
 * perhaps one narrowest tile. A few rows of A stay in the first-level cache while B streams past. */
MG_INLINE void mg_f32_sweep(const mg_f32_tiling *t, const float *a, const char *b, const float *bias, float *c,
                            ptrdiff_t height, ptrdiff_t columns, mg_activation activation) {
  for (ptrdiff_t row = 0, rows; row < height; row += rows) {
    rows = mg_tile_rows(height - row, t->tallest);
    float *c_rows = c + row * t->tile.c_stride;
    ptrdiff_t column = 0;
    for (const mg_f32_choice *kernel = t->kernels->tiles[rows - 1]; column < columns; kernel++) {
      const ptrdiff_t count = (columns - column) & -kernel->width;
      if (!count) continue;
      kernel->run(&t->tile, a + row * t->tile.a_stride, b + (column >> t->panel_shift) * t->tile.panel_stride,
                  bias ? bias + column : NULL, c_rows + column, count);
      column += count;
    }
    if (activation > MG_RELU) {
      const mg_f32_epilogue activate = {t->tile.c_stride, 1, 1.0f, 0.0f, activation};
      t->kernels->finish(&activate, c_rows, t->tile.c_stride, c_rows, rows, columns);
    }
  }
}

/* The depth of a pass of dot products: a few rows of it fit in the first-level cache. */
enum { MG_F32_DOT_DEPTH = 4096 };

#endif
