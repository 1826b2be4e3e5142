/* Finding the vendor's OpenCL library, and a device in it. */
#include "cl_driver.h"

#ifdef _WIN32
void *LoadLibraryA(const char *);
void *GetProcAddress(void *, const char *);
int FreeLibrary(void *);
#define open_library LoadLibraryA
#define find_symbol GetProcAddress
#define close_library FreeLibrary
#else
void *dlopen(const char *, int);
void *dlsym(void *, const char *);
int dlclose(void *);
#define open_library(path) dlopen(path, 1 /* RTLD_LAZY */)
#define find_symbol dlsym
#define close_library dlclose
#endif

#if defined(__ANDROID__)
#define VENDOR_FOLDER(lib) "/vendor/" lib "/", "/vendor/" lib "/egl/", "/system/vendor/" lib "/"
/* From API 31 an app can open only those that its manifest declares, as android/AndroidManifest.xml.j2 does. */
static const char *const names[] = {"libOpenCL.so",       "libGLES_mali.so",  "libmali.so",
                                    "libOpenCL-pixel.so", "libOpenCL-car.so", "libPVROCL.so"};
#ifdef __LP64__
static const char *const folders[] = {"", VENDOR_FOLDER("lib64")};
#else
static const char *const folders[] = {"", VENDOR_FOLDER("lib")};
#endif
#elif defined(_WIN32)
static const char *const names[] = {"OpenCL.dll"}, *const folders[] = {""};
#elif defined(__APPLE__)
static const char *const names[] = {"OpenCL"}, *const folders[] = {"/System/Library/Frameworks/OpenCL.framework/"};
#else
static const char *const names[] = {"libOpenCL.so.1", "libOpenCL.so", "libmali.so"}, *const folders[] = {""};
#endif

enum { MOST_LISTED = 16 };

MG_INLINE char lower(char letter) { return letter >= 'A' && letter <= 'Z' ? (char)(letter | 0x20) : letter; }

bool mg_cl_contains(const char *text, const char *part) {
  for (;; text++) {
    size_t same = 0;
    while (part[same] && lower(text[same]) == lower(part[same])) same++;
    if (!part[same]) return true;
    if (!*text) return false;
  }
}

void mg_cl_append(char *to, size_t size, const char *text) {
  size_t at = 0;
  while (to[at]) at++;
  while (*text && at + 1 < size) to[at++] = *text++;
  to[at] = 0;
}

void mg_cl_append_number(char *to, size_t size, int number) {
  char digits[12] = "", *first = digits + sizeof digits - 1;
  unsigned rest = number < 0 ? -(unsigned)number : (unsigned)number;
  do *--first = (char)('0' + rest % 10);
  while (rest /= 10);
  if (number < 0) *--first = '-';
  mg_cl_append(to, size, first);
}

static bool load(const char *path, mg_cl_driver *cl) {
  void *library = open_library(path);
  if (!library) return false;
  /* A Pixel's or a car's library must be switched on, and then hands out its functions itself. */
  void (*enable)(void) = (void (*)(void))find_symbol(library, "enableOpenCL");
  void *(*pointer_to)(const char *) = (void *(*)(const char *))find_symbol(library, "loadOpenCLPointer");
  if (enable) enable();
  bool whole = true;
#define LOAD(result, name, parameters) \
  whole &= (cl->name = (result(*) parameters)(pointer_to ? pointer_to(#name) : find_symbol(library, #name))) != NULL;
  MG_CL_FUNCTIONS(LOAD)
  /* A driver that has been used stays loaded: many leave threads running in their own code. */
  if (!whole && !enable) close_library(library);
  return whole;
}

static mg_status choose_device(const char *wanted, mg_cl_found *found) {
  const mg_cl_driver *cl = &found->cl;
  cl_platform_id platforms[MOST_LISTED];
  cl_device_id devices[MOST_LISTED];
  cl_uint platform_count = 0;
  mg_status status = MG_ERROR_NO_DEVICE;
  if (cl->clGetPlatformIDs(MOST_LISTED, platforms, &platform_count)) return status;
  for (cl_uint platform = 0; platform < platform_count && platform < MOST_LISTED; platform++) {
    cl_uint count = 0;
    if (cl->clGetDeviceIDs(platforms[platform], CL_DEVICE_TYPE_ALL, MOST_LISTED, devices, &count)) continue;
    for (cl_uint index = 0; index < count && index < MOST_LISTED; index++) {
      char name[MG_CL_TEXT] = "";
      cl_ulong type = 0;
      if (cl->clGetDeviceInfo(devices[index], CL_DEVICE_NAME, sizeof name - 1, name, NULL) ||
          cl->clGetDeviceInfo(devices[index], CL_DEVICE_TYPE, sizeof type, &type, NULL) ||
          !mg_cl_contains(name, wanted ? wanted : "") || (status == MG_OK && !(type & CL_DEVICE_TYPE_GPU)))
        continue;
      found->platform = platforms[platform];
      found->id = devices[index];
      status = MG_OK;
      if (type & CL_DEVICE_TYPE_GPU) return status;
    }
  }
  return status;
}

mg_status mg_cl_find(const mg_cl_options *options, mg_cl_found *found) {
  if (options->library)
    return load(options->library, &found->cl) ? choose_device(options->device, found) : MG_ERROR_NO_OPENCL;
  mg_status status = MG_ERROR_NO_OPENCL;
  for (size_t folder = 0; folder < sizeof folders / sizeof *folders; folder++)
    for (size_t name = 0; name < sizeof names / sizeof *names && status != MG_OK; name++) {
      char path[96] = "";
      mg_cl_append(path, sizeof path, folders[folder]);
      mg_cl_append(path, sizeof path, names[name]);
      if (load(path, &found->cl)) status = choose_device(options->device, found);
    }
  return status;
}
