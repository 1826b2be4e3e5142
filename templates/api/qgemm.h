/* ---- Quantized GEMM ---- */

typedef enum mg_integer {
  MG_TYPE_INT32 = 0,
  MG_TYPE_UINT8 = 1,
  MG_TYPE_INT8 = 2,
  MG_TYPE_INT16 = 3,
  MG_TYPE_ANY_BYTE = 4 /* for a layer's input only: each call says which */
} mg_integer;

typedef enum mg_requant_kind {
  MG_REQUANT_NONE = 0,  /* the sum itself, as int32 */
  MG_REQUANT_SHIFT = 1, /* ((sum + offset) * multiplier + half) >> shift, so ties go up */
  MG_REQUANT_SCALE = 2  /* rint((float)sum * scale) + zero_point, with ties to even */
} mg_requant_kind;

/* How sums become outputs. No intermediate overflows, and the result saturates to `type`. */
typedef struct mg_requant {
  mg_requant_kind kind;
  mg_integer type;
  int32_t offset;
  int32_t multiplier;
  int shift;           /* 0 to 62 */
  float scale;         /* finite */
  const float *scales; /* n values to use instead, or null */
  int32_t zero_point;
} mg_requant;

/* sum = (A - a_zero) * (B - b_zero) + bias, exactly. If any A and B of these types could take a
 * sum outside int32, the call is refused with MG_ERROR_OVERFLOW. */
typedef struct mg_quantization {
  mg_integer a_type; /* MG_TYPE_UINT8 or MG_TYPE_INT8 */
  mg_integer b_type; /* likewise */
  int32_t a_zero;
  int32_t b_zero;
  const int32_t *b_zeros; /* n values to use instead, or null */
  const int32_t *bias;    /* n values, or null */
  mg_requant requant;
} mg_quantization;

/* Scratch is optional while k is at most 768: the call then takes up to 44 KB of stack. */
MG_API mg_status mg_qgemm(const mg_shape *shape, const mg_quantization *quantization, const void *a,
                          const mg_strides *a_strides, const void *b, const mg_strides *b_strides, void *c,
                          const mg_strides *c_strides, const mg_context *context);

/* The scratch with which any quantized product or layer up to this k runs at full speed. */
MG_API mg_status mg_qgemm_scratch_size(ptrdiff_t k, const mg_context *context, size_t *size);

/* ---- Quantized dense layers ---- */

/* A quantized product whose B is the transposed weights, packed. Threads can share one. */
typedef struct mg_qlinear mg_qlinear;

typedef struct mg_qlinear_weights {
  ptrdiff_t outputs; /* n */
  ptrdiff_t inputs;  /* k */
  const void *weight;
  ptrdiff_t output_stride; /* k for a dense n x k matrix */
  ptrdiff_t input_stride;  /* 1 for a dense n x k matrix */
  mg_quantization quantization;
} mg_qlinear_weights;

/* Packs a copy of the weights and of everything that the quantization points to. */
MG_API mg_status mg_qlinear_create(const mg_qlinear_weights *weights, const mg_context *context, mg_qlinear **layer);

/* Applies the layer to dense rows, of a type that it was made for. Scratch is optional while k is
 * at most MG_MOST_STACK_INPUTS. */
MG_API mg_status mg_qlinear_run(const mg_qlinear *layer, ptrdiff_t rows, mg_integer a_type, const void *a, void *y,
                                const mg_context *context);

/* Applies it to any views. The shape's n and k must be the layer's. */
MG_API mg_status mg_qlinear_run_strided(const mg_qlinear *layer, const mg_shape *shape, mg_integer a_type,
                                        const void *a, const mg_strides *a_strides, void *y,
                                        const mg_strides *y_strides, const mg_context *context);

/* Null is allowed. */
MG_API mg_status mg_qlinear_destroy(mg_qlinear *layer);
