/* TLS on OpenSSL, and stubs for builds without it. */
#include "remote/tls.h"

#ifdef TN_HAVE_OPENSSL

#include <stdio.h>
#include <string.h>

#include <openssl/err.h>
#include <openssl/rand.h>
#include <openssl/ssl.h>

#define IDENTITY "tenon"
/* OpenSSL's pre-shared key callbacks only work with SHA-256 suites. ChaCha20 is for boards without AES instructions. */
#define CIPHERS "TLS_CHACHA20_POLY1305_SHA256:TLS_AES_128_GCM_SHA256"

enum { MAX_AT_ONCE = 1 << 30 };

struct tn_tls_context {
    SSL_CTX *ssl;
    BIO_METHOD *method;
    tn_hash key;
};

struct tn_tls {
    SSL *ssl;
    tn_transport transport;
};

tn_status tn_tls_check_built(tn_error *err) {
    (void)err;
    return TN_OK;
}

bool tn_sha256(const void *bytes, size_t size, tn_hash *hash) {
    return EVP_Digest(bytes, size, hash->bytes, NULL, EVP_sha256(), NULL) == 1;
}

bool tn_random_bytes(void *bytes, int size) { return RAND_bytes(bytes, size) == 1; }

static unsigned give_key(SSL *ssl, unsigned char *key, unsigned capacity) {
    const tn_tls_context *context = SSL_CTX_get_app_data(SSL_get_SSL_CTX(ssl));
    if (capacity < TN_HASH_BYTES) return 0;
    memcpy(key, context->key.bytes, TN_HASH_BYTES);
    return TN_HASH_BYTES;
}

static unsigned client_key(SSL *ssl, const char *hint, char *identity, unsigned identity_capacity, unsigned char *key,
                           unsigned capacity) {
    (void)hint;
    snprintf(identity, identity_capacity, IDENTITY);
    return give_key(ssl, key, capacity);
}

static unsigned server_key(SSL *ssl, const char *identity, unsigned char *key, unsigned capacity) {
    return identity && strcmp(identity, IDENTITY) == 0 ? give_key(ssl, key, capacity) : 0;
}

/* A failure is reported to OpenSSL as "retry". A fatal error would stop it from sending our last message afterwards. */
static int transport_read(BIO *bio, char *bytes, int size) {
    const tn_transport *transport = BIO_get_data(bio);
    int count = (int)transport->receive(transport->user, bytes, (size_t)size);
    BIO_clear_retry_flags(bio);
    if (count <= 0) BIO_set_retry_read(bio);
    return count > 0 ? count : -1;
}

static int transport_write(BIO *bio, const char *bytes, int size) {
    const tn_transport *transport = BIO_get_data(bio);
    int count = (int)transport->send(transport->user, bytes, (size_t)size);
    BIO_clear_retry_flags(bio);
    if (count <= 0) BIO_set_retry_write(bio);
    return count > 0 ? count : -1;
}

static long transport_control(BIO *bio, int command, long number, void *pointer) {
    (void)bio, (void)number, (void)pointer;
    return command == BIO_CTRL_FLUSH;
}

static bool configure(tn_tls_context *context) {
    SSL_CTX *ssl = context->ssl;
    SSL_CTX_set_psk_client_callback(ssl, client_key);
    SSL_CTX_set_psk_server_callback(ssl, server_key);
    SSL_CTX_set_session_cache_mode(ssl, SSL_SESS_CACHE_OFF);
    SSL_CTX_set_read_ahead(ssl, 1);
    return SSL_CTX_set_app_data(ssl, context) && SSL_CTX_set_min_proto_version(ssl, TLS1_3_VERSION) &&
           SSL_CTX_set_ciphersuites(ssl, CIPHERS) && SSL_CTX_set_num_tickets(ssl, 0) &&
           BIO_meth_set_read(context->method, transport_read) && BIO_meth_set_write(context->method, transport_write) &&
           BIO_meth_set_ctrl(context->method, transport_control);
}

tn_tls_context *tn_tls_context_new(const void *secret, size_t size) {
    tn_tls_context *context = OPENSSL_zalloc(sizeof *context);
    if (!context) return NULL;
    context->ssl = SSL_CTX_new(TLS_method());
    context->method = BIO_meth_new(BIO_TYPE_SOURCE_SINK, "tenon transport");
    if (context->ssl && context->method && configure(context) && tn_sha256(secret, size, &context->key)) return context;
    tn_tls_context_free(context);
    return NULL;
}

