/* The runner calls the library as a file of jobs tells it, and writes what came back to another. */
#ifndef MG_RUNNER_H
#define MG_RUNNER_H

#define MG_BUILDING /* the macros that a model's header has for apps would hide those of --name */
#include "mobilegemm.h"
#include "platform.h"

/* One argument, or one field of a structure that is an argument. */
typedef union {
  int64_t integer;
  double real;
  void *pointer;
} scalar;

typedef struct {
  const char *name;
  int (*call)(const scalar *scalars);
} entry;

/* Every function of the API that returns a status, and the peak loops. The last name is null. */
extern const entry entries[];

/* Memory between two inaccessible pages, and `margin` bytes from one of them. */
typedef struct {
  char *mapping, *data;
  size_t mapped, size;
} buffer;

int buffer_open(buffer *made, size_t size, int at_end, size_t margin);
void buffer_close(buffer *opened);

int64_t now_ns(void);
void sleep_ns(int32_t ns); /* up to a second */

/* Ends the program unless this is called again within so many seconds. 0 switches it off. */
void watchdog(unsigned seconds);

/* Keeps this thread, and those that it starts, on a mask of CPUs. Says whether it could. */
int pin(uint64_t cpus);
int current_cpu(void); /* or -1 */

/* So many calls took so long, and the core then took so long over so many cycles. */
typedef struct {
  int64_t calls, ns, cycles, cycles_ns, cpu;
} sample;

int64_t time_clock(void);
void time_steady(const entry *called, const scalar *scalars, unsigned patience, int64_t sample_ns, sample *samples,
                 size_t count);
void time_paced(const entry *called, const scalar *scalars, unsigned patience, int64_t period_ns, sample *samples,
                size_t count);

#endif
