/* Merges nodes that do the same thing to the same inputs. */
#include "ir/graph/key.h"
#include "passes/passes.h"
#include "passes/rewrite.h"

typedef struct {
    tn_map seen;
    tn_key key; /* reused, so that its memory is allocated only once */
} merger;

static bool is_visible(const tn_node *n, const tn_graph *from) {
    while (from && from != n->graph) from = from->outer;
    return from;
}

static tn_node *merge(tn_ctx *c, tn_node *n, const tn_walk *walk) {
    merger *m = walk->state;
    if (n->op->has_effect) return n;
    m->key.len = 0;
    if (n->op == &tn_op_constant) tn_key_add_constant(c, &m->key, n);
    else tn_key_add_operation(c, &m->key, n);
    TN_EACH (input, n->in) TN_PUSH(c, m->key, input->id);
    tn_node *twin = tn_key_get(&m->seen, m->key);
    if (twin && is_visible(twin, n->graph)) return twin;
    tn_key_put(c, &m->seen, m->key, n);
    return n;
}

void tn_merge_common_nodes(tn_ctx *c, tn_graph *graph) { tn_rewrite_graph(c, graph, merge, &(merger){0}); }
