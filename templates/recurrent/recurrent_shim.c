/* mg.GRU and mg.LSTM. A GRU's state is one array, h, and an LSTM's is a tuple of two, h and c. */
#include "shim.h"

/* The binding's values. WIDTH and HIDDEN are the last extents of h and c. */
enum { INPUTS, WIDTH, HIDDEN, CELLS, OUTPUTS, CAN_STEP, FRAME_WORK, TRUE_OBJECT, FALSE_OBJECT, TUPLE_TYPE };
/* Each kind is the number of arrays in its state. */
enum { GRU = 1, LSTM = 2 };

typedef struct {
  mg_sequences q;
  mg_lstm_memory memory;
} call;

static mg_status gru_scratch(const binding *self, const void *data, const mg_context *context, size_t *size) {
  const call *c = data;
  return self->session->library->mg_gru_scratch_size(self->handle, c->q.frames, c->q.batch, context, size);
}

static mg_status lstm_scratch(const binding *self, const void *data, const mg_context *context, size_t *size) {
  const call *c = data;
  return self->session->library->mg_lstm_scratch_size(self->handle, c->q.frames, c->q.batch, context, size);
}

static mg_status run_gru(const binding *self, const void *data, const mg_context *context) {
  const call *c = data;
  return self->session->library->mg_gru_run_strided(self->handle, &c->q, context);
}

static mg_status run_lstm(const binding *self, const void *data, const mg_context *context) {
  const call *c = data;
  return self->session->library->mg_lstm_run_strided(self->handle, &c->q, &c->memory, context);
}

MG_INLINE mg_status run_call(const binding *self, int kind, const call *c) {
  const float rows = (float)c->q.frames * (float)c->q.batch;
  const bool fits_stack = rows <= 2 && self->values[HIDDEN] <= 256;
  return run_task(self, kind == GRU ? run_gru : run_lstm,
                  fits_stack    ? NULL
                  : kind == GRU ? gru_scratch
                                : lstm_scratch,
                  c, (float)self->values[FRAME_WORK] * rows);
}

MG_INLINE bool read_floats(PyObject *argument, int rank, ptrdiff_t features, array *view) {
  return read_typed(argument, FLOAT32, view) && view->rank == rank && view->shape[rank - 1] == features;
}

MG_INLINE bool read_state(const binding *self, int kind, PyObject *argument, ptrdiff_t batch, array *views) {
  if (kind == LSTM &&
      ((ptrdiff_t)type_of(argument) != self->values[TUPLE_TYPE] || python.PyTuple_Size(argument) != LSTM))
    return false;
  for (int part = 0; part < kind; part++) {
    array *view = &views[part];
    if (!read_floats(kind == GRU ? argument : python.PyTuple_GetItem(argument, part), 3, self->values[WIDTH + part],
                     view) ||
        view->shape[0] != self->values[CELLS] || view->shape[1] != batch)
      return false;
  }
  return true;
}

MG_INLINE bool may_overlap_state(int kind, const array *view, const array *state) {
  return may_overlap(view, &state[0]) || (kind == LSTM && may_overlap(view, &state[1]));
}

MG_INLINE mg_sequence_strides strides_of(const array *view, bool batch_first) {
  return (mg_sequence_strides){stride_of(view, batch_first), stride_of(view, !batch_first), stride_of(view, 2)};
}

MG_INLINE mg_sequence_strides frame_strides(const array *view) {
  return (mg_sequence_strides){0, stride_of(view, 0), stride_of(view, 1)};
}

MG_INLINE void start_from(call *c, int kind, const array *state) {
  c->q.h0 = (float *)state[0].data, c->q.h0_strides = strides_of(&state[0], false);
  if (kind == LSTM) c->memory.c0 = (float *)state[1].data, c->memory.c0_strides = strides_of(&state[1], false);
}

MG_INLINE void end_in(call *c, int kind, const array *state) {
  c->q.h = (float *)state[0].data, c->q.h_strides = strides_of(&state[0], false);
  if (kind == LSTM) c->memory.c = (float *)state[1].data, c->memory.c_strides = strides_of(&state[1], false);
}

/* Fails as an operation does. */
MG_INLINE PyObject *new_state(const binding *self, int kind, ptrdiff_t batch, array *views, mg_status *status) {
  const ptrdiff_t *sizes = self->values;
  PyObject *h = take_output(NULL, FLOAT32, 3, (ptrdiff_t[]){sizes[CELLS], batch, sizes[WIDTH]}, &views[0], status);
  if (kind == GRU || !h) return h;
  PyObject *c = take_output(NULL, FLOAT32, 3, (ptrdiff_t[]){sizes[CELLS], batch, sizes[HIDDEN]}, &views[1], status);
  PyObject *pair = c ? python.PyTuple_Pack(2, h, c) : NULL;
  python.Py_DecRef(h);
  python.Py_DecRef(c);
  return pair;
}

