/* The AVX-512 intrinsics that the kernels use and Debian 12's SIMDe lacks. */
#ifndef SIMDE_GAPS_H
#define SIMDE_GAPS_H

/* No register here holds a whole vector. */
#define VU_SETTLE(...)

/* Its alias for this one takes the masked form's arguments. */
#undef _mm512_madd_epi16
#define _mm512_madd_epi16 simde_mm512_madd_epi16

typedef unsigned short __mmask16;

/* A real masked access is very slow if its vector reaches an inaccessible page. Here it crashes. */
static inline void touch_vector(const volatile void *p) {
  (void)((const volatile char *)p)[0];
  (void)((const volatile char *)p)[63];
}

static inline __m512 _mm512_maskz_loadu_ps(__mmask16 mask, const float *p) {
  __m512 x = {0};
  touch_vector(p);
  for (int lane = 0; lane < 16; lane++)
    if (mask >> lane & 1) x[lane] = p[lane];
  return x;
}

static inline void _mm512_mask_storeu_ps(float *p, __mmask16 mask, __m512 x) {
  touch_vector(p);
  for (int lane = 0; lane < 16; lane++)
    if (mask >> lane & 1) p[lane] = x[lane];
}

static inline __m512i _mm512_maskz_loadu_epi8(unsigned long long mask, const char *p) {
  union {
    __m512i all;
    char bytes[64];
  } x = {0};
  touch_vector(p);
  for (int lane = 0; lane < 64; lane++)
    if (mask >> lane & 1) x.bytes[lane] = p[lane];
  return x.all;
}

static inline void _mm512_mask_storeu_epi8(char *p, unsigned long long mask, __m512i x) {
  touch_vector(p);
  for (int lane = 0; lane < 64; lane++)
    if (mask >> lane & 1) p[lane] = ((const char *)&x)[lane];
}

static inline __m512 _mm512_cvtph_ps(__m256i halves) {
  __m512 x;
  for (int lane = 0; lane < 16; lane++) {
    const unsigned half = ((const unsigned short *)&halves)[lane], exponent = half >> 10 & 31, fraction = half & 1023;
    const float finite = exponent ? (float)(1024 + fraction) * (float)(1 << (exponent - 1)) : (float)fraction;
    const float magnitude = exponent < 31 ? finite * 0x1p-24f : fraction ? __builtin_nanf("") : __builtin_inff();
    x[lane] = half >> 15 ? -magnitude : magnitude;
  }
  return x;
}

#include "half.h"

static inline __m256i _mm512_cvtps_ph(__m512 x, int rounding) {
  __m256i halves;
  for (int lane = 0; lane < 16; lane++) ((unsigned short *)&halves)[lane] = mg_to_half(x[lane]);
  return halves;
}

#endif
