/* Packing a layer's weights for the device. */
#include "cl_product.h"
#include "half.h"
#include "stored.h"

MG_INLINE float weight_at(const mg_cl_rows *rows, ptrdiff_t row, ptrdiff_t input) {
  const ptrdiff_t at = row * rows->output_stride + input * rows->input_stride;
  if (rows->stored == MG_F32) return ((const float *)rows->data)[at];
  if (rows->stored == MG_F16) return mg_from_half(((const mg_half *)rows->data)[at]);
  return ((const int8_t *)rows->data)[at] * rows->scales[row];
}

/* Writes one output's weights as a column of words, and returns its line. */
static mg_cl_line pack_bytes(const mg_cl_rows *rows, ptrdiff_t row, int8_t *to, ptrdiff_t columns) {
  float scale = 1, largest = 0, zero = 0;
  uint32_t sum = 0;
  if (rows->stored != MG_INT8) {
    for (ptrdiff_t l = 0; l < rows->inputs; l++) {
      const float magnitude = __builtin_fabsf(weight_at(rows, row, l));
      largest = magnitude > largest ? magnitude : largest;
      zero *= magnitude; /* NaN once a weight isn't finite */
    }
    if (zero != 0) return (mg_cl_line){0, zero};
    scale = largest / 127 > __FLT_MIN__ ? largest / 127 : __FLT_MIN__;
  } else if (rows->scales && rows->inputs) {
    scale = rows->scales[row];
  }
  const float factor = 1 / scale, rounder = 0x1.8p23f;
  for (ptrdiff_t l = 0; l < rows->inputs; l++) {
    const int8_t level =
        rows->stored == MG_INT8
            ? (int8_t)(((const uint8_t *)rows->data)[row * rows->output_stride + l * rows->input_stride] ^
                       rows->is_unsigned << 7)
            : (int8_t)(weight_at(rows, row, l) * factor + rounder - rounder);
    to[(l & ~3) * columns + (l & 3)] = level;
    sum += (uint32_t)level;
  }
  return (mg_cl_line){(int)sum, scale};
}

static mg_status pack(const mg_cl_rows *rows, mg_precision precision, ptrdiff_t columns, void *values,
                      mg_cl_line *lines) {
  for (ptrdiff_t group = 0, row = 0; group < rows->groups; group++)
    for (ptrdiff_t output = 0; output < rows->outputs; output++, row++) {
      const ptrdiff_t column = group * mg_round_up(rows->outputs, 4) + output;
      if (precision == MG_INT8) lines[column] = pack_bytes(rows, row, (int8_t *)values + 4 * column, columns);
      for (ptrdiff_t l = 0; precision != MG_INT8 && l < rows->inputs; l++) {
        const float weight = weight_at(rows, row, l);
        if (precision == MG_F32) ((float *)values)[l * columns + column] = weight;
        else if (mg_fits_half(weight)) ((mg_half *)values)[l * columns + column] = mg_to_half(weight);
        else return MG_ERROR_VALUE;
      }
    }
  return MG_OK;
}

static mg_status upload(const mg_cl_context *call, mg_precision precision, const void *values, size_t bytes,
                        mg_cl_weights *weights) {
  mg_cl_device *device = call->device;
  const size_t width = (size_t)weights->columns / 4, height = (size_t)weights->inputs;
  if (call->variant != MG_CL_ADRENO || precision == MG_INT8 || !bytes || width > device->image_width ||
      height > device->image_height) {
    weights->form = precision == MG_F32 ? FORM_ROWS : precision == MG_F16 ? FORM_HALVES : FORM_WORDS;
    return mg_cl_allocate(device, values, bytes, &weights->values);
  }
  const cl_image_format format = {CL_RGBA, precision == MG_F32 ? CL_FLOAT : CL_HALF_FLOAT};
  const cl_image_desc image = {.type = CL_MEM_OBJECT_IMAGE2D, .width = width, .height = height};
  cl_int code;
  weights->form = FORM_IMAGE;
  weights->values = device->cl.clCreateImage(device->context, CL_MEM_READ_ONLY | CL_MEM_COPY_HOST_PTR, &format, &image,
                                             values, &code);
  return mg_cl_status(device, "clCreateImage", code);
}