/* x, the initial state, lengths, batch_first, out */
MG_INLINE PyObject *run_sequences(const binding *self, int kind, PyObject *const *arguments, mg_status *status) {
  array x, initial[LSTM], lengths, y, final[LSTM];
  const bool batch_first = (ptrdiff_t)arguments[3] == self->values[TRUE_OBJECT];
  if (!read_floats(arguments[0], 3, self->values[INPUTS], &x) ||
      (arguments[3] && !batch_first && (ptrdiff_t)arguments[3] != self->values[FALSE_OBJECT]))
    return decline(status);
  const ptrdiff_t batch = x.shape[!batch_first];
  call c = {.q = {.frames = x.shape[batch_first],
                  .batch = batch,
                  .x = (float *)x.data,
                  .x_strides = strides_of(&x, batch_first)}};
  if (arguments[1]) {
    if (!read_state(self, kind, arguments[1], batch, initial)) return decline(status);
    start_from(&c, kind, initial);
  }
  if (arguments[2]) {
    if (!read_typed(arguments[2], (element){'i', 2}, &lengths) || lengths.rank != 1 || lengths.shape[0] != batch ||
        (batch > 1 && stride_of(&lengths, 0) != 1))
      return decline(status);
    c.q.lengths = (int32_t *)lengths.data;
  }

  const ptrdiff_t y_shape[] = {x.shape[0], x.shape[1], self->values[OUTPUTS]};
  PyObject *result = NULL, *output = take_output(arguments[4], FLOAT32, 3, y_shape, &y, status);
  PyObject *state = output ? new_state(self, kind, batch, final, status) : NULL;
  if (state) {
    c.q.y = (float *)y.data;
    c.q.y_strides = strides_of(&y, batch_first);
    end_in(&c, kind, final);
    const bool overlaps = arguments[4] && self->general &&
                          (may_overlap(&y, &x) || (arguments[1] && may_overlap_state(kind, &y, initial)) ||
                           (arguments[2] && may_overlap(&y, &lengths)));
    *status = overlaps ? MG_ERROR_STRIDE : run_call(self, kind, &c);
    if (*status == MG_OK) result = python.PyTuple_Pack(2, output, state);
  }
  python.Py_DecRef(output);
  python.Py_DecRef(state);
  return result;
}

/* x, the state, out */
MG_INLINE PyObject *run_step(const binding *self, int kind, PyObject *const *arguments, mg_status *status) {
  array x, state[LSTM], y;
  if (!self->values[CAN_STEP] || !read_floats(arguments[0], 2, self->values[INPUTS], &x) ||
      !read_state(self, kind, arguments[1], x.shape[0], state) || !state[0].writable || !state[kind - 1].writable)
    return decline(status);
  const ptrdiff_t shape[] = {x.shape[0], self->values[WIDTH]};
  PyObject *output = take_output(arguments[2], FLOAT32, 2, shape, &y, status);
  if (!output) return NULL;
  call c;
  c.q.frames = 1, c.q.batch = shape[0], c.q.lengths = NULL;
  c.q.x = (float *)x.data, c.q.x_strides = frame_strides(&x);
  c.q.y = (float *)y.data, c.q.y_strides = frame_strides(&y);
  start_from(&c, kind, state);
  end_in(&c, kind, state);
  const bool overlaps =
      self->general && (may_overlap_state(kind, &x, state) || (kind == LSTM && may_overlap(&state[0], &state[1])) ||
                        (arguments[2] && (may_overlap(&y, &x) || may_overlap_state(kind, &y, state))));
  *status = overlaps ? MG_ERROR_STRIDE : run_call(self, kind, &c);
  if (*status == MG_OK) return output;
  python.Py_DecRef(output);
  return NULL;
}

MG_API PyObject *shim_gru(const binding *self, PyObject *const *arguments, mg_status *status) {
  return run_sequences(self, GRU, arguments, status);
}

MG_API PyObject *shim_gru_step(const binding *self, PyObject *const *arguments, mg_status *status) {
  return run_step(self, GRU, arguments, status);
}

MG_API PyObject *shim_lstm(const binding *self, PyObject *const *arguments, mg_status *status) {
  return run_sequences(self, LSTM, arguments, status);
}

MG_API PyObject *shim_lstm_step(const binding *self, PyObject *const *arguments, mg_status *status) {
  return run_step(self, LSTM, arguments, status);
}
