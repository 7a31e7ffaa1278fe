/* Fixed-point multipliers, rounding shifts and integer-only requantization. */
#include "ops/quant/fixed_point.h"

#include <float.h>
#include <math.h>

#include "ops/quant/quantize.h"

enum { FRACTION_BITS = 31, DROPPED = 16 /* the bits that `rounds_once` drops */ };

tn_multiplier tn_multiplier_of(tn_ctx *c, double real) {
    if (isnan(real)) tn_fail(c, TN_BAD_MODEL, "its scales give a multiplier that is not a number; quantize it again");
    if (isinf(real)) real = copysign(FLT_MAX, real);
    int exponent;
    int64_t fraction = llround(ldexp(frexp(real, &exponent), FRACTION_BITS));
    if (fraction > INT32_MAX) {
        fraction /= 2;
        exponent++;
    }
    return exponent < -FRACTION_BITS ? (tn_multiplier){0} : (tn_multiplier){(int32_t)fraction, exponent};
}

static tn_expr *shifted(tn_ctx *c, tn_opcode direction, tn_expr *x, tn_expr *places) {
    return tn_is_int(places, 0) ? x : tn_binary(c, direction, x, places);
}

static tn_expr *widened(tn_ctx *c, tn_expr *x) { return tn_cast(c, x->dtype == TN_I16 ? TN_I32 : TN_I64, x); }

tn_expr *tn_high_product(tn_ctx *c, tn_expr *a, tn_expr *b) {
    if (a->dtype == TN_I32) return tn_binary(c, TN_MUL_Q31, a, b);
    tn_expr *product = tn_plus(c, tn_mul(c, widened(c, a), widened(c, b)), 1 << 14);
    return tn_cast(c, a->dtype, shifted(c, TN_SHIFT_RIGHT, product, tn_like(c, product, 15)));
}

/* This compares the remainder. Adding a half before the shift would be shorter, but could overflow. */
tn_expr *tn_shift_rounding(tn_ctx *c, tn_expr *x, tn_expr *places) {
    if (tn_is_int(places, 0)) return x;
    tn_expr *one = tn_like(c, x, 1), *mask = tn_sub(c, shifted(c, TN_SHIFT_LEFT, one, places), one);
    tn_expr *sign = shifted(c, TN_SHIFT_RIGHT, x, tn_like(c, x, tn_dtypes[x->dtype].bits - 1));
    tn_expr *rounds_up = tn_lt(c, shifted(c, TN_SHIFT_RIGHT, mask, one), tn_add(c, tn_and(c, x, mask), sign));
    return tn_add(c, shifted(c, TN_SHIFT_RIGHT, x, places), tn_cast(c, x->dtype, rounds_up));
}

tn_expr *tn_times_power_of_2(tn_ctx *c, tn_expr *x, int exponent) {
    if (exponent <= 0) return tn_shift_rounding(c, x, tn_like(c, x, -exponent));
    return tn_to_quantized(c, tn_times(c, widened(c, x), INT64_C(1) << exponent), tn_all_quantized_values(x->dtype, 0));
}

/* Returns x * 2^places for an int32 or int64. On overflow, the result keeps its sign and has a magnitude of at least
 * 2^30. */
static tn_expr *shift_left_saturating(tn_ctx *c, tn_expr *x, tn_expr *places) {
    if (places->hi <= 0) return x;
    int bits = x->dtype == TN_I64 ? 2 * FRACTION_BITS - 1 : FRACTION_BITS;
    places = tn_cast(c, x->dtype, tn_min(c, places, tn_like(c, places, bits - 1)));
    tn_expr *highest = shifted(c, TN_SHIFT_RIGHT, tn_int(c, x->dtype, (INT64_C(1) << bits) - 1), places);
    return shifted(c, TN_SHIFT_LEFT, tn_clamp(c, x, tn_not(c, highest), highest), places);
}

static tn_expr *positive_part(tn_ctx *c, tn_expr *x) { return tn_max(c, x, tn_like(c, x, 0)); }

static tn_expr *multiply_once_rounded(tn_ctx *c, tn_expr *x, tn_expr *fraction, tn_expr *right) {
    tn_expr *top = tn_plus(c, tn_cast(c, TN_I64, fraction), 1 << (DROPPED - 1)), *one = tn_like(c, x, 1);
    top = tn_min(c, shifted(c, TN_SHIFT_RIGHT, top, tn_like(c, x, DROPPED)), tn_like(c, x, INT16_MAX));
    tn_expr *places = tn_add(c, tn_like(c, x, FRACTION_BITS - DROPPED), tn_cast(c, TN_I64, right));
    tn_expr *half = shifted(c, TN_SHIFT_LEFT, one, tn_sub(c, places, one));
    return shifted(c, TN_SHIFT_RIGHT, tn_add(c, tn_mul(c, x, top), half), places);
}

