/* Fixed-point exp, sigmoid, tanh, log, reciprocal and inverse square root. The order of the operations decides how each
 * is rounded, so it must not change: results have to match TensorFlow Lite's exactly. */
#include "ops/quant/fixed_functions.h"

#include <math.h>

#include "ops/core/formulas.h"

static int width(const tn_expr *x) { return tn_dtypes[x->dtype].bits; }

/* Converts a real constant. A 16-bit one is rounded from the 32-bit one. 1.0 saturates to the largest fraction. */
static tn_expr *constant(tn_ctx *c, const tn_expr *like, double real, int integer_bits) {
    double bits = round(ldexp(round(ldexp(real, 31 - integer_bits)), width(like) - 32));
    return tn_int(c, like->dtype, tn_imin((int64_t)bits, tn_highest(like->dtype).i));
}

static tn_expr *times(tn_ctx *c, tn_expr *a, tn_expr *b) { return tn_high_product(c, a, b); }

static tn_expr *times_fraction(tn_ctx *c, tn_expr *a, double real) { return times(c, a, constant(c, a, real, 0)); }

static tn_expr *left_by(tn_ctx *c, tn_expr *x, tn_expr *places) { return tn_binary(c, TN_SHIFT_LEFT, x, places); }

static tn_expr *wide_sum(tn_ctx *c, tn_expr *a, tn_expr *b) {
    tn_dtype wide = a->dtype == TN_I16 ? TN_I32 : TN_I64;
    return tn_add(c, tn_cast(c, wide, a), tn_cast(c, wide, b));
}

/* Returns (a + b) / 2, rounded. The sum must not be negative. */
static tn_expr *midpoint(tn_ctx *c, tn_expr *a, tn_expr *b) {
    return tn_cast(c, a->dtype, tn_right_by(c, tn_plus(c, wide_sum(c, a, b), 1), 1));
}

/* exp(a) for a fraction in [-1/4, 0], from five terms of the Taylor series about -1/8. */
static tn_expr *exp_near_zero(tn_ctx *c, tn_expr *a) {
    tn_expr *x = tn_add(c, a, constant(c, a, 0.125, 0)), *square = times(c, x, x);
    tn_expr *tail = tn_add(c, tn_times_power_of_2(c, times(c, square, square), -2), times(c, square, x));
    tail = tn_times_power_of_2(c, tn_add(c, times_fraction(c, tail, 1.0 / 3), square), -1);
    tn_expr *centre = constant(c, a, exp(-0.125), 0);
    return tn_to_quantized(c, wide_sum(c, centre, times(c, centre, tn_add(c, x, tail))),
                           tn_all_quantized_values(a->dtype, 0));
}

/* Splits -x into a number of quarters and a remainder. Each set bit of that number multiplies the result by a constant.
 * Below -32, the result is 0. */
tn_expr *tn_fixed_exp(tn_ctx *c, tn_expr *x, int integer_bits) {
    enum { MAX_INTEGER_BITS = 5 };
    tn_expr *zero = tn_like(c, x, 0), *quarter = constant(c, x, 0.25, integer_bits);
    tn_expr *rest = tn_sub(c, tn_and(c, x, tn_plus(c, quarter, -1)), quarter), *quarters = tn_sub(c, rest, x);
    tn_expr *y = exp_near_zero(c, tn_times_power_of_2(c, rest, integer_bits));
    for (int bit = -2; bit < integer_bits && bit < MAX_INTEGER_BITS; bit++) {
        tn_expr *is_set = tn_ne(c, tn_and(c, quarters, constant(c, x, ldexp(1, bit), integer_bits)), zero);
        y = tn_select(c, is_set, times_fraction(c, y, exp(-ldexp(1, bit))), y);
    }
    if (integer_bits > MAX_INTEGER_BITS) y = tn_select(c, tn_lt(c, x, constant(c, x, -32, integer_bits)), zero, y);
    return tn_select(c, tn_eq(c, x, zero), constant(c, x, 1, 0), y);
}

/* Returns 2 / (1 + x) for a fraction x, with two integer bits. It takes three Newton steps from the best linear
 * estimate. */
static tn_expr *two_over_one_plus(tn_ctx *c, tn_expr *x) {
    tn_expr *divisor = midpoint(c, x, constant(c, x, 1, 0));
    tn_expr *y = tn_add(c, times(c, divisor, constant(c, x, -32.0 / 17, 2)), constant(c, x, 48.0 / 17, 2));
    for (int step = 0; step < 3; step++) {
        tn_expr *error = tn_sub(c, constant(c, x, 1, 2), times(c, divisor, y));
        y = tn_add(c, y, tn_times_power_of_2(c, times(c, y, error), 2));
    }
    return y;
}

static tn_expr *one_over_one_plus(tn_ctx *c, tn_expr *x) { return tn_times_power_of_2(c, two_over_one_plus(c, x), 1); }

static tn_expr *minus_magnitude(tn_ctx *c, tn_expr *x) {
    return tn_select(c, tn_lt(c, x, tn_like(c, x, 0)), x, tn_unary(c, TN_NEG, x));
}

static tn_expr *by_sign(tn_ctx *c, tn_expr *x, tn_expr *below, tn_expr *at_zero, tn_expr *above) {
    tn_expr *zero = tn_like(c, x, 0);
    return tn_select(c, tn_eq(c, x, zero), at_zero, tn_select(c, tn_lt(c, x, zero), below, above));
}

tn_expr *tn_fixed_sigmoid(tn_ctx *c, tn_expr *x, int integer_bits) {
    tn_expr *y = one_over_one_plus(c, tn_fixed_exp(c, minus_magnitude(c, x), integer_bits));
    return by_sign(c, x, tn_sub(c, constant(c, x, 1, 0), y), constant(c, x, 0.5, 0), y);
}

