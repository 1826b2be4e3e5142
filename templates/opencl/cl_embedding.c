/* Embedding lookups, bags and gathers. */
#include "cl_sources.h"
#include "gather.h"

/* Uploads checked ids as row numbers. With bags, each one's start follows, and then the last one's end. */
static mg_status upload_list(mg_cl_device *device, const mg_ids *ids, ptrdiff_t rows, const mg_bags *bags,
                             cl_mem *memory) {
  const ptrdiff_t count = ids->count, starts = bags ? bags->offsets.count + 1 : 0;
  if (count > MG_CL_MOST_BYTES / 4 - starts) return MG_ERROR_DEVICE_LIMIT;
  const size_t size = (size_t)(count + starts) * sizeof(int32_t);
  int32_t *list = malloc(size);
  if (!list) return MG_ERROR_MEMORY;
  mg_window window;
  for (ptrdiff_t first = 0; first < count;) {
    const ptrdiff_t taken = mg_fill_window(window, ids, first, count, rows);
    for (ptrdiff_t index = 0; index < taken; index++) list[first++] = (int32_t)window[index];
  }
  for (ptrdiff_t bag = 0, start = 0; bag < starts; bag++)
    list[count + bag] = (int32_t)(start = mg_bag_start(&bags->offsets, bag, count / (starts - 1), start, count));
  const mg_status status = mg_cl_allocate(device, list, size, memory);
  free(list);
  return status;
}

/* A lookup if there are no bags. */
static mg_status expand(const mg_cl_context *call, const mg_cl_table *table, const mg_ids *ids, const mg_bags *bags,
                        const mg_cl_view *out, const mg_strides *to) {
  mg_cl_device *device = call->device;
  if (!table || !ids) return MG_ERROR_NULL;
  const mg_shape shape = {bags ? bags->offsets.count : ids->count, table->columns, table->rows, 1, 1};
  MG_TRY(mg_check_shape(&shape));
  if ((unsigned)table->precision > MG_INT8 || (bags && (unsigned)bags->mode > MG_BAG_MEAN)) return MG_ERROR_VALUE;
  MG_TRY(mg_embedding_check(ids, table->rows, NULL));
  if (bags) MG_TRY(mg_check_offsets(&bags->offsets, ids->count));
  if (mg_is_empty(&shape)) return MG_OK;
  MG_TRY(mg_cl_check_output(device, out, to, &shape, sizeof(float)));
  const size_t size = sizeof(float) >> table->precision;
  const mg_strides from = {table->row_stride, table->column_stride, 0, 0}, dense = {1, 1, 0, 0};
  const bool scaled = table->rows && table->precision == MG_INT8;
  if (table->rows) MG_TRY(mg_cl_check_input(device, &table->data, &from, &shape, table->rows, shape.n, size));
  if (scaled) MG_TRY(mg_cl_check_input(device, &table->scales, &dense, &shape, table->rows, 1, sizeof(float)));

  const mg_cl_kernel *kernel;
  cl_mem list;
  MG_TRY(mg_cl_kernel_for(device, &mg_cl_bag_source, (mg_cl_macros){0}, &kernel));
  MG_TRY(upload_list(device, ids, table->rows, bags, &list));
  const mg_shape quads = {shape.m, mg_divide_up(shape.n, 4), 0, 1, 1};
  const mg_cl_bag_parameters p = {mg_cl_extents_of(&quads),
                                  (int)shape.n,
                                  table->precision,
                                  bags && bags->mode == MG_BAG_MEAN,
                                  bags ? (int)ids->count : -1,
                                  (int)(table->scales.offset / sizeof(float)),
                                  mg_cl_matrix_of(&table->data, &from, size),
                                  mg_cl_matrix_of(out, to, sizeof(float))};
  const cl_mem memory[] = {table->rows ? table->data.buffer->memory : list,
                           scaled ? table->scales.buffer->memory : list, list, out->buffer->memory};
  mg_cl_launch launch = {
      MG_CL_ARGUMENTS(p, memory), 0, {(size_t)p.quads.count, 1, 1}, {(size_t)call->schedule.group, 1, 1}};
  return mg_cl_release(device, list, mg_cl_run(device, kernel, &launch));
}

