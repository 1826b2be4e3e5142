/* The library's own threads, and pools that wrap an app's. */
#include "parallel.h"
#include "platform.h"

/* A thread polls for some tens of microseconds before it sleeps, which spans the gap between two
 * layers of a model and costs little battery. */
enum { MOST_THREADS = 256, POLLS = 2000 };

/* It is 0 where every kernel is too small to share. A pool's threads would only idle, so it has none. */
#ifndef SHARES_WORK
#define SHARES_WORK 1
#endif

typedef struct {
  mg_pool pool;
  int caller;  /* the process whose call is using the team, or 0 */
  int process; /* the process in which the threads exist */
  int started, stopping;
  int unclaimed, unfinished; /* indices of the current task */
  mg_task task;
  void *data;
  mg_lock lock;
  mg_signal posted, finished;
  mg_thread threads[];
} team;

#define LOAD(field) __atomic_load_n(&(field), __ATOMIC_ACQUIRE)
#define STORE(field, value) __atomic_store_n(&(field), value, __ATOMIC_RELEASE)
#define SWAP_IF(field, expected, value) \
  __atomic_compare_exchange_n(&(field), &(expected), value, false, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE)

MG_INLINE void relax(void) {
#if defined(__x86_64__) || defined(__i386__)
  __asm__ volatile("pause");
#elif defined(__aarch64__) || defined(__arm__)
  __asm__ volatile("isb"); /* `yield` takes no time on a core without SMT */
#endif
}

static void announce(team *self, mg_signal *signal) {
  mg_lock_take(&self->lock);
  mg_signal_all(signal);
  mg_lock_release(&self->lock);
}

static bool has_news(team *self) { return LOAD(self->unclaimed) > 0 || LOAD(self->stopping); }
static bool has_finished(team *self) { return LOAD(self->unfinished) == 0; }

static void wait_until(team *self, bool (*ready)(team *), mg_signal *signal) {
  for (int poll = 0; poll < POLLS; poll++) {
    if (ready(self)) return;
    relax();
  }
  mg_lock_take(&self->lock);
  while (!ready(self)) mg_signal_wait(signal, &self->lock);
  mg_lock_release(&self->lock);
}

/* The caller claims indices too, so it never waits for a thread that has yet to wake. */
static void claim_and_run(team *self) {
  for (int left; (left = LOAD(self->unclaimed)) > 0;) {
    if (!SWAP_IF(self->unclaimed, left, left - 1)) continue;
    self->task(self->data, left - 1);
    if (__atomic_sub_fetch(&self->unfinished, 1, __ATOMIC_ACQ_REL) == 0) announce(self, &self->finished);
  }
}

static mg_thread_result serve(void *data) {
  team *self = data;
  while (!LOAD(self->stopping)) {
    claim_and_run(self);
    wait_until(self, has_news, &self->posted);
  }
  return 0;
}

/* Also runs after a fork, where the threads are gone and the lock may be in any state. */
static MG_SETUP void start(team *self, int process) {
  self->process = process;
  self->started = self->stopping = self->unclaimed = self->unfinished = 0;
  mg_lock_init(&self->lock);
  mg_signal_init(&self->posted);
  mg_signal_init(&self->finished);
  while (self->started < self->pool.threads - 1 && mg_thread_start(&self->threads[self->started], serve, self))
    self->started++;
}

static void run_in_turn(void *user, int count, mg_task task, void *data) {
  (void)user;
  for (int index = 0; index < count; index++) task(data, index);
}

static void run_on_team(void *user, int count, mg_task task, void *data) {
  team *self = user;
  const int process = mg_process_id();
  int caller = LOAD(self->caller);
  if (caller == process || !SWAP_IF(self->caller, caller, process)) {
    run_in_turn(NULL, count, task, data);
    return;
  }
  if (self->process != process) start(self, process);
  self->task = task;
  self->data = data;
  STORE(self->unfinished, count);
  STORE(self->unclaimed, count);
  announce(self, &self->posted);
  claim_and_run(self);
  wait_until(self, has_finished, &self->finished);
  STORE(self->caller, 0);
}

static MG_SETUP mg_status allocate(int threads, size_t size, mg_pool **pool) {
  if (threads < 1 || threads > MOST_THREADS) return MG_ERROR_VALUE;
  mg_pool *made = malloc(size);
  if (!made) return MG_ERROR_MEMORY;
  made->threads = threads;
  *pool = made;
  return MG_OK;
}

MG_SETUP mg_status mg_pool_wrap(mg_parallel_for run, void *user, int threads, mg_pool **pool) {
  if (!run || !pool) return MG_ERROR_NULL;
  MG_TRY(allocate(threads, sizeof(mg_pool), pool));
  (*pool)->run = run;
  (*pool)->user = user;
  return MG_OK;
}

MG_SETUP mg_status mg_pool_create(int threads, mg_pool **pool) {
  if (!SHARES_WORK) return mg_pool_wrap(run_in_turn, NULL, threads, pool);
  mg_pool *made;
  if (!pool) return MG_ERROR_NULL;
  MG_TRY(allocate(threads, sizeof(team) + (size_t)threads * sizeof(mg_thread), &made));
  team *self = made->user = made;
  made->run = run_on_team;
  self->caller = 0;
  start(self, mg_process_id());
  if (self->started < threads - 1) {
    mg_pool_destroy(made);
    return MG_ERROR_MEMORY;
  }
  *pool = made;
  return MG_OK;
}

MG_SETUP mg_status mg_pool_destroy(mg_pool *pool) {
  team *self = SHARES_WORK && pool && pool->run == run_on_team ? pool->user : NULL;
  if (self && self->process == mg_process_id()) {
    STORE(self->stopping, 1);
    announce(self, &self->posted);
    while (self->started) mg_thread_join(self->threads[--self->started]);
    mg_signal_free(&self->posted);
    mg_signal_free(&self->finished);
  }
  free(pool);
  return MG_OK;
}
