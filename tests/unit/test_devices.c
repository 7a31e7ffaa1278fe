/* Sessions and tensors on a device, and the cache of built programs. */
#include "harness.h"

#include <dirent.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "mock_device.h"
#include "runtime/devices/program_cache.h"
#include "runtime/error.h"
#include "runtime/model.h"

enum { N = MOCK_SIZE };

static void free_session(void *session) { tn_session_free(session); }
static void free_tensor(void *state) { tn_device_tensor_free((tn_device_tensor){state}); }

static tn_session *new_session(tn_ctx *c, bool is_static) {
    tn_session *session;
    assert_ok(tn_session_create_on(mock_model(c, (tn_device_code){0}, is_static), mock_device(0), 0, &session, &err));
    tn_defer(c, free_session, session);
    return session;
}

static tn_device_tensor new_tensor(tn_ctx *c, tn_device *device, int64_t length, const int64_t *values) {
    tn_device_tensor tensor;
    assert_ok(tn_device_tensor_create(device, (DLDataType){kDLInt, 64, 1}, 1, &length, &tensor, &err));
    tn_defer(c, free_tensor, tensor.opaque);
    if (values) assert_ok(tn_device_tensor_write(tensor, values, 8 * (size_t)length, &err));
    return tensor;
}

static void assert_holds(tn_device_tensor tensor, const int64_t expected[N]) {
    int64_t values[N];
    assert_ok(tn_device_tensor_read(tensor, values, sizeof values, &err));
    assert_memory_equal(values, expected, sizeof values);
}

SANDBOXED(a_static_program_allocates_only_in_its_first_run) {
    tn_session *session = new_session(c, true);
    assert_true(mock_static_is_right(session, 5));
    int allocations = mock_seen.allocations;
    for (int i = 0; i < 5; i++) assert_true(mock_static_is_right(session, i));
    assert_int_equal(mock_seen.launches, 12);
    assert_int_equal(mock_seen.allocations, allocations);
    assert_int_equal(tn_session_threads(session), 1);
}

SANDBOXED(a_run_follows_a_change_of_bound_tensors) {
    tn_session *session = new_session(c, true);
    tn_device *device = tn_session_device(session);
    for (int64_t round = 1; round <= 3; round++) {
        tn_device_tensor x = new_tensor(c, device, N, (int64_t[]){round, 1, 1, 1}), y = new_tensor(c, device, N, NULL);
        assert_holds(y, (int64_t[N]){0});
        if (round != 2) assert_ok(tn_session_set_device_input(session, 0, x, &err));
        assert_ok(tn_session_bind_device_output(session, 0, y, &err));
        for (int i = 0; i < 3; i++) {
            assert_ok(tn_device_tensor_write(y, mock_weights, sizeof mock_weights, &err));
            assert_ok(tn_session_run(session, &err));
            assert_holds(y, (int64_t[]){round == 2 ? 1 : round, 4, 9, 16});
        }
        assert_null(tn_session_output(session, 0));
    }
    DLManagedTensor *taken;
    assert_refused(tn_session_take_output(session, 0, &taken, &err), TN_BAD_ARGUMENT, "that it was bound to");
    assert_ok(tn_session_bind_output(session, 0, NULL, &err));
    for (int i = 0; i < 3; i++) assert_true(mock_static_is_right(session, 7 + i));
}

