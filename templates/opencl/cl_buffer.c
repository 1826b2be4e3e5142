/* Device memory: making it, checking views of it, and copying. */
#include "cl_sources.h"

mg_status mg_cl_allocate(mg_cl_device *device, const void *data, size_t size, cl_mem *memory) {
  cl_int code;
  if (size > device->largest_buffer) return MG_ERROR_DEVICE_LIMIT;
  const cl_ulong flags = data && size ? CL_MEM_READ_ONLY | CL_MEM_COPY_HOST_PTR : CL_MEM_READ_WRITE;
  /* OpenCL has no empty buffers. */
  *memory = device->cl.clCreateBuffer(device->context, flags, size ? size : 1, size ? data : NULL, &code);
  return mg_cl_status(device, "clCreateBuffer", code);
}

mg_status mg_cl_release(mg_cl_device *device, cl_mem memory, mg_status status) {
  const cl_int code = memory ? device->cl.clReleaseMemObject(memory) : 0;
  return status != MG_OK ? status : mg_cl_status(device, "clReleaseMemObject", code);
}

mg_status mg_cl_working(mg_cl_device *device, mg_cl_use use, const mg_shape *shape, ptrdiff_t rows, ptrdiff_t columns,
                        size_t size, mg_cl_view *view, mg_strides *strides) {
  mg_cl_buffer *kept = &device->working[use];
  size_t plane = 0, batch = 0, elements = 0, bytes = 0;
  if (!mg_grow(&plane, (size_t)rows, (size_t)columns) || !mg_grow(&batch, plane, (size_t)shape->planes) ||
      !mg_grow(&elements, batch, (size_t)shape->batches) || !mg_grow(&bytes, elements, size) ||
      bytes > device->largest_buffer)
    return MG_ERROR_DEVICE_LIMIT;
  if (!kept->memory || kept->size < bytes) {
    const cl_mem old = kept->memory;
    *kept = (mg_cl_buffer){device, NULL, bytes};
    MG_TRY(mg_cl_release(device, old, MG_OK));
    MG_TRY(mg_cl_allocate(device, NULL, bytes, &kept->memory));
  }
  *view = (mg_cl_view){kept, 0};
  *strides =
      (mg_strides){columns, 1, shape->batches > 1 ? (ptrdiff_t)batch : 0, shape->planes > 1 ? (ptrdiff_t)plane : 0};
  return MG_OK;
}

mg_status mg_cl_check_reach(const mg_cl_device *device, const mg_cl_view *view, mg_cl_reach reach) {
  const size_t size = view->buffer->size;
  if (view->buffer->device != device) return MG_ERROR_VALUE;
  return reach.before <= view->offset && reach.after <= size && view->offset <= size - reach.after ? MG_OK
                                                                                                   : MG_ERROR_BOUNDS;
}

mg_status mg_cl_check_input(const mg_cl_device *device, const mg_cl_view *view, const mg_strides *strides,
                            const mg_shape *shape, ptrdiff_t rows, ptrdiff_t columns, size_t size) {
  if (!view || !strides) return MG_ERROR_NULL;
  MG_TRY(mg_check_input(view->buffer, strides, shape, rows, columns, size));
  if (view->offset % size) return MG_ERROR_VALUE;
  const ptrdiff_t extents[] = {rows, columns, shape->batches, shape->planes};
  const ptrdiff_t steps[] = {strides->row, strides->column, strides->batch, strides->plane};
  mg_cl_reach reach = {0, size};
  for (int axis = 0; axis < 4; axis++) {
    if (extents[axis] > MG_CL_MOST_BYTES) return MG_ERROR_DEVICE_LIMIT;
    if (extents[axis] > 1) mg_cl_extend(&reach, extents[axis], steps[axis] * (ptrdiff_t)size);
  }
  return mg_cl_check_reach(device, view, reach);
}

mg_status mg_cl_check_output(const mg_cl_device *device, const mg_cl_view *view, const mg_strides *strides,
                             const mg_shape *shape, size_t size) {
  MG_TRY(mg_cl_check_input(device, view, strides, shape, shape->m, shape->n, size));
  return mg_check_output(view->buffer, strides, shape, size);
}

