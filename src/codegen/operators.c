/* The operations that C, with vector extensions, spells with an operator or a cast. */
#include "codegen/printer.h"

static const char *const symbols[TN_OPCODE_COUNT] = {
    [TN_ADD] = "+", [TN_SUB] = "-", [TN_MUL] = "*",      [TN_DIV] = "/",         [TN_REM] = "%",
    [TN_AND] = "&", [TN_OR] = "|",  [TN_XOR] = "^",      [TN_SHIFT_LEFT] = "<<", [TN_SHIFT_RIGHT] = ">>",
    [TN_EQ] = "==", [TN_NE] = "!=", [TN_LT] = "<",       [TN_LE] = "<=",         [TN_NEG] = "-",
    [TN_NOT] = "~", [TN_MOD] = "%", [TN_FLOOR_DIV] = "/"};

static const char *applied(tn_ctx *c, const tn_expr *e, const char *cast, const char *const *args) {
    if (e->arity == 1) return tn_format(c, "(%s%s%s)", symbols[e->op], cast, args[0]);
    return tn_format(c, "(%s%s %s %s%s)", cast, args[0], symbols[e->op], cast, args[1]);
}

/* Computes in an unsigned type that C does not promote to int, so that overflow is defined. */
static const char *wrapping(tn_ctx *c, tn_prelude *prelude, const tn_expr *e, const char *const *args) {
    tn_dtype safe =
        e->lanes == 1 && tn_dtypes[e->dtype].bytes < 4 ? TN_U32 : tn_bits_type(tn_c_holder(prelude, e->dtype, 1));
    if (safe == e->dtype) return applied(c, e, "", args);
    const char *cast = tn_format(c, "(%s)", tn_c_type(c, prelude, safe, e->lanes));
    return tn_format(c, "((%s)%s)", tn_c_type(c, prelude, e->dtype, e->lanes), applied(c, e, cast, args));
}

/* On a GPU, the operands of a long index may be short ones. */
static const char *exactly(tn_ctx *c, const tn_prelude *prelude, const tn_expr *e, const char *const *args) {
    bool widens = e->dtype == TN_INDEX && !prelude->cpu && !tn_c_is_short_index(prelude, e);
    return applied(c, e, widens ? "(int64_t)" : "", args);
}

static const char *division(tn_ctx *c, tn_prelude *prelude, const tn_expr *e, const char *const *args) {
    if (tn_is_float(e->dtype)) return e->op == TN_DIV ? applied(c, e, "", args) : NULL;
    if (e->arg[1]->lo <= 0) return NULL;
    /* Unsigned division by a constant is the cheapest. */
    if (e->arg[0]->lo >= 0 && tn_c_is_short_index(prelude, e->arg[0]) && tn_c_is_short_index(prelude, e->arg[1]))
        return tn_format(c, "((int32_t)%s)", applied(c, e, "(uint32_t)", args));
    if (e->arg[0]->lo >= 0) return wrapping(c, prelude, e, args);
    return e->op == TN_DIV || e->op == TN_REM ? applied(c, e, "", args) : NULL;
}

static const char *shift(tn_ctx *c, tn_prelude *prelude, const tn_expr *e, const char *const *args) {
    const tn_expr *by = e->arg[1]->op == TN_SPLAT ? e->arg[1]->arg[0] : e->arg[1];
    if ((!tn_is_const(by) && !prelude->is_exported) || by->lo < 0 || by->hi >= tn_dtypes[e->dtype].bits) return NULL;
    return e->op == TN_SHIFT_LEFT ? wrapping(c, prelude, e, args) : applied(c, e, "", args);
}

static const char *converted(tn_ctx *c, tn_prelude *prelude, const tn_expr *e, const char *text) {
    const char *type = tn_c_type(c, prelude, e->dtype, e->lanes);
    return e->lanes > 1 ? tn_format(c, "__builtin_convertvector(%s, %s)", text, type)
                        : tn_format(c, "((%s)%s)", type, text);
}

bool tn_c_goes_by_int32(const tn_expr *e) {
    if (e->op != TN_CAST || e->lanes == 1) return false;
    tn_dtype from = e->arg[0]->dtype, integer = from == TN_F32 ? e->dtype : from;
    if ((from != TN_F32 && e->dtype != TN_F32) || !tn_is_integer(integer) || tn_is_narrow(integer)) return false;
    return tn_dtypes[integer].bits < 32 || e->dtype == TN_I32;
}

static const char *conversion(tn_ctx *c, tn_prelude *prelude, const tn_expr *e, const char *arg) {
    tn_dtype from = e->arg[0]->dtype, to = e->dtype;
    if (to == TN_BOOL || tn_is_narrow(from) || tn_is_narrow(to) || (tn_is_float(from) && !tn_is_float(to))) return NULL;
    if (tn_c_goes_by_int32(e)) return NULL;
    return converted(c, prelude, e, from == TN_BOOL && e->lanes > 1 ? tn_format(c, "-%s", arg) : arg);
}

static const char *reinterpretation(tn_ctx *c, tn_prelude *prelude, const tn_expr *e, const char *arg) {
    if (tn_is_narrow(e->dtype) || tn_is_narrow(e->arg[0]->dtype)) return arg;
    return e->lanes > 1 ? tn_format(c, "((%s)%s)", tn_c_type(c, prelude, e->dtype, e->lanes), arg) : NULL;
}

const char *tn_c_operator(tn_ctx *c, tn_prelude *prelude, const tn_expr *e, const char *const *args) {
    bool is_exact = tn_is_float(e->dtype) || e->dtype == TN_INDEX;
    is_exact |= prelude->is_exported && e->dtype == TN_I32 && e->lo > INT32_MIN; /* it is known not to wrap */
    bool is_shift = e->op == TN_SHIFT_LEFT || e->op == TN_SHIFT_RIGHT; /* by a constant, C's own shift is better */
    if (!is_shift &&
        tn_find_intrinsic(prelude->cpu, (tn_intrinsic){e->op, e->dtype, e->lanes, .from = e->arg[0]->dtype}))
        return NULL;
    switch (e->op) {
    case TN_CAST: return conversion(c, prelude, e, args[0]);
    case TN_BITCAST: return reinterpretation(c, prelude, e, args[0]);
    case TN_SELECT: return e->arg[0]->lanes == 1 ? tn_format(c, "(%s ? %s : %s)", args[0], args[1], args[2]) : NULL;
    case TN_ADD:
    case TN_SUB:
    case TN_MUL:
    case TN_NEG: return is_exact ? exactly(c, prelude, e, args) : wrapping(c, prelude, e, args);
    case TN_DIV:
    case TN_REM:
    case TN_FLOOR_DIV:
    case TN_MOD: return division(c, prelude, e, args);
    case TN_SHIFT_LEFT:
    case TN_SHIFT_RIGHT: return shift(c, prelude, e, args);
    case TN_AND:
    case TN_OR:
    case TN_XOR: return applied(c, e, "", args);
    case TN_NOT:
        if (e->dtype != TN_BOOL) return wrapping(c, prelude, e, args);
        return tn_format(c, "(%s%s)", e->lanes > 1 ? "~" : "!", args[0]);
    default:
        if (!tn_is_comparison(e->op)) return NULL;
        return e->lanes > 1 ? converted(c, prelude, e, applied(c, e, "", args)) : applied(c, e, "", args);
    }
}