SANDBOXED(a_kept_output_is_not_overwritten_while_the_caller_holds_it) {
    tn_session *session = new_session(c, true);
    tn_device_tensor held[4];
    assert_refused(tn_session_device_output(session, 0, held, &err), TN_BAD_ARGUMENT, "no run has left that output");
    assert_ok(tn_session_keep_outputs_on_device(session, 1, &err));
    for (int i = 0; i < TN_COUNT(held); i++) {
        assert_ok(mock_run(session, i, &err));
        assert_ok(tn_session_device_output(session, 0, &held[i], &err));
        assert_null(tn_session_output(session, 0));
    }
    for (int i = 0; i < TN_COUNT(held); i++) {
        assert_holds(held[i], (int64_t[]){i, 4, 9, 16});
        tn_device_tensor_free(held[i]);
    }
    int allocations = mock_seen.allocations;
    for (int i = 0; i < 3; i++) assert_ok(mock_run(session, i, &err));
    assert_int_equal(mock_seen.allocations, allocations);
    DLManagedTensor *taken;
    assert_refused(tn_session_take_output(session, 0, &taken, &err), TN_BAD_ARGUMENT, "was kept on the device");
    assert_refused(tn_session_set_stream(session, c, &err), TN_UNSUPPORTED, "has no streams");
    assert_ok(tn_session_keep_outputs_on_device(session, 0, &err));
    assert_true(mock_static_is_right(session, 7));
}

static void count_step(void *user, int step, int64_t start_ns, int64_t end_ns) {
    ((int *)user)[step] += start_ns >= 0 && end_ns >= start_ns;
}

SANDBOXED(an_observer_sees_each_step) {
    tn_session *session = new_session(c, true);
    int counts[2] = {0};
    for (int i = 0; i < 6; i++) {
        tn_session_observe(session, i == 3 || i == 4 ? count_step : NULL, counts);
        assert_true(mock_static_is_right(session, i));
    }
    assert_memory_equal(counts, ((int[]){2, 2}), sizeof counts);
}

SANDBOXED(a_failed_check_is_reported_and_then_forgotten) {
    tn_session *session = new_session(c, true);
    for (int good_runs = 0; good_runs < 4; good_runs++) {
        for (int i = 0; i < good_runs; i++) assert_true(mock_static_is_right(session, i));
        assert_refused(mock_run(session, -3, &err), TN_RUN_FAILED, "node 'a': -3 is negative, at 0");
        assert_null(tn_session_output(session, 0));
    }
    session = new_session(c, false);
    assert_refused(mock_run(session, -9, &err), TN_RUN_FAILED, "-9 is negative");
    assert_int_equal(mock_seen.launches, 1);
}

SANDBOXED(slots_grow_and_the_host_can_change_a_tensor) {
    tn_session *session = new_session(c, false);
    TN_EACH (n, TN_INTS(c, 0, 3, 200, 1, 0)) {
        assert_ok(mock_run(session, n, &err));
        const DLTensor *y = tn_session_output(session, 0);
        assert_int_equal(y->shape[0], n);
        for (int i = 0; i < n; i++) assert_int_equal(((int64_t *)y->data)[i], -(i + 1) * mock_weights[i % N]);
    }
    assert_in_range(mock_seen.allocations, 1, 50);

    mock_largest_allocation = 4000;
    assert_refused(mock_run(session, 1000, &err), TN_NO_MEMORY, "bytes on mock device 0 (Mock): it is full");
    mock_largest_allocation = INT64_MAX;
    assert_ok(tn_session_bind_device_output(session, 0, new_tensor(c, mock_device(0), N, NULL), &err));
    assert_refused(mock_run(session, 5, &err), TN_BAD_ARGUMENT, "has the shape [5] for these inputs");
    assert_ok(mock_run(session, N, &err));
}

static void *run_sessions(void *model) {
    tn_session *session;
    tn_device *device;
    if (tn_device_of_driver(&mock_driver, 2, &device, NULL) || tn_session_create_on(model, device, 1, &session, NULL))
        return NULL;
    bool is_right = true;
    for (int i = 0; i < 100; i++) is_right &= mock_static_is_right(session, i);
    tn_session_free(session);
    return is_right ? model : NULL;
}

