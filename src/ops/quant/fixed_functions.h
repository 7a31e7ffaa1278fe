/* Transcendental functions of fixed-point numbers, which match TensorFlow Lite's bit for bit.
 *
 * A number is an int16 or an int32 in Q format, with `integer_bits` bits between the sign and the binary point. A
 * "fraction" is a number with no integer bits, so it lies in [-1, 1). */
#ifndef TN_OPS_QUANT_FIXED_FUNCTIONS_H
#define TN_OPS_QUANT_FIXED_FUNCTIONS_H

#include "ops/quant/fixed_point.h"

/* Each of these returns a fraction of x's type. tn_fixed_exp requires x <= 0. */
tn_expr *tn_fixed_exp(tn_ctx *c, tn_expr *x, int integer_bits);
tn_expr *tn_fixed_sigmoid(tn_ctx *c, tn_expr *x, int integer_bits);
tn_expr *tn_fixed_tanh(tn_ctx *c, tn_expr *x, int integer_bits);

/* The remaining functions take a positive int32. */
tn_expr *tn_leading_zeros(tn_ctx *c, tn_expr *x);
/* Requires x >= 1. */
tn_expr *tn_fixed_log(tn_ctx *c, tn_expr *x, int integer_bits, int result_integer_bits);

/* A multiplier, in the form that tn_multiply_fixed takes. */
typedef struct {
    tn_expr *fraction, *exponent;
} tn_factor;

tn_factor tn_fixed_reciprocal(tn_ctx *c, tn_expr *x, int integer_bits);
/* Returns 1 / sqrt(x) for an integer x. A value below 1 is treated as 1. */
tn_factor tn_fixed_inverse_root(tn_ctx *c, tn_expr *x);

#endif
