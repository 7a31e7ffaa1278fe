/* The interface between generated code and the runtime. The compiler copies this file into every source it generates.
 * Stored artifacts depend on it: fields may be added at the end of a struct, and nothing else may change. */
#ifndef TN_RUNTIME_ABI_H
#define TN_RUNTIME_ABI_H

#include <stdint.h>

/* Weights, the arena, scratch and reserved memory all start at a multiple of this. */
#define TN_ALIGNMENT 64

/* The arguments of one call of a CPU kernel. A step is cut into `threads` pieces, and this call computes piece number
 * `thread`. There may be more pieces than real threads. */
typedef struct tn_work {
    void *const *buffers;
    const int64_t *dims; /* the run-time sizes that the kernel uses */
    void *scratch;       /* private to this thread; its contents do not survive from one step to the next */
    int32_t thread, threads;
    union {
        int64_t resumes;   /* on entry: 1 if the scratch is as the previous piece left it, otherwise 0 */
        int64_t detail[2]; /* on return: the values that a failed check reports */
    };
} tn_work;

/* A kernel returns 0 on success. If a check fails, it returns 1 + that check's index in the manifest. */
typedef int (*tn_kernel)(tn_work *work);

/* A range of bytes in a device's memory. `memory` is the driver's handle, which the host must not dereference. */
typedef struct tn_place {
    void *memory;
    int64_t offset, bytes;
} tn_place;

/* A device kernel's arguments are the status, the scratch, its buffers, and then its dims as int64. In OpenCL, each of
 * its buffers is passed as a memory object and an int64 offset in bytes. In Metal the dims, if there are any, are one
 * constant array. It runs as a one-dimensional grid of groups. */
typedef struct tn_device_kernel {
    const char *name;
    int32_t buffer_count, dim_count, group_size;
} tn_device_kernel;

/* The status is in the device's memory, and is zero when a run begins. The first thread to fail a check fills it in. */
typedef struct tn_device_status {
    int32_t failed_check; /* encoded like the result of a tn_kernel */
    int32_t unused;
    int64_t detail[2];
} tn_device_status;

/* The status is followed by this many int32 counters, which are zero between kernels. */
#define TN_DEVICE_COUNTERS 4096
#define TN_DEVICE_COUNTERS_OFFSET 64

enum tn_launch_flags {
    /* It lets the next kernel start, and waits for the previous one before it uses anything but weights. */
    TN_LAUNCH_OVERLAPS = 1,
    TN_LAUNCH_DIMS_IN_MEMORY = 2 /* Its dims are one array in the device's memory, as in Metal. */
};

/* What a driver needs to overlap a kernel with others. */
typedef struct tn_launch_traits {
    uint32_t flags;
    /* A bit for each argument that it writes, from the status on. The status counts only for its counters, and the top
     * bit stands for all later arguments. */
    uint32_t written;
    uint32_t shared_bytes; /* that each launch must ask for, beyond what the kernel declares */
} tn_launch_traits;

typedef struct tn_device_code {
    const char *api;    /* "opencl", "cuda", "metal", or "vta", whose source is only the name of its configuration */
    const char *source; /* it includes no header but Metal's, and must be built without fast or contracted arithmetic */
    const tn_device_kernel *kernels;
    int32_t kernel_count;
    int32_t shared_bytes, needs_float64, compute_capability; /* the device's minimum requirements; 75 is sm_75 */
    int32_t has_checks;                                      /* if 0, the status need not be read */
    int32_t revision;                                        /* If it is below 2, the struct ends here. */
    const tn_launch_traits *traits;
    int32_t subgroup_size; /* the threads that a subgroup must have at least, or 0 if no kernel uses subgroups */
    int32_t features;      /* the tn_device_feature bits that the device must have */
} tn_device_code;

/* The extra callbacks of a program that runs on a device. All its tensors are on the device, and its calls are queued
 * in order. */
