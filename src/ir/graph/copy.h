/* Copying a graph, for passes that must leave the original as it is. */
#ifndef TN_IR_GRAPH_COPY_H
#define TN_IR_GRAPH_COPY_H

#include "ir/graph/graph.h"
#include "support/map.h"

/* Called when a node has been copied. It may build nodes, and returns the one that the node's readers are to read. It
 * must not build any after an If, a Loop or one of their results, because those must stay adjacent. */
typedef tn_node *(*tn_copy_rewriter)(tn_ctx *c, const tn_node *original, tn_node *copy, void *state);

/* Copies a model's graph, with its bodies. `twins` is filled with a map from each original node to its counterpart in
 * the copy. The rewriter may be NULL. The two graphs share their symbols and the data of their constants. */
tn_graph *tn_copy_graph(tn_ctx *c, const tn_graph *graph, tn_map *twins, tn_copy_rewriter rewriter, void *state);
/* Moves the contents of `with` into a graph. `with` must not be used afterwards. */
void tn_replace_graph(tn_graph *graph, const tn_graph *with);

#endif
