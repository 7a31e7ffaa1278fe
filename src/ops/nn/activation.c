/* The formulas of the activation functions, and of clip, pow and atan2. */
#include "ops/nn/activation.h"

#include <math.h>

#include "ops/core/formulas.h"

static tn_expr *below_zero(tn_ctx *c, tn_expr *x, tn_expr *instead) {
    return tn_select(c, tn_lt(c, x, tn_like(c, x, 0)), instead, x);
}

static tn_expr *hard_sigmoid(tn_ctx *c, tn_expr *x, double alpha, double beta) {
    return tn_clamp(c, tn_offset(c, tn_scaled(c, x, alpha), beta), tn_like(c, x, 0), tn_like(c, x, 1));
}

/* log(1 + exp(x)), rearranged so that it cannot overflow. */
static tn_expr *softplus(tn_ctx *c, tn_expr *x) {
    tn_expr *small = tn_unary(c, TN_EXP, tn_unary(c, TN_NEG, tn_unary(c, TN_ABS, x)));
    return tn_add(c, tn_max(c, tn_like(c, x, 0), x), tn_unary(c, TN_LOG1P, small));
}

/* This uses sigmoid(2u) for (1 + tanh(u)) / 2, which would lose precision to cancellation when u is negative. */
static tn_expr *tanh_gelu(tn_ctx *c, tn_expr *x) {
    tn_expr *cubic = tn_mul(c, x, tn_offset(c, tn_scaled(c, tn_mul(c, x, x), 0.044715), 1));
    return tn_mul(c, x, tn_unary(c, TN_SIGMOID, tn_scaled(c, cubic, 2 * sqrt(M_2_PI))));
}

static tn_expr *shrink(tn_ctx *c, tn_expr *x, double threshold, double amount) {
    tn_expr *real = tn_is_float(x->dtype) ? x : tn_cast(c, TN_F64, x);
    tn_expr *above =
        tn_select(c, tn_lt(c, tn_like(c, real, threshold), real), tn_offset(c, real, -amount), tn_like(c, real, 0));
    return tn_cast(c, x->dtype,
                   tn_select(c, tn_lt(c, real, tn_like(c, real, -threshold)), tn_offset(c, real, amount), above));
}

static tn_expr *formula(tn_ctx *c, tn_activation kind, tn_expr *x, double alpha, double beta) {
    tn_expr *zero = tn_like(c, x, 0), *one = tn_like(c, x, 1);
    switch (kind) {
    case TN_RELU: return tn_max(c, zero, x);
    case TN_LEAKY_RELU: return below_zero(c, x, tn_scaled(c, x, alpha));
    case TN_THRESHOLDED_RELU: return tn_select(c, tn_lt(c, tn_like(c, x, alpha), x), x, zero);
    case TN_ELU: return below_zero(c, x, tn_scaled(c, tn_unary(c, TN_EXPM1, x), alpha));
    case TN_SELU: return tn_scaled(c, formula(c, TN_ELU, x, alpha, 0), beta);
    case TN_CELU:
        return below_zero(c, x, tn_scaled(c, tn_unary(c, TN_EXPM1, tn_div(c, x, tn_like(c, x, alpha))), alpha));
    case TN_HARD_SIGMOID: return hard_sigmoid(c, x, alpha, beta);
    case TN_HARD_SWISH: return tn_mul(c, x, hard_sigmoid(c, x, alpha, beta));
    case TN_SWISH: return tn_mul(c, x, tn_unary(c, TN_SIGMOID, tn_scaled(c, x, alpha)));
    case TN_TANH_GELU: return tanh_gelu(c, x);
    case TN_SOFTPLUS: return softplus(c, x);
    case TN_SOFTSIGN: return tn_div(c, x, tn_offset(c, tn_unary(c, TN_ABS, x), 1));
    case TN_MISH: return tn_mul(c, x, tn_unary(c, TN_TANH, softplus(c, x)));
    case TN_AFFINE: return tn_offset(c, tn_scaled(c, x, alpha), beta);
    case TN_SHRINK: return shrink(c, x, alpha, beta);
    case TN_RECIPROCAL: return tn_div(c, one, x);
    default: return tn_select(c, tn_lt(c, zero, x), one, below_zero(c, x, tn_like(c, x, -1)));
    }
}

static tn_expr *wide_operand(tn_ctx *c, int nth, const tn_node *x) {
    return tn_cast(c, tn_dtypes[x->dtype].wide, tn_operand(c, nth, x->dtype));
}

