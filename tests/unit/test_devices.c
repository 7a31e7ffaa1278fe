/* Sessions on a device, against a driver whose device is host memory and which counts what it is asked to do. */
#include "harness.h"

#include <dirent.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "runtime/devices/program_cache.h"
#include "runtime/error.h"
#include "runtime/model.h"

enum { N = 4, MOST_RECORDED = 8, SCALE = 0, COUNT_UP = 1 };

typedef struct {
    int kernel;
    tn_place buffers[5];
    int64_t dim;
} call;

typedef struct {
    bool is_recording;
    int recorded_count;
    call recorded[MOST_RECORDED];
} queue;

static struct { atomic_int builds, allocations, live, launches, recordings, replays; } seen;
static int64_t largest_allocation = INT64_MAX;

static void *address(tn_place place) { return (char *)place.memory + place.offset; }

/* SCALE: out = in * weights, and refuses a negative input. COUNT_UP: out[dim] = out[dim - 1] + 1, by way of scratch. */
static void execute(const call *it) {
    tn_device_status *status = address(it->buffers[0]);
    int64_t *out = address(it->buffers[2]);
    if (it->kernel == COUNT_UP) {
        int64_t *scratch = address(it->buffers[1]);
        scratch[it->dim] = it->dim ? out[it->dim - 1] : 0;
        out[it->dim] = scratch[it->dim] + 1;
        return;
    }
    const int64_t *in = address(it->buffers[3]), *weights = address(it->buffers[4]);
    for (int i = 0; i < it->dim; i++) {
        if (in[i] < 0 && !status->failed_check) *status = (tn_device_status){1, 0, {in[i], i}};
        out[i] = in[i] * weights[i % N];
    }
}

#pragma GCC diagnostic ignored "-Wunused-parameter"
/* NOLINTBEGIN(misc-unused-parameters) */
static tn_status open_mock(int index, void **device, tn_device_facts *facts, tn_error *err) {
    *facts = (tn_device_facts){"Mock", .largest_group = 64, .shared_bytes = 1024, .compute_capability = 75};
    return TN_OK;
}

static tn_status allocate(void *device, int64_t bytes, void **memory, tn_error *err) {
    if (bytes > largest_allocation) return TN_ERROR(err, TN_NO_MEMORY, "it is full");
    seen.allocations++;
    seen.live++;
    *memory = memset(malloc((size_t)bytes), 0x55, (size_t)bytes);
    return TN_OK;
}

static void free_memory(void *device, void *memory) {
    seen.live--;
    free(memory);
}

static tn_status build(void *device, const tn_device_code *code, void **program, tn_error *err) {
    seen.builds++;
    return allocate(device, 1, program, err);
}

static tn_status new_queue(void *device, void *program, void **made, tn_error *err) {
    *made = calloc(1, sizeof(queue));
    return TN_OK;
}

static tn_status write_memory(void *on, tn_place to, const void *from, tn_error *err) {
    if (((queue *)on)->is_recording) return TN_ERROR(err, TN_INTERNAL, "a copy was recorded");
    memcpy(address(to), from, (size_t)to.bytes);
    return TN_OK;
}

static tn_status read_memory(void *on, void *to, tn_place from, tn_error *err) {
    return write_memory(on, (tn_place){to, 0, from.bytes}, address(from), err);
}

static tn_status copy(void *on, tn_place to, tn_place from, tn_error *err) {
    return write_memory(on, to, address(from), err);
}

static tn_status launch(void *on, int kernel, const tn_place *buffers, const int64_t *dims, int64_t groups,
                        tn_error *err) {
    queue *q = on;
    call it = {kernel, .dim = dims[0]};
    memcpy(it.buffers, buffers, (kernel == SCALE ? 5 : 3) * sizeof *buffers);
    seen.launches++;
    if (q->is_recording) q->recorded[q->recorded_count++] = it;
    else execute(&it);
    return TN_OK;
}

static tn_status wait_for(void *on, tn_error *err) {
    return ((queue *)on)->is_recording ? TN_ERROR(err, TN_INTERNAL, "a wait was recorded") : TN_OK;
}

