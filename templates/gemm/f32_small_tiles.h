/* The tiles of small float products. They read A at any strides, and write straight into C. Each
 * tier compiles this after its vector header and MULTIPLY_ADD. */
#include "f32_small.h"

#define UNROLLED MG_UNROLL(8)

enum { MOST_ROWS = 8, MOST_VECTORS = 4, MOST_CHAINS = 4 };

/* A kernel's constants. */
typedef struct {
  int rows, vectors;
  int chains; /* sets of sums that take turns, to hide the multiply-add's latency */
  bool part;  /* whether its one vector is only partly there */
} tile_form;

typedef vf tile_sums[MOST_ROWS][MOST_VECTORS];

/* The last vector ends where the tile does, so it may overlap the one before. */
MG_INLINE ptrdiff_t vector_start(tile_form form, int vector, ptrdiff_t width) {
  return vector && vector == form.vectors - 1 ? width - LANES : vector * LANES;
}

MG_INLINE vf load_vector(tile_form form, const float *row, int vector, ptrdiff_t width) {
  return form.part ? vf_load_part(row, width) : vf_load(row + vector_start(form, vector, width));
}

MG_INLINE void add_step(tile_sums sums, tile_form form, const float *const *a_rows, ptrdiff_t at, const float *b,
                        ptrdiff_t width) {
  vf w[MOST_VECTORS];
  UNROLLED for (int j = 0; j < form.vectors; j++) w[j] = load_vector(form, b, j, width);
  UNROLLED for (int i = 0; i < form.rows; i++) {
    const vf x = vf_all(a_rows[i][at]);
    UNROLLED for (int j = 0; j < form.vectors; j++) sums[i][j] = MULTIPLY_ADD(sums[i][j], w[j], x);
  }
}

/* All of the tile's C is read before any is written, since its vectors may overlap. */
MG_INLINE void store_sums(const mg_f32_area *area, tile_sums sums, tile_form form, float *c,
                          ptrdiff_t width) {
  const ptrdiff_t c_row = area->c_row;
  if (__builtin_expect(area->scales, false)) {
    UNROLLED for (int i = 0; i < form.rows; i++) UNROLLED for (int j = 0; j < form.vectors; j++) sums[i][j] *= vf_all(area->alpha);
    if (area->beta != 0.0f)
      UNROLLED for (int i = 0; i < form.rows; i++) UNROLLED for (int j = 0; j < form.vectors; j++) sums[i][j] =
          vf_madd(sums[i][j], load_vector(form, c + i * c_row, j, width), vf_all(area->beta));
  }
  UNROLLED for (int i = 0; i < form.rows; i++, c = mg_settled(c + c_row)) {
    if (form.part) vf_store_part(c, sums[i][0], width);
    else
      UNROLLED for (int j = 0; j < form.vectors; j++)
    vf_store(c + vector_start(form, j, width), sums[i][j]);
  }
}

MG_INLINE void dense_tile(const mg_f32_area *area, const float *a, const float *b, float *c,
                          tile_form form, ptrdiff_t width) {
  const ptrdiff_t a_column = area->a_column, b_row = area->b_row;
  const float *a_rows[MOST_ROWS] = {a};
  tile_sums sums[MOST_CHAINS];
  UNROLLED for (int i = 1; i < form.rows; i++) a_rows[i] = mg_settled(a_rows[i - 1] + area->a_row);
  UNROLLED for (int i = 0; i < form.rows; i++) UNROLLED for (int j = 0; j < form.vectors; j++) sums[0][i][j] = vf_all(0);
  ptrdiff_t left = area->depth, at = 0;
  if (form.chains > 1 && left >= 2 * form.chains) {
    UNROLLED for (int chain = 1; chain < form.chains; chain++) UNROLLED for (int i = 0; i < form.rows; i++) UNROLLED for (int j = 0; j < form.vectors; j++) sums[chain][i][j] = vf_all(0);
    MG_UNROLL(1)
    for (; left > form.chains; left -= form.chains)
      UNROLLED for (int chain = 0; chain < form.chains; chain++, at += a_column, b = mg_settled(b + b_row)) {
        add_step(sums[chain], form, a_rows, at, b, width);
      }
    UNROLLED for (int chain = 1; chain < form.chains; chain++) {
      UNROLLED for (int i = 0; i < form.rows; i++) UNROLLED for (int j = 0; j < form.vectors; j++) sums[0][i][j] += sums[chain][i][j];
    }
  }
  MG_UNROLL(1)
  do {
    add_step(sums[0], form, a_rows, at, b, width);
    at += a_column, b = mg_settled(b + b_row);
  } while (--left);
  store_sums(area, sums[0], form, c, width);
}

