/* ---- OpenCL ----
 *
 * These calls mirror the CPU's, on operands in a device's memory. The vendor's library is opened
 * when a device is, so an app starts on phones that have none. Calls queue their work in order and
 * return; mg_cl_read and mg_cl_finish wait for it. Threads can share a device, and take turns.
 */

/* A device with its queue and its built programs. It stays open until everything made on it has
 * been destroyed too, in any order. */
typedef struct mg_cl_device mg_cl_device;

typedef struct mg_cl_options {
  const char *library;      /* the file to open, or null to try the vendors' usual ones */
  const char *device;       /* part of its name, or null. Of those that match, a GPU comes first */
  const char *cache_folder; /* an existing folder, private to the app, for program binaries; or null */
} mg_cl_options;

/* Null options are all null. */
MG_API mg_status mg_cl_device_create(const mg_cl_options *options, mg_cl_device **device);

/* The same for one device that the whole process shares, and that never closes. Only the options of
 * the call that opens it count. */
MG_API mg_status mg_cl_device_shared(const mg_cl_options *options, mg_cl_device **device);

/* Null is allowed. */
MG_API mg_status mg_cl_device_destroy(mg_cl_device *device);

typedef enum mg_cl_topic {
  MG_CL_NAME = 0,
  MG_CL_DRIVER = 1,
  MG_CL_VARIANT = 2, /* the name of the one that it uses by default */
  MG_CL_FAILURE = 3  /* the last OpenCL call that failed, with the compiler's log for a build */
} mg_cl_topic;

/* No text, and no cache folder's path, needs more than this many bytes. */
enum { MG_CL_TEXT = 1024 };

/* Writes as much of a text as fits, and a terminator. */
MG_API mg_status mg_cl_device_text(mg_cl_device *device, mg_cl_topic topic, char *text, size_t size);

/* Waits for all queued work. */
MG_API mg_status mg_cl_finish(mg_cl_device *device);

typedef enum mg_cl_variant {
  MG_CL_BY_NAME = 0, /* the one for the device's vendor */
  MG_CL_GENERIC = 1, /* larger tiles and aligned loads; small products share their depth in local memory */
  MG_CL_MALI = 2,    /* register tiles, and no local memory */
  MG_CL_ADRENO = 3   /* layers keep float weights in images, if they fit */
} mg_cl_variant;

/* A field left at zero keeps the device's tuned value, or else the variant's. */
typedef struct mg_cl_schedule {
  int rows;  /* of the largest tile: 1, 2, 4 or 8 */
  int quads; /* its width, in fours of columns: 1 or 2 */
  int group; /* work items in a group: a power of two, which is lowered to the device's limit */
  int busy;  /* work items that keep one compute unit busy. A product with fewer is cut finer */
} mg_cl_schedule;

/* How a call runs. Only the device is required. */
typedef struct mg_cl_context {
  mg_cl_device *device;
  mg_cl_variant variant; /* a layer keeps the storage that it was made with */
  mg_cl_schedule schedule;
  int wait; /* return only when the work is done */
} mg_cl_context;

/* ---- OpenCL: memory ---- */

/* At most the device's largest allocation, and under 2 GiB. */
typedef struct mg_cl_buffer mg_cl_buffer;

/* What stands for a pointer. A call refuses an operand that reaches outside its buffer. */
typedef struct mg_cl_view {
  mg_cl_buffer *buffer;
  size_t offset; /* in bytes, and a multiple of the element's size */
} mg_cl_view;

/* Its content is undefined. */
MG_API mg_status mg_cl_buffer_create(mg_cl_device *device, size_t size, mg_cl_buffer **buffer);

/* Queued work that uses it still completes. Null is allowed. */
MG_API mg_status mg_cl_buffer_destroy(mg_cl_buffer *buffer);

/* These wait for earlier work, and return when the bytes have been copied. */
MG_API mg_status mg_cl_write(const mg_cl_view *to, const void *data, size_t size);
MG_API mg_status mg_cl_read(const mg_cl_view *from, void *data, size_t size);

/* Copies m x n matrices of elements of 1, 2, 4 or 8 bytes. Strides of zero in `from` make it a fill. */
MG_API mg_status mg_cl_copy(const mg_shape *shape, size_t element_size, const mg_cl_view *from,
                            const mg_strides *from_strides, const mg_cl_view *to, const mg_strides *to_strides,
                            const mg_cl_context *context);

/* ---- OpenCL: float products ---- */

MG_API mg_status mg_cl_gemm(const mg_shape *shape, float alpha, const mg_cl_view *a, const mg_strides *a_strides,
                            const mg_cl_view *b, const mg_strides *b_strides, float beta, const mg_cl_view *c,
                            const mg_strides *c_strides, const mg_cl_context *context);

/* Every layer is made from weights in the host's memory, and runs on the device that made it. */
typedef struct mg_cl_linear mg_cl_linear;

MG_API mg_status mg_cl_linear_create(const mg_linear_weights *weights, const mg_cl_context *context,
                                     mg_cl_linear **layer);
MG_API mg_status mg_cl_linear_run_strided(const mg_cl_linear *layer, const mg_shape *shape, const mg_cl_view *x,
                                          const mg_strides *x_strides, const mg_cl_view *y, const mg_strides *y_strides,
                                          const mg_cl_context *context);
MG_API mg_status mg_cl_linear_destroy(mg_cl_linear *layer);

/* ---- OpenCL: quantized products ---- */

