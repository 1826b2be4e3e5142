/* Streams frames through a compiled model, one at a time, as an audio callback would.
 *
 * It reads float32 frames from stdin and writes the model's output for each to stdout. The library is
 * built with `--name denoise`, and keeps the model's state from one call to the next.
 */
#include <stdio.h>
#include <stdlib.h>

#include "denoise.h"

static void check(denoise_status status) {
  if (status == DENOISE_OK) return;
  fprintf(stderr, "stream: %s\n", denoise_status_string(status));
  exit(1);
}

int main(void) {
  denoise_model *model;
  check(denoise_model_create(NULL, &model)); /* the only call that allocates */

  float x[DENOISE_INPUT_X_SIZE], y[DENOISE_OUTPUT_Y_SIZE];
  while (fread(x, sizeof x, 1, stdin) == 1) {
    check(denoise_run(model, x, y));
    fwrite(y, sizeof y, 1, stdout);
  }

  denoise_model_destroy(model);
  return 0;
}
