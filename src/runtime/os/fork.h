/* Fork safety. These let the child of a fork use the runtime, whatever its parent's other threads were doing. */
#ifndef TN_RUNTIME_OS_FORK_H
#define TN_RUNTIME_OS_FORK_H

#include <stdatomic.h>

/* The number of forks between the original process and this one. Code that starts threads records it: if it has
 * changed, this is a child process, in which those threads do not exist. */
unsigned tn_fork_depth(void);

/* Between these two calls, a fork on any other thread blocks. Several threads may be in such a section at once, but a
 * thread must not nest them. */
void tn_delay_forks(void);
void tn_allow_forks(void);

/* A lock that is always free in a forked child, even if a thread held it during the fork. The data that it guards must
 * therefore be valid at every moment. A zeroed lock is free. */
typedef struct {
    atomic_uint holder; /* 1 + the fork depth of the process that holds it, or 0 */
} tn_lock;

void tn_take_lock(tn_lock *lock);
static inline void tn_release_lock(tn_lock *lock) { atomic_store(&lock->holder, 0); }

#endif
