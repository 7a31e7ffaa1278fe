/* Cheaper forms of requantization. The form in ops/quant/fixed_point.c is correct for any int32, and takes about twenty
 * instructions. A sum of int8 products is far from overflowing, and then six are enough. Every rewrite here is
 * bit-exact. */
#include "ir/expr/walk.h"
#include "ops/quant/fixed_point.h"
#include "support/map.h"
#include "targets/micro/template.h"

enum { SAFE_BITS = 30 };

/* Returns whether a value can be doubled, or added to another such value, without overflow. */
static bool has_headroom(const tn_expr *e) {
    return e->dtype == TN_I32 && e->lo > -(1 << SAFE_BITS) && e->hi < 1 << SAFE_BITS;
}

static tn_expr *shift_right(tn_ctx *c, tn_expr *x, tn_expr *places) { return tn_binary(c, TN_SHIFT_RIGHT, x, places); }

typedef struct {
    bool in_vectors;
    tn_map ties_up; /* maps each simplified shift to the still cheaper one that rounds all ties up */
} simplifier;

static tn_expr *rounded_up(tn_ctx *c, const simplifier *s, tn_expr *x, tn_expr *places) {
    tn_expr *one = tn_like(c, x, 1);
    if (s->in_vectors) return tn_binary(c, TN_HALVE, x, tn_unary(c, TN_NEG, places));
    tn_expr *half = tn_binary(c, TN_SHIFT_LEFT, one, tn_sub(c, tn_max(c, places, one), one));
    return shift_right(c, tn_add(c, x, tn_mul(c, half, tn_min(c, places, one))), places);
}

/* Simplifies a right shift that rounds ties away from zero: it subtracts 1 from a negative value, and rounds ties
 * up. */
static tn_expr *simplify_shift(tn_ctx *c, tn_expr *e, simplifier *s) {
    tn_expr *x = e->arg[0]->arg[0], *places = e->arg[0]->arg[1];
    if (!has_headroom(x) || places->lo < 0 || places->hi > SAFE_BITS + 1 || tn_shift_rounding(c, x, places) != e)
        return e;
    tn_expr *minus_one_if_negative = shift_right(c, x, tn_like(c, x, 31));
    if (places->lo == 0) minus_one_if_negative = tn_mul(c, minus_one_if_negative, tn_min(c, places, tn_like(c, x, 1)));
    tn_expr *result = rounded_up(c, s, tn_add(c, x, minus_one_if_negative), places);
    tn_map_put(c, &s->ties_up, result, rounded_up(c, s, x, places));
    return result;
}

/* Moves the addition of a zero point before the clamp. SSAT and USAT saturate in one instruction, but only to the range
 * of a signed or unsigned type. */
static tn_expr *add_before_clamping(tn_ctx *c, tn_expr *e) {
    tn_expr *upper = e->arg[0], *lower = upper->arg[1], *amount = e->arg[1];
    if (lower->op != TN_MAX || !tn_is_const(upper->arg[0]) || !tn_is_const(lower->arg[0]) || !tn_is_const(amount))
        return e;
    tn_expr *x = lower->arg[1], *lo = lower->arg[0], *hi = upper->arg[0];
    if (tn_is_int(lo, 0) || !has_headroom(x) || !has_headroom(amount) || !has_headroom(lo) || !has_headroom(hi))
        return e;
    return tn_clamp(c, tn_add(c, x, amount), tn_add(c, lo, amount), tn_add(c, hi, amount));
}

static tn_expr *simplify(tn_ctx *c, tn_expr *e, void *state) {
    simplifier *s = state;
    if (e->dtype != TN_I32) return e;
    if (e->op == TN_ADD && e->arg[0]->op == TN_SHIFT_RIGHT) return simplify_shift(c, e, s);
    if (e->op == TN_ADD && e->arg[0]->op == TN_MIN) return add_before_clamping(c, e);
    /* After a ReLU, it does not matter how a negative number was rounded. */
    tn_expr *cheaper = e->op == TN_MAX && e->arg[0]->lo >= 0 ? tn_map_get(&s->ties_up, e->arg[1]) : NULL;
    return cheaper ? tn_max(c, e->arg[0], cheaper) : e;
}

tn_expr *tn_simplify_requantize(tn_ctx *c, tn_expr *e, int lanes) {
    return tn_rewrite(c, e, TN_HAS_VAR | TN_HAS_LOAD, simplify, &(simplifier){lanes > 1});
}

static tn_expr *use_mul_high(tn_ctx *c, tn_expr *e, void *state) {
    (void)state;
    if (e->op == TN_MUL_Q31 && has_headroom(e->arg[0]))
        return tn_dot(c, TN_MUL_HIGH, tn_times(c, e->arg[0], 2), e->arg[1], tn_like(c, e, 0));
    if (e->op != TN_ADD || e->arg[0]->op != TN_MUL_HIGH || !tn_is_int(e->arg[0]->arg[2], 0)) return e;
    bool is_half = tn_reads_only_weights(c, e->arg[1]) && e->arg[1]->lo >= 0;
    return is_half ? tn_dot(c, TN_MUL_HIGH, e->arg[0]->arg[0], e->arg[0]->arg[1], e->arg[1]) : e;
}

tn_expr *tn_use_mul_high(tn_ctx *c, tn_expr *e) {
    return tn_rewrite(c, e, TN_HAS_VAR | TN_HAS_LOAD, use_mul_high, NULL);
}
