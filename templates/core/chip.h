/* Which cores this chip has. Each answer is an index into mg_core_names, and 0 if it is unknown. */
#ifndef MG_CHIP_H
#define MG_CHIP_H

#include "cpu.h"

#if defined(__linux__) && (defined(__arm__) || defined(__aarch64__))
#define MG_READS_CHIP
#define MG_IS_ARM32 (sizeof(void *) == 4)

/* The core of the last processor that can run this code, which on a mixed chip is a big one. Only the
 * first call asks the system. */
int mg_usual_core(void);

/* The calling thread's core. It takes a system call on a mixed chip, and none on any other. */
int mg_current_core(void);

/* Whether every core runs the dot product. Linux has `reported` it only since 4.15, and to 32-bit
 * programs since 6.2. Before that the cores' ids tell, if its other features make them `plausible`:
 * an emulator may show its host's ids. */
bool mg_chip_has_dot(bool reported, bool plausible);

#else

MG_INLINE int mg_usual_core(void) { return 0; }
MG_INLINE int mg_current_core(void) { return 0; }
MG_INLINE bool mg_chip_has_dot(bool reported, bool plausible) { return (void)plausible, reported; }

#endif

#endif
