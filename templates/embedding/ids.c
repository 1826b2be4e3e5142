#include "ids.h"

mg_status mg_check_list(const mg_ids *ids) {
  size_t span = 1, bytes = 0;
  if (ids->count <= 0) return ids->count ? MG_ERROR_SIZE : MG_OK;
  if (!ids->data) return MG_ERROR_NULL;
  return mg_grow(&span, (size_t)ids->count - 1, mg_magnitude(ids->stride)) &&
                 mg_grow(&bytes, span, ids->is_int64 ? 8 : 4)
             ? MG_OK
             : MG_ERROR_SIZE;
}

/* Whether some of a list is dense and all in [0, rows), so that its copy needs no more work.
 * With no branch in them, these loops become vector code. */
MG_INLINE bool is_plain(const mg_ids *ids, ptrdiff_t first, ptrdiff_t count, ptrdiff_t rows, bool copies,
                        ptrdiff_t *restrict to) {
  if (ids->stride != 1) return false;
  if (ids->is_int64) {
    const uint64_t *list = (const uint64_t *)ids->data + first, last = (uint64_t)rows - 1;
    uint64_t signs = 0;
    for (ptrdiff_t index = 0; index < count; index++) {
      const uint64_t id = list[index];
      signs |= id | (last - id);
      if (copies) to[index] = (ptrdiff_t)id;
    }
    return !(signs >> 63);
  }
  const uint32_t *list = (const uint32_t *)ids->data + first, last = (uint32_t)mg_min(rows - 1, INT32_MAX);
  uint32_t signs = 0;
  for (ptrdiff_t index = 0; index < count; index++) {
    const uint32_t id = list[index];
    signs |= id | (last - id);
    if (copies) to[index] = (ptrdiff_t)id;
  }
  return !(signs >> 31);
}

/* Fewer ids than this are quicker one by one. */
enum { FEW = 8 };

mg_status mg_embedding_check(const mg_ids *ids, ptrdiff_t rows, ptrdiff_t *position) {
  if (!ids) return MG_ERROR_NULL;
  if (rows < 0) return MG_ERROR_SIZE;
  MG_TRY(mg_check_list(ids));
  if (ids->count >= FEW && is_plain(ids, 0, ids->count, rows, false, NULL)) return MG_OK;
  const ptrdiff_t lowest = ids->from_end ? -rows : 0;
  for (ptrdiff_t index = 0; index < ids->count; index++) {
    const int64_t id = mg_id_at(ids, index);
    if (id >= lowest && id < rows) continue;
    if (position) *position = index;
    return MG_ERROR_INDEX;
  }
  return MG_OK;
}

mg_status mg_check_offsets(const mg_ids *offsets, ptrdiff_t ids) {
  if (!offsets->data) return (offsets->count ? ids % offsets->count : ids) ? MG_ERROR_SIZE : MG_OK;
  MG_TRY(mg_check_list(offsets));
  int64_t last = 0;
  for (ptrdiff_t bag = 0; bag < offsets->count; bag++) {
    const int64_t start = mg_id_at(offsets, bag);
    if (start < last || start > (bag ? ids : 0)) return MG_ERROR_INDEX;
    last = start;
  }
  return MG_OK;
}

ptrdiff_t mg_fill_window(mg_window window, const mg_ids *ids, ptrdiff_t first, ptrdiff_t end, ptrdiff_t rows) {
  const ptrdiff_t known = mg_min(end - first, MG_WINDOW + MG_ROWS_AHEAD), taken = mg_min(known, MG_WINDOW);
  for (int index = 0; index < MG_ROWS_AHEAD; index++) window[taken + index] = 0;
  if (known < FEW || !is_plain(ids, first, known, rows, true, window))
    for (ptrdiff_t index = 0; index < known; index++)
      window[index] = mg_row_of((ptrdiff_t)mg_id_at(ids, first + index), rows);
  return taken;
}
