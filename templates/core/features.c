/* Reading the CPU's features. ARM's come from the kernel: reading ID registers traps on old ones. */
#include "chip.h"

MG_INLINE unsigned if_all(unsigned long bits, unsigned long wanted, unsigned feature) {
  return (bits & wanted) == wanted ? feature : 0;
}

/* Every core that is known by its id to have the dot product has half arithmetic too. Alone, a report of
 * half arithmetic is not trusted: the Exynos 9810 makes it for big cores that have none. */
MG_INLINE unsigned dot_and_fp16(bool dot_reported, bool fp16_reported, bool plausible) {
  if (!mg_chip_has_dot(dot_reported, plausible)) return 0;
  return MG_HAS_DOT | (fp16_reported || !dot_reported ? MG_HAS_FP16 : 0);
}

#if defined(__x86_64__) || defined(__i386__)

#include <cpuid.h>

unsigned mg_read_features(void) {
  unsigned a, b, d, basic = 0, extended = 0, newer = 0, saved = 0;
  __get_cpuid(1, &a, &b, &basic, &d);
  __get_cpuid_count(7, 0, &a, &extended, &newer, &d);
  if (basic & bit_OSXSAVE) __asm__ volatile("xgetbv" : "=a"(saved), "=d"(d) : "c"(0));

  unsigned features = if_all(basic, bit_SSSE3, MG_HAS_SSSE3) | if_all(basic, bit_SSE4_1, MG_HAS_SSE4);
  /* The wide registers are usable only if the operating system saves them. */
  if (if_all(saved, 0x06, 1) && if_all(basic, bit_AVX | bit_FMA | bit_F16C, 1))
    features |= if_all(extended, bit_AVX2, MG_HAS_AVX2);
  if (if_all(saved, 0xE6, 1))
    features |= if_all(extended, bit_AVX512F | bit_AVX512DQ | bit_AVX512BW | bit_AVX512VL, MG_HAS_AVX512) |
                if_all(newer, bit_AVX512VNNI, MG_HAS_VNNI);
  return features;
}

#elif defined(__aarch64__) && defined(__APPLE__)

int sysctlbyname(const char *name, void *value, size_t *size, void *replacement, size_t its_size);

static unsigned if_set(const char *name, unsigned feature) {
  int value = 0;
  size_t size = sizeof value;
  return sysctlbyname(name, &value, &size, NULL, 0) == 0 && value ? feature : 0;
}

unsigned mg_read_features(void) {
  return MG_HAS_NEON | if_set("hw.optional.arm.FEAT_DotProd", MG_HAS_DOT) |
         if_set("hw.optional.arm.FEAT_FP16", MG_HAS_FP16) | if_set("hw.optional.arm.FEAT_I8MM", MG_HAS_I8MM);
}

#elif defined(__aarch64__) && defined(_WIN32)

int IsProcessorFeaturePresent(unsigned long feature);
enum { PF_ARM_V82_DP = 43, PF_ARM_V82_I8MM = 66, PF_ARM_V82_FP16 = 67 };

unsigned mg_read_features(void) {
  return MG_HAS_NEON | (IsProcessorFeaturePresent(PF_ARM_V82_DP) ? MG_HAS_DOT : 0) |
         (IsProcessorFeaturePresent(PF_ARM_V82_FP16) ? MG_HAS_FP16 : 0) |
         (IsProcessorFeaturePresent(PF_ARM_V82_I8MM) ? MG_HAS_I8MM : 0);
}

#elif defined(__aarch64__)

unsigned long getauxval(unsigned long type);
enum { AT_HWCAP = 16, AT_HWCAP2 = 26, HWCAP_ATOMICS = 1 << 8, HWCAP_ASIMDDP = 1 << 20, HWCAP2_I8MM = 1 << 13 };
enum { HWCAP_ASIMDHP = 1 << 10 };

unsigned mg_read_features(void) {
  const unsigned long bits = getauxval(AT_HWCAP);
  return MG_HAS_NEON | dot_and_fp16(bits & HWCAP_ASIMDDP, bits & HWCAP_ASIMDHP, bits & HWCAP_ATOMICS) |
         if_all(getauxval(AT_HWCAP2), HWCAP2_I8MM, MG_HAS_I8MM);
}

#elif defined(__arm__)

unsigned long getauxval(unsigned long type);
enum { AT_HWCAP = 16, HWCAP_NEON = 1 << 12, HWCAP_VFPV4 = 1 << 16, HWCAP_ASIMDDP = 1 << 24 };
enum { AT_HWCAP2 = 26, HWCAP2_CRC32 = 1 << 4, HWCAP_ASIMDHP = 1 << 23 };

unsigned mg_read_features(void) {
  const unsigned long bits = getauxval(AT_HWCAP);
  return if_all(bits, HWCAP_NEON, MG_HAS_NEON) | if_all(bits, HWCAP_VFPV4, MG_HAS_VFPV4) |
         dot_and_fp16(bits & HWCAP_ASIMDDP, bits & HWCAP_ASIMDHP, getauxval(AT_HWCAP2) & HWCAP2_CRC32);
}

#else

unsigned mg_read_features(void) { return 0; }

#endif
