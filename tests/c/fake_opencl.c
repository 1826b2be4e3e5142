/* An OpenCL driver that computes nothing. It counts objects and waits, enforces its own small
 * limits, and fails when it is told to. It is written against Khronos's headers. */
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <stdlib.h>
#include <string.h>

#include "fake_opencl.h"

fake_state fake = {.name = "Fake GPU", .driver = "1"};

/* True if this is the call that should fail. */
static int fails(void) { return ++fake.calls == fake.failing_call; }
static cl_int status(void) { return fails() ? CL_OUT_OF_RESOURCES : CL_SUCCESS; }
static int has(const char *variable) { return getenv(variable) != NULL; }

static void *create(cl_int *code, cl_int refusal) {
  if ((*code = refusal ? refusal : status())) return NULL;
  fake.objects++;
  return malloc(1);
}

static cl_int release(void *object) {
  fake.objects--;
  free(object);
  return status();
}

static cl_int answer(const void *value, size_t size, size_t room, void *to, size_t *needed) {
  if (needed) *needed = size;
  if (to && room < size) return CL_INVALID_VALUE;
  if (fails()) return CL_OUT_OF_RESOURCES;
  if (to) memcpy(to, value, size);
  return CL_SUCCESS;
}

#define ANSWER(type, ...) answer((type[]){__VA_ARGS__}, sizeof((type[]){__VA_ARGS__}), room, to, needed)
#define TEXT(text) answer(text, strlen(text) + 1, room, to, needed)
#define BINARY "a program's binary"

cl_int clGetPlatformIDs(cl_uint room, cl_platform_id *platforms, cl_uint *count) {
  *platforms = (cl_platform_id)&fake;
  *count = 1;
  return status();
}

cl_int clGetDeviceIDs(cl_platform_id platform, cl_device_type type, cl_uint room, cl_device_id *devices,
                      cl_uint *count) {
  *devices = (cl_device_id)&fake;
  *count = 1;
  return has("FAKE_NO_DEVICE") ? CL_DEVICE_NOT_FOUND : status();
}

cl_int clGetDeviceInfo(cl_device_id device, cl_device_info what, size_t room, void *to, size_t *needed) {
  switch (what) {
    case CL_DEVICE_NAME: return TEXT(fake.name);
    case CL_DEVICE_VERSION: return fake.khr_dot ? TEXT("OpenCL 3.0 ") : TEXT("OpenCL 1.2 ");
    case CL_DEVICE_EXTENSIONS:
      return fake.khr_dot ? TEXT("cl_khr_integer_dot_product") : TEXT("cl_khr_fp16 cl_arm_integer_dot_product_int8");
    case CL_DRIVER_VERSION: return TEXT(fake.driver);
    case CL_DEVICE_TYPE: return ANSWER(cl_device_type, CL_DEVICE_TYPE_GPU);
    case CL_DEVICE_MAX_COMPUTE_UNITS: return ANSWER(cl_uint, 4);
    case CL_DEVICE_MAX_WORK_ITEM_SIZES: return ANSWER(size_t, FAKE_GROUP_X, FAKE_GROUP_Y, FAKE_GROUP_Z);
    case CL_DEVICE_MAX_MEM_ALLOC_SIZE: return ANSWER(cl_ulong, FAKE_ALLOCATION);
    case CL_DEVICE_LOCAL_MEM_SIZE: return ANSWER(cl_ulong, FAKE_LOCAL);
    case CL_DEVICE_IMAGE_SUPPORT: return ANSWER(cl_bool, CL_TRUE);
    case CL_DEVICE_IMAGE2D_MAX_WIDTH:
    case CL_DEVICE_IMAGE2D_MAX_HEIGHT: return ANSWER(size_t, FAKE_IMAGE);
    default: return CL_INVALID_VALUE;
  }
}

cl_context clCreateContext(const cl_context_properties *properties, cl_uint count, const cl_device_id *devices,
                           void (*notify)(const char *, const void *, size_t, void *), void *user, cl_int *code) {
  return create(code, properties[0] == CL_CONTEXT_PLATFORM ? 0 : CL_INVALID_PROPERTY);
}

cl_command_queue clCreateCommandQueue(cl_context context, cl_device_id device, cl_command_queue_properties properties,
                                      cl_int *code) {
  return create(code, 0);
}

cl_mem clCreateBuffer(cl_context context, cl_mem_flags flags, size_t size, void *data, cl_int *code) {
  if (!size || size > FAKE_ALLOCATION || !data != !(flags & CL_MEM_COPY_HOST_PTR)) abort();
  for (size_t at = 0; data && at < size; at++) fake.checksum += ((const char *)data)[at];
  return create(code, 0);
}