/* tn_high_product for an int64 x. Only its low 31 bits need rounding; the high part's product is exact. */
static tn_expr *long_high_product(tn_ctx *c, tn_expr *x, tn_expr *fraction) {
    tn_expr *low = tn_cast(c, TN_I32, tn_and(c, x, tn_like(c, x, INT32_MAX)));
    tn_expr *high = shifted(c, TN_SHIFT_RIGHT, x, tn_like(c, x, FRACTION_BITS));
    return tn_add(c, tn_mul(c, high, widened(c, fraction)), widened(c, tn_high_product(c, low, fraction)));
}

static tn_expr *multiply_twice_rounded(tn_ctx *c, tn_expr *x, tn_expr *fraction, tn_expr *right) {
    x = (x->dtype == TN_I64 ? long_high_product : tn_high_product)(c, x, fraction);
    return tn_shift_rounding(c, x, tn_cast(c, x->dtype, right));
}

tn_expr *tn_multiply_fixed(tn_ctx *c, tn_expr *x, tn_expr *fraction, tn_expr *exponent) {
    tn_expr *left = positive_part(c, exponent);
    return multiply_twice_rounded(c, shifted(c, TN_SHIFT_LEFT, x, tn_cast(c, x->dtype, left)), fraction,
                                  tn_sub(c, left, exponent));
}

tn_expr *tn_multiply_saturating(tn_ctx *c, tn_expr *x, tn_expr *fraction, tn_expr *exponent) {
    tn_expr *left = positive_part(c, exponent);
    return multiply_twice_rounded(c, shift_left_saturating(c, x, left), fraction, tn_sub(c, left, exponent));
}

tn_expr *tn_rescale(tn_ctx *c, tn_expr *x, double real) {
    tn_multiplier by = tn_multiplier_of(c, real);
    return tn_multiply_saturating(c, x, tn_int(c, TN_I32, by.fraction), tn_int(c, TN_I32, by.exponent));
}

tn_quantized_range tn_all_quantized_values(tn_dtype dtype, int64_t zero_point) {
    return (tn_quantized_range){dtype, zero_point, tn_lowest(dtype).i, tn_highest(dtype).i};
}

tn_expr *tn_to_quantized(tn_ctx *c, tn_expr *steps, tn_quantized_range to) {
    tn_expr *lowest = tn_int(c, steps->dtype, tn_imax(to.lowest - to.zero_point, tn_lowest(steps->dtype).i));
    tn_expr *highest = tn_int(c, steps->dtype, tn_imin(to.highest - to.zero_point, tn_highest(steps->dtype).i));
    return tn_cast(c, to.dtype, tn_plus(c, tn_clamp(c, steps, lowest, highest), to.zero_point));
}

/* Returns an operand with one value for each position along an axis of the map's first input. If the values are all
 * equal it is a constant, and otherwise it is added to the inputs. */
static tn_expr *along_axis(tn_ctx *c, tn_nodes *in, tn_ints values, int axis) {
    if (tn_ints_all(values, values.v[0])) return tn_int(c, TN_I32, values.v[0]);
    tn_node *list = tn_values(c, TN_I32, TN_EXPRS(c, tn_index(c, values.len)), tn_exprs_from_ints(c, values));
    TN_PUSH(c, *in, tn_per_axis(c, list, in->v[0], axis, "its list of scales"));
    return tn_operand(c, in->len - 1, TN_I32);
}

tn_node *tn_requantize_fixed(tn_ctx *c, tn_node *sums, tn_rescaling by, tn_quantized_range to) {
    tn_ints fractions = {0}, lefts = {0}, rights = {0};
    TN_EACH (multiplier, by.multipliers) {
        TN_PUSH(c, fractions, multiplier.fraction);
        /* When rounding once, the final right shift can absorb that much of a positive exponent. */
        int64_t left = tn_imax(multiplier.exponent - (by.rounds_once ? FRACTION_BITS - DROPPED : 0), 0);
        TN_PUSH(c, lefts, left);
        TN_PUSH(c, rights, left - multiplier.exponent);
    }
    tn_nodes in = TN_NODES(c, sums);
    tn_expr *sum = tn_operand(c, 0, sums->dtype), *fraction = along_axis(c, &in, fractions, by.axis);
    tn_expr *left = along_axis(c, &in, lefts, by.axis), *right = along_axis(c, &in, rights, by.axis);
    tn_expr *steps = by.rounds_once ? shift_left_saturating(c, multiply_once_rounded(c, sum, fraction, right), left)
                                    : multiply_twice_rounded(c, shift_left_saturating(c, sum, left), fraction, right);
    return tn_map_node(c, in, tn_to_quantized(c, steps, to));
}
