#include "import/pytorch/numbers.h"

#include <math.h>

#include "ops/core/formulas.h"

static tn_expr *as_number(tn_ctx *c, tn_expr *e) { return tn_cast(c, tn_is_float(e->dtype) ? TN_F64 : TN_INDEX, e); }
static tn_expr *as_real(tn_ctx *c, tn_expr *e) { return tn_cast(c, TN_F64, e); }

/* Returns the integer that a float is known to equal, or NULL. */
static tn_expr *exact_integer(tn_ctx *c, tn_expr *e) {
    if (e->op == TN_CAST && e->arg[0]->dtype == TN_INDEX) return e->arg[0];
    if (tn_is_const(e))
        return e->value.f == floor(e->value.f) && fabs(e->value.f) <= TN_MAX_DIM ? tn_cast(c, TN_INDEX, e) : NULL;
    tn_expr *factor = e->op == TN_MUL && tn_is_const(e->arg[1]) ? exact_integer(c, e->arg[1]) : NULL;
    tn_expr *size = factor ? exact_integer(c, e->arg[0]) : NULL;
    return size ? tn_mul(c, size, factor) : NULL;
}

/* Sizes that stay integers, as in ceil(width / 2), can be compared with other sizes. */
static tn_expr *rounded(tn_ctx *c, tn_pt_function how, tn_expr *e) {
    tn_expr *whole = e->dtype == TN_INDEX ? e : exact_integer(c, e);
    if (whole) return whole;
    tn_expr *a = e->op == TN_DIV ? exact_integer(c, e->arg[0]) : NULL, *b = a ? exact_integer(c, e->arg[1]) : NULL;
    if (b && b->lo > 0 && how != TN_PT_ROUND && (how != TN_PT_TRUNC || a->lo >= 0))
        return how == TN_PT_CEIL ? tn_div_up(c, a, b) : tn_floor_div(c, a, b);
    tn_opcode op = how == TN_PT_FLOOR ? TN_FLOOR : how == TN_PT_CEIL ? TN_CEIL : TN_ROUND;
    return tn_cast(c, TN_INDEX, tn_cast(c, TN_I64, how == TN_PT_TRUNC ? e : tn_unary(c, op, e)));
}

static tn_expr *power(tn_ctx *c, tn_expr *base, tn_expr *exponent) {
    enum { MAX_FACTORS = 8 };
    if (base->dtype != TN_INDEX || exponent->lo < 0)
        return tn_binary(c, TN_POW, as_real(c, base), as_real(c, exponent));
    if (!tn_is_const(exponent) || exponent->hi > MAX_FACTORS)
        return rounded(c, TN_PT_ROUND, tn_binary(c, TN_POW, as_real(c, base), as_real(c, exponent)));
    tn_expr *product = tn_index(c, 1);
    for (int i = 0; i < exponent->hi; i++) product = tn_mul(c, product, base);
    return product;
}

static tn_expr *of_two(tn_ctx *c, tn_pt_function function, tn_expr *a, tn_expr *b) {
    static const tn_opcode opcodes[] = {
        [TN_PT_ADD] = TN_ADD, [TN_PT_MUL] = TN_MUL, [TN_PT_MIN] = TN_MIN, [TN_PT_MAX] = TN_MAX,
        [TN_PT_AND] = TN_AND, [TN_PT_OR] = TN_OR,   [TN_PT_SUB] = TN_SUB, [TN_PT_MOD] = TN_MOD,
        [TN_PT_EQ] = TN_EQ,   [TN_PT_NE] = TN_NE,   [TN_PT_LT] = TN_LT,   [TN_PT_LE] = TN_LE};
    if ((function == TN_PT_AND || function == TN_PT_OR) && a->dtype == TN_BOOL && b->dtype == TN_BOOL)
        return tn_binary(c, opcodes[function], a, b);
    bool is_real = function == TN_PT_TRUE_DIV || tn_is_float(a->dtype) || tn_is_float(b->dtype);
    a = tn_cast(c, is_real ? TN_F64 : TN_INDEX, a), b = tn_cast(c, a->dtype, b);
    switch (function) {
    case TN_PT_TRUE_DIV: return tn_div(c, a, b);
    case TN_PT_FLOOR_DIV: return is_real ? tn_unary(c, TN_FLOOR, tn_div(c, a, b)) : tn_floor_div(c, a, b);
    case TN_PT_POW: return power(c, a, b);
    case TN_PT_SHIFT_LEFT: return of_two(c, TN_PT_MUL, a, rounded(c, TN_PT_ROUND, power(c, tn_index(c, 2), b)));
    case TN_PT_SHIFT_RIGHT: return of_two(c, TN_PT_FLOOR_DIV, a, rounded(c, TN_PT_ROUND, power(c, tn_index(c, 2), b)));
    case TN_PT_GT: return tn_lt(c, b, a);
    case TN_PT_GE: return tn_le(c, b, a);
    default: return tn_binary(c, opcodes[function], a, b);
    }
}

static tn_expr *of_one(tn_ctx *c, tn_pt_function function, tn_expr *a) {
    if (function == TN_PT_SAME) return a;
    if (function == TN_PT_NOT) return tn_not(c, tn_cast(c, TN_BOOL, a));
    a = as_number(c, a);
    switch (function) {
    case TN_PT_NEG: return tn_unary(c, TN_NEG, a);
    case TN_PT_ABS: return tn_max(c, a, tn_unary(c, TN_NEG, a));
    case TN_PT_FLOAT: return as_real(c, a);
    case TN_PT_SQRT: return tn_unary(c, TN_SQRT, as_real(c, a));
    default: return rounded(c, function, a);
    }
}

tn_expr *tn_pt_calculate(tn_ctx *c, tn_pt_function function, tn_exprs operands) {
    int wanted = function == TN_PT_CHOOSE ? 3 : function >= TN_PT_SAME ? 1 : function >= TN_PT_SUB ? 2 : operands.len;
    if (operands.len != wanted || !wanted)
        tn_fail(c, TN_UNSUPPORTED, "it calculates a number from %d operands, which Tenon does not know how to",
                operands.len);
    tn_expr *result = operands.v[0];
    if (function == TN_PT_CHOOSE) {
        tn_expr *a = operands.v[1], *b = operands.v[2];
        tn_dtype dtype = a->dtype == TN_BOOL && b->dtype == TN_BOOL ? TN_BOOL : of_two(c, TN_PT_MAX, a, b)->dtype;
        return tn_select(c, tn_cast(c, TN_BOOL, result), tn_cast(c, dtype, a), tn_cast(c, dtype, b));
    }
    if (function >= TN_PT_SAME) return of_one(c, function, result);
    for (int i = 1; i < operands.len; i++) result = of_two(c, function, result, operands.v[i]);
    return result;
}