mg_status mg_cl_upload_weights(const mg_cl_context *call, const mg_cl_rows *rows, mg_precision precision,
                               mg_cl_weights *weights) {
  if (precision == MG_F16_COMPUTE) precision = MG_F16;
  const bool bytes = precision == MG_INT8;
  const mg_shape shape = {rows->groups * rows->outputs, rows->inputs, 0, 1, 1};
  const mg_strides strides = {rows->output_stride, rows->input_stride, 0, 0};
  MG_TRY(mg_check_shape(&shape));
  if (!mg_is_empty(&shape))
    MG_TRY(mg_check_input(rows->data, &strides, &shape, shape.m, shape.n, (size_t)mg_stored_size(rows->stored)));
  if (rows->outputs > MG_CL_MOST_BYTES / 16 / rows->groups || rows->inputs > MG_CL_MOST_BYTES / 4)
    return MG_ERROR_DEVICE_LIMIT;
  const ptrdiff_t columns = rows->groups * mg_round_up(rows->outputs, 4);
  const size_t lines_size = bytes ? (size_t)columns * sizeof(mg_cl_line) : 0;
  const ptrdiff_t column_size = bytes ? mg_round_up(rows->inputs, 4) : rows->inputs * (precision == MG_F32 ? 4 : 2);
  size_t size = 0, whole = lines_size + 1;
  if (!mg_grow(&size, (size_t)columns, (size_t)column_size) || size > call->device->largest_buffer ||
      !mg_grow(&whole, size, 1))
    return MG_ERROR_DEVICE_LIMIT;
  mg_cl_line *lines = malloc(whole);
  if (!lines) return MG_ERROR_MEMORY;
  void *values = (char *)__builtin_memset(lines, 0, whole) + lines_size;

  *weights = (mg_cl_weights){.outputs = shape.m, .inputs = rows->inputs, .columns = columns};
  mg_status status = pack(rows, precision, columns, values, lines);
  if (status == MG_OK) status = upload(call, precision, values, size, weights);
  if (status == MG_OK && bytes) status = mg_cl_allocate(call->device, lines, lines_size, &weights->lines);
  free(lines);
  return status;
}

mg_cl_product mg_cl_layer_product(const mg_cl_weights *w, const mg_cl_view *c, const mg_strides *strides, size_t size) {
  return (mg_cl_product){.p = {.last_column = (int)w->columns - 4,
                               .b = {.row = (int)w->columns, .column = 1},
                               .c = mg_cl_matrix_of(c, strides, size),
                               .alpha = 1,
                               .b_lines = {.column = 1}},
                         .form = w->form,
                         .b = w->values,
                         .c = c->buffer->memory,
                         .terms = w->terms,
                         .b_lines = w->lines};
}

mg_status mg_cl_check_layer(const mg_cl_context *call, const mg_cl_device *device, const mg_cl_weights *weights,
                            const mg_shape *shape, const mg_cl_view *x, const mg_strides *x_strides, size_t x_size,
                            const mg_cl_view *y, const mg_strides *y_strides, size_t y_size) {
  if (!shape || !x_strides || !y_strides) return MG_ERROR_NULL;
  MG_TRY(mg_check_shape(shape));
  if (device != call->device || shape->n != weights->outputs || shape->k != weights->inputs) return MG_ERROR_VALUE;
  if (mg_is_empty(shape)) return MG_OK;
  MG_TRY(mg_cl_check_output(device, y, y_strides, shape, y_size));
  return shape->k ? mg_cl_check_input(device, x, x_strides, shape, shape->m, shape->k, x_size) : MG_OK;
}
