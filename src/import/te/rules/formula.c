/* Axes, reads, computes and reductions. */
#include "import/common/driver.h"
#include "import/te/bounds.h"
#include "import/te/tensors.h"

static tn_te_object run_axis(tn_ctx *c, const tn_te_call *op) {
    tn_expr *start = tn_te_bound(c, op->args.v[0], "its start"), *end = tn_te_bound(c, op->args.v[1], "its end");
    tn_te_axis axis = {
        .start = start, .extent = tn_sub(c, end, start), .is_opaque = (start->has | end->has) & TN_HAS_READ};
    axis.counter =
        axis.is_opaque ? tn_new_var(c, TN_VAR_LOCAL, "i", TN_INDEX, 1) : tn_new_position(c, "i", axis.extent);
    return (tn_te_object){TN_TE_SCALAR, .expr = axis.is_opaque ? axis.counter : tn_add(c, start, axis.counter),
                          .axis = tn_copy(c, &axis, sizeof axis)};
}

static tn_te_axis_list axes_in(tn_ctx *c, const tn_te_object *list) {
    tn_te_objects items = tn_te_items(c, list, "its axes");
    tn_te_axis_list axes = {0};
    TN_EACH (item, items) {
        if (!item->axis)
            tn_fail(c, TN_BAD_MODEL, "a scalar expression is reduced over axes from te.reduce_axis, and no others");
        TN_PUSH(c, axes, item->axis);
    }
    return axes;
}

static tn_te_object run_read(tn_ctx *c, const tn_te_call *op) {
    const tn_te_object *x = op->args.v[0];
    if (!x || x->kind != TN_TE_BUFFER) x = tn_te_expect(c, x, TN_TE_TENSOR, "what it reads");
    tn_exprs position = tn_te_position(c, x, op->args.v[1]);
    return tn_te_of_scalar(tn_te_check_position(c, op, x, position, tn_read(c, x->node, position)));
}

static tn_te_object run_compute(tn_ctx *c, const tn_te_call *op) {
    const char *name = tn_te_name(c, op->args.v[2]);
    const tn_te_object *body = op->args.v[1];
    tn_expr *value = tn_te_scalar(c, body, "its value");
    if (body->expr) value = tn_te_convert(c, body, tn_te_stored_type(body));
    if (name && !op->replay->caller) c->graph->layer = name;
    tn_node *n = tn_te_define_tensor(c, op->replay, axes_in(c, op->args.v[0]), value);
    if (!op->replay->caller) tn_name_result(n, name);
    return (tn_te_object){TN_TE_TENSOR, .node = n, .text = name};
}

/* Bools are counted as integers, and only bools can be combined as "all" and "any" do. */
static tn_dtype reduced_type(tn_ctx *c, tn_opcode combine, tn_dtype dtype) {
    if ((combine == TN_AND || combine == TN_OR) && dtype != TN_BOOL)
        tn_fail(c, TN_BAD_MODEL, "its operand must be bool, but is %s; compare it, as in x != 0",
                tn_dtypes[dtype].name);
    return dtype == TN_BOOL && (combine == TN_ADD || combine == TN_MUL) ? TN_I64 : dtype;
}

static tn_te_object run_reduce(tn_ctx *c, const tn_te_call *op) {
    const tn_te_object *x = op->args.v[0];
    tn_opcode combine = (tn_opcode)op->variant;
    if (x && x->expr) {
        tn_expr *value = tn_te_convert(c, x, reduced_type(c, combine, tn_te_stored_type(x)));
        return tn_te_of_scalar(tn_te_reduction(c, op->replay, combine, axes_in(c, op->args.v[1]), value));
    }
    tn_node *n = tn_te_tensor(c, op, x, "its operand");
    tn_ints axes = tn_te_axes(c, op->args.v[1], n);
    n = tn_reduce(c, combine, tn_cast_node(c, reduced_type(c, combine, n->dtype), n), axes);
    return tn_te_of_tensor(tn_te_flag(c, op->args.v[2], false) ? n : tn_squeeze(c, n, axes));
}

const tn_te_rule tn_te_formula_rules[] = {
    {"axis", 2, 2, run_axis},
    {"read", 2, 2, run_read},
    {"compute", 2, 3, run_compute},
    {"sum", 1, 3, run_reduce, TN_ADD},
    {"prod", 1, 3, run_reduce, TN_MUL},
    {"reduce_min", 1, 3, run_reduce, TN_MINIMUM},
    {"reduce_max", 1, 3, run_reduce, TN_MAXIMUM},
    {"reduce_all", 1, 3, run_reduce, TN_AND},
    {"reduce_any", 1, 3, run_reduce, TN_OR},
    {0},
};
