/* Guarded memory, the clock and the scheduler. */
#include "runner.h"

enum { GUARD = 64 * 1024 }; /* a multiple of every page size */

#ifdef _WIN32

void *VirtualAlloc(void *, size_t, unsigned long, unsigned long);
int VirtualFree(void *, size_t, unsigned long);
void Sleep(unsigned long);
int QueryPerformanceCounter(int64_t *);
int QueryPerformanceFrequency(int64_t *);
enum { MEM_COMMIT = 0x1000, MEM_RESERVE = 0x2000, MEM_RELEASE = 0x8000, NO_ACCESS = 1, READ_WRITE = 4 };

static char *reserve(size_t size) { return VirtualAlloc(NULL, size, MEM_RESERVE, NO_ACCESS); }
static int allow(char *at, size_t size) { return !!VirtualAlloc(at, size, MEM_COMMIT, READ_WRITE); }
void buffer_close(buffer *opened) { VirtualFree(opened->mapping, 0, MEM_RELEASE); }

int64_t now_ns(void) {
  int64_t ticks, rate;
  QueryPerformanceCounter(&ticks);
  QueryPerformanceFrequency(&rate);
  return ticks / rate * 1000000000 + ticks % rate * 1000000000 / rate;
}

void sleep_ns(int32_t ns) { Sleep((unsigned long)ns / 1000000); }
void watchdog(unsigned seconds) { (void)seconds; } /* left to whoever started the program */

#else

typedef struct {
  long seconds, nanoseconds;
} moment;
void *mmap(void *, size_t, int, int, int, long);
int mprotect(void *, size_t, int);
int munmap(void *, size_t);
int clock_gettime(int, moment *);
int nanosleep(const moment *, moment *);
unsigned alarm(unsigned);
enum { NO_ACCESS = 0, READ_WRITE = 3, MAP_PRIVATE = 2, CLOCK_MONOTONIC_RAW = 4 };
#ifdef __APPLE__
enum { MAP_ANONYMOUS = 0x1000 };
#else
enum { MAP_ANONYMOUS = 0x20 };
#endif

static char *reserve(size_t size) {
  char *mapping = mmap(NULL, size, NO_ACCESS, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return mapping == (char *)-1 ? NULL : mapping;
}
static int allow(char *at, size_t size) { return mprotect(at, size, READ_WRITE) == 0; }
void buffer_close(buffer *opened) { munmap(opened->mapping, opened->mapped); }

int64_t now_ns(void) {
  moment now;
  clock_gettime(CLOCK_MONOTONIC_RAW, &now);
  return (int64_t)now.seconds * 1000000000 + now.nanoseconds;
}

void sleep_ns(int32_t ns) { nanosleep(&(moment){ns / 1000000000, ns % 1000000000}, NULL); }
void watchdog(unsigned seconds) { alarm(seconds); }

#endif

#ifdef __linux__

int sched_setaffinity(int, size_t, const void *);
int sched_getcpu(void);

int pin(uint64_t cpus) { return sched_setaffinity(0, sizeof cpus, &cpus) == 0; }
int current_cpu(void) { return sched_getcpu(); }

#else

int pin(uint64_t cpus) { return cpus == 0; }
int current_cpu(void) { return -1; }

#endif

int buffer_open(buffer *made, size_t size, int at_end, size_t margin) {
  if (size > SIZE_MAX - 4 * GUARD) return 0;
  const size_t usable = size ? (size + margin + GUARD - 1) / GUARD * GUARD : GUARD;
  made->size = size;
  made->mapped = usable + 2 * GUARD;
  made->mapping = reserve(made->mapped);
  if (!made->mapping) return 0;
  made->data = made->mapping + GUARD + (at_end ? usable - size - margin : margin);
  return allow(made->mapping + GUARD, usable);
}
