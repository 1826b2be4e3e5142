/* The GRU and the LSTM. Each cell projects a run of frames in one product, and then steps through them. */
#include "cl_product.h"
#include "form.h"

enum {
  GROUP_QUADS = 64, /* one group takes a whole layer up to this width, and many steps in a launch */
  SPLIT_WIDTH = 8,
  RUN_FRAMES = 256,    /* a longer launch could starve the display, or trip the driver's watchdog */
  RUN_FLOATS = 1 << 22 /* of projected inputs */
};

typedef struct {
  mg_cl_weights input;     /* without values if the input is projected already */
  mg_cl_weights recurrent; /* its terms are those of recurrent.cl */
  mg_cl_weights narrowing; /* an LSTM's, if it has a proj_size */
} cell;

/* What an mg_cl_gru or an mg_cl_lstm is. */
typedef struct {
  mg_cl_device *device;
  mg_form form; /* its pointers are never followed */
  ptrdiff_t cell_count;
  cell cells[];
} network;

static mg_status upload_terms(mg_cl_device *device, const mg_form *form, cl_mem *memory) {
  const ptrdiff_t padded = mg_round_up(form->hidden, 4);
  const int count = mg_term_count(form);
  /* A GRU's kernel reads one term wherever its reset is. */
  const size_t size = (size_t)((form->gates + mg_max(count, 1)) * padded) * sizeof(float);
  float *terms = malloc(size);
  if (!terms) return MG_ERROR_MEMORY;
  __builtin_memset(terms, 0, size);
  for (int row = 0; row < form->gates + count; row++)
    for (ptrdiff_t unit = 0; unit < form->hidden; unit++)
      terms[row * padded + unit] =
          row < form->gates ? mg_recurrent_bias(form, row, unit) : mg_term(form, row - form->gates, unit);
  const mg_status status = mg_cl_allocate(device, terms, size, memory);
  free(terms);
  return status;
}

static mg_status upload_rows(const mg_cl_context *call, const mg_form *form, const mg_stored_rows *from,
                             ptrdiff_t groups, ptrdiff_t outputs, mg_cl_weights *weights) {
  const mg_cl_rows rows = {from->values, form->stored, from->scales, false, groups,
                           outputs,      from->depth,  from->depth,  1};
  MG_TRY(mg_cl_upload_weights(call, &rows, form->precision, weights));
  /* Rounding x and the state to int8 as well would double the error, and cost a launch each time. */
  if (weights->form == FORM_WORDS) weights->form = FORM_BYTES;
  return MG_OK;
}

static mg_status upload_cells(const mg_cl_context *call, mg_form *form, network *net) {
  for (cell *c = net->cells; form->hidden && c < net->cells + net->cell_count; c++, mg_next_cell(form)) {
    MG_TRY(mg_check_cell(form));
    if (mg_has_input_weights(form))
      MG_TRY(upload_rows(call, form, &form->input, 1, form->gates * form->hidden, &c->input));
    if (form->narrows) MG_TRY(upload_rows(call, form, &form->narrowing, 1, form->width, &c->narrowing));
    MG_TRY(upload_rows(call, form, &form->recurrent, form->gates, form->hidden, &c->recurrent));
    MG_TRY(upload_terms(call->device, form, &c->recurrent.terms));
  }
  return MG_OK;
}

static mg_status destroy(network *net) {
  if (!net) return MG_OK;
  bool dropped = true;
  for (const cell *c = net->cells; c < net->cells + net->cell_count; c++) {
    dropped &= mg_cl_drop_weights(net->device, &c->input);
    dropped &= mg_cl_drop_weights(net->device, &c->recurrent);
    dropped &= mg_cl_drop_weights(net->device, &c->narrowing);
  }
  return mg_cl_object_destroy(net->device, net, dropped);
}

/* From whichever weights aren't null. */
static mg_status create(const mg_cl_context *call, const mg_gru_weights *gru, const mg_lstm_weights *lstm,
                        network **net) {
  mg_form form;
  if (!(gru || lstm) || !net) return MG_ERROR_NULL;
  MG_TRY(gru ? mg_gru_form(gru, &form) : mg_lstm_form(lstm, &form));
  const ptrdiff_t count = form.layers * form.directions;
  network *made = mg_cl_object_create(call->device, sizeof *made + (size_t)count * sizeof(cell));
  if (!made) return MG_ERROR_MEMORY;
  made->device = call->device, made->form = form, made->cell_count = count;
  const mg_status status = upload_cells(call, &form, made);
  if (status == MG_OK) *net = made;
  else destroy(made);
  return status;
}

/* Frames or cells are batches, and sequences are rows. */
typedef struct {
  mg_cl_view view;
  mg_strides strides;
} stack;

