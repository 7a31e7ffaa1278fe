/* A channel sends and receives frames over a socket, with or without TLS. Every wait has a timeout, unless that is set
 * to TN_FOREVER.
 *
 * Errors are sticky: after the first failure, sends do nothing and reads return zeros. So a caller writes or reads a
 * message field by field, and checks the channel once at the end. */
#ifndef TN_REMOTE_CHANNEL_H
#define TN_REMOTE_CHANNEL_H

#include "remote/net.h"
#include "remote/tls.h"

enum { TN_FOREVER = -1 };

typedef struct {
    int fd;
    int lifeline; /* a second socket, or -1; any wait fails as soon as it becomes readable */
    tn_tls *tls;
    int timeout_ms;      /* how long to wait for the next byte to be sent or received */
    int64_t deadline_ms; /* when every wait times out, on tn_clock_ms; 0 for no deadline */
    tn_error failure;
    bool has_ended;         /* the failure is that the other end has closed the connection */
    bool cannot_send;       /* sending has failed; after any other failure, a CLOSE can still be sent */
    int64_t unread, unsent; /* the bytes left in the frame being received, and in the one being sent */
    /* The send buffer, and how many bytes are in it. */
    size_t buffered;
    char out[sizeof(tn_frame) + TN_MAX_CONTROL_BYTES];
} tn_channel;

/* The channel owns the socket from now on. If it is out of memory, this closes the socket and returns NULL. */
tn_channel *tn_channel_new(int fd, int timeout_ms);
void tn_channel_free(tn_channel *ch);
/* Performs the TLS handshake, as the client if this end `dialled`. A wrong secret fails with TN_BAD_ARGUMENT. */
bool tn_channel_secure(tn_channel *ch, tn_tls_context *context, bool dialled);

static inline bool tn_channel_ok(const tn_channel *ch) { return ch->failure.status == TN_OK; }
void tn_channel_fail(tn_channel *ch, tn_status status, const char *format, ...) __attribute__((format(printf, 3, 4)));
/* Fails the channel with a protocol error. `what` describes what the other end sent. */
void tn_channel_reject(tn_channel *ch, const char *what);

/* Writing a frame. A control frame is buffered, and its length is filled in at the end. A bulk frame is streamed, so
 * its length must be given first. tn_frame_finish sends whatever is still buffered. */
void tn_frame_begin(tn_channel *ch, tn_frame_type type);
void tn_frame_begin_bulk(tn_channel *ch, tn_frame_type type, int64_t length);
void tn_frame_put(tn_channel *ch, const void *bytes, int64_t size);
void tn_frame_put_number(tn_channel *ch, int64_t number);
void tn_frame_put_string(tn_channel *ch, const char *text);
bool tn_frame_finish(tn_channel *ch);

/* Skips the rest of the previous frame, and reads the next one's header. Returns TN_NO_FRAME on failure. */
tn_frame_type tn_next_frame(tn_channel *ch);
void tn_frame_get(tn_channel *ch, void *bytes, int64_t size);
int64_t tn_frame_get_number(tn_channel *ch);
/* A number outside the range fails the channel. After any failure, this returns `least`. */
int tn_frame_get_int(tn_channel *ch, int least, int max);
void tn_frame_get_string(tn_channel *ch, char *text, size_t capacity);
void tn_frame_skip_rest(tn_channel *ch);

/* Copies the frame whose header has just been read to another channel, a piece at a time. */
bool tn_frame_forward(tn_channel *from, tn_frame_type type, tn_channel *to);
/* Waits for one of two channels to be readable or closed, and returns it, or NULL on a timeout. A channel whose
 * lifeline fires is failed and returned too. `second` may be NULL. */
tn_channel *tn_await(tn_channel *first, tn_channel *second, int timeout_ms);

/* Clears a failure to send, so that the caller can read what the other end sent before it closed. */
void tn_channel_read_on(tn_channel *ch);
/* Clears a failure and sets a short timeout, so that a last frame can be sent. Returns false if sending is
 * impossible. */
bool tn_channel_write_on(tn_channel *ch);
/* Gives the other end a moment to read the last frame. Closing a socket that has unread data resets the connection,
 * which could discard that frame. */
void tn_channel_linger(tn_channel *ch);

#endif
