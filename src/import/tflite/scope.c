/* The walk over a graph's operators. It recurses only into bodies. */
#include "import/tflite/scope.h"

#include "ir/graph/limits.h"

enum { DEEPEST = 32 };

tn_tflite_scope tn_tflite_new_scope(tn_ctx *c, tn_tflite_import *import, const tn_tflite_graph *graph, int depth) {
    if (depth > DEEPEST)
        tn_fail(c, TN_UNSUPPORTED, "subgraphs are nested more than %d deep, or one calls itself", DEEPEST);
    tn_count_nodes(c, &import->nodes, graph->operators.len);
    return (tn_tflite_scope){import, graph, TN_NEW(c, tn_tflite_value, graph->tensors.len), depth};
}

static tn_node *reset_variable(tn_ctx *c, const tn_tflite_tensor *tensor) {
    if (tensor->data.size)
        tn_fail(c, TN_BAD_MODEL, "tensor '%s' is a variable, so cannot have data; export the model again",
                tensor->name);
    return tn_broadcast(c, tn_tflite_zero(c, tensor), tn_exprs_from_ints(c, tensor->shape));
}

tn_tflite_value tn_tflite_value_of(tn_ctx *c, tn_tflite_scope *scope, const tn_tflite_tensor *tensor) {
    tn_tflite_value *value = &scope->values[tensor->index];
    if (value->node || value->resource) return *value;
    value->is_reset = tensor->is_variable;
    if (!tensor->is_variable && !tensor->data.size && !tensor->sparsity.file && tn_tflite_count(tensor) > 0)
        tn_fail(c, TN_BAD_MODEL,
                "tensor '%s' has no data, and no earlier operator gives it any; export the model again", tensor->name);
    value->node = tensor->is_variable ? reset_variable(c, tensor) : tn_tflite_constant(c, tensor);
    return *value;
}

static tn_node *take_input(tn_ctx *c, tn_tflite_scope *scope, const tn_tflite_tensor *tensor, int traits) {
    if (tensor->type == TN_TFLITE_RESOURCE && traits & TN_TFLITE_RESOURCES) return NULL;
    tn_dtype dtype = tn_tflite_dtype(c, tensor);
    if (tensor->type == TN_TFLITE_COMPLEX64 && !(traits & TN_TFLITE_COMPLEX))
        tn_fail(c, TN_UNSUPPORTED, "its input '%s' is complex, which Tenon does not support for this operator",
                tensor->name);
    if (tn_tflite_is_quantized(tensor) && !(traits & TN_TFLITE_QUANTIZED))
        tn_fail(
            c, TN_UNSUPPORTED,
            "its input '%s' is quantized %s, which Tenon does not support for this operator; convert the model with "
            "the operator left in float",
            tensor->name, tn_dtypes[dtype].name);
    tn_node *n = tn_tflite_value_of(c, scope, tensor).node;
    if (!n) tn_fail(c, TN_BAD_MODEL, "its input '%s' names a variable, but is not of resource type", tensor->name);
    return n;
}

static tn_tflite_call begin_call(tn_ctx *c, tn_tflite_scope *scope, const tn_tflite_operator *source) {
    const tn_tflite_rule *rule = source->rule;
    bool is_variadic = rule->max_inputs == TN_TFLITE_MANY;
    int count = source->inputs.len, outputs = source->outputs.len;
    tn_check_count(c, "input", count, rule->least_inputs, rule->max_inputs, "");
    tn_check_count(c, "output", outputs, rule->outputs == TN_TFLITE_MANY ? 0 : rule->outputs, rule->outputs, "");
    tn_tflite_call op = {source, rule->variant, .output = outputs ? source->outputs.v[0] : NULL, .scope = scope};
    for (int i = 0; i < (is_variadic ? count : rule->max_inputs); i++) {
        const tn_tflite_tensor *tensor = i < count ? source->inputs.v[i] : NULL;
        if (!tensor && (is_variadic || i < rule->least_inputs))
            tn_fail(c, TN_BAD_MODEL, "its input %d is left out, but is required", i + 1);
        TN_PUSH(c, op.declared, tensor);
        TN_PUSH(c, op.in, tensor ? take_input(c, scope, tensor, rule->traits) : NULL);
    }
    op.in.len = op.declared.len = count;
    op.out = (tn_nodes){TN_NEW(c, tn_node *, outputs), outputs};
    return op;
}