MG_INLINE stack stack_of(mg_cl_view view, mg_sequence_strides s) {
  return (stack){view, {s.batch, s.feature, s.outer, 0}};
}

MG_INLINE stack moved(stack s, ptrdiff_t batches, ptrdiff_t columns) {
  s.view.offset += (size_t)(batches * s.strides.batch + columns * s.strides.column) * sizeof(float);
  return s;
}

MG_INLINE mg_cl_matrix matrix_of(const stack *s) { return mg_cl_matrix_of(&s->view, &s->strides, sizeof(float)); }
MG_INLINE mg_cl_activation activation_of(mg_function a) { return (mg_cl_activation){a.kind, a.slope, a.offset}; }

/* One call's plan. */
typedef struct {
  const mg_cl_context *call;
  const network *net;
  const mg_cl_sequences *q;
  stack h0, h, c0, c; /* each may have no buffer */
  ptrdiff_t run_frames;
  stack gates, work, layers[2];
  cl_mem lengths;
} plan;

/* Copies one cell's part of a state. With no buffer, `from` is zeros and `to` is nowhere. */
static mg_status copy_state(const plan *p, stack from, stack to, ptrdiff_t features) {
  const mg_shape shape = {p->q->batch, features, 0, 1, 1};
  mg_cl_buffer zero = {p->call->device, p->call->device->zero, sizeof(float)};
  if (!to.view.buffer) return MG_OK;
  if (!from.view.buffer) from = (stack){{&zero, 0}, {0}};
  return mg_cl_queue_copy(p->call, &shape, sizeof(float), &from.view, &from.strides, &to.view, &to.strides, NULL);
}

static mg_status run_frames(const plan *p, ptrdiff_t index, const stack *x, const stack *y, const stack *h) {
  const mg_cl_context *call = p->call;
  const mg_form *form = &p->net->form;
  const cell *c = &p->net->cells[index];
  const bool second_cell = index & (form->directions - 1);
  const mg_function *functions = form->functions[second_cell];
  const ptrdiff_t frames = p->q->frames, batch = p->q->batch, quads = mg_cl_quads(form->hidden);
  const int steps = (form->gates == MG_GRU_GATES ? !form->reset_after : form->narrows) ? 2 : 1;
  const size_t slices = mg_cl_slices(call, (float)quads * (float)batch, form->hidden);

  mg_cl_cell_parameters g = {.hidden = (int)form->hidden,
                             .padded = 4 * (int)quads,
                             .width = (int)form->width,
                             .frames = (int)frames,
                             .reverse = form->reverse || second_cell,
                             .two_stages = steps - 1,
                             .update_takes_candidate = form->update_takes_candidate,
                             .coupled = form->coupled,
                             .has_peepholes = form->peepholes != NULL,
                             .has_lengths = p->lengths != NULL,
                             .has_y = y->view.buffer != NULL,
                             .has_h = h->view.buffer != NULL,
                             .clip = form->clip,
                             .gate = activation_of(functions[MG_FOR_GATES]),
                             .candidate = activation_of(functions[MG_FOR_CANDIDATE]),
                             .output = activation_of(functions[MG_FOR_OUTPUT]),
                             .y = matrix_of(y),
                             .h = matrix_of(h)};
  g.h.batch = 0;
  const stack *gates = c->input.values ? &p->gates : x;
  const cl_mem work = p->work.view.buffer->memory;
  cl_mem memory[] = {gates->view.buffer->memory,
                     NULL,
                     NULL,
                     c->recurrent.terms,
                     p->lengths ? p->lengths : work,
                     work,
                     g.has_y ? y->view.buffer->memory : work,
                     g.has_h ? h->view.buffer->memory : work};
  size_t width = slices > 1 ? SPLIT_WIDTH : (size_t)call->schedule.group;
  if (quads <= GROUP_QUADS && frames * steps > 1 && !form->narrows)
    while (width < (size_t)quads) width *= 2;
  mg_cl_launch launch = {
      MG_CL_ARGUMENTS(g, memory), 16 * (size_t)form->gates, {(size_t)quads, (size_t)batch, 1}, {width, 1, slices}};

  /* By stage. Narrowing has weights of its own, which may be in another form, so its steps are launched apart. */
  const mg_cl_weights *weights[] = {&c->recurrent, form->narrows ? &c->narrowing : &c->recurrent};
  const mg_cl_kernel *kernels[2];
  for (int stage = 0; stage < steps; stage++) {
    const mg_cl_macros macros = {weights[stage]->form, 1, form->gates, slices > 1, 1};
    MG_TRY(mg_cl_kernel_for(call->device, &mg_cl_recurrent_source, macros, &kernels[stage]));
    mg_cl_fit_group(call->device, kernels[stage], &launch);
  }
  const bool in_one_launch = launch.group[0] >= (size_t)quads && !form->narrows;

  for (ptrdiff_t done = 0, count; done < frames; done += count) {
    count = mg_min(frames - done, p->run_frames);
    const ptrdiff_t first = g.reverse ? frames - done - count : done;
    const stack inputs = moved(*x, first, 0);
    const mg_shape shape = {batch, form->gates * form->hidden, c->input.inputs, count, 1};
    if (c->input.values)
      MG_TRY(mg_cl_queue_dense(call, &c->input, MG_IDENTITY, &shape, &inputs.view, &inputs.strides, &gates->view,
                               &gates->strides));
    g.x = matrix_of(gates);
    g.first_frame = c->input.values ? (int)first : 0;
    const int end = (int)(done + count) * steps, stride = in_one_launch ? (int)count * steps : 1;
    for (g.first_step = (int)done * steps; g.first_step < end; g.first_step = g.end_step) {
      const int stage = g.first_step & g.two_stages;
      g.end_step = g.first_step + stride;
      memory[1] = weights[stage]->values, memory[2] = weights[stage]->lines ? weights[stage]->lines : work;
      MG_TRY(mg_cl_run(call->device, kernels[stage], &launch));
    }
  }
  return MG_OK;
}

