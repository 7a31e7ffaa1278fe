/* TensorFlow Lite rescales a sum x by a fraction m and a shift s, and rounds after each. The formula for that in
 * ops/quant/fixed_point.c holds for any int32, and takes about sixteen vector instructions on x86. A GEMM's sums, and
 * the operands of an addition, are far from overflowing, and then half as many give the same bits:
 *
 *     (mul_high(x, 2 * m - 2^32, 2^s / 2) + x - (x < 0)) >> s
 *
 * The last term sends negative ties away from zero, and is left out before a ReLU. */
#include "ir/expr/walk.h"
#include "ops/quant/fixed_point.h"
#include "targets/common/integers.h"
#include "targets/cpu/passes/passes.h"

enum { FRACTION_BITS = 31 };

/* Bounds the magnitude of a GEMM's sums, with or without a bias. Returns INT32_MAX for any other node. */
static double largest_sum(tn_ctx *c, tn_node *n) {
    tn_node *bias = NULL, *gemm = tn_match_bias(c, n, &bias);
    double largest = gemm ? (double)tn_magnitude(tn_interval_of(c, bias)) : 0;
    if (!gemm) gemm = n;
    if (!tn_is_plain_integer_gemm(gemm)) return INT32_MAX;
    return largest + (double)tn_element_count(c, gemm->op->define(c, gemm).extents)->hi *
                         (double)tn_magnitude(tn_interval_of(c, gemm->in.v[0])) *
                         (double)tn_magnitude(tn_interval_of(c, gemm->in.v[1]));
}

typedef struct {
    tn_nodes in;
    tn_expr *sum, *fraction, *places;
} rescaling;

static bool is_known(const rescaling *r, const tn_expr *e) {
    return tn_is_const(e) || (e->op == TN_OPERAND && r->in.v[e->number]->op == &tn_op_constant);
}

static bool match(tn_ctx *c, tn_expr *e, rescaling *r) {
    if (e->dtype != TN_I32 || e->op != TN_ADD || e->arg[0]->op != TN_SHIFT_RIGHT) return false;
    tn_expr *product = e->arg[0]->arg[0];
    if (product->op != TN_MUL_Q31) return false;
    r->sum = product->arg[0], r->fraction = product->arg[1], r->places = e->arg[0]->arg[1];
    return is_known(r, r->fraction) && is_known(r, r->places) && tn_shift_rounding(c, product, r->places) == e;
}

/* Computes a formula of the constant operands, for each channel. */
static tn_node *per_channel(tn_ctx *c, const rescaling *r, tn_expr *formula) {
    tn_nodes in = {0};
    TN_EACH (n, r->in) TN_PUSH(c, in, n->op == &tn_op_constant ? n : tn_scalar(c, n->dtype, 0));
    return tn_folded(c, tn_map_node(c, in, formula));
}

static bool always_holds(tn_ctx *c, const rescaling *r, tn_expr *condition) {
    tn_node *failures = per_channel(c, r, tn_cast(c, TN_I32, tn_not(c, condition)));
    return failures->op == &tn_op_constant && tn_interval_of(c, failures).hi == 0;
}

static tn_expr *new_operand(tn_ctx *c, rescaling *r, tn_expr *formula) {
    if (tn_is_const(formula)) return formula;
    TN_PUSH(c, r->in, per_channel(c, r, formula));
    return tn_operand(c, r->in.len - 1, TN_I32);
}

static tn_expr *shift_right(tn_ctx *c, tn_expr *x, tn_expr *places) { return tn_binary(c, TN_SHIFT_RIGHT, x, places); }

/* Returns the cheaper formula, or NULL if it might differ. */
static tn_expr *cheaper(tn_ctx *c, rescaling *r, bool may_be_negative) {
    double largest =
        r->sum->op == TN_OPERAND ? largest_sum(c, r->in.v[r->sum->number]) : (double)tn_imax(-r->sum->lo, r->sum->hi);
    if (largest >= INT32_MAX) return NULL;
    /* A multiplier of zero has no fraction. One that is too small to leave anything stands in for it. */
    tn_expr *one = tn_int(c, TN_I64, 1), *fraction = tn_cast(c, TN_I64, r->fraction);
    tn_expr *is_zero = tn_eq(c, fraction, tn_like(c, one, 0)), *smallest = tn_like(c, one, 1 << (FRACTION_BITS - 1));
    fraction = tn_select(c, is_zero, smallest, fraction);
    tn_expr *places = tn_select(c, is_zero, tn_like(c, one, FRACTION_BITS), tn_cast(c, TN_I64, r->places));
    tn_expr *half = shift_right(c, tn_binary(c, TN_SHIFT_LEFT, one, places), one);
    tn_expr *product = shift_right(c, tn_times(c, fraction, (int64_t)largest), tn_like(c, one, FRACTION_BITS));
    tn_expr *is_safe = tn_lt(c, tn_add(c, product, half), tn_like(c, one, INT32_MAX));
    is_safe = tn_and(c, is_safe, tn_le(c, smallest, fraction));
    is_safe = tn_and(c, is_safe, tn_le(c, tn_like(c, one, may_be_negative), places));
    is_safe = tn_and(c, is_safe, tn_le(c, places, tn_like(c, one, FRACTION_BITS)));
    if (!always_holds(c, r, is_safe)) return NULL;

    tn_expr *doubled = new_operand(c, r, tn_cast(c, TN_I32, tn_times(c, fraction, 2)));
    tn_expr *x = r->sum, *rest = x;
    if (may_be_negative) rest = tn_add(c, x, shift_right(c, x, tn_like(c, x, FRACTION_BITS)));
    tn_expr *high = tn_dot(c, TN_MUL_HIGH, x, doubled, new_operand(c, r, tn_cast(c, TN_I32, half)));
    return shift_right(c, tn_add(c, high, rest), new_operand(c, r, tn_cast(c, TN_I32, places)));
}

static tn_expr *rewrite_before_relu(tn_ctx *c, tn_expr *e, void *state) {
    if (e->op != TN_MAX || e->arg[0]->lo < 0 || !match(c, e->arg[1], state)) return e;
    tn_expr *steps = cheaper(c, state, false);
    return steps ? tn_max(c, e->arg[0], steps) : e;
}

static tn_expr *rewrite_signed(tn_ctx *c, tn_expr *e, void *state) {
    /* An addition multiplies the operand that has the larger scale by exactly a half. */
    if (e->op == TN_MUL_Q31 && tn_is_int(e->arg[1], 1 << (FRACTION_BITS - 1)) && e->arg[0]->hi < INT32_MAX)
        return shift_right(c, tn_plus(c, e->arg[0], 1), tn_like(c, e, 1));
    tn_expr *steps = match(c, e, state) ? cheaper(c, state, true) : NULL;
    return steps ? steps : e;
}

static tn_node *rewrite_node(tn_ctx *c, tn_node *n, const tn_walk *walk) {
    (void)walk;
    if (n->op != &tn_op_map || !tn_is_integer(n->dtype)) return n;
    rescaling r = {tn_nodes_of(c, n->in.v, n->in.len)};
    tn_expr *formula = tn_rewrite(c, tn_map_of(n)->formula, TN_HAS_READ, rewrite_before_relu, &r);
    formula = tn_rewrite(c, formula, TN_HAS_READ, rewrite_signed, &r);
    return formula == tn_map_of(n)->formula ? n : tn_map_node(c, r.in, formula);
}

void tn_simplify_rescaling(tn_ctx *c, tn_graph *graph) { tn_rewrite_graph(c, graph, rewrite_node, NULL); }
