/* The helpers that clang calls on 32-bit ARM and on Windows. They go only into what is linked here:
 * an app that links the static library gets them from its own toolchain. */
#include <stddef.h>
#include <stdint.h>

#ifdef __arm__

#define HELPER __attribute__((pcs("aapcs")))

void *memcpy(void *, const void *, size_t);
void *memmove(void *, const void *, size_t);
void *memset(void *, int, size_t);

/* The quotient is returned in r0 and the remainder in r1, so these serve as the plain divisions too. */
HELPER uint64_t __aeabi_uidivmod(uint32_t rest, uint32_t divisor) {
  uint32_t quotient = 0;
  if (divisor && rest >= divisor)
    for (int bit = __builtin_clz(divisor) - __builtin_clz(rest); bit >= 0; bit--)
      if (rest >= divisor << bit) {
        rest -= divisor << bit;
        quotient |= 1u << bit;
      }
  return (uint64_t)rest << 32 | quotient;
}

static uint32_t negate_if(int negative, uint32_t value) { return negative ? -value : value; }

HELPER uint64_t __aeabi_idivmod(int32_t a, int32_t b) {
  const uint64_t both = __aeabi_uidivmod(negate_if(a < 0, (uint32_t)a), negate_if(b < 0, (uint32_t)b));
  return (uint64_t)negate_if(a < 0, (uint32_t)(both >> 32)) << 32 | negate_if((a ^ b) < 0, (uint32_t)both);
}

HELPER void __aeabi_memcpy(void *to, const void *from, size_t size) { memcpy(to, from, size); }
HELPER void __aeabi_memmove(void *to, const void *from, size_t size) { memmove(to, from, size); }
HELPER void __aeabi_memset(void *to, size_t size, int value) { memset(to, value, size); }
HELPER void __aeabi_memclr(void *to, size_t size) { memset(to, 0, size); }

/* Unwind tables refer to these only to make a linker add the C++ runtime. Every unwinder has its own
 * for such tables, so they are never called. */
HELPER int __aeabi_unwind_cpp_pr0(void) { return 9; /* _URC_FAILURE */ }

#define ALIAS(name, original) extern __typeof__(original) name __attribute__((alias(#original)))
#define ALIGNED_ALIASES(original) \
  ALIAS(original##4, original);   \
  ALIAS(original##8, original)

ALIAS(__aeabi_unwind_cpp_pr1, __aeabi_unwind_cpp_pr0);
ALIAS(__aeabi_uidiv, __aeabi_uidivmod);
ALIAS(__aeabi_idiv, __aeabi_idivmod);
ALIGNED_ALIASES(__aeabi_memcpy);
ALIGNED_ALIASES(__aeabi_memmove);
ALIGNED_ALIASES(__aeabi_memset);
ALIGNED_ALIASES(__aeabi_memclr);

#elif defined(_WIN32) && defined(__x86_64__)

/* Windows grows the stack a page at a time, so a frame of rax bytes touches each of its pages first. */
__attribute__((naked)) void ___chkstk_ms(void) {
  __asm__("push %rcx; push %rax; lea 24(%rsp), %rcx\n"
          "1: sub $4096, %rcx; test %al, (%rcx); sub $4096, %rax; jg 1b\n"
          "pop %rax; pop %rcx; ret");
}

#elif defined(_WIN32)

/* The same for a frame of 16 * x15 bytes. */
__attribute__((naked)) void __chkstk(void) {
  __asm__("lsl x16, x15, #4; mov x17, sp\n"
          "1: sub x17, x17, #4096; ldr xzr, [x17]; subs x16, x16, #4096; b.gt 1b\n"
          "ret");
}

#endif
