/* Fusion decides, for each node, whether reading it loads its buffer or inlines its formula. */
#ifndef TN_PASSES_FUSE_H
#define TN_PASSES_FUSE_H

#include "ir/graph/graph.h"

/* The nodes that one kernel computes. Only the root is stored. */
typedef struct tn_group {
    tn_node *root;
    /* The one node in it that reduces or has loops, or NULL. From there to the root, every node is elementwise. */
    tn_node *anchor;
    tn_nodes members; /* the last to run first */
    int cost;
    /* A group whose root is the anchor's first input, and is computed a tile at a time instead of being stored. */
    struct tn_group *producer;
    bool is_fused_producer;
    const char *reason; /* that the CPU computes it, in a model for an accelerator; or NULL */
} tn_group;

/* Each of these sets every node's `group`. It is NULL for a node that computes nothing, and for a view (a node that
 * only moves or widens elements) that is inlined by several kernels. */
void tn_fuse(tn_ctx *c, tn_graph *graph);
/* Where a product copies its operands to shared memory, or on a microcontroller to scratch, and so can read them
 * through any view. */
void tn_fuse_through_views(tn_ctx *c, tn_graph *graph);
void tn_fuse_nothing(tn_ctx *c, tn_graph *graph);
/* After fusion: makes each convolution that only a depthwise convolution or a pool reads into its feeder. */
void tn_chain_groups(tn_ctx *c, tn_graph *graph);

static inline bool tn_is_root(const tn_node *n) { return n->group && n->group->root == n; }
/* Whether each output channel of a node depends on the same input channel alone. */
bool tn_is_channelwise_window(const tn_node *n);

#endif
