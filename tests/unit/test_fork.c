/* What the child of a fork can do with the runtime. Sanitizers cannot start threads there. */
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <sys/wait.h>
#include <unistd.h>

#include <tenon/device.h>

#include "harness.h"
#include "runtime/pool.h"
#include "toy_models.h"

/* The child's wait status, which is 0 if the body was true. A child that hangs is killed. */
static int in_child(bool (*body)(void *), void *argument) {
    pid_t child = fork();
    if (child == 0) {
        alarm(60);
        _exit(!body(argument));
    }
    int status = -1;
    waitpid(child, &status, 0);
    return status;
}

static void skip_if_sanitized(void) {
#ifdef TN_SANITIZED
    skip();
#endif
}

/* Returns only if every share has a thread of its own. */
static void meet(void *argument, int share) {
    atomic_int *absent = argument;
    (void)share;
    atomic_fetch_sub(absent, 1);
    while (atomic_load(absent) > 0) sched_yield();
}

typedef struct {
    tn_session *used, *unused;
    tn_thread_pool *pool; /* of three */
    int generations;
} heritage;

static bool use_heritage(void *argument) {
    heritage *h = argument;
    bool right = toy_affine_is_right(h->used, 0, 1) && toy_affine_is_right(h->used, 0, 2);
    atomic_int absent = 3;
    tn_thread_pool_run(h->pool, meet, &absent);
    if (--h->generations) right &= in_child(use_heritage, h) == 0;
    tn_session_free(h->used);
    tn_session_free(h->unused);
    return right;
}

/* The pauses put the fork on either side of the moment when the workers fall asleep. */
SANDBOXED(children_and_grandchildren_start_workers_of_their_own) {
    skip_if_sanitized();
    tn_artifact artifact = toy_affine(c, 0);
    heritage h = {toy_session(c, artifact, 2), toy_session(c, artifact, 2), .generations = 2};
    assert_ok(tn_thread_pool_create(3, &h.pool, &err));
    for (int round = 0; round < 20; round++) {
        usleep(50 * round);
        assert_int_equal(in_child(use_heritage, &h), 0);
        assert_true(toy_affine_is_right(h.used, 0, round));
    }
    tn_thread_pool_free(h.pool);
}

static bool use_model(void *model) {
    tn_session *session;
    bool right = tn_session_create(model, 2, &session, NULL) == TN_OK && toy_affine_is_right(session, 0, 1);
    tn_session_free(session);
    return right;
}

static bool load_and_use(void *path) {
    tn_model *model;
    bool right = tn_model_load(path, &model, NULL) == TN_OK && use_model(model);
    tn_model_free(model);
    return right;
}

static bool only_load(void *path) {
    tn_model *model;
    bool is_loaded = tn_model_load(path, &model, NULL) == TN_OK;
    tn_model_free(model);
    return is_loaded;
}

typedef struct {
    bool (*body)(void *);
    void *argument;
    atomic_bool must_stop;
} chore;

static void *repeat(void *argument) {
    chore *job = argument;
    while (!job->must_stop)
        if (!job->body(job->argument)) return NULL;
    return job;
}

static void fork_during(bool (*in_parent)(void *), bool (*body)(void *), void *argument) {
    chore job = {in_parent, argument};
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, repeat, &job), 0);
    int status = 0;
    for (int round = 0; round < 100 && !status; round++) status = in_child(body, argument);
    job.must_stop = true;
    void *result = NULL;
    pthread_join(thread, &result);
    assert_int_equal(status, 0);
    assert_non_null(result);
}

SANDBOXED(another_thread_may_be_running_the_model) {
    skip_if_sanitized();
    tn_artifact artifact = toy_affine(c, 0);
    fork_during(use_model, use_model, toy_load(c, &artifact));
}

SANDBOXED(another_thread_may_be_loading_and_freeing) {
    skip_if_sanitized();
    tn_artifact artifact = toy_affine(c, 0);
    fork_during(only_load, load_and_use, (void *)toy_file(c, &artifact));
}

static bool make_tensor(void *device) {
    tn_device_tensor tensor;
    tn_status status =
        tn_device_tensor_create(device, (DLDataType){kDLInt, 8, 1}, 1, &(int64_t){1 << 18}, &tensor, NULL);
    tn_device_tensor_free(tensor);
    return status == TN_OK;
}

SANDBOXED(another_thread_may_be_copying_to_the_simulator) {
    skip_if_sanitized();
    tn_device *device;
    assert_ok(tn_device_open("vta", 0, &device, &err));
    fork_during(make_tensor, make_tensor, device);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SANDBOXED_TEST(children_and_grandchildren_start_workers_of_their_own),
        SANDBOXED_TEST(another_thread_may_be_running_the_model),
        SANDBOXED_TEST(another_thread_may_be_loading_and_freeing),
        SANDBOXED_TEST(another_thread_may_be_copying_to_the_simulator),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