mg_status mg_cl_embedding_lookup(const mg_cl_table *table, const mg_ids *ids, const mg_cl_view *out,
                                 ptrdiff_t row_stride, ptrdiff_t column_stride, const mg_cl_context *context) {
  const mg_strides to = {row_stride, column_stride, 0, 0};
  MG_CL_CALL(context, expand(&call, table, ids, NULL, out, &to));
}

mg_status mg_cl_embedding_bag(const mg_cl_table *table, const mg_ids *ids, const mg_bags *bags, const mg_cl_view *out,
                              ptrdiff_t row_stride, ptrdiff_t column_stride, const mg_cl_context *context) {
  const mg_strides to = {row_stride, column_stride, 0, 0};
  if (!bags) return MG_ERROR_NULL;
  MG_CL_CALL(context, expand(&call, table, ids, bags, out, &to));
}

/* One launch of a gather. Its columns are the contiguous run, and its batches are the ids. */
typedef struct {
  const mg_cl_context *call;
  const mg_gather *g;
  size_t unit;
  mg_shape shape;
  mg_strides from, to;
  cl_mem list;
} copies;

/* The kernel takes a row's two innermost axes, and this walks the others. */
static mg_status copy_axes(const copies *c, int axis, mg_cl_view from, mg_cl_view to) {
  if (axis < 2) return mg_cl_queue_copy(c->call, &c->shape, c->unit, &from, &c->from, &to, &c->to, c->list);
  const mg_gather_axis *along = &c->g->axes[axis];
  for (ptrdiff_t index = 0; index < along->extent; index++) {
    MG_TRY(copy_axes(c, axis - 1, from, to));
    from.offset += (size_t)along->table;
    to.offset += (size_t)along->out;
  }
  return MG_OK;
}

static mg_status gather(const mg_cl_context *call, const mg_gather_layout *layout, const mg_cl_view *table,
                        const mg_ids *ids, const mg_cl_view *out) {
  mg_gather g;
  if (!table || !out) return MG_ERROR_NULL;
  MG_TRY(mg_plan_gather(layout, table->buffer, ids, out->buffer, &g));
  if (!g.run) return MG_OK;
  if (g.rows > MG_CL_MOST_BYTES) return MG_ERROR_DEVICE_LIMIT;

  /* Elements move in the largest unit, up to 16 bytes, that every address is a multiple of. */
  mg_cl_reach in_table = {0, g.run}, in_out = {0, g.run};
  size_t addresses = 16 | g.run | table->offset | out->offset | (size_t)(g.table_stride | g.out_stride);
  mg_cl_extend(&in_table, g.rows, g.table_stride);
  mg_cl_extend(&in_out, ids->count, g.out_stride);
  for (const mg_gather_axis *axis = g.axes; axis < g.axes + g.inner; axis++) {
    mg_cl_extend(&in_table, axis->extent, axis->table);
    mg_cl_extend(&in_out, axis->extent, axis->out);
    addresses |= (size_t)(axis->table | axis->out);
  }
  MG_TRY(mg_cl_check_reach(call->device, table, in_table));
  MG_TRY(mg_cl_check_reach(call->device, out, in_out));
  const ptrdiff_t unit = (ptrdiff_t)(addresses & -addresses);
  const mg_gather_axis none = {1, 0, 0}, rows = g.inner > 0 ? g.axes[0] : none, planes = g.inner > 1 ? g.axes[1] : none;
  copies c = {call,
              &g,
              (size_t)unit,
              {rows.extent, (ptrdiff_t)g.run / unit, 0, ids->count, planes.extent},
              {rows.table / unit, 1, g.table_stride / unit, planes.table / unit},
              {rows.out / unit, 1, g.out_stride / unit, planes.out / unit},
              NULL};
  MG_TRY(upload_list(call->device, ids, g.rows, NULL, &c.list));
  return mg_cl_release(call->device, c.list, copy_axes(&c, g.inner - 1, *table, *out));
}

mg_status mg_cl_embedding_gather(const mg_gather_layout *layout, const mg_cl_view *table, const mg_ids *ids,
                                 const mg_cl_view *out, const mg_cl_context *context) {
  MG_CL_CALL(context, gather(&call, layout, table, ids, out));
}
