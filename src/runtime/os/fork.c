#include "runtime/os/fork.h"

#include <pthread.h>
#include <sched.h>
#include <unistd.h>

static unsigned depth;
static pthread_rwlock_t gate = PTHREAD_RWLOCK_INITIALIZER;

static void close_gate(void) { pthread_rwlock_wrlock(&gate); }

/* The gate cannot be unlocked here, since it knows its holder by the parent's number. */
static void enter_child(void) {
    depth++;
    pthread_rwlock_init(&gate, NULL);
}

__attribute__((constructor)) static void watch_forks(void) { pthread_atfork(close_gate, tn_allow_forks, enter_child); }

unsigned tn_fork_depth(void) { return depth; }
void tn_delay_forks(void) { pthread_rwlock_rdlock(&gate); }
void tn_allow_forks(void) { pthread_rwlock_unlock(&gate); }

/* It is held either for microseconds, or for as long as a driver takes to build a program. */
void tn_take_lock(tn_lock *lock) {
    enum { MAX_YIELDS = 1000, NAP_US = 200 };
    for (int yields = 0; atomic_exchange(&lock->holder, depth + 1) == depth + 1;) {
        if (yields == MAX_YIELDS) usleep(NAP_US);
        else yields++, sched_yield();
    }
}
