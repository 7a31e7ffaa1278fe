/* One import of a program: which nodes it needs, and what its values are so far. */
#ifndef TN_IMPORT_PYTORCH_SCOPE_H
#define TN_IMPORT_PYTORCH_SCOPE_H

#include "import/pytorch/rule.h"

typedef struct tn_pt_scope {
    const tn_pt_model *model;
    tn_import_driver driver;
    /* These have an item for each value. */
    tn_pt_slot **slots;
    bool *is_needed, *is_given; /* A value that the caller gives cuts the graph. */
    tn_map steps_of;            /* by a graph: its needed nodes */
    tn_map size_named;          /* by a symbol's name, or by a formula whose value is known */
} tn_pt_scope;

typedef TN_LIST(tn_pt_slot *) tn_pt_slots;

/* ---- plan.c */

/* Finds the nodes that the outputs need, in the main graph and its bodies, and counts their operators. */
void tn_pt_plan(tn_ctx *c, tn_pt_scope *scope, tn_pt_args outputs, bool keeps_all_checks);

/* ---- scope.c */

tn_pt_scope tn_pt_new_scope(tn_ctx *c, const tn_pt_model *model);
tn_pt_slot *tn_pt_new_slot(tn_ctx *c, tn_node *node, bool is_number);
void tn_pt_define(tn_pt_scope *scope, const tn_pt_value *value, tn_pt_slot *slot);
tn_pt_operand tn_pt_resolve(tn_ctx *c, tn_pt_scope *scope, const tn_pt_arg *arg);
/* The value of a size in this import, or NULL if it has a symbol that no input gives. */
tn_expr *tn_pt_evaluate(tn_ctx *c, tn_pt_scope *scope, tn_pt_size size);
/* A tensor as it is, or a number as a tensor of rank 0. */
tn_node *tn_pt_as_result(tn_ctx *c, tn_pt_operand operand);
void tn_pt_import_nodes(tn_ctx *c, tn_pt_scope *scope, const tn_pt_graph *graph);
/* Imports a branch or a loop's body into c->graph, and returns its outputs. */
tn_nodes tn_pt_import_body(tn_ctx *c, tn_pt_scope *scope, const tn_pt_graph *body, tn_pt_slots inputs);

/* ---- aliases.c */

/* Returns a tensor's present value. A view is made again if its storage has been written to since. */
tn_node *tn_pt_read(tn_ctx *c, tn_pt_slot *tensor);
/* Writes to a tensor in place, and so to all that share its storage. */
void tn_pt_write(tn_ctx *c, tn_pt_slot *tensor, tn_node *value);
/* Makes a result match the type and the shape that the file declares for it. */
tn_node *tn_pt_as_declared(tn_ctx *c, const tn_pt_call *op, int nth, tn_node *result);

/* ---- inputs.c and weights.c */

void tn_pt_import_inputs(tn_ctx *c, tn_pt_scope *scope, const tn_import_request *request);
/* What the file declares of a value, as a port. An integer is an int64 of rank 0. */
tn_value_info tn_pt_describe_value(tn_ctx *c, const char *name, const tn_pt_value *value);
/* `pin` is the caller's value for it, or NULL. */
tn_node *tn_pt_import_weight(tn_ctx *c, const tn_pt_weight *weight, const tn_pin *pin);

#endif
