/* Lookups that copy rows of any element type and rank. */
#include "gather.h"

#include "cpu.h"
#include "parallel.h"

MG_INLINE void copy_runs(const mg_gather_axis *along, const char *from, char *to, size_t size) {
  for (ptrdiff_t index = 0; index < along->extent; index++)
    __builtin_memcpy(to + index * along->out, from + index * along->table, size);
}

static void copy_row(const mg_gather *g, int depth, const char *from, char *to) {
  const mg_gather_axis along = g->axes[depth];
  if (depth)
    for (ptrdiff_t index = 0; index < along.extent; index++)
      copy_row(g, depth - 1, from + index * along.table, to + index * along.out);
  else if (g->run == 1) copy_runs(&along, from, to, 1);
  else if (g->run == 2) copy_runs(&along, from, to, 2);
  else if (g->run == 4) copy_runs(&along, from, to, 4);
  else copy_runs(&along, from, to, g->run);
}

enum { FEW_ROWS = 512 };

/* The size of a row of the output if it is dense, or else 0. */
static size_t dense_row_size(const mg_gather *g) {
  size_t size = g->run;
  for (int axis = 0; axis < g->inner; axis++)
    size = g->axes[axis].out == (ptrdiff_t)size ? size * (size_t)g->axes[axis].extent : 0;
  return size;
}

/* Collects each of a few scattered rows once, and copies its repeats whole from the output. */
static MG_NOINLINE void gather_repeats(const mg_gather *g, ptrdiff_t first, ptrdiff_t end, size_t size) {
  ptrdiff_t places[FEW_ROWS];
  mg_window rows;
  for (ptrdiff_t row = 0; row < g->rows; row++) places[row] = -1;
  for (ptrdiff_t count; first < end; first += count) {
    count = mg_fill_window(rows, g->ids, first, end, g->rows);
    for (ptrdiff_t index = 0; index < count; index++) {
      const ptrdiff_t row = rows[index];
      if (places[row] < 0) {
        places[row] = first + index;
        copy_row(g, g->inner - 1, g->table + row * g->table_stride, g->out + places[row] * g->out_stride);
      }
      rows[index] = places[row];
    }
    /* The rows past these are only prefetched, and the output has more rows than the table. */
    g->copy(g->out, g->out_stride, rows, count, g->out + first * g->out_stride, g->out_stride, size);
  }
}

/* Rows that are one load and one store take less time than a window of their ids would. */
MG_INLINE void copy_words(const mg_gather *given, ptrdiff_t first, ptrdiff_t end, bool is_int64, size_t size) {
  const mg_ids ids = {given->ids->data, 0, given->ids->stride, is_int64, 0};
  const ptrdiff_t rows = given->rows, table_stride = given->table_stride, out_stride = given->out_stride;
  const char *table = given->table;
  char *out = given->out;
  MG_UNROLL(1)
  for (; first < end; first++)
    __builtin_memcpy(out + first * out_stride, table + mg_row_of((ptrdiff_t)mg_id_at(&ids, first), rows) * table_stride, size);
}

MG_INLINE void copy_words_of(const mg_gather *g, ptrdiff_t first, ptrdiff_t end, size_t size) {
  if (g->ids->is_int64) copy_words(g, first, end, true, size);
  else copy_words(g, first, end, false, size);
}

static MG_NOINLINE void gather_windows(const mg_gather *g, ptrdiff_t first, ptrdiff_t end) {
  if (g->inner && g->rows <= FEW_ROWS && 2 * g->rows < end - first && dense_row_size(g)) {
    gather_repeats(g, first, end, dense_row_size(g));
    return;
  }
  mg_window rows;
  for (ptrdiff_t count; first < end; first += count) {
    count = mg_fill_window(rows, g->ids, first, end, g->rows);
    char *out = g->out + first * g->out_stride;
    if (!g->inner) g->copy(g->table, g->table_stride, rows, count, out, g->out_stride, g->run);
    else
      for (ptrdiff_t index = 0; index < count; index++)
        copy_row(g, g->inner - 1, g->table + rows[index] * g->table_stride, out + index * g->out_stride);
  }
}