static void define(tn_ctx *c, tn_tflite_scope *scope, const tn_tflite_tensor *tensor, tn_node *n) {
    tn_dtype dtype = tn_tflite_dtype(c, tensor);
    if (n->dtype != dtype)
        tn_fail(c, TN_BAD_MODEL, "the file declares '%s' as %s, but it comes to %s; export the model again",
                tensor->name, tn_dtypes[dtype].name, tn_dtypes[n->dtype].name);
    bool is_widened = !tn_tflite_port(tensor).has_dtype && tensor->type != TN_TFLITE_COMPLEX64;
    if (is_widened && n->op != &tn_op_constant)
        tn_fail(c, TN_UNSUPPORTED, "tensor '%s' has under 8 bits, which only weights may; quantize it to int8",
                tensor->name);
    if (scope->values[tensor->index].is_cut) return;
    if (scope->depth == 0 && !n->name) n->name = tensor->name;
    scope->values[tensor->index] = (tn_tflite_value){n};
}

/* A rule gives no node for an output that names a resource. It sets that in the scope itself. */
static void import_operator(tn_ctx *c, tn_tflite_scope *scope, const tn_tflite_operator *source) {
    tn_push_context(c, "node '%s' (%s)", source->name, source->kind);
    c->graph->layer = source->name;
    tn_tflite_check_options(c, source);
    tn_tflite_call op = begin_call(c, scope, source);
    tn_node *first = source->rule->import(c, &op);
    if (first) op.out.v[0] = first;
    for (int i = 0; i < op.out.len; i++)
        if (op.out.v[i]) define(c, scope, source->outputs.v[i], op.out.v[i]);
    tn_pop_context(c);
}

void tn_tflite_import_operators(tn_ctx *c, tn_tflite_scope *scope, tn_tflite_operators operators) {
    const char *layer = c->graph->layer;
    TN_EACH (source, operators) import_operator(c, scope, source);
    c->graph->layer = layer;
}

tn_tflite_values tn_tflite_import_body(tn_ctx *c, const tn_tflite_call *op, const char *option,
                                       tn_tflite_values inputs) {
    const tn_tflite_model *model = op->scope->import->model;
    const tn_tflite_graph *body = &model->graphs.v[tn_tflite_int_in(c, op->source, option, 1, model->graphs.len - 1)];
    tn_tflite_scope scope = tn_tflite_new_scope(c, op->scope->import, body, op->scope->depth + 1);
    if (body->inputs.len != inputs.len)
        tn_fail(c, TN_BAD_MODEL, "its subgraph has %d inputs, but must have %d", body->inputs.len, inputs.len);
    for (int i = 0; i < inputs.len; i++) {
        if (inputs.v[i].resource) scope.values[body->inputs.v[i]->index].resource = inputs.v[i].resource;
        else define(c, &scope, body->inputs.v[i], inputs.v[i].node);
    }
    TN_EACH (tensor, body->tensors)
        if (tensor->is_variable && c->graph->outer)
            tn_fail(c, TN_UNSUPPORTED, "its subgraph keeps a state in tensor '%s'; pass the state in and out instead",
                    tensor->name);
    tn_tflite_import_operators(c, &scope, tn_tflite_plan(c, &scope, body->outputs));
    tn_tflite_values outputs = {0};
    TN_EACH (tensor, body->outputs) TN_PUSH(c, outputs, tn_tflite_value_of(c, &scope, tensor));
    return outputs;
}
