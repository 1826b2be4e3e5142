/* An elementwise expression, with a work item for each quad of the output.
 *
 * The host puts `evaluate` before the kernel, and defines OPERANDS as the inputs plus one,
 * INPUT_PARAMETERS as `, global const float *x0, ...` and INPUTS as `INPUT(0), ...`. */
#include "prelude.cl"

#include "activations.h"

/* A number's bits stand where a view's first element would. */
#define INPUT(i)                                           \
  (p.numbers >> i & 1 ? vf_all(as_float(p.operands[i].at)) \
                      : vf_gather(x##i + offset_of(p.operands[i], place), p.operands[i].column, count))

kernel void fused(mg_cl_fused_parameters p INPUT_PARAMETERS, global float *out) {
  if ((int)get_global_id(0) >= p.quads.count) return;
  const int4 place = place_of(get_global_id(0), p.quads) * (int4)(4, 1, 1, 1);
  const int count = p.columns - place.x;
  const mg_cl_matrix to = p.operands[OPERANDS - 1];
  vf_scatter(out + offset_of(to, place), to.column, evaluate(INPUTS), count);
}
