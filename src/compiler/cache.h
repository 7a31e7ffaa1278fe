/* Compiled artifacts, kept under a digest of all that went into them.
 *
 * There are no locks. An entry appears whole, by a rename, and a reader that has opened one keeps it even if it is then
 * replaced or evicted. But an entry may vanish before it is opened, or be damaged: treat either as a miss. */
#ifndef TN_COMPILER_CACHE_H
#define TN_COMPILER_CACHE_H

#include "compiler/artifact.h"

/* Returns the path that the entry for a key (from tn_digest_hex) has or would have. If the entry exists, it is marked
 * as recently used. Returns NULL if the cache's folder cannot be made, or if another user could plant code in it. */
const char *tn_cache_path(tn_ctx *c, const char *key);

/* Writes an entry, and then evicts others to keep the cache within its size. False if it could not be written, as on a
 * full or read-only disk; compiling should go on without it. */
bool tn_cache_store(tn_ctx *c, const char *entry, const tn_artifact *artifact);
/* The same, for a small entry that is not an artifact, and so must have a checksum of its own. It evicts nothing. */
void tn_cache_store_bytes(tn_ctx *c, const char *entry, tn_bytes bytes);

/* Maps an entry without checking its contents. The data is NULL if the entry is gone. */
tn_bytes tn_cache_map(tn_ctx *c, const char *entry);
/* Copies an entry to the user's path, whole or not at all. False if the entry is gone. */
bool tn_cache_copy(tn_ctx *c, const char *entry, const char *path);

#endif
