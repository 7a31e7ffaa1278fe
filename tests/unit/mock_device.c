#include "mock_device.h"

#include <stdlib.h>
#include <string.h>

#include "harness.h"
#include "runtime/error.h"

enum { N = MOCK_SIZE, SCALE = 0, COUNT_UP = 1 };

typedef struct {
    int kernel;
    tn_place buffers[5];
    int64_t dim;
} call;

mock_counts mock_seen;
int64_t mock_largest_allocation = INT64_MAX;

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
    *facts = (tn_device_facts){"Mock", {.largest_group = 64, .shared_bytes = 1024, .compute_capability = 75}};
    return TN_OK;
}

static tn_status allocate(void *device, int64_t bytes, void **memory, tn_error *err) {
    if (bytes > mock_largest_allocation) return TN_ERROR(err, TN_NO_MEMORY, "it is full");
    *memory = malloc((size_t)bytes);
    if (!*memory) return TN_ERROR(err, TN_NO_MEMORY, "out of memory");
    memset(*memory, 0x55, (size_t)bytes);
    mock_seen.allocations++;
    mock_seen.live++;
    return TN_OK;
}

static void free_memory(void *device, void *memory) {
    mock_seen.live--;
    free(memory);
}

static tn_status build(void *device, const tn_device_code *code, void **program, tn_error *err) {
    mock_seen.builds++;
    return allocate(device, 1, program, err);
}

static tn_status new_queue(void *device, void *program, void **made, tn_error *err) {
    *made = malloc(1);
    return *made ? TN_OK : TN_ERROR(err, TN_NO_MEMORY, "out of memory");
}

static tn_status write_memory(void *on, tn_place to, const void *from, tn_error *err) {
    memcpy(address(to), from, (size_t)to.bytes);
    return TN_OK;
}

static tn_status read_memory(void *on, void *to, tn_place from, tn_error *err) {
    return write_memory(on, (tn_place){to, 0, from.bytes}, address(from), err);
}

static tn_status copy(void *on, tn_place to, tn_place from, tn_error *err) {
    return write_memory(on, to, address(from), err);
}

static tn_status launch(void *on, int kernel, const tn_place *buffers, const int64_t *dims, int64_t groups, int64_t *ns,
                        tn_error *err) {
    call it = {kernel, .dim = dims[0]};
    memcpy(it.buffers, buffers, (kernel == SCALE ? 5 : 3) * sizeof *buffers);
    mock_seen.launches++;
    execute(&it);
    return TN_OK;
}

static tn_status wait_for(void *on, tn_error *err) { return TN_OK; }
/* NOLINTEND(misc-unused-parameters) */

const tn_driver mock_driver = {"mock",    NULL, open_mock,    allocate,    free_memory, build,  free_memory,
                               new_queue, free, write_memory, read_memory, copy,        launch, wait_for};

const int64_t mock_weights[N] = {1, 2, 3, 4};
static const tn_device_kernel kernels[] = {[SCALE] = {"scale", 3, 1, 64}, [COUNT_UP] = {"count_up", 1, 1, 1}};

/* y = x * weights * weights, by way of the arena. */
static int run_static(tn_host *host) {
    const tn_device_host *d = host->device;
    tn_place w = {d->weights, 0, sizeof mock_weights}, middle = {d->arena, 64, sizeof mock_weights}, y;
    int64_t n = N;
    return d->output(host, 0, &n, &y) || d->launch(host, 0, SCALE, (tn_place[]){middle, d->inputs[0], w}, &n, 1, 0) ||
           d->launch(host, 1, SCALE, (tn_place[]){y, middle, w}, &n, 1, 0);
}

/* y = [1, 2, ... n] * weights, negated by the host, where n = x[0] * weights[0]. The slot grows an item at a time. */
static int run_dynamic(tn_host *host) {
    const tn_device_host *d = host->device;
    tn_place w = {d->weights, 0, sizeof mock_weights}, first = {d->arena, 0, 8}, list = {0}, y;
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

tn_device *mock_device(int index) {
    tn_device *device;
    assert_ok(tn_device_of_driver(&mock_driver, index, &device, &err));
    return device;
}

tn_model *mock_model(tn_ctx *c, tn_device_code code, bool is_static) {
    static const int64_t fixed[] = {N}, any[] = {-1};
    static const char *const names[] = {"n"};
    static const tn_tensor_info x = {"x", {kDLInt, 64, 1}, 1, fixed, names};
    static const tn_tensor_info y[] = {{"y", {kDLInt, 64, 1}, 1, any, names}, {"y", {kDLInt, 64, 1}, 1, fixed, names}};
    static const tn_step_info steps[] = {{"a", "map", 0, "mock"}, {"b", "map", 0, "mock"}};
    static const tn_check_info check = {"node 'a'", "{0} is negative, at {1}"};
    static const bool needed = true;
    code.api = code.api ? code.api : "mock";
    if (!code.source) code.kernels = kernels, code.kernel_count = 2, code.has_checks = true;
    tn_program program = {is_static ? run_static : run_dynamic, tn_copy(c, &code, sizeof code)};
    tn_manifest manifest = {"mock -arch=1", "", "", 1, 1, 2, 1, &x, &y[is_static], &needed, steps, &check, 128, 0, 1};
    tn_model *model;
    assert_ok(tn_model_adopt(&manifest, tn_copy(c, &program, sizeof program), NULL, NULL, &model, &err));
    tn_defer(c, free_model, model);
    assert_true(tn_memory_reserve(&model->contents.weights, sizeof mock_weights, 0));
    memcpy(model->contents.weights.data, mock_weights, sizeof mock_weights);
    model->contents.weight_bytes = sizeof mock_weights;
    mock_seen.builds = mock_seen.allocations = mock_seen.launches = 0;
    return model;
}

tn_status mock_run(tn_session *session, int64_t first, tn_error *err) {
    int64_t x[N] = {first, 1, 1, 1}, length = N;
    TN_TRY(tn_session_set_input(session, 0, &(DLTensor){x, {kDLCPU}, 1, {kDLInt, 64, 1}, &length}, err));
    return tn_session_run(session, err);
}

bool mock_static_is_right(tn_session *session, int64_t first) {
    return mock_run(session, first, NULL) == TN_OK &&
           memcmp(tn_session_output(session, 0)->data, (int64_t[]){first, 4, 9, 16}, sizeof mock_weights) == 0;
}
