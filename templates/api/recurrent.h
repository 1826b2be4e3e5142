/* ---- Recurrent layers ---- */

typedef enum mg_direction { MG_FORWARD = 0, MG_REVERSE = 1, MG_BIDIRECTIONAL = 2 } mg_direction;

/* In elements, under the rules of mg_strides. */
typedef struct mg_sequence_strides {
  ptrdiff_t outer; /* between the frames of x or y, or between the cells of a state */
  ptrdiff_t batch;
  ptrdiff_t feature;
} mg_sequence_strides;

typedef struct mg_sequences {
  ptrdiff_t frames;
  ptrdiff_t batch;
  /* Null, or from 0 to `frames` for each sequence. Past its end, y is zero and the state is kept. */
  const int32_t *lengths;
  const float *x;
  mg_sequence_strides x_strides;
  const float *h0; /* the initial state, or null for zeros */
  mg_sequence_strides h0_strides;
  float *y; /* may be null if there is only one layer */
  mg_sequence_strides y_strides;
  float *h; /* the final state, which may be null or the same view as h0 */
  mg_sequence_strides h_strides;
} mg_sequences;

/* ---- GRU ---- */

/* A stack of GRU layers, with the weights packed. Threads can share one. Each direction of each
 * layer is a cell, and cells are numbered layer by layer, forward first. A cell computes
 *
 *   z = gate(Wz x + Rz h + biases)        r = gate(Wr x + Rr h + biases)
 *   c = candidate(Wc x + bWc + r * (Rc h + bRc))     or, with the reset before,
 *   c = candidate(Wc x + bWc + Rc (r * h) + bRc)
 *   h = z * h + (1 - z) * c
 */
typedef struct mg_gru mg_gru;

typedef struct mg_gru_activation {
  mg_activation kind;
  float slope; /* MG_HARD_SIGMOID is slope * x + offset, clamped to [0, 1] */
  float offset;
} mg_gru_activation;

typedef struct mg_gru_activations {
  mg_gru_activation gate;
  mg_gru_activation candidate;
} mg_gru_activations;

/* Each array holds one cell after another. A cell has 3 * hidden dense rows: those of z, then r,
 * then c. For one layer, that is the layout of ONNX's W and R. */
typedef struct mg_gru_weights {
  ptrdiff_t inputs;
  ptrdiff_t hidden;
  ptrdiff_t layers; /* at least 1 */
  mg_direction direction;
  int reset_before;              /* ONNX's default and Paddle's, but not PyTorch's */
  int update_takes_candidate;    /* h = (1 - z) * h + z * c, which is Paddle's default */
  int projected;                 /* the first layer has no W, and its 3 * hidden inputs are W x */
  float clip;                    /* bounds each activation's input, unless it is 0 */
  int custom_activations;        /* if 0, the gate is MG_SIGMOID and the candidate MG_TANH */
  mg_gru_activations first;      /* of each layer's first cell */
  mg_gru_activations second;     /* of its second, if it is bidirectional */
  mg_precision precision;        /* of the packed weights */
  mg_precision stored;           /* of the two arrays below: float, IEEE half or int8_t */
  const void *input_weights;     /* rows of `inputs` in the first layer, and of its outputs after it */
  const void *recurrent_weights; /* rows of `hidden` */
  const float *input_scales;     /* what multiplies each row that is stored as int8_t */
  const float *recurrent_scales;
  const float *input_bias; /* one for each row, or null */
  const float *recurrent_bias;
} mg_gru_weights;

/* Packs a copy of the weights. With MG_INT8, a layer has at most MG_MOST_STACK_INPUTS inputs
 * and as many outputs. */
MG_API mg_status mg_gru_create(const mg_gru_weights *weights, const mg_context *context, mg_gru **gru);

/* The scratch with which a call of this size runs at full speed. It stops growing at about a hundred
 * frames, except that stacked bidirectional layers need room for half of the output. With less, or
 * none, a call works in smaller blocks on up to 80 KB of stack, and fails if one frame of one
 * sequence doesn't fit. Up to 512 hidden units, it does. */
MG_API mg_status mg_gru_scratch_size(const mg_gru *gru, ptrdiff_t frames, ptrdiff_t batch, const mg_context *context,
                                     size_t *size);

/* Advances forward layers by one frame. x is batch x inputs, y is batch x hidden, and the state,
 * which is updated in place, is layers x batch x hidden. All are dense. */
MG_API mg_status mg_gru_step(const mg_gru *gru, ptrdiff_t batch, const float *x, float *state, float *y,
                             const mg_context *context);

/* Runs whole sequences. x is frames x batch x inputs, y is frames x batch x (directions * hidden),
 * and the state is cells x batch x hidden. A null state starts from zeros and isn't kept. */
MG_API mg_status mg_gru_run(const mg_gru *gru, ptrdiff_t frames, ptrdiff_t batch, const float *x, float *state,
                            float *y, const mg_context *context);

/* The same for any views. All three calls flush denormals to zero, and restore the caller's mode. */
MG_API mg_status mg_gru_run_strided(const mg_gru *gru, const mg_sequences *sequences, const mg_context *context);

