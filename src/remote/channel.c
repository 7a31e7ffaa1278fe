/* Framing, buffering and timeouts on a non-blocking socket. */
#include "remote/channel.h"

#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "runtime/error.h"

enum { PIECE_BYTES = 1 << 16, LINGER_MS = 2000, UNKNOWN_LENGTH = -1 /* `unsent` in a control frame */ };

tn_channel *tn_channel_new(int fd, int timeout_ms) {
    tn_channel *ch = calloc(1, sizeof *ch);
    if (!ch) {
        close(fd);
        return NULL;
    }
    ch->fd = fd, ch->lifeline = -1, ch->timeout_ms = timeout_ms;
    return ch;
}

void tn_channel_free(tn_channel *ch) {
    if (!ch) return;
    tn_tls_free(ch->tls);
    close(ch->fd);
    free(ch);
}

void tn_channel_fail(tn_channel *ch, tn_status status, const char *format, ...) {
    if (!tn_channel_ok(ch)) return;
    char message[sizeof ch->failure.message];
    va_list args;
    va_start(args, format);
    vsnprintf(message, sizeof message, format, args);
    va_end(args);
    tn_error_format(&ch->failure, status, "%s", message);
}

void tn_channel_reject(tn_channel *ch, const char *what) {
    tn_channel_fail(ch, TN_REMOTE, "the protocol was broken by %s", what);
}

static void lose_lifeline(tn_channel *ch) { tn_channel_fail(ch, TN_REMOTE, "the server was stopped"); }

/* Like poll, but retries after a signal. */
static int poll_for(struct pollfd *fds, int count, int timeout_ms) {
    for (int64_t end = tn_clock_ms() + timeout_ms, left = timeout_ms;; left = end - tn_clock_ms()) {
        int ready = poll(fds, (nfds_t)count, timeout_ms == TN_FOREVER ? -1 : left > 0 ? (int)left : 0);
        if (ready >= 0 || errno != EINTR) return ready;
    }
}

static bool wait_for(tn_channel *ch, short event) {
    int64_t left = ch->deadline_ms - tn_clock_ms();
    bool deadline_is_sooner = ch->deadline_ms && left < ch->timeout_ms;
    struct pollfd fds[] = {{ch->fd, event}, {ch->lifeline, POLLIN}};
    int ready = poll_for(fds, 2, !deadline_is_sooner ? ch->timeout_ms : left > 0 ? (int)left : 0);
    if (fds[1].revents) lose_lifeline(ch);
    else if (ready > 0) return true;
    else if (deadline_is_sooner) tn_channel_fail(ch, TN_REMOTE, "timed out before the greeting was over");
    else
        tn_channel_fail(ch, TN_REMOTE, "timed out: nothing %s for %d s", event == POLLIN ? "came" : "could be sent",
                        ch->timeout_ms / 1000);
    return false;
}

/* Handles a send or recv that transferred nothing. It waits if the call would have blocked, and otherwise fails. */
static bool can_retry(tn_channel *ch, ssize_t result, short event) {
    if (result < 0 && (errno == EAGAIN || errno == EINTR)) return wait_for(ch, event);
    ch->has_ended = true;
    if (result == 0 || errno == ECONNRESET || errno == EPIPE)
        tn_channel_fail(ch, TN_REMOTE, "the connection was lost: the other end stopped, or was killed");
    else tn_channel_fail(ch, TN_REMOTE, "the connection was lost: %s", strerror(errno));
    return false;
}

static ssize_t receive_raw(void *channel, void *bytes, size_t size) {
    tn_channel *ch = channel;
    for (;;) {
        ssize_t count = recv(ch->fd, bytes, size, 0);
        if (count > 0 || !can_retry(ch, count, POLLIN)) return count;
    }
}

static ssize_t send_raw(void *channel, const void *bytes, size_t size) {
    tn_channel *ch = channel;
    for (;;) {
        ssize_t count = send(ch->fd, bytes, size, MSG_NOSIGNAL);
        if (count > 0 || !can_retry(ch, count, POLLOUT)) return count;
    }
}

