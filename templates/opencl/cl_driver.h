/* The part of OpenCL 1.2 that the library uses, declared here so that it needs no headers and has
 * no link-time dependency. */
#ifndef MG_CL_DRIVER_H
#define MG_CL_DRIVER_H

#include "internal.h"

typedef int32_t cl_int;
typedef uint32_t cl_uint;
typedef uint64_t cl_ulong;
typedef struct _cl_platform_id *cl_platform_id;
typedef struct _cl_device_id *cl_device_id;
typedef struct _cl_context *cl_context;
typedef struct _cl_command_queue *cl_command_queue;
typedef struct _cl_mem *cl_mem;
typedef struct _cl_program *cl_program;
typedef struct _cl_kernel *cl_kernel;

typedef struct {
  cl_uint order, type;
} cl_image_format;
typedef struct {
  cl_uint type;
  size_t width, height, depth, array_size, row_pitch, slice_pitch;
  cl_uint levels, samples;
  cl_mem buffer;
} cl_image_desc;

enum {
  CL_MEM_OBJECT_ALLOCATION_FAILURE = -4,
  CL_OUT_OF_HOST_MEMORY = -6,
  CL_DEVICE_TYPE_GPU = 1 << 2,
  CL_MEM_READ_WRITE = 1 << 0,
  CL_MEM_READ_ONLY = 1 << 2,
  CL_MEM_COPY_HOST_PTR = 1 << 5,
  CL_DEVICE_TYPE = 0x1000,
  CL_DEVICE_MAX_COMPUTE_UNITS = 0x1002,
  CL_DEVICE_MAX_WORK_ITEM_SIZES = 0x1005,
  CL_DEVICE_MAX_MEM_ALLOC_SIZE = 0x1010,
  CL_DEVICE_IMAGE2D_MAX_WIDTH = 0x1011,
  CL_DEVICE_IMAGE2D_MAX_HEIGHT = 0x1012,
  CL_DEVICE_IMAGE_SUPPORT = 0x1016,
  CL_DEVICE_LOCAL_MEM_SIZE = 0x1023,
  CL_DEVICE_NAME = 0x102B,
  CL_DRIVER_VERSION = 0x102D,
  CL_DEVICE_VERSION = 0x102F,
  CL_DEVICE_EXTENSIONS = 0x1030,
  CL_RGBA = 0x10B5,
  CL_HALF_FLOAT = 0x10DD,
  CL_FLOAT = 0x10DE,
  CL_MEM_OBJECT_IMAGE2D = 0x10F1,
  CL_PROGRAM_BINARY_SIZES = 0x1165,
  CL_PROGRAM_BINARIES = 0x1166,
  CL_PROGRAM_BUILD_LOG = 0x1183,
  CL_KERNEL_WORK_GROUP_SIZE = 0x11B0
};
#define CL_DEVICE_TYPE_ALL 0xFFFFFFFFu

/* Callbacks and events, which are always null here, are declared as plain pointers. */
#define MG_CL_FUNCTIONS(X)                                                                                             \
  X(cl_int, clGetPlatformIDs, (cl_uint, cl_platform_id *, cl_uint *))                                                  \
  X(cl_int, clGetDeviceIDs, (cl_platform_id, cl_ulong, cl_uint, cl_device_id *, cl_uint *))                            \
  X(cl_int, clGetDeviceInfo, (cl_device_id, cl_uint, size_t, void *, size_t *))                                        \
  X(cl_context, clCreateContext, (const intptr_t *, cl_uint, const cl_device_id *, void *, void *, cl_int *))          \
  X(cl_int, clReleaseContext, (cl_context))                                                                            \
  X(cl_command_queue, clCreateCommandQueue, (cl_context, cl_device_id, cl_ulong, cl_int *))                            \
  X(cl_int, clReleaseCommandQueue, (cl_command_queue))                                                                 \
  X(cl_mem, clCreateBuffer, (cl_context, cl_ulong, size_t, const void *, cl_int *))                                    \
  X(cl_mem, clCreateImage,                                                                                             \
    (cl_context, cl_ulong, const cl_image_format *, const cl_image_desc *, const void *, cl_int *))                    \
  X(cl_int, clReleaseMemObject, (cl_mem))                                                                              \
  X(cl_program, clCreateProgramWithSource, (cl_context, cl_uint, const char *const *, const size_t *, cl_int *))       \
  X(cl_program, clCreateProgramWithBinary,                                                                             \
    (cl_context, cl_uint, const cl_device_id *, const size_t *, const unsigned char *const *, cl_int *, cl_int *))     \
  X(cl_int, clBuildProgram, (cl_program, cl_uint, const cl_device_id *, const char *, void *, void *))                 \
  X(cl_int, clGetProgramInfo, (cl_program, cl_uint, size_t, void *, size_t *))                                         \
  X(cl_int, clGetProgramBuildInfo, (cl_program, cl_device_id, cl_uint, size_t, void *, size_t *))                      \
  X(cl_int, clReleaseProgram, (cl_program))                                                                            \
  X(cl_kernel, clCreateKernel, (cl_program, const char *, cl_int *))                                                   \
  X(cl_int, clGetKernelWorkGroupInfo, (cl_kernel, cl_device_id, cl_uint, size_t, void *, size_t *))                    \
  X(cl_int, clSetKernelArg, (cl_kernel, cl_uint, size_t, const void *))                                                \
  X(cl_int, clReleaseKernel, (cl_kernel))                                                                              \
  X(cl_int, clEnqueueNDRangeKernel,                                                                                    \
    (cl_command_queue, cl_kernel, cl_uint, const size_t *, const size_t *, const size_t *, cl_uint, void *, void *))   \
  X(cl_int, clEnqueueReadBuffer, (cl_command_queue, cl_mem, cl_uint, size_t, size_t, void *, cl_uint, void *, void *)) \
  X(cl_int, clEnqueueWriteBuffer,                                                                                      \
    (cl_command_queue, cl_mem, cl_uint, size_t, size_t, const void *, cl_uint, void *, void *))                        \
  X(cl_int, clFlush, (cl_command_queue))                                                                               \
  X(cl_int, clFinish, (cl_command_queue))

#define MG_CL_POINTER(result, name, parameters) result(*name) parameters;
typedef struct {
  MG_CL_FUNCTIONS(MG_CL_POINTER)
} mg_cl_driver;

typedef struct {
  mg_cl_driver cl;
  cl_platform_id platform;
  cl_device_id id;
} mg_cl_found;

/* Loads the vendor's library and picks a device, as mg_cl_options describes. */
mg_status mg_cl_find(const mg_cl_options *options, mg_cl_found *found);

/* Whether `part` occurs in `text`, ignoring ASCII case. */
bool mg_cl_contains(const char *text, const char *part);

/* Appends what fits to the string in a buffer of `size` bytes. */
void mg_cl_append(char *to, size_t size, const char *text);
void mg_cl_append_number(char *to, size_t size, int number);

#endif
