/* Building programs, keeping their binaries, and launching their kernels. */
#include "cl_device.h"

typedef struct file file;
file *fopen(const char *, const char *);
size_t fread(void *, size_t, size_t, file *);
size_t fwrite(const void *, size_t, size_t, file *);
int fclose(file *);

/* A cache file is this, then the binary. Drivers can crash on a damaged binary, so one that was cut
 * short, changed, or written by two processes at once is never shown to them. */
typedef struct {
  uint64_t key, size, checksum;
} cache_header;

enum { CACHE_FORMAT = 1, LARGEST_BINARY = 1 << 26, OPTIONS_SIZE = 128, PATH_SIZE = MG_CL_TEXT + 32 };

/* FNV-1a. */
#define HASH_START 0xCBF29CE484222325u
MG_INLINE uint64_t hash_byte(uint64_t hash, unsigned char byte) { return (hash ^ byte) * 0x100000001B3u; }

static uint64_t hash_text(uint64_t hash, const char *text) {
  do hash = hash_byte(hash, (unsigned char)*text);
  while (*text++);
  return hash;
}

static uint64_t checksum(const unsigned char *bytes, size_t size) {
  uint64_t hash = HASH_START;
  while (size--) hash = hash_byte(hash, *bytes++);
  return hash;
}

static uint64_t cache_key(const mg_cl_device *device, const mg_cl_source *source, const char *options) {
  uint64_t key = hash_byte(hash_byte(HASH_START, CACHE_FORMAT), sizeof(void *));
  key = hash_text(hash_text(hash_text(hash_text(key, device->name), device->version), device->driver), options);
  for (const char *const *piece = source->pieces; *piece; piece++) key = hash_text(key, *piece);
  return key;
}

static file *open_cached(const mg_cl_device *device, uint64_t key, const char *mode) {
  char path[PATH_SIZE] = "", name[] = "/0123456789abcdef.clbin";
  if (!device->cache_folder[0]) return NULL;
  for (int digit = 16; digit; digit--, key >>= 4) name[digit] = "0123456789abcdef"[key & 15];
  mg_cl_append(path, sizeof path, device->cache_folder);
  mg_cl_append(path, sizeof path, name);
  return fopen(path, mode);
}

/* Null if there is no sound binary. */
static cl_program load_binary(mg_cl_device *device, uint64_t key) {
  file *from = open_cached(device, key, "rb");
  if (!from) return NULL;
  cache_header header;
  cl_program program = NULL;
  if (fread(&header, sizeof header, 1, from) == 1 && header.key == key && header.size - 1 < LARGEST_BINARY) {
    const size_t size = (size_t)header.size;
    unsigned char *binary = malloc(size);
    cl_int code;
    if (binary && fread(binary, size, 1, from) == 1 && checksum(binary, size) == header.checksum)
      program = device->cl.clCreateProgramWithBinary(device->context, 1, &device->id, &size,
                                                     (const unsigned char *const *)&binary, NULL, &code);
    free(binary);
  }
  fclose(from);
  return program;
}

/* A binary that can't be kept costs only another build. */
static void save_binary(mg_cl_device *device, uint64_t key, cl_program program) {
  const mg_cl_driver *cl = &device->cl;
  size_t size = 0;
  if (!device->cache_folder[0] || cl->clGetProgramInfo(program, CL_PROGRAM_BINARY_SIZES, sizeof size, &size, NULL) ||
      size - 1 >= LARGEST_BINARY)
    return;
  unsigned char *binary = malloc(size);
  file *to;
  if (binary && !cl->clGetProgramInfo(program, CL_PROGRAM_BINARIES, sizeof binary, &binary, NULL) &&
      (to = open_cached(device, key, "wb"))) {
    const cache_header header = {key, size, checksum(binary, size)};
    if (fwrite(&header, sizeof header, 1, to) == 1) fwrite(binary, size, 1, to);
    fclose(to);
  }
  free(binary);
}

static void record_build_log(mg_cl_device *device, cl_program program) {
  size_t size = 0;
  if (device->cl.clGetProgramBuildInfo(program, device->id, CL_PROGRAM_BUILD_LOG, 0, NULL, &size)) return;
  char *log = malloc(size + 1);
  if (log && !device->cl.clGetProgramBuildInfo(program, device->id, CL_PROGRAM_BUILD_LOG, size, log, NULL)) {
    log[size] = 0;
    mg_cl_append(device->failure, MG_CL_TEXT, ":\n");
    mg_cl_append(device->failure, MG_CL_TEXT, log);
  }
  free(log);
}

static mg_status make_kernel(mg_cl_device *device, cl_program program, const char *options, mg_cl_kernel *made) {
  cl_int code;
  /* The code says little: Adreno's compiler gives CL_OUT_OF_HOST_MEMORY for a kernel that it can't build. */
  if (MG_CL(device, clBuildProgram, program, 1, &device->id, options, NULL, NULL) != MG_OK) {
    record_build_log(device, program);
    return MG_ERROR_PROGRAM;
  }
  made->kernel = device->cl.clCreateKernel(program, made->source->name, &code);
  MG_TRY(mg_cl_status(device, "clCreateKernel", code));
  const mg_status status = MG_CL(device, clGetKernelWorkGroupInfo, made->kernel, device->id, CL_KERNEL_WORK_GROUP_SIZE,
                                 sizeof made->largest_group, &made->largest_group, NULL);
  if (status != MG_OK) device->cl.clReleaseKernel(made->kernel);
  return status;
}

