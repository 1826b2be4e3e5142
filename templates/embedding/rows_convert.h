/* Storing rows of floats at a lower precision. Each tier compiles this after its vector header. */
#include "rows.h"

MG_INLINE vi magnitude_bits(vf x) { return (vi)x & 0x7FFFFFFF; }
enum { INFINITY_BITS = 0x7F800000, TOO_LARGE_FOR_HALF_BITS = 0x477FF000 /* 65520 */ };

MG_INLINE int32_t largest_lane(vi x) {
  int32_t largest = x[0];
  for (int lane = 1; lane < LANES; lane++) largest = x[lane] > largest ? x[lane] : largest;
  return largest;
}

static bool to_halves(const float *from, ptrdiff_t count, uint16_t *to) {
  vi overflowed = {0};
  for (ptrdiff_t at = 0; at < count; at += LANES) {
    const vf x = vf_load_first(from + at, count - at);
    overflowed |= (magnitude_bits(x) >= TOO_LARGE_FOR_HALF_BITS) & (magnitude_bits(x) < INFINITY_BITS);
    uint16_t last[LANES];
    vf_store_half(count - at >= LANES ? to + at : last, x);
    if (count - at < LANES) __builtin_memcpy(to + at, last, (size_t)(count - at) * sizeof *to);
  }
  return !largest_lane(overflowed & 1);
}

typedef int8_t narrow_levels __attribute__((vector_size(LANES)));

/* Adding 1.5 * 2^23 rounds, with ties to even, and leaves the integer in the low bits. */
MG_INLINE narrow_levels levels_of(vf x, float inverse) {
  return __builtin_convertvector((vi)(x * vf_all(inverse) + vf_all(12582912.0f)), narrow_levels);
}

static float to_levels(const float *from, ptrdiff_t count, int8_t *to) {
  /* As integers, magnitudes keep their order, and infinity and NaN come after all the rest. */
  vi top = {0};
  for (ptrdiff_t at = 0; at < count; at += LANES) {
    const vi bits = magnitude_bits(vf_load_first(from + at, count - at));
    for (int lane = 0; lane < LANES; lane++) top[lane] = bits[lane] > top[lane] ? bits[lane] : top[lane];
  }
  const union {
    int32_t bits;
    float value;
  } largest = {largest_lane(top)};
  if (largest.bits >= INFINITY_BITS) {
    __builtin_memset(to, 0, (size_t)count);
    return __builtin_nanf("");
  }
  const float unit = largest.value / 127, scale = unit > __FLT_MIN__ ? unit : __FLT_MIN__, inverse = 1 / scale;
  for (; count >= LANES; count -= LANES, from += LANES, to += LANES) {
    const narrow_levels x = levels_of(vf_load(from), inverse);
    __builtin_memcpy(to, &x, LANES);
  }
  if (count) {
    const narrow_levels x = levels_of(vf_load_part(from, count), inverse);
    __builtin_memcpy(to, &x, (size_t)count);
  }
  return scale;
}
