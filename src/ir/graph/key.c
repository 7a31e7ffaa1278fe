#include "ir/graph/key.h"

#include <string.h>

void tn_key_add_ints(tn_ctx *c, tn_key *key, tn_ints ints) {
    TN_PUSH(c, *key, ints.len);
    TN_EACH (value, ints) TN_PUSH(c, *key, value);
}

/* Expressions are interned, so an id identifies one. */
void tn_key_add_exprs(tn_ctx *c, tn_key *key, tn_exprs exprs) {
    TN_PUSH(c, *key, exprs.len);
    TN_EACH (e, exprs) TN_PUSH(c, *key, e->id);
}

void tn_key_add_compute(tn_ctx *c, tn_key *key, const tn_compute *compute) {
    const tn_exprs lists[] = {compute->shape, compute->at, compute->extents, compute->over,
                              tn_compute_exprs(c, compute)};
    for (int i = 0; i < TN_COUNT(lists); i++) tn_key_add_exprs(c, key, lists[i]);
    TN_EACH (reduction, compute->reductions) TN_PUSH(c, *key, reduction.combine);
}

static void add_field(tn_ctx *c, tn_key *key, tn_field_value field) {
    switch (field.type) {
    case TN_FIELD_INTEGERS: tn_key_add_ints(c, key, field.integers); break;
    case TN_FIELD_EXPR: TN_PUSH(c, *key, field.expr ? field.expr->id : -1); break;
    case TN_FIELD_EXPRS: tn_key_add_exprs(c, key, field.exprs); break;
    case TN_FIELD_COMPUTE: tn_key_add_compute(c, key, field.compute); break;
    case TN_FIELD_ADDRESS: TN_PUSH(c, *key, (intptr_t)field.address); break;
    case TN_FIELD_WINDOW:
        TN_PUSH(c, *key, field.window != NULL);
        if (!field.window) break;
        tn_key_add_ints(c, key, field.window->size);
        tn_key_add_ints(c, key, field.window->stride);
        tn_key_add_ints(c, key, field.window->dilation);
        tn_key_add_exprs(c, key, field.window->pad_before);
        tn_key_add_exprs(c, key, field.window->pad_after);
        break;
    default: TN_PUSH(c, *key, field.integer);
    }
}

static void add_signature(tn_ctx *c, tn_key *key, const tn_node *n) {
    int64_t plain[] = {(intptr_t)n->op, n->dtype, n->in.len};
    tn_key_add_ints(c, key, (tn_ints){plain, TN_COUNT(plain)});
    tn_key_add_exprs(c, key, n->shape);
}

void tn_key_add_operation(tn_ctx *c, tn_key *key, const tn_node *n) {
    add_signature(c, key, n);
    for (int i = 0; i < n->op->attributes.count; i++) add_field(c, key, tn_read_field(&n->op->attributes, n->attrs, i));
}

void tn_key_add_constant(tn_ctx *c, tn_key *key, const tn_node *n) {
    int64_t words[32] = {0}, bytes = tn_static_count(c, n) * tn_dtypes[n->dtype].bytes;
    if (bytes > (int64_t)sizeof words) {
        tn_key_add_operation(c, key, n);
        return;
    }
    if (bytes) memcpy(words, tn_read_field(&n->op->attributes, n->attrs, 0).address, (size_t)bytes);
    add_signature(c, key, n);
    tn_key_add_ints(c, key, (tn_ints){words, (int)tn_ceil_div(bytes, sizeof *words)});
}

static uint64_t hash_of(tn_key key) {
    uint64_t hash = 0;
    TN_EACH (word, key) hash = tn_hash_mix(hash + 1, (uint64_t)word);
    return hash;
}

static bool same_key(const void *a, const void *b) { return tn_ints_equal(*(const tn_key *)a, *(const tn_key *)b); }

void *tn_key_get(const tn_map *map, tn_key key) { return tn_map_get_hashed(map, &key, hash_of(key), same_key); }

void tn_key_put(tn_ctx *c, tn_map *map, tn_key key, const void *value) {
    tn_key kept = tn_ints_of(c, key.v, key.len);
    tn_map_put_hashed(c, map, tn_copy(c, &kept, sizeof kept), hash_of(key), same_key, value);
}
