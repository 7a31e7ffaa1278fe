/* The file that holds the secret which servers, relays and clients share. */
#ifndef TN_REMOTE_SECRET_H
#define TN_REMOTE_SECRET_H

#include "remote/tls.h"
#include "runtime/os/platform.h"

typedef struct {
    char path[TN_PLATFORM_PATH_BYTES];
    tn_tls_context *tls; /* the caller frees it */
    bool is_new, is_readable_by_all;
} tn_secret;

/* A NULL path is the default one. With `may_create`, a file that is missing gets a random secret. */
tn_status tn_secret_open(const char *path, bool may_create, tn_secret *secret, tn_error *err);

#endif
