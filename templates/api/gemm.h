/* ---- Float GEMM ---- */

/* C = alpha * A * B + beta * C. With beta = 0, C is never read. With alpha = 0 or k = 0, A and B
 * are never read. Scratch is optional: without it the call takes up to 40 KB of stack, and large
 * products are slower. */
MG_API mg_status mg_gemm(const mg_shape *shape, float alpha, const float *a, const mg_strides *a_strides,
                         const float *b, const mg_strides *b_strides, float beta, float *c, const mg_strides *c_strides,
                         const mg_context *context);

/* The same in the style of BLAS, for one product of row-major matrices. */
MG_API mg_status mg_sgemm(int transpose_a, int transpose_b, ptrdiff_t m, ptrdiff_t n, ptrdiff_t k, float alpha,
                          const float *a, ptrdiff_t lda, const float *b, ptrdiff_t ldb, float beta, float *c,
                          ptrdiff_t ldc, const mg_context *context);

/* The scratch with which any float product runs at full speed in this context. */
MG_API mg_status mg_gemm_scratch_size(const mg_context *context, size_t *size);

/* ---- Planned products ---- */

/* An mg_gemm call less its three pointers, checked and with its kernels chosen. It saves most of the
 * time of a small product. Threads can share one. */
typedef struct mg_gemm_plan mg_gemm_plan;

/* Refuses what mg_gemm would. The plan keeps the context's tier, and no pointer to any argument. */
MG_API mg_status mg_gemm_plan_create(const mg_shape *shape, float alpha, const mg_strides *a_strides,
                                     const mg_strides *b_strides, float beta, const mg_strides *c_strides,
                                     const mg_context *context, mg_gemm_plan **plan);

/* Computes the product on these operands. A small one doesn't read the context. */
MG_API mg_status mg_gemm_plan_run(const mg_gemm_plan *plan, const float *a, const float *b, float *c,
                                  const mg_context *context);

/* Null is allowed. */
MG_API mg_status mg_gemm_plan_destroy(mg_gemm_plan *plan);

/* ---- Dense layers ---- */

/* y = activation(x * weight^T + bias), with the weights packed. Threads can share one. */
typedef struct mg_linear mg_linear;

typedef struct mg_linear_weights {
  ptrdiff_t outputs; /* n */
  ptrdiff_t inputs;  /* k */
  const float *weight;
  ptrdiff_t output_stride;  /* k for a dense n x k matrix */
  ptrdiff_t input_stride;   /* 1 for a dense n x k matrix */
  const float *bias;        /* n values, or null */
  mg_activation activation; /* MG_HARD_SIGMOID is x / 6 + 0.5, clamped to [0, 1] */
  mg_precision precision;
} mg_linear_weights;

/* Packs a copy of the weights and the bias. MG_F16 refuses a finite weight beyond 65504 as
 * MG_ERROR_VALUE, and MG_INT8 refuses more than 133144 inputs as MG_ERROR_OVERFLOW. */
MG_API mg_status mg_linear_create(const mg_linear_weights *weights, const mg_context *context, mg_linear **layer);

/* The scratch with which the layer runs at full speed. Only an MG_INT8 layer of more than
 * MG_MOST_STACK_INPUTS inputs can't do without. */
MG_API mg_status mg_linear_scratch_size(const mg_linear *layer, const mg_context *context, size_t *size);

/* Applies the layer to dense rows: x is rows x inputs and y is rows x outputs. */
MG_API mg_status mg_linear_run(const mg_linear *layer, ptrdiff_t rows, const float *x, float *y,
                               const mg_context *context);

/* Applies it to any views. The shape's n and k must be the layer's. */
MG_API mg_status mg_linear_run_strided(const mg_linear *layer, const mg_shape *shape, const float *x,
                                       const mg_strides *x_strides, float *y, const mg_strides *y_strides,
                                       const mg_context *context);

/* Null is allowed. */
MG_API mg_status mg_linear_destroy(mg_linear *layer);
