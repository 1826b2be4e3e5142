/* The inner loop of every product: one work item sums a tile of ROWS x 4 * QUADS in its registers.
 *
 * The host defines these macros:
 *   FORM     how B is stored: one of the FORM_ values
 *   ROWS     1, 2, 4 or 8
 *   QUADS    groups of four columns
 *   SPLIT    1 if the work items along a group's last axis share the depth, and add their sums in
 *            local memory. That keeps a GPU busy on a product with few tiles.
 *   ALIGNED  1 if each run of four floats that is loaded starts at a multiple of 16 bytes
 *   KHR_DOT, ARM_DOT  1 for the integer dot product to use, of those that the device lists
 *
 * A quad's type is word4, since OpenCL C reserves the name `quad`.
 * A quantized product is the same loop on words of four int8, with a dot product for each multiply.
 */
#ifndef MG_TILE_CL
#define MG_TILE_CL

#include "prelude.cl"

#define EACH(index, count) _Pragma("unroll") for (int index = 0; index < (count); index++)

#if FORM == FORM_WORDS

typedef int word;
typedef int4 word4;

/* Some compilers define the macros of extensions that their device lacks, so both must agree. */
#if KHR_DOT && defined(__opencl_c_integer_dot_product_input_4x8bit_packed)
MG_INLINE int dot_words(int a, int b) { return dot_4x8packed_ss_int(as_uint(a), as_uint(b)); }
#elif ARM_DOT && defined(cl_arm_integer_dot_product_int8)
#pragma OPENCL EXTENSION cl_arm_integer_dot_product_int8 : enable
MG_INLINE int dot_words(int a, int b) { return arm_dot(as_char4(a), as_char4(b)); }
#else
MG_INLINE int dot_words(int a, int b) {
  const int4 products = convert_int4(as_char4(a)) * convert_int4(as_char4(b));
  return products.s0 + products.s1 + products.s2 + products.s3;
}
#endif

/* Sums may wrap before the zero points are taken out. */
MG_INLINE word4 add(word4 a, word4 b) { return as_int4(as_uint4(a) + as_uint4(b)); }
MG_INLINE word4 multiply_add(word4 sum, word a, word4 b) {
  return add(sum, (word4)(dot_words(a, b.s0), dot_words(a, b.s1), dot_words(a, b.s2), dot_words(a, b.s3)));
}

#else

typedef float word;
typedef float4 word4;

MG_INLINE word4 add(word4 a, word4 b) { return a + b; }
MG_INLINE word4 multiply_add(word4 sum, word a, word4 b) { return a * b + sum; }

#endif

#if ALIGNED
#define LOAD_QUAD(p) (*(global const word4 *)(p))
#else
#define LOAD_QUAD(p) vload4(0, p)
#endif

/* B_QUAD is four columns of row l. It is used where `b`, `at` and `stride` describe B. */
#if FORM == FORM_IMAGE
#define WEIGHTS read_only image2d_t
constant sampler_t exact = CLK_NORMALIZED_COORDS_FALSE | CLK_ADDRESS_NONE | CLK_FILTER_NEAREST;
#define B_QUAD(l, column) read_imagef(b, exact, (int2)((column) >> 2, l))
#elif FORM == FORM_HALVES
#define WEIGHTS global const half *
#define B_QUAD(l, column) vloada_half4(0, b + (at + (l) * stride + (column)))
#elif FORM == FORM_BYTES
#define WEIGHTS global const int *
#define B_WORDS(l, column) (*(global const int4 *)(b + (at + ((l) >> 2) * stride + (column))))
#define B_QUAD(l, column) convert_float4(as_int4(as_uint4(B_WORDS(l, column)) << (24 - 8 * ((l) & 3))) >> 24)
#elif FORM == FORM_COLUMNS
#define WEIGHTS global const float *
#define B_COLUMN(column) (b + (at + min(column, last_column) * stride))
#define B_QUAD(l, column) \
  (word4)(B_COLUMN(column)[l], B_COLUMN(column + 1)[l], B_COLUMN(column + 2)[l], B_COLUMN(column + 3)[l])
