/* Requantizing, as ops/quant/fixed_point.c writes it, is right for any int32, and takes some twenty instructions. A sum
 * of products of bytes is far from overflowing, and then six do. Every rule here is exact. */
#include "ir/expr/walk.h"
#include "ops/quant/fixed_point.h"
#include "support/map.h"
#include "targets/micro/template.h"

enum { ROOMY_BITS = 30 };

/* Whether it can be doubled, or have another such number added to it. */
static bool is_roomy(const tn_expr *e) {
    return e->dtype == TN_I32 && e->lo > -(1 << ROOMY_BITS) && e->hi < 1 << ROOMY_BITS;
}

static tn_expr *down(tn_ctx *c, tn_expr *x, tn_expr *places) { return tn_binary(c, TN_SHIFT_RIGHT, x, places); }

typedef struct {
    bool in_vectors;
    tn_map upward; /* from each shift that was shortened, to the one that rounds all ties up */
} shortening;

static tn_expr *rounded_up(tn_ctx *c, const shortening *s, tn_expr *x, tn_expr *places) {
    tn_expr *one = tn_like(c, x, 1);
    if (s->in_vectors) return tn_binary(c, TN_HALVE, x, tn_unary(c, TN_NEG, places));
    tn_expr *half = tn_binary(c, TN_SHIFT_LEFT, one, tn_sub(c, tn_max(c, places, one), one));
    return down(c, tn_add(c, x, tn_mul(c, half, tn_min(c, places, one))), places);
}

/* A tie goes away from zero if a negative number is first made a little less. */
static tn_expr *shorten_shift(tn_ctx *c, tn_expr *e, shortening *s) {
    tn_expr *x = e->arg[0]->arg[0], *places = e->arg[0]->arg[1];
    if (!is_roomy(x) || places->lo < 0 || places->hi > ROOMY_BITS + 1 || tn_shift_rounding(c, x, places) != e) return e;
    tn_expr *little = down(c, x, tn_like(c, x, 31));
    if (places->lo == 0) little = tn_mul(c, little, tn_min(c, places, tn_like(c, x, 1)));
    tn_expr *result = rounded_up(c, s, tn_add(c, x, little), places);
    tn_map_put(c, &s->upward, result, rounded_up(c, s, x, places));
    return result;
}

/* Processors saturate to a signed or unsigned type in one instruction, but to no other range. */
static tn_expr *add_before_clamping(tn_ctx *c, tn_expr *e) {
    tn_expr *upper = e->arg[0], *lower = upper->arg[1], *amount = e->arg[1];
    if (lower->op != TN_MAX || !tn_is_const(upper->arg[0]) || !tn_is_const(lower->arg[0]) || !tn_is_const(amount))
        return e;
    tn_expr *x = lower->arg[1], *lo = lower->arg[0], *hi = upper->arg[0];
    if (tn_is_int(lo, 0) || !is_roomy(x) || !is_roomy(amount) || !is_roomy(lo) || !is_roomy(hi)) return e;
    return tn_clamp(c, tn_add(c, x, amount), tn_add(c, lo, amount), tn_add(c, hi, amount));
}

static tn_expr *shorten(tn_ctx *c, tn_expr *e, void *state) {
    shortening *s = state;
    if (e->dtype != TN_I32) return e;
    if (e->op == TN_ADD && e->arg[0]->op == TN_SHIFT_RIGHT) return shorten_shift(c, e, s);
    if (e->op == TN_ADD && e->arg[0]->op == TN_MIN) return add_before_clamping(c, e);
    /* After a ReLU it does not matter how a negative number was rounded. */
    tn_expr *shorter = e->op == TN_MAX && e->arg[0]->lo >= 0 ? tn_map_get(&s->upward, e->arg[1]) : NULL;
    return shorter ? tn_max(c, e->arg[0], shorter) : e;
}

tn_expr *tn_shorten_rounding(tn_ctx *c, tn_expr *e, int lanes) {
    return tn_rewrite(c, e, TN_HAS_VAR | TN_HAS_LOAD, shorten, &(shortening){lanes > 1});
}

static tn_expr *use_high_product(tn_ctx *c, tn_expr *e, void *state) {
    (void)state;
    if (e->op == TN_MUL_Q31 && is_roomy(e->arg[0]))
        return tn_dot(c, TN_MUL_HIGH, tn_times(c, e->arg[0], 2), e->arg[1], tn_like(c, e, 0));
    if (e->op != TN_ADD || e->arg[0]->op != TN_MUL_HIGH || !tn_is_int(e->arg[0]->arg[2], 0)) return e;
    bool is_half = tn_reads_only_weights(c, e->arg[1]) && e->arg[1]->lo >= 0;
    return is_half ? tn_dot(c, TN_MUL_HIGH, e->arg[0]->arg[0], e->arg[0]->arg[1], e->arg[1]) : e;
}

tn_expr *tn_use_high_products(tn_ctx *c, tn_expr *e) {
    return tn_rewrite(c, e, TN_HAS_VAR | TN_HAS_LOAD, use_high_product, NULL);
}
