/* Usage: opencl_faults FAKE_DRIVER EMPTY_FOLDER
 *
 * The host layer on a driver that fails. It prints each check that doesn't hold. */
#include <glob.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "fake_opencl.h"
#include "mobilegemm.h"

#define CHECK(condition) ((condition) ? (void)0 : (void)printf("line %d: %s\n", __LINE__, #condition))
/* Keeps the first failure, and skips the steps after it. */
#define STEP(call) (status = status ? status : (call))
#define ALWAYS(call) (later = (call), status = status ? status : later)

enum { SIZE = 40, BYTES = 1 << 15 };
static mg_cl_options options;
static float values[3 * SIZE * SIZE];
static const int32_t numbers[SIZE] = {0, 1};
static const mg_shape shape = {5, SIZE, SIZE, 1, 1};
static const mg_strides dense = {SIZE, 1, 0, 0}, spaced = {2 * SIZE, 2, 0, 0};
static const mg_linear_weights dense_weights = {SIZE, SIZE, values, SIZE, 1, values, MG_RELU, MG_F32};
static const mg_gru_weights gru_weights = {.inputs = SIZE,
                                           .hidden = SIZE,
                                           .layers = 1,
                                           .input_weights = values,
                                           .recurrent_weights = values,
                                           .precision = MG_F16};
static const mg_lstm_weights lstm_weights = {.inputs = SIZE,
                                             .hidden = 2,
                                             .layers = 1,
                                             .proj_size = 1,
                                             .input_weights = values,
                                             .recurrent_weights = values,
                                             .proj_weights = values,
                                             .precision = MG_INT8};

static mg_cl_sequences sequences(ptrdiff_t frames, mg_cl_view x, mg_cl_view y) {
  const mg_sequence_strides strides = {SIZE, SIZE, 1};
  return (mg_cl_sequences){
      .frames = frames, .batch = 1, .lengths = numbers + 1, .x = x, .x_strides = strides, .y = y, .y_strides = strides};
}

/* Opens a device, makes and runs one of everything, and destroys it all, the device first. */
static mg_status cycle(void) {
  mg_status status = MG_OK, later;
  mg_cl_context context = {0};
  mg_cl_view x = {0}, y = {0};
  mg_cl_linear *linear = NULL;
  mg_cl_qlinear *qlinear = NULL;
  mg_cl_gru *gru = NULL;
  mg_cl_lstm *lstm = NULL;
  mg_cl_fused *fused = NULL;
  const mg_quantization quantization = {.a_type = MG_TYPE_UINT8, .b_type = MG_TYPE_INT8, .bias = numbers};
  const mg_ids ids = {numbers, 2, 1, 0, 0};
  const int64_t extents[] = {2, 3}, steps[] = {3, 1};
  STEP(mg_cl_device_create(&options, &context.device));
  STEP(mg_cl_buffer_create(context.device, BYTES, &x.buffer));
  STEP(mg_cl_buffer_create(context.device, BYTES, &y.buffer));
  STEP(mg_cl_write(&x, values, 4));
  STEP(mg_cl_linear_create(&dense_weights, &context, &linear));
  STEP(mg_cl_qlinear_create(&(mg_qlinear_weights){SIZE, SIZE, values, SIZE, 1, quantization}, &context, &qlinear));
  STEP(mg_cl_gru_create(&gru_weights, &context, &gru));
  STEP(mg_cl_lstm_create(&lstm_weights, &context, &lstm));
  STEP(mg_cl_fused_create("", 1, &context, &fused));
  STEP(mg_cl_gemm(&shape, 1, &x, &spaced, &x, &spaced, 0, &y, &dense, &context));
  STEP(mg_cl_qgemm(&shape, &quantization, &x, &dense, &x, &dense, &y, &dense, &context));
  STEP(mg_cl_linear_run_strided(linear, &shape, &x, &dense, &y, &dense, &context));
  STEP(mg_cl_qlinear_run_strided(qlinear, &shape, MG_TYPE_UINT8, &x, &dense, &y, &dense, &context));
  const mg_cl_sequences frames = sequences(2, x, y);
  STEP(mg_cl_gru_run_strided(gru, &frames, &context));
  STEP(mg_cl_lstm_run_strided(lstm, &frames, NULL, &context));
  STEP(mg_cl_embedding_lookup(&(mg_cl_table){x, 2, 3, 3, 1, MG_F32, {0}}, &ids, &y, 3, 1, &context));
  STEP(mg_cl_embedding_gather(&(mg_gather_layout){1, 2, extents, steps, steps}, &x, &ids, &y, &context));
  STEP(mg_cl_fused_run(fused, &shape, &(mg_cl_input){x, dense, 0}, &y, &dense, &context));
  ALWAYS(mg_cl_device_destroy(context.device));
  STEP(mg_cl_read(&y, values, 4));
  ALWAYS(mg_cl_buffer_destroy(x.buffer));
  ALWAYS(mg_cl_linear_destroy(linear));
  ALWAYS(mg_cl_qlinear_destroy(qlinear));
  ALWAYS(mg_cl_gru_destroy(gru));
  ALWAYS(mg_cl_lstm_destroy(lstm));
  ALWAYS(mg_cl_fused_destroy(fused));
  ALWAYS(mg_cl_buffer_destroy(y.buffer));
  return status;
}

