/* The definition of tn_remote, which is a client's connection to a server. It carries one request at a time. */
#ifndef TN_REMOTE_CLIENT_H
#define TN_REMOTE_CLIENT_H

#include <pthread.h>
#include <stdatomic.h>

#include "remote/report.h"

struct tn_remote {
    atomic_int references; /* one for the caller, and one for each model */
    pid_t process;         /* the process that connected; a forked child may not use the connection */
    tn_address address;
    tn_tls_context *tls;
    tn_report report;
    pthread_mutex_t lock; /* guards the fields below */
    tn_channel *ch;       /* NULL once the session is over */
    tn_error ending;      /* why the session ended */
    tn_error refusal;     /* the server's FAILED answer to the current request, if any */
    int fatal_step;
};

/* Locks the connection for a request. Fails, without the lock, if the session is over. */
tn_status tn_request_begin(tn_remote *remote, tn_error *err);
/* Sends the frame that has been written, and waits for one of two answers. Returns TN_NO_FRAME for anything else. */
tn_frame_type tn_request_send(tn_remote *remote, tn_frame_type answer, tn_frame_type other_answer);
/* Unlocks the connection, and returns the request's status. If `model` is not NULL, it is used to name the layer that
 * was running when the session failed. */
tn_status tn_request_end(tn_remote *remote, const tn_model *model, tn_error *err);

#endif
