/* Copying a graph, for passes that must leave the original as it is. */
#ifndef TN_IR_GRAPH_COPY_H
#define TN_IR_GRAPH_COPY_H

#include "ir/graph/graph.h"
#include "support/map.h"

/* Called when a node has been copied. It may build nodes, and gives the one that the node's readers are to read.
 * It must build none after an If, a Loop or one of their results, which stay together. */
typedef tn_node *(*tn_copy_rewriter)(tn_ctx *c, const tn_node *original, tn_node *copy, void *state);

/* Of a model's graph, with its bodies. `twins` is filled with what stands for each original node. The rewriter may be
 * NULL. Constants' data and symbols are shared. */
tn_graph *tn_copy_graph(tn_ctx *c, const tn_graph *graph, tn_map *twins, tn_copy_rewriter rewriter, void *state);
/* Gives a graph the contents of another, which is used up. */
void tn_replace_graph(tn_graph *graph, const tn_graph *with);

#endif
