/* Making IEEE half floats. The vector headers' vf_load_half reads them. */
#ifndef MG_HALF_H
#define MG_HALF_H

#include "internal.h"

typedef uint16_t mg_half;

/* False for a finite value that would round to infinity. */
MG_INLINE bool mg_fits_half(float x) {
  const float magnitude = __builtin_fabsf(x);
  return !(magnitude >= 65520.0f) || magnitude == __builtin_inff();
}

/* Rounds to the nearest half, with ties to even. */
MG_INLINE mg_half mg_to_half(float x) {
  union {
    float value;
    uint32_t bits;
  } f = {x};
  const uint32_t sign = f.bits >> 16 & 0x8000;
  f.bits &= 0x7FFFFFFF;
  if (f.bits >= 143u << 23) return (mg_half)(sign | (f.bits > 255u << 23 ? 0x7E00 : 0x7C00));
  if (f.bits >= 113u << 23) return (mg_half)(sign | (f.bits - (112u << 23) + 0xFFF + (f.bits >> 13 & 1)) >> 13);
  /* A float's last place at 0.5 is a subnormal half's, so the addition does the rounding. */
  f.value += 0.5f;
  return (mg_half)(sign | (f.bits & 0x7FF));
}

#endif
