/* The pthread_atfork handlers, and the fork-safe lock. */
#include "runtime/os/fork.h"

#include <pthread.h>
#include <sched.h>
#include <unistd.h>

static unsigned depth;
static pthread_rwlock_t gate = PTHREAD_RWLOCK_INITIALIZER;

static void close_gate(void) { pthread_rwlock_wrlock(&gate); }

/* The child initializes the lock again, because it cannot unlock it: the lock records the parent's thread as its
 * owner. */
static void enter_child(void) {
    depth++;
    pthread_rwlock_init(&gate, NULL);
}

__attribute__((constructor)) static void watch_forks(void) { pthread_atfork(close_gate, tn_allow_forks, enter_child); }

unsigned tn_fork_depth(void) { return depth; }
void tn_delay_forks(void) { pthread_rwlock_rdlock(&gate); }
void tn_allow_forks(void) { pthread_rwlock_unlock(&gate); }

/* The lock is held either for microseconds or for as long as a driver takes to build a program. So a waiter yields at
 * first, and then sleeps. */
void tn_take_lock(tn_lock *lock) {
    enum { MAX_YIELDS = 1000, SLEEP_US = 200 };
    for (int yields = 0; atomic_exchange(&lock->holder, depth + 1) == depth + 1;) {
        if (yields == MAX_YIELDS) usleep(SLEEP_US);
        else yields++, sched_yield();
    }
}
