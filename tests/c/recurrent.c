/* The GRU's and the LSTM's C API, as an app meets it. It is linked with --wrap, to count allocations
 * and locks. */
#include <math.h>
#include <mobilegemm.h>
#include <stdio.h>
#include <string.h>

#define CHECK(condition) \
  if (!(condition)) printf("line %d: %s\n", __LINE__, #condition)

static long allocations, held, locks, failing;

void *__real_malloc(size_t size);
void __real_free(void *block);
int __real_pthread_mutex_lock(void *lock);

void *__wrap_malloc(size_t size) {
  if (++allocations == failing) return NULL;
  held++;
  return __real_malloc(size);
}

void __wrap_free(void *block) {
  held -= block != NULL;
  __real_free(block);
}

int __wrap_pthread_mutex_lock(void *lock) {
  locks++;
  return __real_pthread_mutex_lock(lock);
}

enum { MOST = 512, FRAMES = 4 };
static float weights[4 * MOST * MOST], x[FRAMES * MOST], y[FRAMES * MOST], state[MOST], memory[MOST];

static mg_gru_weights of_size(ptrdiff_t size) {
  const mg_gru_weights w = {
      .inputs = size, .hidden = size, .layers = 1, .input_weights = weights, .recurrent_weights = weights};
  return w;
}

/* With no context at all, steps give what one call gives, and neither allocates or locks. */
static void check_streaming(ptrdiff_t size, mg_precision precision) {
  mg_gru_weights w = of_size(size);
  mg_gru *gru;
  w.precision = precision;
  CHECK(mg_gru_create(&w, NULL, &gru) == MG_OK);
  allocations = locks = 0;
  CHECK(mg_gru_run(gru, FRAMES, 1, x, NULL, y, NULL) == MG_OK);
  memset(state, 0, sizeof state);
  for (int frame = 0; frame < FRAMES; frame++) CHECK(mg_gru_step(gru, 1, x + frame * size, state, NULL, NULL) == MG_OK);
  CHECK(!allocations && !locks);
  for (ptrdiff_t unit = 0; unit < size; unit++)
    CHECK(state[unit] != 0 && fabsf(state[unit] - y[(FRAMES - 1) * size + unit]) < 1e-6f);
  mg_gru_destroy(gru);
}

#define CHECK_REFUSED(change, status)                              \
  do {                                                             \
    mg_gru_weights w = of_size(4);                                 \
    mg_gru *gru = NULL;                                            \
    change;                                                        \
    CHECK(mg_gru_create(&w, NULL, &gru) == status && gru == NULL); \
  } while (0)

static void check_creation(void) {
  CHECK_REFUSED(w.layers = 0, MG_ERROR_SIZE);
  CHECK_REFUSED(w.hidden = -1, MG_ERROR_SIZE);
  CHECK_REFUSED(w.inputs = PTRDIFF_MAX, MG_ERROR_SIZE);
  CHECK_REFUSED((w.inputs = 16001, w.precision = MG_INT8), MG_ERROR_SIZE);
  CHECK_REFUSED(w.input_weights = NULL, MG_ERROR_NULL);
  CHECK_REFUSED(w.stored = MG_INT8, MG_ERROR_NULL);
  CHECK_REFUSED(w.projected = 1, MG_ERROR_VALUE);
  CHECK_REFUSED(w.clip = NAN, MG_ERROR_VALUE);
  CHECK_REFUSED((w.custom_activations = 1, w.first.gate.kind = (mg_activation)9), MG_ERROR_VALUE);

  /* Whichever allocation fails, the others are given back. */
  mg_gru_weights w = of_size(4);
  mg_gru *gru = NULL;
  w.layers = 2;
  w.reset_before = 1;
  for (failing = 1; !gru; failing++) {
    allocations = 0;
    const mg_status status = mg_gru_create(&w, NULL, &gru);
    CHECK(gru ? status == MG_OK && failing > 2 : status == MG_ERROR_MEMORY && !held);
  }
  failing = 0;
  mg_gru_destroy(gru);
}

static void check_refused_calls(void) {
  mg_gru_weights w = of_size(4);
  mg_gru *gru;
  size_t size;
  w.layers = 2;
  w.direction = MG_BIDIRECTIONAL;
  CHECK(mg_gru_create(&w, NULL, &gru) == MG_OK);
  y[0] = state[0] = 9;
  CHECK(mg_gru_step(gru, 1, x, state, y, NULL) == MG_ERROR_VALUE);
  CHECK(mg_gru_run(gru, 2, 1, x, state, NULL, NULL) == MG_ERROR_NULL);
  CHECK(mg_gru_run(gru, 2, 1, NULL, state, y, NULL) == MG_ERROR_NULL);
  CHECK(mg_gru_run(gru, -1, 1, x, state, y, NULL) == MG_ERROR_SIZE);
  CHECK(mg_gru_run(gru, PTRDIFF_MAX, 1, x, state, y, NULL) == MG_ERROR_SIZE);
  CHECK(mg_gru_run(gru, 2, PTRDIFF_MAX / 8, x, state, y, NULL) == MG_ERROR_SIZE);
  CHECK(mg_gru_run(gru, 100000, 1, x, state, y, NULL) == MG_ERROR_SCRATCH);
  CHECK(mg_gru_scratch_size(gru, PTRDIFF_MAX, 1, NULL, &size) == MG_ERROR_SIZE);

  const int32_t too_long = 3;
  mg_sequences q = {.frames = 2, .batch = 1, .x = x, .x_strides = {4, 0, 1}, .y = y, .y_strides = {7, 0, 1}};
  CHECK(mg_gru_run_strided(gru, &q, NULL) == MG_ERROR_STRIDE);
  q.y_strides.outer = 8;
  q.lengths = &too_long;
  CHECK(mg_gru_run_strided(gru, &q, NULL) == MG_ERROR_INDEX);
  CHECK(y[0] == 9 && state[0] == 9);
  mg_gru_destroy(gru);
}

static mg_lstm_weights lstm_of_size(ptrdiff_t size) {
  const mg_lstm_weights w = {
      .inputs = size, .hidden = size, .layers = 1, .input_weights = weights, .recurrent_weights = weights};
  return w;
}

static void check_lstm_streaming(ptrdiff_t size, mg_precision precision) {
  mg_lstm_weights w = lstm_of_size(size);
  mg_lstm *lstm;
  w.precision = precision;
  CHECK(mg_lstm_create(&w, NULL, &lstm) == MG_OK);
  allocations = locks = 0;
  CHECK(mg_lstm_run(lstm, FRAMES, 1, x, NULL, NULL, y, NULL) == MG_OK);
  memset(state, 0, sizeof state);
  memset(memory, 0, sizeof memory);
  for (int frame = 0; frame < FRAMES; frame++)
    CHECK(mg_lstm_step(lstm, 1, x + frame * size, state, memory, NULL, NULL) == MG_OK);
  CHECK(!allocations && !locks);
  for (ptrdiff_t unit = 0; unit < size; unit++)
    CHECK(state[unit] != 0 && fabsf(state[unit] - y[(FRAMES - 1) * size + unit]) < 1e-6f);
  mg_lstm_destroy(lstm);
}

static void check_lstm_refusals(void) {
  mg_lstm_weights w = lstm_of_size(4);
  mg_lstm *lstm = NULL;
  for (w.proj_size = -1; w.proj_size < 6; w.proj_size += 6) CHECK(mg_lstm_create(&w, NULL, &lstm) == MG_ERROR_SIZE);
  w.proj_size = 3;
  CHECK(mg_lstm_create(&w, NULL, &lstm) == MG_ERROR_NULL);
  w.proj_weights = weights;
  w.custom_activations = 1, w.first.output.kind = (mg_activation)9;
  CHECK(mg_lstm_create(&w, NULL, &lstm) == MG_ERROR_VALUE && !lstm && !held);
  w.custom_activations = 0, w.layers = 2;
  for (failing = 1; !lstm; failing++) {
    allocations = 0;
    const mg_status status = mg_lstm_create(&w, NULL, &lstm);
    CHECK(lstm ? status == MG_OK && failing > 2 : status == MG_ERROR_MEMORY && !held);
  }
  failing = 0;

  y[0] = state[0] = memory[0] = 9;
  CHECK(mg_lstm_step(lstm, 1, x, state, NULL, y, NULL) == MG_ERROR_NULL);
  CHECK(mg_lstm_run(lstm, -1, 1, x, state, memory, y, NULL) == MG_ERROR_SIZE);
  const mg_sequences q = {.frames = 2, .batch = 1, .x = x, .x_strides = {4, 0, 1}, .y = y, .y_strides = {3, 0, 1}};
  const mg_lstm_memory overlapping = {.c = memory, .c_strides = {3, 0, 1}};
  CHECK(mg_lstm_run_strided(lstm, &q, &overlapping, NULL) == MG_ERROR_STRIDE);
  CHECK(y[0] == 9 && state[0] == 9 && memory[0] == 9);
  mg_lstm_destroy(lstm);
}

int main(void) {
  for (int i = 0; i < 4 * MOST * MOST; i++) weights[i] = sinf((float)i) / 32;
  for (int i = 0; i < FRAMES * MOST; i++) x[i] = cosf((float)i);
  for (int precision = MG_F32; precision <= MG_INT8; precision++) {
    check_streaming(10, (mg_precision)precision);
    check_streaming(MOST, (mg_precision)precision);
    check_lstm_streaming(10, (mg_precision)precision);
    check_lstm_streaming(MOST, (mg_precision)precision);
  }
  check_creation();
  check_refused_calls();
  check_lstm_refusals();
  CHECK(!held);
  return 0;
}
