/* Types and constants in C. */
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "codegen/printer.h"

bool tn_c_claim(tn_ctx *c, tn_prelude *prelude, const char *name) {
    if (tn_map_get_string(&prelude->defined, name)) return false;
    tn_map_put_string(c, &prelude->defined, name, name);
    return true;
}

const char *tn_c_suffix(tn_ctx *c, tn_dtype dtype, int lanes) {
    const tn_dtype_info *t = &tn_dtypes[dtype];
    bool is_plain = dtype != TN_BOOL && dtype != TN_INDEX && !tn_is_narrow(dtype);
    const char *name = is_plain ? tn_format(c, "%c%d", t->name[0], t->bits) : t->name;
    return lanes > 1 ? tn_format(c, "%sx%d", name, lanes) : name;
}

tn_dtype tn_c_holder(const tn_prelude *prelude, tn_dtype dtype, int lanes) {
    if (dtype == TN_BOOL) return lanes > 1 ? TN_I32 : TN_U8;
    if (dtype == TN_INDEX) return prelude->has_short_indices ? TN_I32 : TN_I64;
    return tn_is_float(dtype) && tn_is_narrow(dtype) ? tn_bits_type(dtype) : tn_dtypes[dtype].wide;
}

const char *tn_c_type(tn_ctx *c, tn_prelude *prelude, tn_dtype dtype, int lanes) {
    dtype = tn_c_holder(prelude, dtype, lanes);
    const char *scalar = dtype == TN_F32   ? "float"
                         : dtype == TN_F64 ? "double"
                                           : tn_format(c, "%s_t", tn_dtypes[dtype].name);
    if (lanes == 1) return scalar;
    const char *name = tn_c_suffix(c, dtype, lanes);
    if (tn_c_claim(c, prelude, name))
        tn_print(c, &prelude->text, "typedef %s %s __attribute__((vector_size(%d)));\n", scalar, name,
                 lanes * tn_dtypes[dtype].bytes);
    return name;
}

bool tn_c_is_short_index(const tn_prelude *prelude, const tn_expr *e) {
    return e->dtype == TN_INDEX && !prelude->cpu && e->lo > INT32_MIN && e->hi <= INT32_MAX;
}

const char *tn_c_type_of(tn_ctx *c, tn_prelude *prelude, const tn_expr *e) {
    return tn_c_type(c, prelude, tn_c_is_short_index(prelude, e) ? TN_I32 : e->dtype, e->lanes);
}

static const char *float_literal(tn_ctx *c, double value, bool is_single) {
    const char *cast = is_single ? "" : "(double)";
    if (isnan(value)) return tn_format(c, "%sNAN", cast);
    if (isinf(value)) return tn_format(c, "%sINFINITY", cast);
    /* Hexadecimal is exact, and is written here so that no locale can put a comma in it. */
    if (value >= 0x1p31 || value != floor(value)) {
        int exponent;
        uint64_t digits = (uint64_t)ldexp(frexp(value, &exponent), 53);
        int zeros = __builtin_ctzll(digits);
        return tn_format(c, "0x%" PRIx64 "p%d%s", digits >> zeros, exponent - 53 + zeros, is_single ? "f" : "");
    }
    return tn_format(c, "%d.0%s", (int)value, is_single ? "f" : "");
}

const char *tn_c_literal(tn_ctx *c, const tn_expr *constant) {
    tn_dtype dtype = constant->dtype;
    tn_value value = constant->value;
    if (dtype == TN_F32 || dtype == TN_F64) {
        const char *size = float_literal(c, fabs(value.f), dtype == TN_F32);
        return signbit(value.f) ? tn_format(c, "(-%s)", size) : size;
    }
    if (tn_is_float(dtype)) return tn_format(c, "0x%" PRIx64, tn_to_bits(dtype, value));
    if (dtype == TN_U32 || dtype == TN_U64)
        return tn_format(c, dtype == TN_U32 ? "%" PRIu64 "U" : "UINT64_C(%" PRIu64 ")", (uint64_t)value.i);
    if (value.i == INT64_MIN) return "INT64_MIN";
    return tn_format(c, value.i < 0 ? "(%" PRId64 ")" : "%" PRId64, value.i);
}
