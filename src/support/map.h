/* Hash maps in the arena, whose values are pointers. A zeroed map is empty. All the keys of one map must be of the same
 * kind, such as addresses or strings. A map cannot be iterated, so Tenon's output never depends on memory addresses. */
#ifndef TN_SUPPORT_MAP_H
#define TN_SUPPORT_MAP_H

#include "support/context.h"

typedef struct {
    struct tn_map_entry *entries;
    size_t count, capacity;
} tn_map;

/* These two use addresses as keys. A lookup returns NULL if the key is missing. */
void *tn_map_get(const tn_map *map, const void *key);
void tn_map_put(tn_ctx *c, tn_map *map, const void *key, const void *value);

/* These two use strings as keys. The map keeps the pointer, and does not copy the string. */
void *tn_map_get_string(const tn_map *map, const char *key);
void tn_map_put_string(tn_ctx *c, tn_map *map, const char *key, const void *value);

/* These work with any other kind of key. The caller supplies the hash and the equality test. */
typedef bool (*tn_same_key)(const void *a, const void *b);
void *tn_map_get_hashed(const tn_map *map, const void *key, uint64_t hash, tn_same_key same);
void tn_map_put_hashed(tn_ctx *c, tn_map *map, const void *key, uint64_t hash, tn_same_key same, const void *value);

static inline uint64_t tn_hash_mix(uint64_t hash, uint64_t value) {
    hash = (hash ^ value) * 0x9e3779b97f4a7c15U;
    return hash ^ (hash >> 29);
}
uint64_t tn_hash_bytes(uint64_t hash, const void *bytes, size_t size);

#endif
