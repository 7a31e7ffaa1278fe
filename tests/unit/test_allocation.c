/* What the runtime takes from the system, and what it does when it is refused. The linker sends its calls here. */
#include <errno.h>
#include <malloc.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "harness.h"
#include "mock_device.h"
#include "toy_models.h"

static atomic_llong requests, blocks, mapped_bytes;
static int64_t first_refused, last_refused; /* of the requests, which count from 1 */

static bool is_refused(void) {
    int64_t number = ++requests;
    if (number < first_refused || number > last_refused) return false;
    errno = ENOMEM;
    return true;
}

static void *counted(void *block) {
    blocks += block != NULL;
    return block;
}

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker's names */
#define WRAP(result, name, ...)                                                                                        \
    result __real_##name(__VA_ARGS__);                                                                                 \
    result __wrap_##name(__VA_ARGS__)

WRAP(void *, malloc, size_t size) { return is_refused() ? NULL : counted(__real_malloc(size)); }
WRAP(void *, calloc, size_t count, size_t size) { return is_refused() ? NULL : counted(__real_calloc(count, size)); }
WRAP(FILE *, fopen64, const char *path, const char *mode) { return is_refused() ? NULL : __real_fopen64(path, mode); }
WRAP(int, memfd_create, const char *name, unsigned flags) {
    return is_refused() ? -1 : __real_memfd_create(name, flags);
}
WRAP(int, mkostemp64, char *path, int flags) { return is_refused() ? -1 : __real_mkostemp64(path, flags); }

WRAP(void *, aligned_alloc, size_t alignment, size_t size) {
    return is_refused() ? NULL : counted(__real_aligned_alloc(alignment, size));
}

WRAP(void *, realloc, void *old, size_t size) {
    if (is_refused()) return NULL;
    blocks += old == NULL;
    return __real_realloc(old, size);
}

WRAP(void, free, void *block) {
    blocks -= block != NULL;
    __real_free(block);
}

WRAP(void *, mmap64, void *at, size_t size, int protection, int flags, int fd, off_t offset) {
    void *mapping = is_refused() ? MAP_FAILED : __real_mmap64(at, size, protection, flags, fd, offset);
    if (mapping != MAP_FAILED) mapped_bytes += (int64_t)size;
    return mapping;
}

WRAP(int, munmap, void *at, size_t size) {
    mapped_bytes -= (int64_t)size;
    return __real_munmap(at, size);
}

WRAP(int, pthread_create, pthread_t *thread, const pthread_attr_t *attributes, void *(*body)(void *), void *argument) {
    return is_refused() ? EAGAIN : __real_pthread_create(thread, attributes, body, argument);
}
/* NOLINTEND(bugprone-reserved-identifier) */

SANDBOXED(a_static_model_allocates_nothing_while_it_runs) {
    tn_session *session = toy_session(c, toy_affine(c, 0), 2);
    assert_true(requests > 0);
    requests = 0;
    for (int i = 0; i < 3; i++) assert_true(toy_affine_is_right(session, 0, i));
    assert_int_equal(requests, 0);
}

SANDBOXED(a_dynamic_model_allocates_only_to_grow) {
    enum { LENGTH = 1000 };
    tn_session *session = toy_session(c, toy_lookup(c), 2);
    DLTensor input = toy_vector(TN_NEW(c, int64_t, LENGTH), &(int64_t){LENGTH});
    assert_ok(tn_session_set_input(session, 0, &input, &err));
    requests = 0;
    assert_ok(tn_session_run(session, &err));
    assert_in_range(requests, 1, 30);
    requests = 0;
    assert_ok(tn_session_run(session, &err));
    assert_int_equal(requests, 0);
}

/* ---- What the process holds */

static int count_mappings(const char *word) {
    FILE *file = fopen("/proc/self/maps", "re");
    assert_non_null(file);
    int count = 0;
    for (char line[4096]; fgets(line, sizeof line, file);) count += strstr(line, word) != NULL;
    fclose(file);
    return count;
}

typedef struct {
    int64_t blocks, mapped_bytes;
    int descriptors, threads, code_mappings;
} holdings;

static holdings count_holdings(void) {
    return (holdings){blocks, mapped_bytes, count_files("/proc/self/fd"), count_files("/proc/self/task"),
                      count_mappings("tenon-")};
}

static void assert_holds_no_more_than(holdings before) {
    /* A thread that has been joined is still listed for a moment. */
    for (int i = 0; i < 10000 && count_files("/proc/self/task") > before.threads; i++) usleep(1000);
    holdings now = count_holdings();
    assert_int_equal(now.blocks, before.blocks);
    assert_int_equal(now.mapped_bytes, before.mapped_bytes);
    assert_int_equal(now.descriptors, before.descriptors);
    assert_int_equal(now.code_mappings, before.code_mappings);
    assert_in_range(now.threads, 1, before.threads);
}

