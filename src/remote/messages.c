/* Writes and reads HELLO, WAIT, FAILED and CLOSE. */
#include "remote/messages.h"

#include <inttypes.h>
#include <limits.h>
#include <string.h>

#include "runtime/error.h"

tn_status tn_check_key(const char *key, tn_error *err) {
    bool is_plain = strlen(key) <= TN_MAX_KEY_BYTES;
    for (const char *at = key; *at; at++) is_plain &= *at > ' ' && *at < 0x7f && *at != '\'';
    if (is_plain) return TN_OK;
    return TN_ERROR(err, TN_BAD_ARGUMENT, "a key is up to %d ASCII characters, with no spaces or quotes, not '%.300s'",
                    TN_MAX_KEY_BYTES, key);
}

bool tn_connect_and_greet(tn_channel *ch, tn_tls_context *context, tn_role role, const char *key) {
    return tn_channel_secure(ch, context, true) && tn_send_hello(ch, role, key);
}

bool tn_accept_greeting(tn_channel *ch, tn_tls_context *context, int within_ms, tn_hello *hello) {
    ch->deadline_ms = tn_clock_ms() + within_ms;
    bool is_done = tn_channel_secure(ch, context, false) && tn_read_hello(ch, tn_next_frame(ch), hello);
    ch->deadline_ms = 0;
    return is_done;
}

bool tn_send_hello(tn_channel *ch, tn_role role, const char *key) {
    tn_frame_begin(ch, TN_HELLO);
    tn_frame_put_number(ch, TN_PROTOCOL_VERSION);
    tn_frame_put_number(ch, role);
    tn_frame_put_string(ch, key);
    return tn_frame_finish(ch);
}

bool tn_read_hello(tn_channel *ch, tn_frame_type type, tn_hello *hello) {
    if (type != TN_HELLO) tn_channel_reject(ch, "a first frame that is not HELLO");
    int64_t version = tn_frame_get_number(ch);
    if (version != TN_PROTOCOL_VERSION)
        tn_channel_fail(ch, TN_UNSUPPORTED,
                        "protocol version %" PRId64 " was asked for, but Tenon %s there speaks version %d; upgrade the "
                        "older end",
                        version, tn_version(), TN_PROTOCOL_VERSION);
    hello->role = (tn_role)tn_frame_get_int(ch, TN_AS_CLIENT, TN_AS_SERVER);
    tn_frame_get_string(ch, hello->key, sizeof hello->key);
    if (tn_check_key(hello->key, NULL) != TN_OK) tn_channel_reject(ch, "a key that is not plain text");
    tn_frame_skip_rest(ch);
    return tn_channel_ok(ch);
}

bool tn_send_wait(tn_channel *ch, int clients_ahead) {
    tn_frame_begin(ch, TN_WAIT);
    tn_frame_put_number(ch, clients_ahead);
    return tn_frame_finish(ch);
}

bool tn_send_failure(tn_channel *ch, tn_frame_type type, const tn_error *failure, int step) {
    tn_frame_begin(ch, type);
    tn_frame_put_number(ch, failure->status);
    tn_frame_put_number(ch, step);
    tn_frame_put_string(ch, failure->message);
    return tn_frame_finish(ch);
}

int tn_read_failure(tn_channel *ch, tn_error *failure) {
    char message[sizeof failure->message];
    int status = tn_frame_get_int(ch, TN_BAD_ARGUMENT, INT_MAX), step = tn_frame_get_int(ch, TN_NO_STEP, INT_MAX);
    tn_frame_get_string(ch, message, sizeof message);
    tn_error_format(failure, status < TN_REMOTE ? (tn_status)status : TN_REMOTE, "%s",
                    *message ? message : "it failed, and gave no reason");
    return step;
}

int tn_read_close(tn_channel *ch) {
    tn_error reason;
    int step = tn_read_failure(ch, &reason);
    tn_channel_fail(ch, reason.status, "%s", reason.message);
    ch->has_ended = true;
    return step;
}

void tn_close_with(tn_channel *ch, tn_error reason, int step) {
    if (tn_channel_write_on(ch)) tn_send_failure(ch, TN_CLOSE, &reason, step);
    tn_channel_linger(ch);
}