bool tn_channel_secure(tn_channel *ch, tn_tls_context *context, bool dialled) {
    ch->tls = tn_tls_new(context, (tn_transport){receive_raw, send_raw, ch});
    tn_tls_outcome outcome = ch->tls ? tn_tls_handshake(ch->tls, dialled) : TN_TLS_FAILED;
    if (outcome == TN_TLS_DONE) return true;
    const char *problem = tn_tls_problem();
    ch->cannot_send = true;
    if (outcome == TN_TLS_WRONG_SECRET)
        tn_channel_fail(ch, TN_BAD_ARGUMENT,
                        "wrong secret: the two ends have different ones; give both the same --secret-file");
    else tn_channel_fail(ch, TN_REMOTE, "the TLS handshake failed (%s); the other end may not be Tenon", problem);
    return false;
}

static void send_all(tn_channel *ch, const char *bytes, size_t size) {
    for (size_t done = 0; done < size && tn_channel_ok(ch);) {
        ssize_t count =
            ch->tls ? tn_tls_send(ch->tls, bytes + done, size - done) : send_raw(ch, bytes + done, size - done);
        if (count > 0) done += (size_t)count;
        else tn_channel_fail(ch, TN_REMOTE, "TLS failed: %s", tn_tls_problem());
        ch->cannot_send |= count <= 0;
    }
}

static void receive_all(tn_channel *ch, char *bytes, size_t size) {
    size_t done = 0;
    while (done < size && tn_channel_ok(ch)) {
        ssize_t count =
            ch->tls ? tn_tls_receive(ch->tls, bytes + done, size - done) : receive_raw(ch, bytes + done, size - done);
        if (count > 0) done += (size_t)count;
        else tn_channel_fail(ch, TN_REMOTE, "TLS failed: %s", tn_tls_problem());
    }
    /* After a failure, small fields read as zeros. A tensor's buffer is not cleared, or a peer could make us touch
     * gigabytes of memory just by sending a header. */
    if (done < size && size <= TN_MAX_CONTROL_BYTES) memset(bytes, 0, size);
}

static void flush(tn_channel *ch) {
    send_all(ch, ch->out, ch->buffered);
    ch->buffered = 0;
}

void tn_frame_begin_bulk(tn_channel *ch, tn_frame_type type, int64_t length) {
    if (!tn_channel_ok(ch)) return;
    memcpy(ch->out, &(tn_frame){type, length}, sizeof(tn_frame));
    ch->buffered = sizeof(tn_frame);
    ch->unsent = length;
}

void tn_frame_begin(tn_channel *ch, tn_frame_type type) { tn_frame_begin_bulk(ch, type, UNKNOWN_LENGTH); }

void tn_frame_put(tn_channel *ch, const void *bytes, int64_t size) {
    bool fits = size <= (int64_t)(sizeof ch->out - ch->buffered);
    if (ch->unsent == UNKNOWN_LENGTH ? !fits : size > ch->unsent)
        tn_channel_fail(ch, TN_INTERNAL, "internal error: a frame is too long; please report this");
    if (!tn_channel_ok(ch) || !size) return;
    if (fits) {
        memcpy(ch->out + ch->buffered, bytes, (size_t)size);
        ch->buffered += (size_t)size;
    } else {
        flush(ch);
        send_all(ch, bytes, (size_t)size);
    }
    if (ch->unsent != UNKNOWN_LENGTH) ch->unsent -= size;
}

void tn_frame_put_number(tn_channel *ch, int64_t number) { tn_frame_put(ch, &number, sizeof number); }

void tn_frame_put_string(tn_channel *ch, const char *text) {
    tn_frame_put_number(ch, (int64_t)strlen(text));
    tn_frame_put(ch, text, (int64_t)strlen(text));
}

bool tn_frame_finish(tn_channel *ch) {
    if (ch->unsent > 0) tn_channel_fail(ch, TN_INTERNAL, "internal error: a frame is too short; please report this");
    if (!tn_channel_ok(ch)) return false;
    int64_t length = (int64_t)(ch->buffered - sizeof(tn_frame));
    if (ch->unsent == UNKNOWN_LENGTH) memcpy(ch->out + offsetof(tn_frame, length), &length, sizeof length);
    ch->unsent = 0;
    flush(ch);
    return tn_channel_ok(ch);
}

static int64_t next_piece(const tn_channel *ch) { return ch->unread < PIECE_BYTES ? ch->unread : PIECE_BYTES; }

