/* A server's disk cache of uploaded artifacts. Each is named by its SHA-256, which the server computes itself. */
#ifndef TN_REMOTE_STORE_H
#define TN_REMOTE_STORE_H

#include "remote/channel.h"
#include "remote/files.h"
#include "runtime/os/platform.h"

typedef struct {
    char folder[TN_PLATFORM_PATH_BYTES + 16];
    int64_t limit_bytes;
} tn_store;

tn_status tn_store_open(tn_store *store, int megabytes, tn_error *err);
/* Maps an artifact. The data is NULL if the store does not have it. */
tn_mapping tn_store_find(const tn_store *store, tn_hash hash);
/* Stores the rest of the current frame as an artifact. It first evicts the least recently used ones until that fits. */
tn_status tn_store_receive(const tn_store *store, tn_channel *ch, tn_error *err);
/* Removes the partial upload that a worker process may have left. */
void tn_store_abandon(const tn_store *store, pid_t receiver);

#endif
