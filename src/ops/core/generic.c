/* The operator that is any formula. No pass looks inside it, and every target can run it. */
#include "ir/expr/walk.h"
#include "ops/ops.h"

static tn_expr *to_operand(tn_ctx *c, tn_expr *e, void *state) {
    tn_nodes *in = state;
    if (e->op != TN_READ) return e;
    if (tn_nodes_find(*in, e->node) < 0) TN_PUSH(c, *in, e->node);
    return tn_build(c, &(tn_expr){TN_OPERAND, e->dtype, 1, e->arity, e->arg, .number = tn_nodes_find(*in, e->node)});
}

static tn_expr *to_read(tn_ctx *c, tn_expr *e, void *state) {
    const tn_nodes *in = state;
    return e->op == TN_OPERAND ? tn_read(c, in->v[e->number], (tn_exprs){e->arg, e->arity}) : e;
}

static tn_compute rewritten(tn_ctx *c, const tn_compute *compute, tn_expr_rewriter rewriter, tn_nodes *in) {
    tn_exprs exprs = tn_compute_exprs(c, compute);
    for (int i = 0; i < exprs.len; i++) exprs.v[i] = tn_rewrite(c, exprs.v[i], TN_HAS_READ, rewriter, in);
    return tn_with_exprs(c, *compute, exprs);
}

static tn_compute define_compute(tn_ctx *c, const tn_node *n) {
    tn_nodes in = n->in;
    return rewritten(c, tn_compute_of(n)->definition, to_read, &in);
}

const tn_op tn_op_compute = {"compute", define_compute,
                             .attributes = TN_ATTRIBUTES(tn_compute_attrs, TN_FIELD(tn_compute_attrs, definition))};

tn_node *tn_compute_node(tn_ctx *c, const char *label, const tn_compute *compute) {
    tn_node n = {&tn_op_compute, compute->value->dtype, compute->shape, .label = label};
    tn_compute stored = rewritten(c, compute, to_operand, &n.in);
    tn_compute_attrs attrs = {tn_copy(c, &stored, sizeof stored)};
    n.attrs = &attrs;
    return tn_add_node(c, n);
}

static tn_expr *as_index(tn_ctx *c, tn_expr *pick) {
    if (!tn_is_integer(pick->dtype))
        tn_fail(c, TN_BAD_MODEL, "its indices must be integers, but are %s", tn_dtypes[pick->dtype].name);
    if (pick->dtype == TN_U64) pick = tn_min(c, pick, tn_int(c, TN_U64, INT64_MAX));
    return tn_cast(c, TN_INDEX, pick);
}

tn_expr *tn_from_end(tn_ctx *c, tn_expr *pick, tn_expr *size) {
    tn_expr *zero = tn_index(c, 0), *index = as_index(c, pick);
    return tn_add(c, index, tn_select(c, tn_lt(c, index, zero), size, zero));
}

tn_expr *tn_check_index(tn_ctx *c, tn_expr *value, tn_expr *pick, tn_expr *size) {
    tn_expr *index = as_index(c, pick);
    tn_expr *is_valid = tn_and(c, tn_le(c, tn_times(c, size, -1), index), tn_lt(c, index, size));
    return tn_check(c, value, is_valid, "index {0} is out of range for an axis of size {1}", index, size);
}