static tn_status begin_recording(void *on, tn_error *err) {
    seen.recordings++;
    *(queue *)on = (queue){true};
    return TN_OK;
}

static tn_status end_recording(void *on, tn_error *err) {
    ((queue *)on)->is_recording = false;
    return TN_OK;
}

static tn_status replay(void *on, tn_error *err) {
    const queue *q = on;
    seen.replays++;
    for (int i = 0; i < q->recorded_count; i++) execute(&q->recorded[i]);
    return TN_OK;
}
/* NOLINTEND(misc-unused-parameters) */

static const tn_driver mock = {
    "mock",       NULL,        open_mock, allocate, free_memory, build,           free_memory,   new_queue, free,
    write_memory, read_memory, copy,      launch,   wait_for,    begin_recording, end_recording, replay};

static const int64_t weights[N] = {1, 2, 3, 4};
static const tn_device_kernel kernels[] = {[SCALE] = {"scale", 3, 1, 64}, [COUNT_UP] = {"count_up", 1, 1, 1}};

/* y = x * weights * weights, by way of the arena. */
static int run_static(tn_host *host) {
    const tn_device_host *d = host->device;
    tn_place w = {d->weights, 0, sizeof weights}, middle = {d->arena, 64, sizeof weights}, y;
    int64_t n = N;
    return d->output(host, 0, &n, &y) || d->launch(host, 0, SCALE, (tn_place[]){middle, d->inputs[0], w}, &n, 1, 0) ||
           d->launch(host, 1, SCALE, (tn_place[]){y, middle, w}, &n, 1, 0);
}

/* y = [1, 2, ... n] * weights, negated by the host, where n = x[0] * weights[0]. The slot grows an item at a time. */
static int run_dynamic(tn_host *host) {
    const tn_device_host *d = host->device;
    tn_place w = {d->weights, 0, sizeof weights}, first = {d->arena, 0, 8}, list = {0}, y;
    if (d->launch(host, 0, SCALE, (tn_place[]){first, d->inputs[0], w}, &(int64_t){1}, 1, 0)) return 1;
    const int64_t *n = d->fetch(host, 2, first);
    if (!n) return 1;
    for (int64_t i = 0; i < *n; i++)
        if (d->reserve(host, 0, 8 * (i + 1), 8 * i, &list) || d->launch(host, 1, COUNT_UP, &list, &i, 1, 8 * (i + 1)))
            return 1;
    if (d->output(host, 0, n, &y) || d->launch(host, 1, SCALE, (tn_place[]){y, list, w}, n, *n, 0)) return 1;
    int64_t *copied = d->fetch(host, 0, y);
    for (int64_t i = 0; copied && i < *n; i++) copied[i] = -copied[i];
    return !copied || d->send(host, 0, y);
}

static void free_model(void *model) { tn_model_free(model); }
static void free_session(void *session) { tn_session_free(session); }
static void free_tensor(void *state) { tn_device_tensor_free((tn_device_tensor){state}); }

static tn_device *mock_device(int index) {
    tn_device *device;
    assert_ok(tn_device_of_driver(&mock, index, &device, &err));
    return device;
}

static tn_model *new_model(tn_ctx *c, tn_device_code code) {
    static const int64_t fixed[] = {N}, any[] = {-1};
    static const char *const names[] = {"n"};
    static const tn_tensor_info x = {"x", {kDLInt, 64, 1}, 1, fixed, names};
    static const tn_tensor_info y[] = {{"y", {kDLInt, 64, 1}, 1, any, names}, {"y", {kDLInt, 64, 1}, 1, fixed, names}};
    static const tn_step_info steps[] = {{"a", "map", 0, "mock"}, {"b", "map", 0, "mock"}};
    static const tn_check_info check = {"node 'a'", "{0} is negative, at {1}"};
    static const bool needed = true;
    code.api = code.api ? code.api : "mock";
    code.kernels = kernels, code.kernel_count = 2, code.has_checks = true;
    tn_program program = {code.is_static ? run_static : run_dynamic, tn_copy(c, &code, sizeof code)};
    tn_manifest manifest = {"mock -arch=1",     "",      "",    1,      1,   2, 1, &x,
                            &y[code.is_static], &needed, steps, &check, 128, 0, 1};
    tn_model *model;
    assert_ok(tn_model_adopt(&manifest, tn_copy(c, &program, sizeof program), NULL, NULL, &model, &err));
    tn_defer(c, free_model, model);
    assert_true(tn_region_reserve(&model->contents.weights, sizeof weights, 0));
    memcpy(model->contents.weights.data, weights, sizeof weights);
    model->contents.weight_bytes = sizeof weights;
    seen.builds = seen.allocations = seen.launches = seen.recordings = seen.replays = 0;
    return model;
}

