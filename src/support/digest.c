/* The digest is xxHash's XXH3, of 128 bits. A C compiler alone must be enough to build Tenon, so a build without that
 * library uses the 64-bit checksum that artifacts have. */
#include "support/digest.h"

#include <inttypes.h>
#include <string.h>

#include "support/text.h"

#ifdef TN_HAVE_XXHASH
#define XXH_INLINE_ALL
#include <xxhash.h>

_Static_assert(sizeof(XXH3_state_t) <= sizeof(tn_digest), "a tn_digest must hold xxHash's state");

tn_digest tn_digest_start(void) {
    tn_digest digest = {0};
    XXH3_128bits_reset((XXH3_state_t *)digest.state);
    return digest;
}

void tn_digest_add(tn_digest *digest, const void *bytes, size_t size) {
    if (size) XXH3_128bits_update((XXH3_state_t *)digest->state, bytes, size);
}

const char *tn_digest_hex(tn_ctx *c, const tn_digest *digest) {
    XXH128_hash_t hash = XXH3_128bits_digest((const XXH3_state_t *)digest->state);
    return tn_format(c, "%016" PRIx64 "%016" PRIx64, (uint64_t)hash.high64, (uint64_t)hash.low64);
}

#else
#include "runtime/checksum.h"

tn_digest tn_digest_start(void) {
    tn_digest digest = {0};
    *(tn_checksum *)digest.state = tn_checksum_start();
    return digest;
}

void tn_digest_add(tn_digest *digest, const void *bytes, size_t size) {
    if (size) tn_checksum_add((tn_checksum *)digest->state, bytes, size);
}

const char *tn_digest_hex(tn_ctx *c, const tn_digest *digest) {
    const tn_checksum *sum = (const tn_checksum *)digest->state;
    return tn_format(c, "%016" PRIx64 "%016" PRIx64, tn_checksum_value(sum), sum->size);
}

#endif

void tn_digest_add_field(tn_digest *digest, const void *bytes, size_t size) {
    tn_digest_add(digest, &(uint64_t){size}, sizeof(uint64_t));
    tn_digest_add(digest, bytes, size);
}

void tn_digest_add_string(tn_digest *digest, const char *text) { tn_digest_add_field(digest, text, strlen(text)); }