void tn_tls_context_free(tn_tls_context *context) {
    if (!context) return;
    SSL_CTX_free(context->ssl);
    BIO_meth_free(context->method);
    OPENSSL_clear_free(context, sizeof *context);
}

tn_tls *tn_tls_new(tn_tls_context *context, tn_transport transport) {
    tn_tls *tls = OPENSSL_malloc(sizeof *tls);
    if (!tls) return NULL;
    *tls = (tn_tls){SSL_new(context->ssl), transport};
    BIO *bio = tls->ssl ? BIO_new(context->method) : NULL;
    if (!bio) {
        tn_tls_free(tls);
        return NULL;
    }
    BIO_set_data(bio, &tls->transport);
    BIO_set_init(bio, 1);
    SSL_set_bio(tls->ssl, bio, bio);
    return tls;
}

void tn_tls_free(tn_tls *tls) {
    if (tls) SSL_free(tls->ssl);
    OPENSSL_free(tls);
}

/* The alert for a wrong key differs between releases of OpenSSL. */
static bool is_wrong_key(int reason) {
    return reason == SSL_R_BINDER_DOES_NOT_VERIFY || reason == SSL_R_TLSV1_ALERT_DECRYPT_ERROR ||
           reason == SSL_R_SSLV3_ALERT_ILLEGAL_PARAMETER;
}

/* A peer that offers a certificate has not proved that it knows the secret, so it must be refused. No certificate is
 * trusted, so verification fails. As a second check, OpenSSL reports a session as reused only if the pre-shared key was
 * used. */
tn_tls_outcome tn_tls_handshake(tn_tls *tls, bool dialled) {
    ERR_clear_error();
    if (dialled) SSL_set_verify(tls->ssl, SSL_VERIFY_PEER, NULL);
    if ((dialled ? SSL_connect(tls->ssl) : SSL_accept(tls->ssl)) == 1)
        return SSL_session_reused(tls->ssl) ? TN_TLS_DONE : TN_TLS_WRONG_SECRET;
    return is_wrong_key(ERR_GET_REASON(ERR_peek_error())) ? TN_TLS_WRONG_SECRET : TN_TLS_FAILED;
}

ssize_t tn_tls_receive(tn_tls *tls, void *bytes, size_t size) {
    return SSL_read(tls->ssl, bytes, size < MAX_AT_ONCE ? (int)size : MAX_AT_ONCE);
}

ssize_t tn_tls_send(tn_tls *tls, const void *bytes, size_t size) {
    return SSL_write(tls->ssl, bytes, size < MAX_AT_ONCE ? (int)size : MAX_AT_ONCE);
}

bool tn_tls_has_pending(const tn_tls *tls) { return SSL_has_pending(tls->ssl); }

const char *tn_tls_problem(void) {
    const char *reason = ERR_reason_error_string(ERR_peek_last_error());
    ERR_clear_error();
    return reason ? reason : "the other end shut it down";
}

#else

#include "runtime/error.h"

tn_status tn_tls_check_built(tn_error *err) {
    return TN_ERROR(err, TN_UNSUPPORTED,
                    "this Tenon was built without OpenSSL, which servers and their clients need; install it (on Debian "
                    "or Ubuntu: apt install libssl-dev), and build Tenon again");
}

#pragma GCC diagnostic ignored "-Wunused-parameter"
bool tn_sha256(const void *bytes, size_t size, tn_hash *hash) { return false; }
bool tn_random_bytes(void *bytes, int size) { return false; }
tn_tls_context *tn_tls_context_new(const void *secret, size_t size) { return NULL; }
void tn_tls_context_free(tn_tls_context *context) {}
tn_tls *tn_tls_new(tn_tls_context *context, tn_transport transport) { return NULL; }
void tn_tls_free(tn_tls *tls) {}
tn_tls_outcome tn_tls_handshake(tn_tls *tls, bool dialled) { return TN_TLS_FAILED; }
ssize_t tn_tls_receive(tn_tls *tls, void *bytes, size_t size) { return -1; }
ssize_t tn_tls_send(tn_tls *tls, const void *bytes, size_t size) { return -1; }
bool tn_tls_has_pending(const tn_tls *tls) { return false; }
const char *tn_tls_problem(void) { return "there is no OpenSSL"; }

#endif
