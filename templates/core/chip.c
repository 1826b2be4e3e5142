/* Reading an ARM chip's cores from /proc/cpuinfo, with no allocator and no lock. */
#include "chip.h"

#ifdef MG_READS_CHIP

int open(const char *path, int flags, ...);
ptrdiff_t read(int file, void *to, size_t bytes);
int close(int file);
int sched_getcpu(void);

#define CPUS "/sys/devices/system/cpu/"
enum { READ_ONLY_CLOSE_ON_EXEC = 02000000, MOST_PROCESSORS = 256, LINE_START = 48 };
enum { CORE_BITS = 0xFF, MIXED = 1 << 8, KNOWN = 1 << 9, DOT_BY_ID = 1 << 10, DOT_TRAPS = 1 << 11 };

/* The cores that have the dot product, and that were sold with kernels too old to report it. Each is
 * an implementer, a part, and the first variant (the 1 of "r1p0") that has it. */
static const uint32_t dot_cores[] = {
    0x41D051, 0x41D0A2, /* Cortex-A55 and A75. These two come first: see `has_newer_core`. */
    0x41D0B0, 0x41D0D0, 0x41D0E0, 0x41D410, 0x41D4B0, 0x41D440, /* A76, A77, A76AE, A78, A78C, X1 */
    0x41D460, 0x41D470, 0x41D4D0, 0x41D480, 0x41D4E0,           /* A510, A710, A715, X2, X3 */
    0x41D0C0, 0x41D400, 0x41D490, 0x41D4F0,                     /* Neoverse N1, V1, N2, V2 */
    0x48D400, 0x518040, 0x518050, 0x530030, 0x530040,           /* Kirin's A76, Kryo 485's two, Exynos M4, M5 */
};

typedef struct {
  unsigned implementer, variant;
  unsigned waiting, listed; /* the processors in [waiting, listed) have had no part yet */
  unsigned with_dot;        /* how many processors are among `dot_cores` */
  bool has_newer_core;      /* than the A55 and the A75 */
  bool is_named, dot_traps;
  bool shares_part; /* one part was given for processors that may be of two kinds */
  unsigned number;  /* the last in the latest file of numbers */
  unsigned char cores[MOST_PROCESSORS];
} chip;

static unsigned char core_of[MOST_PROCESSORS];
static unsigned summary; /* the usual core, with the bits from MIXED on */

/* Reads decimal or 0x hexadecimal, and returns false if neither is there. */
static MG_SETUP bool number(const char *text, unsigned *value) {
  const unsigned base = text[0] == '0' && text[1] == 'x' ? 16 : 10;
  const char *digits = base == 16 ? text + 2 : text;
  for (*value = 0, text = digits;; text++) {
    const unsigned decimal = (unsigned)*text - '0', letter = ((unsigned)*text | 32) - 'a';
    if (decimal > 9 && (base == 10 || letter > 5)) return text > digits;
    *value = *value * base + (decimal > 9 ? letter + 10 : decimal);
  }
}

/* What follows `key` and its colon, or null if the text starts otherwise. */
static MG_SETUP const char *after(const char *text, const char *key) {
  while (*key)
    if (*text++ != *key++) return NULL;
  while (*text == ' ' || *text == '\t' || *text == ':') text++;
  return text;
}

/* Whether the line is "key : number". */
static MG_SETUP bool field(const char *line, const char *key, unsigned *value) {
  return (line = after(line, key)) && number(line, value);
}

/* Kernels before 3.18 may list every processor first, and then the part of whichever one read the
 * file. On a chip with two kinds of core, they start their second cluster at processor 4. */
static MG_SETUP void take_part(chip *c, unsigned part) {
  const unsigned id = c->implementer << 12 | part, as_r0 = c->variant ? id : id | MG_ONLY_R0;
  const mg_core_id *known = mg_core_ids;
  while (known->core && known->id != id && known->id != as_r0) known++;
  for (size_t at = 0; at < sizeof dot_cores / sizeof *dot_cores; at++)
    if (dot_cores[at] >> 4 == id && c->variant >= (dot_cores[at] & 15)) {
      c->with_dot += c->waiting + 1 == c->listed;
      c->has_newer_core |= at >= 2;
    }
  c->shares_part |= c->waiting < 4 && c->listed > 4;
  while (c->waiting < c->listed) c->cores[c->waiting++] = (unsigned char)known->core;
}

