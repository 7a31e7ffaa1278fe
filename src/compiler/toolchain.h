/* The user's C compiler. `arch` is as tn_cpu_arch gives it. A failure is TN_TOOLCHAIN. */
#ifndef TN_COMPILER_TOOLCHAIN_H
#define TN_COMPILER_TOOLCHAIN_H

#include "support/text.h"

/* One C source. The name is for messages. The flags hold its -O level and -m options. */
typedef struct {
    const char *name, *text;
    tn_strings flags;
} tn_unit;
typedef TN_LIST(tn_unit) tn_units;

/* Compiles the units in parallel, the longest first, and links them as a stripped shared library. Only symbols marked
 * with default visibility are exported. */
tn_bytes tn_build_library(tn_ctx *c, const char *arch, tn_units units);
/* The same, as an archive of objects. */
tn_bytes tn_build_static_library(tn_ctx *c, const char *arch, tn_units units);

/* Returns the command that runs the compiler, as words. */
tn_strings tn_find_compiler(tn_ctx *c, const char *arch);

/* Returns text that changes whenever the compiler does. It starts no process, and fails if there is no compiler. */
const char *tn_toolchain_identity(tn_ctx *c, const char *arch);

#endif
