/* Storing rows of floats at a lower precision. Each tier compiles this after its vector header. */
#include "rows.h"
#include "to_halves.h"

typedef int8_t narrow_levels __attribute__((vector_size(LANES), aligned(1), may_alias));

/* Adding 1.5 * 2^23 rounds, with ties to even, and leaves the integer in the low bits. */
MG_INLINE narrow_levels levels_of(vf x, float inverse) {
  return __builtin_convertvector((vi)(x * vf_all(inverse) + vf_all(12582912.0f)), narrow_levels);
}

/* In both of these, a row's last vector overlaps the one before. */
MG_INLINE int32_t largest_bits(const float *row, ptrdiff_t columns) {
  vi top = magnitude_bits(vf_load_first(row + mg_max(columns - LANES, 0), columns));
  MG_UNROLL(2)
  for (ptrdiff_t at = 0; at < columns - LANES; at += LANES) top = vi_larger(top, magnitude_bits(vf_load(row + at)));
  VF_FOLD_LANES(top, vi_larger);
  return top[0];
}

MG_INLINE void store_levels(int8_t *to, const float *row, ptrdiff_t columns, float inverse) {
  const ptrdiff_t last = mg_max(columns - LANES, 0);
  MG_UNROLL(1)
  for (ptrdiff_t at = 0; at < last; at += LANES) {
    __builtin_prefetch(row + LANES * columns + at); /* for the next rows' first pass */
    *(narrow_levels *)(to + at) = levels_of(vf_load(row + at), inverse);
  }
  const narrow_levels end = levels_of(vf_load_first(row + last, columns), inverse);
  if (columns >= LANES) *(narrow_levels *)(to + last) = end;
  else __builtin_memcpy(to, &end, (size_t)columns);
}

/* A vector's worth of rows share their divisions, and stay in the cache between the two passes. */
static void to_levels(const float *from, ptrdiff_t rows, ptrdiff_t columns, int8_t *to, float *scales) {
  for (ptrdiff_t first = 0; first < rows; first += LANES) {
    const ptrdiff_t count = mg_min(rows - first, LANES);
    int32_t largest[LANES] = {0};
    float inverses[LANES];
    MG_UNROLL(1)
    for (ptrdiff_t row = 0; row < count; row++) largest[row] = largest_bits(from + row * columns, columns);
    vf bits;
    __builtin_memcpy(&bits, largest, sizeof bits);
    const vf scale = vf_at_least(bits / vf_all(127), vf_all(__FLT_MIN__));
    vf_store_first(scales + first, vf_select((vi)bits < INFINITY_BITS, scale, vf_all(__builtin_nanf(""))), count);
    vf_store(inverses, vf_all(1) / scale);
    MG_UNROLL(1)
    for (ptrdiff_t row = 0; row < count; row++, from += columns, to += columns) {
      if (largest[row] < INFINITY_BITS) store_levels(to, from, columns, inverses[row]);
      else __builtin_memset(to, 0, (size_t)columns);
    }
  }
}
