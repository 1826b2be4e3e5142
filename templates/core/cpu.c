#include "chip.h"
#include "platform.h"

enum { FEATURES_READ = 1 << 30, MOST_BLOCKING = 65536 };

/* Multiply-adds that take a big core some tens of times as long as a system call. */
enum { WORTH_ASKING = 1 << 17 };

/* Threads that race here all store the same value, so no lock is needed. */
static unsigned features(void) {
  static unsigned known;
  unsigned bits = __atomic_load_n(&known, __ATOMIC_RELAXED);
  if (!bits) {
    mg_usual_core(); /* read now, so that a layer's first run opens no file */
    bits = mg_read_features() | FEATURES_READ;
    __atomic_store_n(&known, bits, __ATOMIC_RELAXED);
  }
  return bits;
}

MG_INLINE const char *next_name(const char *name) {
  while (*name++) continue;
  return name;
}

static MG_NOINLINE int find_core(const char *wanted) {
  int core = 0;
  for (const char *name = mg_core_names; *name; name = next_name(name), core++)
    if (strcmp(wanted, name) == 0) return core;
  return -1;
}

mg_status mg_check_context(const mg_context **context) {
  static const mg_context defaults;
  const mg_context *given = *context;
  if (!given) {
    *context = &defaults;
    return MG_OK;
  }
  if (given->scratch_size && !given->scratch) return MG_ERROR_NULL;
  if (given->blocking.rows < 0 || (unsigned)given->blocking.depth > MOST_BLOCKING ||
      (unsigned)given->blocking.block_kb > MOST_BLOCKING || (unsigned)given->blocking.pipeline > MG_PIPELINE_A55)
    return MG_ERROR_VALUE;
  return given->core && find_core(given->core) < 0 ? MG_ERROR_UNSUPPORTED : MG_OK;
}

mg_status mg_select_tier(const mg_context **context, int *tier) {
  MG_TRY(mg_check_context(context));
  const mg_tier cap = (*context)->tier;
  const bool forced = cap != MG_TIER_BEST && (*context)->force_tier;
  const unsigned missing = ~features();
  for (int index = mg_tier_count - 1; index >= 0; index--) {
    const mg_tier_entry *entry = &mg_tiers[index];
    const bool allowed = cap == MG_TIER_BEST || entry->id <= cap;
    if (forced ? entry->id == cap : allowed && !(entry->features & missing)) {
      *tier = index;
      return MG_OK;
    }
  }
  return MG_ERROR_UNSUPPORTED;
}

MG_INLINE int select_core(const mg_context *context, bool ask) {
  return context->core ? find_core(context->core) : ask ? mg_current_core() : mg_usual_core();
}

MG_NOINLINE mg_schedule mg_schedule_here(const mg_context *context, int tier, float work) {
  const int core = select_core(context, work >= WORTH_ASKING);
  mg_schedule schedule = mg_schedules[mg_tiers[tier].schedules[core]];
  if (context->blocking.rows) schedule.blocking.rows = context->blocking.rows;
  if (context->blocking.depth) schedule.blocking.depth = context->blocking.depth;
  if (context->blocking.block_kb) schedule.blocking.block_kb = context->blocking.block_kb;
  if (context->blocking.pipeline) schedule.blocking.pipeline = context->blocking.pipeline;
  return schedule;
}

mg_schedule mg_select_schedule(const mg_context *context, int tier) { return mg_schedule_here(context, tier, 0); }

MG_SETUP mg_status mg_core_selected(const mg_context *context, char *name, size_t size) {
  if (!name) return MG_ERROR_NULL;
  MG_TRY(mg_check_context(&context));
  const char *found = mg_core_names;
  for (int core = select_core(context, true); core--;) found = next_name(found);
  for (size_t length = 0; length < size; length++) {
    if (found[length]) continue;
    __builtin_memcpy(name, found, length + 1);
    return MG_OK;
  }
  return MG_ERROR_SIZE;
}

MG_SETUP mg_status mg_tuned_threads(const mg_context *context, int *threads) {
  int tier;
  if (!threads) return MG_ERROR_NULL;
  MG_TRY(mg_select_tier(&context, &tier));
  const int core = select_core(context, false);
  *threads = 1;
  for (const mg_thread_count *count = mg_thread_counts; count->threads; count++)
    if (count->tier == tier && count->core == core) *threads = count->threads;
  return MG_OK;
}

MG_SETUP mg_status mg_tier_selected(const mg_context *context, mg_tier *tier) {
  int index;
  if (!tier) return MG_ERROR_NULL;
  MG_TRY(mg_select_tier(&context, &index));
  *tier = mg_tiers[index].id;
  return MG_OK;
}

MG_SETUP mg_status mg_tier_supported(mg_tier tier) {
  for (int index = 0; index < mg_tier_count; index++)
    if (mg_tiers[index].id == tier && !(mg_tiers[index].features & ~features())) return MG_OK;
  return MG_ERROR_UNSUPPORTED;
}
