/* Choosing the tier and the schedule for a call. */
#ifndef MG_CPU_H
#define MG_CPU_H

#include "internal.h"

enum {
  MG_HAS_NEON = 1 << 0,
  MG_HAS_VFPV4 = 1 << 1,
  MG_HAS_DOT = 1 << 2,
  MG_HAS_I8MM = 1 << 3,
  MG_HAS_FP16 = 1 << 4, /* half-float arithmetic on vectors */
  MG_HAS_SSSE3 = 1 << 8,
  MG_HAS_SSE4 = 1 << 9,
  MG_HAS_AVX2 = 1 << 10,   /* with FMA and F16C */
  MG_HAS_AVX512 = 1 << 11, /* F, DQ, BW and VL */
  MG_HAS_VNNI = 1 << 12
};

/* The MG_HAS_ bits of this CPU, read afresh. */
unsigned mg_read_features(void);

/* What a core chooses. It never changes a packed layout, so cores can share weights. */
typedef struct mg_schedule {
  mg_blocking blocking;
} mg_schedule;

typedef struct mg_tier_entry {
  mg_tier id;
  unsigned features;
  const uint16_t *schedules; /* for each of mg_core_names, its place in mg_schedules */
} mg_tier_entry;

/* Each different one once, since most cores share theirs. */
extern const mg_schedule mg_schedules[];

/* The target's tiers from oldest to newest, and its cores with "generic" first. */
extern const mg_tier_entry mg_tiers[];
extern const int mg_tier_count;
extern const char mg_core_names[]; /* one after another, which needs no relocations, then an empty one */

/* ARM's implementer and part numbers for each of those cores, ending in a core of 0. Those with
 * MG_ONLY_R0 match only a part's variant 0, and come first. */
enum { MG_ONLY_R0 = 1 << 20 };
typedef struct mg_core_id {
  unsigned id : 21, core : 8;
} mg_core_id;
extern const mg_core_id mg_core_ids[];

/* The thread counts that tuning found, by index of tier and core, ending in a count of 0. */
typedef struct mg_thread_count {
  unsigned tier : 8, core : 8, threads : 16;
} mg_thread_count;
extern const mg_thread_count mg_thread_counts[];

/* Replaces a null context with the default one, and refuses invalid options. */
mg_status mg_check_context(const mg_context **context);

/* Checks the context likewise, and finds its tier's index in mg_tiers. */
mg_status mg_select_tier(const mg_context **context, int *tier);

/* The chip's usual schedule under a checked context. It never changes, so sizes may depend on it. */
mg_schedule mg_select_schedule(const mg_context *context, int tier);

/* The schedule for the core that this thread is on, to do so many multiply-adds. Where too few to
 * repay asking the system, it is the usual one. */
mg_schedule mg_schedule_here(const mg_context *context, int tier, float work);

#endif