tn_node *tn_activate(tn_ctx *c, tn_activation kind, tn_node *x, double alpha, double beta) {
    bool takes_integers = kind == TN_RELU || kind == TN_SHRINK || kind == TN_SIGN;
    if (!tn_is_float(x->dtype) && !(takes_integers && tn_is_integer(x->dtype)))
        tn_fail(c, TN_BAD_MODEL, "its input cannot be %s", tn_dtypes[x->dtype].name);
    return tn_map_node(c, TN_NODES(c, x), tn_cast(c, x->dtype, formula(c, kind, wide_operand(c, 0, x), alpha, beta)));
}

/* A constant bound is inlined in the formula. Any other becomes an input of the node. */
static tn_expr *bound_operand(tn_ctx *c, tn_nodes *in, tn_node *bound) {
    tn_expr *known = tn_rank(bound) <= tn_rank(in->v[0]) ? tn_sole_constant(c, bound) : NULL;
    if (known) return known;
    TN_PUSH(c, *in, bound);
    return tn_operand(c, in->len - 1, bound->dtype);
}

tn_node *tn_clip(tn_ctx *c, tn_node *x, tn_node *lo, tn_node *hi) {
    tn_nodes in = TN_NODES(c, x);
    tn_expr *value = tn_operand(c, 0, x->dtype);
    if (lo) value = tn_max(c, bound_operand(c, &in, lo), value);
    if (hi) value = tn_min(c, bound_operand(c, &in, hi), value);
    return tn_map_node(c, in, value);
}

tn_node *tn_prelu(tn_ctx *c, tn_node *x, tn_node *slope) {
    tn_expr *item = tn_operand(c, 0, x->dtype);
    return tn_map_node(c, TN_NODES(c, x, slope), below_zero(c, item, tn_mul(c, item, tn_operand(c, 1, slope->dtype))));
}

/* Exponentiation by squaring. For an exponent of 64 or more, the result only fits if the base is -1, 0 or 1, so all the
 * higher bits are treated as one bit. With a negative exponent, the result is truncated towards zero. */
static tn_node *integer_power(tn_ctx *c, tn_node *base, tn_node *exponent) {
    enum { BITS = 7 };
    tn_expr *square = tn_operand(c, 0, base->dtype), *count = tn_cast(c, TN_I64, tn_operand(c, 1, exponent->dtype));
    tn_expr *one = tn_like(c, square, 1), *none = tn_int(c, TN_I64, 0), *power = one;
    tn_expr *is_unit = tn_eq(c, tn_unary(c, TN_ABS, square), one);
    for (int bit = 0; bit < BITS; bit++) {
        tn_expr *mask = tn_int(c, TN_I64, bit == BITS - 1 ? -(INT64_C(1) << bit) : INT64_C(1) << bit);
        power = tn_mul(c, power, tn_select(c, tn_ne(c, tn_and(c, count, mask), none), square, one));
        square = tn_mul(c, square, square);
    }
    tn_expr *vanishes = tn_and(c, tn_lt(c, count, none), tn_not(c, is_unit));
    return tn_map_node(c, TN_NODES(c, base, exponent), tn_select(c, vanishes, tn_like(c, one, 0), power));
}

tn_node *tn_power(tn_ctx *c, tn_node *base, tn_node *exponent) {
    if (base->dtype == TN_BOOL || exponent->dtype == TN_BOOL) tn_fail(c, TN_BAD_MODEL, "its inputs cannot be bool");
    if (tn_is_integer(base->dtype) && tn_is_integer(exponent->dtype)) return integer_power(c, base, exponent);
    if (base->dtype == exponent->dtype) return tn_map2(c, TN_POW, base, exponent);
    tn_dtype real = tn_is_float(base->dtype) && exponent->dtype != TN_F64 ? tn_dtypes[base->dtype].wide : TN_F64;
    tn_node *power = tn_map2(c, TN_POW, tn_cast_node(c, real, base), tn_cast_node(c, real, exponent));
    return tn_cast_node(c, base->dtype, power);
}

tn_node *tn_atan2_node(tn_ctx *c, tn_node *y, tn_node *x) {
    tn_require_same_type(c, y, x);
    tn_dtype wide = tn_dtypes[y->dtype].wide;
    tn_expr *angle =
        tn_atan2(c, tn_cast(c, wide, tn_operand(c, 0, y->dtype)), tn_cast(c, wide, tn_operand(c, 1, x->dtype)));
    return tn_map_node(c, TN_NODES(c, y, x), tn_cast(c, y->dtype, angle));
}
