/* One client's session on a server, which takes two processes. The supervisor holds the connection, and forwards
 * requests to the worker, which is the only process that runs a client's code. If a model crashes the worker or never
 * finishes, the supervisor can still tell the client. */
#ifndef TN_REMOTE_SESSION_H
#define TN_REMOTE_SESSION_H

#include <stdatomic.h>

#include "remote/service.h"
#include "remote/store.h"

/* ---- The supervisor (supervisor.c) */

/* Returns when the session is over and its worker has exited. The result is the step that was running, or TN_NO_STEP.
 * The caller sends that and `reason` to the client. */
int tn_supervise_session(tn_channel *client, const tn_service *service, const tn_store *store, tn_error *reason);

/* Every program that may serve calls this first. If the process was started as a session's worker, it does not return.
 */
void tn_resume_worker(char *const *argv);

/* Allocates zeroed memory that is shared with forked children. Returns NULL on failure. */
void *tn_shared_memory(size_t size);

/* ---- The worker (worker.c) */

/* The worker's progress. It is in shared memory, so the supervisor can still read it after a crash. */
typedef struct {
    volatile int step; /* the step that is running, or TN_NO_STEP */
    atomic_uint runs;  /* how many runs have begun */
} tn_progress;

/* Answers requests until the channel fails. */
void tn_run_worker(tn_channel *supervisor, const tn_store *store, tn_progress *progress);

#endif
