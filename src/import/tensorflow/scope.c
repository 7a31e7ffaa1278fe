#include "import/tensorflow/scope.h"

#include "import/tensorflow/rule.h"

static void define_all(tn_ctx *c, tn_tf_scope *scope, const tn_tf_vertex *v, tn_tf_values values) {
    tn_map_put(c, &scope->values_of, v, tn_copy(c, &values, sizeof values));
    if (scope->depth > 0 || !v->node) return;
    TN_EACH (value, values)
        if (value.kind == TN_TF_IS_TENSOR) tn_name_result(value.tensor, tn_tf_tensor_name(c, v->node, value_at));
}

void tn_tf_define(tn_ctx *c, tn_tf_scope *scope, const tn_tf_vertex *v, tn_tf_value value) {
    define_all(c, scope, v, (tn_tf_values){tn_copy(c, &value, sizeof value), 1});
}

static tn_tf_value look_up(tn_ctx *c, const tn_tf_scope *scope, tn_tf_edge edge) {
    const tn_tf_values *values = NULL;
    for (; scope && !values; scope = scope->outer) values = tn_map_get(&scope->values_of, edge.from);
    TN_ASSERT(c, values);
    if (edge.slot >= values->len)
        tn_fail(c, TN_BAD_MODEL, "there is no tensor '%s': that node has %d output%s",
                tn_tf_tensor_name(c, edge.from->node, edge.slot), values->len, values->len == 1 ? "" : "s");
    return values->v[edge.slot];
}

static tn_tf_values look_up_all(tn_ctx *c, const tn_tf_scope *scope, tn_tf_edges edges) {
    tn_tf_values values = {0};
    TN_EACH (edge, edges) TN_PUSH(c, values, look_up(c, scope, edge));
    return values;
}

typedef struct {
    const tn_tf_scope *scope;
    const tn_tf_construct *construct;
} nested;

static tn_tf_values import_body(tn_ctx *c, void *state, int nth, tn_tf_values inputs) {
    const nested *in = state;
    tn_tf_scope scope = {in->scope->import, in->scope, in->scope->depth + 1};
    TN_EACH (value, inputs) tn_tf_define(c, &scope, in->construct->variables.v[value_at], value);
    return tn_tf_import_plan(c, &scope, &in->construct->bodies[nth]);
}

static bool is_invariant(const tn_tf_vertex *variable) {
    const tn_tf_vertex *source = tn_tf_origin(variable->in.v[1].from->in.v[0]).from;
    return source->role == TN_TF_SWITCH && tn_tf_origin(source->in.v[0]).from == variable;
}

static void import_loop(tn_ctx *c, tn_tf_scope *scope, const tn_tf_construct *loop) {
    tn_tf_values initial = {0};
    bool *invariants = TN_NEW(c, bool, loop->variables.len);
    TN_EACH (v, loop->variables) {
        TN_PUSH(c, initial, look_up(c, scope, v->in.v[0]));
        invariants[v_at] = is_invariant(v);
    }
    nested in = {scope, loop};
    tn_tf_values results = import_body(c, &in, TN_TF_LEAVE, tn_tf_loop(c, initial, invariants, import_body, &in));
    TN_EACH (v, loop->results) tn_tf_define(c, scope, v, results.v[v_at]);
}

/* A Merge's second output is which of its inputs had a value. */
static tn_node *merged_input(tn_ctx *c, const tn_tf_vertex *merge, tn_node *selector) {
    tn_expr *side = tn_cast(c, TN_I64, tn_operand(c, 0, selector->dtype));
    tn_expr *input = tn_int(c, TN_I32, merge->given_order.v[merge->in.len - 1]);
    for (int i = 0; i + 1 < merge->in.len; i++)
        input = tn_select(c, tn_eq(c, side, tn_int(c, TN_I64, i)), tn_int(c, TN_I32, merge->given_order.v[i]), input);
    return tn_map_node(c, TN_NODES(c, selector), input);
}

static void import_conditional(tn_ctx *c, tn_tf_scope *scope, const tn_tf_construct *conditional) {
    tn_node *selector = tn_tf_tensor_of(c, look_up(c, scope, conditional->condition), "its condition");
    int sides = conditional->results.v[0]->in.len;
    tn_tf_values results = tn_tf_choose(c, selector, sides, import_body, &(nested){scope, conditional});
    TN_EACH (v, conditional->results) {
        tn_tf_values both = {0};
        TN_PUSH(c, both, results.v[v_at]);
        TN_PUSH(c, both, tn_tf_tensor_value(merged_input(c, v, selector)));
        define_all(c, scope, v, both);
    }
}

static tn_node_view view(const void *vertex) { return tn_tf_view(((const tn_tf_vertex *)vertex)->node); }

/* The node that stands for a loop or a conditional runs no rule, so nothing reads its attributes. */
static tn_attrs attributes(tn_ctx *c, void *scope, const void *vertex) {
    (void)c, (void)scope;
    const tn_tf_vertex *v = vertex;
    return v->construct ? (tn_attrs){0} : v->node->attributes;
}

static void apply(tn_ctx *c, void *scope, const void *vertex, tn_attr_reader *attrs) {
    const tn_tf_vertex *v = vertex;
    if (v->construct) {
        (v->construct->region ? import_loop : import_conditional)(c, scope, v->construct);
        return;
    }
    const tn_tf_rule *rule = v->node->rule;
    tn_tf_call op = {v->node, rule->variant, attrs, .values = look_up_all(c, scope, v->in), .scope = scope};
    for (int i = 0; i < op.values.len && !rule->takes_any; i++)
        TN_PUSH(c, op.in, tn_tf_tensor_of(c, op.values.v[i], "an input"));
    tn_node *only = rule->import(c, &op);
    if (only) tn_tf_give(c, &op, only);
    define_all(c, scope, v, op.results);
}

const tn_importer tn_tf_importer = {view, attributes, apply, &tn_tf_attr_style};

tn_tf_values tn_tf_import_plan(tn_ctx *c, tn_tf_scope *scope, const tn_tf_plan *plan) {
    tn_import_nodes(c, &scope->import->driver, scope, plan->steps, true);
    return look_up_all(c, scope, plan->outputs);
}

tn_tf_values tn_tf_import_call(tn_ctx *c, const tn_tf_scope *caller, const tn_tf_function *function,
                               tn_tf_values arguments) {
    if (arguments.len != function->linked.given.len)
        tn_fail(c, TN_BAD_MODEL, "it passes %d values to the function '%s', which takes %d", arguments.len,
                function->graph->function, function->linked.given.len);
    tn_tf_scope scope = {caller->import, .depth = caller->depth + 1};
    if (scope.depth > TN_TF_DEEPEST)
        tn_fail(c, TN_UNSUPPORTED, "its functions are recursive, or nested more than %d deep", TN_TF_DEEPEST);
    TN_EACH (v, function->linked.given) tn_tf_define(c, &scope, v, arguments.v[v_at]);
    return tn_tf_import_plan(c, &scope, &function->plan);
}
