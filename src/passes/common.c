/* Merges nodes that do the same thing to the same inputs. */
#include <string.h>

#include "passes/passes.h"
#include "passes/rewrite.h"
#include "support/map.h"

/* A node's identity, as numbers. Expressions are interned, so an address stands for one. */
static void add_exprs(tn_ctx *c, tn_ints *key, tn_exprs exprs) {
    TN_PUSH(c, *key, exprs.len);
    TN_EACH (e, exprs) TN_PUSH(c, *key, e->id);
}

static void add_ints(tn_ctx *c, tn_ints *key, tn_ints ints) {
    TN_PUSH(c, *key, ints.len);
    TN_EACH (value, ints) TN_PUSH(c, *key, value);
}

static void add_data(tn_ctx *c, tn_ints *key, const tn_node *n) {
    enum { MOST_COMPARED = 256 };
    int64_t bytes = n->op == &tn_op_constant ? tn_static_count(c, n) * tn_dtypes[n->dtype].bytes : INT64_MAX;
    if (bytes > MOST_COMPARED) {
        TN_PUSH(c, *key, (int64_t)(intptr_t)n->attr.data);
        return;
    }
    tn_ints words = tn_ints_filled(c, (int)tn_ceil_div(bytes, sizeof(int64_t)), 0);
    memcpy(words.v, n->attr.data, (size_t)bytes);
    add_ints(c, key, words);
}

static tn_ints *key_of(tn_ctx *c, const tn_node *n) {
    const tn_attr *a = &n->attr;
    tn_ints *key = TN_NEW(c, tn_ints, 1);
    *key = TN_INTS(c, (intptr_t)n->op, n->dtype, n->in.len, a->integer, a->opcode, a->expr ? a->expr->id : -1);
    TN_EACH (input, n->in) TN_PUSH(c, *key, input->id);
    add_exprs(c, key, n->shape);
    add_exprs(c, key, a->exprs);
    add_ints(c, key, a->ints);
    if (a->data) add_data(c, key, n);
    if (a->window) {
        add_ints(c, key, a->window->size);
        add_ints(c, key, a->window->stride);
        add_ints(c, key, a->window->dilation);
        add_exprs(c, key, a->window->pad_before);
    }
    if (a->compute) {
        add_exprs(c, key, a->compute->extents);
        add_exprs(c, key, tn_compute_exprs(c, a->compute));
        TN_EACH (fold, a->compute->folds) TN_PUSH(c, *key, fold.combine);
    }
    return key;
}

static bool same_key(const void *a, const void *b) { return tn_ints_equal(*(const tn_ints *)a, *(const tn_ints *)b); }

static bool is_visible(const tn_node *n, const tn_graph *from) {
    while (from && from != n->graph) from = from->outer;
    return from;
}

static tn_node *merge(tn_ctx *c, tn_node *n, void *seen) {
    if (n->op->has_effect) return n;
    tn_ints *key = key_of(c, n);
    uint64_t hash = 0;
    TN_EACH (word, *key) hash = tn_hash_mix(hash, (uint64_t)word);
    tn_node *twin = tn_map_get_hashed(seen, key, hash, same_key);
    if (twin && is_visible(twin, n->graph)) return twin;
    tn_map_put_hashed(c, seen, key, hash, same_key, n);
    return n;
}

void tn_merge_common_nodes(tn_ctx *c, tn_graph *graph) { tn_rewrite_graph(c, graph, merge, &(tn_map){0}); }
