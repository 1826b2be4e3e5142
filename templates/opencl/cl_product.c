/* The one launcher for products, and the steps that make their operands ready. */
#include "cl_product.h"

enum {
  SMALL_ROWS = 4,   /* the tile for products that can't fill the device with the schedule's */
  GROUP_WIDTH = 16, /* quads side by side in a group that has several rows of tiles */
  SPLIT_WIDTH = 8,  /* the same in a group that shares the depth: a cache line of B or two */
  MOST_SLICES = 16,
  LEAST_SLICE = 8,        /* a share of the depth that repays a barrier */
  LEAST_ALIGNED = 1 << 17 /* multiply-adds that repay building a second program, for aligned loads */
};

MG_INLINE float busy_items(const mg_cl_context *call) {
  return (float)call->device->units * (float)call->schedule.busy;
}

size_t mg_cl_slices(const mg_cl_context *call, float tiles, ptrdiff_t depth) {
  /* A Mali's local memory is its ordinary cache, so sharing through it gains nothing. */
  if (call->variant == MG_CL_MALI || tiles >= busy_items(call) || depth < 4 * LEAST_SLICE) return 1;
  return 4 * tiles >= busy_items(call) || depth < MOST_SLICES * LEAST_SLICE ? 4 : MOST_SLICES;
}

MG_INLINE float tile_count(const mg_shape *s, int rows, int quads) {
  return (float)mg_divide_up(s->m, rows) * (float)mg_divide_up(s->n, 4 * quads) * (float)(s->batches * s->planes);
}

MG_INLINE bool in_quads(const mg_cl_matrix *m, int stride) { return !((m->at | stride | m->batch | m->plane) & 3); }

static mg_cl_macros choose_tile(const mg_cl_context *call, const mg_shape *s, const mg_cl_product *product) {
  const mg_cl_product_parameters *p = &product->p;
  mg_cl_macros tile = {.form = product->form, .rows = call->schedule.rows, .quads = call->schedule.quads};
  const float busy = busy_items(call);
  if (s->m == 1) tile.rows = tile.quads = 1;
  /* Integer tiles hold unpacked bytes as well as their sums. */
  if (tile.form == FORM_WORDS || s->n < 8 * GROUP_WIDTH || 4 * tile_count(s, tile.rows, tile.quads) < busy)
    tile.quads = 1;
  if (tile.rows > SMALL_ROWS && (s->m <= SMALL_ROWS || 4 * tile_count(s, tile.rows, tile.quads) < busy))
    tile.rows = SMALL_ROWS, tile.quads = 1;
  /* Mobile GPUs load four floats at once from any address. Others need to be told of the alignment. */
  tile.aligned =
      call->variant == MG_CL_GENERIC && 4 * tile_count(s, 1, 1) * (float)s->k >= LEAST_ALIGNED &&
      in_quads(&p->a, p->a.row) &&
      (tile.form == FORM_COLUMNS ? in_quads(&p->b, p->b.column) : in_quads(&p->b, p->b.row | p->last_column));
  return tile;
}

mg_status mg_cl_queue_product(const mg_cl_context *call, const mg_shape *s, mg_cl_product *product) {
  mg_cl_product_parameters *p = &product->p;
  p->m = (int)s->m, p->n = (int)s->n, p->k = (int)s->k, p->planes = (int)s->planes;
  p->has_terms = product->terms != NULL;
  mg_cl_macros tile = choose_tile(call, s, product);
  const size_t slices =
      tile.rows * tile.quads > SMALL_ROWS ? 1 : mg_cl_slices(call, tile_count(s, tile.rows, tile.quads), s->k);
  tile.split = slices > 1;
  const mg_cl_kernel *kernel;
  MG_TRY(mg_cl_kernel_for(call->device, &mg_cl_product_source, tile, &kernel));

  /* A kernel is given some buffer for each one that it won't read. */
  const cl_mem spare = product->a;
  const cl_mem memory[] = {product->a,
                           product->b,
                           product->c,
                           product->terms ? product->terms : spare,
                           product->a_lines ? product->a_lines : spare,
                           product->b_lines ? product->b_lines : spare};
  const size_t group = (size_t)call->schedule.group, tiles_down = (size_t)mg_divide_up(s->m, tile.rows);
  const size_t width = tile.split ? SPLIT_WIDTH : tiles_down == 1 || group < GROUP_WIDTH ? group : GROUP_WIDTH;
  mg_cl_launch launch = {MG_CL_ARGUMENTS(*p, memory),
                         (size_t)(16 * tile.rows * tile.quads),
                         {0, tiles_down, 0},
                         {width, tile.split ? 1 : group / width, slices}};
  mg_cl_fit_group(call->device, kernel, &launch);
  launch.items[0] = (size_t)mg_divide_up(s->n, 4 * tile.quads * (ptrdiff_t)launch.group[0]) * launch.group[0];
  launch.items[2] = (size_t)(s->batches * s->planes) * launch.group[2];
  return mg_cl_run(call->device, kernel, &launch);
}

