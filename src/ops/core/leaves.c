/* Nodes that read no others. */
#include "ops/ops.h"

static tn_expr *item_at(tn_ctx *c, tn_exprs items, tn_expr *index, int first, int end) {
    int middle = (first + end) / 2;
    if (middle == first) return items.v[first];
    return tn_select(c, tn_lt(c, index, tn_index(c, middle)), item_at(c, items, index, first, middle),
                     item_at(c, items, index, middle, end));
}

static tn_compute define_values(tn_ctx *c, const tn_node *n) {
    tn_compute d = tn_begin_compute(c, n->shape);
    d.value = item_at(c, tn_values_of(n)->items, tn_flat_index(c, n->shape, d.at), 0, tn_values_of(n)->items.len);
    return d;
}

const tn_op tn_op_input = {"input", .has_effect = true,
                           .attributes = TN_ATTRIBUTES(tn_input_attrs, TN_FIELD(tn_input_attrs, index))};
const tn_op tn_op_constant = {"constant",
                              .attributes = TN_ATTRIBUTES(tn_constant_attrs, TN_FIELD(tn_constant_attrs, data))};
const tn_op tn_op_values = {"values", define_values,
                            .attributes = TN_ATTRIBUTES(tn_values_attrs, TN_FIELD(tn_values_attrs, items))};

tn_node *tn_input(tn_ctx *c, const char *name, tn_dtype dtype, tn_exprs shape) {
    tn_node *n =
        tn_add_node(c, (tn_node){&tn_op_input, dtype, shape, .attrs = &(tn_input_attrs){c->graph->inputs.len}});
    n->name = name;
    TN_PUSH(c, c->graph->inputs, n);
    return n;
}

tn_node *tn_constant(tn_ctx *c, tn_dtype dtype, tn_exprs shape, const void *data) {
    TN_ASSERT(c, tn_is_static(shape));
    /* In the outermost graph, every body can read it. */
    tn_graph *current = c->graph;
    while (c->graph->outer) c->graph = c->graph->outer;
    tn_node *n = tn_add_node(c, (tn_node){&tn_op_constant, dtype, shape, .attrs = &(tn_constant_attrs){data}});
    c->graph = current;
    return n;
}

tn_node *tn_scalar(tn_ctx *c, tn_dtype dtype, double value) {
    return tn_values(c, dtype, (tn_exprs){0}, TN_EXPRS(c, tn_number(c, dtype, value)));
}

tn_node *tn_values(tn_ctx *c, tn_dtype dtype, tn_exprs shape, tn_exprs items) {
    TN_ASSERT(c, tn_is_int(tn_element_count(c, shape), items.len));
    tn_exprs typed = {0};
    TN_EACH (item, items) TN_PUSH(c, typed, tn_cast(c, dtype, item));
    if (!tn_is_static(typed))
        return tn_add_node(c, (tn_node){&tn_op_values, dtype, shape, .attrs = &(tn_values_attrs){typed}});
    void *data = tn_alloc(c, (size_t)typed.len * (size_t)tn_dtypes[dtype].bytes);
    for (int i = 0; i < typed.len; i++) tn_set_value(dtype, data, i, typed.v[i]->value);
    return tn_constant(c, dtype, shape, data);
}

bool tn_known_items(tn_ctx *c, const tn_node *n, tn_exprs *items) {
    *items = (tn_exprs){0};
    if (n->op == &tn_op_values) *items = tn_exprs_of(c, tn_values_of(n)->items.v, tn_values_of(n)->items.len);
    if (n->op == &tn_op_constant)
        for (int64_t i = 0, count = tn_static_count(c, n); i < count; i++)
            TN_PUSH(c, *items, tn_const(c, n->dtype, tn_get_value(n->dtype, tn_constant_of(n)->data, i)));
    return n->op == &tn_op_values || n->op == &tn_op_constant;
}

tn_expr *tn_sole_constant(tn_ctx *c, const tn_node *n) {
    if (n->op != &tn_op_constant || tn_static_count(c, n) != 1) return NULL;
    return tn_const(c, n->dtype, tn_get_value(n->dtype, tn_constant_of(n)->data, 0));
}
