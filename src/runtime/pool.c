/* The thread pool. Threads synchronize on atomic counters, on which they spin for a while before they sleep. */
#include "runtime/pool.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/error.h"
#include "runtime/os/cpu.h"
#include "runtime/os/fork.h"
#include "runtime/os/platform.h"

/* Waking a thread takes about 50 us, which is longer than many steps. These set how long a thread spins first. */
enum {
    JOIN_SPIN_NS = 500000,         /* the caller, waiting for a share that a worker has started */
    BUSY_SPIN_NS = 4000000,        /* a worker, waiting for the next step of a run */
    REST_SPIN_NS = 300000,         /* a worker, waiting for the next run */
    YIELD_AFTER_NS = 30000,        /* after this long, a spinning worker calls sched_yield */
    OVERSUBSCRIBED_SPIN_NS = 2000, /* any thread, if there are more threads than cores */
    PAUSES_PER_CLOCK = 64,
    CACHE_LINE = 128, /* processors fetch 64-byte lines in pairs */
    STACK_BYTES = 8 << 20,
};

/* A counter that threads can wait on. */
typedef struct {
    atomic_uint value;
    atomic_bool has_sleepers;
    pthread_cond_t changed;
} counter;

typedef struct {
    _Alignas(CACHE_LINE) atomic_uint claimed; /* the latest step for which a thread has claimed this worker's share */
    counter finished;                         /* the latest step for which the share is done */
    tn_thread_pool *pool;
    pthread_t thread;
} worker;

struct tn_thread_pool {
    /* A thread may read these two only after claiming a share. Once all shares are done, the caller overwrites them. */
    tn_thread_pool_task task;
    void *argument;
    counter step;
    atomic_bool resting, stopping;
    bool oversubscribed;
    int worker_count, started;
    unsigned fork_depth; /* tn_fork_depth when the workers started; a forked child must start its own */
    pthread_mutex_t lock;
    worker workers[];
};

/* This writes the value and then reads has_sleepers, while sleep_while does the reverse. All four accesses are
 * sequentially consistent, so at least one thread sees the other's write, and no wake-up is lost. */
static void set_counter(tn_thread_pool *pool, counter *count, unsigned value) {
    atomic_store(&count->value, value);
    if (!atomic_load(&count->has_sleepers)) return;
    pthread_mutex_lock(&pool->lock);
    atomic_store(&count->has_sleepers, false);
    pthread_mutex_unlock(&pool->lock);
    pthread_cond_broadcast(&count->changed);
}

static void sleep_while(tn_thread_pool *pool, counter *count, unsigned old) {
    pthread_mutex_lock(&pool->lock);
    for (;;) {
        atomic_store(&count->has_sleepers, true);
        if (atomic_load(&count->value) != old) break;
        pthread_cond_wait(&count->changed, &pool->lock);
    }
    pthread_mutex_unlock(&pool->lock);
}

static int64_t spin_limit(tn_thread_pool *pool, bool is_worker) {
    if (pool->oversubscribed) return OVERSUBSCRIBED_SPIN_NS;
    if (!is_worker) return JOIN_SPIN_NS;
    return atomic_load_explicit(&pool->resting, memory_order_relaxed) ? REST_SPIN_NS : BUSY_SPIN_NS;
}

/* Spins and then sleeps until the counter changes. The calling thread never yields, because on a busy machine that
 * would stall the run for a whole time slice. */
static void wait_while(tn_thread_pool *pool, counter *count, unsigned old, bool is_worker) {
    for (int64_t start = 0;;) {
        for (int i = 0; i < PAUSES_PER_CLOCK; i++) {
            if (atomic_load_explicit(&count->value, memory_order_acquire) != old) return;
            tn_cpu_pause();
        }
        int64_t now = tn_clock_ns();
        if (!start) start = now;
        if (now - start > spin_limit(pool, is_worker)) break;
        if (is_worker && now - start > YIELD_AFTER_NS) sched_yield();
    }
    sleep_while(pool, count, old);
}

/* Runs a worker's share unless another thread has claimed it. Every share of every step is claimed exactly once, so the
 * compare-and-swap also fails for a worker that wakes late with an old step number. */
static void try_share(tn_thread_pool *pool, worker *owner, unsigned step) {
    unsigned previous = step - 1;
    if (!atomic_compare_exchange_strong(&owner->claimed, &previous, step)) return;
    pool->task(pool->argument, (int)(owner - pool->workers) + 1);
    set_counter(pool, &owner->finished, step);
}