/* An operand's own stack of matrices, with one for each axis that it is broadcast along. */
MG_INLINE mg_shape own_shape(const mg_shape *shape, const mg_strides *strides, ptrdiff_t rows, ptrdiff_t columns) {
  return (mg_shape){rows, columns, 0, strides->batch ? shape->batches : 1, strides->plane ? shape->planes : 1};
}

static mg_status take_rows(const mg_cl_context *call, mg_cl_use use, const mg_shape *own, mg_cl_view *view,
                           mg_strides *strides) {
  if (strides->column == 1 || own->n == 1) return MG_OK;
  const mg_cl_view from = *view;
  const mg_strides from_strides = *strides;
  MG_TRY(mg_cl_working(call->device, use, own, own->m, mg_round_up(own->n, 4), sizeof(float), view, strides));
  return mg_cl_queue_copy(call, own, sizeof(float), &from, &from_strides, view, strides, NULL);
}

mg_status mg_cl_take_floats(const mg_cl_context *call, const mg_shape *shape, const mg_cl_view *a,
                            const mg_strides *a_strides, mg_cl_product *product) {
  mg_cl_view view = *a;
  mg_strides strides = *a_strides;
  const mg_shape own = own_shape(shape, &strides, shape->m, shape->k);
  MG_TRY(take_rows(call, MG_CL_FOR_A, &own, &view, &strides));
  if (shape->m == 1) strides.row = 0;
  product->a = view.buffer->memory;
  product->p.a = mg_cl_matrix_of(&view, &strides, sizeof(float));
  return MG_OK;
}

MG_INLINE mg_strides flipped(mg_strides s) { return (mg_strides){s.column, s.row, s.batch, s.plane}; }

mg_status mg_cl_take_words(const mg_cl_context *call, const mg_shape *shape, bool is_b, mg_cl_origin origin,
                           const mg_cl_view *view, const mg_strides *strides, mg_cl_product *product) {
  mg_cl_device *device = call->device;
  const ptrdiff_t count = is_b ? shape->n : shape->m, words = mg_cl_quads(shape->k);
  const mg_shape own = own_shape(shape, strides, count, 1);
  mg_cl_view packed, lines;
  mg_strides to, line_strides;
  /* B's last quad may take in columns that were never written. Their sums are dropped. */
  MG_TRY(is_b ? mg_cl_working(device, MG_CL_FOR_B, &own, words, mg_round_up(count, 4), 4, &packed, &to)
              : mg_cl_working(device, MG_CL_FOR_A, &own, count, mg_round_up(words, 4), 4, &packed, &to));
  MG_TRY(mg_cl_working(device, is_b ? MG_CL_FOR_B_TERMS : MG_CL_FOR_A_TERMS, &own, count, 1, sizeof(mg_cl_line), &lines,
                       &line_strides));
  line_strides.row = !is_b, line_strides.column = is_b;
  *(is_b ? &product->b : &product->a) = packed.buffer->memory;
  *(is_b ? &product->b_lines : &product->a_lines) = lines.buffer->memory;
  *(is_b ? &product->p.b : &product->p.a) = mg_cl_matrix_of(&packed, &to, 4);
  *(is_b ? &product->p.b_lines : &product->p.a_lines) = mg_cl_matrix_of(&lines, &line_strides, sizeof(mg_cl_line));

  /* With no depth there is nothing to read, and the lines' sums are zero. */
  if (!shape->k) view = &packed;
  const bool floats = origin == MG_CL_FROM_FLOAT;
  const mg_strides from = is_b ? flipped(*strides) : *strides, along_lines = is_b ? flipped(to) : to;
  const mg_cl_pack_parameters p = {mg_cl_extents_of(&own),
                                   (int)shape->k,
                                   floats,
                                   origin == MG_CL_FROM_UINT8 ? 0x80 : 0,
                                   mg_cl_matrix_of(view, &from, floats ? sizeof(float) : 1),
                                   mg_cl_matrix_of(&packed, &along_lines, 4)};
  const size_t slices = mg_cl_slices(call, (float)p.lines.count, shape->k);
  const mg_cl_kernel *kernel;
  MG_TRY(mg_cl_kernel_for(device, &mg_cl_pack_source, (mg_cl_macros){FORM_WORDS, 1, 1, slices > 1, 0}, &kernel));
  const cl_mem memory[] = {view->buffer->memory, packed.buffer->memory, lines.buffer->memory};
  mg_cl_launch launch = {MG_CL_ARGUMENTS(p, memory),
                         sizeof(int),
                         {(size_t)p.lines.count, 1, 1},
                         {slices > 1 ? SPLIT_WIDTH : (size_t)call->schedule.group, 1, slices}};
  return mg_cl_run(device, kernel, &launch);
}

