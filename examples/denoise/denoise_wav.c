/* Removes the noise from a WAV file, a hop at a time, as an audio callback would.
 *
 * The result has the input's format and length, and lines up with it sample for sample.
 */
#include <math.h>
#include <sndfile.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "denoise.h"

enum { RATE = 16000, HOP = DENOISE_INPUT_MIX_SIZE, MOST_CHANNELS = 8 };

static void require(int condition, const char *subject, const char *problem) {
  if (condition) return;
  fprintf(stderr, "%s: %s\n", subject, problem);
  exit(1);
}

static void check(denoise_status status) { require(status == DENOISE_OK, "the model", denoise_status_string(status)); }

static int is_same_file(const char *one, const char *other) {
  struct stat a, b;
  return !stat(one, &a) && !stat(other, &b) && a.st_dev == b.st_dev && a.st_ino == b.st_ino;
}

/* In place, on one hop of interleaved channels. */
static void clean(denoise_model *const *models, int channels, float *samples) {
  for (int channel = 0; channel < channels; channel++) {
    float noisy[HOP], cleaned[DENOISE_OUTPUT_ENH_SIZE];
    for (int n = 0; n < HOP; n++) noisy[n] = samples[n * channels + channel];
    check(denoise_run(models[channel], noisy, cleaned));
    for (int n = 0; n < HOP; n++) samples[n * channels + channel] = cleaned[n];
  }
}

int main(int argc, char **argv) {
  require(argc == 3, "usage", "denoise_wav NOISY.wav CLEAN.wav");
  const char *from = argv[1], *to = argv[2];
  SF_INFO format = {0};
  SNDFILE *input = sf_open(from, SFM_READ, &format);
  require(input != NULL, from, sf_strerror(NULL));
  require(format.samplerate == RATE, from, "the model needs 16 kHz; convert with `sox IN.wav -r 16000 OUT.wav`");
  require(format.channels <= MOST_CHANNELS, from, "it has more than 8 channels");
  require(!is_same_file(from, to), to, "this is the input; choose another name");
  SNDFILE *output = sf_open(to, SFM_WRITE, &format);
  require(output != NULL, to, sf_strerror(NULL));
  sf_command(output, SFC_SET_CLIPPING, NULL, SF_TRUE); /* or a loud peak would wrap around */

  /* Each channel is a stream with its own past, so each gets an instance. Only this allocates. */
  const int channels = format.channels;
  denoise_model *models[MOST_CHANNELS];
  for (int channel = 0; channel < channels; channel++) check(denoise_model_create(NULL, &models[channel]));

  /* The output lags. Its first samples are dropped, and silence after the input's end brings out its last. */
  sf_count_t to_drop = DENOISE_OUTPUT_ENH_DELAY, owed = 0;
  for (;;) {
    float samples[HOP * MOST_CHANNELS] = {0};
    owed += sf_readf_float(input, samples, HOP);
    require(!sf_error(input), from, sf_strerror(input));
    if (!owed) break;
    for (int n = 0; n < HOP * channels; n++) require(isfinite(samples[n]), from, "it holds NaN or infinity");
    clean(models, channels, samples);

    const sf_count_t dropped = to_drop < HOP ? to_drop : HOP, kept = owed < HOP - dropped ? owed : HOP - dropped;
    require(sf_writef_float(output, samples + dropped * channels, kept) == kept, to, sf_strerror(output));
    to_drop -= dropped;
    owed -= kept;
  }

  for (int channel = 0; channel < channels; channel++) denoise_model_destroy(models[channel]);
  sf_close(input);
  require(!sf_close(output), to, "it could not be written in full");
  return 0;
}
