/* Threads that outlive a run, so that starting and joining a step costs a few cache misses.
 *
 * A step has one share for each thread. Each worker takes its own share, which keeps its data in its core's cache from
 * step to step. The calling thread does share 0, and then any share that no worker has started: so a worker that is
 * asleep or has lost its core delays nothing, and shares must never wait for one another. */
#ifndef TN_RUNTIME_POOL_H
#define TN_RUNTIME_POOL_H

#include <tenon/runtime.h>

typedef struct tn_pool tn_pool;
typedef void (*tn_pool_task)(void *argument, int share);

/* `threads` counts the caller. A pool still works in the child of a fork that was made between runs. */
tn_status tn_pool_create(int threads, tn_pool **pool, tn_error *err);
void tn_pool_free(tn_pool *pool);
/* Calls the task once for each share, and returns when all are done. */
void tn_pool_run(tn_pool *pool, tn_pool_task task, void *argument);
/* Says that no step is coming soon, so that the workers go to sleep early. */
void tn_pool_rest(tn_pool *pool);

#endif
