/* The C API's refusals and pools, as an app would meet them. Valid as C99 and as C++. */
#include <mobilegemm.h>
#include <string.h>

#include "check.h"

static int handed_out;

static void backwards(void *user, int count, mg_task task, void *data) {
  (void)user;
  handed_out += count;
  while (count--) task(data, count);
}

static void check_refusals(void) {
  const float a[6] = {1, 2, 3, 4, 5, 6};
  float c[4] = {9, 9, 9, 9};
  CHECK(mg_sgemm(0, 0, 2, 2, 3, 1, a, 2, a, 2, 0, c, 2, NULL) == MG_ERROR_STRIDE);
  CHECK(mg_sgemm(0, 1, 2, 2, 3, 1, a, 3, a, 2, 0, c, 2, NULL) == MG_ERROR_STRIDE);
  CHECK(mg_sgemm(0, 0, 2, 2, 3, 1, a, 3, a, 2, 0, c, 1, NULL) == MG_ERROR_STRIDE);
  CHECK(mg_sgemm(0, 0, -2, 2, 3, 1, a, 3, a, 2, 0, c, 2, NULL) == MG_ERROR_SIZE);
  CHECK(mg_sgemm(0, 0, 2, 2, 3, 1, a, PTRDIFF_MAX / 2, a, 2, 0, c, 2, NULL) == MG_ERROR_SIZE);
  CHECK(mg_sgemm(0, 0, PTRDIFF_MAX, 2, 3, 1, a, 3, a, 2, 0, c, 2, NULL) == MG_ERROR_SIZE);
  CHECK(mg_sgemm(0, 0, 2, 2, 3, 1, NULL, 3, a, 2, 0, c, 2, NULL) == MG_ERROR_NULL);

  const mg_shape twice = {1, 2, 3, 2, 1};
  const mg_strides shared = {2, 1, 0, 0};
  CHECK(mg_gemm(&twice, 1, a, &shared, a, &shared, 0, c, &shared, NULL) == MG_ERROR_STRIDE);

  mg_context context;
  memset(&context, 0, sizeof context);
  context.core = "no such core";
  CHECK(mg_sgemm(0, 0, 2, 2, 3, 1, a, 3, a, 2, 0, c, 2, &context) == MG_ERROR_UNSUPPORTED);

  mg_linear *layer = NULL;
  const mg_linear_weights huge = {PTRDIFF_MAX / 8, 64, a, 0, 0, NULL, MG_RELU, MG_F32};
  CHECK(mg_linear_create(&huge, NULL, &layer) == MG_ERROR_SIZE && !layer);
  CHECK(c[0] == 9 && c[1] == 9 && c[2] == 9 && c[3] == 9);
  CHECK(strstr(mg_status_string(MG_ERROR_STRIDE), "leading dimension"));

  CHECK(mg_sgemm(0, 0, 2, 2, 3, 0, NULL, 3, NULL, 2, 2, c, 2, NULL) == MG_OK && c[3] == 18);
  CHECK(mg_sgemm(0, 0, 2, 2, 3, 1, a, 3, a, 2, 0, c, 2, NULL) == MG_OK);
  CHECK(c[0] == 22 && c[1] == 28 && c[2] == 49 && c[3] == 64);
}

static void check_plans(void) {
  const float a[6] = {1, 2, 3, 4, 5, 6}, ones[6] = {1, 1, 1, 1, 1, 1};
  float c[4] = {9, 9, 9, 9};
  mg_shape shape = {2, 2, 3, 1, 1};
  const mg_strides by_three = {3, 1, 0, 0}, by_two = {2, 1, 0, 0}, overlapping = {1, 1, 0, 0};
  mg_gemm_plan *plan = NULL, *doubling = NULL, *empty = NULL;
  CHECK(mg_gemm_plan_create(&shape, 1, &by_three, &by_two, 0, &overlapping, NULL, &plan) == MG_ERROR_STRIDE && !plan);
  CHECK(mg_gemm_plan_create(&shape, 1, NULL, &by_two, 0, &by_two, NULL, &plan) == MG_ERROR_NULL && !plan);
  CHECK(mg_gemm_plan_create(&shape, 1, &by_three, &by_two, 0, &by_two, NULL, NULL) == MG_ERROR_NULL);
  CHECK(mg_gemm_plan_create(&shape, 1, &by_three, &by_two, 0, &by_two, NULL, &plan) == MG_OK);
  CHECK(mg_gemm_plan_create(&shape, 0, &by_three, &by_two, 2, &by_two, NULL, &doubling) == MG_OK);
  shape.m = 0;
  CHECK(mg_gemm_plan_create(&shape, 1, &by_three, &by_two, 0, &by_two, NULL, &empty) == MG_OK);

  CHECK(mg_gemm_plan_run(NULL, a, a, c, NULL) == MG_ERROR_NULL);
  CHECK(mg_gemm_plan_run(plan, NULL, a, c, NULL) == MG_ERROR_NULL);
  CHECK(mg_gemm_plan_run(plan, a, NULL, c, NULL) == MG_ERROR_NULL);
  CHECK(mg_gemm_plan_run(plan, a, a, NULL, NULL) == MG_ERROR_NULL);
  CHECK(mg_gemm_plan_run(doubling, a, a, NULL, NULL) == MG_ERROR_NULL);
  CHECK(mg_gemm_plan_run(empty, NULL, NULL, NULL, NULL) == MG_OK);
  CHECK(mg_gemm_plan_run(doubling, NULL, NULL, c, NULL) == MG_OK && c[0] == 18 && c[3] == 18);
  CHECK(mg_gemm_plan_run(plan, a, a, c, NULL) == MG_OK && c[0] == 22 && c[1] == 28 && c[2] == 49 && c[3] == 64);
  CHECK(mg_gemm_plan_run(plan, ones, a, c, NULL) == MG_OK && c[0] == 9 && c[1] == 12 && c[2] == 9 && c[3] == 12);
  CHECK(mg_gemm_plan_destroy(plan) == MG_OK && mg_gemm_plan_destroy(doubling) == MG_OK);
  CHECK(mg_gemm_plan_destroy(empty) == MG_OK && mg_gemm_plan_destroy(NULL) == MG_OK);
}

