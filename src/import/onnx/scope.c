/* Imports a graph's nodes through the common driver. It recurses only into bodies. */
#include "import/onnx/scope.h"

enum { DEEPEST = 64 };

void tn_onnx_define(tn_ctx *c, tn_onnx_scope *scope, const char *name, tn_onnx_value value) {
    if (scope->depth == 0) tn_name_result(value.tensor, name);
    tn_map_put_string(c, &scope->values, name, tn_copy(c, &value, sizeof value));
}

static tn_onnx_value look_up(tn_ctx *c, const tn_onnx_scope *scope, const char *name) {
    for (const tn_onnx_scope *in = scope; in; in = in->outer) {
        const tn_onnx_value *value = tn_map_get_string(&in->values, name);
        if (!value) continue;
        bool is_from_outside = value->tensor && in->ties.from.len < scope->ties.from.len;
        return is_from_outside ? tn_onnx_tensor_value(tn_onnx_apply_ties(c, scope->ties, value->tensor)) : *value;
    }
    tn_fail(c, TN_BAD_MODEL, "it reads '%s', which nothing defines; export the model again", name);
}

tn_onnx_scope tn_onnx_inner_scope(tn_ctx *c, const tn_onnx_scope *outer) {
    if (outer->depth >= DEEPEST)
        tn_fail(c, TN_UNSUPPORTED, "subgraphs and functions are nested more than %d deep, or a function calls itself",
                DEEPEST);
    return (tn_onnx_scope){outer->import, outer, outer->caller, outer->depth + 1, outer->facts, outer->ties};
}

static tn_node_view view(const void *item) {
    const tn_onnx_node *node = item;
    const tn_onnx_rule *rule = node->rule;
    const tn_onnx_graph *body = node->function ? &node->function->body : NULL;
    tn_node_view v = {tn_onnx_node_name(node), node->op, rule || body, .opset = node->opset};
    if (!rule && !body) return v;
    v.inputs = (tn_arity){node->inputs.len, rule ? rule->least_inputs : 0, rule ? rule->max_inputs : body->inputs.len};
    v.outputs = (tn_arity){node->outputs.len, 1, rule ? rule->max_outputs : body->outputs.len};
    return v;
}

/* In a function, an attribute may take its value from the call. Returns NULL if the call gives none. */
static tn_attr *resolve(tn_ctx *c, const tn_onnx_call *caller, tn_attr *attribute) {
    if (attribute->kind != TN_ATTR_REFERENCE) return attribute;
    if (!caller) tn_fail(c, TN_BAD_MODEL, "its attribute '%s' refers to a function's, outside any", attribute->name);
    tn_attr *given = tn_find_attr(caller->attrs->list, attribute->object);
    if (!given) given = tn_find_attr(caller->node->function->defaults, attribute->object);
    if (!given) return NULL;
    if (given->kind == TN_ATTR_GRAPH)
        tn_fail(c, TN_UNSUPPORTED, "a graph cannot be passed to a function; inline the function with onnx.inliner");
    given = tn_copy(c, given, sizeof *given);
    given->name = attribute->name;
    return given;
}

static tn_attrs attributes(tn_ctx *c, void *call, const void *node) {
    const tn_onnx_call *op = call;
    tn_attrs resolved = {0};
    TN_EACH (attribute, ((const tn_onnx_node *)node)->attributes) {
        tn_attr *given = resolve(c, op->scope->caller, attribute);
        if (given) TN_PUSH(c, resolved, given);
    }
    return resolved;
}

static void take_inputs(tn_ctx *c, tn_onnx_call *op, const tn_onnx_rule *rule) {
    int count = op->values.len;
    TN_EACH (value, op->values) {
        TN_PUSH(c, op->in, value.tensor);
        if (value.tensor || rule->takes_any) continue;
        if (value.kind != TN_ONNX_ABSENT)
            tn_fail(c, TN_BAD_MODEL, "its input '%s' is a sequence or an empty optional, but must be a tensor",
                    op->node->inputs.v[value_at]);
        tn_check_omitted_input(c, value_at, rule->least_inputs, rule->max_inputs);
    }
    tn_pad_inputs(c, &op->in, rule->max_inputs);
    while (rule->max_inputs != TN_VARIADIC && op->values.len < rule->max_inputs)
        TN_PUSH(c, op->values, (tn_onnx_value){0});
    op->values.len = count;
}

static void apply_rule(tn_ctx *c, tn_onnx_call *op, const tn_onnx_rule *rule) {
    if (!tn_onnx_resolve_variants(c, op)) return;
    take_inputs(c, op, rule);
    op->variant = rule->variant;
    tn_node *first = rule->import(c, op);
    if (first) tn_onnx_set_output(op, 0, first);
}

