/* Small helpers that every file of the library shares. */
#ifndef MG_INTERNAL_H
#define MG_INTERNAL_H

#include <stdbool.h>

#define MG_BUILDING
#include "private.h"

#define MG_INLINE static inline __attribute__((always_inline, unused))
#define MG_NOINLINE __attribute__((noinline))
/* For code that runs only while setting up, and so is compiled for size. */
#ifdef __clang__
#define MG_SETUP __attribute__((minsize))
#else
#define MG_SETUP __attribute__((cold))
#endif

/* Goes before a loop. NDK r23's clang doesn't know GCC's spelling. */
#define MG_PRAGMA(text) _Pragma(#text)
#ifdef __clang__
#define MG_UNROLL(times) MG_PRAGMA(unroll times)
#else
#define MG_UNROLL(times) MG_PRAGMA(GCC unroll times)
#endif

/* Returns from the caller if a step fails. */
#define MG_TRY(step)                      \
  do {                                    \
    const mg_status failure = (step);     \
    if (failure != MG_OK) return failure; \
  } while (0)

/* States what a kernel or a driver asks of its caller. With MG_CHECKED defined, as in the tests, a
 * false condition stops the program. Otherwise it is only type-checked, and leaves no code. */
#ifdef MG_CHECKED
#define MG_ASSERT(condition) ((condition) ? (void)0 : __builtin_trap())
#else
#define MG_ASSERT(condition) ((void)sizeof(!(condition)))
#endif

/* Packed data and scratch start on a cache line. */
enum { MG_LINE = 64 };

MG_INLINE ptrdiff_t mg_min(ptrdiff_t a, ptrdiff_t b) { return a < b ? a : b; }
MG_INLINE ptrdiff_t mg_max(ptrdiff_t a, ptrdiff_t b) { return a > b ? a : b; }
MG_INLINE size_t mg_magnitude(ptrdiff_t a) { return a < 0 ? -(size_t)a : (size_t)a; }
MG_INLINE ptrdiff_t mg_divide_up(ptrdiff_t a, ptrdiff_t b) { return (a - 1) / b + 1; }

/* `unit` is a power of two. */
MG_INLINE ptrdiff_t mg_round_up(ptrdiff_t value, ptrdiff_t unit) { return (value + unit - 1) & -unit; }

MG_INLINE void *mg_align(void *memory) { return (char *)memory + (-(uintptr_t)memory & (MG_LINE - 1)); }

/* The most bytes that one operand may span. It leaves room to round any size up. */
#define MG_MAX_BYTES (PTRDIFF_MAX - 65536)

/* Adds count * size to *total, and returns false if that passes MG_MAX_BYTES. */
MG_INLINE bool mg_grow(size_t *total, size_t count, size_t size) {
  return !__builtin_mul_overflow(count, size, &size) && !__builtin_add_overflow(*total, size, total) &&
         *total <= MG_MAX_BYTES;
}

#endif
