#include "passes/passes.h"
#include "passes/rewrite.h"

static tn_node *expand(tn_ctx *c, tn_node *n, const tn_walk *walk) {
    (void)walk;
    return n->op->expand ? tn_reshape(c, n->op->expand(c, n), n->shape) : n;
}

void tn_expand_nodes(tn_ctx *c, tn_graph *graph) { tn_rewrite_graph(c, graph, expand, NULL); }
