#include "import/mxnet/scope.h"

#include "ir/graph/limits.h"

tn_mx_scope tn_mx_new_scope(tn_ctx *c, const tn_mx_graph *graph) {
    int count = graph->nodes.len;
    return (tn_mx_scope){graph, .is_needed = TN_NEW(c, bool, count), .results = TN_NEW(c, tn_nodes, count),
                         .nodes = TN_NEW(c, int64_t, 1)};
}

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

static void need(tn_mx_scope *scope, tn_mx_tensor tensor) {
    scope->is_needed[tensor.node->id] |= !cut_at(scope, tensor);
}

void tn_mx_need(tn_mx_scope *scope, tn_mx_tensors outputs) {
    TN_EACH (output, outputs) need(scope, output);
    for (int id = scope->graph->nodes.len - 1; id >= 0; id--) {
        const tn_mx_node *node = scope->graph->nodes.v[id];
        for (int i = 0; scope->is_needed[id] && i < inputs_read(node); i++) need(scope, node->inputs.v[i]);
    }
}

static tn_mx_scope body_scope(tn_ctx *c, const tn_mx_graph *body) {
    tn_mx_scope scope = tn_mx_new_scope(c, body);
    scope.is_body = true;
    tn_mx_need(&scope, body->heads);
    return scope;
}

void tn_mx_tally(tn_ctx *c, const tn_mx_scope *scope, tn_tally *tally) {
    TN_EACH (node, scope->graph->nodes) {
        if (!node->op || !scope->is_needed[node->id]) continue;
        tn_tally_operator(c, tally, node->op, node->name, node->rule != NULL);
        TN_EACH (body, node->bodies) {
            tn_mx_scope inner = body_scope(c, body);
            tn_mx_tally(c, &inner, tally);
        }
    }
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

static void take_inputs(tn_ctx *c, tn_mx_call *op) {
    const tn_mx_rule *rule = op->node->rule;
    int count = inputs_read(op->node), max = rule->max_inputs;
    tn_check_count(c, "input", count, rule->least_inputs, max, "");
    for (int i = 0; i < (max == TN_MX_MANY ? count : max); i++)
        TN_PUSH(c, op->in, i < count ? value_of(c, op->scope, op->node->inputs.v[i]) : NULL);
    op->in.len = count;
    tn_mx_ignore(op, "num_args");
}

static void import_node(tn_ctx *c, tn_mx_scope *scope, tn_mx_node *node) {
    tn_push_context(c, "node '%s' (%s)", node->name, node->op);
    tn_count_nodes(c, scope->nodes, 1);
    if (!scope->is_body) c->graph->layer = node->name;
    tn_mx_call op = tn_mx_begin_call(c, node);
    op.scope = scope;
    take_inputs(c, &op);
    tn_node *only = node->rule->import(c, &op);
    tn_mx_check_all_read(c, &op);
    tn_nodes results = scope->results[node->id] = only ? TN_NODES(c, only) : op.out;
    for (int i = 0; i < results.len && !scope->is_body; i++)
        if (!results.v[i]->name) results.v[i]->name = tn_mx_tensor_name(c, (tn_mx_tensor){node, i});
    tn_pop_context(c);
}

tn_nodes tn_mx_import_nodes(tn_ctx *c, tn_mx_scope *scope, tn_mx_tensors outputs) {
    const char *layer = c->graph->layer;
    TN_EACH (node, scope->graph->nodes)
        if (node->op && scope->is_needed[node->id]) import_node(c, scope, node);
    c->graph->layer = layer;
    tn_nodes values = {0};
    TN_EACH (output, outputs) TN_PUSH(c, values, value_of(c, scope, output));
    return values;
}

tn_nodes tn_mx_import_body(tn_ctx *c, const tn_mx_call *op, int nth, tn_nodes inputs) {
    if (nth >= op->node->bodies.len) tn_fail(c, TN_BAD_MODEL, "it lacks one of its subgraphs; export the model again");
    tn_mx_scope scope = body_scope(c, op->node->bodies.v[nth]);
    scope.nodes = op->scope->nodes;
    scope.has_open_sizes = op->scope->has_open_sizes;
    int count = 0;
    TN_EACH (node, scope.graph->nodes)
        if (!node->op && count++ < inputs.len) scope.results[node->id] = TN_NODES(c, inputs.v[count - 1]);
    if (count != inputs.len)
        tn_fail(c, TN_BAD_MODEL, "its subgraph has %d inputs, but is given %d; export the model again", count,
                inputs.len);
    return tn_mx_import_nodes(c, &scope, scope.graph->heads);
}