static void inline_function(tn_ctx *c, tn_onnx_call *op, tn_onnx_function *f) {
    TN_EACH (attribute, op->attrs->list)
        op->attrs->was_read[attribute_at] =
            tn_has_word(f->attribute_names, attribute->name) || tn_find_attr(f->defaults, attribute->name);
    tn_onnx_scope scope = tn_onnx_inner_scope(c, op->scope);
    scope.outer = NULL;
    scope.caller = op;
    for (int i = 0; i < f->body.inputs.len; i++)
        tn_onnx_define(c, &scope, f->body.inputs.v[i]->name, i < op->values.len ? op->values.v[i] : (tn_onnx_value){0});
    tn_onnx_values results = tn_onnx_import_plan(c, &scope, tn_onnx_plan_body(c, &f->body));
    for (int i = 0; i < results.len; i++) tn_onnx_set_value(op, i, results.v[i]);
}

void tn_onnx_define_results(tn_ctx *c, tn_onnx_scope *scope, const tn_onnx_node *node, tn_onnx_values results) {
    for (int i = 0; i < node->outputs.len; i++) {
        const char *name = node->outputs.v[i];
        if (!*name || (scope->is_top && tn_map_get_string(&scope->import->cuts, name))) continue;
        if (i >= results.len || results.v[i].kind == TN_ONNX_ABSENT)
            tn_fail(c, TN_BAD_MODEL, "it names an output '%s' that it does not produce", name);
        tn_onnx_define(c, scope, name, results.v[i]);
    }
}

static void apply(tn_ctx *c, void *call, const void *item, tn_attr_reader *attrs) {
    tn_onnx_call *op = call;
    const tn_onnx_node *node = item;
    op->attrs = attrs;
    TN_EACH (name, node->inputs) TN_PUSH(c, op->values, *name ? look_up(c, op->scope, name) : (tn_onnx_value){0});
    op->results = (tn_onnx_values){TN_NEW(c, tn_onnx_value, node->outputs.len), node->outputs.len};
    if (node->function) inline_function(c, op, node->function);
    else apply_rule(c, op, node->rule);
    if (tn_onnx_is_undecided(op)) tn_attr_ignore_all(attrs); /* each branch will import the node again */
    if (!op->fork) tn_onnx_define_results(c, op->scope, node, op->results);
}

const tn_importer tn_onnx_importer = {view, attributes, apply, &tn_onnx_attr_style};

int tn_onnx_import_step(tn_ctx *c, tn_onnx_scope *scope, const tn_onnx_plan *plan, int at, int end) {
    const tn_onnx_node *node = plan->nodes.v[at];
    tn_onnx_call op = {node, (int)node->opset, .scope = scope};
    tn_import_node(c, &scope->import->driver, &op, node, !scope->caller);
    return op.fork ? tn_onnx_import_fork(c, &op, plan, at, end) : at + 1;
}

tn_onnx_values tn_onnx_import_plan(tn_ctx *c, tn_onnx_scope *scope, const tn_onnx_plan *plan) {
    TN_EACH (tensor, plan->initializers) {
        if (tn_map_get_string(&scope->values, tensor->name)) continue; /* it was only an input's default */
        tn_push_context(c, "initializer '%s'", tensor->name);
        tn_onnx_define(c, scope, tensor->name, tn_onnx_tensor_value(tn_onnx_constant(c, scope->import->model, tensor)));
        tn_pop_context(c);
    }
    const char *layer = c->graph->layer;
    for (int at = 0; at < plan->nodes.len;) at = tn_onnx_import_step(c, scope, plan, at, plan->nodes.len);
    tn_onnx_values outputs = {0};
    TN_EACH (name, plan->outputs) TN_PUSH(c, outputs, look_up(c, scope, name));
    c->graph->layer = layer;
    return outputs;
}

tn_onnx_values tn_onnx_import_body(tn_ctx *c, const tn_onnx_call *op, tn_onnx_graph *body, tn_onnx_values inputs) {
    tn_onnx_scope scope = tn_onnx_inner_scope(c, op->scope);
    if (body->inputs.len < inputs.len || body->inputs.len > inputs.len + body->initializers.len)
        tn_fail(c, TN_BAD_MODEL, "its subgraph has %d inputs, but must have %d", body->inputs.len, inputs.len);
    for (int i = 0; i < inputs.len; i++) tn_onnx_define(c, &scope, body->inputs.v[i]->name, inputs.v[i]);
    return tn_onnx_import_plan(c, &scope, tn_onnx_plan_body(c, body));
}
