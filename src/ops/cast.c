#include "ops/cast.h"

tn_expr *tn_cast_saturating(tn_ctx *c, tn_dtype dtype, tn_expr *x) {
    x = tn_cast(c, tn_is_float(x->dtype) ? tn_dtypes[x->dtype].wide : TN_F32, x);
    return tn_cast(c, dtype, tn_clamp(c, x, tn_like(c, x, tn_lowest(dtype).f), tn_like(c, x, tn_highest(dtype).f)));
}

/* In float64, where every power that the type holds is a normal number, rounding is an addition to the bits. */
tn_expr *tn_cast_to_power_of_2(tn_ctx *c, tn_dtype dtype, tn_expr *x, tn_rounding rounding, bool saturate) {
    const tn_dtype_info *real = &tn_dtypes[TN_F64];
    int64_t one = INT64_C(1) << real->mantissa_bits;
    int64_t carry = rounding == TN_ROUND_UP ? one - 1 : rounding == TN_ROUND_HALF_UP ? one / 2 : 0;
    tn_expr *size = tn_unary(c, TN_ABS, tn_cast(c, TN_F64, x));
    tn_expr *kept = tn_clamp(c, size, tn_like(c, size, tn_lowest(dtype).f), tn_like(c, size, tn_highest(dtype).f));
    tn_expr *bits = tn_plus(c, tn_bitcast(c, TN_U64, kept), carry);
    tn_expr *exponent = tn_binary(c, TN_SHIFT_RIGHT, bits, tn_int(c, TN_U64, real->mantissa_bits));
    tn_expr *code = tn_cast(c, tn_bits_type(dtype), tn_plus(c, exponent, tn_dtypes[dtype].bias - real->bias));
    tn_expr *is_valid = tn_eq(c, saturate ? kept : size, kept);
    return tn_bitcast(c, dtype, tn_select(c, is_valid, code, tn_int(c, code->dtype, (int64_t)tn_nan_bits(dtype))));
}
