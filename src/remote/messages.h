/* The frames that open and close a connection, which clients, servers and relays all use. */
#ifndef TN_REMOTE_MESSAGES_H
#define TN_REMOTE_MESSAGES_H

#include "remote/channel.h"

typedef struct {
    tn_role role;
    char key[TN_MAX_KEY_BYTES + 1];
} tn_hello;

tn_status tn_check_key(const char *key, tn_error *err);

/* Starts TLS on a connection that this end dialled, and says HELLO. */
bool tn_introduce(tn_channel *ch, tn_tls_context *context, tn_role role, const char *key);
/* The other end of that, which must all be over within the time. */
bool tn_be_introduced(tn_channel *ch, tn_tls_context *context, int within_ms, tn_hello *hello);

bool tn_send_hello(tn_channel *ch, tn_role role, const char *key);
/* Reads a frame of the given type as a HELLO, and refuses another version. */
bool tn_read_hello(tn_channel *ch, tn_frame_type type, tn_hello *hello);

/* The heartbeat. */
bool tn_send_wait(tn_channel *ch, int clients_ahead);

/* The body of FAILED and of CLOSE. Reading gives the step. */
bool tn_send_failure(tn_channel *ch, tn_frame_type type, const tn_error *failure, int step);
int tn_read_failure(tn_channel *ch, tn_error *failure);
/* Makes the reason in a CLOSE the channel's failure. */
int tn_read_close(tn_channel *ch);
/* Tells the other end why the connection is over, if that can still be done. */
void tn_close_with(tn_channel *ch, tn_error reason, int step);

#endif