static void check_an_apps_own_pool(void) {
  enum { N = 160 };
  static float x[N * N], y[N * N];
  for (int i = 0; i < N * N; i++) x[i] = 1;
  mg_context context;
  memset(&context, 0, sizeof context);
  mg_linear *layer;
  const mg_linear_weights weights = {N, N, x, N, 1, x, MG_RELU, MG_F32};
  CHECK(mg_pool_create(0, &context.pool) == MG_ERROR_VALUE);
  CHECK(mg_pool_wrap(backwards, NULL, 3, &context.pool) == MG_OK);
  CHECK(mg_linear_create(&weights, NULL, &layer) == MG_OK);
  CHECK(mg_linear_run(layer, N, x, y, &context) == MG_OK && handed_out == 3);
  for (int i = 0; i < N * N; i++) CHECK(y[i] == N + 1);
  CHECK(mg_linear_destroy(layer) == MG_OK && mg_pool_destroy(context.pool) == MG_OK);
}

static void check_embeddings(void) {
  const float rows[6] = {1, 2, 3, 4, 5, 6};
  const int64_t numbers[3] = {2, -3, 3}, falling[3] = {0, 2, 1};
  float out[4] = {9, 9, 9, 9};
  mg_table table = {rows, 3, 2, 2, 1, MG_INT8, NULL};
  mg_ids ids = {numbers, 3, 1, 1, 1};
  ptrdiff_t position = -1;
  CHECK(mg_embedding_check(&ids, 3, &position) == MG_ERROR_INDEX && position == 2);
  ids.count = 2;
  CHECK(mg_embedding_lookup(&table, &ids, out, 2, 1, NULL) == MG_ERROR_NULL);
  table.precision = MG_F32;
  CHECK(mg_embedding_lookup(&table, &ids, out, 1, 1, NULL) == MG_ERROR_STRIDE);
  CHECK(mg_embedding_lookup(&table, &ids, out, PTRDIFF_MAX / 2, 1, NULL) == MG_ERROR_SIZE);
  mg_bags bags = {{falling, 3, 1, 1, 0}, MG_BAG_MEAN};
  CHECK(mg_embedding_bag(&table, &ids, &bags, out, 2, 1, NULL) == MG_ERROR_INDEX);
  bags.offsets.data = NULL;
  CHECK(mg_embedding_bag(&table, &ids, &bags, out, 2, 1, NULL) == MG_ERROR_SIZE);

  const int64_t shape[2] = {3, 2}, dense[2] = {8, 4}, overlapping[2] = {4, 4}, huge[2] = {INT64_MAX, 4};
  mg_gather_layout layout = {sizeof(float), 2, shape, dense, overlapping};
  CHECK(mg_embedding_gather(&layout, rows, &ids, out, NULL) == MG_ERROR_STRIDE);
  layout.out_strides = huge;
  CHECK(mg_embedding_gather(&layout, rows, &ids, out, NULL) == MG_ERROR_SIZE);
  CHECK(out[0] == 9 && out[1] == 9 && out[2] == 9 && out[3] == 9);

  layout.out_strides = dense;
  CHECK(mg_embedding_gather(&layout, rows, &ids, out, NULL) == MG_OK && out[0] == 5 && out[3] == 2);
  bags.offsets.count = 1;
  CHECK(mg_embedding_bag(&table, &ids, &bags, out, 2, 1, NULL) == MG_OK && out[0] == 3 && out[1] == 4);
}

int main(void) {
  check_embeddings();
  check_refusals();
  check_plans();
  check_an_apps_own_pool();
  return failures != 0;
}
