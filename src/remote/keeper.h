/* One session on a server. Its keeper holds the connection, and passes requests to a worker process; so when a model
 * crashes the worker, or never ends, there is still someone to tell the client. */
#ifndef TN_REMOTE_KEEPER_H
#define TN_REMOTE_KEEPER_H

#include "remote/service.h"
#include "remote/store.h"

/* Returns when the session is over, and its worker gone. The client is then owed the reason, and the step. */
int tn_keep_session(tn_channel *client, const tn_service *service, const tn_store *store, tn_error *reason);

/* Zeroed memory that children share. NULL if there is none. */
void *tn_shared_memory(size_t size);

#endif
