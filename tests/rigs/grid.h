/* Runs GPU kernels on the CPU, one group at a time, with a fiber for each thread. Kernels include this too, so it
 * includes nothing. */
#ifndef RIG_GRID_H
#define RIG_GRID_H

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

enum { RIG_WARP = 32, RIG_LARGEST_GROUP = 1024 };

/* build_kernels.py defines one of these, as rig_NAME, for each kernel. */
typedef struct {
    const char *name;
    void (*run)(const unsigned long long *arguments);
    int argument_count, largest_group;
    void (*spoil_shared_memory)(void);
} rig_kernel;

/* RIG_ORDER=reverse runs groups and threads from the last to the first. Each thread runs as far as it can before the
 * next starts, so a missing barrier gives a wrong answer in one order or the other. */
void rig_run_grid(const rig_kernel *kernel, const unsigned long long *arguments, unsigned groups, unsigned group_size);

extern unsigned rig_group, rig_thread;
/* These wait for the whole group, and for the thread's warp. All of it must arrive at the same line. */
void rig_barrier(int line);
void rig_warp_barrier(int line);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
#endif
