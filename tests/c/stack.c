/* Prints the most stack that float and quantized products take without scratch, on each tier. */
#define _POSIX_C_SOURCE 200809L
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "mobilegemm.h"

enum { STACK = 1 << 20, PAINT = 0xA5, MOST = 768, MOST_TIER = 32 };
static float a[2 * MOST * MOST], b[2 * MOST * MOST], c[2 * MOST * MOST];
static mg_context context;
static int quantized;

/* Dense, transposed, and with gaps between elements. */
static mg_strides layout(int kind, ptrdiff_t rows, ptrdiff_t columns) {
  const mg_strides kinds[] = {{columns, 1, 0, 0}, {1, rows, 0, 0}, {2 * columns, 2, 0, 0}};
  return kinds[kind];
}

/* Returns where its own frame lies. */
static void *multiply_all(void *unused) {
  static const ptrdiff_t sizes[][3] = {{67, 131, MOST}, {1, MOST, 300}, {300, 2, 500}, {50, 7, 5}};
  const mg_quantization q = {.a_type = MG_TYPE_UINT8,
                             .b_type = MG_TYPE_INT8,
                             .a_zero = 3,
                             .requant = {.kind = MG_REQUANT_SCALE, .type = MG_TYPE_INT8, .scale = 1}};
  (void)unused;
  for (int size = 0; size < 4; size++)
    for (int kinds = 0; kinds < 27; kinds++) {
      const mg_shape s = {sizes[size][0], sizes[size][1], sizes[size][2], 1, 1};
      const mg_strides x = layout(kinds % 3, s.m, s.k), y = layout(kinds / 3 % 3, s.k, s.n),
                       z = layout(kinds / 9, s.m, s.n);
      if (quantized ? mg_qgemm(&s, &q, a, &x, b, &y, c, &z, &context)
                    : mg_gemm(&s, 2, a, &x, b, &y, (float)(kinds % 2), c, &z, &context))
        exit(1);
    }
  return __builtin_frame_address(0);
}

static ptrdiff_t stack_taken(unsigned char *stack) {
  pthread_attr_t attributes;
  pthread_t thread;
  void *top;
  memset(stack, PAINT, STACK);
  if (pthread_attr_init(&attributes) || pthread_attr_setstack(&attributes, stack, STACK) ||
      pthread_create(&thread, &attributes, multiply_all, NULL) || pthread_join(thread, &top))
    exit(1);
  while (*stack == PAINT) stack++;
  return (unsigned char *)top - stack;
}

int main(void) {
  void *stack;
  if (posix_memalign(&stack, 1 << 16, STACK)) return 1;
  for (int tier = 1; tier < MOST_TIER; tier++) {
    context.tier = (mg_tier)tier;
    for (quantized = 0; quantized < 2 && mg_tier_supported(context.tier) == MG_OK; quantized++)
      printf("%s %td\n", quantized ? "mg_qgemm" : "mg_gemm", stack_taken(stack));
  }
  return 0;
}
