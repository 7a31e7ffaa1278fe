/* The frames that open and close a connection, which clients, servers and relays all use. */
#ifndef TN_REMOTE_MESSAGES_H
#define TN_REMOTE_MESSAGES_H

#include "remote/channel.h"

typedef struct {
    tn_role role;
    char key[TN_MAX_KEY_BYTES + 1];
} tn_hello;

tn_status tn_check_key(const char *key, tn_error *err);

/* Starts TLS on a connection that this end opened, and sends HELLO. */
bool tn_connect_and_greet(tn_channel *ch, tn_tls_context *context, tn_role role, const char *key);
/* Starts TLS on a connection that this end accepted, and reads HELLO. Both must finish within the given time. */
bool tn_accept_greeting(tn_channel *ch, tn_tls_context *context, int within_ms, tn_hello *hello);

bool tn_send_hello(tn_channel *ch, tn_role role, const char *key);
/* Reads a frame whose header has been read, and fails unless it is a HELLO of our protocol version. */
bool tn_read_hello(tn_channel *ch, tn_frame_type type, tn_hello *hello);

/* Sends WAIT, which is the heartbeat. */
bool tn_send_wait(tn_channel *ch, int clients_ahead);

/* These write and read the body of FAILED or CLOSE. The reader returns the step that was running. */
bool tn_send_failure(tn_channel *ch, tn_frame_type type, const tn_error *failure, int step);
int tn_read_failure(tn_channel *ch, tn_error *failure);
/* Reads the body of CLOSE, fails the channel with its reason, and returns the step. */
int tn_read_close(tn_channel *ch);
/* Sends CLOSE with the reason, if sending is still possible, and lets the other end read it. */
void tn_close_with(tn_channel *ch, tn_error reason, int step);

#endif
