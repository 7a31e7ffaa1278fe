/* Hash maps by open addressing, with linear probing. */
#include "support/map.h"

#include <string.h>

struct tn_map_entry {
    const void *key, *value;
    uint64_t hash;
};

uint64_t tn_hash_bytes(uint64_t hash, const void *bytes, size_t size) {
    for (size_t i = 0; i < size; i++) hash = tn_hash_mix(hash, ((const unsigned char *)bytes)[i]);
    return hash;
}

/* Returns the key's entry, or the empty entry where it belongs. If `same` is NULL, keys are compared by address. */
static struct tn_map_entry *locate(const tn_map *map, const void *key, uint64_t hash, tn_same_key same) {
    for (size_t i = (size_t)hash;; i++) {
        struct tn_map_entry *entry = &map->entries[i & (map->capacity - 1)];
        if (!entry->key || entry->key == key || (same && entry->hash == hash && same(entry->key, key))) return entry;
    }
}

static void grow(tn_ctx *c, tn_map *map) {
    tn_map larger = {.count = map->count, .capacity = map->capacity ? 4 * map->capacity : 16};
    larger.entries = TN_NEW(c, struct tn_map_entry, larger.capacity);
    for (size_t i = 0; i < map->capacity; i++) {
        struct tn_map_entry entry = map->entries[i];
        if (entry.key) *locate(&larger, entry.key, entry.hash, NULL) = entry;
    }
    *map = larger;
}

void *tn_map_get_hashed(const tn_map *map, const void *key, uint64_t hash, tn_same_key same) {
    return map->count ? (void *)locate(map, key, hash, same)->value : NULL;
}

void tn_map_put_hashed(tn_ctx *c, tn_map *map, const void *key, uint64_t hash, tn_same_key same, const void *value) {
    if (4 * map->count >= 3 * map->capacity) grow(c, map);
    struct tn_map_entry *entry = locate(map, key, hash, same);
    map->count += !entry->key;
    *entry = (struct tn_map_entry){key, value, hash};
}

static uint64_t hash_address(const void *key) { return tn_hash_mix(0, (uintptr_t)key); }
static uint64_t hash_string(const char *key) { return tn_hash_bytes(1, key, strlen(key)); }
static bool same_string(const void *a, const void *b) { return strcmp(a, b) == 0; }

void *tn_map_get(const tn_map *map, const void *key) { return tn_map_get_hashed(map, key, hash_address(key), NULL); }

void tn_map_put(tn_ctx *c, tn_map *map, const void *key, const void *value) {
    tn_map_put_hashed(c, map, key, hash_address(key), NULL, value);
}

void *tn_map_get_string(const tn_map *map, const char *key) {
    return tn_map_get_hashed(map, key, hash_string(key), same_string);
}

void tn_map_put_string(tn_ctx *c, tn_map *map, const char *key, const void *value) {
    tn_map_put_hashed(c, map, key, hash_string(key), same_string, value);
}
