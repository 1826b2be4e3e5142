/* Lookups and bags that read a table as floats. */
#include "cpu.h"
#include "parallel.h"
#include "ids.h"
#include "view.h"

typedef struct {
  const mg_rows_kernels *kernels;
  const mg_table *table;
  const mg_ids *ids;
  const mg_bags *bags;
  mg_rows_out out;
} call;

/* Checks everything but the bags, for an output of so many rows, and chooses the kernels. */
static mg_status prepare(call *c, ptrdiff_t out_rows, const mg_context **context) {
  static const unsigned char element_sizes[] = {[MG_F32] = 4, [MG_F16] = 2, [MG_INT8] = 1};
  const mg_table *table = c->table;
  const mg_shape shape = {out_rows, table->columns, table->rows, 1, 1};
  int tier;
  MG_TRY(mg_check_shape(&shape));
  if ((unsigned)table->precision > MG_INT8) return MG_ERROR_VALUE;
  MG_TRY(mg_select_tier(context, &tier));
  c->kernels = mg_rows_by_tier[tier];
  MG_TRY(mg_embedding_check(c->ids, table->rows, NULL));
  if (mg_is_empty(&shape)) return MG_OK;
  const mg_strides from = {table->row_stride, table->column_stride, 0, 0};
  const mg_strides to = {c->out.row_stride, c->out.column_stride, 0, 0};
  if (table->rows) {
    MG_TRY(mg_check_input(table->data, &from, &shape, table->rows, shape.n, element_sizes[table->precision]));
    if (table->precision == MG_INT8 && !table->scales) return MG_ERROR_NULL;
  }
  return mg_check_output(c->out.data, &to, &shape, sizeof(float));
}

MG_INLINE float bytes_read(const call *c) { return (float)c->ids->count * (float)c->table->columns * 4; }

static void look_up(const void *data, ptrdiff_t first, ptrdiff_t end) {
  const call *c = data;
  mg_window rows;
  mg_rows_out out = c->out;
  for (ptrdiff_t count; first < end; first += count) {
    count = mg_fill_window(rows, c->ids, first, end, c->table->rows);
    out.data = c->out.data + first * out.row_stride;
    c->kernels->expand[c->table->precision](c->table, rows, count, &out);
  }
}

mg_status mg_embedding_lookup(const mg_table *table, const mg_ids *ids, float *out, ptrdiff_t row_stride,
                              ptrdiff_t column_stride, const mg_context *context) {
  if (!table || !ids) return MG_ERROR_NULL;
  call c = {NULL, table, ids, NULL, {out, row_stride, column_stride}};
  MG_TRY(prepare(&c, ids->count, &context));
  if (!c.kernels->expand[table->precision]) return MG_ERROR_UNSUPPORTED;
  if (ids->count && table->columns) mg_share_out(context, ids->count, bytes_read(&c), look_up, &c);
  return MG_OK;
}

/* Windows of ids run across the bags, so that a short bag prefetches the next one's rows. */
static void sum_bags(const void *data, ptrdiff_t bag, ptrdiff_t end) {
  enum { MOST_SUMS = 128 };
  const call *c = data;
  const mg_ids offsets = c->bags->offsets;
  const bool mean = c->bags->mode == MG_BAG_MEAN;
  const ptrdiff_t length = offsets.data ? 0 : c->ids->count / offsets.count;
  ptrdiff_t start = mg_bag_start(&offsets, bag, length, 0, c->ids->count), at = start;
  const ptrdiff_t last = mg_bag_start(&offsets, end, length, at, c->ids->count);
  mg_window rows;
  mg_rows_sum sums[MOST_SUMS];
  mg_rows_out out = c->out;
  while (bag < end) {
    const ptrdiff_t window_end = at + mg_fill_window(rows, c->ids, at, last, c->table->rows);
    const bool resume = at > start;
    ptrdiff_t count = 0;
    out.data = c->out.data + bag * out.row_stride;
    while (count < MOST_SUMS && bag < end) {
      const ptrdiff_t stop = mg_bag_start(&offsets, bag + 1, length, at, last);
      if (stop > window_end) {
        if (at < window_end) sums[count++] = (mg_rows_sum){(int)(window_end - at), 1};
        at = window_end;
        break;
      }
      sums[count++] = (mg_rows_sum){(int)(stop - at), mean && stop > start ? 1 / (float)(stop - start) : 1};
      start = at = stop;
      bag++;
    }
    c->kernels->sum[c->table->precision](c->table, rows, sums, count, &out, resume);
  }
}

mg_status mg_embedding_bag(const mg_table *table, const mg_ids *ids, const mg_bags *bags, float *out,
                           ptrdiff_t row_stride, ptrdiff_t column_stride, const mg_context *context) {
  if (!table || !ids || !bags) return MG_ERROR_NULL;
  if ((unsigned)bags->mode > MG_BAG_MEAN) return MG_ERROR_VALUE;
  const ptrdiff_t count = bags->offsets.count;
  call c = {NULL, table, ids, bags, {out, row_stride, column_stride}};
  MG_TRY(prepare(&c, count, &context));
  MG_TRY(mg_check_offsets(&bags->offsets, ids->count));
  if (!c.kernels->sum[table->precision]) return MG_ERROR_UNSUPPORTED;
  if (count && table->columns) mg_share_out(context, count, bytes_read(&c), sum_bags, &c);
  return MG_OK;
}

mg_status mg_embedding_convert(const float *from, ptrdiff_t rows, ptrdiff_t columns, mg_precision precision, void *to,
                               float *scales, int *fits, const mg_context *context) {
  const mg_shape shape = {rows, columns, 1, 1, 1};
  const mg_strides dense = {columns, 1, 0, 0};
  int tier;
  MG_TRY(mg_check_shape(&shape));
  if (precision != MG_F16 && precision != MG_INT8) return MG_ERROR_VALUE;
  MG_TRY(mg_select_tier(&context, &tier));
  if (!mg_is_empty(&shape)) MG_TRY(mg_check_input(from, &dense, &shape, rows, columns, sizeof(float)));
  if (rows && ((columns && !to) || (precision == MG_INT8 && !scales))) return MG_ERROR_NULL;

  const mg_rows_kernels *kernels = mg_rows_by_tier[tier];
  const bool finite = precision == MG_INT8 || kernels->to_halves(from, rows * columns, to);
  if (precision == MG_INT8 && columns) kernels->to_levels(from, rows, columns, to, scales);
  else if (precision == MG_INT8) MG_UNROLL(1) for (ptrdiff_t row = 0; row < rows; row++) scales[row] = __FLT_MIN__;
  if (fits) *fits = finite;
  return MG_OK;
}
