#include "fuzz.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "runtime/session.h"

/* A size that is absurd must fail as it would without the sanitizer. */
// NOLINTNEXTLINE(bugprone-reserved-identifier)
__attribute__((visibility("default"))) const char *__asan_default_options(void) {
    return "allocator_may_return_null=1:max_allocation_size_mb=600:quarantine_size_mb=32:malloc_context_size=8";
}

void fuzz_report(const char *finding) {
    fprintf(stderr, "FINDING: %s\n", finding);
    abort();
}

bool fuzz_passed(tn_status status, const tn_error *err) {
    if (status == TN_OK) return true;
    if (status == TN_INTERNAL) fuzz_report(err->message);
    FUZZ_REQUIRE(err->status == status && *err->message);
    return false;
}

static void call_fuzzer(tn_ctx *c, void *input) { fuzz_one(c, *(tn_bytes *)input); }

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    tn_ctx *c = tn_ctx_new();
    c->cap = (tn_memory_cap){32 << 20, "it takes more memory than a fuzzer has the time to fill"};
    tn_error err;
    fuzz_passed(tn_try(c, call_fuzzer, &(tn_bytes){data, size}, &err), &err);
    tn_ctx_free(c);
    return 0;
}

uint8_t fuzz_take_byte(tn_bytes *input) {
    if (!input->size) return 0;
    input->size--;
    return *input->data++;
}

static tn_ctx *lasting;
static void free_lasting(void) { tn_ctx_free(lasting); }

void fuzz_set_up(void (*set_up)(tn_ctx *c, void *unused)) {
    if (lasting) return;
    lasting = tn_ctx_new();
    atexit(free_lasting);
    tn_error err;
    if (tn_try(lasting, set_up, NULL, &err) != TN_OK) fuzz_report(err.message);
}

static void close_descriptor(void *fd) { close(*(int *)fd); }

static void fill(tn_ctx *c, int fd, tn_bytes bytes) {
    tn_defer(c, close_descriptor, tn_copy(c, &fd, sizeof fd));
    FUZZ_REQUIRE(write(fd, bytes.data, bytes.size) == (ssize_t)bytes.size);
}

const char *fuzz_file(tn_ctx *c, tn_bytes contents) {
    int fd = memfd_create("fuzz", MFD_CLOEXEC);
    fill(c, fd, contents);
    return tn_format(c, "/proc/self/fd/%d", fd);
}

int fuzz_socket(tn_ctx *c, tn_bytes sent) {
    int ends[2];
    FUZZ_REQUIRE(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends) == 0);
    fill(c, ends[0], sent);
    shutdown(ends[0], SHUT_WR);
    return ends[1];
}

void fuzz_touch(const void *data, size_t size) {
    static volatile uint8_t sink;
    if (size) sink = ((const uint8_t *)data)[0] ^ ((const uint8_t *)data)[size - 1];
    (void)sink;
}

bool fuzz_set_inputs(tn_ctx *c, tn_session *session, int64_t open_size) {
    enum { MAX_BYTES = 1 << 16 };
    for (int i = 0; i < session->manifest->input_count; i++) {
        const tn_tensor_info *info = &session->manifest->inputs[i];
        int64_t *shape = TN_NEW(c, int64_t, info->rank);
        for (int axis = 0; axis < info->rank; axis++)
            shape[axis] = info->shape[axis] < 0 ? open_size : info->shape[axis];
        int64_t bytes = tn_dense_bytes(info, shape), item = (info->dtype.bits + 7) / 8;
        if (bytes < 0 || bytes > MAX_BYTES) return false;
        uint8_t *data = tn_alloc(c, (size_t)bytes);
        for (int64_t at = 0; at < bytes; at += 2 * item) data[at] = 1;
        tn_error err;
        DLTensor tensor = {data, {kDLCPU}, info->rank, info->dtype, shape};
        if (!fuzz_passed(tn_session_set_input(session, i, &tensor, &err), &err)) return false;
    }
    return true;
}

bool fuzz_run(tn_session *session, tn_error *err) {
    if (tn_session_run(session, err) != TN_OK) return false;
    for (int i = 0; i < session->manifest->output_count; i++) {
        const tn_tensor_info *info = &session->manifest->outputs[i];
        const DLTensor *output = tn_session_output(session, i);
        FUZZ_REQUIRE(output && tn_dense_fits(info, output->shape));
        fuzz_touch(output->data, (size_t)tn_dense_bytes(info, output->shape));
    }
    return true;
}

static void free_model(void *model) { tn_model_free(model); }
static void free_session(void *session) { tn_session_free(session); }

tn_session *fuzz_session(tn_ctx *c, tn_model *model) {
    tn_defer(c, free_model, model);
    tn_session *session;
    tn_error err;
    if (!fuzz_passed(tn_session_create(model, 1, &session, &err), &err)) return NULL;
    tn_defer(c, free_session, session);
    return session;
}
