/* Float kernels whose B is half floats. They keep f32.h's contract, and have no dot products. */
#ifndef MG_F16_H
#define MG_F16_H

#include "f32.h"

typedef mg_f32_kernels mg_f16_kernels;
extern const mg_f16_kernels *const mg_f16_by_tier[];

/* The same with half arithmetic, for a B that is a layer's panels. A tier without it has no `tiles`.
 *
 * Each row of A is scaled to at most 8, and half sums are added to float ones after a short run of terms.
 * So with no larger weight than this, no half sum overflows. Terms are taken in pairs, and an odd one's
 * partner is zero times B's next row: so a row of finite halves must follow the last panel. */
enum { MG_HALF_LARGEST_WEIGHT = 32 };
typedef mg_f32_kernels mg_f16_compute_kernels;
extern const mg_f16_compute_kernels *const mg_f16_compute_by_tier[];

#endif
