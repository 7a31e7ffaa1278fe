/* The inside of a tn_remote: a connection on which requests take turns. */
#ifndef TN_REMOTE_CLIENT_H
#define TN_REMOTE_CLIENT_H

#include <pthread.h>
#include <stdatomic.h>

#include "remote/report.h"

struct tn_remote {
    atomic_int references; /* the caller's, and one for each model */
    pid_t process;         /* that connected */
    tn_address address;
    tn_tls_context *tls;
    tn_report report;
    pthread_mutex_t lock; /* of the rest */
    tn_channel *ch;       /* NULL once the session is over */
    tn_error ending;      /* why it is */
    tn_error refusal;     /* of the request in progress */
    int fatal_step;
};

/* Takes the connection for a request, unless the session is over. */
tn_status tn_request_begin(tn_remote *remote, tn_error *err);
/* Sends the frame that has been written, and waits for one of two answers. Anything else gives TN_NO_FRAME. */
tn_frame_type tn_request_send(tn_remote *remote, tn_frame_type answer, tn_frame_type other_answer);
/* Gives the connection back, and says how the request went. The model, which may be NULL, names a layer that failed. */
tn_status tn_request_end(tn_remote *remote, const tn_model *model, tn_error *err);

#endif
