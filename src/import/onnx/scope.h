/* An import under way: what each name stands for, in the model's graph and in the bodies inside it. */
#ifndef TN_IMPORT_ONNX_SCOPE_H
#define TN_IMPORT_ONNX_SCOPE_H

#include "import/onnx/plan.h"
#include "import/onnx/rule.h"

typedef struct {
    tn_onnx_model *model;
    const tn_onnx_plan *plan;  /* of the model's own graph */
    tn_import_request request; /* a copy, in which examples become constants as they turn out to be needed */
    tn_map pin_of;             /* name to tn_pin */
    tn_map cuts;               /* the same, for the inner tensors among them */
    bool must_restart;         /* a failure is under way, to start again with more constants */
    int64_t nodes, forks;      /* so far; inlining and unrolling must end */
} tn_onnx_import;

typedef struct tn_onnx_scope {
    tn_onnx_import *import;
    const struct tn_onnx_scope *outer; /* NULL for the model and for a function */
    const tn_onnx_call *caller;        /* of the function that this is, or is in */
    int depth;
    bool is_top;   /* its names are the model's own, so the cuts apply to them */
    tn_map values; /* name to tn_onnx_value */
} tn_onnx_scope;

/* ---- scope.c */

void tn_onnx_define(tn_ctx *c, tn_onnx_scope *scope, const char *name, tn_onnx_value value);
/* Imports a plan, once its inputs are defined, and gives its outputs. */
tn_onnx_values tn_onnx_import_plan(tn_ctx *c, tn_onnx_scope *scope, const tn_onnx_plan *plan);
/* Imports one of an operator's subgraphs into c->graph. */
tn_onnx_values tn_onnx_import_body(tn_ctx *c, const tn_onnx_call *op, tn_onnx_graph *body, tn_onnx_values inputs);

/* Fails if any is a sequence or an empty optional. */
tn_nodes tn_onnx_tensors_of(tn_ctx *c, tn_onnx_values values);

/* ---- fork.c. Where an If's branches give different ranks, or sequences of different lengths, they cannot be joined
 * yet: the rest of the graph that holds the If is imported into each, and the join is tried on its outputs. */

typedef struct {
    tn_graph *graph;
    tn_onnx_values values;
    tn_error error; /* why it cannot be built */
} tn_onnx_branch;

typedef struct tn_onnx_fork {
    tn_node *condition;
    tn_onnx_branch branches[2]; /* then and else */
} tn_onnx_fork;

/* Adds nodes to a branch, and gives its new values. */
typedef tn_onnx_values (*tn_onnx_branch_builder)(tn_ctx *c, void *state, int side);
/* If just one of the branches contradicts itself, taking it becomes an error at run time. */
void tn_onnx_extend_fork(tn_ctx *c, tn_onnx_fork *fork, tn_onnx_branch_builder build, void *state);
/* Adds the If to c->graph, unless the branches' values differ too much. */
bool tn_onnx_join_fork(tn_ctx *c, const tn_onnx_fork *fork, tn_onnx_values *results);

/* ---- attempts.c */

tn_graph *tn_onnx_build_graph(tn_ctx *c, tn_onnx_import *import, const tn_onnx_plan *plan);

/* ---- ports.c */

/* Defines the model's inputs and the cuts. */
void tn_onnx_import_inputs(tn_ctx *c, tn_onnx_scope *scope, const tn_onnx_plan *plan);
/* Ends the graph. */
void tn_onnx_import_outputs(tn_ctx *c, const tn_onnx_model *model, tn_strings names, tn_onnx_values values);

#endif