/* ---- Refusals */

static int64_t nth_refused, refusals_in_a_row;
static int failures;

/* A scenario sets up what it needs, and calls this before it uses the runtime. */
static void start_refusing(void) {
    requests = 0;
    first_refused = nth_refused;
    last_refused = nth_refused + refusals_in_a_row - 1;
}

static void recover(tn_status status, const tn_error *err) {
    last_refused = 0;
    failures++;
    assert_int_equal(status, TN_NO_MEMORY);
    assert_int_equal(err->status, TN_NO_MEMORY);
    assert_true(strstr(err->message, "memory") || strstr(err->message, "threads"));
}

/* A call may fail for want of memory. It must then succeed once there is some, with all that it was given. */
#define assert_recovers(call)                                                                                          \
    do {                                                                                                               \
        tn_error err = {0};                                                                                            \
        tn_status status = call;                                                                                       \
        if (status == TN_OK) break;                                                                                    \
        recover(status, &err);                                                                                         \
        err = (tn_error){0};                                                                                           \
        check_outcome(call, &err, TN_OK, "", __FILE__, __LINE__);                                                      \
    } while (0)

/* Runs a scenario twice for each of its requests: with only that one refused, and with all refused from then on. */
static void refuse_each_request(tn_ctx *c, void (*scenario)(tn_ctx *, void *), const void *argument,
                                int least_failures) {
    failures = 0;
    for (int64_t nth = 1, total = 1; nth <= total + 1; nth++) {
        for (int lasts = 0; lasts < 2; lasts++) {
            holdings before = count_holdings();
            nth_refused = nth, refusals_in_a_row = lasts ? INT32_MAX : 1;
            tn_work_apart(c, scenario, NULL, (void *)argument);
            last_refused = 0;
            total = tn_imax(total, requests);
            assert_holds_no_more_than(before);
        }
    }
    assert_in_range(failures, least_failures, INT32_MAX);
}

static void use_static_model(tn_model *model) {
    tn_session *session;
    assert_recovers(tn_session_create(model, 3, &session, &err));
    tn_model_free(model);
    assert_true(toy_affine_is_right(session, 0, 1));
    DLManagedTensor *taken;
    assert_recovers(tn_session_take_output(session, 0, &taken, &err));
    float x[TOY_SIZE] = {1, 1, 1, 1, 1, 1};
    DLTensor input = toy_matrix(x);
    assert_ok(tn_session_set_input(session, 0, &input, &err));
    assert_recovers(tn_session_run(session, &err));
    assert_memory_equal(tn_session_output(session, 0)->data, ((float[]){1, 2, 3, 4, 5, 6}), sizeof x);
    tn_session_free(session);
    assert_memory_equal(taken->dl_tensor.data, ((float[]){1, 0, -3, -8, -15, -24}), sizeof x);
    taken->deleter(taken);
}

static void run_from_file(tn_ctx *c, void *path) {
    (void)c;
    start_refusing();
    tn_model *model;
    assert_recovers(tn_model_load(path, &model, &err));
    use_static_model(model);
}

static void run_from_memory(tn_ctx *c, void *path) {
    tn_bytes file = tn_map_file(c, path);
    start_refusing();
    tn_model *model;
    assert_recovers(tn_model_load_memory(file.data, file.size, &model, &err));
    use_static_model(model);
}

SANDBOXED(a_static_model_survives_each_refusal) {
    tn_artifact artifact = toy_affine(c, 0);
    const char *small = toy_file(c, &artifact);
    artifact.weight_bytes = 16 << 20; /* which are mapped, and read by several threads */
    artifact.manifest.arena_bytes = artifact.manifest.scratch_bytes = 1 << 17;
    const char *large = toy_file(c, &artifact);
    setenv("TMPDIR", folder, 1);
    refuse_each_request(c, run_from_memory, small, 40);
    refuse_each_request(c, run_from_file, large, 40);
    assert_int_equal(count_files(folder), 0);
}