SANDBOXED(threads_share_one_build_and_nothing_is_left) {
    int live = mock_seen.live;
    tn_ctx *inner = tn_ctx_new();
    tn_model *model = mock_model(inner, (tn_device_code){0}, true);
    pthread_t threads[4];
    for (int i = 0; i < 4; i++) pthread_create(&threads[i], NULL, run_sessions, model);
    for (int i = 0; i < 4; i++) {
        void *result;
        pthread_join(threads[i], &result);
        assert_non_null(result);
    }
    assert_int_equal(mock_seen.builds, 1);
    assert_int_equal(mock_seen.live, live + 2); /* the program and the weights */
    tn_ctx_free(inner);
    assert_int_equal(mock_seen.live, live);
}

static tn_status start(tn_ctx *c, tn_device_code code, tn_device *device, tn_error *err) {
    tn_session *session;
    return tn_session_create_on(mock_model(c, code, false), device, 0, &session, err);
}

SANDBOXED(a_device_that_will_not_do_is_refused) {
    tn_device *device = mock_device(0);
    assert_refused(start(c, (tn_device_code){.needs_float64 = 1}, device, &err), TN_UNSUPPORTED, "has no float64");
    assert_refused(start(c, (tn_device_code){.shared_bytes = 1025}, device, &err), TN_UNSUPPORTED, "needs 1025");
    assert_refused(start(c, (tn_device_code){.compute_capability = 90}, device, &err), TN_UNSUPPORTED,
                   "mock device 0 (Mock) is sm_75, and the model needs sm_90");
    assert_refused(start(c, (tn_device_code){.api = "cuda"}, device, &err), TN_BAD_ARGUMENT,
                   "compiled for \"mock -arch=1\", so it cannot run on mock device 0");
    tn_device_code large = {.kernels = &(tn_device_kernel){"k", 0, 0, 65}, .kernel_count = 1};
    assert_refused(tn_device_check_code(device, &large, &err), TN_UNSUPPORTED, "up to 64 threads");
    assert_refused(tn_device_open("vulkan", 0, &device, &err), TN_BAD_ARGUMENT, "is not a GPU's API");
#ifndef __APPLE__
    assert_int_equal(tn_find_devices("metal", NULL, NULL), TN_NOT_BUILT_IN);
    assert_refused(start(c, (tn_device_code){.api = "metal"}, NULL, &err), TN_UNSUPPORTED,
                   "compiled for \"mock -arch=1\", but Metal is not built in");
#endif
}

SANDBOXED(device_tensors_are_checked) {
    tn_session *session = new_session(c, true);
    tn_device *device = mock_device(0);
    tn_device_tensor x = new_tensor(c, device, N, mock_weights), none = {0};
    DLDataType int64 = {kDLInt, 64, 1};
    assert_refused(tn_device_tensor_write(x, mock_weights, 8, &err), TN_BAD_ARGUMENT, "int64 [4] has 32 bytes, but 8");
    assert_refused(tn_device_tensor_read(x, NULL, 32, &err), TN_BAD_ARGUMENT, "NULL");
    assert_refused(tn_device_tensor_read(none, NULL, 0, &err), TN_BAD_ARGUMENT, "there is no device tensor");
    assert_refused(tn_device_tensor_create(device, int64, 1, &(int64_t){-1}, &none, &err), TN_BAD_ARGUMENT, "negative");
    assert_refused(tn_device_tensor_create(device, (DLDataType){0}, 0, NULL, &none, &err), TN_BAD_ARGUMENT, "type");
    assert_refused(tn_session_set_device_input(session, 0, none, &err), TN_BAD_ARGUMENT, "input 'x' was given NULL");
    assert_refused(tn_session_set_device_input(session, 0, new_tensor(c, device, 3, NULL), &err), TN_BAD_ARGUMENT,
                   "input 'x' must have the shape [4]");
    assert_refused(tn_session_set_device_input(session, 0, new_tensor(c, mock_device(1), N, NULL), &err),
                   TN_BAD_ARGUMENT, "on mock device 1 (Mock), but the model was compiled for \"mock -arch=1\"");
    assert_ok(tn_session_set_device_input(session, 0, x, &err));
    assert_ok(tn_session_bind_device_output(session, 0, x, &err));
    assert_refused(tn_session_run(session, &err), TN_BAD_ARGUMENT, "input 'x' overlaps output 'y'");
}

