/* A graph's inputs and outputs. The file only marks the first, as Placeholder nodes. */
#ifndef TN_IMPORT_TENSORFLOW_PORTS_H
#define TN_IMPORT_TENSORFLOW_PORTS_H

#include "import/tensorflow/scope.h"

bool tn_tf_is_placeholder(const tn_tf_node *node);
/* The tensors that nothing reads, leaving out what only serves training, saving or checking. */
tn_strings tn_tf_infer_outputs(tn_ctx *c, const tn_tf_graph *graph);
tn_model_report tn_tf_describe(tn_ctx *c, const tn_tf_model *model);
/* Defines every placeholder, and then the cuts, which are those that the graph was linked with. */
void tn_tf_import_inputs(tn_ctx *c, tn_tf_scope *scope, const tn_tf_linked *linked, const tn_import_request *request,
                         tn_strings cuts);

#endif
