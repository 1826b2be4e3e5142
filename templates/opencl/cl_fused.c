/* Fused elementwise kernels. Each has a program of its own. */
#include "cl_sources.h"

enum { MOST_PIECES = 16, LIST_SIZE = 32 * OPERANDS };

struct mg_cl_fused {
  mg_cl_device *device;
  mg_cl_kernel kernel;
  int inputs;
};

/* Appends "#define <name>", and each input's number between the same two texts. */
static void define_list(char *to, const char *name, const char *first, const char *next, const char *after,
                        int inputs) {
  mg_cl_append(to, LIST_SIZE, name);
  for (int input = 0; input < inputs; input++) {
    mg_cl_append(to, LIST_SIZE, input ? next : first);
    mg_cl_append_number(to, LIST_SIZE, input);
    mg_cl_append(to, LIST_SIZE, after);
  }
}

static mg_status create(mg_cl_device *device, const char *source, int inputs, mg_cl_fused **fused) {
  if (!source || !fused) return MG_ERROR_NULL;
  if ((unsigned)inputs >= OPERANDS) return MG_ERROR_VALUE;
  char operands[32] = "#define OPERANDS ", parameters[LIST_SIZE] = "", arguments[LIST_SIZE] = "";
  mg_cl_append_number(operands, sizeof operands, inputs + 1);
  define_list(parameters, "\n#define INPUT_PARAMETERS ", ", global const float *x", ", global const float *x", "",
              inputs);
  define_list(arguments, "\n#define INPUTS ", "INPUT(", ", INPUT(", ")", inputs);
  const char *pieces[MOST_PIECES] = {operands, parameters, arguments, "\n"}, **next = pieces + 4;
  const char *const *piece = mg_cl_fused_source.pieces;
  while (piece[1]) *next++ = *piece++;
  /* Each operation rounds on its own, as NumPy's does. */
  *next++ = "#pragma OPENCL FP_CONTRACT OFF\n";
  *next++ = source;
  *next++ = "\n";
  *next = *piece;

  mg_cl_fused *made = mg_cl_object_create(device, sizeof *made);
  if (!made) return MG_ERROR_MEMORY;
  const mg_status status =
      mg_cl_build(device, &(mg_cl_source){mg_cl_fused_source.name, pieces}, (mg_cl_macros){0}, &made->kernel);
  made->device = device, made->inputs = inputs, made->kernel.source = &mg_cl_fused_source;
  if (status == MG_OK) *fused = made;
  else mg_cl_object_destroy(device, made, true);
  return status;
}

mg_status mg_cl_fused_create(const char *source, int inputs, const mg_cl_context *context, mg_cl_fused **fused) {
  MG_CL_CALL(context, create(call.device, source, inputs, fused));
}

static mg_status run(const mg_cl_context *call, const mg_cl_fused *fused, const mg_shape *shape,
                     const mg_cl_input *inputs, const mg_cl_view *out, const mg_strides *out_strides) {
  if (!fused || !shape || (fused->inputs && !inputs)) return MG_ERROR_NULL;
  if (fused->device != call->device) return MG_ERROR_VALUE;
  MG_TRY(mg_check_shape(shape));
  if (mg_is_empty(shape)) return MG_OK;
  MG_TRY(mg_cl_check_output(call->device, out, out_strides, shape, sizeof(float)));
  const mg_shape quads = {shape->m, mg_divide_up(shape->n, 4), 0, shape->batches, shape->planes};
  mg_cl_fused_parameters p = {.quads = mg_cl_extents_of(&quads), .columns = (int)shape->n};
  cl_mem memory[OPERANDS];
  for (int index = 0; index < fused->inputs; index++) {
    const mg_cl_input *input = &inputs[index];
    if (input->view.buffer) {
      MG_TRY(mg_cl_check_input(call->device, &input->view, &input->strides, shape, shape->m, shape->n, sizeof(float)));
      p.operands[index] = mg_cl_matrix_of(&input->view, &input->strides, sizeof(float));
    } else {
      p.numbers |= 1 << index;
      __builtin_memcpy(&p.operands[index].at, &input->number, sizeof(float));
    }
    memory[index] = input->view.buffer ? input->view.buffer->memory : call->device->zero;
  }
  p.operands[fused->inputs] = mg_cl_matrix_of(out, out_strides, sizeof(float));
  memory[fused->inputs] = out->buffer->memory;
  const size_t size = sizeof p - (size_t)(OPERANDS - 1 - fused->inputs) * sizeof *p.operands;
  mg_cl_launch launch = {
      &p, size, memory, fused->inputs + 1, 0, {(size_t)p.quads.count, 1, 1}, {(size_t)call->schedule.group, 1, 1}};
  return mg_cl_run(call->device, &fused->kernel, &launch);
}

mg_status mg_cl_fused_run(const mg_cl_fused *fused, const mg_shape *shape, const mg_cl_input *inputs,
                          const mg_cl_view *out, const mg_strides *out_strides, const mg_cl_context *context) {
  MG_CL_CALL(context, run(&call, fused, shape, inputs, out, out_strides));
}

mg_status mg_cl_fused_destroy(mg_cl_fused *fused) {
  return fused ? mg_cl_object_destroy(fused->device, fused, mg_cl_drop_kernel(fused->device, &fused->kernel)) : MG_OK;
}