/* The area's rows are whole tiles. So are its columns, unless it is one tile wide. */
MG_INLINE mg_status cover(const mg_f32_area *area, const float *a, const float *b, float *c,
                          tile_form form) {
  const ptrdiff_t step = form.vectors * LANES;
  MG_ASSERT(area->rows > 0 && area->rows % form.rows == 0 && area->depth > 0);
  MG_ASSERT(form.part ? area->columns < LANES : area->columns > step - LANES && (area->columns < step || area->columns % step == 0));
  for (ptrdiff_t rows = area->rows;;) {
    ptrdiff_t column = 0;
    do {
      /* Whatever was worked out ahead of these loops would be spilled, and slow a single tile. */
      area = mg_settled(area);
      dense_tile(area, mg_settled(a), b + column, c + column, form, mg_min(area->columns, step));
    } while (form.vectors > 1 && (column += step) < area->columns);
    if (!(rows -= form.rows)) return MG_OK;
    a += form.rows * area->a_row;
    c += form.rows * area->c_row;
  }
}

/* `rows` rows, of which the first `height` are real, by one vector of which `width` lanes are. The
 * rest repeat the last, and so do the lanes of B where there are four: that takes no branches. */
MG_INLINE void strided_tile(const mg_f32_area *area, const float *a, const float *b, float *c, const int rows,
                            ptrdiff_t height, ptrdiff_t width) {
  enum { POINTERS = LANES > 4 ? 1 : LANES };
  const ptrdiff_t a_column = area->a_column, b_row = area->b_row, b_column = area->b_column;
  const float *a_rows[MG_F32_STRIDED_ROWS], *b_lanes[POINTERS];
  vf sums[MG_F32_STRIDED_ROWS];
  UNROLLED for (int i = 0; i < rows; i++) a_rows[i] = a + mg_min(i, height - 1) * area->a_row, sums[i] = vf_all(0);
  UNROLLED for (int lane = 0; lane < POINTERS; lane++) b_lanes[lane] = b + mg_min(lane, width - 1) * b_column;
  MG_UNROLL(1)
  for (ptrdiff_t left = area->depth; left; left--) {
    vf w = POINTERS > 1 ? vf_all(*b_lanes[0]) : vf_gather(b_lanes[0], b_column, width);
    UNROLLED for (int lane = 1; lane < POINTERS; lane++) w[lane] = *b_lanes[lane];
    UNROLLED for (int lane = 0; lane < POINTERS; lane++) b_lanes[lane] = mg_settled(b_lanes[lane] + b_row);
    UNROLLED for (int i = 0; i < rows; i++) {
      sums[i] = vf_madd(sums[i], w, vf_all(*a_rows[i]));
      a_rows[i] = mg_settled(a_rows[i] + a_column);
    }
  }
  vf scaled[MG_F32_STRIDED_ROWS];
  UNROLLED for (int i = 0; i < rows; i++) scaled[i] = sums[i] * vf_all(area->alpha);
  const ptrdiff_t c_row = area->c_row, c_column = area->c_column;
  const float beta = area->beta;
  MG_UNROLL(1)
  for (ptrdiff_t i = 0; i < mg_min(height, rows); i++) {
    vf x = scaled[i];
    if (beta != 0.0f) x = vf_madd(x, vf_gather(c + i * c_row, c_column, width), vf_all(beta));
    vf_scatter(c + i * c_row, c_column, x, width);
  }
}

static mg_status strided(const mg_f32_area *area, const float *a, const float *b, float *c) {
  for (ptrdiff_t row = 0; row < area->rows; row += MG_F32_STRIDED_ROWS)
    for (ptrdiff_t column = 0; column < area->columns; column += LANES) {
      area = mg_settled(area);
      const float *a_rows = a + row * area->a_row, *b_columns = b + column * area->b_column;
      float *corner = c + row * area->c_row + column * area->c_column;
      const ptrdiff_t height = area->rows - row, width = area->columns - column;
      if (height == 1) strided_tile(area, a_rows, b_columns, corner, 1, 1, width);
      else strided_tile(area, a_rows, b_columns, corner, MG_F32_STRIDED_ROWS, height, width);
    }
  return MG_OK;
}
