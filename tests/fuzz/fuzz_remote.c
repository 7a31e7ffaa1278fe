/* The remote protocol, from inside TLS, over a socket pair. The first eight bytes pick the end that reads the rest. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "../unit/toy_models.h"
#include "fuzz.h"
#include "mutate.h"
#include "remote/client.h"
#include "remote/messages.h"
#include "remote/session.h"
#include "support/file.h"

FUZZ_MUTATE_WITH(mutate_words);

static tn_store store;
static struct {
    const char *path;
    tn_hash hash;
} toys[2];

static void store_toys(tn_ctx *c, void *unused) {
    (void)unused;
    const char *folder = tn_temp_folder(c);
    FUZZ_REQUIRE(setenv("TENON_CACHE", folder, true) == 0);
    store = (tn_store){.limit_bytes = 1 << 20};
    strncat(store.folder, folder, sizeof store.folder - 1);
    for (int i = 0; i < TN_COUNT(toys); i++) {
        tn_artifact artifact = i ? toy_lookup(c) : toy_affine(c, 1);
        toys[i].path = tn_path_join(c, tn_temp_folder(c), "toy.tenon");
        tn_write_artifact(c, &artifact, toys[i].path);
        tn_bytes file = tn_map_file(c, toys[i].path);
        FUZZ_REQUIRE(tn_sha256(file.data, file.size, &toys[i].hash));
    }
}

/* Uploads push them out. */
static void restore_toy(tn_ctx *c, int which) {
    const char *entry = tn_format(c, "%s/%s.tenon", store.folder, tn_hex(toys[which].hash).text);
    FUZZ_REQUIRE(tn_is_file(entry) || link(toys[which].path, entry) == 0);
}

/* A count of threads or of runs that is allowed, but large, would only be slow. */
static void lessen(uint8_t *number) {
    int64_t count;
    memcpy(&count, number, sizeof count);
    if (count > 2 && count <= TN_MAX_RUNS) memcpy(number, &(int64_t){2}, sizeof count);
}

/* No fuzzer could find a hash, so in a LOAD, one that starts with a toy's number becomes that toy's. */
static tn_bytes adjusted(tn_ctx *c, tn_bytes input) {
    uint8_t *stream = tn_alloc(c, input.size + 2 * sizeof(tn_hash)); /* with room for a frame that is cut short */
    memcpy(stream, input.data, input.size);
    tn_frame frame;
    for (size_t at = 0; at + sizeof frame <= input.size; at += (size_t)frame.length) {
        memcpy(&frame, stream + at, sizeof frame);
        at += sizeof frame;
        if (frame.length < 0 || frame.length > TN_MAX_BULK_BYTES) break;
        if (frame.type == TN_RUN) lessen(stream + at + sizeof(int64_t));
        if (frame.type != TN_LOAD || stream[at] >= TN_COUNT(toys)) continue;
        restore_toy(c, stream[at]);
        memcpy(stream + at, &toys[stream[at]].hash, sizeof(tn_hash));
        lessen(stream + at + sizeof(tn_hash));
    }
    return (tn_bytes){stream, input.size};
}

/* It has no patience, as nothing reads what it sends. */
static tn_channel *channel_from(tn_ctx *c, tn_bytes sent) { return tn_channel_new(fuzz_socket(c, sent), 0); }

static void be_the_server(tn_ctx *c, tn_bytes input) {
    tn_channel *ch = channel_from(c, adjusted(c, input));
    tn_hello hello;
    if (tn_read_hello(ch, tn_next_frame(ch), &hello)) tn_run_worker(ch, &store, &(tn_progress){TN_NO_STEP});
    fuzz_passed(ch->failure.status, &ch->failure);
    tn_channel_free(ch);
}

static void observe(void *model, int step, int64_t start_ns, int64_t end_ns) {
    (void)start_ns, (void)end_ns;
    FUZZ_REQUIRE(tn_model_step(model, step));
}

static void free_remote(void *remote) { tn_remote_free(remote); }

/* A server may give any status, so its refusals are not judged. */
static void be_the_client(tn_ctx *c, tn_bytes input, int toy, bool is_observed) {
    tn_remote *remote = calloc(1, sizeof *remote);
    remote->references = 1, remote->process = getpid(), remote->ch = channel_from(c, input);
    pthread_mutex_init(&remote->lock, NULL);
    tn_defer(c, free_remote, remote);
    tn_model *model;
    tn_error err;
    if (tn_next_frame(remote->ch) != TN_WELCOME || !tn_read_report(remote->ch, &remote->report)) return;
    if (tn_remote_load(remote, toys[toy].path, 1, -1, &model, &err) != TN_OK) return;
    tn_session *session = fuzz_session(c, model);
    if (!session || !fuzz_set_inputs(c, session, 3)) return;
    if (is_observed) tn_session_observe(session, observe, model);
    fuzz_run(session, &err);
    tn_remote_time_runs(session, 2, (int64_t[2]){0}, &err);
}

void fuzz_one(tn_ctx *c, tn_bytes input) {
    enum { CHOICE_BYTES = 8 }; /* which keeps the numbers aligned, for the mutator */
    fuzz_set_up(store_toys);
    if (input.size < CHOICE_BYTES) return;
    uint8_t choice = input.data[0];
    tn_bytes stream = {input.data + CHOICE_BYTES, input.size - CHOICE_BYTES};
    if (choice & 1) be_the_client(c, stream, choice >> 1 & 1, choice & 4);
    else be_the_server(c, stream);
}
