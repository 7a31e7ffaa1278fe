/* The walk over a graph's nodes. It recurses only into bodies. */
#ifndef TN_IMPORT_MXNET_SCOPE_H
#define TN_IMPORT_MXNET_SCOPE_H

#include "import/common/tally.h"
#include "import/mxnet/rule.h"

/* A tensor that is given from outside, in place of what the graph would compute. */
typedef struct {
    tn_mx_tensor tensor;
    tn_node *value;
} tn_mx_cut;

typedef struct tn_mx_scope {
    const tn_mx_graph *graph;
    TN_LIST(tn_mx_cut) cuts;
    /* By node. The caller gives the variables their results. */
    bool *is_needed;
    tn_nodes *results;
    int64_t *nodes; /* imported so far, here and in bodies */
    bool is_body;
    /* MXNet lets a constant leave sizes for its readers to decide. Those are 1 here, so from then on they stretch. */
    bool has_open_sizes;
} tn_mx_scope;

tn_mx_scope tn_mx_new_scope(tn_ctx *c, const tn_mx_graph *graph);
/* Marks the nodes that these depend on, as far back as the cuts. */
void tn_mx_need(tn_mx_scope *scope, tn_mx_tensors outputs);
/* Counts the needed operators, with those of their bodies. */
void tn_mx_tally(tn_ctx *c, const tn_mx_scope *scope, tn_tally *tally);
/* Imports the needed operators, and gives the outputs. */
tn_nodes tn_mx_import_nodes(tn_ctx *c, tn_mx_scope *scope, tn_mx_tensors outputs);

/* The nth body of a node, with a value for each of its variables. */
tn_nodes tn_mx_import_body(tn_ctx *c, const tn_mx_call *op, int nth, tn_nodes inputs);

#endif