static tn_session *new_session(tn_ctx *c, bool is_static) {
    tn_session *session;
    assert_ok(tn_session_create_on(new_model(c, (tn_device_code){.is_static = is_static}), mock_device(0), 0, &session,
                                   &err));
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

static tn_status run_on(tn_session *session, int64_t first, tn_error *err) {
    int64_t x[N] = {first, 1, 1, 1}, length = N;
    TN_TRY(tn_session_set_input(session, 0, &(DLTensor){x, {kDLCPU}, 1, {kDLInt, 64, 1}, &length}, err));
    return tn_session_run(session, err);
}

static bool static_is_right(tn_session *session, int64_t first) {
    return run_on(session, first, NULL) == TN_OK &&
           memcmp(tn_session_output(session, 0)->data, (int64_t[]){first, 4, 9, 16}, sizeof weights) == 0;
}

static void assert_holds(tn_device_tensor tensor, const int64_t expected[N]) {
    int64_t values[N];
    assert_ok(tn_device_tensor_read(tensor, values, sizeof values, &err));
    assert_memory_equal(values, expected, sizeof values);
}

SANDBOXED(a_static_program_is_recorded_once_and_then_allocates_nothing) {
    tn_session *session = new_session(c, true);
    assert_true(static_is_right(session, 5));
    int allocations = seen.allocations;
    for (int i = 0; i < 5; i++) assert_true(static_is_right(session, i));
    assert_int_equal(seen.launches, 4);
    assert_int_equal(seen.recordings, 1);
    assert_int_equal(seen.replays, 5);
    assert_int_equal(seen.allocations, allocations);
    assert_int_equal(tn_session_threads(session), 1);
}

SANDBOXED(it_is_recorded_again_when_a_bound_tensor_changes) {
    tn_session *session = new_session(c, true);
    tn_device *device = tn_session_device(session);
    for (int64_t round = 1; round <= 3; round++) {
        tn_device_tensor x = new_tensor(c, device, N, (int64_t[]){round, 1, 1, 1}), y = new_tensor(c, device, N, NULL);
        assert_holds(y, (int64_t[N]){0});
        if (round != 2) assert_ok(tn_session_set_device_input(session, 0, x, &err));
        assert_ok(tn_session_bind_device_output(session, 0, y, &err));
        for (int i = 0; i < 3; i++) {
            assert_ok(tn_device_tensor_write(y, weights, sizeof weights, &err));
            assert_ok(tn_session_run(session, &err));
            assert_holds(y, (int64_t[]){round == 2 ? 1 : round, 4, 9, 16});
        }
        assert_null(tn_session_output(session, 0));
        assert_int_equal(seen.recordings, round);
    }
    DLManagedTensor *taken;
    assert_refused(tn_session_take_output(session, 0, &taken, &err), TN_BAD_ARGUMENT, "that it was bound to");
    assert_ok(tn_session_bind_output(session, 0, NULL, &err));
    for (int i = 0; i < 3; i++) assert_true(static_is_right(session, 7 + i));
}

static void count_step(void *user, int step, int64_t start_ns, int64_t end_ns) {
    ((int *)user)[step] += start_ns >= 0 && end_ns >= start_ns;
}

SANDBOXED(an_observer_sees_each_step_of_a_recorded_program) {
    tn_session *session = new_session(c, true);
    int counts[2] = {0};
    for (int i = 0; i < 6; i++) {
        tn_session_observe(session, i == 3 || i == 4 ? count_step : NULL, counts);
        assert_true(static_is_right(session, i));
    }
    assert_memory_equal(counts, ((int[]){2, 2}), sizeof counts);
}

SANDBOXED(a_failed_check_is_reported_and_then_forgotten) {
    tn_session *session = new_session(c, true);
    for (int good_runs = 0; good_runs < 4; good_runs++) {
        for (int i = 0; i < good_runs; i++) assert_true(static_is_right(session, i));
        assert_refused(run_on(session, -3, &err), TN_RUN_FAILED, "node 'a': -3 is negative, at 0");
        assert_null(tn_session_output(session, 0));
    }
    session = new_session(c, false);
    assert_refused(run_on(session, -9, &err), TN_RUN_FAILED, "-9 is negative");
    assert_int_equal(seen.launches, 1);
}

SANDBOXED(slots_grow_and_the_host_can_change_a_tensor) {
    tn_session *session = new_session(c, false);
    TN_EACH (n, TN_INTS(c, 0, 3, 200, 1, 0)) {
        assert_ok(run_on(session, n, &err));
        const DLTensor *y = tn_session_output(session, 0);
        assert_int_equal(y->shape[0], n);
        for (int i = 0; i < n; i++) assert_int_equal(((int64_t *)y->data)[i], -(i + 1) * weights[i % N]);
    }
    assert_int_equal(seen.recordings, 0);
    assert_in_range(seen.allocations, 1, 50);

    largest_allocation = 4000;
    assert_refused(run_on(session, 1000, &err), TN_NO_MEMORY, "bytes on mock device 0 (Mock): it is full");
    largest_allocation = INT64_MAX;
    assert_ok(tn_session_bind_device_output(session, 0, new_tensor(c, mock_device(0), N, NULL), &err));
    assert_refused(run_on(session, 5, &err), TN_BAD_ARGUMENT, "has the shape [5] for these inputs");
    assert_ok(run_on(session, N, &err));
}

static void *run_sessions(void *model) {
    tn_session *session;
    tn_device *device;
    if (tn_device_of_driver(&mock, 2, &device, NULL) || tn_session_create_on(model, device, 1, &session, NULL))
        return NULL;
    bool is_right = true;
    for (int i = 0; i < 100; i++) is_right &= static_is_right(session, i);
    tn_session_free(session);
    return is_right ? model : NULL;
}

SANDBOXED(threads_share_one_build_and_nothing_is_left) {
    int live = seen.live;
    tn_ctx *inner = tn_ctx_new();
    tn_model *model = new_model(inner, (tn_device_code){.is_static = true});
    pthread_t threads[4];
    for (int i = 0; i < 4; i++) pthread_create(&threads[i], NULL, run_sessions, model);
    for (int i = 0; i < 4; i++) {
        void *result;
        pthread_join(threads[i], &result);
        assert_non_null(result);
    }
    assert_int_equal(seen.builds, 1);
    assert_int_equal(seen.live, live + 2); /* the program and the weights */
    tn_ctx_free(inner);
    assert_int_equal(seen.live, live);
}

static tn_status start(tn_ctx *c, tn_device_code code, tn_device *device, tn_error *err) {
    tn_session *session;
    return tn_session_create_on(new_model(c, code), device, 0, &session, err);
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
    tn_device_tensor x = new_tensor(c, device, N, weights), none = {0};
    DLDataType int64 = {kDLInt, 64, 1};
    assert_refused(tn_device_tensor_write(x, weights, 8, &err), TN_BAD_ARGUMENT, "int64 [4] has 32 bytes, but 8");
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
    assert_ok(tn_session_set_device_input(session, 0, new_tensor(inner, mock_device(0), N, weights), &err));
    tn_ctx_free(inner);
    assert_ok(tn_session_run(session, &err));
    assert_memory_equal(tn_session_output(session, 0)->data, ((int64_t[]){1, 8, 27, 64}), sizeof weights);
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

    setenv("TENON_CACHE", "/dev/null", 1);
    tn_program_cache_store("gpu", "source", "binary", 6);
    assert_false(is_cached("gpu", "source", ""));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SANDBOXED_TEST(a_static_program_is_recorded_once_and_then_allocates_nothing),
        SANDBOXED_TEST(it_is_recorded_again_when_a_bound_tensor_changes),
        SANDBOXED_TEST(an_observer_sees_each_step_of_a_recorded_program),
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
