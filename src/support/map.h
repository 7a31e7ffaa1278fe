/* Hash maps in the arena, to pointers. A zeroed map is empty. One map holds one kind of key: addresses, or strings.
 * There is no way to walk a map, so nothing that Tenon writes can depend on where memory happened to be. */
#ifndef TN_SUPPORT_MAP_H
#define TN_SUPPORT_MAP_H

#include "support/context.h"

typedef struct {
    struct tn_map_entry *entries;
    size_t count, capacity;
} tn_map;

/* A missing key gives NULL. */
void *tn_map_get(const tn_map *map, const void *key);
void tn_map_put(tn_ctx *c, tn_map *map, const void *key, const void *value);

/* The string is not copied. */
void *tn_map_get_string(const tn_map *map, const char *key);
void tn_map_put_string(tn_ctx *c, tn_map *map, const char *key, const void *value);

/* For any other kind of key: the caller hashes it, and says when two are the same. */
typedef bool (*tn_same_key)(const void *a, const void *b);
void *tn_map_get_hashed(const tn_map *map, const void *key, uint64_t hash, tn_same_key same);
void tn_map_put_hashed(tn_ctx *c, tn_map *map, const void *key, uint64_t hash, tn_same_key same, const void *value);

static inline uint64_t tn_hash_mix(uint64_t hash, uint64_t value) {
    hash = (hash ^ value) * 0x9e3779b97f4a7c15U;
    return hash ^ (hash >> 29);
}
uint64_t tn_hash_bytes(uint64_t hash, const void *bytes, size_t size);

#endif
