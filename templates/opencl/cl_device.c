/* Opening and closing a device, and what every call on one begins and ends with. */
#include "cl_device.h"

mg_status mg_cl_status(mg_cl_device *device, const char *function, cl_int code) {
  if (!code) return MG_OK;
  device->failure[0] = 0;
  mg_cl_append(device->failure, MG_CL_TEXT, function);
  mg_cl_append(device->failure, MG_CL_TEXT, " returned ");
  mg_cl_append_number(device->failure, MG_CL_TEXT, code);
  return code == CL_MEM_OBJECT_ALLOCATION_FAILURE || code == CL_OUT_OF_HOST_MEMORY ? MG_ERROR_MEMORY : MG_ERROR_DEVICE;
}

static mg_status read_limits(mg_cl_device *d) {
  cl_ulong largest_buffer, local_bytes;
  cl_uint images;
  size_t extents[16];
  const struct {
    cl_uint what;
    size_t size;
    void *to;
  } questions[] = {
      {CL_DEVICE_NAME, MG_CL_TEXT - 1, d->name},
      {CL_DEVICE_VERSION, MG_CL_TEXT - 1, d->version},
      {CL_DRIVER_VERSION, MG_CL_TEXT - 1, d->driver},
      {CL_DEVICE_MAX_COMPUTE_UNITS, sizeof d->units, &d->units},
      {CL_DEVICE_MAX_WORK_ITEM_SIZES, sizeof extents, extents},
      {CL_DEVICE_MAX_MEM_ALLOC_SIZE, sizeof largest_buffer, &largest_buffer},
      {CL_DEVICE_LOCAL_MEM_SIZE, sizeof local_bytes, &local_bytes},
      {CL_DEVICE_IMAGE_SUPPORT, sizeof images, &images},
      {CL_DEVICE_IMAGE2D_MAX_WIDTH, sizeof d->image_width, &d->image_width},
      {CL_DEVICE_IMAGE2D_MAX_HEIGHT, sizeof d->image_height, &d->image_height},
  };
  for (size_t i = 0; i < sizeof questions / sizeof *questions; i++)
    MG_TRY(MG_CL(d, clGetDeviceInfo, d->id, questions[i].what, questions[i].size, questions[i].to, NULL));
  for (int axis = 0; axis < 3; axis++) d->group_extents[axis] = extents[axis];
  d->largest_buffer = largest_buffer < MG_CL_MOST_BYTES ? (size_t)largest_buffer : MG_CL_MOST_BYTES;
  d->local_bytes = local_bytes < MG_CL_MOST_BYTES ? (size_t)local_bytes : MG_CL_MOST_BYTES;
  if (!images) d->image_width = d->image_height = 0;
  return MG_OK;
}

static mg_status read_extensions(mg_cl_device *d) {
  size_t size;
  MG_TRY(MG_CL(d, clGetDeviceInfo, d->id, CL_DEVICE_EXTENSIONS, 0, NULL, &size));
  char *names = malloc(size + 1);
  if (!names) return MG_ERROR_MEMORY;
  const mg_status status = MG_CL(d, clGetDeviceInfo, d->id, CL_DEVICE_EXTENSIONS, size, names, NULL);
  names[status == MG_OK ? size : 0] = 0;
  d->arm_dot = mg_cl_contains(names, "cl_arm_integer_dot_product_int8");
  d->khr_dot =
      !d->arm_dot && mg_cl_contains(names, "cl_khr_integer_dot_product") && mg_cl_contains(d->version, "OpenCL 3.");
  free(names);
  return status;
}

static mg_status open_device(mg_cl_device *d, cl_platform_id platform) {
  enum { CL_CONTEXT_PLATFORM = 0x1084 };
  const intptr_t properties[] = {CL_CONTEXT_PLATFORM, (intptr_t)platform, 0};
  cl_int code;
  MG_TRY(read_limits(d));
  MG_TRY(read_extensions(d));
  /* An Adreno's number is in its version, and an Immortalis is a large Mali. */
  d->variant = mg_cl_contains(d->name, "Mali") || mg_cl_contains(d->name, "Immortalis")    ? MG_CL_MALI
               : mg_cl_contains(d->name, "Adreno") || mg_cl_contains(d->version, "Adreno") ? MG_CL_ADRENO
                                                                                           : MG_CL_GENERIC;
  if (d->variant == MG_CL_ADRENO) {
    mg_cl_append(d->name, MG_CL_TEXT, ", ");
    mg_cl_append(d->name, MG_CL_TEXT, d->version);
  }
  for (const mg_cl_tuning *entry = mg_cl_tunings; entry->name; entry++)
    if (strcmp(entry->name, d->name) == 0) d->tuned = entry->schedule;
  d->context = d->cl.clCreateContext(properties, 1, &d->id, NULL, NULL, &code);
  MG_TRY(mg_cl_status(d, "clCreateContext", code));
  d->queue = d->cl.clCreateCommandQueue(d->context, d->id, 0, &code);
  MG_TRY(mg_cl_status(d, "clCreateCommandQueue", code));
  return mg_cl_allocate(d, &(float){0}, sizeof(float), &d->zero);
}

mg_status mg_cl_device_create(const mg_cl_options *options, mg_cl_device **device) {
  static const mg_cl_options defaults;
  mg_cl_found found;
  if (!device) return MG_ERROR_NULL;
  if (!options) options = &defaults;
  MG_TRY(mg_cl_find(options, &found));
  mg_cl_device *made = malloc(sizeof *made);
  if (!made) return MG_ERROR_MEMORY;
  *made = (mg_cl_device){.cl = found.cl, .id = found.id, .users = 1, .process = mg_process_id()};
  mg_lock_init(&made->lock);
  const char *folder = options->cache_folder ? options->cache_folder : "";
  mg_cl_append(made->cache_folder, MG_CL_TEXT, folder);
  const mg_status status = strcmp(made->cache_folder, folder) ? MG_ERROR_VALUE : open_device(made, found.platform);
  if (status == MG_OK) *device = made;
  else mg_cl_device_destroy(made);
  return status;
}

