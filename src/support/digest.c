/* The digest is xxHash's XXH3, of 128 bits. A C compiler alone must be enough to build Tenon, so a build without that
 * library uses the 64-bit checksum that artifacts have. */
#include "support/digest.h"

#include <inttypes.h>
#include <string.h>

#include "support/text.h"

#ifdef TN_HAVE_XXHASH
#define XXH_INLINE_ALL
#include <xxhash.h>

typedef XXH3_state_t hasher;

static void start(hasher *h) { XXH3_128bits_reset(h); }
static void add(hasher *h, const void *bytes, size_t size) { XXH3_128bits_update(h, bytes, size); }

static const char *finish(tn_ctx *c, const hasher *h) {
    XXH128_hash_t hash = XXH3_128bits_digest(h);
    return tn_format(c, "%016" PRIx64 "%016" PRIx64, (uint64_t)hash.high64, (uint64_t)hash.low64);
}

#else
#include "runtime/checksum.h"

typedef tn_checksum hasher;

static void start(hasher *h) { *h = tn_checksum_start(); }
static void add(hasher *h, const void *bytes, size_t size) { tn_checksum_add(h, bytes, size); }

static const char *finish(tn_ctx *c, const hasher *h) {
    return tn_format(c, "%016" PRIx64 "%016" PRIx64, tn_checksum_value(h), h->size);
}

#endif

/* The state is copied in and out, because C does not allow an array of bytes to be used as another type. */
_Static_assert(sizeof(hasher) <= sizeof(tn_digest), "a tn_digest must hold the hash function's state");

tn_digest tn_digest_start(void) {
    hasher h = {0};
    tn_digest digest = {0};
    start(&h);
    memcpy(digest.state, &h, sizeof h);
    return digest;
}

void tn_digest_add(tn_digest *digest, const void *bytes, size_t size) {
    if (!size) return;
    hasher h;
    memcpy(&h, digest->state, sizeof h);
    add(&h, bytes, size);
    memcpy(digest->state, &h, sizeof h);
}

const char *tn_digest_hex(tn_ctx *c, const tn_digest *digest) {
    hasher h;
    memcpy(&h, digest->state, sizeof h);
    return finish(c, &h);
}

void tn_digest_add_field(tn_digest *digest, const void *bytes, size_t size) {
    tn_digest_add(digest, &(uint64_t){size}, sizeof(uint64_t));
    tn_digest_add(digest, bytes, size);
}

void tn_digest_add_string(tn_digest *digest, const char *text) { tn_digest_add_field(digest, text, strlen(text)); }