/* ---- Float GEMM ---- */

MG_INLINE bool reads_rows(const mg_operands *o) { return o->b_strides.column == 1 && o->shape.n >= 4; }

/* The elements that must be copied first, with a little for each column that a quad would waste
 * and for an output that can't be stored in quads. */
static float awkwardness(const mg_operands *o) {
  const float m = (float)o->shape.m, n = (float)o->shape.n, k = (float)o->shape.k;
  return (o->a_strides.column == 1 ? 0 : m * k) + (reads_rows(o) || o->b_strides.row == 1 ? 0 : k * n) +
         (o->c_strides.column == 1 ? 0 : m * n / 4) + (n == 1 && m > 1 ? m * k / 8 : 0);
}

static mg_status gemm(const mg_cl_context *call, mg_operands o, float alpha, float beta) {
  const mg_cl_device *device = call->device;
  const mg_shape *shape = &o.shape;
  MG_TRY(mg_check_shape(shape));
  if (mg_is_empty(shape)) return MG_OK;
  MG_TRY(mg_cl_check_output(device, o.c, &o.c_strides, shape, sizeof(float)));
  const bool adds = alpha != 0 && shape->k;
  if (adds) {
    MG_TRY(mg_cl_check_input(device, o.a, &o.a_strides, shape, shape->m, shape->k, sizeof(float)));
    MG_TRY(mg_cl_check_input(device, o.b, &o.b_strides, shape, shape->k, shape->n, sizeof(float)));
    mg_simplify(&o);
    mg_operands other = o;
    mg_transpose(&other);
    if (awkwardness(&other) < awkwardness(&o)) o = other;
  } else {
    o = (mg_operands){o.shape, o.c, o.c, o.c, {0, 1, 0, 0}, {1, 0, 0, 0}, o.c_strides};
    o.shape.k = 0;
  }

  const mg_cl_view *c = o.c;
  mg_cl_view b = *(const mg_cl_view *)o.b;
  mg_cl_product product = {.p = {.alpha = adds ? alpha : 0, .beta = beta}, .c = c->buffer->memory};
  product.p.c = mg_cl_matrix_of(c, &o.c_strides, sizeof(float));
  if (reads_rows(&o)) {
    product.form = FORM_ROWS;
    product.p.last_column = (int)shape->n - 4;
  } else {
    const mg_shape columns = own_shape(shape, &o.b_strides, shape->n, shape->k);
    mg_strides strides = flipped(o.b_strides);
    MG_TRY(take_rows(call, MG_CL_FOR_B, &columns, &b, &strides));
    o.b_strides = flipped(strides);
    product.form = FORM_COLUMNS;
    product.p.last_column = (int)shape->n - 1;
  }
  product.b = b.buffer->memory;
  product.p.b = mg_cl_matrix_of(&b, &o.b_strides, sizeof(float));
  MG_TRY(mg_cl_take_floats(call, shape, o.a, &o.a_strides, &product));
  return mg_cl_queue_product(call, shape, &product);
}

mg_status mg_cl_gemm(const mg_shape *shape, float alpha, const mg_cl_view *a, const mg_strides *a_strides,
                     const mg_cl_view *b, const mg_strides *b_strides, float beta, const mg_cl_view *c,
                     const mg_strides *c_strides, const mg_cl_context *context) {
  if (!shape || !a_strides || !b_strides || !c_strides) return MG_ERROR_NULL;
  const mg_operands operands = {*shape, a, b, (void *)c, *a_strides, *b_strides, *c_strides};
  MG_CL_CALL(context, gemm(&call, operands, alpha, beta));
}