static mg_status run_cell(const plan *p, ptrdiff_t index, const stack *x, const stack *y) {
  const mg_form *form = &p->net->form;
  const stack h0 = moved(p->h0, index, 0), h = moved(p->h, index, 0);
  const stack memory = moved(p->work, 0, CELL_KEPT * mg_round_up(form->hidden, 4));
  MG_TRY(copy_state(p, h0, p->q->frames ? p->work : h, form->width));
  if (form->gates == MG_LSTM_GATES) MG_TRY(copy_state(p, moved(p->c0, index, 0), memory, form->hidden));
  if (p->q->frames) MG_TRY(run_frames(p, index, x, y, &h));
  return copy_state(p, memory, moved(p->c, index, 0), form->hidden);
}

static mg_status run_cells(const plan *p) {
  const mg_cl_sequences *q = p->q;
  const mg_form *form = &p->net->form;
  stack x = stack_of(q->x, q->x_strides);
  for (ptrdiff_t layer = 0, index = 0; layer < form->layers; layer++) {
    const stack y = layer == form->layers - 1 ? stack_of(q->y, q->y_strides) : p->layers[layer & 1];
    for (ptrdiff_t side = 0; side < form->directions; side++, index++) {
      const stack half = moved(y, 0, side * form->width);
      MG_TRY(run_cell(p, index, &x, &half));
    }
    x = y;
  }
  return MG_OK;
}

static mg_status check_stack(const plan *p, stack s, ptrdiff_t outer, ptrdiff_t features, bool written) {
  if (!outer || !features) return MG_OK;
  const mg_shape shape = {p->q->batch, features, 0, outer, 1};
  return written ? mg_cl_check_output(p->call->device, &s.view, &s.strides, &shape, sizeof(float))
                 : mg_cl_check_input(p->call->device, &s.view, &s.strides, &shape, shape.m, features, sizeof(float));
}

static mg_status reserve(const plan *p, mg_cl_use use, ptrdiff_t outer, ptrdiff_t features, stack *s) {
  const mg_shape shape = {0, 0, 0, outer, 1};
  return mg_cl_working(p->call->device, use, &shape, p->q->batch, features, sizeof(float), &s->view, &s->strides);
}

