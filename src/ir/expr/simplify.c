/* The local rules that are applied as each expression is built. They keep integers exact. They keep floats exact too,
 * except for the sign of a zero, because nothing here reassociates. */
#include <stdlib.h>

#include "ir/expr/apply.h"
#include "ir/expr/intern.h"
#include "ir/expr/polynomial.h"

static tn_expr *fold_constants(tn_ctx *c, const tn_expr *e) {
    tn_row args[3];
    for (int i = 0; i < e->arity; i++) {
        if (!tn_is_const(e->arg[i])) return NULL;
        args[i] = (tn_row){&e->arg[i]->value};
    }
    tn_value result;
    tn_apply(e, args, &result, 1);
    return tn_const(c, e->dtype, result);
}

/* An operation on splats is done once on the scalars, and its result is splatted. */
static tn_expr *hoist_splat(tn_ctx *c, const tn_expr *e) {
    tn_expr *args[3];
    for (int i = 0; i < e->arity; i++) {
        if (e->arg[i]->op != TN_SPLAT && e->arg[i]->lanes > 1) return NULL;
        args[i] = tn_lane(c, e->arg[i], 0);
    }
    return tn_splat(c, tn_rebuild(c, e, args), e->lanes);
}

static bool is_number(const tn_expr *e, int value) {
    if (e->op == TN_SPLAT) e = e->arg[0];
    return tn_is_const(e) && (tn_is_float(e->dtype) ? e->value.f == value : e->value.i == value);
}

static bool only_symbols(const tn_expr *e) { return e->has == TN_HAS_SYMBOL; }

static bool fits(const tn_expr *e, tn_dtype t) {
    if (e->dtype == TN_U64) return false;
    if (t == TN_U64) return e->lo >= 0;
    return tn_lowest(t).i <= e->lo && e->hi <= tn_highest(t).i;
}

/* Whether a cast is known to leave the value as it is. A model that keeps a size in int32 counts on it to fit. */
static bool keeps_value(const tn_expr *cast) {
    const tn_expr *a = cast->arg[0];
    if (tn_is_float(a->dtype)) return cast->dtype == TN_F64 || (cast->dtype == TN_F32 && tn_is_narrow(a->dtype));
    if (!tn_is_integer(cast->dtype)) return false;
    return fits(a, cast->dtype) || (cast->dtype == TN_I32 && a->dtype == TN_INDEX && only_symbols(a));
}

static tn_expr *simplify_cast(tn_ctx *c, const tn_expr *e) {
    tn_expr *a = e->arg[0];
    if (a->op != TN_CAST || !keeps_value(a)) return NULL;
    tn_expr *source = a->arg[0];
    if (source->dtype == e->dtype) return source;
    if (tn_is_narrow(source->dtype)) return NULL;
    if (!tn_is_narrow(e->dtype)) return tn_cast(c, e->dtype, source);
    if (source->dtype != tn_dtypes[e->dtype].wide) return NULL;
    return tn_cast(c, e->dtype, source);
}

static tn_expr *as_index(tn_ctx *c, tn_expr *e) {
    if (tn_is_const(e)) return e->value.i >= -INT32_MAX && e->value.i <= INT32_MAX ? tn_index(c, e->value.i) : NULL;
    return e->op == TN_CAST && e->arg[0]->dtype == TN_INDEX && only_symbols(e) && keeps_value(e) ? e->arg[0] : NULL;
}

/* Models compute shapes in int64 or int32. Doing that arithmetic on indices lets it cancel. */
static tn_expr *lift_to_index(tn_ctx *c, const tn_expr *e) {
    tn_expr *args[3] = {e->arg[0]};
    for (int i = e->op == TN_SELECT; i < e->arity; i++) {
        if (e->arg[i]->dtype != TN_I64 && e->arg[i]->dtype != TN_I32) return NULL;
        args[i] = as_index(c, e->arg[i]);
        if (!args[i]) return NULL;
    }
    if (e->op == TN_SELECT && !only_symbols(args[0])) return NULL;
    if (e->op == TN_MUL && (tn_is_const(args[0]) || tn_is_const(args[1]))) {
        /* A product of two sizes counts elements, and so it fits. A size times a large number may be a hash, which must
         * wrap. */
        tn_expr *product = tn_intern_binary(c, TN_MUL, args[0], args[1]);
        if (llabs(args[tn_is_const(args[1])]->value.i) > UINT16_MAX && !fits(product, TN_I32)) return NULL;
    }
    if (e->op == TN_SHIFT_LEFT || e->op == TN_SHIFT_RIGHT || tn_opcodes[e->op].accepts == TN_ON_INT32) return NULL;
    return tn_cast(c, e->dtype, tn_rebuild(c, e, args));
}

static tn_expr *compare_indices(tn_ctx *c, tn_opcode op, tn_expr *a, tn_expr *b) {
    if (op == TN_LE || op == TN_LT) {
        bool strict = op == TN_LT;
        if (strict ? tn_proves_le(c, b, a) : tn_proves_le(c, a, b)) return tn_bool(c, !strict);
        tn_expr *low = strict ? a : b, *high = strict ? b : a;
        return !tn_is_int(low, INT64_MAX) && tn_proves_le(c, tn_plus(c, low, 1), high) ? tn_bool(c, strict) : NULL;
    }
    bool differ = tn_is_int(tn_lt(c, a, b), true) || tn_is_int(tn_lt(c, b, a), true);
    return differ ? tn_bool(c, op == TN_NE) : NULL;
}

