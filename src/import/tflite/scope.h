/* The state of importing one graph: the value that each of its tensors has. */
#ifndef TN_IMPORT_TFLITE_SCOPE_H
#define TN_IMPORT_TFLITE_SCOPE_H

#include "import/tflite/rule.h"

/* A variable that the graphs share by name. */
typedef struct {
    const char *name;
    tn_node *value; /* as of the operator being imported. NULL until it has one */
    bool is_given;  /* the caller says what it starts as */
} tn_tflite_resource;

/* What a tensor stands for. */
typedef struct {
    tn_node *node;
    tn_tflite_resource *resource;
    bool is_cut;   /* the caller gives it, so its operator does not */
    bool is_reset; /* a variable tensor that nothing has written yet */
} tn_tflite_value;

typedef TN_LIST(tn_tflite_value) tn_tflite_values;

typedef struct {
    const tn_tflite_model *model;
    tn_map resources;
    bool is_initializing;
    tn_import_driver driver;
} tn_tflite_import;

typedef struct tn_tflite_scope {
    tn_tflite_import *import;
    const tn_tflite_graph *graph;
    tn_tflite_value *values; /* by the tensors' indices */
    int depth;
} tn_tflite_scope;

/* ---- scope.c */

extern const tn_importer tn_tflite_importer;

tn_tflite_scope tn_tflite_new_scope(tn_ctx *c, tn_tflite_import *import, const tn_tflite_graph *graph, int depth);
tn_tflite_value tn_tflite_value_of(tn_ctx *c, tn_tflite_scope *scope, const tn_tflite_tensor *tensor);
/* Imports the graph that an option names, and gives its outputs. */
tn_tflite_values tn_tflite_import_body(tn_ctx *c, const tn_tflite_call *op, const char *option,
                                       tn_tflite_values inputs);

/* ---- plan.c */

/* The operators that the outputs need, given the scope's cuts. */
tn_source_nodes tn_tflite_plan(tn_ctx *c, const tn_tflite_scope *scope, tn_tflite_tensors outputs);
/* Fails with a list of the unsupported operators among these, and in the graphs that they call. */
void tn_tflite_require_rules(tn_ctx *c, tn_tflite_import *import, tn_source_nodes operators);

#endif