/* The quantization's arrays are in the host's memory. Results are the CPU's, bit for bit. */
MG_API mg_status mg_cl_qgemm(const mg_shape *shape, const mg_quantization *quantization, const mg_cl_view *a,
                             const mg_strides *a_strides, const mg_cl_view *b, const mg_strides *b_strides,
                             const mg_cl_view *c, const mg_strides *c_strides, const mg_cl_context *context);

typedef struct mg_cl_qlinear mg_cl_qlinear;

MG_API mg_status mg_cl_qlinear_create(const mg_qlinear_weights *weights, const mg_cl_context *context,
                                      mg_cl_qlinear **layer);
MG_API mg_status mg_cl_qlinear_run_strided(const mg_cl_qlinear *layer, const mg_shape *shape, mg_integer a_type,
                                           const mg_cl_view *a, const mg_strides *a_strides, const mg_cl_view *y,
                                           const mg_strides *y_strides, const mg_cl_context *context);
MG_API mg_status mg_cl_qlinear_destroy(mg_cl_qlinear *layer);

/* ---- OpenCL: recurrent layers ---- */

typedef struct mg_cl_gru mg_cl_gru;
typedef struct mg_cl_lstm mg_cl_lstm;

/* mg_sequences, with a null buffer for a null pointer. The lengths are in the host's memory. */
typedef struct mg_cl_sequences {
  ptrdiff_t frames;
  ptrdiff_t batch;
  const int32_t *lengths;
  mg_cl_view x;
  mg_sequence_strides x_strides;
  mg_cl_view h0;
  mg_sequence_strides h0_strides;
  mg_cl_view y;
  mg_sequence_strides y_strides;
  mg_cl_view h;
  mg_sequence_strides h_strides;
} mg_cl_sequences;

/* With MG_INT8 only the weights are quantized, and the arithmetic is float. */
MG_API mg_status mg_cl_gru_create(const mg_gru_weights *weights, const mg_cl_context *context, mg_cl_gru **gru);

/* These queue every frame of every layer without waiting for any. */
MG_API mg_status mg_cl_gru_run_strided(const mg_cl_gru *gru, const mg_cl_sequences *sequences,
                                       const mg_cl_context *context);
MG_API mg_status mg_cl_gru_step(const mg_cl_gru *gru, ptrdiff_t batch, const mg_cl_view *x, const mg_cl_view *state,
                                const mg_cl_view *y, const mg_cl_context *context);
MG_API mg_status mg_cl_gru_destroy(mg_cl_gru *gru);

/* mg_lstm_memory, with a null buffer for a null pointer. */
typedef struct mg_cl_lstm_memory {
  mg_cl_view c0;
  mg_sequence_strides c0_strides;
  mg_cl_view c;
  mg_sequence_strides c_strides;
} mg_cl_lstm_memory;

/* The same for an LSTM. */
MG_API mg_status mg_cl_lstm_create(const mg_lstm_weights *weights, const mg_cl_context *context, mg_cl_lstm **lstm);
MG_API mg_status mg_cl_lstm_run_strided(const mg_cl_lstm *lstm, const mg_cl_sequences *sequences,
                                        const mg_cl_lstm_memory *memory, const mg_cl_context *context);
MG_API mg_status mg_cl_lstm_step(const mg_cl_lstm *lstm, ptrdiff_t batch, const mg_cl_view *x, const mg_cl_view *h,
                                 const mg_cl_view *c, const mg_cl_view *y, const mg_cl_context *context);
MG_API mg_status mg_cl_lstm_destroy(mg_cl_lstm *lstm);

/* ---- OpenCL: embeddings ----
 *
 * Tables and outputs are on the device. Ids and offsets are in the host's memory, where they are
 * checked before anything is queued.
 */

/* mg_table, with views for its pointers. */
typedef struct mg_cl_table {
  mg_cl_view data;
  ptrdiff_t rows;
  ptrdiff_t columns;
  ptrdiff_t row_stride;
  ptrdiff_t column_stride;
  mg_precision precision;
  mg_cl_view scales;
} mg_cl_table;

MG_API mg_status mg_cl_embedding_lookup(const mg_cl_table *table, const mg_ids *ids, const mg_cl_view *out,
                                        ptrdiff_t row_stride, ptrdiff_t column_stride, const mg_cl_context *context);
MG_API mg_status mg_cl_embedding_bag(const mg_cl_table *table, const mg_ids *ids, const mg_bags *bags,
                                     const mg_cl_view *out, ptrdiff_t row_stride, ptrdiff_t column_stride,
                                     const mg_cl_context *context);
MG_API mg_status mg_cl_embedding_gather(const mg_gather_layout *layout, const mg_cl_view *table, const mg_ids *ids,
                                        const mg_cl_view *out, const mg_cl_context *context);

/* ---- OpenCL: fused elementwise kernels ---- */

typedef struct mg_cl_fused mg_cl_fused;

/* One input: a strided view, or with a null buffer the same number everywhere. */
typedef struct mg_cl_input {
  mg_cl_view view;
  mg_strides strides;
  float number;
} mg_cl_input;

/* `source` is OpenCL C that defines `float4 evaluate(float4 x0, ...)`, for 0 to 31 inputs. It may
 * call the functions of activations.h. */
MG_API mg_status mg_cl_fused_create(const char *source, int inputs, const mg_cl_context *context, mg_cl_fused **fused);

/* Computes m x n matrices. An input may be the output, with the same strides. */
MG_API mg_status mg_cl_fused_run(const mg_cl_fused *fused, const mg_shape *shape, const mg_cl_input *inputs,
                                 const mg_cl_view *out, const mg_strides *out_strides, const mg_cl_context *context);
MG_API mg_status mg_cl_fused_destroy(mg_cl_fused *fused);
