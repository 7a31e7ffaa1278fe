/* Runs one kernel on the thread pool, with work stealing. The kernel's work is cut into pieces, and each thread starts
 * on its own contiguous range of them, so the rows that it wrote in the previous step are still in its cache. A thread
 * that finishes early steals pieces from the far end of the other threads' ranges. */
#ifndef TN_RUNTIME_STEP_H
#define TN_RUNTIME_STEP_H

#include <stdatomic.h>

#include "runtime/abi.h"
#include "runtime/os/memory.h"
#include "runtime/pool.h"

typedef struct {
    int check; /* the kernel's return value; 0 means no failure */
    int piece;
    int64_t detail[2];
} tn_failure;

/* The state of one thread. Each has its own cache line, to avoid false sharing. */
typedef struct {
    _Alignas(TN_ALIGNMENT) tn_memory scratch;
    /* Counts the pieces taken from this thread's range: from the front in the low 16 bits, and from the back in the
     * high 16 bits. It is 0 between steps. */
    atomic_uint taken;
    tn_failure failure;
} tn_share;

typedef struct {
    tn_kernel kernel;
    void *const *buffers;
    const int64_t *dims;
    tn_share *shares;
    int threads, pieces; /* `pieces` is the maximum number that the work can be cut into */
} tn_step;

/* Returns the failure of the lowest-numbered piece that failed, so that the message does not depend on timing. */
tn_failure tn_run_step(tn_thread_pool *pool, tn_step step);

#endif
