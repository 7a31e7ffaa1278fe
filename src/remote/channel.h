/* Frames over a socket, with or without TLS. No wait is without a limit, unless the patience is TN_FOREVER.
 *
 * The first failure sticks, and later calls do nothing, and read fields as zeros. So a message is written or read field
 * by field, and checked once at its end. */
#ifndef TN_REMOTE_CHANNEL_H
#define TN_REMOTE_CHANNEL_H

#include "remote/net.h"
#include "remote/tls.h"

enum { TN_FOREVER = -1 };

typedef struct {
    int fd;
    int lifeline; /* a wait fails when this socket can be read; or -1 */
    tn_tls *tls;
    int patience_ms;     /* for the next byte to move */
    int64_t deadline_ms; /* for all that is done; or 0 */
    tn_error failure;
    bool has_ended;       /* the failure is that the other end has gone */
    bool cannot_send;     /* after any other failure, a CLOSE can still be sent */
    int64_t unread, owed; /* of the frames that are being received and sent */
    size_t held;
    char out[sizeof(tn_frame) + TN_MAX_CONTROL_BYTES];
} tn_channel;

/* It takes the socket over, even if there is no memory and it returns NULL. */
tn_channel *tn_channel_new(int fd, int patience_ms);
void tn_channel_free(tn_channel *ch);
/* Starts TLS. A wrong secret is TN_BAD_ARGUMENT. */
bool tn_channel_secure(tn_channel *ch, tn_tls_context *context, bool dialled);

static inline bool tn_channel_ok(const tn_channel *ch) { return ch->failure.status == TN_OK; }
void tn_channel_fail(tn_channel *ch, tn_status status, const char *format, ...) __attribute__((format(printf, 3, 4)));
/* Fails because the other end sent something that it should not have. */
void tn_channel_reject(tn_channel *ch, const char *what);

/* A control frame is measured as it is written; a bulk frame is given its length. Finishing sends either. */
void tn_frame_begin(tn_channel *ch, tn_frame_type type);
void tn_frame_begin_bulk(tn_channel *ch, tn_frame_type type, int64_t length);
void tn_frame_put(tn_channel *ch, const void *bytes, int64_t size);
void tn_frame_put_number(tn_channel *ch, int64_t number);
void tn_frame_put_string(tn_channel *ch, const char *text);
bool tn_frame_finish(tn_channel *ch);

/* Skips what is left of the last frame. TN_NO_FRAME on failure. */
tn_frame_type tn_next_frame(tn_channel *ch);
void tn_frame_get(tn_channel *ch, void *bytes, int64_t size);
int64_t tn_frame_get_number(tn_channel *ch);
/* A number outside the range is a failure, and gives the least. */
int tn_frame_get_int(tn_channel *ch, int least, int max);
void tn_frame_get_string(tn_channel *ch, char *text, size_t room);
void tn_frame_skip_rest(tn_channel *ch);

/* Passes on the frame whose header has just been read, a piece at a time. */
bool tn_frame_forward(tn_channel *from, tn_frame_type type, tn_channel *to);
/* The first of two channels that has something to read, has ended, or has lost its lifeline, which makes it fail. NULL
 * if the time runs out. The second may be NULL. */
tn_channel *tn_await(tn_channel *first, tn_channel *second, int timeout_ms);

/* Forgets a failure to send, so that what the other end said before it went can be read. */
void tn_channel_read_on(tn_channel *ch);
/* Forgets a failure, and is patient only briefly, so that a last frame can be sent. False if none can. */
bool tn_channel_write_on(tn_channel *ch);
/* Gives the other end a moment to read the last frame: closing with its bytes unread would reset the connection. */
void tn_channel_linger(tn_channel *ch);

#endif
