/* Imports a model, again if need be. */
#include "import/onnx/scope.h"

typedef struct {
    tn_onnx_import *import;
    const tn_onnx_plan *plan;
    tn_graph *graph;
} attempt;

static void build_graph(tn_ctx *c, void *state) {
    attempt *a = state;
    tn_onnx_scope scope = {a->import, .is_top = true};
    a->import->must_restart = false;
    a->import->nodes = a->import->forks = 0;
    a->graph = tn_begin_graph(c);
    tn_onnx_import_inputs(c, &scope, a->plan);
    tn_onnx_values outputs = tn_onnx_import_plan(c, &scope, a->plan);
    tn_onnx_import_outputs(c, a->import->model, a->plan->outputs, outputs);
}

tn_graph *tn_onnx_build_graph(tn_ctx *c, tn_onnx_import *import, const tn_onnx_plan *plan) {
    attempt a = {import, plan};
    tn_error err;
    while (tn_try(c, build_graph, &a, &err) != TN_OK)
        if (!import->must_restart) tn_rethrow(c, &err);
    return a.graph;
}