void tn_frame_skip_rest(tn_channel *ch) {
    char piece[PIECE_BYTES];
    while (ch->unread && tn_channel_ok(ch)) tn_frame_get(ch, piece, next_piece(ch));
}

tn_frame_type tn_next_frame(tn_channel *ch) {
    tn_frame_skip_rest(ch);
    tn_frame frame;
    receive_all(ch, (char *)&frame, sizeof frame);
    bool is_bulk = frame.type == TN_UPLOAD || frame.type == TN_RUN || frame.type == TN_RESULT;
    int64_t limit = is_bulk ? TN_MAX_BULK_BYTES : TN_MAX_CONTROL_BYTES;
    if (frame.type <= TN_NO_FRAME || frame.type >= TN_FRAME_TYPES) tn_channel_reject(ch, "a frame of an unknown type");
    else if (frame.length < 0 || frame.length > limit)
        tn_channel_fail(ch, TN_REMOTE, "a frame of %" PRIu64 " bytes is over the limit of %" PRId64 " for its type",
                        (uint64_t)frame.length, limit);
    if (!tn_channel_ok(ch)) return TN_NO_FRAME;
    ch->unread = frame.length;
    return (tn_frame_type)frame.type;
}

void tn_frame_get(tn_channel *ch, void *bytes, int64_t size) {
    if (size > ch->unread) tn_channel_reject(ch, "a frame that is too short");
    receive_all(ch, bytes, (size_t)size);
    if (tn_channel_ok(ch)) ch->unread -= size;
}

int64_t tn_frame_get_number(tn_channel *ch) {
    int64_t number = 0;
    tn_frame_get(ch, &number, sizeof number);
    return number;
}

int tn_frame_get_int(tn_channel *ch, int least, int max) {
    int64_t number = tn_frame_get_number(ch);
    if (number < least || number > max) tn_channel_reject(ch, "a number that is out of range");
    return tn_channel_ok(ch) ? (int)number : least;
}

void tn_frame_get_string(tn_channel *ch, char *text, size_t capacity) {
    int length = tn_frame_get_int(ch, 0, (int)capacity - 1);
    tn_frame_get(ch, text, length);
    text[length] = '\0';
}

bool tn_frame_forward(tn_channel *from, tn_frame_type type, tn_channel *to) {
    char piece[PIECE_BYTES];
    bool has_begun = false;
    do {
        int64_t length = from->unread, size = next_piece(from);
        tn_frame_get(from, piece, size);
        if (!tn_channel_ok(from)) return false;
        if (!has_begun) tn_frame_begin_bulk(to, type, length);
        has_begun = true;
        tn_frame_put(to, piece, size);
    } while (from->unread && tn_channel_ok(to));
    return tn_frame_finish(to);
}

static bool has_pending(const tn_channel *ch) { return ch && ch->tls && tn_tls_has_pending(ch->tls); }

tn_channel *tn_await(tn_channel *first, tn_channel *second, int timeout_ms) {
    if (has_pending(first)) return first;
    struct pollfd fds[] = {{first->fd, POLLIN},
                           {first->lifeline, POLLIN},
                           {second ? second->fd : -1, POLLIN},
                           {second ? second->lifeline : -1, POLLIN}};
    poll_for(fds, 4, has_pending(second) ? 0 : timeout_ms);
    if (fds[1].revents) lose_lifeline(first);
    if (fds[3].revents) lose_lifeline(second);
    if (fds[0].revents || fds[1].revents) return first;
    return fds[2].revents || fds[3].revents || has_pending(second) ? second : NULL;
}

static void recover(tn_channel *ch) {
    ch->failure.status = TN_OK;
    ch->timeout_ms = LINGER_MS;
    ch->deadline_ms = 0;
    ch->lifeline = -1;
}

void tn_channel_read_on(tn_channel *ch) { recover(ch); }

bool tn_channel_write_on(tn_channel *ch) {
    if (ch->cannot_send || ch->has_ended || ch->unsent > 0) return false;
    recover(ch);
    return true;
}

void tn_channel_linger(tn_channel *ch) {
    char piece[PIECE_BYTES];
    shutdown(ch->fd, SHUT_WR);
    recover(ch);
    for (int64_t end = tn_clock_ms() + LINGER_MS; tn_clock_ms() < end;)
        if (receive_raw(ch, piece, sizeof piece) <= 0) break;
}
