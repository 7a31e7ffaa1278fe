/* All that the runtime knows about a compiled model, besides its code and weights. Names from the model live here, and
 * so never reach generated source. */
#ifndef TN_RUNTIME_MANIFEST_H
#define TN_RUNTIME_MANIFEST_H

#include <stdbool.h>

#include <tenon/runtime.h>

#define TN_MAX_RANK 16

/* A rule that is tested at run time. Its message is "WHERE: WHAT". */
typedef struct {
    const char *where; /* from the model, such as "node 'embed' (Gather)"; may be empty */
    const char *what;  /* Tenon's own words; {0} and {1} stand for the two details */
} tn_check_info;

typedef struct {
    const char *target;   /* in full, for people */
    const char *arch;     /* as tn_cpu_arch gives it; empty for the interpreter */
    const char *features; /* that the code needs, such as "avx2,fma" */
    int input_count, output_count, step_count, check_count;
    const tn_tensor_info *inputs, *outputs;
    const bool *input_needed;
    const tn_step_info *steps;
    const tn_check_info *checks;
    int64_t arena_bytes;
    int64_t scratch_bytes; /* per thread: the most that any step of a fixed size asks for */
    int slot_count;
    bool needs_seed;       /* it has a random operator with no seed of its own */
    int64_t derived_bytes; /* of the weights that the program computes when it is loaded */
} tn_manifest;

#endif
