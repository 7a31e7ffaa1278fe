/* The artifacts that a server has been sent. Each is named by the hash that the server itself took of it. */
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
/* Its data is NULL if the store does not have it. */
tn_mapping tn_store_find(const tn_store *store, tn_hash hash);
/* Stores the rest of the frame, and drops the least recently used artifacts until all fit. */
tn_status tn_store_receive(const tn_store *store, tn_channel *ch, tn_error *err);
/* Removes what a process had received of an upload. */
void tn_store_abandon(const tn_store *store, pid_t receiver);

#endif
