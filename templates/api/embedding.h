/* ---- Embeddings ----
 *
 * Tables stay the caller's, so one can lie in a mapped file or in read-only data. These calls need
 * no scratch. Each checks all of its ids before it writes, and returns MG_ERROR_INDEX for one that
 * is out of range.
 */

/* A matrix that is read as floats. Its strides are in elements, and may be negative or zero. */
typedef struct mg_table {
  const void *data; /* float, IEEE half or int8_t, as `precision` says */
  ptrdiff_t rows;
  ptrdiff_t columns;
  ptrdiff_t row_stride;    /* `columns` for a dense table */
  ptrdiff_t column_stride; /* 1 for a dense table */
  mg_precision precision;
  const float *scales; /* for MG_INT8, what each row is multiplied by */
} mg_table;

/* Row numbers, or the offsets of bags. */
typedef struct mg_ids {
  const void *data;
  ptrdiff_t count;
  ptrdiff_t stride; /* in elements: 1 for a dense list */
  int is_int64;     /* otherwise they are int32_t */
  int from_end;     /* -1 is the last row, as in ONNX's Gather; otherwise negative ids are refused */
} mg_ids;

/* Row i of `out` becomes row ids[i] of the table. Its strides are in floats. */
MG_API mg_status mg_embedding_lookup(const mg_table *table, const mg_ids *ids, float *out, ptrdiff_t row_stride,
                                     ptrdiff_t column_stride, const mg_context *context);

/* Stores `rows` dense rows of floats as a dense table of MG_F16, or of MG_INT8 with `rows` scales.
 * An int8 row that isn't finite gets a scale of NaN. A finite value too large for a half becomes
 * infinite, and then `*fits` is 0 rather than 1. `fits`, and a half table's `scales`, may be null. */
MG_API mg_status mg_embedding_convert(const float *from, ptrdiff_t rows, ptrdiff_t columns, mg_precision precision,
                                      void *to, float *scales, int *fits, const mg_context *context);

typedef enum mg_bag_mode { MG_BAG_SUM = 0, MG_BAG_MEAN = 1 } mg_bag_mode;

typedef struct mg_bags {
  /* Where each bag starts in the ids: the first at 0, and none before the last one's start or past
   * the end. With null data, the ids are cut into `offsets.count` bags of equal length. */
  mg_ids offsets;
  mg_bag_mode mode;
} mg_bags;

/* Row i of `out` becomes the sum or mean of the rows in bag i. An empty bag gives zeros. */
MG_API mg_status mg_embedding_bag(const mg_table *table, const mg_ids *ids, const mg_bags *bags, float *out,
                                  ptrdiff_t row_stride, ptrdiff_t column_stride, const mg_context *context);

/* Two arrays of any element type, whose axes after the first have the same extents. */
typedef struct mg_gather_layout {
  size_t element_size;          /* in bytes */
  int rank;                     /* 1 to 64 */
  const int64_t *shape;         /* the table's */
  const int64_t *table_strides; /* in bytes */
  const int64_t *out_strides;   /* in bytes; they must nest */
} mg_gather_layout;

/* out[i, ...] = table[ids[i], ...], bit for bit. Neither array needs any alignment. */
MG_API mg_status mg_embedding_gather(const mg_gather_layout *layout, const void *table, const mg_ids *ids, void *out,
                                     const mg_context *context);

/* Checks ids against a table of so many rows. With MG_ERROR_INDEX, a `position` that isn't null
 * gets that of the first bad id. */
MG_API mg_status mg_embedding_check(const mg_ids *ids, ptrdiff_t rows, ptrdiff_t *position);
