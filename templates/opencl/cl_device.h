/* An open OpenCL device: its limits, its kernels and its memory. */
#ifndef MG_CL_DEVICE_H
#define MG_CL_DEVICE_H

#include "cl_driver.h"
#include "cl_parameters.h"
#include "platform.h"
#include "view.h"

/* Kernels index with 32 bits, so no buffer is larger than this many bytes, and no extent either. */
enum { MG_CL_MOST_BYTES = INT32_MAX - 65535 };

/* The uses of working memory that may be live at once. The queue runs in order, so each call
 * reuses the last one's. */
typedef enum {
  MG_CL_FOR_A,
  MG_CL_FOR_A_TERMS,
  MG_CL_FOR_B,
  MG_CL_FOR_B_TERMS,
  MG_CL_FOR_GATES,
  MG_CL_FOR_STATE,
  MG_CL_FOR_EVEN_LAYERS,
  MG_CL_FOR_ODD_LAYERS,
  MG_CL_USES
} mg_cl_use;

struct mg_cl_buffer {
  mg_cl_device *device;
  cl_mem memory;
  size_t size;
};

/* A program's source in pieces, ending in null. Its one kernel has its name. */
typedef struct {
  const char *name;
  const char *const *pieces;
} mg_cl_source;

/* The macros that a program is built with. tile.cl describes them. */
typedef struct {
  int form, rows, quads, split, aligned;
} mg_cl_macros;

typedef struct mg_cl_kernel {
  struct mg_cl_kernel *next;
  const mg_cl_source *source;
  mg_cl_macros macros;
  cl_kernel kernel;
  size_t largest_group;
} mg_cl_kernel;

struct mg_cl_device {
  mg_cl_driver cl;
  cl_device_id id;
  cl_context context;
  cl_command_queue queue;
  mg_lock lock;
  int users, process; /* the device lasts until its last buffer and layer are gone */
  mg_cl_variant variant;
  mg_cl_schedule tuned;
  cl_uint units;
  bool khr_dot, arm_dot;
  size_t largest_buffer, local_bytes, group_extents[3], image_width, image_height;
  mg_cl_kernel *kernels;
  cl_mem zero; /* one float */
  mg_cl_buffer working[MG_CL_USES];
  char name[MG_CL_TEXT], version[MG_CL_TEXT], driver[MG_CL_TEXT], failure[MG_CL_TEXT];
  char cache_folder[MG_CL_TEXT];
};

extern const mg_cl_schedule mg_cl_schedules[]; /* by variant */

/* What `mobilegemm tune` found, ending in a null name. */
typedef struct {
  const char *name;
  mg_cl_schedule schedule;
} mg_cl_tuning;
extern const mg_cl_tuning mg_cl_tunings[];

/* ---- Calls ---- */

/* Checks a context and takes its device's lock. `call` gets the context with its defaults filled in. */
mg_status mg_cl_enter(const mg_cl_context *context, mg_cl_context *call);

/* Submits what the call queued, waits if it was asked to, and releases the lock. */
mg_status mg_cl_leave(const mg_cl_context *call, mg_status status);

/* The body of a public function. `work` sees the completed context as `call`. */
#define MG_CL_CALL(context, work)      \
  mg_cl_context call;                  \
  MG_TRY(mg_cl_enter(context, &call)); \
  return mg_cl_leave(&call, work)

/* Turns OpenCL's status into ours, and records a failure for mg_cl_device_text. */
mg_status mg_cl_status(mg_cl_device *device, const char *function, cl_int code);
#define MG_CL(device, function, ...) mg_cl_status(device, #function, (device)->cl.function(__VA_ARGS__))

/* Allocates `size` bytes of zeros for a buffer or a layer, which keeps the device open. */
void *mg_cl_object_create(mg_cl_device *device, size_t size);

/* These release part of an object without the device's lock, and say if that worked. Null memory
 * is allowed. */
bool mg_cl_drop(const mg_cl_device *device, cl_mem memory);
bool mg_cl_drop_kernel(const mg_cl_device *device, const mg_cl_kernel *kernel);

/* Frees an object, and reports whether all of its memory was `dropped`. */
mg_status mg_cl_object_destroy(mg_cl_device *device, void *object, bool dropped);

