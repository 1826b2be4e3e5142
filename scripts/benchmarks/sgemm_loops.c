/* One row-major product, repeated from C by each contender. */
#include <libxsmm.h>
#include <mobilegemm.h>

typedef void blas_sgemm(int, int, int, int64_t, int64_t, int64_t, float, const float *, int64_t, const float *, int64_t,
                        float, float *, int64_t);

typedef struct {
  int64_t transpose_a, transpose_b, m, n, k, lda, ldb, ldc, repeats;
  float *a, *b, *c;
  blas_sgemm *openblas;
} product;

static char scratch[1 << 20];
static const mg_context context = {.scratch = scratch, .scratch_size = sizeof scratch};

int with_sgemm(const product *p) {
  int failed = 0;
  for (int64_t left = p->repeats; left--;)
    failed |= mg_sgemm(p->transpose_a, p->transpose_b, p->m, p->n, p->k, 1, p->a, p->lda, p->b, p->ldb, 0, p->c, p->ldc,
                       &context);
  return failed;
}

int with_plan(const product *p) {
  const mg_shape shape = {p->m, p->n, p->k, 1, 1};
  const mg_strides a = {p->transpose_a ? 1 : p->lda, p->transpose_a ? p->lda : 1, 0, 0};
  const mg_strides b = {p->transpose_b ? 1 : p->ldb, p->transpose_b ? p->ldb : 1, 0, 0};
  const mg_strides c = {p->ldc, 1, 0, 0};
  mg_gemm_plan *plan = NULL;
  int failed = mg_gemm_plan_create(&shape, 1, &a, &b, 0, &c, &context, &plan);
  for (int64_t left = p->repeats; left--;) failed |= mg_gemm_plan_run(plan, p->a, p->b, p->c, &context);
  mg_gemm_plan_destroy(plan);
  return failed;
}

int with_openblas(const product *p) {
  enum { ROW_MAJOR = 101, PLAIN = 111 };
  for (int64_t left = p->repeats; left--;)
    p->openblas(ROW_MAJOR, PLAIN + p->transpose_a, PLAIN + p->transpose_b, p->m, p->n, p->k, 1, p->a, p->lda, p->b,
                p->ldb, 0, p->c, p->ldc);
  return 0;
}

/* Its code is compiled for this very shape, and called directly. It is column-major, so A and B
 * change places, and it has no kernel for our transposed B. */
int with_libxsmm(const product *p) {
  const libxsmm_blasint lda = p->ldb, ldb = p->lda, ldc = p->ldc;
  const int flags = p->transpose_a ? LIBXSMM_GEMM_FLAG_TRANS_B : 0, prefetch = LIBXSMM_PREFETCH_NONE;
  const float alpha = 1, beta = 0;
  const libxsmm_smmfunction kernel =
      p->transpose_b ? NULL : libxsmm_smmdispatch(p->n, p->m, p->k, &lda, &ldb, &ldc, &alpha, &beta, &flags, &prefetch);
  for (int64_t left = kernel ? p->repeats : 0; left--;) kernel(p->b, p->a, p->c);
  return !kernel;
}
