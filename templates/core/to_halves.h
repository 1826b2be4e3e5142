/* Making runs of half floats. A tier compiles this after its vector header. */
#include "internal.h"

MG_INLINE vi vi_larger(vi a, vi b) { return (vi)vf_select(a > b, (vf)a, (vf)b); }

/* As integers, magnitudes keep their order, and infinity and NaN come after all the rest. */
MG_INLINE vi magnitude_bits(vf x) { return (vi)x & 0x7FFFFFFF; }
enum { INFINITY_BITS = 0x7F800000, TOO_LARGE_FOR_HALF_BITS = 0x477FF000 /* 65520 */ };

/* Returns false if a finite value became infinite. */
static bool to_halves(const float *from, ptrdiff_t count, uint16_t *to) {
  enum { RAISED = 1 << 23 }; /* which takes infinity and NaN round to the negative numbers */
  vi top = {0};
  MG_UNROLL(2)
  for (; count >= LANES; count -= LANES, from += LANES, to += LANES) {
    __builtin_prefetch(from + 512);
    const vf x = vf_load(from);
    top = vi_larger(top, (vi)((vu)magnitude_bits(x) + RAISED));
    vf_store_half(to, x);
  }
  if (count) {
    uint16_t last[LANES];
    const vf x = vf_load_part(from, count);
    top = vi_larger(top, (vi)((vu)magnitude_bits(x) + RAISED));
    vf_store_half(last, x);
    __builtin_memcpy(to, last, (size_t)count * sizeof *to);
  }
  VF_FOLD_LANES(top, vi_larger);
  return top[0] < TOO_LARGE_FOR_HALF_BITS + RAISED;
}