static mg_status run(const mg_cl_context *call, const network *net, const mg_cl_sequences *q,
                     const mg_cl_lstm_memory *m) {
  if (!net || !q) return MG_ERROR_NULL;
  const mg_form *form = &net->form;
  const ptrdiff_t hidden = form->hidden, outputs = form->directions * form->width;
  plan p = {.call = call, .net = net, .q = q, .h0 = stack_of(q->h0, q->h0_strides), .h = stack_of(q->h, q->h_strides)};
  if (m) p.c0 = stack_of(m->c0, m->c0_strides), p.c = stack_of(m->c, m->c_strides);
  if (net->device != call->device) return MG_ERROR_VALUE;
  MG_TRY(mg_check_lengths(q->frames, q->batch, q->lengths));
  if (!q->batch || !hidden) return MG_OK;
  if (q->frames > INT32_MAX / 4) return MG_ERROR_DEVICE_LIMIT;
  MG_TRY(check_stack(&p, stack_of(q->x, q->x_strides), q->frames, form->inputs, false));
  if (q->y.buffer || form->layers > 1) MG_TRY(check_stack(&p, stack_of(q->y, q->y_strides), q->frames, outputs, true));
  if (q->h0.buffer) MG_TRY(check_stack(&p, p.h0, net->cell_count, form->width, false));
  if (q->h.buffer) MG_TRY(check_stack(&p, p.h, net->cell_count, form->width, true));
  if (p.c0.view.buffer) MG_TRY(check_stack(&p, p.c0, net->cell_count, hidden, false));
  if (p.c.view.buffer) MG_TRY(check_stack(&p, p.c, net->cell_count, hidden, true));

  MG_TRY(reserve(&p, MG_CL_FOR_STATE, 1, CELL_ROWS * mg_round_up(hidden, 4), &p.work));
  const ptrdiff_t room = mg_min(RUN_FLOATS, (ptrdiff_t)call->device->largest_buffer / 4);
  const ptrdiff_t widest = mg_round_up(mg_max(form->gates * hidden, form->inputs), 4);
  p.run_frames = mg_max(mg_min(mg_min(q->frames, RUN_FRAMES), room / widest / q->batch), 1);
  MG_TRY(reserve(&p, MG_CL_FOR_GATES, p.run_frames, mg_round_up(form->gates * hidden, 4), &p.gates));
  for (int parity = 0; parity < 2 && parity < form->layers - 1; parity++)
    MG_TRY(reserve(&p, (mg_cl_use)(MG_CL_FOR_EVEN_LAYERS + parity), q->frames, outputs, &p.layers[parity]));
  if (q->lengths) MG_TRY(mg_cl_allocate(call->device, q->lengths, (size_t)q->batch * sizeof *q->lengths, &p.lengths));
  return mg_cl_release(call->device, p.lengths, run_cells(&p));
}

/* A GRU has no c. */
static mg_status step(const mg_cl_context *call, const network *net, ptrdiff_t batch, const mg_cl_view *x,
                      const mg_cl_view *h, const mg_cl_view *c, const mg_cl_view *y) {
  if (!net || !x || !h || !y || !h->buffer || (net->form.gates == MG_LSTM_GATES && !(c && c->buffer)))
    return MG_ERROR_NULL;
  const mg_form *form = &net->form;
  if (form->reverse || form->directions > 1) return MG_ERROR_VALUE;
  const mg_sequence_strides of_h = mg_dense_sequences(batch, form->width),
                            of_c = mg_dense_sequences(batch, form->hidden);
  const mg_cl_sequences sequences = {1,  batch, NULL, *x,  mg_dense_sequences(batch, form->inputs), *h, of_h,
                                     *y, of_h,  *h,   of_h};
  return run(call, net, &sequences, c ? &(mg_cl_lstm_memory){*c, of_c, *c, of_c} : NULL);
}

mg_status mg_cl_gru_create(const mg_gru_weights *weights, const mg_cl_context *context, mg_cl_gru **gru) {
  MG_CL_CALL(context, create(&call, weights, NULL, (network **)gru));
}

mg_status mg_cl_gru_run_strided(const mg_cl_gru *gru, const mg_cl_sequences *sequences, const mg_cl_context *context) {
  MG_CL_CALL(context, run(&call, (const network *)gru, sequences, NULL));
}

mg_status mg_cl_gru_step(const mg_cl_gru *gru, ptrdiff_t batch, const mg_cl_view *x, const mg_cl_view *state,
                         const mg_cl_view *y, const mg_cl_context *context) {
  MG_CL_CALL(context, step(&call, (const network *)gru, batch, x, state, NULL, y));
}

mg_status mg_cl_gru_destroy(mg_cl_gru *gru) { return destroy((network *)gru); }

mg_status mg_cl_lstm_create(const mg_lstm_weights *weights, const mg_cl_context *context, mg_cl_lstm **lstm) {
  MG_CL_CALL(context, create(&call, NULL, weights, (network **)lstm));
}

mg_status mg_cl_lstm_run_strided(const mg_cl_lstm *lstm, const mg_cl_sequences *sequences,
                                 const mg_cl_lstm_memory *memory, const mg_cl_context *context) {
  MG_CL_CALL(context, run(&call, (const network *)lstm, sequences, memory));
}

mg_status mg_cl_lstm_step(const mg_cl_lstm *lstm, ptrdiff_t batch, const mg_cl_view *x, const mg_cl_view *h,
                          const mg_cl_view *c, const mg_cl_view *y, const mg_cl_context *context) {
  MG_CL_CALL(context, step(&call, (const network *)lstm, batch, x, h, c, y));
}

mg_status mg_cl_lstm_destroy(mg_cl_lstm *lstm) { return destroy((network *)lstm); }