mg_status mg_cl_device_shared(const mg_cl_options *options, mg_cl_device **device) {
  static mg_cl_device *shared;
  if (!device) return MG_ERROR_NULL;
  mg_cl_device *made, *first = __atomic_load_n(&shared, __ATOMIC_ACQUIRE);
  if (!first) {
    MG_TRY(mg_cl_device_create(options, &made));
    if (__atomic_compare_exchange_n(&shared, &first, made, false, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE)) first = made;
    else MG_TRY(mg_cl_device_destroy(made));
  }
  __atomic_add_fetch(&first->users, 1, __ATOMIC_RELAXED);
  *device = first;
  return MG_OK;
}

/* A driver's threads and locks don't survive fork(), so a child must not call into it. */
MG_INLINE bool forked(const mg_cl_device *device) { return device->process != mg_process_id(); }

bool mg_cl_drop(const mg_cl_device *device, cl_mem memory) {
  return !memory || forked(device) || !device->cl.clReleaseMemObject(memory);
}

bool mg_cl_drop_kernel(const mg_cl_device *device, const mg_cl_kernel *kernel) {
  return forked(device) || !device->cl.clReleaseKernel(kernel->kernel);
}

mg_status mg_cl_device_destroy(mg_cl_device *device) {
  if (!device || __atomic_sub_fetch(&device->users, 1, __ATOMIC_ACQ_REL)) return MG_OK;
  const mg_cl_driver *cl = &device->cl;
  const bool ours = !forked(device);
  bool failed = ours && device->queue && cl->clFinish(device->queue);
  for (mg_cl_kernel *kernel; (kernel = device->kernels); free(kernel)) {
    device->kernels = kernel->next;
    failed |= !mg_cl_drop_kernel(device, kernel);
  }
  for (int use = 0; use < MG_CL_USES; use++) failed |= !mg_cl_drop(device, device->working[use].memory);
  failed |= !mg_cl_drop(device, device->zero);
  if (ours && device->queue) failed |= cl->clReleaseCommandQueue(device->queue) != 0;
  if (ours && device->context) failed |= cl->clReleaseContext(device->context) != 0;
  free(device);
  return failed ? MG_ERROR_DEVICE : MG_OK;
}

void *mg_cl_object_create(mg_cl_device *device, size_t size) {
  void *object = malloc(size);
  if (!object) return NULL;
  __atomic_add_fetch(&device->users, 1, __ATOMIC_RELAXED);
  return __builtin_memset(object, 0, size);
}

mg_status mg_cl_object_destroy(mg_cl_device *device, void *object, bool dropped) {
  free(object);
  MG_TRY(mg_cl_device_destroy(device));
  return dropped ? MG_OK : MG_ERROR_DEVICE;
}

MG_INLINE int first_set(int asked, int tuned, int usual) { return asked ? asked : tuned ? tuned : usual; }
MG_INLINE bool is_power_of_two(int value, int most) { return value > 0 && value <= most && !(value & (value - 1)); }

mg_status mg_cl_enter(const mg_cl_context *context, mg_cl_context *call) {
  if (!context || !context->device) return MG_ERROR_NULL;
  mg_cl_device *device = context->device;
  if ((unsigned)context->variant > MG_CL_ADRENO) return MG_ERROR_VALUE;
  const mg_cl_variant variant = context->variant ? context->variant : device->variant;
  const mg_cl_schedule asked = context->schedule, tuned = device->tuned, usual = mg_cl_schedules[variant];
  const mg_cl_schedule s = {
      first_set(asked.rows, tuned.rows, usual.rows), first_set(asked.quads, tuned.quads, usual.quads),
      first_set(asked.group, tuned.group, usual.group), first_set(asked.busy, tuned.busy, usual.busy)};
  if (!is_power_of_two(s.rows, 8) || !is_power_of_two(s.quads, 2) || !is_power_of_two(s.group, 1024) || s.busy < 0)
    return MG_ERROR_VALUE;
  if (forked(device)) return MG_ERROR_FORKED;
  *call = (mg_cl_context){device, variant, s, context->wait};
  mg_lock_take(&device->lock);
  return MG_OK;
}

mg_status mg_cl_leave(const mg_cl_context *call, mg_status status) {
  mg_cl_device *device = call->device;
  if (status == MG_OK)
    status = call->wait ? MG_CL(device, clFinish, device->queue) : MG_CL(device, clFlush, device->queue);
  mg_lock_release(&device->lock);
  return status;
}

mg_status mg_cl_finish(mg_cl_device *device) {
  const mg_cl_context context = {.device = device, .wait = true};
  MG_CL_CALL(&context, MG_OK);
}

mg_status mg_cl_device_text(mg_cl_device *device, mg_cl_topic topic, char *text, size_t size) {
  static const char *const variants[] = {[MG_CL_GENERIC] = "generic", [MG_CL_MALI] = "mali", [MG_CL_ADRENO] = "adreno"};
  if (!device || !text) return MG_ERROR_NULL;
  if ((unsigned)topic > MG_CL_FAILURE || !size) return MG_ERROR_VALUE;
  if (forked(device)) return MG_ERROR_FORKED;
  const char *const texts[] = {device->name, device->driver, variants[device->variant], device->failure};
  text[0] = 0;
  mg_lock_take(&device->lock);
  mg_cl_append(text, size, texts[topic]);
  mg_lock_release(&device->lock);
  return MG_OK;
}
