#include "ops/core/formulas.h"

#include "ir/expr/walk.h"

#include <math.h>

static tn_expr *is_below(tn_ctx *c, tn_expr *x, double limit) { return tn_lt(c, x, tn_like(c, x, limit)); }

tn_expr *tn_truncate(tn_ctx *c, tn_expr *x) {
    return tn_select(c, is_below(c, x, 0), tn_unary(c, TN_CEIL, x), tn_unary(c, TN_FLOOR, x));
}

/* Adding a half first would round twice. */
tn_expr *tn_round_away(tn_ctx *c, tn_expr *x) {
    tn_expr *size = tn_unary(c, TN_ABS, x), *below = tn_unary(c, TN_FLOOR, size);
    size = tn_select(c, is_below(c, tn_sub(c, size, below), 0.5), below, tn_unary(c, TN_CEIL, size));
    return tn_select(c, is_below(c, x, 0), tn_unary(c, TN_NEG, size), size);
}

/* This is true of -0 too. */
static tn_expr *has_sign(tn_ctx *c, tn_expr *x) {
    tn_expr *top = tn_right_by(c, tn_bitcast(c, tn_bits_type(x->dtype), x), tn_dtypes[x->dtype].bits - 1);
    return tn_ne(c, top, tn_like(c, top, 0));
}

tn_expr *tn_atan2(tn_ctx *c, tn_expr *y, tn_expr *x) {
    tn_expr *rise = tn_unary(c, TN_ABS, y), *run = tn_unary(c, TN_ABS, x), *zero = tn_like(c, x, 0);
    tn_expr *on_diagonal = tn_select(c, tn_eq(c, run, zero), zero, tn_like(c, x, 1)); /* two zeros or two infinities */
    tn_expr *angle = tn_unary(c, TN_ATAN, tn_select(c, tn_eq(c, rise, run), on_diagonal, tn_div(c, rise, run)));
    angle = tn_select(c, has_sign(c, x), tn_sub(c, tn_like(c, x, M_PI), angle), angle);
    return tn_select(c, has_sign(c, y), tn_unary(c, TN_NEG, angle), angle);
}

tn_expr *tn_hypot(tn_ctx *c, tn_expr *a, tn_expr *b) {
    a = tn_unary(c, TN_ABS, a);
    b = tn_unary(c, TN_ABS, b);
    tn_expr *larger = tn_binary(c, TN_MAXIMUM, a, b), *infinity = tn_like(c, a, INFINITY);
    tn_expr *ratio = tn_select(c, tn_eq(c, a, b), tn_like(c, a, 1), tn_div(c, tn_min(c, a, b), larger));
    tn_expr *length = tn_mul(c, larger, tn_unary(c, TN_SQRT, tn_offset(c, tn_mul(c, ratio, ratio), 1)));
    return tn_select(c, tn_or(c, tn_eq(c, a, infinity), tn_eq(c, b, infinity)), infinity, length);
}

tn_expr *tn_cubic_weight(tn_ctx *c, tn_expr *distance, double slope) {
    tn_expr *square = tn_mul(c, distance, distance), *to_end = tn_offset(c, distance, -2);
    tn_expr *near = tn_offset(c, tn_mul(c, square, tn_offset(c, tn_scaled(c, distance, slope + 2), -(slope + 3))), 1);
    tn_expr *far = tn_scaled(c, tn_mul(c, tn_offset(c, distance, -1), tn_mul(c, to_end, to_end)), slope);
    far = tn_select(c, is_below(c, distance, 2), far, tn_like(c, distance, 0));
    return tn_select(c, is_below(c, distance, 1), near, far);
}

static tn_expr *put_in_operand(tn_ctx *c, tn_expr *e, void *operands) {
    (void)c;
    return e->op == TN_OPERAND ? ((tn_exprs *)operands)->v[e->number] : e;
}

tn_expr *tn_with_operands(tn_ctx *c, tn_expr *formula, tn_exprs operands) {
    return tn_rewrite(c, formula, TN_HAS_READ, put_in_operand, &operands);
}