cl_mem clCreateImage(cl_context context, cl_mem_flags flags, const cl_image_format *format, const cl_image_desc *image,
                     void *data, cl_int *code) {
  if (image->image_type != CL_MEM_OBJECT_IMAGE2D || format->image_channel_order != CL_RGBA ||
      image->image_width > FAKE_IMAGE || image->image_height > FAKE_IMAGE)
    abort();
  fake.images++;
  return create(code, 0);
}

cl_program clCreateProgramWithSource(cl_context context, cl_uint count, const char **pieces, const size_t *sizes,
                                     cl_int *code) {
  fake.compiled++;
  return create(code, 0);
}

cl_program clCreateProgramWithBinary(cl_context context, cl_uint count, const cl_device_id *devices,
                                     const size_t *sizes, const unsigned char **binaries, cl_int *statuses,
                                     cl_int *code) {
  /* As some real drivers do. */
  if (*sizes != sizeof BINARY || memcmp(*binaries, BINARY, *sizes)) abort();
  return create(code, fake.refuses_binaries ? CL_INVALID_BINARY : 0);
}

cl_int clBuildProgram(cl_program program, cl_uint count, const cl_device_id *devices, const char *options,
                      void (*notify)(cl_program, void *), void *user) {
  if (!strstr(options, fake.khr_dot ? "-DKHR_DOT=1 -DARM_DOT=0" : "-DKHR_DOT=0 -DARM_DOT=1")) abort();
  if (!strstr(options, "-cl-std=CL3.0") == (fake.khr_dot && strstr(options, "-DFORM=5 "))) abort();
  return has("FAKE_BUILD_CODE") ? atoi(getenv("FAKE_BUILD_CODE")) : status();
}

cl_int clGetProgramInfo(cl_program program, cl_program_info what, size_t room, void *to, size_t *needed) {
  if (what == CL_PROGRAM_BINARY_SIZES) return ANSWER(size_t, sizeof BINARY);
  return what == CL_PROGRAM_BINARIES ? answer(BINARY, sizeof BINARY, sizeof BINARY, *(void **)to, NULL)
                                     : CL_INVALID_VALUE;
}

cl_int clGetProgramBuildInfo(cl_program program, cl_device_id device, cl_program_build_info what, size_t room, void *to,
                             size_t *needed) {
  return what == CL_PROGRAM_BUILD_LOG ? TEXT("line 1: the compiler is on strike") : CL_INVALID_VALUE;
}

cl_kernel clCreateKernel(cl_program program, const char *name, cl_int *code) { return create(code, 0); }

cl_int clGetKernelWorkGroupInfo(cl_kernel kernel, cl_device_id device, cl_kernel_work_group_info what, size_t room,
                                void *to, size_t *needed) {
  return what == CL_KERNEL_WORK_GROUP_SIZE ? ANSWER(size_t, FAKE_GROUP) : CL_INVALID_VALUE;
}

cl_int clSetKernelArg(cl_kernel kernel, cl_uint index, size_t size, const void *value) {
  if (!value && size > FAKE_LOCAL) abort();
  /* The sanitizer sees a memory object that has been released. */
  if (value && index) fake.checksum += !memset(*(void *const *)value, 0, 1);
  fake.local_arguments += !value;
  return status();
}

cl_int clEnqueueNDRangeKernel(cl_command_queue queue, cl_kernel kernel, cl_uint rank, const size_t *offset,
                              const size_t *items, const size_t *group, cl_uint count, const cl_event *events,
                              cl_event *event) {
  const size_t most[] = {FAKE_GROUP_X, FAKE_GROUP_Y, FAKE_GROUP_Z};
  for (int axis = 0; axis < 3; axis++)
    if (!items[axis] || items[axis] % group[axis] || group[axis] > most[axis]) abort();
  if (group[0] * group[1] * group[2] > FAKE_GROUP) abort();
  fake.launches++;
  fake.last_group = (long)group[0];
  return status();
}

cl_int clEnqueueReadBuffer(cl_command_queue queue, cl_mem memory, cl_bool blocking, size_t offset, size_t size,
                           void *to, cl_uint count, const cl_event *events, cl_event *event) {
  return clFinish(queue);
}

cl_int clEnqueueWriteBuffer(cl_command_queue queue, cl_mem memory, cl_bool blocking, size_t offset, size_t size,
                            const void *from, cl_uint count, const cl_event *events, cl_event *event) {
  return clFinish(queue);
}

cl_int clFlush(cl_command_queue queue) { return status(); }
cl_int clFinish(cl_command_queue queue) { return fake.waits++, status(); }
cl_int clReleaseContext(cl_context context) { return release(context); }
cl_int clReleaseCommandQueue(cl_command_queue queue) { return release(queue); }
cl_int clReleaseMemObject(cl_mem memory) { return release(memory); }
cl_int clReleaseProgram(cl_program program) { return release(program); }
cl_int clReleaseKernel(cl_kernel kernel) { return release(kernel); }