/* Reading the same bits with one more integer bit gives 2x. */
tn_expr *tn_fixed_tanh(tn_ctx *c, tn_expr *x, int integer_bits) {
    tn_expr *y = two_over_one_plus(c, tn_fixed_exp(c, minus_magnitude(c, x), integer_bits + 1));
    y = tn_times_power_of_2(c, tn_sub(c, y, constant(c, x, 1, 2)), 2);
    return by_sign(c, x, tn_unary(c, TN_NEG, y), tn_like(c, x, 0), y);
}

/* Reads the count from the exponent of a float32. The bit below the leading one is cleared first, so that the
 * conversion cannot round up to the next power of 2. */
tn_expr *tn_leading_zeros(tn_ctx *c, tn_expr *x) {
    tn_expr *sparse = tn_binary(c, TN_XOR, x, tn_and(c, x, tn_right_by(c, x, 1)));
    tn_expr *exponent =
        tn_right_by(c, tn_bitcast(c, TN_I32, tn_cast(c, TN_F32, sparse)), tn_dtypes[TN_F32].mantissa_bits);
    return tn_sub(c, tn_like(c, x, tn_dtypes[TN_F32].bias + 31), exponent);
}

tn_factor tn_fixed_reciprocal(tn_ctx *c, tn_expr *x, int integer_bits) {
    tn_expr *zeros = tn_leading_zeros(c, x), *mantissa = tn_and(c, left_by(c, x, zeros), tn_like(c, x, INT32_MAX));
    return (tn_factor){one_over_one_plus(c, mantissa), tn_plus(c, zeros, -integer_bits)};
}

static tn_expr *saturating_left_by(tn_ctx *c, tn_expr *x, tn_expr *places) {
    return tn_to_quantized(c, left_by(c, tn_cast(c, TN_I64, x), tn_cast(c, TN_I64, places)),
                           tn_all_quantized_values(TN_I32, 0));
}

/* Returns log(r * 2^(1/4)) for a fraction r in [2^(-1/2), 1], by a rational approximation. */
static tn_expr *log_near_one(tn_ctx *c, tn_expr *r, int integer_bits) {
    double root = sqrt(M_SQRT2);
    tn_expr *centre = constant(c, r, 1 / root, 0), *p = midpoint(c, r, centre);
    tn_expr *q = tn_times(c, tn_sub(c, r, centre), 2), *square = times(c, q, q);
    tn_expr *above = tn_add(c, times(c, q, r), times_fraction(c, times(c, q, square), root * 11 / 240));
    tn_expr *inner = tn_add(c, tn_add(c, q, constant(c, r, 2 / root - root, 0)), times_fraction(c, square, root / 20));
    tn_expr *below = tn_add(c, times(c, p, inner), times_fraction(c, q, root / 4));
    return times(c, tn_times_power_of_2(c, above, -integer_bits), one_over_one_plus(c, below));
}

/* x is factored into a power of 2 and a remainder in two ways, half an octave apart, and the smaller remainder is
 * used. */
tn_expr *tn_fixed_log(tn_ctx *c, tn_expr *x, int integer_bits, int result_integer_bits) {
    int sum_integer_bits = result_integer_bits + 1;
    tn_expr *unit = constant(c, x, 1, sum_integer_bits), *quarter = constant(c, x, 0.25, sum_integer_bits);
    tn_expr *zeros = tn_leading_zeros(c, x),
            *headroom = tn_plus(c, tn_leading_zeros(c, times_fraction(c, x, M_SQRT1_2)), -1);
    tn_expr *rest = tn_times_power_of_2(c, times_fraction(c, left_by(c, x, tn_plus(c, zeros, -1)), M_SQRT1_2), 1);
    tn_expr *power = tn_add(c, tn_mul(c, tn_sub(c, tn_like(c, x, integer_bits), zeros), unit), quarter);
    rest = tn_min(c, rest, saturating_left_by(c, x, headroom));
    power = tn_max(c, power, tn_sub(c, tn_mul(c, tn_sub(c, tn_like(c, x, integer_bits), headroom), unit), quarter));
    return tn_times_power_of_2(c, tn_add(c, times_fraction(c, power, M_LN2), log_near_one(c, rest, sum_integer_bits)),
                               1);
}

/* x is scaled by a power of 4 into [2^27, 2^29). Five Newton steps from 1 follow, with three integer bits. */
tn_factor tn_fixed_inverse_root(tn_ctx *c, tn_expr *x) {
    tn_expr *zero = tn_like(c, x, 0), *is_small = tn_le(c, x, tn_like(c, x, 1));
    tn_expr *bit_pairs = tn_plus(c, tn_right_by(c, tn_plus(c, tn_leading_zeros(c, x), -1), 1), -1);
    tn_expr *scaled =
        tn_select(c, tn_lt(c, bit_pairs, zero), tn_right_by(c, x, 2), left_by(c, x, tn_times(c, bit_pairs, 2)));
    tn_expr *half = tn_times_power_of_2(c, tn_right_by(c, scaled, 1), -1), *y = constant(c, x, 1, 3);
    for (int step = 0; step < 5; step++) {
        tn_expr *cube = tn_times_power_of_2(c, times(c, times(c, y, y), y), 6);
        y = tn_times_power_of_2(c, tn_sub(c, times(c, y, constant(c, x, 1.5, 3)), times(c, half, cube)), 3);
    }
    tn_expr *exponent = tn_plus(c, bit_pairs, -11);
    y = left_by(c, times_fraction(c, y, M_SQRT1_2), tn_max(c, exponent, zero));
    return (tn_factor){tn_select(c, is_small, tn_like(c, x, INT32_MAX), y),
                       tn_select(c, is_small, zero, tn_min(c, exponent, zero))};
}
