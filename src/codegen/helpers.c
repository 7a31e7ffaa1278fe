/* The small functions that generated code calls. Each is defined by the first of these that exists: the dialect's
 * definition, the processor's intrinsic, the operation's portable definition, plain C, or a loop over the lanes. */
#include <math.h>
#include <string.h>

#include "codegen/legalize/portable.h"
#include "codegen/printer.h"

const char *tn_find_intrinsic(const tn_cpu *cpu, tn_intrinsic wanted) {
    for (int table = 0; cpu && cpu->intrinsics[table]; table++)
        for (const tn_intrinsic *row = cpu->intrinsics[table]; row->text; row++)
            if (row->op == wanted.op && row->dtype == wanted.dtype && row->lanes == wanted.lanes &&
                ((row->op != TN_CAST && row->op < TN_LOAD_WIDENED) || row->from == wanted.from))
                return row->text;
    return NULL;
}

const char *tn_c_intrinsic(tn_prelude *prelude, tn_intrinsic wanted) {
    const char *text = tn_find_intrinsic(prelude->cpu, wanted);
    prelude->uses_intrinsics |= text != NULL;
    return text;
}

bool tn_c_define(tn_ctx *c, tn_prelude *prelude, const char *name) {
    for (const tn_definition *row = prelude->dialect->definitions; row && row->name; row++) {
        if (strcmp(row->name, name) != 0) continue;
        if (tn_c_claim(c, prelude, name)) tn_print(c, &prelude->text, "%s", row->text);
        return true;
    }
    return false;
}

const char *tn_c_shuffler(tn_ctx *c, tn_prelude *prelude, tn_dtype dtype, int lanes) {
    const char *numbers = tn_c_type(c, prelude, tn_bits_type(tn_c_holder(prelude, dtype, lanes)), lanes);
    const char *name = tn_format(c, "shuffle_%s", tn_c_suffix(c, dtype, lanes));
    if (tn_c_claim(c, prelude, name))
        tn_print(c, &prelude->text,
                 "#ifdef __clang__\n#define %s __builtin_shufflevector\n#else\n"
                 "#define %s(a, b, ...) __builtin_shuffle(a, b, (%s){__VA_ARGS__})\n#endif\n",
                 name, name, numbers);
    return name;
}

/* Returns the same operation on variables a, b and c, about which nothing is known. */
static tn_expr *on_parameters(tn_ctx *c, const tn_expr *e, int lanes) {
    tn_expr *general = tn_copy(c, e, sizeof *e);
    general->lanes = lanes;
    general->arg = TN_NEW(c, tn_expr *, e->arity);
    for (int i = 0; i < e->arity; i++)
        general->arg[i] = tn_new_var(c, TN_VAR_LOCAL, tn_format(c, "%c", 'a' + i), e->arg[i]->dtype,
                                     e->arg[i]->lanes > 1 && !tn_joins_lanes(e->op) ? lanes : e->arg[i]->lanes);
    return general;
}

static const char *scalar_conversion(tn_ctx *c, tn_prelude *prelude, const tn_expr *e) {
    tn_dtype from = e->arg[0]->dtype, to = e->dtype;
    const char *type = tn_c_type(c, prelude, to, 1);
    if (!tn_is_float(from)) {
        int spare = 8 - tn_dtypes[tn_is_narrow(to) ? to : from].bits;
        return tn_format(c, "(%s)((%s)((uint8_t)a << %d) >> %d)", type, type, spare, spare);
    }
    double lowest = (double)tn_lowest(to).i, beyond = ldexp(1, tn_dtypes[to].bits - tn_is_signed(to));
    return tn_format(c, "a != a ? 0 : a >= %s ? %s : a <= %s ? %s : (%s)a", tn_c_literal(c, tn_number(c, from, beyond)),
                     tn_c_literal(c, tn_const(c, to, tn_highest(to))), tn_c_literal(c, tn_number(c, from, lowest)),
                     tn_c_literal(c, tn_const(c, to, tn_lowest(to))), type);
}

