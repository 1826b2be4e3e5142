/* Reads memory as fast as one core can, to bound a model that uses each weight once. */
#include <stddef.h>
#include <stdint.h>

typedef uint64_t line __attribute__((vector_size(64)));

uint64_t read_lines(const void *memory, size_t bytes, int repeats) {
  const line *lines = (const line *)(((uintptr_t)memory + 63) & -64);
  line a = {0}, b = {0}, c = {0}, d = {0};
  while (repeats--) {
    for (size_t at = 0; at + 4 <= bytes / sizeof(line); at += 4)
      a ^= lines[at], b ^= lines[at + 1], c ^= lines[at + 2], d ^= lines[at + 3];
    __asm__ volatile("" ::: "memory");
  }
  a ^= b ^ c ^ d;
  return a[0] ^ a[1] ^ a[2] ^ a[3] ^ a[4] ^ a[5] ^ a[6] ^ a[7];
}
