/* cblas_sgemm, for code that was written against BLAS.
 *
 * It has no status to return, so a call with an invalid argument does nothing.
 */
#include "internal.h"
#include "platform.h"

enum { ROW_MAJOR = 101, COLUMN_MAJOR = 102, NO_TRANSPOSE = 111, CONJUGATE_TRANSPOSE = 113 };

/* Below this many multiply-adds, the stack serves as well as scratch from the heap. */
#define SMALL_WORK 1e6f

MG_INLINE bool is_transpose_option(int option) { return NO_TRANSPOSE <= option && option <= CONJUGATE_TRANSPOSE; }

MG_API void cblas_sgemm(int order, int transpose_a, int transpose_b, int m, int n, int k, float alpha, const float *a,
                        int lda, const float *b, int ldb, float beta, float *c, int ldc) {
  if (!is_transpose_option(transpose_a) || !is_transpose_option(transpose_b)) return;
  mg_context context = {0};
  size_t size;
  if ((float)m * (float)n * (float)k > SMALL_WORK && mg_gemm_scratch_size(NULL, &size) == MG_OK) {
    context.scratch = malloc(size);
    context.scratch_size = context.scratch ? size : 0;
  }
  const bool flip_a = transpose_a != NO_TRANSPOSE, flip_b = transpose_b != NO_TRANSPOSE;
  if (order == ROW_MAJOR) mg_sgemm(flip_a, flip_b, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc, &context);
  else if (order == COLUMN_MAJOR) mg_sgemm(flip_b, flip_a, n, m, k, alpha, b, ldb, a, lda, beta, c, ldc, &context);
  free(context.scratch);
}
