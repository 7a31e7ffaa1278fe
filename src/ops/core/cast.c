#include "ops/core/cast.h"

#include "ops/core/operands.h"

tn_node *tn_explicit_cast(tn_ctx *c, tn_dtype dtype, tn_node *x) {
    if (!tn_is_half(dtype)) return tn_cast_node(c, dtype, x);
    tn_map_attrs attrs = {tn_cast(c, dtype, tn_operand(c, 0, x->dtype)), .is_explicit_cast = true};
    return tn_add_node(c, (tn_node){&tn_op_map, dtype, x->shape, TN_NODES(c, x), &attrs});
}

tn_expr *tn_cast_saturating(tn_ctx *c, tn_dtype dtype, tn_expr *x) {
    x = tn_cast(c, tn_is_float(x->dtype) ? tn_dtypes[x->dtype].wide : TN_F32, x);
    return tn_cast(c, dtype, tn_clamp(c, x, tn_like(c, x, tn_lowest(dtype).f), tn_like(c, x, tn_highest(dtype).f)));
}

/* This works in float64, where every power of 2 that the type holds is a normal number. Rounding is then an addition to
 * the bits. */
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

static tn_node *joined_bits(tn_ctx *c, tn_dtype dtype, tn_node *x) {
    tn_dtype from = tn_bits_type(x->dtype), to = tn_bits_type(dtype);
    int last = tn_last_axis(c, x), parts = tn_dtypes[to].bytes / tn_dtypes[from].bytes;
    x = tn_conform(c, x, tn_exprs_with(c, x->shape, last, tn_index(c, parts)), "its input");
    tn_compute d = tn_begin_compute(c, tn_exprs_slice(c, x->shape, 0, last));
    tn_expr *bits = tn_int(c, to, 0);
    for (int i = 0; i < parts; i++) {
        tn_expr *part = tn_bitcast(c, from, tn_read(c, x, tn_exprs_join(c, d.at, TN_EXPRS(c, tn_index(c, i)))));
        tn_expr *places = tn_int(c, to, (int64_t)i * tn_dtypes[from].bits);
        bits = tn_or(c, bits, tn_binary(c, TN_SHIFT_LEFT, tn_cast(c, to, part), places));
    }
    d.value = tn_bitcast(c, dtype, bits);
    return tn_compute_node(c, "bitcast", &d);
}

static tn_node *parted_bits(tn_ctx *c, tn_dtype dtype, tn_node *x) {
    tn_dtype from = tn_bits_type(x->dtype), to = tn_bits_type(dtype);
    int rank = tn_rank(x), parts = tn_dtypes[from].bytes / tn_dtypes[to].bytes;
    tn_compute d = tn_begin_compute(c, tn_exprs_join(c, x->shape, TN_EXPRS(c, tn_index(c, parts))));
    tn_expr *bits = tn_bitcast(c, from, tn_read(c, x, tn_exprs_slice(c, d.at, 0, rank)));
    bits = tn_binary(c, TN_SHIFT_RIGHT, bits, tn_cast(c, from, tn_times(c, d.at.v[rank], tn_dtypes[to].bits)));
    d.value = tn_bitcast(c, dtype, tn_cast(c, to, bits));
    return tn_compute_node(c, "bitcast", &d);
}

tn_node *tn_reinterpret(tn_ctx *c, tn_dtype dtype, tn_node *x) {
    if (x->dtype == TN_BOOL || dtype == TN_BOOL) tn_fail(c, TN_UNSUPPORTED, "neither of its types can be bool");
    int from = tn_dtypes[x->dtype].bytes, to = tn_dtypes[dtype].bytes;
    if (from != to) return (from < to ? joined_bits : parted_bits)(c, dtype, x);
    return tn_map_node(c, TN_NODES(c, x), tn_bitcast(c, dtype, tn_operand(c, 0, x->dtype)));
}