static void reset(const char *name) { fake = (fake_state){.name = name, .driver = "1", .objects = fake.objects}; }

static void each_variant_is_chosen_by_name(void) {
  const struct {
    const char *name;
    int images, local;
  } gpus[] = {{"Mali-G78 r1p1", 0, 0}, {"Immortalis-G715", 0, 0}, {"QUALCOMM Adreno(TM)", 1, 1}, {"PowerVR", 0, 1}};
  for (size_t i = 0; i < sizeof gpus / sizeof *gpus; i++) {
    reset(gpus[i].name);
    fake.khr_dot = gpus[i].images;
    CHECK(cycle() == MG_OK);
    CHECK(!fake.images == !gpus[i].images && !fake.local_arguments == !gpus[i].local);
  }
}

/* The test builds in a tuning for the first name. */
static void tuning_applies_to_its_own_gpu(void) {
  reset("Mali \"tuned\" */");
  CHECK(cycle() == MG_OK && fake.last_group == 2);
  reset("Mali");
  CHECK(cycle() == MG_OK && fake.last_group == FAKE_GROUP_X);
}

static void every_failure_is_reported(void) {
  reset("Adreno");
  CHECK(cycle() == MG_OK);
  const long calls = fake.calls;
  CHECK(calls > 200);
  for (long call = 1; call <= calls; call++) {
    reset("Adreno");
    fake.failing_call = call;
    CHECK(cycle() != MG_OK && fake.objects == 0);
  }
}

static void nothing_leaks(void) {
  reset("Adreno");
  for (int count = 0; count < 10000; count++) CHECK(cycle() == MG_OK);
  CHECK(fake.objects == 0);
}

/* How many programs one cycle compiles from source. */
static long compiled(void) {
  fake.compiled = 0;
  CHECK(cycle() == MG_OK && fake.objects == 0);
  return fake.compiled;
}

static void a_damaged_cache_is_rebuilt(const char *folder) {
  reset("Mali");
  options.cache_folder = folder;
  const long programs = compiled();
  CHECK(programs > 5 && compiled() == 0);
  char pattern[1024], bytes[256];
  glob_t found;
  snprintf(pattern, sizeof pattern, "%s/*", folder);
  CHECK(glob(pattern, 0, NULL, &found) == 0 && (long)found.gl_pathc == programs);
  FILE *file = fopen(found.gl_pathv[0], "rb");
  const size_t size = fread(bytes, 1, sizeof bytes, file);
  fclose(file);
  for (size_t at = 0; at < 2 * size; at++) {
    /* Each byte changed in turn, and then each shorter length. */
    file = fopen(found.gl_pathv[0], "wb");
    for (size_t i = 0; i < (at < size ? size : at - size); i++) fputc(bytes[i] ^ (i == at ? 0x81 : 0), file);
    fclose(file);
    CHECK(compiled() == 1 && compiled() == 0);
  }
  globfree(&found);
  fake.refuses_binaries = 1;
  CHECK(compiled() == programs);
  reset("Mali");
  fake.driver = "2";
  CHECK(compiled() == programs);
  options.cache_folder = "/no/such/folder";
  CHECK(compiled() == programs);
  options.cache_folder = NULL;
}

