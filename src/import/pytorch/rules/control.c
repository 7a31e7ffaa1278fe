/* torch.cond and torch.while_loop. Their arguments have no names, and their bodies read nothing but their operands. */
#include "import/pytorch/scope.h"

static const tn_pt_graph *body_at(tn_ctx *c, tn_pt_call *op, int nth) {
    const tn_pt_operand *body = tn_pt_nth(op, nth);
    if (!body || !body->arg->graph) tn_fail(c, TN_BAD_MODEL, "its argument %d is not a graph", nth + 1);
    return body->arg->graph;
}

static tn_pt_slots slots_at(tn_ctx *c, tn_pt_call *op, int nth) {
    const tn_pt_operand *list = tn_pt_nth(op, nth);
    tn_pt_slots slots = {0};
    for (int i = 0; list && i < list->items.len; i++) TN_PUSH(c, slots, list->items.v[i].slot);
    return slots;
}

static tn_node *import_cond(tn_ctx *c, tn_pt_call *op) {
    tn_node *condition = tn_as_scalar(c, tn_pt_convert(c, tn_pt_nth(op, 0), TN_BOOL), "its condition");
    const tn_pt_graph *bodies[] = {body_at(c, op, 1), body_at(c, op, 2)};
    tn_pt_slots operands = slots_at(c, op, 3);
    tn_expr *known = tn_sole_constant(c, condition);
    if (known) {
        op->out = tn_pt_import_body(c, op->scope, bodies[!known->value.i], operands);
        return NULL;
    }
    tn_graph *branches[2];
    for (int i = 0; i < 2; i++) {
        branches[i] = tn_begin_graph(c);
        tn_end_graph(c, tn_pt_import_body(c, op->scope, bodies[i], operands));
    }
    op->out = tn_if_nodes(c, condition, branches[0], branches[1]);
    return NULL;
}

typedef struct {
    tn_pt_scope *scope;
    const tn_pt_graph *test, *body;
    tn_pt_slots first, fixed;
} loop;

static tn_nodes run_on(tn_ctx *c, const loop *l, const tn_pt_graph *graph, tn_nodes carried) {
    if (carried.len != l->first.len)
        tn_fail(c, TN_BAD_MODEL, "its body gives %d values for %d", carried.len, l->first.len);
    tn_pt_slots inputs = {0};
    TN_EACH (x, carried) {
        bool is_number = l->first.v[x_at]->is_number;
        TN_PUSH(c, inputs,
                tn_pt_new_slot(c, is_number ? tn_as_scalar(c, x, "a number that it carries") : x, is_number));
    }
    TN_EACH (slot, l->fixed) TN_PUSH(c, inputs, slot);
    return tn_pt_import_body(c, l->scope, graph, inputs);
}

static tn_node *goes_on(tn_ctx *c, const loop *l, tn_nodes carried) {
    tn_nodes results = run_on(c, l, l->test, carried);
    if (results.len != 1) tn_fail(c, TN_BAD_MODEL, "its condition has %d results", results.len);
    return tn_cast_node(c, TN_BOOL, tn_as_scalar(c, results.v[0], "its condition"));
}

static tn_nodes iterate(tn_ctx *c, tn_expr *iteration, tn_nodes carried, void *state) {
    (void)iteration;
    const loop *l = state;
    tn_nodes next = run_on(c, l, l->body, carried), results = TN_NODES(c, goes_on(c, l, next));
    TN_EACH (x, next) TN_PUSH(c, results, x);
    return results;
}

static tn_node *import_while_loop(tn_ctx *c, tn_pt_call *op) {
    loop l = {op->scope, body_at(c, op, 0), body_at(c, op, 1), slots_at(c, op, 2), slots_at(c, op, 3)};
    tn_nodes first = {0};
    for (int i = 0; i < l.first.len; i++) TN_PUSH(c, first, tn_pt_as_result(c, tn_pt_nth(op, 2)->items.v[i]));
    op->out = tn_loop_nodes(c, NULL, goes_on(c, &l, first), first, iterate, &l);
    return NULL;
}

const tn_pt_rule tn_pt_control_rules[] = {
    {"higher_order.cond", import_cond, TN_PT_MOVES},
    {"higher_order.while_loop", import_while_loop, TN_PT_MOVES},
    {0},
};
