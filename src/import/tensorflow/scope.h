/* The state of importing a plan: the values that vertices have in one graph, call or body. */
#ifndef TN_IMPORT_TENSORFLOW_SCOPE_H
#define TN_IMPORT_TENSORFLOW_SCOPE_H

#include "import/tensorflow/link.h"
#include "import/tensorflow/value.h"

typedef struct {
    const tn_tf_graph *graph;
    tn_tf_linked linked;
    tn_tf_plan plan;
} tn_tf_function;

/* One import of a model. */
typedef struct {
    const tn_tf_model *model;
    tn_map function_of; /* those that the outputs need, by name */
    tn_import_driver driver;
} tn_tf_import;

typedef struct tn_tf_scope {
    tn_tf_import *import;
    const struct tn_tf_scope *outer;
    int depth; /* of calls and bodies. Only the model's own graph gives its tensors names */
    tn_map values_of;
} tn_tf_scope;

void tn_tf_define(tn_ctx *c, tn_tf_scope *scope, const tn_tf_vertex *v, tn_tf_value value);
tn_tf_values tn_tf_import_plan(tn_ctx *c, tn_tf_scope *scope, const tn_tf_plan *plan);
/* Inlines a function. */
tn_tf_values tn_tf_import_call(tn_ctx *c, const tn_tf_scope *caller, const tn_tf_function *function,
                               tn_tf_values arguments);

/* ---- Inputs and outputs (ports.c). The file marks only the inputs, as Placeholder nodes. */

bool tn_tf_is_placeholder(const tn_tf_node *node);
/* The tensors that nothing reads, leaving out what only serves training, saving or checking. */
tn_strings tn_tf_infer_outputs(tn_ctx *c, const tn_tf_graph *graph);
tn_model_report tn_tf_describe(tn_ctx *c, const tn_tf_model *model);
/* Defines every placeholder, and then the cuts, which are those that the graph was linked with. */
void tn_tf_import_inputs(tn_ctx *c, tn_tf_scope *scope, const tn_tf_linked *linked, const tn_import_request *request,
                         tn_strings cuts);

#endif
