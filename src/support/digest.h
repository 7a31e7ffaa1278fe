/* BLAKE2b-256 (RFC 7693), for naming things by their content. */
#ifndef TN_SUPPORT_DIGEST_H
#define TN_SUPPORT_DIGEST_H

#include "support/context.h"

typedef struct {
    uint64_t state[8], size;
    uint8_t block[128];
    size_t held;
} tn_digest;

tn_digest tn_digest_start(void);
void tn_digest_add(tn_digest *digest, const void *bytes, size_t size);
/* These add a field with its length, so that no two lists of fields give the same bytes. */
void tn_digest_add_field(tn_digest *digest, const void *bytes, size_t size);
void tn_digest_add_string(tn_digest *digest, const char *text);
/* The digest of all that has been added so far, as 64 hexadecimal digits. */
const char *tn_digest_hex(tn_ctx *c, const tn_digest *digest);

#endif
