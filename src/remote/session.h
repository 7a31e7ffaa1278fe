/* One client session on a server. */
#ifndef TN_REMOTE_SESSION_H
#define TN_REMOTE_SESSION_H

#include <stdatomic.h>

#include "remote/service.h"
#include "remote/store.h"

/* ---- The supervisor (keeper.c) */

/* Returns when the session is over, and its worker gone. The client is then owed the reason, and the step. */
int tn_keep_session(tn_channel *client, const tn_service *service, const tn_store *store, tn_error *reason);

/* Zeroed memory that children share. NULL if there is none. */
void *tn_shared_memory(size_t size);

/* ---- The worker (worker.c) */

/* In memory that the worker shares with its keeper, which can still read it after a crash. */
typedef struct {
    volatile int step; /* that is running, or TN_NO_STEP */
    atomic_uint runs;  /* that have begun */
} tn_progress;

/* Returns when the channel fails. */
void tn_work_for(tn_channel *keeper, const tn_store *store, tn_progress *progress);

#endif
