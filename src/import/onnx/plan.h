/* Which of a graph's nodes are needed, and in what order. */
#ifndef TN_IMPORT_ONNX_PLAN_H
#define TN_IMPORT_ONNX_PLAN_H

#include "import/onnx/model.h"

typedef struct tn_onnx_plan {
    tn_strings outputs;
    tn_onnx_tensors initializers;
    tn_source_nodes nodes;     /* each after those that it reads, and otherwise in the file's order */
    TN_LIST(tn_strings) reads; /* for each node: its inputs, and what its subgraphs capture */
    tn_map last_readers;       /* see tn_onnx_last_reader */
    tn_strings captures;       /* what it reads from the graphs around it */
    tn_map is_read;            /* by name */
} tn_onnx_plan;

/* `cuts` has the names whose values come from the caller, so that what defines them is not needed. */
tn_onnx_plan *tn_onnx_plan_model(tn_ctx *c, tn_onnx_graph *graph, tn_strings outputs, const tn_map *cuts);
/* Plans a subgraph or a function, once. */
tn_onnx_plan *tn_onnx_plan_body(tn_ctx *c, tn_onnx_graph *body);
/* The position of the last node that reads a name. An output counts as read after all nodes; an unread name gives -1.
 */
int tn_onnx_last_reader(const tn_onnx_plan *plan, const char *name);
/* Fails with a list of every operator that the plan needs and Tenon lacks. */
void tn_onnx_check_support(tn_ctx *c, tn_import_driver *driver, const tn_onnx_model *model, const tn_onnx_plan *plan);

#endif
