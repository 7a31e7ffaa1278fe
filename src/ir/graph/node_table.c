#include "ir/graph/node_table.h"

#include <string.h>

tn_node_table tn_new_node_table(tn_ctx *c, tn_nodes nodes, size_t entry_size) {
    int first = nodes.len ? nodes.v[0]->id : 0, last = first;
    TN_EACH (n, nodes) {
        if (n->id < first) first = n->id;
        if (n->id > last) last = n->id;
    }
    int count = last - first + 1;
    return (tn_node_table){tn_alloc(c, tn_array_bytes(entry_size, (size_t)count)), entry_size, first, count};
}

void *tn_node_entry(tn_ctx *c, tn_node_table *table, const tn_node *n) {
    int nth = n->id - table->first_id;
    TN_ASSERT(c, table->entries && nth >= 0);
    if (nth >= table->count) {
        int count = (int)tn_imin(2 * (int64_t)nth, INT32_MAX);
        char *entries = tn_alloc(c, tn_array_bytes(table->entry_size, (size_t)count));
        table->entries = memcpy(entries, table->entries, (size_t)table->count * table->entry_size);
        table->count = count;
    }
    return table->entries + (size_t)nth * table->entry_size;
}

void tn_add_uses(tn_ctx *c, tn_uses *uses, const tn_node *n, int count) {
    *(int *)tn_node_entry(c, &uses->counts, n) += count;
}

tn_uses tn_count_uses(tn_ctx *c, const tn_graph *graph) {
    tn_nodes all = tn_all_nodes(c, graph);
    tn_uses uses = {tn_new_node_table(c, all, sizeof(int))};
    TN_EACH (n, all) {
        TN_EACH (input, n->in) tn_add_uses(c, &uses, input, 1);
        for (int i = 0; i < 2 && n->bodies[i]; i++)
            TN_EACH (output, n->bodies[i]->outputs) tn_add_uses(c, &uses, output, 1);
    }
    TN_EACH (output, graph->outputs) tn_add_uses(c, &uses, output, 1);
    return uses;
}