/* ---- Kernels ---- */

/* Builds a program, or loads it from the cache folder. The caller drops the kernel. */
mg_status mg_cl_build(mg_cl_device *device, const mg_cl_source *source, mg_cl_macros macros, mg_cl_kernel *made);

/* The same for a kernel that the device keeps. */
mg_status mg_cl_kernel_for(mg_cl_device *device, const mg_cl_source *source, mg_cl_macros macros,
                           const mg_cl_kernel **kernel);

/* A kernel takes its parameters, then memory objects, then local memory if its program is split. */
typedef struct {
  const void *parameters;
  size_t parameters_size;
  const cl_mem *memory;
  int memory_count;
  size_t local_bytes; /* for each work item */
  size_t items[3];    /* rounded up to whole groups, so kernels check their bounds */
  size_t group[3];
} mg_cl_launch;

#define MG_CL_ARGUMENTS(parameters, memory) &(parameters), sizeof(parameters), memory, sizeof(memory) / sizeof(cl_mem)

/* Halves a work group's extents, from the last, until the device and the kernel allow it. */
void mg_cl_fit_group(const mg_cl_device *device, const mg_cl_kernel *kernel, mg_cl_launch *launch);

/* Fits the group, and queues the kernel. */
mg_status mg_cl_run(mg_cl_device *device, const mg_cl_kernel *kernel, mg_cl_launch *launch);

/* ---- Memory ---- */

/* Constant data if `data` is given, and otherwise memory of any content. */
mg_status mg_cl_allocate(mg_cl_device *device, const void *data, size_t size, cl_mem *memory);

/* Releases memory, if it isn't null, once queued kernels are done with it. Keeps an earlier failure. */
mg_status mg_cl_release(mg_cl_device *device, cl_mem memory, mg_status status);

/* Working memory for a dense stack of rows x columns matrices, whose batch axes are the shape's. */
mg_status mg_cl_working(mg_cl_device *device, mg_cl_use use, const mg_shape *shape, ptrdiff_t rows, ptrdiff_t columns,
                        size_t size, mg_cl_view *view, mg_strides *strides);

/* The bytes that an operand spans before its first element's address, and from there on. */
typedef struct {
  size_t before, after;
} mg_cl_reach;

/* Adds an axis of an operand whose whole span has been checked. The stride is in bytes. */
MG_INLINE void mg_cl_extend(mg_cl_reach *reach, ptrdiff_t extent, ptrdiff_t stride) {
  *(stride < 0 ? &reach->before : &reach->after) += (size_t)(extent - 1) * mg_magnitude(stride);
}

mg_status mg_cl_check_reach(const mg_cl_device *device, const mg_cl_view *view, mg_cl_reach reach);

/* mg_check_input and mg_check_output, and that the operand lies within a buffer of this device. */
mg_status mg_cl_check_input(const mg_cl_device *device, const mg_cl_view *view, const mg_strides *strides,
                            const mg_shape *shape, ptrdiff_t rows, ptrdiff_t columns, size_t size);
mg_status mg_cl_check_output(const mg_cl_device *device, const mg_cl_view *view, const mg_strides *strides,
                             const mg_shape *shape, size_t size);

/* A checked operand as a kernel sees it. */
MG_INLINE mg_cl_matrix mg_cl_matrix_of(const mg_cl_view *view, const mg_strides *s, size_t size) {
  return (mg_cl_matrix){(int)(view->offset / size), (int)s->row, (int)s->column, (int)s->batch, (int)s->plane};
}

/* For a shape whose m x n matrices all lie in one buffer. */
MG_INLINE mg_cl_extents mg_cl_extents_of(const mg_shape *s) {
  return (mg_cl_extents){(int)(s->m * s->n * s->planes * s->batches), (int)s->n, (int)s->m, (int)s->planes};
}

/* mg_cl_copy on checked operands that aren't empty. A list, if given, holds the source's batch for
 * each of the target's. */
mg_status mg_cl_queue_copy(const mg_cl_context *call, const mg_shape *shape, size_t size, const mg_cl_view *from,
                           const mg_strides *from_strides, const mg_cl_view *to, const mg_strides *to_strides,
                           cl_mem list);

#endif
