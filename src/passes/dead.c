/* Removes the nodes that no output depends on. */
#include "ir/graph/node_table.h"
#include "passes/passes.h"

static bool is_dead(const tn_uses *uses, const tn_node *n) { return tn_use_count(uses, n) == 0 && !n->op->has_effect; }

static void sweep(tn_graph *graph, const tn_uses *uses) {
    int kept = 0;
    TN_EACH (n, graph->nodes) {
        if (is_dead(uses, n)) continue;
        for (int i = 0; i < 2 && n->bodies[i]; i++) sweep(n->bodies[i], uses);
        graph->nodes.v[kept++] = n;
    }
    graph->nodes.len = kept;
}

static void remove_dead_nodes(tn_ctx *c, void *graph) {
    tn_uses uses = tn_count_uses(c, graph);
    tn_nodes all = tn_all_nodes(c, graph);
    for (int i = all.len - 1; i >= 0; i--)
        if (is_dead(&uses, all.v[i]))
            TN_EACH (input, all.v[i]->in) tn_add_uses(c, &uses, input, -1);
    sweep(graph, &uses);
}

/* This runs after every pass, so it works in a context of its own and leaves no memory behind. */
void tn_remove_dead_nodes(tn_ctx *c, tn_graph *graph) { tn_work_apart(c, remove_dead_nodes, NULL, graph); }
