/* Tables that keep something for each node, so that a pass stores nothing in the nodes themselves. They are arrays
 * indexed by the nodes' ids, which takes far less time and memory than a hash map of a whole graph. */
#ifndef TN_IR_GRAPH_NODE_TABLE_H
#define TN_IR_GRAPH_NODE_TABLE_H

#include "ir/graph/graph.h"

/* A zeroed table is empty, and can be read but not written. */
typedef struct {
    char *entries;
    size_t entry_size;
    int first_id, count;
} tn_node_table;

/* Makes a table of zeroed entries for these nodes and for any that are built later. */
tn_node_table tn_new_node_table(tn_ctx *c, tn_nodes nodes, size_t entry_size);
/* Returns a node's entry for writing. The address holds until the entry of a newer node is asked for. */
void *tn_node_entry(tn_ctx *c, tn_node_table *table, const tn_node *n);
/* Returns a node's entry for reading, or NULL if the table does not reach as far as that node. */
static inline const void *tn_find_node_entry(const tn_node_table *table, const tn_node *n) {
    int nth = n->id - table->first_id;
    return nth >= 0 && nth < table->count ? table->entries + (size_t)nth * table->entry_size : NULL;
}

/* How many times each node is an input of a node or an output of a graph. */
typedef struct {
    tn_node_table counts;
} tn_uses;

/* Counts the uses in a graph and in all of its bodies. */
tn_uses tn_count_uses(tn_ctx *c, const tn_graph *graph);
void tn_add_uses(tn_ctx *c, tn_uses *uses, const tn_node *n, int count);
static inline int tn_use_count(const tn_uses *uses, const tn_node *n) {
    const int *count = tn_find_node_entry(&uses->counts, n);
    return count ? *count : 0;
}
/* Whether a node has no second use. That includes a node that was built after the uses were counted. */
static inline bool tn_used_once(const tn_uses *uses, const tn_node *n) { return tn_use_count(uses, n) <= 1; }

#endif
