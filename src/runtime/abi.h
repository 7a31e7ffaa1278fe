/* The contract between generated code and the runtime. The compiler copies this file into every source it generates.
 * Stored artifacts depend on it: fields may be added at the end of a struct, and nothing else may change. */
#ifndef TN_RUNTIME_ABI_H
#define TN_RUNTIME_ABI_H

#include <stdint.h>

/* Weights, the arena, scratch and reserved memory all start at a multiple of this. */
#define TN_ALIGNMENT 64

/* One piece of one step: the nth `thread` of so many `threads`, which may be more than there really are. */
typedef struct tn_work {
    void *const *buffers;
    const int64_t *dims; /* the run-time sizes that the kernel uses */
    void *scratch;       /* this thread's own; it holds nothing from one step to the next */
    int32_t thread, threads;
    union {
        int64_t resumes;   /* on entry: 1 if the scratch is as the piece before this one left it, otherwise 0 */
        int64_t detail[2]; /* on return: the values that a failed check reports */
    };
} tn_work;

/* Returns 0, or one more than the index of the manifest's check that failed. */
typedef int (*tn_kernel)(tn_work *work);

/* Some bytes of a device's memory. The handle is the driver's, and means nothing to the host. */
typedef struct tn_place {
    void *memory;
    int64_t offset, bytes;
} tn_place;

/* A kernel takes the status, the scratch, its buffers, and then its dims as int64. In OpenCL each of its buffers is a
 * memory object and an int64 offset in bytes; in Metal the dims, if there are any, are one constant array. It runs as a
 * one-dimensional grid of groups. */
typedef struct tn_device_kernel {
    const char *name;
    int32_t buffer_count, dim_count, group_size;
} tn_device_kernel;

/* On the device, and zero when a run begins. The first thread to fail a check fills it in. */
typedef struct tn_device_status {
    int32_t failed_check; /* as a tn_kernel returns it */
    int32_t unused;
    int64_t detail[2];
} tn_device_status;

typedef struct tn_device_code {
    const char *api;    /* "opencl", "cuda", "metal", or "vta", whose source is only the name of its configuration */
    const char *source; /* it includes no header but Metal's, and must be built without fast or contracted arithmetic */
    const tn_device_kernel *kernels;
    int32_t kernel_count;
    int32_t shared_bytes, needs_float64, compute_capability; /* the least that the device must have: 75 is sm_75 */
    int32_t has_checks;                                      /* otherwise the status need not be read */
    int32_t is_static; /* every run makes the same launches, and calls neither reserve, fetch nor send */
} tn_device_code;

/* What a program for a device is lent besides. All its tensors are on the device, and the calls are queued in order. */
struct tn_host;
typedef struct tn_device_host {
    void *weights, *arena;
    const tn_place *inputs;
    /* The scratch is for the whole grid. A grid of no groups does nothing. */
    int (*launch)(struct tn_host *host, int step, int kernel, const tn_place *buffers, const int64_t *dims,
                  int64_t groups, int64_t scratch_bytes);
    int (*reserve)(struct tn_host *host, int slot, int64_t bytes, int64_t keep_bytes, tn_place *place);
    int (*output)(struct tn_host *host, int index, const int64_t *shape, tn_place *place);
    /* Waits for the device, fails if a check has, and copies a place to the host. The copy lasts until the next fetch
     * with the same number, which is small. `send` copies it back. */
    void *(*fetch)(struct tn_host *host, int copy, tn_place from);
    int (*send)(struct tn_host *host, int copy, tn_place to);
} tn_device_host;

/* What the runtime lends to a program for one run. When a call fails (nonzero, or NULL), the runtime has recorded why,
 * and the program returns 1 at once. */
typedef struct tn_host tn_host;
struct tn_host {
    void *const *inputs;
    const int64_t *const *input_shapes;
    const char *weights;
    char *arena;
    void *program_state; /* the interpreter's; NULL for native code */

    /* Runs a kernel on every thread, or if `parallel` is 0 on this one alone, and returns when all of them are done.
     * Above 1, it is how many pieces the kernel can be cut into with none of them empty. */
    int (*launch)(tn_host *host, int step, tn_kernel kernel, void *const *buffers, const int64_t *dims,
                  int64_t scratch_bytes, int parallel);
    /* Memory for a tensor whose size is only known at run time. A slot lasts from run to run and only grows; when it
     * moves, its first keep_bytes move with it. A negative size is one that overflowed. */
    void *(*reserve)(tn_host *host, int slot, int64_t bytes, int64_t keep_bytes);
    /* Fixes an output's shape, and returns where to write it. Called once for each output. */
    void *(*output)(tn_host *host, int index, const int64_t *shape);
    /* Records that a check failed in the program itself. Returns 1. */
    int (*fail)(tn_host *host, int check, int64_t detail0, int64_t detail1);
    /* If there is one, it takes the place of inputs, arena, reserve and output. */
    const tn_device_host *device;
    uint64_t seed;       /* from which this run's random numbers follow, if the manifest says that it needs one */
    const char *derived; /* the weights that the program's `derive` computed */
};

/* The one symbol that generated code exports, as `tenon_program`. */
typedef struct tn_program {
    int (*run)(tn_host *host);
    const tn_device_code *device; /* NULL if it all runs on the CPU */
    /* Only there if the manifest has derived weights. It is called once for each thread when the model is loaded, with
     * two buffers, the stored weights and the derived ones, and with no dims or scratch. It cannot fail. */
    tn_kernel derive;
} tn_program;

#endif