struct tn_host;
typedef struct tn_device_host {
    void *weights, *arena;
    const tn_place *inputs;
    /* The scratch is shared by the whole grid. A launch of zero groups does nothing. */
    int (*launch)(struct tn_host *host, int step, int kernel, const tn_place *buffers, const int64_t *dims,
                  int64_t groups, int64_t scratch_bytes);
    int (*reserve)(struct tn_host *host, int slot, int64_t bytes, int64_t keep_bytes, tn_place *place);
    int (*output)(struct tn_host *host, int index, const int64_t *shape, tn_place *place);
    /* Waits for the device, fails if a check has failed there, and copies a place to the host. `copy` is a small number
     * that names the host buffer, which stays valid until the next fetch with that number. `send` copies it back. */
    void *(*fetch)(struct tn_host *host, int copy, tn_place from);
    int (*send)(struct tn_host *host, int copy, tn_place to);
} tn_device_host;

/* What a program asks of a tensor that the session keeps between runs, with the sizes that it passes. A cache is laid
 * out as if its axis had the size `capacity`, and its rows start at the row `first`. For other state, both are 0. Each
 * action gives the memory of the state, unless it says otherwise, and a run's changes count only if the run succeeds.
 */
typedef enum tn_state_action {
    TN_STATE_READ,        /* (shape..., capacity, first): once for each state, before any other action on it */
    TN_STATE_GROW,        /* (capacity): moves a cache to the start of other memory */
    TN_STATE_APPEND,      /* (length): the program will write the cache's rows up to that length */
    TN_STATE_REPLACE,     /* (shape..., capacity, 0): gives other memory, for the value that the next run reads */
    TN_STATE_SAVE_PLACES, /* (count): gives memory for the int64 numbers of the runs of elements that will be updated */
    TN_STATE_SAVE_VALUES, /* (count): gives memory for the present elements of those runs */
    TN_STATE_UPDATE       /* (): both have been saved, and the program will now overwrite those runs */
} tn_state_action;

/* The memory and callbacks that the runtime gives a program for one run. When a callback fails (nonzero, or NULL), the
 * runtime has already recorded why, and the program must return 1 at once. */
typedef struct tn_host tn_host;
struct tn_host {
    void *const *inputs;
    const int64_t *const *input_shapes;
    const char *weights;
    char *arena;
    void *program_state; /* the interpreter's state; NULL for native code */

    /* Runs a kernel on every thread, or if `parallel` is 0 on this one alone, and returns when all of them are done. A
     * `parallel` above 1 is the number of pieces that the kernel can be cut into without any being empty. */
    int (*launch)(tn_host *host, int step, tn_kernel kernel, void *const *buffers, const int64_t *dims,
                  int64_t scratch_bytes, int parallel);
    /* Returns memory for a tensor whose size is only known at run time. A slot persists between runs, and only grows.
     * When it is reallocated, its first keep_bytes are preserved. A negative size means that the size overflowed. */
    void *(*reserve)(tn_host *host, int slot, int64_t bytes, int64_t keep_bytes);
    /* Sets an output's shape, and returns where to write it. The program calls this once for each output. */
    void *(*output)(tn_host *host, int index, const int64_t *shape);
    /* Records that a check failed in the host program, outside any kernel. Returns 1. */
    int (*fail)(tn_host *host, int check, int64_t detail0, int64_t detail1);
    /* If this is not NULL, it takes the place of inputs, arena, reserve and output. */
    const tn_device_host *device;
    uint64_t seed;       /* the seed of this run's random numbers, if the manifest says that it needs one */
    const char *derived; /* the weights that the program's `derive` computed */
    /* For each state: its sizes, which are -1 before the first run, its capacity and its first row. */
    const int64_t *const *state_shapes;
    /* Does a tn_state_action. Without a device, the place's `memory` is an address. */
    int (*state)(tn_host *host, int index, int action, const int64_t *sizes, tn_place *place);
};

/* The one symbol that generated code exports, as `tenon_program`. */
typedef struct tn_program {
    int (*run)(tn_host *host);
    const tn_device_code *device; /* NULL if it all runs on the CPU */
    /* Computes the derived weights, and is only present if the manifest has some. It is called once for each thread
     * when the model is loaded, with two buffers (the stored weights and the derived ones) and no dims or scratch. It
     * cannot fail. */
    tn_kernel derive;
} tn_program;

#endif
