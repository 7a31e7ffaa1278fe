/* ArgMax, log-sum-exp, log-softmax and the normalisations. */
#include "ops/nn/statistics.h"

#include <math.h>

tn_node *tn_arg_extreme(tn_ctx *c, tn_opcode combine, tn_node *x, int axis, bool takes_last) {
    tn_expr *size = x->shape.v[axis], *zero = tn_index(c, 0);
    tn_compute d = tn_begin_compute(c, tn_exprs_with(c, x->shape, axis, tn_index(c, 1)));
    tn_require(c, tn_or(c, tn_lt(c, zero, size), tn_eq(c, tn_element_count(c, d.shape), zero)),
               "axis {0} is empty, so has no largest or smallest element", tn_index(c, axis), NULL);
    tn_expr *item = tn_cast(c, tn_dtypes[x->dtype].wide, tn_read_along(c, &d, x, TN_INTS(c, axis)));
    tn_expr *wins = tn_or(c, tn_eq(c, item, tn_add_reduction(c, &d, combine, item)), tn_ne(c, item, item));
    tn_expr *loser = tn_cast(c, TN_I64, takes_last ? zero : tn_plus(c, size, -1));
    d.value = tn_add_reduction(c, &d, takes_last ? TN_MAX : TN_MIN,
                               tn_select(c, wins, tn_cast(c, TN_I64, d.over.v[0]), loser));
    return tn_compute_node(c, combine == TN_MAXIMUM ? "argmax" : "argmin", &d);
}

tn_node *tn_hardmax(tn_ctx *c, tn_node *x, int axis) {
    if (tn_static_count(c, x) == 0) return x;
    tn_node *winners = tn_arg_extreme(c, TN_MAXIMUM, x, axis, false);
    tn_compute d = tn_begin_compute(c, x->shape);
    tn_expr *winner = tn_read(c, winners, tn_exprs_with(c, d.at, axis, tn_index(c, 0)));
    d.value = tn_cast(c, x->dtype, tn_eq(c, winner, tn_cast(c, TN_I64, d.at.v[axis])));
    return tn_compute_node(c, "hardmax", &d);
}

/* Returns what to subtract from values whose maximum is `top`, so that their exponentials cannot overflow. */
static tn_expr *safe_shift(tn_ctx *c, tn_expr *top) {
    return tn_select(c, tn_lt(c, tn_unary(c, TN_ABS, top), tn_like(c, top, INFINITY)), top, tn_like(c, top, 0));
}

tn_node *tn_log_sum_exp(tn_ctx *c, tn_node *x, tn_ints axes) {
    tn_node *top = tn_reduce(c, TN_MAX, x, axes);
    tn_node *shift = tn_map_node(c, TN_NODES(c, top), safe_shift(c, tn_operand(c, 0, x->dtype)));
    tn_node *sum = tn_reduce(c, TN_ADD, tn_map1(c, TN_EXP, tn_map2(c, TN_SUB, x, shift)), axes);
    return tn_map2(c, TN_ADD, tn_map1(c, TN_LOG, sum), shift);
}

/* The largest element adds exactly 1 to the sum, so that term is left out and log1p is used. Otherwise the small terms
 * would be lost to rounding, and a confident prediction would have a loss of exactly 0. */
tn_node *tn_log_softmax(tn_ctx *c, tn_node *x, tn_ints axes) {
    tn_node *shifted = tn_map2(c, TN_SUB, x, tn_reduce(c, TN_MAX, x, axes));
    tn_exprs shape = x->shape;
    TN_EACH (axis, axes) shape = tn_exprs_with(c, shape, (int)axis, tn_index(c, 1));
    tn_compute d = tn_begin_compute(c, shape);
    tn_expr *item = tn_read_along(c, &d, shifted, axes), *zero = tn_like(c, item, 0), *one = tn_like(c, item, 1);
    tn_expr *is_top = tn_eq(c, item, zero), *tops = tn_add_reduction(c, &d, TN_ADD, tn_select(c, is_top, one, zero));
    tn_expr *rest = tn_add_reduction(c, &d, TN_ADD, tn_select(c, is_top, zero, tn_unary(c, TN_EXP, item)));
    d.value = tn_unary(c, TN_LOG1P, tn_add(c, tn_sub(c, tops, one), rest));
    return tn_map2(c, TN_SUB, shifted, tn_compute_node(c, "log-sum-exp", &d));
}

tn_node *tn_mean_square(tn_ctx *c, tn_node *x, tn_node *centre, tn_ints axes) {
    if (centre) x = tn_map2(c, TN_SUB, x, centre);
    return tn_mean(c, tn_map2(c, TN_MUL, x, x), axes);
}

tn_node *tn_inverse_root(tn_ctx *c, tn_node *x, double epsilon) {
    tn_expr *item = tn_operand(c, 0, x->dtype),
            *root = tn_unary(c, TN_SQRT, tn_add(c, item, tn_like(c, item, epsilon)));
    return tn_map_node(c, TN_NODES(c, x), tn_div(c, tn_like(c, item, 1), root));
}

tn_node *tn_batch_norm(tn_ctx *c, tn_node *x, tn_node *scale, tn_node *bias, tn_node *mean, tn_node *variance,
                       double epsilon) {
    tn_node *factor = tn_map2(c, TN_MUL, scale, tn_inverse_root(c, variance, epsilon));
    tn_node *offset = tn_map2(c, TN_SUB, bias, tn_map2(c, TN_MUL, mean, factor));
    return tn_map2(c, TN_ADD, tn_map2(c, TN_MUL, x, factor), offset);
}

tn_node *tn_normalize_groups(tn_ctx *c, tn_node *x, int64_t groups, double epsilon) {
    tn_exprs channels = TN_EXPRS(c, tn_index(c, groups), tn_group_size(c, x->shape.v[1], groups));
    x = tn_reshape(c, x, tn_exprs_splice(c, x->shape, 1, 1, channels));
    return tn_normalize(c, x, tn_ints_range(c, 2, tn_rank(x)), epsilon);
}

tn_node *tn_local_response_norm(tn_ctx *c, tn_node *x, int64_t size, double bias, double factor, double power) {
    int64_t farthest = x->shape.v[1]->hi; /* a tap further away is always outside the input */
    int64_t before = tn_imin((size - 1) / 2, farthest), after = tn_imin(size / 2, farthest);
    tn_compute d = tn_begin_compute(c, x->shape);
    tn_expr *tap = tn_reduce_over(c, &d, TN_EXPRS(c, tn_index(c, before + 1 + after))).v[0];
    tn_expr *channel = tn_plus(c, tn_add(c, d.at.v[1], tap), -before);
    tn_expr *near = tn_read(c, x, tn_exprs_with(c, d.at, 1, channel));
    tn_expr *square = tn_when(c, tn_in_range(c, channel, x->shape.v[1]), tn_mul(c, near, near), tn_like(c, near, 0));
    tn_expr *sum = tn_add_reduction(c, &d, TN_ADD, square);
    tn_expr *base = tn_add(c, tn_mul(c, sum, tn_like(c, sum, factor)), tn_like(c, sum, bias));
    d.value = tn_div(c, tn_read(c, x, d.at), tn_binary(c, TN_POW, base, tn_like(c, base, power)));
    return tn_compute_node(c, "local response norm", &d);
}
