#include "import/mxnet/scope.h"

/* How many of a node's inputs inference reads. */
static int inputs_read(const tn_mx_node *node) {
    return node->inputs.len - (node->rule && (node->rule->traits & TN_MX_HAS_LABEL) && node->inputs.len == 2);
}

static const tn_mx_cut *cut_at(const tn_mx_scope *scope, tn_mx_tensor tensor) {
    for (int i = 0; i < scope->cuts.len; i++) {
        const tn_mx_cut *cut = &scope->cuts.v[i];
        if (cut->tensor.node == tensor.node && cut->tensor.index == tensor.index) return cut;
    }
    return NULL;
}

static tn_source_nodes sources_of(tn_ctx *c, const tn_mx_scope *scope, tn_mx_tensors tensors) {
    tn_source_nodes sources = {0};
    TN_EACH (tensor, tensors)
        if (!cut_at(scope, tensor)) TN_PUSH(c, sources, tensor.node);
    return sources;
}

static tn_source_nodes producers_of(tn_ctx *c, void *scope, const void *item) {
    const tn_mx_node *node = item;
    return sources_of(c, scope, (tn_mx_tensors){node->inputs.v, inputs_read(node)});
}

/* The parser has checked that each node comes after those that it reads, so the file's order serves. */
void tn_mx_plan(tn_ctx *c, tn_mx_scope *scope, tn_mx_tensors outputs) {
    scope->walk = (tn_source_walk){scope->driver->importer, producers_of, scope};
    tn_mark_needed(c, &scope->walk, sources_of(c, scope, outputs));
    TN_EACH (node, scope->graph->nodes)
        if (node->op && tn_is_needed(&scope->walk, node)) TN_PUSH(c, scope->steps, node);
}

static tn_mx_scope body_scope(tn_ctx *c, const tn_mx_graph *body) {
    tn_mx_scope scope = tn_mx_new_scope(c, body);
    scope.is_body = true;
    tn_mx_plan(c, &scope, body->heads);
    return scope;
}

static const char *survey_node(tn_ctx *c, void *state, const void *item, tn_source_nodes *more) {
    (void)state;
    const tn_mx_node *node = item;
    TN_EACH (body, node->bodies) {
        tn_source_nodes steps = body_scope(c, body).steps;
        TN_EACH (step, steps) TN_PUSH(c, *more, step);
    }
    return node->op;
}

const tn_tally *tn_mx_survey(tn_ctx *c, const tn_mx_scope *scope) {
    tn_survey_nodes(c, scope->driver, scope->steps, survey_node, NULL);
    return &scope->driver->operators;
}

static tn_node *value_of(tn_ctx *c, const tn_mx_scope *scope, tn_mx_tensor tensor) {
    const tn_mx_cut *cut = cut_at(scope, tensor);
    if (cut) return cut->value;
    tn_nodes results = scope->results[tensor.node->id];
    if (tensor.index >= results.len)
        tn_fail(c, TN_UNSUPPORTED, "'%s' is needed, but in inference node '%s' (%s) has only %d output%s",
                tn_mx_tensor_name(c, tensor), tensor.node->name, tensor.node->op, results.len,
                results.len == 1 ? "" : "s");
    return results.v[tensor.index];
}

static tn_node_view view(const void *item) {
    const tn_mx_node *node = item;
    tn_node_view v = {node->name, node->op, node->rule != NULL};
    if (node->rule) v.inputs = (tn_arity){inputs_read(node), node->rule->least_inputs, node->rule->max_inputs};
    return v;
}

static tn_attrs attributes(tn_ctx *c, void *scope, const void *node) {
    (void)c, (void)scope;
    return ((const tn_mx_node *)node)->attributes;
}

static void apply(tn_ctx *c, void *state, const void *item, tn_attr_reader *attrs) {
    tn_mx_scope *scope = state;
    const tn_mx_node *node = item;
    tn_mx_call op = {node, node->rule->variant, attrs, .scope = scope};
    for (int i = 0; i < inputs_read(node); i++) TN_PUSH(c, op.in, value_of(c, scope, node->inputs.v[i]));
    tn_pad_inputs(c, &op.in, node->rule->max_inputs);
    tn_attr_ignore(attrs, "num_args");
    tn_node *only = node->rule->import(c, &op);
    tn_nodes results = scope->results[node->id] = only ? TN_NODES(c, only) : op.out;
    for (int i = 0; i < results.len && !scope->is_body; i++)
        tn_name_result(results.v[i], tn_mx_tensor_name(c, (tn_mx_tensor){node, i}));
}

tn_mx_scope tn_mx_new_scope(tn_ctx *c, const tn_mx_graph *graph) {
    static const tn_importer importer = {view, attributes, apply, &tn_mx_attr_style};
    return (tn_mx_scope){graph, .results = TN_NEW(c, tn_nodes, graph->nodes.len),
                         .driver = tn_copy(c, &(tn_import_driver){&importer}, sizeof(tn_import_driver))};
}

tn_nodes tn_mx_import_nodes(tn_ctx *c, tn_mx_scope *scope, tn_mx_tensors outputs) {
    tn_import_nodes(c, scope->driver, scope, scope->steps, !scope->is_body);
    tn_nodes values = {0};
    TN_EACH (output, outputs) TN_PUSH(c, values, value_of(c, scope, output));
    return values;
}

tn_nodes tn_mx_import_body(tn_ctx *c, const tn_mx_call *op, int nth, tn_nodes inputs) {
    if (nth >= op->node->bodies.len) tn_fail(c, TN_BAD_MODEL, "it lacks one of its subgraphs; export the model again");
    tn_mx_scope scope = body_scope(c, op->node->bodies.v[nth]);
    scope.driver = op->scope->driver;
    scope.has_open_sizes = op->scope->has_open_sizes;
    int count = 0;
    TN_EACH (node, scope.graph->nodes)
        if (!node->op && count++ < inputs.len) scope.results[node->id] = TN_NODES(c, inputs.v[count - 1]);
    if (count != inputs.len)
        tn_fail(c, TN_BAD_MODEL, "its subgraph has %d inputs, but is given %d; export the model again", count,
                inputs.len);
    return tn_mx_import_nodes(c, &scope, scope.graph->heads);
}