static const char *scalar_integer(tn_ctx *c, const tn_expr *e) {
    bool is_signed = tn_is_signed(e->dtype);
    int bits = tn_dtypes[e->dtype].bits;
    switch (e->op) {
    case TN_DIV: return is_signed ? "b == 0 ? 0 : b == -1 ? (int64_t)(0 - (uint64_t)a) : a / b" : "b == 0 ? 0 : a / b";
    case TN_REM: return is_signed ? "b == 0 || b == -1 ? 0 : a % b" : "b == 0 ? 0 : a % b";
    case TN_SHIFT_LEFT: return tn_format(c, "(uint64_t)b < %d ? (uint64_t)a << b : 0", bits);
    default:
        TN_ASSERT(c, e->op == TN_SHIFT_RIGHT);
        return tn_format(c, "(uint64_t)b < %d ? a >> b : %s", bits, is_signed ? "-(a < 0)" : "0");
    }
}

static const char *scalar_text(tn_ctx *c, tn_printer *p, const tn_expr *e) {
    if (e->op == TN_CAST) return scalar_conversion(c, p->prelude, e);
    if (e->op == TN_BITCAST) {
        TN_LINE(c, p, "union { %s from; %s to; } same = {a};", tn_c_type(c, p->prelude, e->arg[0]->dtype, 1),
                tn_c_type(c, p->prelude, e->dtype, 1));
        return "same.to";
    }
    if (!tn_is_float(e->dtype)) return scalar_integer(c, e);
    const char *name = e->op == TN_REM ? "fmod" : e->op == TN_ROUND ? "rint" : tn_opcodes[e->op].name;
    return tn_format(c, "%s%s(%s)", name, e->dtype == TN_F32 ? p->prelude->dialect->float_suffix : "",
                     e->arity == 3   ? "a, b, c"
                     : e->arity == 2 ? "a, b"
                                     : "a");
}

/* Prints a plain C conversion of a vector, and returns it as a variable, which the simplifier cannot rewrite. */
static tn_expr *converted(tn_ctx *c, tn_printer *p, tn_dtype to, tn_expr *a) {
    tn_expr *result = tn_new_var(c, TN_VAR_LOCAL, "t", to, a->lanes);
    const char *text = tn_c_expression(c, p, a), *type = tn_c_type(c, p->prelude, to, a->lanes);
    TN_LINE(c, p, "%s %s = __builtin_convertvector(%s, %s);", type, tn_c_declare(c, p, result, "t"), text, type);
    return result;
}

/* Processors convert float32 only to and from int32. C leaves an out-of-range conversion undefined, so the value is
 * clamped first. */
static tn_expr *by_way_of_int32(tn_ctx *c, tn_printer *p, tn_dtype to, tn_expr *a) {
    if (to == TN_F32) return converted(c, p, to, tn_cast(c, TN_I32, a));
    tn_expr *low = tn_like(c, a, (double)tn_lowest(to).i);
    tn_expr *high = tn_like(c, a, to == TN_I32 ? 0x1p31 - 128 : (double)tn_highest(to).i);
    tn_expr *number = tn_is_signed(to) ? tn_select(c, tn_eq(c, a, a), a, tn_like(c, a, 0)) : a;
    tn_expr *whole = converted(c, p, TN_I32, tn_min(c, tn_max(c, number, low), high));
    return to == TN_I32 ? tn_select(c, tn_lt(c, high, a), tn_like(c, whole, INT32_MAX), whole) : tn_cast(c, to, whole);
}

