/* Reading weights as the caller stores them. */
#ifndef MG_STORED_H
#define MG_STORED_H

#include "internal.h"

/* Dense rows of floats, of IEEE halves, or of int8_t with a scale for each row. */
typedef struct {
  const char *values;
  const float *scales;
  ptrdiff_t depth;
} mg_stored_rows;

MG_INLINE ptrdiff_t mg_stored_size(mg_precision stored) { return stored == MG_F32 ? 4 : stored == MG_F16 ? 2 : 1; }

MG_INLINE float mg_from_half(uint16_t half) {
  const uint32_t exponent = half >> 10 & 31, fraction = half & 1023u;
  union {
    uint32_t bits;
    float value;
  } x = {(exponent == 31 ? 255 : exponent + 112) << 23 | fraction << 13};
  if (!exponent) x.value = (float)fraction * 0x1p-24f;
  return half >> 15 ? -x.value : x.value;
}

static inline void mg_read_row(float *to, const mg_stored_rows *rows, ptrdiff_t row, mg_precision stored) {
  for (ptrdiff_t l = 0, at = row * rows->depth; l < rows->depth; l++, at++) {
    if (stored == MG_F32) to[l] = ((const float *)rows->values)[at];
    else if (stored == MG_F16) to[l] = mg_from_half(((const uint16_t *)rows->values)[at]);
    else to[l] = ((const int8_t *)rows->values)[at] * rows->scales[row];
  }
}

#endif
