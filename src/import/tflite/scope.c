/* Imports a graph's operators through the common driver. It recurses only into bodies. */
#include "import/tflite/scope.h"

enum { DEEPEST = 32 };

tn_tflite_scope tn_tflite_new_scope(tn_ctx *c, tn_tflite_import *import, const tn_tflite_graph *graph, int depth) {
    if (depth > DEEPEST)
        tn_fail(c, TN_UNSUPPORTED, "subgraphs are nested more than %d deep, or one calls itself", DEEPEST);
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

static void take_inputs(tn_ctx *c, tn_tflite_call *op, const tn_tflite_rule *rule) {
    TN_EACH (tensor, op->source->inputs) {
        if (!tensor) tn_check_omitted_input(c, tensor_at, rule->least_inputs, rule->max_inputs);
        TN_PUSH(c, op->declared, tensor);
        TN_PUSH(c, op->in, tensor ? take_input(c, op->scope, tensor, rule->traits) : NULL);
    }
    tn_pad_inputs(c, &op->in, rule->max_inputs);
    while (rule->max_inputs != TN_VARIADIC && op->declared.len < rule->max_inputs) TN_PUSH(c, op->declared, NULL);
    op->declared.len = op->in.len;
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
    if (scope->depth == 0) tn_name_result(n, tensor->name);
    scope->values[tensor->index] = (tn_tflite_value){n};
}

static tn_node_view view(const void *node) {
    const tn_tflite_operator *source = node;
    const tn_tflite_rule *rule = source->rule;
    if (!rule) return (tn_node_view){source->name, source->kind};
    return (tn_node_view){
        source->name, source->kind, true, .inputs = {source->inputs.len, rule->least_inputs, rule->max_inputs},
        .outputs = {source->outputs.len, rule->outputs == TN_VARIADIC ? 0 : rule->outputs, rule->outputs}};
}

static tn_attrs attributes(tn_ctx *c, void *scope, const void *node) {
    (void)scope;
    return tn_tflite_options(c, node);
}

/* A rule gives no node for an output that names a resource. It sets that in the scope itself. */
static void apply(tn_ctx *c, void *scope, const void *node, tn_attr_reader *attrs) {
    const tn_tflite_operator *source = node;
    int outputs = source->outputs.len;
    tn_tflite_call op = {source,
                         source->rule->variant,
                         attrs,
                         .output = outputs ? source->outputs.v[0] : NULL,
                         .out = {TN_NEW(c, tn_node *, outputs), outputs},
                         .scope = scope};
    take_inputs(c, &op, source->rule);
    tn_node *first = source->rule->import(c, &op);
    if (first) op.out.v[0] = first;
    TN_EACH (result, op.out)
        if (result) define(c, scope, source->outputs.v[result_at], result);
}

const tn_importer tn_tflite_importer = {view, attributes, apply, &tn_tflite_attr_style};

tn_tflite_values tn_tflite_import_body(tn_ctx *c, const tn_tflite_call *op, const char *option,
                                       tn_tflite_values inputs) {
    const tn_tflite_model *model = op->scope->import->model;
    const tn_tflite_graph *body = &model->graphs.v[tn_tflite_int_in(c, op, option, 1, model->graphs.len - 1)];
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
    tn_import_nodes(c, &scope.import->driver, &scope, tn_tflite_plan(c, &scope, body->outputs), true);
    tn_tflite_values outputs = {0};
    TN_EACH (tensor, body->outputs) TN_PUSH(c, outputs, tn_tflite_value_of(c, &scope, tensor));
    return outputs;
}
