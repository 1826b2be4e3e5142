#include "parallel.h"
#include "float_mode.h"

/* Each worker starts on its own run of neighbouring pieces, and then helps with the others'. What it
 * reads was then mostly written by itself in the step before, and is still in its own cache. */
enum { MOST_RUNS = 8 };

typedef struct {
  struct {
    _Alignas(64) ptrdiff_t next;
    ptrdiff_t end;
  } runs[MOST_RUNS];
  int count;
  mg_piece run;
  const void *data;
  mg_float_mode mode;
} queue;

static void drain(void *shared, int worker) {
  queue *work = shared;
  for (int turn = 0, own = worker % work->count; turn < work->count; turn++, own = (own + 1) % work->count) {
    ptrdiff_t piece;
    while ((piece = __atomic_fetch_add(&work->runs[own].next, 1, __ATOMIC_RELAXED)) < work->runs[own].end)
      work->run(work->data, piece, worker);
  }
}

/* Workers round and flush denormals as the caller does, so a result doesn't depend on its thread. */
static void drain_as_caller(void *shared, int worker) {
  const mg_float_mode own = mg_get_float_mode();
  mg_set_float_mode(((queue *)shared)->mode);
  drain(shared, worker);
  mg_set_float_mode(own);
}

void mg_parallel(const mg_pool *pool, int workers, ptrdiff_t pieces, mg_piece run, const void *data) {
  workers = (int)mg_min(workers, pieces);
  if (workers <= 1) {
    for (ptrdiff_t piece = 0; piece < pieces; piece++) run(data, piece, 0);
    return;
  }
  queue work;
  work.count = (int)mg_min(workers, MOST_RUNS), work.run = run, work.data = data, work.mode = mg_get_float_mode();
  const ptrdiff_t each = mg_divide_up(pieces, work.count);
  for (int n = 0; n < work.count; n++) work.runs[n].next = n * each, work.runs[n].end = mg_min((n + 1) * each, pieces);
  pool->run(pool->user, workers, drain_as_caller, &work);
}

typedef struct {
  mg_range_task run;
  const void *data;
  ptrdiff_t count, step;
} pieces;

static void run_piece(const void *data, ptrdiff_t piece, int worker) {
  const pieces *all = data;
  const ptrdiff_t first = piece * all->step;
  (void)worker;
  all->run(all->data, first, first + mg_min(all->step, all->count - first));
}

void mg_share_range(const mg_pool *pool, ptrdiff_t count, float bytes, mg_range_task run, const void *data) {
  enum { PIECE_BYTES = 256 << 10, MOST_PIECES = 1024 };
  const int wanted = bytes < (float)MOST_PIECES * PIECE_BYTES ? (int)(bytes / PIECE_BYTES) : MOST_PIECES;
  const pieces all = {run, data, count, mg_divide_up(count, mg_max(wanted, 1))};
  mg_parallel(pool, pool->threads, mg_divide_up(count, all.step), run_piece, &all);
}