static tn_expr *simplify_index(tn_ctx *c, tn_opcode op, tn_expr *a, tn_expr *b) {
    switch (op) {
    case TN_ADD: return tn_rejoin_divisions(c, tn_polynomial_sum(c, a, b, 1));
    case TN_SUB: return tn_rejoin_divisions(c, tn_polynomial_sum(c, a, b, -1));
    case TN_NEG: return tn_times(c, a, -1);
    case TN_MUL: return tn_polynomial_product(c, a, b);
    case TN_DIV: return a->lo >= 0 && b->lo >= 0 ? tn_floor_div(c, a, b) : NULL;
    case TN_REM: return a->lo >= 0 && b->lo >= 0 ? tn_mod(c, a, b) : NULL;
    case TN_FLOOR_DIV:
    case TN_MOD: return tn_polynomial_division(c, op, a, b);
    case TN_MIN: return tn_proves_le(c, a, b) ? a : tn_proves_le(c, b, a) ? b : NULL;
    case TN_MAX: return tn_proves_le(c, a, b) ? b : tn_proves_le(c, b, a) ? a : NULL;
    default: return tn_is_comparison(op) ? compare_indices(c, op, a, b) : NULL;
    }
}

static tn_expr *simplify_logic(tn_ctx *c, tn_opcode op, tn_expr *a, tn_expr *b) {
    switch (op) {
    case TN_MINIMUM: return tn_and(c, a, b);
    case TN_MAXIMUM: return tn_or(c, a, b);
    case TN_AND: return is_number(b, 1) || a == b ? a : is_number(b, 0) ? b : NULL;
    case TN_OR: return is_number(b, 0) || a == b ? a : is_number(b, 1) ? b : NULL;
    case TN_NOT: return a->op == TN_NOT ? a->arg[0] : NULL;
    default: return NULL;
    }
}

static bool is_low_mask(int64_t bits) { return bits > 0 && bits < INT64_MAX && (bits & (bits + 1)) == 0; }

/* The bounds are signed, so they say nothing about a uint64, which may be above INT64_MAX. */
static bool is_at_least(const tn_expr *a, const tn_expr *b) {
    return a == b || (a->dtype == TN_U64 ? is_number(b, 0) : b->hi <= a->lo);
}

static tn_expr *simplify_integer(tn_ctx *c, const tn_expr *e, tn_expr *a, tn_expr *b) {
    bool below = a->hi < b->lo, above = b->hi < a->lo;
    switch (e->op) {
    case TN_MINIMUM: return tn_min(c, a, b);
    case TN_MAXIMUM: return tn_max(c, a, b);
    case TN_MIN: return below ? a : above ? b : NULL;
    case TN_MAX: return below ? b : above ? a : NULL;
    case TN_AND: return b->lo == b->hi && is_low_mask(b->hi) && a->lo >= 0 && a->hi <= b->hi ? a : NULL;
    case TN_ABS: return a->lo >= 0 || !tn_is_signed(a->dtype) ? a : NULL;
    case TN_EQ:
    case TN_NE: return below || above || a == b ? tn_like(c, e, (a == b) == (e->op == TN_EQ)) : NULL;
    case TN_LT: return below || above || is_at_least(a, b) ? tn_like(c, e, below) : NULL;
    case TN_LE: return below || above || is_at_least(b, a) ? tn_like(c, e, !above) : NULL;
    default: return NULL;
    }
}

static tn_expr *drop_identity(tn_ctx *c, tn_opcode op, tn_expr *a, tn_expr *b) {
    switch (op) {
    case TN_ADD:
    case TN_SUB: return is_number(b, 0) ? a : NULL;
    case TN_MUL:
    case TN_DIV: return is_number(b, 1) ? a : NULL;
    case TN_POW: return is_number(b, 1) ? a : is_number(b, 2) ? tn_mul(c, a, a) : NULL;
    default: return NULL;
    }
}

static bool is_literal(const tn_expr *e) { return tn_is_const(e->op == TN_SPLAT ? e->arg[0] : e); }

static tn_expr *simplify_arithmetic(tn_ctx *c, const tn_expr *e) {
    tn_expr *a = e->arg[0], *b = e->arg[e->arity > 1];
    if (tn_opcodes[e->op].commutes && is_literal(a)) return tn_binary(c, e->op, b, a);
    tn_expr *simpler = drop_identity(c, e->op, a, b);
    if (simpler || tn_is_float(a->dtype)) return simpler;
    if (a->dtype == TN_BOOL) return simplify_logic(c, e->op, a, b);
    simpler = simplify_integer(c, e, a, b);
    if (simpler || e->lanes > 1) return simpler;
    return a->dtype == TN_INDEX ? simplify_index(c, e->op, a, b) : lift_to_index(c, e);
}

static tn_expr *simplify_choice(tn_ctx *c, const tn_expr *e) {
    if (is_literal(e->arg[0])) return e->arg[is_number(e->arg[0], 1) ? 1 : 2];
    if (e->arg[1] == e->arg[2]) return e->arg[1];
    return e->op == TN_SELECT && e->lanes == 1 ? lift_to_index(c, e) : NULL;
}

tn_expr *tn_simplify(tn_ctx *c, const tn_expr *e) {
    /* The polynomials fold these themselves, and report an overflow instead of wrapping. */
    bool is_polynomial = e->dtype == TN_INDEX && (e->op == TN_ADD || e->op == TN_SUB || e->op == TN_MUL);
    if (is_polynomial && tn_is_const(e->arg[0]) && e->lanes == 1) return simplify_index(c, e->op, e->arg[0], e->arg[1]);
    tn_expr *simpler = e->lanes > 1 ? hoist_splat(c, e) : fold_constants(c, e);
    if (simpler) return simpler;
    switch (e->op) {
    case TN_CAST: return simplify_cast(c, e);
    case TN_BITCAST: return NULL;
    case TN_SELECT:
    case TN_WHEN: return simplify_choice(c, e);
    default: return simplify_arithmetic(c, e);
    }
}
