/* TCP sockets. All of them are non-blocking and close-on-exec. */
#ifndef TN_REMOTE_NET_H
#define TN_REMOTE_NET_H

#include <stdbool.h>

#include <tenon/runtime.h>

#include "runtime/os/platform.h"

/* HOST:PORT, with an IPv6 host in brackets. */
typedef struct {
    char text[288];
} tn_address;

/* Port 0 picks a free one. */
tn_status tn_listen(const char *host, int port, int *fd, tn_address *bound, tn_error *err);
/* Returns the new socket, or -1 if no connection is pending. */
int tn_accept(int listener, tn_address *peer);
tn_status tn_dial(const char *address, int timeout_ms, int *fd, tn_error *err);
/* Creates two connected sockets, for communication between processes or threads. */
bool tn_socket_pair(int fds[2]);

static inline int64_t tn_clock_ms(void) { return tn_clock_ns() / 1000000; }

#endif