/* On Unisoc's SC9863A and T310, which is also sold as UMS312, a 32-bit dot product traps now and then. */
MG_INLINE void take_chip_name(chip *c, const char *name) {
  c->is_named = *name && !after(name, "Generic");
  for (; *name; name++) c->dot_traps |= after(name, "9863") || after(name, "T310") || after(name, "UMS312");
}

static MG_SETUP void take_cpuinfo_line(chip *c, const char *line) {
  unsigned value;
  if (field(line, "processor", &value)) {
    if (value >= MOST_PROCESSORS) return;
    if (c->waiting >= c->listed) c->waiting = value;
    c->listed = value + 1;
  } else if (field(line, "CPU implementer", &value)) {
    c->implementer = value;
  } else if (field(line, "CPU variant", &value)) {
    c->variant = value;
  } else if (field(line, "CPU part", &value)) {
    take_part(c, value);
  } else if (MG_IS_ARM32 && (line = after(line, "Hardware"))) {
    take_chip_name(c, line);
  }
}

/* One number, or a list such as "0-3,6". */
static MG_SETUP void take_numbers_line(chip *c, const char *line) {
  const char *last = line;
  for (; *line; line++)
    if (*line == '-' || *line == ',') last = line + 1;
  number(last, &c->number);
}

/* Passes on the start of each line. A file that can't be read has none. */
static MG_SETUP void read_lines(const char *path, void (*take)(chip *, const char *), chip *c) {
  char text[512], line[LINE_START + 1];
  const int file = open(path, READ_ONLY_CLOSE_ON_EXEC);
  if (file < 0) return;
  for (ptrdiff_t count, length = 0; (count = read(file, text, sizeof text)) > 0;) {
    for (ptrdiff_t at = 0; at < count; at++) {
      if (text[at] == '\n') {
        line[length] = 0;
        take(c, line);
        length = 0;
      } else if (length < LINE_START) {
        line[length++] = text[at];
      }
    }
  }
  close(file);
}

static MG_SETUP unsigned last_number_in(const char *path, unsigned otherwise, chip *c) {
  c->number = otherwise;
  read_lines(path, take_numbers_line, c);
  return c->number;
}

/* Threads that race here each store a valid answer. */
static MG_SETUP MG_NOINLINE unsigned read_chip(void) {
  chip c = {0};
  read_lines("/proc/cpuinfo", take_cpuinfo_line, &c);
  if (c.shares_part && last_number_in(CPUS "cpu0/cpufreq/cpuinfo_max_freq", 0, &c) !=
                           last_number_in(CPUS "cpu4/cpufreq/cpuinfo_max_freq", 0, &c))
    __builtin_memset(c.cores, 0, sizeof c.cores);
  /* A processor that is switched off isn't listed, and may be of another kind when it wakes. */
  const unsigned present = (last_number_in(CPUS "present", 0, &c) & 0xFFFF) + 1;
  const unsigned count = (unsigned)mg_min(mg_max(c.listed, present), MOST_PROCESSORS);
  /* On Armv9 chips, the biggest cores run no 32-bit code. */
  const unsigned last = MG_IS_ARM32 ? last_number_in(CPUS "aarch32_el0", count - 1, &c) : count - 1;
  unsigned found = KNOWN | c.cores[last % MOST_PROCESSORS];
  for (unsigned processor = 0; processor < count; processor++) {
    __atomic_store_n(&core_of[processor], c.cores[processor], __ATOMIC_RELAXED);
    if (c.cores[processor] != (found & CORE_BITS)) found |= MIXED;
  }
  /* A nameless chip of A55s and A75s could be one of those that trap. */
  if (c.with_dot == count && (!MG_IS_ARM32 || c.is_named || c.has_newer_core)) found |= DOT_BY_ID;
  if (c.dot_traps) found |= DOT_TRAPS;
  __atomic_store_n(&summary, found, __ATOMIC_RELEASE);
  return found;
}

MG_INLINE unsigned chip_summary(void) {
  const unsigned found = __atomic_load_n(&summary, __ATOMIC_ACQUIRE);
  return found ? found : read_chip();
}

int mg_usual_core(void) { return chip_summary() & CORE_BITS; }

int mg_current_core(void) {
  const unsigned found = chip_summary();
  if (!(found & MIXED)) return found & CORE_BITS;
  const unsigned processor = (unsigned)sched_getcpu();
  return processor < MOST_PROCESSORS ? __atomic_load_n(&core_of[processor], __ATOMIC_RELAXED) : 0;
}

bool mg_chip_has_dot(bool reported, bool plausible) {
  const unsigned found = chip_summary();
  return !(found & DOT_TRAPS) && (reported || (plausible && found & DOT_BY_ID));
}

#endif