#else
#define WEIGHTS global const word *
#define B_QUAD(l, column) LOAD_QUAD(b + (at + (l) * stride + (column)))
#endif

/* Of four columns that are stored as int8. */
MG_INLINE vf scales_of(global const mg_cl_line *lines) {
  return (vf)(lines[0].scale, lines[1].scale, lines[2].scale, lines[3].scale);
}

#if SPLIT
#define SLICE ((int)get_local_id(2))
#define SLICES ((int)get_local_size(2))
#define AND_LOCAL(type, name) , local type *name
#else
#define SLICE 0
#define SLICES 1
#define AND_LOCAL(type, name)
#endif

/* Adds this work item's share of the depth to the first `quads` of each row of sums. A's rows are
 * dense and start at `rows`. B's quads start at `columns`. */
MG_INLINE void accumulate(word4 sums[ROWS][QUADS], int quads, global const word *a, const int rows[ROWS], WEIGHTS b,
                          int at, int stride, const int columns[QUADS], int last_column, int depth) {
  const int whole = depth & ~3;
  for (int l = 4 * SLICE; l < whole; l += 4 * SLICES) {
    word4 block[QUADS][4];
    EACH(q, QUADS)
      if (q < quads) {
#if FORM == FORM_COLUMNS
        const word4 c0 = LOAD_QUAD(B_COLUMN(columns[q]) + l), c1 = LOAD_QUAD(B_COLUMN(columns[q] + 1) + l);
        const word4 c2 = LOAD_QUAD(B_COLUMN(columns[q] + 2) + l), c3 = LOAD_QUAD(B_COLUMN(columns[q] + 3) + l);
        block[q][0] = (word4)(c0.s0, c1.s0, c2.s0, c3.s0);
        block[q][1] = (word4)(c0.s1, c1.s1, c2.s1, c3.s1);
        block[q][2] = (word4)(c0.s2, c1.s2, c2.s2, c3.s2);
        block[q][3] = (word4)(c0.s3, c1.s3, c2.s3, c3.s3);
#else
        EACH(i, 4) block[q][i] = B_QUAD((l & ~3) + i, columns[q]);
#endif
      }
    EACH(r, ROWS) {
      const word4 x = LOAD_QUAD(a + (rows[r] + l));
      EACH(q, QUADS)
        if (q < quads) {
          sums[r][q] = multiply_add(multiply_add(sums[r][q], x.s0, block[q][0]), x.s1, block[q][1]);
          sums[r][q] = multiply_add(multiply_add(sums[r][q], x.s2, block[q][2]), x.s3, block[q][3]);
        }
    }
  }
  for (int l = whole + SLICE; l < depth; l += SLICES) {
    EACH(q, QUADS)
      if (q < quads) {
        const word4 y = B_QUAD(l, columns[q]);
        EACH(r, ROWS) sums[r][q] = multiply_add(sums[r][q], a[rows[r] + l], y);
      }
  }
}

#if SPLIT

/* Where a slice of this work item's tile keeps one quad. A split group has one row of tiles. */
MG_INLINE int share_index(int slice, int index) {
  return (index * SLICES + slice) * (int)get_local_size(0) + (int)get_local_id(0);
}

/* Every work item of the group must call this. */
MG_INLINE void share(local word4 *shares, word4 sums[ROWS][QUADS]) {
  EACH(r, ROWS)
    EACH(q, QUADS) shares[share_index(SLICE, r * QUADS + q)] = sums[r][q];
  barrier(CLK_LOCAL_MEM_FENCE);
}

MG_INLINE word4 total(local const word4 *shares, int index) {
  word4 sum = shares[share_index(0, index)];
  for (int slice = 1; slice < SLICES; slice++) sum = add(sum, shares[share_index(slice, index)]);
  return sum;
}

#endif

#endif
