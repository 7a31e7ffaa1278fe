/* The contract between generated code and the runtime. The compiler copies this file into every source it generates.
 * Stored artifacts depend on it: fields may be added at the end of a struct, and nothing else may change. */
#ifndef TN_RUNTIME_ABI_H
#define TN_RUNTIME_ABI_H

#include <stdint.h>

/* Weights, the arena, scratch and reserved memory all start at a multiple of this. */
#define TN_ALIGNMENT 64

/* One thread's share of one step. */
typedef struct tn_work {
    void *const *buffers;
    const int64_t *dims; /* the run-time sizes that the kernel uses */
    void *scratch;       /* this thread's own; it holds nothing from one step to the next */
    int32_t thread, threads;
    int64_t detail[2]; /* the values that a failed check reports */
} tn_work;

/* Returns 0, or one more than the index of the manifest's check that failed. */
typedef int (*tn_kernel)(tn_work *work);

/* What the runtime lends to a program for one run. When a call fails (nonzero, or NULL), the runtime has recorded why,
 * and the program returns 1 at once. */
typedef struct tn_host tn_host;
struct tn_host {
    void *const *inputs;
    const int64_t *const *input_shapes;
    const char *weights;
    char *arena;
    void *program_state; /* the interpreter's; NULL for native code */

    /* Runs a kernel on every thread, or on this one alone, and returns when all of them are done. */
    int (*launch)(tn_host *host, int step, tn_kernel kernel, void *const *buffers, const int64_t *dims,
                  int64_t scratch_bytes, int parallel);
    /* Memory for a tensor whose size is only known at run time. A slot lasts from run to run and only grows; when it
     * moves, its first keep_bytes move with it. A negative size is one that overflowed. */
    void *(*reserve)(tn_host *host, int slot, int64_t bytes, int64_t keep_bytes);
    /* Fixes an output's shape, and returns where to write it. Called once for each output. */
    void *(*output)(tn_host *host, int index, const int64_t *shape);
    /* Records that a check failed in the program itself. Returns 1. */
    int (*fail)(tn_host *host, int check, int64_t detail0, int64_t detail1);
};

/* The one symbol that generated code exports, as `tenon_program`. */
typedef struct tn_program {
    int (*run)(tn_host *host);
} tn_program;

#endif