/* The kernel keeps its program alive. */
static mg_status drop_program(mg_cl_device *device, cl_program program, mg_status status, const mg_cl_kernel *made) {
  const cl_int code = device->cl.clReleaseProgram(program);
  if (status != MG_OK) return status;
  if (code) device->cl.clReleaseKernel(made->kernel);
  return mg_cl_status(device, "clReleaseProgram", code);
}

mg_status mg_cl_build(mg_cl_device *device, const mg_cl_source *source, mg_cl_macros macros, mg_cl_kernel *made) {
  const char *const names[] = {
      "-DFORM=", " -DROWS=", " -DQUADS=", " -DSPLIT=", " -DALIGNED=", " -DKHR_DOT=", " -DARM_DOT="};
  const int values[] = {macros.form,    macros.rows,     macros.quads,   macros.split,
                        macros.aligned, device->khr_dot, device->arm_dot};
  char options[OPTIONS_SIZE] = "";
  for (size_t index = 0; index < sizeof names / sizeof *names; index++) {
    mg_cl_append(options, sizeof options, names[index]);
    mg_cl_append_number(options, sizeof options, values[index]);
  }
  /* The default language is 1.2, in which compilers need not declare Khronos's dot product. */
  if (device->khr_dot && macros.form == FORM_WORDS) mg_cl_append(options, sizeof options, " -cl-std=CL3.0");
  *made = (mg_cl_kernel){.source = source, .macros = macros};
  const uint64_t key = cache_key(device, source, options);
  cl_program program = load_binary(device, key);
  if (program && drop_program(device, program, make_kernel(device, program, options, made), made) == MG_OK)
    return MG_OK;

  cl_uint count = 0;
  cl_int code;
  while (source->pieces[count]) count++;
  program = device->cl.clCreateProgramWithSource(device->context, count, source->pieces, NULL, &code);
  MG_TRY(mg_cl_status(device, "clCreateProgramWithSource", code));
  const mg_status status = make_kernel(device, program, options, made);
  if (status == MG_OK) save_binary(device, key, program);
  return drop_program(device, program, status, made);
}

MG_INLINE bool same_macros(mg_cl_macros a, mg_cl_macros b) {
  return a.form == b.form && a.rows == b.rows && a.quads == b.quads && a.split == b.split && a.aligned == b.aligned;
}

mg_status mg_cl_kernel_for(mg_cl_device *device, const mg_cl_source *source, mg_cl_macros macros,
                           const mg_cl_kernel **kernel) {
  for (*kernel = device->kernels; *kernel; *kernel = (*kernel)->next)
    if ((*kernel)->source == source && same_macros((*kernel)->macros, macros)) return MG_OK;
  mg_cl_kernel *made = malloc(sizeof *made);
  const mg_status status = made ? mg_cl_build(device, source, macros, made) : MG_ERROR_MEMORY;
  if (status != MG_OK) {
    free(made);
    return status;
  }
  made->next = device->kernels;
  *kernel = device->kernels = made;
  return MG_OK;
}

void mg_cl_fit_group(const mg_cl_device *device, const mg_cl_kernel *kernel, mg_cl_launch *launch) {
  size_t *group = launch->group, most = kernel->largest_group;
  /* Half of the local memory is left for the driver's own use, and for a second group. */
  if (kernel->macros.split && most > device->local_bytes / 2 / launch->local_bytes)
    most = device->local_bytes / 2 / launch->local_bytes;
  for (int axis = 0; axis < 3; axis++)
    while (group[axis] > 1 && group[axis] > device->group_extents[axis]) group[axis] /= 2;
  for (int axis = 2; axis >= 0; axis--)
    while (group[axis] > 1 && group[0] * group[1] * group[2] > most) group[axis] /= 2;
}

mg_status mg_cl_run(mg_cl_device *device, const mg_cl_kernel *kernel, mg_cl_launch *launch) {
  const size_t *group = launch->group;
  size_t items[3];
  mg_cl_fit_group(device, kernel, launch);
  for (int axis = 0; axis < 3; axis++)
    items[axis] = (launch->items[axis] + group[axis] - 1) / group[axis] * group[axis];
  cl_uint index = 0;
  MG_TRY(MG_CL(device, clSetKernelArg, kernel->kernel, index++, launch->parameters_size, launch->parameters));
  for (int next = 0; next < launch->memory_count; next++)
    MG_TRY(MG_CL(device, clSetKernelArg, kernel->kernel, index++, sizeof(cl_mem), &launch->memory[next]));
  if (kernel->macros.split)
    MG_TRY(MG_CL(device, clSetKernelArg, kernel->kernel, index, launch->local_bytes * group[0] * group[1] * group[2],
                 NULL));
  return MG_CL(device, clEnqueueNDRangeKernel, device->queue, kernel->kernel, 3, NULL, items, group, 0, NULL, NULL);
}