static void gather_range(const void *data, ptrdiff_t first, ptrdiff_t end) {
  const mg_gather *g = data;
  if (!g->inner && g->run == 4) copy_words_of(g, first, end, 4);
  else if (!g->inner && g->run == 8) copy_words_of(g, first, end, 8);
  else if (!g->inner && g->run == 16) copy_words_of(g, first, end, 16);
  else gather_windows(g, first, end);
}

MG_INLINE bool reach(size_t *span, int64_t extent, int64_t stride) {
  return extent == 1 ||
         (stride == (ptrdiff_t)stride && mg_grow(span, (size_t)extent - 1, mg_magnitude((ptrdiff_t)stride)));
}

/* Whether each stride of the output steps past all that the smaller ones reach. */
static bool nests(const mg_gather_axis *axes, int count, size_t run) {
  for (int index = 0; index < count; index++) {
    const size_t step = mg_magnitude(axes[index].out);
    size_t inside = run;
    for (int other = 0; other < count; other++)
      if (other != index && mg_magnitude(axes[other].out) <= step)
        inside += (size_t)(axes[other].extent - 1) * mg_magnitude(axes[other].out);
    if (step < inside && axes[index].extent > 1) return false;
  }
  return true;
}

mg_status mg_plan_gather(const mg_gather_layout *layout, const void *table, const mg_ids *ids, void *out,
                         mg_gather *g) {
  g->run = 0;
  if (!layout || !layout->shape || !layout->table_strides || !layout->out_strides) return MG_ERROR_NULL;
  if (layout->rank < 1 || layout->rank > MG_GATHER_AXES) return MG_ERROR_VALUE;
  const int64_t *shape = layout->shape, *from = layout->table_strides, *to = layout->out_strides;
  bool empty = !layout->element_size;
  for (int index = 0; index < layout->rank; index++) {
    if (shape[index] < 0 || shape[index] > MG_MAX_BYTES) return MG_ERROR_SIZE;
    empty |= !shape[index];
  }
  MG_TRY(mg_embedding_check(ids, (ptrdiff_t)shape[0], NULL));
  if (empty || !ids->count) return MG_OK;
  if (!table || !out) return MG_ERROR_NULL;

  size_t table_span = g->run = layout->element_size, out_span = g->run;
  g->runs = (float)ids->count;
  if (g->run > MG_MAX_BYTES || !reach(&table_span, shape[0], from[0]) || !reach(&out_span, ids->count, to[0]))
    return MG_ERROR_SIZE;
  g->inner = 0;
  for (int index = layout->rank - 1; index; index--) {
    if (!reach(&table_span, shape[index], from[index]) || !reach(&out_span, shape[index], to[index]))
      return MG_ERROR_SIZE;
    const mg_gather_axis next = {(ptrdiff_t)shape[index], (ptrdiff_t)from[index], (ptrdiff_t)to[index]};
    if (next.table == (ptrdiff_t)g->run && next.out == (ptrdiff_t)g->run) {
      g->run *= (size_t)next.extent;
    } else if (next.extent > 1) {
      g->axes[g->inner++] = next;
      g->runs *= (float)next.extent;
    }
  }
  g->rows = (ptrdiff_t)shape[0];
  g->table_stride = (ptrdiff_t)from[0];
  g->out_stride = (ptrdiff_t)to[0];
  g->axes[g->inner] = (mg_gather_axis){ids->count, 0, g->out_stride};
  if (!nests(g->axes, g->inner + 1, g->run)) return MG_ERROR_STRIDE;
  g->ids = ids;
  g->table = table;
  g->out = out;
  return MG_OK;
}

mg_status mg_embedding_gather(const mg_gather_layout *layout, const void *table, const mg_ids *ids, void *out,
                              const mg_context *context) {
  int tier;
  mg_gather g;
  MG_TRY(mg_select_tier(&context, &tier));
  MG_TRY(mg_plan_gather(layout, table, ids, out, &g));
  if (!g.run) return MG_OK;
  if (!(g.copy = mg_rows_by_tier[tier]->copy)) return MG_ERROR_UNSUPPORTED;
  mg_share_out(context, ids->count, g.runs * (float)g.run, gather_range, &g);
  return MG_OK;
}
