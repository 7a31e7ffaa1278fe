#include "import/onnx/atan2.h"

#include <math.h>

#include "ops/core/pattern.h"
#include "ops/nn/activation.h"

/* A converter to float16 puts casts around the steps that it leaves in float32. */
static tn_node *uncast(tn_ctx *c, const tn_uses *uses, tn_node *n) {
    (void)uses;
    while (n->op == &tn_op_map && n->in.len == 1 && tn_is_float(n->dtype) && tn_is_float(n->in.v[0]->dtype) &&
           tn_map_of(n)->formula == tn_cast(c, n->dtype, tn_operand(c, 0, n->in.v[0]->dtype)))
        n = n->in.v[0];
    return n;
}

#define UNCAST(pattern) P_THROUGH(uncast, pattern)

/* The constant may have been rounded to another type before it was given its own. */
static bool is_number(tn_ctx *c, const tn_node *n, double value) {
    static const tn_dtype roundings[] = {TN_F64, TN_F32, TN_F16, TN_BF16};
    const tn_expr *only = tn_sole_constant(c, n);
    for (int i = 0; only && i < TN_COUNT(roundings); i++)
        if (only->value.f == tn_number(c, roundings[i], value)->value.f) return true;
    return false;
}

static bool is_zero(tn_ctx *c, const tn_node *n) { return is_number(c, n, 0); }
static bool is_pi(tn_ctx *c, const tn_node *n) { return is_number(c, n, M_PI); }

/* Whether a node tests x < 0, or with `is_reversed`, 0 < x. The test of a small constant has already been folded. */
static bool tests_sign(tn_ctx *c, tn_node *test, tn_node *x, bool is_reversed) {
    if (test->op != &tn_op_constant || x->op != &tn_op_constant) {
        tn_node *tested = NULL;
        const tn_pattern *sides[] = {UNCAST(P_NODE(&tested)), UNCAST(P_WHERE(is_zero, P_ANY))};
        return tn_match(c, NULL, test, P_ROUNDED_MAP(TN_LT, sides[is_reversed], sides[!is_reversed])) && tested == x;
    }
    tn_node *zero = tn_scalar(c, x->dtype, 0);
    const tn_node *folded = is_reversed ? tn_map2(c, TN_LT, zero, x) : tn_map2(c, TN_LT, x, zero);
    tn_exprs got, wanted;
    return tn_exprs_equal(test->shape, x->shape) && tn_known_items(c, folded, &wanted) &&
           tn_known_items(c, test, &got) && tn_exprs_equal(got, wanted);
}

/* where(x < 0, where(0 < y, angle + pi, angle - pi), angle), with angle = atan(y / x). */
tn_node *tn_onnx_recognize_atan2(tn_ctx *c, tn_node *where) {
    tn_node *x, *y, *slope, *arctangent, *x_test, *y_test;
    const tn_pattern *quotient = UNCAST(P_AS(&slope, P_ROUNDED_MAP(TN_DIV, UNCAST(P_NODE(&y)), UNCAST(P_NODE(&x)))));
    const tn_pattern *angle = UNCAST(P_AS(&arctangent, P_ROUNDED_MAP(TN_ATAN, quotient)));
    const tn_pattern *pi = UNCAST(P_WHERE(is_pi, P_ANY));
    const tn_pattern *opposite = UNCAST(P_MAP(TN_SELECT, P_NODE(&y_test), UNCAST(P_ROUNDED_MAP(TN_ADD, angle, pi)),
                                              UNCAST(P_ROUNDED_MAP(TN_SUB, angle, pi))));
    if (!tn_match(c, NULL, where, P_MAP(TN_SELECT, P_NODE(&x_test), opposite, angle))) return where;
    if (!tests_sign(c, x_test, x, false) || !tests_sign(c, y_test, y, true)) return where;
    tn_node *exact = tn_cast_node(c, where->dtype, tn_atan2_node(c, slope->in.v[0], slope->in.v[1]));
    return tn_rank(exact) == tn_rank(where) ? exact : tn_broadcast(c, exact, where->shape);
}
