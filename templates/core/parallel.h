/* Sharing a call's work among the threads of its pool. */
#ifndef MG_PARALLEL_H
#define MG_PARALLEL_H

#include "internal.h"

struct mg_pool {
  int threads;
  mg_parallel_for run;
  void *user;
};

MG_INLINE int mg_threads(const mg_context *context) { return context->pool ? context->pool->threads : 1; }

/* `worker` is below the count given to mg_parallel, and no two threads have the same one at once. */
typedef void (*mg_piece)(const void *data, ptrdiff_t piece, int worker);

/* Runs every piece in [0, pieces). Each worker takes another when it is free, so a big core
 * never waits for a little core's equal share. */
void mg_parallel(const mg_pool *pool, int workers, ptrdiff_t pieces, mg_piece run, const void *data);

typedef void (*mg_range_task)(const void *data, ptrdiff_t first, ptrdiff_t end);

void mg_share_range(const mg_pool *pool, ptrdiff_t count, float bytes, mg_range_task run, const void *data);

/* Runs [0, count), which isn't empty and moves so many bytes, on as many threads as that is worth. */
MG_INLINE void mg_share_out(const mg_context *context, ptrdiff_t count, float bytes, mg_range_task run,
                            const void *data) {
  if (context->pool) mg_share_range(context->pool, count, bytes, run, data);
  else run(data, 0, count);
}

#endif
