/* Connects to a server or a relay, and exchanges requests and answers with it. */
#include "remote/client.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "remote/messages.h"
#include "remote/tls.h"
#include "runtime/error.h"

tn_status tn_request_begin(tn_remote *remote, tn_error *err) {
    if (remote->process != getpid())
        return TN_ERROR(err, TN_REMOTE,
                        "the connection to %s belongs to the process that forked this one; connect again",
                        remote->address.text);
    pthread_mutex_lock(&remote->lock);
    remote->refusal.status = TN_OK;
    remote->fatal_step = TN_NO_STEP;
    if (remote->ch) return TN_OK;
    tn_error_format(err, TN_REMOTE, "%s: the session is over, so connect again; it ended with: %.1600s",
                    remote->address.text, remote->ending.message);
    pthread_mutex_unlock(&remote->lock);
    return TN_REMOTE;
}

/* Sending may have failed because the server closed the session. If so, its CLOSE frame has the real reason. */
static void read_close_reason(tn_remote *remote) {
    tn_channel *ch = remote->ch;
    tn_error failure = ch->failure;
    tn_channel_read_on(ch);
    if (tn_next_frame(ch) == TN_CLOSE) remote->fatal_step = tn_read_close(ch);
    else ch->failure = failure;
}

tn_frame_type tn_request_send(tn_remote *remote, tn_frame_type answer, tn_frame_type other_answer) {
    tn_channel *ch = remote->ch;
    if (!tn_frame_finish(ch)) read_close_reason(remote);
    tn_frame_type type;
    do type = tn_next_frame(ch);
    while (type == TN_WAIT);
    if (type == answer || type == other_answer) return type;
    if (type == TN_FAILED) tn_read_failure(ch, &remote->refusal);
    else if (type == TN_CLOSE) remote->fatal_step = tn_read_close(ch);
    else tn_channel_reject(ch, "an answer to another request");
    return TN_NO_FRAME;
}

static void end_session(tn_remote *remote, const tn_model *model) {
    const tn_error *failure = &remote->ch->failure;
    const tn_step_info *step = tn_model_step(model, remote->fatal_step);
    if (!step) remote->ending = *failure;
    else
        tn_error_format(&remote->ending, failure->status, "layer '%.500s' (%.50s, step %d): %.1400s", step->layers,
                        step->kind, remote->fatal_step, failure->message);
    tn_channel_free(remote->ch);
    remote->ch = NULL;
}

tn_status tn_request_end(tn_remote *remote, const tn_model *model, tn_error *err) {
    tn_frame_skip_rest(remote->ch);
    if (!tn_channel_ok(remote->ch)) end_session(remote, model);
    const tn_error *outcome = remote->ch ? &remote->refusal : &remote->ending;
    tn_status status = outcome->status;
    if (status != TN_OK) tn_error_format(err, status, "%s: %.1750s", remote->address.text, outcome->message);
    pthread_mutex_unlock(&remote->lock);
    return status;
}

static void await_welcome(tn_remote *remote, const tn_remote_options *options) {
    tn_channel *ch = remote->ch;
    tn_frame_type type;
    while ((type = tn_next_frame(ch)) == TN_WAIT) {
        int ahead = tn_frame_get_int(ch, 0, INT_MAX);
        if (options->keep_waiting && !options->keep_waiting(options->user, ahead))
            tn_channel_fail(ch, TN_REMOTE, "gave up waiting for a turn, with %d more in the queue ahead", ahead);
    }
    if (type == TN_WELCOME) tn_read_report(ch, &remote->report);
    else if (type == TN_CLOSE) tn_read_close(ch);
    else tn_channel_reject(ch, "an answer to HELLO that is not WELCOME");
}

static tn_status open_session(tn_remote *remote, const char *address, const tn_remote_options *options, tn_error *err) {
    const char *key = options->key ? options->key : "";
    TN_TRY(tn_check_key(key, err));
    int seconds = options->timeout_seconds, timeout_ms = TN_SILENCE_MS, fd;
    if (seconds < 0 || seconds > INT_MAX / 1000)
        return TN_ERROR(err, TN_BAD_ARGUMENT, "a time-out is 1 to %d seconds, not %d", INT_MAX / 1000, seconds);
    if (seconds) timeout_ms = seconds * 1000;
    tn_secret secret;
    TN_TRY(tn_secret_open(options->secret_file, false, &secret, err));
    remote->tls = secret.tls;
    TN_TRY(tn_dial(address, timeout_ms, &fd, err));
    remote->ch = tn_channel_new(fd, timeout_ms);
    if (!remote->ch) return TN_ERROR(err, TN_NO_MEMORY, "out of memory for a connection");
    TN_TRY(tn_request_begin(remote, err));
    if (tn_connect_and_greet(remote->ch, remote->tls, TN_AS_CLIENT, key)) await_welcome(remote, options);
    return tn_request_end(remote, NULL, err);
}

tn_status tn_remote_connect(const char *address, const tn_remote_options *options, tn_remote **remote, tn_error *err) {
    if (remote) *remote = NULL;
    if (!address || !remote) return TN_ERROR(err, TN_BAD_ARGUMENT, "tn_remote_connect was given NULL");
    tn_remote *fresh = calloc(1, sizeof *fresh);
    if (!fresh) return TN_ERROR(err, TN_NO_MEMORY, "out of memory for a connection");
    atomic_init(&fresh->references, 1);
    pthread_mutex_init(&fresh->lock, NULL);
    fresh->process = getpid();
    snprintf(fresh->address.text, sizeof fresh->address.text, "%s", address);
    tn_status status = open_session(fresh, address, options ? options : &(tn_remote_options){0}, err);
    if (status == TN_OK) *remote = fresh;
    else tn_remote_free(fresh);
    return status;
}

void tn_remote_disconnect(tn_remote *remote) {
    if (!remote || tn_request_begin(remote, NULL) != TN_OK) return;
    tn_channel_fail(remote->ch, TN_REMOTE, "this client disconnected");
    tn_request_end(remote, NULL, NULL);
}

void tn_remote_free(tn_remote *remote) {
    if (!remote || atomic_fetch_sub(&remote->references, 1) > 1) return;
    tn_channel_free(remote->ch);
    tn_tls_context_free(remote->tls);
    pthread_mutex_destroy(&remote->lock);
    free(remote);
}

const tn_remote_info *tn_remote_describe(const tn_remote *remote) { return remote ? &remote->report.info : NULL; }