/* Null is allowed. */
MG_API mg_status mg_gru_destroy(mg_gru *gru);

/* ---- LSTM ---- */

/* A stack of LSTM layers. Its cells are numbered as a GRU's are, and each computes
 *
 *   i = gate(Wi x + Ri h + Pi * c + biases)      f = gate(Wf x + Rf h + Pf * c + biases)
 *   c = f * c + i * candidate(Wg x + Rg h + biases)
 *   o = gate(Wo x + Ro h + Po * c + biases)      with the new c
 *   h = o * output(c)                            and then h = Wp h, if there is a proj_size
 *
 * c has `hidden` features. h has `width` of them: the proj_size if there is one, or else `hidden`.
 */
typedef struct mg_lstm mg_lstm;

typedef struct mg_lstm_activation {
  mg_activation kind;
  float slope; /* MG_HARD_SIGMOID is slope * x + offset, clamped to [0, 1] */
  float offset;
} mg_lstm_activation;

typedef struct mg_lstm_activations {
  mg_lstm_activation gate;
  mg_lstm_activation candidate;
  mg_lstm_activation output;
} mg_lstm_activations;

/* Each array holds one cell after another. A cell has 4 * hidden dense rows: those of i, then o, f
 * and g. For one layer, that is the layout of ONNX's W, R and P. */
typedef struct mg_lstm_weights {
  ptrdiff_t inputs;
  ptrdiff_t hidden;
  ptrdiff_t layers;    /* at least 1 */
  ptrdiff_t proj_size; /* 0 for none, and at most `hidden` */
  mg_direction direction;
  int coupled;                   /* f = 1 - i, which is ONNX's input_forget */
  float clip;                    /* bounds the gates' and the candidate's sums, unless it is 0 */
  int custom_activations;        /* if 0, the gate is MG_SIGMOID and the others MG_TANH */
  mg_lstm_activations first;     /* of each layer's first cell */
  mg_lstm_activations second;    /* of its second, if it is bidirectional */
  mg_precision precision;        /* of the packed weights */
  mg_precision stored;           /* of the three arrays below: float, IEEE half or int8_t */
  const void *input_weights;     /* rows of `inputs` in the first layer, and of its outputs after it */
  const void *recurrent_weights; /* rows of `width` */
  const void *proj_weights;      /* Wp: proj_size rows of `hidden` for each cell */
  const float *input_scales;     /* what multiplies each row that is stored as int8_t */
  const float *recurrent_scales;
  const float *proj_scales;
  const float *input_bias; /* one for each row, or null */
  const float *recurrent_bias;
  const float *peepholes; /* Pi, Po and Pf, of `hidden` each, or null */
} mg_lstm_weights;

/* Packs a copy of the weights. With MG_INT8, a layer has at most MG_MOST_STACK_INPUTS inputs
 * and as many outputs. */
MG_API mg_status mg_lstm_create(const mg_lstm_weights *weights, const mg_context *context, mg_lstm **lstm);

/* The scratch with which a call of this size runs at full speed. It stops growing at about a hundred
 * frames, except that stacked bidirectional layers need room for half of the output. With less, or
 * none, a call works in smaller blocks on up to 80 KB of stack, and fails if one frame of one
 * sequence doesn't fit. Up to 512 hidden units, it does. */
MG_API mg_status mg_lstm_scratch_size(const mg_lstm *lstm, ptrdiff_t frames, ptrdiff_t batch, const mg_context *context,
                                      size_t *size);

/* Advances forward layers by one frame. x is batch x inputs, and y is batch x width. h is
 * layers x batch x width and c is layers x batch x hidden, and both are updated in place. All are
 * dense. */
MG_API mg_status mg_lstm_step(const mg_lstm *lstm, ptrdiff_t batch, const float *x, float *h, float *c, float *y,
                              const mg_context *context);

/* Runs whole sequences. x is frames x batch x inputs, y is frames x batch x (directions * width),
 * and h and c have a matrix for each cell. A null h or c starts from zeros and isn't kept. */
MG_API mg_status mg_lstm_run(const mg_lstm *lstm, ptrdiff_t frames, ptrdiff_t batch, const float *x, float *h, float *c,
                             float *y, const mg_context *context);

/* The other half of the state that mg_sequences describes. */
typedef struct mg_lstm_memory {
  const float *c0; /* the initial c, or null for zeros */
  mg_sequence_strides c0_strides;
  float *c; /* the final c, which may be null or the same view as c0 */
  mg_sequence_strides c_strides;
} mg_lstm_memory;

/* The same for any views. Null memory starts from zeros and isn't kept. All three calls flush
 * denormals to zero, and restore the caller's mode. */
MG_API mg_status mg_lstm_run_strided(const mg_lstm *lstm, const mg_sequences *sequences, const mg_lstm_memory *memory,
                                     const mg_context *context);

/* Null is allowed. */
MG_API mg_status mg_lstm_destroy(mg_lstm *lstm);
