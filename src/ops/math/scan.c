/* The scan operator, and its sequential implementation. */
#include "ops/math/scan.h"

#include <math.h>

/* Returns log(exp(a) + exp(b)) without overflow. Equal operands get a gap of 0, since the difference of two equal
 * infinities would be NaN. A NaN operand propagates through the gap. */
static tn_expr *log_add_exp(tn_ctx *c, tn_expr *a, tn_expr *b) {
    tn_expr *gap = tn_select(c, tn_eq(c, a, b), tn_like(c, a, 0), tn_unary(c, TN_ABS, tn_sub(c, a, b)));
    return tn_add(c, tn_max(c, a, b), tn_unary(c, TN_LOG1P, tn_unary(c, TN_EXP, tn_unary(c, TN_NEG, gap))));
}

tn_expr *tn_scan_step(tn_ctx *c, tn_scan_kind kind, tn_expr *total, tn_expr *item) {
    if (kind == TN_SCAN_LOG_SUM_EXP) return log_add_exp(c, total, item);
    return tn_binary(c, kind == TN_SCAN_SUM ? TN_ADD : TN_MUL, total, item);
}

tn_expr *tn_scan_start(tn_ctx *c, tn_scan_kind kind, tn_dtype dtype) {
    static const double starts[] = {[TN_SCAN_SUM] = 0, [TN_SCAN_PRODUCT] = 1, [TN_SCAN_LOG_SUM_EXP] = -INFINITY};
    return tn_number(c, dtype, starts[kind]);
}

/* A long sum stays accurate by carrying each block's rounding error into the next (ir/loop/blocked_sums.h). That does
 * not work for the other kinds of scan, so long ones accumulate in float64. */
tn_dtype tn_scan_total_type(const tn_node *n) {
    tn_dtype wide = tn_dtypes[n->dtype].wide;
    bool is_long = tn_is_long_reduction(wide, n->shape.v[tn_scan_of(n)->axis], TN_REDUCTION_BLOCK);
    return is_long && tn_scan_of(n)->mode.kind != TN_SCAN_SUM ? TN_F64 : wide;
}

tn_running_total tn_begin_running_total(tn_ctx *c, const tn_node *n, tn_expr *start, tn_expr *items) {
    tn_scan_mode mode = tn_scan_of(n)->mode;
    tn_exprs total = TN_EXPRS(c, tn_variable(c, "total", start));
    return (tn_running_total){mode, n->dtype, tn_begin_blocked_sums(c, TN_ADD, total, items, TN_REDUCTION_BLOCK)};
}

tn_expr *tn_add_to_running_total(tn_ctx *c, const tn_running_total *r, tn_expr *item) {
    tn_expr *accumulator = r->blocks.accumulators.v[0], *total = tn_blocked_total(c, &r->blocks, 0);
    if (r->mode.exclusive) total = tn_let(c, "before", total);
    tn_assign(c, accumulator, tn_scan_step(c, r->mode.kind, accumulator, tn_cast(c, accumulator->dtype, item)));
    tn_count_terms(c, &r->blocks, 1);
    return tn_cast(c, r->dtype, total);
}

static void emit_scan(tn_ctx *c, const tn_node *n, const tn_source *in, tn_source out) {
    tn_scan_mode mode = tn_scan_of(n)->mode;
    int axis = (int)tn_scan_of(n)->axis;
    tn_exprs at = tn_for_nest(c, "i", tn_exprs_with(c, n->shape, axis, tn_index(c, 1)), true);
    tn_running_total total =
        tn_begin_running_total(c, n, tn_scan_start(c, mode.kind, tn_scan_total_type(n)), n->shape.v[axis]);
    tn_expr *step = tn_for(c, "step", n->shape.v[axis]);
    at.v[axis] = mode.reverse ? tn_sub(c, tn_plus(c, n->shape.v[axis], -1), step) : step;
    tn_put(c, out, at, tn_add_to_running_total(c, &total, tn_at(c, in[0], at)));
    tn_end_nest(c, at.len + 1);
}

const tn_op tn_op_scan = {
    "scan", .emit = emit_scan,
    .attributes = TN_ATTRIBUTES(tn_scan_attrs, TN_FIELD(tn_scan_attrs, axis), TN_FIELD(tn_scan_attrs, mode.kind),
                                TN_FIELD(tn_scan_attrs, mode.exclusive), TN_FIELD(tn_scan_attrs, mode.reverse))};

tn_node *tn_scan(tn_ctx *c, tn_node *x, int axis, tn_scan_mode mode) {
    tn_expr *item = tn_operand(c, 0, x->dtype);
    tn_scan_step(c, mode.kind, item, item); /* called only to reject an unsuitable type now */
    tn_scan_attrs attrs = {axis, mode};
    return tn_add_node(c, (tn_node){&tn_op_scan, x->dtype, x->shape, TN_NODES(c, x), &attrs});
}
