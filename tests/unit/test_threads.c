/* Most telling under -DTENON_SANITIZE=thread. */
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <sys/wait.h>
#include <unistd.h>

#include "harness.h"
#include "runtime/pool.h"
#include "toy_models.h"

enum { MOST_SHARES = 16 };

/* Each share reads what its neighbour wrote in the last step, with no ordering but the pool's. */
typedef struct {
    int shares, step;
    int rows[2][MOST_SHARES], calls[MOST_SHARES];
} relay;

static void pass_on(void *argument, int share) {
    relay *r = argument;
    r->rows[(r->step + 1) % 2][share] = r->rows[r->step % 2][(share + 1) % r->shares] + 1;
    r->calls[share]++;
    if (r->step % 500 == share) usleep(1000); /* long enough that the caller sleeps */
}

SANDBOXED(each_share_runs_once_and_steps_do_not_overlap) {
    enum { STEPS = 4000 };
    for (int shares = 1; shares <= MOST_SHARES; shares *= 2) {
        tn_pool *pool;
        assert_ok(tn_pool_create(shares, &pool, &err));
        relay r = {shares};
        for (; r.step < STEPS; r.step++) {
            tn_pool_run(pool, pass_on, &r);
            if (r.step % 200) continue;
            tn_pool_rest(pool);
            usleep(r.step / 4); /* to either side of the moment when the workers fall asleep */
        }
        tn_pool_free(pool);
        for (int i = 0; i < shares; i++) assert_true(r.rows[0][i] == STEPS && r.calls[i] == STEPS);
    }
}

/* Returns only if every share has a thread of its own. */
static void meet(void *argument, int share) {
    atomic_int *absent = argument;
    (void)share;
    atomic_fetch_sub(absent, 1);
    while (atomic_load(absent) > 0) sched_yield();
}

SANDBOXED(sleeping_workers_wake) {
    tn_pool *pool;
    assert_ok(tn_pool_create(4, &pool, &err));
    for (int round = 0; round < 20; round++) {
        atomic_int absent = 4;
        tn_pool_run(pool, meet, &absent);
        assert_int_equal(atomic_load(&absent), 0);
        tn_pool_rest(pool);
        usleep(2000);
    }
    tn_pool_free(pool);
}

static void *use_model(void *model) {
    bool right = true;
    for (int round = 0; round < 10 && right; round++) {
        tn_session *session;
        right = tn_session_create(model, 1 + round % 3, &session, NULL) == TN_OK;
        for (int i = 0; i < 100 && right; i++) right = toy_affine_is_right(session, 3, i);
        tn_session_free(session);
    }
    return right ? model : NULL;
}

static void *load_and_use(void *file) {
    tn_model *model;
    if (tn_model_load_memory(((tn_bytes *)file)->data, ((tn_bytes *)file)->size, &model, NULL)) return NULL;
    bool right = use_model(model);
    tn_model_free(model);
    return right ? file : NULL;
}

static void assert_all_succeed(void *(*body)(void *), void *argument) {
    pthread_t threads[4];
    for (int i = 0; i < TN_COUNT(threads); i++) assert_int_equal(pthread_create(&threads[i], NULL, body, argument), 0);
    int successes = 0;
    for (int i = 0; i < TN_COUNT(threads); i++) {
        void *result = NULL;
        pthread_join(threads[i], &result);
        successes += result != NULL;
    }
    assert_int_equal(successes, TN_COUNT(threads));
}

SANDBOXED(threads_share_a_model_or_load_their_own) {
    tn_artifact artifact = toy_affine(c, 3);
    assert_all_succeed(use_model, toy_load(c, &artifact));
    const char *path = tn_path_join(c, folder, "model.tenon");
    tn_write_artifact(c, &artifact, path);
    tn_bytes file = tn_map_file(c, path);
    assert_all_succeed(load_and_use, &file);
}

SANDBOXED(a_session_survives_a_fork) {
#ifdef TN_SANITIZED
    skip(); /* sanitizers cannot start threads in the child of a threaded process */
#endif
    tn_artifact artifact = toy_affine(c, 0);
    tn_session *used = toy_session(c, artifact, 2), *unused = toy_session(c, artifact, 2);
    tn_pool *pool;
    assert_ok(tn_pool_create(3, &pool, &err));
    for (int round = 0; round < 20; round++) {
        assert_true(toy_affine_is_right(used, 0, round));
        usleep(50 * round);
        pid_t child = fork();
        if (child == 0) {
            alarm(60);
            bool right = toy_affine_is_right(used, 0, 1) && toy_affine_is_right(used, 0, 2);
            atomic_int absent = 3;
            tn_pool_run(pool, meet, &absent);
            tn_session_free(used);
            tn_session_free(unused);
            _exit(!right);
        }
        int status = -1;
        assert_int_equal(waitpid(child, &status, 0), child);
        assert_int_equal(status, 0);
    }
    tn_pool_free(pool);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SANDBOXED_TEST(each_share_runs_once_and_steps_do_not_overlap),
        SANDBOXED_TEST(sleeping_workers_wake),
        SANDBOXED_TEST(threads_share_a_model_or_load_their_own),
        SANDBOXED_TEST(a_session_survives_a_fork),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
