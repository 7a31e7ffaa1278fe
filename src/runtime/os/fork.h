/* What lets the child of a fork use the runtime, whatever its parent's other threads were doing. */
#ifndef TN_RUNTIME_OS_FORK_H
#define TN_RUNTIME_OS_FORK_H

#include <stdatomic.h>

/* How many forks lie between the first process and this one. A child has none of its parent's threads. */
unsigned tn_fork_depth(void);

/* A fork on any other thread waits from one to the other. Threads do not wait for each other, and pairs do not nest. */
void tn_delay_forks(void);
void tn_allow_forks(void);

/* A lock that is free in a child, even if a thread held it during the fork. So what it guards must be valid at every
 * moment. A zeroed one is free. */
typedef struct {
    atomic_uint holder; /* one more than the depth of the holder's process; or 0 */
} tn_lock;

void tn_take_lock(tn_lock *lock);
static inline void tn_release_lock(tn_lock *lock) { atomic_store(&lock->holder, 0); }

#endif
