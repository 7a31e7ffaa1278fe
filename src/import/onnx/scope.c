/* The walk over a graph's nodes. It recurses only into bodies. */
#include "import/onnx/scope.h"

#include <string.h>

#include "ir/graph/limits.h"

enum { DEEPEST = 64 };

void tn_onnx_define(tn_ctx *c, tn_onnx_scope *scope, const char *name, tn_onnx_value value) {
    if (scope->depth == 0 && value.tensor && !value.tensor->name) value.tensor->name = name;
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

static tn_onnx_attribute *find_attribute(tn_onnx_attributes attributes, const char *name) {
    TN_EACH (attribute, attributes)
        if (strcmp(attribute->name, name) == 0) return attribute;
    return NULL;
}

/* In a function, an attribute may take its value from the call. NULL if that gives none. */
static tn_onnx_attribute *resolve(tn_ctx *c, const tn_onnx_call *caller, tn_onnx_attribute *attribute) {
    if (!*attribute->reference) return attribute;
    if (!caller) tn_fail(c, TN_BAD_MODEL, "its attribute '%s' refers to a function's, outside any", attribute->name);
    tn_onnx_attribute *given = find_attribute(caller->attributes, attribute->reference);
    if (!given) given = find_attribute(caller->node->function->defaults, attribute->reference);
    if (!given) return NULL;
    if (given->graph)
        tn_fail(c, TN_UNSUPPORTED, "a graph cannot be passed to a function; inline the function with onnx.inliner");
    given = tn_copy(c, given, sizeof *given);
    given->name = attribute->name;
    return given;
}

static tn_onnx_call begin_call(tn_ctx *c, tn_onnx_scope *scope, const tn_onnx_node *node) {
    tn_onnx_call op = {node, (int)node->opset, .scope = scope};
    TN_EACH (name, node->inputs) TN_PUSH(c, op.values, *name ? look_up(c, scope, name) : (tn_onnx_value){0});
    TN_EACH (attribute, node->attributes) {
        tn_onnx_attribute *resolved = resolve(c, scope->caller, attribute);
        if (resolved) TN_PUSH(c, op.attributes, resolved);
    }
    op.was_read = TN_NEW(c, bool, op.attributes.len);
    op.results = (tn_onnx_values){TN_NEW(c, tn_onnx_value, node->outputs.len), node->outputs.len};
    return op;
}

static void check_count(tn_ctx *c, const tn_onnx_call *op, const char *noun, int count, int least, int max) {
    if (count < least || count > max)
        tn_check_count(c, noun, count, least, max, tn_format(c, "in opset %d it ", op->opset));
}

static void take_inputs(tn_ctx *c, tn_onnx_call *op, const tn_onnx_rule *rule) {
    int count = op->values.len;
    bool is_variadic = rule->max_inputs == TN_ONNX_MANY;
    check_count(c, op, "input", count, rule->least_inputs, rule->max_inputs);
    while (!is_variadic && op->values.len < rule->max_inputs) TN_PUSH(c, op->values, (tn_onnx_value){0});
    TN_EACH (value, op->values) TN_PUSH(c, op->in, value.tensor);
    op->in.len = op->values.len = count;
    for (int i = 0; i < count && !rule->takes_any; i++) {
        if (op->in.v[i]) continue;
        if (op->values.v[i].kind != TN_ONNX_ABSENT)
            tn_fail(c, TN_BAD_MODEL, "its input '%s' is a sequence or an empty optional, but must be a tensor",
                    op->node->inputs.v[i]);
        if (i < rule->least_inputs || is_variadic)
            tn_fail(c, TN_BAD_MODEL, "its input %d is left out, but is required", i + 1);
    }
}

static void apply_rule(tn_ctx *c, tn_onnx_call *op, const tn_onnx_rule *rule) {
    if (!tn_onnx_resolve_variants(c, op)) return;
    take_inputs(c, op, rule);
    check_count(c, op, "output", op->results.len, 1, rule->max_outputs);
    op->variant = rule->variant;
    tn_node *first = rule->import(c, op);
    if (first) tn_onnx_set_output(op, 0, first);
}

static void inline_function(tn_ctx *c, tn_onnx_call *op, tn_onnx_function *f) {
    check_count(c, op, "input", op->values.len, 0, f->body.inputs.len);
    check_count(c, op, "output", op->results.len, 1, f->body.outputs.len);
    TN_EACH (name, f->attribute_names) tn_onnx_ignore(op, name);
    TN_EACH (attribute, f->defaults) tn_onnx_ignore(op, attribute->name);
    tn_onnx_scope scope = tn_onnx_inner_scope(c, op->scope);
    scope.outer = NULL;
    scope.caller = op;
    for (int i = 0; i < f->body.inputs.len; i++)
        tn_onnx_define(c, &scope, f->body.inputs.v[i]->name, i < op->values.len ? op->values.v[i] : (tn_onnx_value){0});
    tn_onnx_values results = tn_onnx_import_plan(c, &scope, tn_onnx_plan_body(c, &f->body));
    for (int i = 0; i < results.len; i++) tn_onnx_set_value(op, i, results.v[i]);
}

static void check_attributes(tn_ctx *c, const tn_onnx_call *op) {
    for (int i = 0; i < op->attributes.len; i++) {
        const tn_onnx_attribute *attribute = op->attributes.v[i];
        if (op->was_read[i]) continue;
        if (find_attribute(op->attributes, attribute->name) != attribute)
            tn_fail(c, TN_BAD_MODEL, "it has the attribute '%s' twice", attribute->name);
        tn_fail(c, TN_UNSUPPORTED,
                "its attribute '%s' is not one that Tenon knows for this operator in opset %d; check the model with "
                "onnx.checker, or export it again",
                attribute->name, op->opset);
    }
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

void tn_onnx_push_node_context(tn_ctx *c, const tn_onnx_node *node) {
    tn_push_context(c, "node '%s' (%s)", tn_onnx_node_name(node), node->op);
}

int tn_onnx_import_step(tn_ctx *c, tn_onnx_scope *scope, const tn_onnx_plan *plan, int at, int end) {
    const tn_onnx_node *node = plan->nodes.v[at];
    tn_onnx_push_node_context(c, node);
    tn_count_nodes(c, &scope->import->nodes, 1);
    if (!scope->caller) c->graph->layer = tn_onnx_node_name(node);
    tn_onnx_call op = begin_call(c, scope, node);
    if (node->function) inline_function(c, &op, node->function);
    else apply_rule(c, &op, node->rule);
    if (!tn_onnx_is_undecided(&op)) check_attributes(c, &op);
    if (!op.fork) tn_onnx_define_results(c, scope, node, op.results);
    tn_pop_context(c);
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
