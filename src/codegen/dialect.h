/* How a language of the C family spells what the printer writes. A feature that a device lacks is refused before
 * printing, so it is not described here. */
#ifndef TN_CODEGEN_DIALECT_H
#define TN_CODEGEN_DIALECT_H

#include <stdbool.h>

/* A function or macro that a program gets if it uses the name. */
typedef struct {
    const char *name, *text;
} tn_definition;

/* In a pattern, $T is a type, $N a name, and $I a parameter's number, an array's length, an offset or a group's size.
 * $V is an array's length in vectors of 16 bytes. A NULL pattern prints nothing. */
typedef struct {
    const char *api, *extension;
    /* It defines the exact-width integers and their limits, INFINITY and NAN, INLINE and OUTLINE, and fail(). */
    const char *preamble;
    const char *float_suffix; /* of the maths functions' names */
    const char *kernel, *status, *scratch, *buffer, *dim, *dims, *ids;
    /* The pattern for a buffer that the kernel does not write. Only such a buffer may be `restrict`, since otherwise a
     * load after a barrier might not see other threads' stores. */
    const char *read_only_buffer;
    const char *buffer_start, *dim_start; /* lines that begin the body */
    const char *global, *shared, *group, *thread, *barrier;
    const char *stay_rolled; /* the line before a loop that must not be unrolled */
    /* A kernel with more shared memory than it may declare gets it as one array, of which each buffer is a part. */
    int declarable_bytes;
    const char *all_shared, *shared_part;
    /* For a kernel that uses subgroups: its thread index if that differs, and a line before it that fixes their size.
     */
    const char *subgroup_thread, *subgroup_attribute;
    /* The IR's intrinsics, and the operations that the language does better than their portable definitions, which go
     * by the names of their helpers, such as "fma_f32". An empty row ends the list. */
    const tn_definition *definitions;
} tn_dialect;

extern const tn_dialect tn_c_dialect;

#endif