static void limits_are_kept_and_bad_calls_queue_nothing(void) {
  mg_cl_context context = {0}, other = {0};
  mg_cl_view x = {0}, y = {0};
  mg_cl_linear *linear;
  mg_cl_gru *gru;
  reset("Adreno");
  CHECK(mg_cl_device_create(&options, &context.device) == MG_OK &&
        mg_cl_device_create(&options, &other.device) == MG_OK);
  CHECK(mg_cl_buffer_create(context.device, FAKE_ALLOCATION + 1, &x.buffer) == MG_ERROR_DEVICE_LIMIT);
  CHECK(mg_cl_buffer_create(context.device, BYTES, &x.buffer) == MG_OK &&
        mg_cl_buffer_create(context.device, BYTES, &y.buffer) == MG_OK);

  mg_linear_weights tall = {1, FAKE_IMAGE + 1, values, 0, 0, NULL, MG_IDENTITY, MG_F32};
  CHECK(mg_cl_linear_create(&tall, &context, &linear) == MG_OK && fake.images == 0 &&
        mg_cl_linear_destroy(linear) == MG_OK);
  tall.inputs = FAKE_ALLOCATION;
  CHECK(mg_cl_linear_create(&tall, &context, &linear) == MG_ERROR_DEVICE_LIMIT);
  tall.inputs = 133145, tall.precision = MG_INT8;
  CHECK(mg_cl_linear_create(&tall, &context, &linear) == MG_ERROR_OVERFLOW);

  const size_t last = BYTES - 5 * SIZE * sizeof(float);
#define GEMM(offset, strides, context) \
  mg_cl_gemm(&shape, 1, &x, &dense, &x, &dense, 0, &(mg_cl_view){y.buffer, offset}, strides, context)
  CHECK(GEMM(last + 4, &dense, &context) == MG_ERROR_BOUNDS);
  CHECK(GEMM((size_t)-4, &dense, &context) == MG_ERROR_BOUNDS);
  CHECK(GEMM(0, (&(mg_strides){-SIZE, 1, 0, 0}), &context) == MG_ERROR_BOUNDS);
  CHECK(GEMM(2, &dense, &context) == MG_ERROR_VALUE);
  CHECK(GEMM(0, (&(mg_strides){1, 1, 0, 0}), &context) == MG_ERROR_STRIDE);
  CHECK(GEMM(0, &dense, &other) == MG_ERROR_VALUE);
  CHECK(GEMM(0, &dense, NULL) == MG_ERROR_NULL);
  CHECK(GEMM(0, &dense, (&(mg_cl_context){context.device, .schedule.rows = 3})) == MG_ERROR_VALUE);
  CHECK(mg_cl_read(&x, values, BYTES + 1) == MG_ERROR_BOUNDS);
  CHECK(fake.launches == 0);
  CHECK(GEMM(last, &dense, &context) == MG_OK && fake.launches == 1);

  /* The projected inputs of so many frames don't fit in one allocation. */
  const mg_cl_sequences frames = sequences(200, x, y);
  CHECK(mg_cl_gru_create(&gru_weights, &context, &gru) == MG_OK);
  fake.waits = 0, context.wait = 1;
  CHECK(mg_cl_gru_run_strided(gru, &frames, &context) == MG_OK && fake.waits == 1);

  fflush(stdout);
  int ending;
  if (!fork()) {
    fake.calls = 0;
    _exit(GEMM(0, &dense, &context) != MG_ERROR_FORKED || mg_cl_gru_destroy(gru) != MG_OK || fake.calls);
  }
  CHECK(wait(&ending) > 0 && ending == 0);
  CHECK(!mg_cl_gru_destroy(gru) && !mg_cl_buffer_destroy(x.buffer) && !mg_cl_buffer_destroy(y.buffer));
  CHECK(!mg_cl_device_destroy(context.device) && !mg_cl_device_destroy(other.device) && fake.objects == 0);
}

int main(int count, char **arguments) {
  if (count != 3) return 2;
  options.library = arguments[1];
  each_variant_is_chosen_by_name();
  tuning_applies_to_its_own_gpu();
  every_failure_is_reported();
  a_damaged_cache_is_rebuilt(arguments[2]);
  limits_are_kept_and_bad_calls_queue_nothing();
  nothing_leaks();
  return 0;
}
