/* Everything that Tenon uses OpenSSL for: TLS 1.3 with a pre-shared key, hashes and random bytes. */
#ifndef TN_REMOTE_TLS_H
#define TN_REMOTE_TLS_H

#include <stdbool.h>
#include <sys/types.h>

#include <tenon/runtime.h>

#include "remote/protocol.h"
#include "runtime/os/platform.h"

/* Fails in a build without OpenSSL. In such a build, the TLS, hash and random functions must not be called. */
tn_status tn_tls_check_built(tn_error *err);

typedef struct {
    uint8_t bytes[TN_HASH_BYTES];
} tn_hash;

bool tn_sha256(const void *bytes, size_t size, tn_hash *hash);
bool tn_random_bytes(void *bytes, int size);

/* The state that all the connections with one secret share. It must outlive them. */
typedef struct tn_tls_context tn_tls_context;
tn_tls_context *tn_tls_context_new(const void *secret, size_t size);
void tn_tls_context_free(tn_tls_context *context);

/* Carries the encrypted bytes. Each callback blocks, and returns the number of bytes transferred, or <= 0 on
 * failure. */
typedef struct {
    ssize_t (*receive)(void *user, void *bytes, size_t size);
    ssize_t (*send)(void *user, const void *bytes, size_t size);
    void *user;
} tn_transport;

typedef struct tn_tls tn_tls;
typedef enum { TN_TLS_DONE, TN_TLS_WRONG_SECRET, TN_TLS_FAILED } tn_tls_outcome;

tn_tls *tn_tls_new(tn_tls_context *context, tn_transport transport);
void tn_tls_free(tn_tls *tls);
tn_tls_outcome tn_tls_handshake(tn_tls *tls, bool dialled);
ssize_t tn_tls_receive(tn_tls *tls, void *bytes, size_t size);
ssize_t tn_tls_send(tn_tls *tls, const void *bytes, size_t size);
/* Whether TLS has buffered input, which polling the socket would not show. */
bool tn_tls_has_pending(const tn_tls *tls);
/* Returns OpenSSL's reason for this thread's last failure. It means nothing if the transport failed. */
const char *tn_tls_problem(void);

/* ---- The file that holds the secret shared by servers, relays and clients (secret.c) */

typedef struct {
    char path[TN_PLATFORM_PATH_BYTES];
    tn_tls_context *tls; /* the caller frees it */
    bool is_new, is_readable_by_all;
} tn_secret;

/* Reads the secret. A NULL path means the default one. With `may_create`, a missing file is created with a random
 * secret. */
tn_status tn_secret_open(const char *path, bool may_create, tn_secret *secret, tn_error *err);

#endif
