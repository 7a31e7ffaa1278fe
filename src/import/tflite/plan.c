/* Which operators have to be imported. */
#include "import/common/tally.h"
#include "import/tflite/scope.h"

static bool is_resource(const tn_tflite_tensor *tensor) { return tensor->type == TN_TFLITE_RESOURCE; }

static bool writes_needed(const tn_tflite_scope *scope, const tn_tflite_operator *op, const bool *is_needed) {
    TN_EACH (tensor, op->outputs)
        if (is_needed[tensor->index] && (is_resource(tensor) || !scope->values[tensor->index].is_cut)) return true;
    TN_EACH (tensor, op->inputs)
        if (tensor && tensor->is_variable && is_needed[tensor->index]) return true;
    return false;
}

/* Resource variables are not told apart: once any is read, whatever may have written one before that is needed. */
tn_tflite_operators tn_tflite_plan(tn_ctx *c, const tn_tflite_scope *scope, tn_tflite_tensors outputs) {
    const tn_tflite_graph *graph = scope->graph;
    bool *is_needed = TN_NEW(c, bool, graph->tensors.len), *is_kept = TN_NEW(c, bool, graph->operators.len);
    bool needs_resources = scope->depth > 0;
    TN_EACH (tensor, outputs) {
        is_needed[tensor->index] = true;
        needs_resources |= is_resource(tensor);
    }
    for (int i = graph->operators.len - 1; i >= 0; i--) {
        const tn_tflite_operator *op = graph->operators.v[i];
        bool uses_resources = scope->import->model->has_resources && op->rule && op->rule->traits & TN_TFLITE_RESOURCES;
        bool has_only_effects = !op->rule && op->outputs.len == 0;
        is_kept[i] = writes_needed(scope, op, is_needed) || (needs_resources && (uses_resources || has_only_effects));
        if (!is_kept[i]) continue;
        needs_resources |= uses_resources;
        TN_EACH (tensor, op->inputs)
            if (tensor) is_needed[tensor->index] = true;
    }
    tn_tflite_operators kept = {0};
    for (int i = 0; i < graph->operators.len; i++)
        if (is_kept[i]) TN_PUSH(c, kept, graph->operators.v[i]);
    return kept;
}

void tn_tflite_require_rules(tn_ctx *c, tn_tflite_import *import, tn_tflite_operators operators) {
    tn_tflite_operators all = {0};
    TN_EACH (op, operators) TN_PUSH(c, all, op);
    bool *was_seen = TN_NEW(c, bool, import->model->graphs.len);
    tn_tally tally = {0};
    TN_EACH (op, all) {
        tn_tally_operator(c, &tally, op->kind, op->name, op->rule);
        tn_ints bodies = tn_tflite_bodies(c, op);
        TN_EACH (body, bodies) {
            if (body < 0 || body >= import->model->graphs.len || was_seen[body]) continue;
            was_seen[body] = true;
            tn_tflite_scope scope = tn_tflite_new_scope(c, import, &import->model->graphs.v[body], 1);
            tn_tflite_operators inner = tn_tflite_plan(c, &scope, scope.graph->outputs);
            TN_EACH (next, inner) TN_PUSH(c, all, next);
        }
    }
    tn_require_supported(c, &tally);
}
