/* How a graph is to be computed: the order of each tensor's axes in memory, and which nodes share a kernel. The layout
 * and fusion analyses fill this in once the graph has stopped changing, and lowering follows it. */
#ifndef TN_IR_GRAPH_SCHEDULE_H
#define TN_IR_GRAPH_SCHEDULE_H

#include "ir/graph/node_table.h"

/* The nodes that one kernel computes. Only the root is stored. */
typedef struct tn_group {
    tn_node *root;
    /* The one member that reduces or has loops, or NULL. Every node between it and the root is elementwise. */
    tn_node *anchor;
    tn_nodes members; /* in reverse order of execution */
    int cost;
    /* A fused producer, or NULL. Its root is the anchor's first input, and is computed tile by tile, not stored. */
    struct tn_group *producer;
    bool is_fused_producer;
    const char *reason; /* why the CPU computes the group, in a model for an accelerator; or NULL */
} tn_group;

/* In a new or zeroed schedule, every tensor is row-major and no node has a group. */
typedef struct {
    tn_node_table nodes;
} tn_schedule;

tn_schedule tn_new_schedule(tn_ctx *c, const tn_graph *graph);
/* Whether it came from tn_new_schedule, which it must before anything is set in it. */
static inline bool tn_is_begun(const tn_schedule *schedule) { return schedule->nodes.entries != NULL; }

/* An order lists a node's axes from the outermost in memory to the innermost. */
void tn_set_order(tn_ctx *c, tn_schedule *schedule, const tn_node *n, tn_ints order);
/* Whether an analysis has chosen the node's order. If none has, any order is as good as another. */
bool tn_has_order(const tn_schedule *schedule, const tn_node *n);
tn_ints tn_order_of(tn_ctx *c, const tn_schedule *schedule, const tn_node *n);

/* Adds a node to a group, or if that is NULL, makes it the root of a new group. Returns the group. */
tn_group *tn_join_group(tn_ctx *c, tn_schedule *schedule, tn_node *n, tn_group *group);
/* Returns NULL for a node that computes nothing, and for a view that several kernels inline. */
tn_group *tn_group_of(const tn_schedule *schedule, const tn_node *n);
/* Returns the group whose root the node is, or NULL. */
tn_group *tn_group_rooted_at(const tn_schedule *schedule, const tn_node *n);

#endif
