/* Removes the nodes that no output depends on. */
#include "passes/passes.h"

static void sweep(tn_graph *graph) {
    int kept = 0;
    TN_EACH (n, graph->nodes) {
        if (n->uses == 0 && !n->op->has_effect) continue;
        for (int i = 0; i < 2 && n->bodies[i]; i++) sweep(n->bodies[i]);
        graph->nodes.v[kept++] = n;
    }
    graph->nodes.len = kept;
}

void tn_remove_dead_nodes(tn_ctx *c, tn_graph *graph) {
    tn_count_uses(c, graph);
    tn_nodes all = tn_all_nodes(c, graph);
    for (int i = all.len - 1; i >= 0; i--)
        if (all.v[i]->uses == 0 && !all.v[i]->op->has_effect)
            TN_EACH (input, all.v[i]->in) input->uses--;
    sweep(graph);
}
