/* Digests, for naming things by their content. They run at the speed of memory, and do not stop forgery. */
#ifndef TN_SUPPORT_DIGEST_H
#define TN_SUPPORT_DIGEST_H

#include "support/context.h"

enum { TN_DIGEST_LENGTH = 32 }; /* in hexadecimal digits */

/* The hash function's state, which is kept out of this header because xxHash's is large. */
typedef struct {
    unsigned char state[640];
} tn_digest;

tn_digest tn_digest_start(void);
void tn_digest_add(tn_digest *digest, const void *bytes, size_t size);
/* These add a field with its length, so that no two lists of fields give the same bytes. */
void tn_digest_add_field(tn_digest *digest, const void *bytes, size_t size);
void tn_digest_add_string(tn_digest *digest, const char *text);
/* The digest of all that has been added so far. */
const char *tn_digest_hex(tn_ctx *c, const tn_digest *digest);

#endif
