/* The state of importing one graph or body. The importer recurses only into bodies. */
#ifndef TN_IMPORT_MXNET_SCOPE_H
#define TN_IMPORT_MXNET_SCOPE_H

#include "import/common/walk.h"
#include "import/mxnet/rule.h"

/* A tensor that is given from outside, in place of what the graph would compute. */
typedef struct {
    tn_mx_tensor tensor;
    tn_node *value;
} tn_mx_cut;

typedef struct tn_mx_scope {
    const tn_mx_graph *graph;
    TN_LIST(tn_mx_cut) cuts;
    tn_source_walk walk;      /* which nodes are needed */
    tn_source_nodes steps;    /* the operators among those, in order */
    tn_nodes *results;        /* by node. The caller gives the variables theirs */
    tn_import_driver *driver; /* shared with the scopes of bodies */
    bool is_body;
    /* MXNet lets a constant leave sizes open for its readers to decide. Tenon makes those sizes 1, so once a graph has
     * such a constant, operators that need equal shapes broadcast instead. */
    bool has_open_sizes;
} tn_mx_scope;

tn_mx_scope tn_mx_new_scope(tn_ctx *c, const tn_mx_graph *graph);
/* Finds the nodes that the outputs depend on, as far back as the cuts. */
void tn_mx_plan(tn_ctx *c, tn_mx_scope *scope, tn_mx_tensors outputs);
/* Counts the needed operators, with those of their bodies. */
const tn_tally *tn_mx_survey(tn_ctx *c, const tn_mx_scope *scope);
/* Imports the needed operators, and gives the outputs. */
tn_nodes tn_mx_import_nodes(tn_ctx *c, tn_mx_scope *scope, tn_mx_tensors outputs);

/* Imports the nth body of a node, given a value for each of its variables, and returns its outputs. */
tn_nodes tn_mx_import_body(tn_ctx *c, const tn_mx_call *op, int nth, tn_nodes inputs);

#endif
