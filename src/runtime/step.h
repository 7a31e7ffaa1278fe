/* Shares one step among the threads. Each starts on its own run of pieces, so that it finds the rows that it wrote in
 * the step before still in its cache. One that finishes early takes pieces from the far end of the others' runs. */
#ifndef TN_RUNTIME_STEP_H
#define TN_RUNTIME_STEP_H

#include <stdatomic.h>

#include "runtime/abi.h"
#include "runtime/os/memory.h"
#include "runtime/pool.h"

typedef struct {
    int check; /* as a kernel returns it */
    int piece;
    int64_t detail[2];
} tn_failure;

/* What one thread keeps to itself. It has its own cache line, so that threads do not contend. */
typedef struct {
    _Alignas(TN_ALIGNMENT) tn_memory scratch;
    atomic_uint taken; /* from the front of its run, in the low half, and from the back; 0 between steps */
    tn_failure failure;
} tn_share;

typedef struct {
    tn_kernel kernel;
    void *const *buffers;
    const int64_t *dims;
    tn_share *shares;
    int threads, pieces; /* the most that it can be cut into */
} tn_step;

/* Gives the failure of the first piece that had one, so that the message does not depend on timing. */
tn_failure tn_run_step(tn_pool *pool, tn_step step);

#endif
