/* If and Loop. Each is one node that owns its bodies, with a `result` node for each tensor that it gives. */
#include "ir/print.h"
#include "ops/ops.h"

/* A body may hold checks, and defines its results' symbols, so neither of these is ever dead. */
const tn_op tn_op_if = {"if", .has_effect = true};
const tn_op tn_op_loop = {"loop", .has_effect = true,
                          .attributes =
                              TN_ATTRIBUTES(tn_loop_attrs, TN_FIELD(tn_loop_attrs, max_iterations),
                                            TN_FIELD(tn_loop_attrs, iteration), TN_FIELD(tn_loop_attrs, iterations))};
const tn_op tn_op_parameter = {"parameter", .has_effect = true,
                               .attributes = TN_ATTRIBUTES(tn_parameter_attrs, TN_FIELD(tn_parameter_attrs, index))};
const tn_op tn_op_result = {"result", .has_effect = true,
                            .attributes = TN_ATTRIBUTES(tn_result_attrs, TN_FIELD(tn_result_attrs, index))};

static tn_expr *new_dim(tn_ctx *c) {
    tn_expr *dim = tn_symbol(c, "", 0, TN_MAX_DIM);
    dim->name = tn_format(c, "n%d", dim->id);
    return dim;
}

static tn_node *as_condition(tn_ctx *c, tn_node *condition) {
    if (condition->dtype != TN_BOOL)
        tn_fail(c, TN_BAD_MODEL, "its condition must be bool, but is %s", tn_dtypes[condition->dtype].name);
    tn_same_dim(c, tn_element_count(c, condition->shape), tn_index(c, 1),
                "its condition has {0} elements, but must have 1");
    return tn_reshape(c, condition, (tn_exprs){0});
}

static void require_alike(tn_ctx *c, const char *noun, int nth, const tn_node *a, const tn_node *b) {
    if (a->dtype == b->dtype && tn_rank(a) == tn_rank(b)) return;
    tn_fail(c, a->dtype == b->dtype ? TN_UNSUPPORTED : TN_BAD_MODEL,
            "%s %d may be %s%s or %s%s, but must have one type and number of axes", noun, nth, tn_dtypes[a->dtype].name,
            tn_shape_text(c, a->shape), tn_dtypes[b->dtype].name, tn_shape_text(c, b->shape));
}

static void add_result(tn_ctx *c, tn_nodes *results, tn_node *owner, tn_dtype dtype, tn_exprs shape) {
    TN_PUSH(
        c, *results,
        tn_add_node(c, (tn_node){&tn_op_result, dtype, shape, TN_NODES(c, owner), &(tn_result_attrs){results->len}}));
}

tn_nodes tn_if_nodes(tn_ctx *c, tn_node *condition, tn_graph *then, tn_graph *otherwise) {
    if (then->outputs.len != otherwise->outputs.len)
        tn_fail(c, TN_BAD_MODEL, "one branch has %d outputs and the other %d", then->outputs.len,
                otherwise->outputs.len);
    tn_nodes in = TN_NODES(c, as_condition(c, condition)), results = {0};
    tn_node *owner = tn_add_node(c, (tn_node){&tn_op_if, TN_BOOL, .in = in, .bodies = {then, otherwise}});
    for (int i = 0; i < then->outputs.len; i++) {
        const tn_node *a = then->outputs.v[i], *b = otherwise->outputs.v[i];
        require_alike(c, "output", i, a, b);
        tn_exprs shape = {0};
        for (int axis = 0; axis < tn_rank(a); axis++)
            TN_PUSH(c, shape, a->shape.v[axis] == b->shape.v[axis] ? a->shape.v[axis] : new_dim(c));
        add_result(c, &results, owner, a->dtype, shape);
    }
    return results;
}

/* Builds the body, assuming the shapes in `carried`. If a size turns out to change between iterations, this makes it a
 * symbol and returns NULL. */
static tn_graph *try_body(tn_ctx *c, tn_expr *iteration, tn_nodes carried, tn_loop_body build, void *state) {
    tn_graph *body = tn_begin_graph(c);
    TN_EACH (n, carried)
        TN_PUSH(c, body->inputs,
                tn_add_node(c, (tn_node){&tn_op_parameter, n->dtype, n->shape,
                                         .attrs = &(tn_parameter_attrs){body->inputs.len}}));
    tn_nodes outputs = build(c, iteration, tn_nodes_of(c, body->inputs.v, carried.len), state);
    if (outputs.len <= carried.len)
        tn_fail(c, TN_BAD_MODEL, "its body has %d outputs, but needs a condition and %d carried values", outputs.len,
                carried.len);
    outputs.v[0] = as_condition(c, outputs.v[0]);
    tn_end_graph(c, outputs);
    for (int i = 0; i < carried.len; i++) {
        tn_node *assumed = carried.v[i], *next = outputs.v[i + 1];
        require_alike(c, "carried value", i, assumed, next);
        for (int axis = 0; axis < tn_rank(next); axis++) {
            tn_expr *dim = assumed->shape.v[axis];
            if (dim == next->shape.v[axis] || !tn_predates(c, TN_EXPRS(c, dim), iteration)) continue;
            assumed->shape = tn_exprs_with(c, assumed->shape, axis, new_dim(c));
            body = NULL;
        }
    }
    return body;
}

static bool always_true(tn_ctx *c, const tn_node *condition) {
    tn_expr *value = tn_sole_constant(c, condition);
    return value && value->value.i;
}

tn_nodes tn_loop_nodes(tn_ctx *c, tn_expr *max, tn_node *condition, tn_nodes initial, tn_loop_body build, void *state) {
    tn_nodes in = TN_NODES(c, condition ? as_condition(c, condition) : tn_scalar(c, TN_BOOL, true)), carried = {0},
             results = {0};
    TN_EACH (n, initial) {
        TN_PUSH(c, in, n);
        TN_PUSH(c, carried, tn_copy(c, &(tn_node){.dtype = n->dtype, .shape = n->shape}, sizeof *n));
    }
    tn_expr *iteration = new_dim(c), *limit = tn_index(c, TN_MAX_DIM);
    tn_graph *body = NULL;
    while (!body) body = try_body(c, iteration, carried, build, state);

    bool is_counted = max && always_true(c, in.v[0]) && always_true(c, body->outputs.v[0]);
    max = max ? tn_clamp(c, max, tn_index(c, 0), limit) : limit;
    tn_expr *iterations = is_counted ? max : new_dim(c);
    tn_loop_attrs attrs = {max, iteration, iterations};
    tn_node *owner = tn_add_node(c, (tn_node){&tn_op_loop, TN_BOOL, .in = in, .attrs = &attrs, .bodies = {body}});
    TN_EACH (n, carried) add_result(c, &results, owner, n->dtype, n->shape);
    for (int i = carried.len + 1; i < body->outputs.len; i++) {
        tn_exprs shape = TN_EXPRS(c, iterations);
        TN_EACH (dim, body->outputs.v[i]->shape)
            TN_PUSH(c, shape, tn_predates(c, TN_EXPRS(c, dim), iteration) ? dim : new_dim(c));
        add_result(c, &results, owner, body->outputs.v[i]->dtype, shape);
    }
    return results;
}
