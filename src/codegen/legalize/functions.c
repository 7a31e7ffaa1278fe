/* exp, erf and tanh with no branches or tables. The coefficients are minimax fits of the relative error. */
#include <math.h>

#include "codegen/legalize/portable.h"

/* The coefficients start with that of the lowest power. */
static tn_expr *polynomial(tn_ctx *c, tn_expr *x, const double *coefficients, int count) {
    tn_expr *sum = tn_like(c, x, coefficients[count - 1]);
    for (int i = count - 2; i >= 0; i--) sum = tn_fma(c, sum, x, tn_like(c, x, coefficients[i]));
    return sum;
}

static tn_expr *between(tn_ctx *c, tn_expr *x, double lo, double hi) {
    return tn_clamp(c, x, tn_like(c, x, lo), tn_like(c, x, hi));
}

/* The float whose exponent field is the low byte of `bits`. */
static tn_expr *with_exponent(tn_ctx *c, tn_expr *bits) {
    return tn_bitcast(c, TN_F32, tn_binary(c, TN_SHIFT_LEFT, bits, tn_like(c, bits, 23)));
}

/* Computes exp(x) as 2^n * exp(r), with r within ln(2) / 2 of 0. 2^n is applied as two factors, so that the result
 * overflows and underflows correctly. At the lower clamp the second factor is exactly 0, which spares masked softmaxes
 * the cost of subnormals. */
tn_expr *tn_exp_formula(tn_ctx *c, tn_expr *x) {
    static const double series[] = {1, 1, 0.49999994, 0.166665196, 0.0416683927, 0.00836878084, 0.00138144672};
    /* Adding this rounds to an integer, and leaves that in the low bits with the exponent's bias added. */
    const double rounder = 0x1.8p23 + 127, ln2_high = 0x1.62e4p-1;
    x = between(c, x, -174.7, 89);
    tn_expr *biased = tn_fma(c, x, tn_like(c, x, M_LOG2E), tn_like(c, x, rounder));
    tn_expr *n = tn_sub(c, biased, tn_like(c, x, rounder));
    tn_expr *r = tn_fma(c, n, tn_like(c, x, ln2_high - M_LN2), tn_fma(c, n, tn_like(c, x, -ln2_high), x));
    tn_expr *first = tn_bitcast(c, TN_U32, between(c, biased, rounder - 125, rounder + 127));
    tn_expr *second = tn_plus(c, tn_sub(c, tn_bitcast(c, TN_U32, biased), first), 127);
    return tn_mul(c, tn_mul(c, polynomial(c, r, series, TN_COUNT(series)), with_exponent(c, first)),
                  with_exponent(c, second));
}

/* Computes the rational function x * above(x^2) / below(x^2). It is within rounding of 1 at `limit`, and the result is
 * exactly 1 in magnitude from there on. */
static tn_expr *s_curve(tn_ctx *c, tn_expr *x, const double *above, const double *below, int count, double limit) {
    tn_expr *square = tn_mul(c, x, x);
    tn_expr *curve = tn_div(c, tn_mul(c, x, polynomial(c, square, above, count)), polynomial(c, square, below, count));
    return between(c, tn_select(c, tn_lt(c, square, tn_like(c, x, limit * limit)), curve, x), -1, 1);
}

tn_expr *tn_erf_formula(tn_ctx *c, tn_expr *x) {
    static const double above[] = {1.12837911,    0.189667523,    0.0526681766,
                                   0.00373837654, 0.000285062997, 2.06646951e-06};
    static const double below[] = {1, 0.501421273, 0.113819249, 0.0149143385, 0.00115738378, 3.82700237e-05};
    return s_curve(c, x, above, below, TN_COUNT(above), 3.9);
}

tn_expr *tn_tanh_formula(tn_ctx *c, tn_expr *x) {
    static const double above[] = {1, 0.133810267, 0.0034955896, 2.06091063e-05, 1.33546916e-08};
    static const double below[] = {1, 0.467143416, 0.0258769877, 0.000328563736, 7.77657135e-07};
    return s_curve(c, x, above, below, TN_COUNT(above), 9);
}
