/* What the host passes to each kernel. Both sides compile this file, so every field is 32 bits. */
#ifndef MG_CL_PARAMETERS_H
#define MG_CL_PARAMETERS_H

/* How a product's B is stored. */
#define FORM_ROWS 1    /* floats, with dense rows */
#define FORM_COLUMNS 2 /* floats, with dense columns */
#define FORM_HALVES 3  /* halves, with dense rows */
#define FORM_IMAGE 4   /* floats or halves, with four columns in each pixel */
#define FORM_WORDS 5   /* four int8 of one column in each word, and A likewise */
#define FORM_BYTES 6   /* the same B, with A in floats */

/* A stack of matrices in a buffer: its first element, and its strides. */
typedef struct {
  int at, row, column, batch, plane;
} mg_cl_matrix;

/* The extents of a stack that has one work item for each of its `count` elements. */
typedef struct {
  int count, columns, rows, planes;
} mg_cl_extents;

/* What goes with each row of A and column of B that is stored as int8. */
typedef struct {
  int sum;
  float scale;
} mg_cl_line;

/* What the caller gave for one column of a quantized product. */
typedef struct {
  int zero, bias;
  float scale;
} mg_cl_column;

typedef struct {
  mg_cl_extents extents;
  int size;     /* of an element, in bytes */
  int gathered; /* a list says which batch of the source goes to each batch of the target */
  mg_cl_matrix from, to;
} mg_cl_copy_parameters;

typedef struct {
  mg_cl_extents lines; /* one column each */
  int depth;
  int floats; /* quantize floats, rather than copy bytes */
  int flip;   /* 0x80 turns uint8 into int8 */
  mg_cl_matrix from, to;
} mg_cl_pack_parameters;

typedef struct {
  int requant;         /* an mg_requant_kind */
  int size, low, high; /* of the output's type */
  int depth, a_zero;
  int offset, multiplier, shift, zero_point;
  mg_cl_column every; /* for all columns, unless they have terms */
} mg_cl_integers;

typedef struct {
  int m, n, k, planes;
  int last_column; /* where the last quad of B that can be read starts; for FORM_COLUMNS, n - 1 */
  mg_cl_matrix a, b, c;
  int has_terms; /* each column has a float bias, or an mg_cl_column */
  int activation;
  float alpha, beta;
  /* For FORM_WORDS: */
  mg_cl_matrix a_lines, b_lines;
  int quantized; /* the output is integers, rather than scaled back to floats */
  mg_cl_integers integers;
} mg_cl_product_parameters;

typedef struct {
  int kind;
  float slope, offset;
} mg_cl_activation;

/* The rows of one sequence's working memory. The third has a GRU's update gate between its stages, or an
 * LSTM's c, and the fourth has what a second stage multiplies. */
enum { CELL_EVEN_STATE, CELL_ODD_STATE, CELL_KEPT, CELL_SECOND_SOURCE, CELL_ROWS };

typedef struct {
  int hidden, padded; /* the second is a multiple of 4 */
  int width;          /* of h */
  int frames, reverse, two_stages, update_takes_candidate, coupled, has_peepholes;
  int first_step, end_step; /* each stage of each frame is a step */
  int first_frame;          /* the one that x starts with */
  int has_lengths, has_y, has_h;
  float clip;
  mg_cl_activation gate, candidate, output;
  mg_cl_matrix x, y, h; /* a batch is a frame, and a row is a sequence */
} mg_cl_cell_parameters;

typedef struct {
  mg_cl_extents quads; /* of the output */
  int columns, precision, mean;
  int starts; /* where the bags' offsets follow the ids in the list, or -1 for a lookup */
  int scales; /* the first one's place in its buffer */
  mg_cl_matrix table, out;
} mg_cl_bag_parameters;

/* A kernel's own count is lower, and the host passes only that many. */
#ifndef OPERANDS
#define OPERANDS 32
#endif

typedef struct {
  mg_cl_extents quads; /* of the output */
  int columns;
  int numbers;                     /* a bit for each input that is one number */
  mg_cl_matrix operands[OPERANDS]; /* the inputs, and then the output */
} mg_cl_fused_parameters;

#endif