static const char *vector_text(tn_ctx *c, tn_printer *p, const tn_expr *e) {
    const char *type = tn_c_type(c, p->prelude, e->dtype, e->lanes);
    if (e->op == TN_SPLAT) {
        tn_strings lanes = {0};
        for (int i = 0; i < e->lanes; i++) TN_PUSH(c, lanes, e->dtype == TN_BOOL ? "-a" : "a");
        return tn_format(c, "(%s){%s}", type, tn_join(c, lanes, ", "));
    }
    if (e->op == TN_SELECT) {
        const char *bits = tn_c_type(c, p->prelude, e->dtype == TN_BOOL ? TN_U32 : tn_bits_type(e->dtype), e->lanes);
        TN_LINE(c, p, "%s mask = __builtin_convertvector(a, %s);", bits, bits);
        return tn_format(c, "(%s)((mask & (%s)b) | (~mask & (%s)c))", type, bits, bits);
    }
    if (tn_c_goes_by_int32(e)) return tn_c_expression(c, p, by_way_of_int32(c, p, e->dtype, e->arg[0]));
    const char *scalar = tn_c_helper(c, p->prelude, on_parameters(c, e, 1), true);
    TN_LINE(c, p, "%s result;", type);
    TN_LINE(c, p, "for (int i = 0; i < %d; i++) result[i] = %s(%s);", e->lanes, scalar,
            e->arity == 2 ? "a[i], b[i]" : "a[i]");
    return "result";
}

/* Returns the expression that a helper returns, after printing any statements that it needs. */
static const char *result_text(tn_ctx *c, tn_printer *p, const tn_expr *e) {
    TN_ASSERT(c, e->op != TN_NATIVE || e->native->text);
    if (e->op == TN_NATIVE) return e->native->text;
    const char *text = tn_c_intrinsic(p->prelude, (tn_intrinsic){e->op, e->dtype, e->lanes, .from = e->arg[0]->dtype});
    if (text) return tn_format(c, "(%s)%s", tn_c_type(c, p->prelude, e->dtype, e->lanes), text);
    bool is_native = e->op == TN_FMA && e->lanes == 1 && (!p->prelude->cpu || p->prelude->cpu->has_fma);
    tn_expr *definition = is_native ? NULL : tn_portable(c, e);
    if (definition) return tn_c_expression(c, p, definition);
    return e->lanes > 1 ? vector_text(c, p, e) : scalar_text(c, p, e);
}

static const char *type_name(tn_ctx *c, const tn_prelude *prelude, tn_dtype dtype, int lanes) {
    return dtype == TN_INDEX && prelude->has_short_indices ? "index32" : tn_c_suffix(c, dtype, lanes);
}

const char *tn_c_helper(tn_ctx *c, tn_prelude *prelude, const tn_expr *e, bool may_inline) {
    bool converts = e->op == TN_CAST || e->op == TN_BITCAST;
    const char *stem = e->op == TN_NATIVE ? e->native->name : tn_opcodes[e->op].name;
    const char *name =
        tn_format(c, "%s_%s%s%s%s", stem, type_name(c, prelude, e->dtype, e->lanes), converts ? "_from_" : "",
                  converts ? type_name(c, prelude, e->arg[0]->dtype, 1) : "", may_inline ? "" : "_call");
    const char *own = e->op == TN_NATIVE ? stem : name;
    if (tn_c_define(c, prelude, own)) return own;
    if (!tn_c_claim(c, prelude, name)) return name;
    tn_printer p = {prelude, .depth = 1};
    tn_strings declared = {0};
    e = on_parameters(c, e, e->lanes);
    for (int i = 0; i < e->arity; i++) {
        tn_map_put(c, &p.names, e->arg[i], e->arg[i]->name);
        TN_PUSH(c, declared,
                tn_format(c, "%s %s", tn_c_type(c, prelude, e->arg[i]->dtype, e->arg[i]->lanes), e->arg[i]->name));
    }
    const char *result = result_text(c, &p, e), *type = tn_c_type(c, prelude, e->dtype, e->lanes);
    tn_print(c, &prelude->text, "%s %s %s(%s) {\n%s    return %s;\n}\n", may_inline ? "INLINE" : "OUTLINE", type, name,
             tn_join(c, declared, ", "), tn_chars(&p.text), result);
    return name;
}
