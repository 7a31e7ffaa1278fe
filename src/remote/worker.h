/* The process that answers one session's requests, and so the only one that runs a client's code. */
#ifndef TN_REMOTE_WORKER_H
#define TN_REMOTE_WORKER_H

#include <stdatomic.h>

#include "remote/store.h"

/* In memory that the worker shares with its keeper, which can still read it after a crash. */
typedef struct {
    volatile int step; /* that is running, or TN_NO_STEP */
    atomic_uint runs;  /* that have begun */
} tn_progress;

/* Returns when the channel fails. */
void tn_work_for(tn_channel *keeper, const tn_store *store, tn_progress *progress);

#endif
