/* How a language of the C family spells what the printer writes. A feature that a device lacks is refused before
 * printing, so it is not described here. */
#ifndef TN_CODEGEN_DIALECT_H
#define TN_CODEGEN_DIALECT_H

#include <stdbool.h>

/* In a pattern, $T is a type, $N a name, and $I a parameter's number, an array's length or a group's size. A NULL
 * pattern prints nothing. */
typedef struct {
    const char *api, *extension;
    /* It defines the exact-width integers and their limits, INFINITY and NAN, INLINE and OUTLINE, and fail(). */
    const char *preamble;
    const char *float_suffix; /* of the maths functions' names */
    const char *kernel, *status, *scratch, *buffer, *dim, *dims, *ids;
    /* The pattern for a buffer that the kernel does not write. Only such a buffer may be `restrict`, since otherwise a
     * load after a barrier might not see other threads' stores. */
    const char *read_only_buffer;
    const char *widen_half, *narrow_to_half; /* hardware conversions of `a` from and to float16 */
    const char *buffer_start, *dim_start;    /* lines that begin the body */
    const char *global, *shared, *group, *thread, *barrier;
    const char *stay_rolled; /* the line before a loop that must not be unrolled */
} tn_dialect;

extern const tn_dialect tn_c_dialect;

#endif
