/* Runs GPU kernels on the CPU, one group at a time, with a fiber for each thread. Kernels include this too, so it
 * includes nothing. */
#ifndef RIG_GRID_H
#define RIG_GRID_H

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

enum { RIG_WARP = 32, RIG_LARGEST_GROUP = 1024, RIG_MOST_SHARED = 228 << 10, RIG_PAGE = 4096 };

/* Reports a misuse of the API or a fault in a kernel, and ends the process with status 70. */
void rig_fail(const char *format, ...) __attribute__((noreturn, format(printf, 1, 2)));

/* build_kernels.py defines one of these, as rig_NAME, for each kernel. */
typedef struct {
    const char *name;
    void (*run)(const unsigned long long *arguments);
    int argument_count, largest_group;
    void (*spoil_shared_memory)(void);
    char *dynamic_shared; /* RIG_MOST_SHARED bytes, if the kernel uses shared memory that its launch sizes */
    int awaits_previous;
} rig_kernel;

typedef struct {
    const rig_kernel *kernel;
    unsigned groups, group_size, shared_bytes;
} rig_launch;

/* RIG_ORDER=reverse runs groups and threads from the last to the first. Each thread runs as far as it can before the
 * next starts, so a missing barrier gives a wrong answer in one order or the other. */
void rig_run_grid(rig_launch launch, const unsigned long long *arguments);

extern unsigned rig_group, rig_thread;
/* These wait for the whole group, and for the thread's warp. All of it must arrive at the same line. */
void rig_barrier(int line);
void rig_warp_barrier(int line);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
#endif