static void run_with_growing_inputs(tn_ctx *c, void *model) {
    enum { LONGEST = 20000 }; /* for which the slot, the scratch and the output are all mapped */
    int64_t *picks = TN_NEW(c, int64_t, LONGEST);
    for (int i = 0; i < LONGEST; i++) picks[i] = i % 7;
    start_refusing();
    tn_session *session;
    assert_recovers(tn_session_create(model, 2, &session, &err));
    for (int64_t length = 2; length <= LONGEST; length *= 100) {
        DLTensor input = toy_vector(picks, &length);
        assert_ok(tn_session_set_input(session, 0, &input, &err));
        assert_recovers(tn_session_run(session, &err));
        const int64_t *values = tn_session_output(session, 0)->data;
        for (int i = 0; i < length; i++) assert_int_equal(values[i], 10 * picks[i]);
    }
    tn_session_free(session);
}

SANDBOXED(a_dynamic_model_survives_each_refusal) {
    tn_artifact artifact = toy_lookup(c);
    refuse_each_request(c, run_with_growing_inputs, toy_load(c, &artifact), 60);
}

static void use_tensor(tn_device *device, tn_session *session) {
    tn_device_tensor tensor;
    assert_recovers(
        tn_device_tensor_create(device, (DLDataType){kDLInt, 64, 1}, 1, &(int64_t){MOCK_SIZE}, &tensor, &err));
    assert_ok(tn_session_set_device_input(session, 0, tensor, &err));
    tn_device_tensor_free(tensor);
}

static void run_on_device(tn_ctx *c, void *device) {
    tn_model *model = mock_model(c, (tn_device_code){0}, false);
    start_refusing();
    tn_session *session;
    assert_recovers(tn_session_create_on(model, device, 1, &session, &err));
    use_tensor(device, session);
    assert_recovers(mock_run(session, 5, &err));
    assert_memory_equal(tn_session_output(session, 0)->data, ((int64_t[]){-1, -4, -9, -16, -5}), 40);
    tn_session_free(session);
}

/* All that the simulator needs is allocated before it runs. */
static void run_on_simulator(tn_ctx *c, void *device) {
    tn_model *model = mock_model(c, (tn_device_code){"vta", "1x4_i8w8a32_7_7_7_7"}, false);
    start_refusing();
    tn_session *session;
    assert_recovers(tn_session_create(model, 1, &session, &err));
    use_tensor(device, session);
    tn_session_free(session);
}

SANDBOXED(devices_survive_each_refusal) {
    refuse_each_request(c, run_on_device, mock_device(0), 50);

    tn_device *simulator;
    refusals_in_a_row = 1;
    for (nth_refused = 1; nth_refused <= 2; nth_refused++) {
        holdings before = count_holdings();
        start_refusing();
        assert_refused(tn_device_open("vta", 0, &simulator, &err), TN_NO_MEMORY, "out of memory");
        assert_holds_no_more_than(before);
    }
    assert_ok(tn_device_open("vta", 0, &simulator, &err));
    refuse_each_request(c, run_on_simulator, simulator, 50);
}

/* ---- Growth */

static void cycle(const char *path, int number) {
    tn_model *model;
    tn_session *session;
    assert_ok(tn_model_load(path, &model, &err));
    assert_ok(tn_session_create(model, number % 8 ? 1 : 3, &session, &err));
    assert_true(toy_affine_is_right(session, 0, number % 1000));
    tn_session_free(session);
    tn_model_free(model);
}

SANDBOXED(ten_thousand_cycles_leave_nothing) {
#ifdef TN_SANITIZED
    skip(); /* a sanitizer keeps what is freed */
#endif
    enum { WARM_UP = 200, CYCLES = 10000 };
    tn_artifact artifact = toy_affine(c, 0);
    artifact.manifest.arena_bytes = 1 << 17; /* which is mapped */
    const char *path = toy_file(c, &artifact);
    for (int i = 0; i < WARM_UP; i++) cycle(path, i);
    holdings before = count_holdings();
    int mappings = count_mappings("\n");
    size_t heap_bytes = mallinfo2().uordblks;
    for (int i = 0; i < CYCLES; i++) cycle(path, i);
    assert_holds_no_more_than(before);
    assert_in_range(count_mappings("\n"), 0, mappings);
    /* With the C library's own, as for dlopen. Its caches of free blocks count too, but hold under 2 bytes a cycle. */
    assert_in_range(mallinfo2().uordblks, 0, heap_bytes + 2 * (size_t)CYCLES);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SANDBOXED_TEST(a_static_model_allocates_nothing_while_it_runs),
        SANDBOXED_TEST(a_dynamic_model_allocates_only_to_grow),
        SANDBOXED_TEST(a_static_model_survives_each_refusal),
        SANDBOXED_TEST(a_dynamic_model_survives_each_refusal),
        SANDBOXED_TEST(devices_survive_each_refusal),
        SANDBOXED_TEST(ten_thousand_cycles_leave_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
