/* Reading ids. */
#ifndef MG_IDS_H
#define MG_IDS_H

#include "rows.h"

MG_INLINE int64_t mg_id_at(const mg_ids *ids, ptrdiff_t index) {
  return ids->is_int64 ? ((const int64_t *)ids->data)[index * ids->stride]
                       : ((const int32_t *)ids->data)[index * ids->stride];
}

/* The result is in the table even if another thread has changed the id since it was checked. */
MG_INLINE ptrdiff_t mg_row_of(ptrdiff_t id, ptrdiff_t rows) {
  if (__builtin_expect((size_t)id < (size_t)rows, true)) return id;
  return id < 0 && id >= -rows ? id + rows : 0;
}

/* Checks a list's size and pointer, but not its values. */
mg_status mg_check_list(const mg_ids *ids);

/* Checks the offsets of bags in a list of so many ids. */
mg_status mg_check_offsets(const mg_ids *offsets, ptrdiff_t ids);

/* It is in [least, most] even if another thread has changed the offset since it was checked. */
MG_INLINE ptrdiff_t mg_bag_start(const mg_ids *offsets, ptrdiff_t bag, ptrdiff_t length, ptrdiff_t least,
                                 ptrdiff_t most) {
  if (bag == offsets->count) return most;
  return offsets->data ? mg_min(mg_max((ptrdiff_t)mg_id_at(offsets, bag), least), most) : bag * length;
}

/* Consecutive ids as row numbers, followed by those that kernels prefetch. */
enum { MG_WINDOW = 256 };
typedef ptrdiff_t mg_window[MG_WINDOW + MG_ROWS_AHEAD];

/* Fills a window from the checked ids in [first, end). Returns how many it took. */
ptrdiff_t mg_fill_window(mg_window window, const mg_ids *ids, ptrdiff_t first, ptrdiff_t end, ptrdiff_t rows);

#endif