SANDBOXED(a_session_keeps_its_tensors_alive) {
    tn_session *session = new_session(c, true);
    tn_ctx *inner = tn_ctx_new();
    assert_ok(tn_session_set_device_input(session, 0, new_tensor(inner, mock_device(0), N, mock_weights), &err));
    tn_ctx_free(inner);
    assert_ok(tn_session_run(session, &err));
    assert_memory_equal(tn_session_output(session, 0)->data, ((int64_t[]){1, 8, 27, 64}), sizeof mock_weights);
}

static bool is_cached(const char *builder, const char *source, const char *expected) {
    size_t size;
    char *bytes = tn_program_cache_load(builder, source, &size);
    if (bytes) assert_true(size == strlen(expected) && memcmp(bytes, expected, size) == 0);
    free(bytes);
    return bytes != NULL;
}

static const char *only_file(tn_ctx *c, const char *folder) {
    assert_int_equal(count_files(folder), 1);
    DIR *listing = opendir(folder);
    const struct dirent *file = readdir(listing);
    while (file->d_name[0] == '.') file = readdir(listing);
    const char *path = tn_path_join(c, folder, file->d_name);
    closedir(listing);
    return path;
}

SANDBOXED(a_cached_program_is_whole_or_missing) {
    const char *cache = tn_path_join(c, folder, "new/cache");
    setenv("TENON_CACHE", cache, 1);
    assert_false(is_cached("gpu", "source", ""));
    tn_program_cache_store("gpu", "source", "binary", 6);
    assert_true(is_cached("gpu", "source", "binary"));
    assert_false(is_cached("gpus", "ource", ""));

    const char *path = only_file(c, cache);
    tn_bytes whole = tn_map_file(c, path);
    for (size_t i = 0; i < whole.size; i++) {
        char *damaged = tn_copy(c, whole.data, whole.size);
        tn_write_file(c, path, damaged, i);
        assert_false(is_cached("gpu", "source", ""));
        damaged[i] ^= 1;
        tn_write_file(c, path, damaged, whole.size);
        assert_false(is_cached("gpu", "source", ""));
    }
    tn_program_cache_store("gpu", "source", "again", 5);
    assert_true(is_cached("gpu", "source", "again"));

    limit_file_size(14); /* which cuts into the program */
    tn_program_cache_store("gpu", "source", "too long", 8);
    limit_file_size(-1);
    assert_true(is_cached("gpu", "source", "again"));
    assert_int_equal(count_files(cache), 1);

    setenv("TENON_CACHE", "/dev/null", 1);
    tn_program_cache_store("gpu", "source", "binary", 6);
    assert_false(is_cached("gpu", "source", ""));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SANDBOXED_TEST(a_static_program_allocates_only_in_its_first_run),
        SANDBOXED_TEST(a_run_follows_a_change_of_bound_tensors),
        SANDBOXED_TEST(a_kept_output_is_not_overwritten_while_the_caller_holds_it),
        SANDBOXED_TEST(an_observer_sees_each_step),
        SANDBOXED_TEST(a_failed_check_is_reported_and_then_forgotten),
        SANDBOXED_TEST(slots_grow_and_the_host_can_change_a_tensor),
        SANDBOXED_TEST(threads_share_one_build_and_nothing_is_left),
        SANDBOXED_TEST(a_device_that_will_not_do_is_refused),
        SANDBOXED_TEST(device_tensors_are_checked),
        SANDBOXED_TEST(a_session_keeps_its_tensors_alive),
        SANDBOXED_TEST(a_cached_program_is_whole_or_missing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