static void *work(void *argument) {
    worker *self = argument;
    tn_thread_pool *pool = self->pool;
    for (unsigned step = 0;;) {
        wait_while(pool, &pool->step, step, true);
        step = atomic_load(&pool->step.value);
        if (atomic_load(&pool->stopping)) return NULL;
        try_share(pool, self, step);
    }
}

static void reset_counter(counter *count) {
    atomic_init(&count->value, 0);
    atomic_init(&count->has_sleepers, false);
    pthread_cond_init(&count->changed, NULL);
}

/* Workers block signals, so that the application's signals go to its own threads. Faults and the profiler's signal stay
 * unblocked, since they concern the thread that raises them. */
static void block_signals(sigset_t *old) {
    static const int faults[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGPROF};
    sigset_t blocked;
    sigfillset(&blocked);
    for (size_t i = 0; i < sizeof faults / sizeof faults[0]; i++) sigdelset(&blocked, faults[i]);
    pthread_sigmask(SIG_SETMASK, &blocked, old);
}

/* Returns 0, or the errno from pthread_create. The pool works either way, since the caller runs any unclaimed share. */
static int start_workers(tn_thread_pool *pool) {
    pool->fork_depth = tn_fork_depth();
    pthread_mutex_init(&pool->lock, NULL);
    reset_counter(&pool->step);
    for (int i = 0; i < pool->worker_count; i++) {
        pool->workers[i].pool = pool;
        atomic_init(&pool->workers[i].claimed, 0);
        reset_counter(&pool->workers[i].finished);
    }
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    sigset_t signals;
    block_signals(&signals);
    int error = 0;
    for (pool->started = 0; pool->started < pool->worker_count; pool->started++) {
        worker *next = &pool->workers[pool->started];
        error = pthread_create(&next->thread, &attributes, work, next);
        if (error) break;
    }
    pthread_sigmask(SIG_SETMASK, &signals, NULL);
    pthread_attr_destroy(&attributes);
    return error;
}

tn_status tn_thread_pool_create(int threads, tn_thread_pool **pool, tn_error *err) {
    size_t size = sizeof(tn_thread_pool) + (size_t)(threads - 1) * sizeof(worker);
    tn_thread_pool *fresh = aligned_alloc(CACHE_LINE, size);
    if (!fresh) return TN_ERROR(err, TN_NO_MEMORY, "out of memory for %d threads", threads);
    memset(fresh, 0, size);
    fresh->worker_count = threads - 1;
    fresh->oversubscribed = threads > 1 && threads > tn_platform_cores();
    atomic_init(&fresh->resting, true);
    int error = start_workers(fresh);
    if (error) {
        tn_thread_pool_free(fresh);
        return TN_ERROR(err, TN_NO_MEMORY, "cannot start %d threads: %s; ask for fewer", threads, strerror(error));
    }
    *pool = fresh;
    return TN_OK;
}

void tn_thread_pool_free(tn_thread_pool *pool) {
    if (pool && pool->fork_depth == tn_fork_depth()) {
        atomic_store(&pool->stopping, true);
        set_counter(pool, &pool->step, atomic_load(&pool->step.value) + 1);
        for (int i = 0; i < pool->started; i++) pthread_join(pool->workers[i].thread, NULL);
        for (int i = 0; i < pool->worker_count; i++) pthread_cond_destroy(&pool->workers[i].finished.changed);
        pthread_cond_destroy(&pool->step.changed);
        pthread_mutex_destroy(&pool->lock);
    }
    free(pool);
}

void tn_thread_pool_run(tn_thread_pool *pool, tn_thread_pool_task task, void *argument) {
    if (pool->fork_depth != tn_fork_depth()) start_workers(pool);
    unsigned step = atomic_load_explicit(&pool->step.value, memory_order_relaxed) + 1;
    pool->task = task;
    pool->argument = argument;
    atomic_store_explicit(&pool->resting, false, memory_order_relaxed);
    set_counter(pool, &pool->step, step);
    task(argument, 0);
    for (worker *w = pool->workers; w < pool->workers + pool->worker_count; w++)
        if (atomic_load_explicit(&w->claimed, memory_order_relaxed) != step) try_share(pool, w, step);
    for (int i = 0; i < pool->worker_count; i++) wait_while(pool, &pool->workers[i].finished, step - 1, false);
}

void tn_thread_pool_rest(tn_thread_pool *pool) { atomic_store_explicit(&pool->resting, true, memory_order_relaxed); }