mg_status mg_cl_queue_copy(const mg_cl_context *call, const mg_shape *shape, size_t size, const mg_cl_view *from,
                           const mg_strides *from_strides, const mg_cl_view *to, const mg_strides *to_strides,
                           cl_mem list) {
  const mg_cl_kernel *kernel;
  MG_TRY(mg_cl_kernel_for(call->device, &mg_cl_copy_source, (mg_cl_macros){0}, &kernel));
  const mg_cl_copy_parameters p = {mg_cl_extents_of(shape), (int)size, list != NULL,
                                   mg_cl_matrix_of(from, from_strides, size), mg_cl_matrix_of(to, to_strides, size)};
  const cl_mem memory[] = {from->buffer->memory, to->buffer->memory, list ? list : from->buffer->memory};
  mg_cl_launch launch = {
      MG_CL_ARGUMENTS(p, memory), 0, {(size_t)p.extents.count, 1, 1}, {(size_t)call->schedule.group, 1, 1}};
  return mg_cl_run(call->device, kernel, &launch);
}

static mg_status copy(const mg_cl_context *call, const mg_shape *shape, size_t size, const mg_cl_view *from,
                      const mg_strides *from_strides, const mg_cl_view *to, const mg_strides *to_strides) {
  if (!shape) return MG_ERROR_NULL;
  MG_TRY(mg_check_shape(shape));
  if (size != 1 && size != 2 && size != 4 && size != 8) return MG_ERROR_VALUE;
  if (mg_is_empty(shape)) return MG_OK;
  MG_TRY(mg_cl_check_output(call->device, to, to_strides, shape, size));
  MG_TRY(mg_cl_check_input(call->device, from, from_strides, shape, shape->m, shape->n, size));
  return mg_cl_queue_copy(call, shape, size, from, from_strides, to, to_strides, NULL);
}

mg_status mg_cl_copy(const mg_shape *shape, size_t element_size, const mg_cl_view *from, const mg_strides *from_strides,
                     const mg_cl_view *to, const mg_strides *to_strides, const mg_cl_context *context) {
  MG_CL_CALL(context, copy(&call, shape, element_size, from, from_strides, to, to_strides));
}

static mg_status create(mg_cl_device *device, size_t size, mg_cl_buffer **buffer) {
  cl_mem memory;
  if (!buffer) return MG_ERROR_NULL;
  MG_TRY(mg_cl_allocate(device, NULL, size, &memory));
  mg_cl_buffer *made = mg_cl_object_create(device, sizeof *made);
  if (!made) return mg_cl_release(device, memory, MG_ERROR_MEMORY);
  *made = (mg_cl_buffer){device, memory, size};
  *buffer = made;
  return MG_OK;
}

mg_status mg_cl_buffer_create(mg_cl_device *device, size_t size, mg_cl_buffer **buffer) {
  const mg_cl_context context = {.device = device};
  MG_CL_CALL(&context, create(device, size, buffer));
}

mg_status mg_cl_buffer_destroy(mg_cl_buffer *buffer) {
  return buffer ? mg_cl_object_destroy(buffer->device, buffer, mg_cl_drop(buffer->device, buffer->memory)) : MG_OK;
}

/* Reads into `to` or writes from `from`, whichever is given. */
static mg_status transfer(const mg_cl_view *view, void *to, const void *from, size_t size) {
  if (!view || !view->buffer || (size && !to && !from)) return MG_ERROR_NULL;
  const mg_cl_buffer *b = view->buffer;
  if (size > b->size || view->offset > b->size - size) return MG_ERROR_BOUNDS;
  if (!size) return MG_OK;
  mg_cl_device *d = b->device;
  const mg_cl_context context = {.device = d};
  MG_CL_CALL(&context,
             to ? MG_CL(d, clEnqueueReadBuffer, d->queue, b->memory, true, view->offset, size, to, 0, NULL, NULL)
                : MG_CL(d, clEnqueueWriteBuffer, d->queue, b->memory, true, view->offset, size, from, 0, NULL, NULL));
}

mg_status mg_cl_write(const mg_cl_view *to, const void *data, size_t size) { return transfer(to, NULL, data, size); }
mg_status mg_cl_read(const mg_cl_view *from, void *data, size_t size) { return transfer(from, data, NULL, size); }
