/* Functions of fixed-point numbers, which come to the same bits as TensorFlow Lite's do.
 *
 * A number is an int16 or an int32 with so many `whole` bits between its sign and its point. A fraction has none. */
#ifndef TN_OPS_QUANT_FIXED_FUNCTIONS_H
#define TN_OPS_QUANT_FIXED_FUNCTIONS_H

#include "ops/quant/fixed_point.h"

/* Each of these gives a fraction of x's type. For the first, x is not positive. */
tn_expr *tn_fixed_exp(tn_ctx *c, tn_expr *x, int whole);
tn_expr *tn_fixed_sigmoid(tn_ctx *c, tn_expr *x, int whole);
tn_expr *tn_fixed_tanh(tn_ctx *c, tn_expr *x, int whole);

/* The rest take a positive int32. */
tn_expr *tn_leading_zeros(tn_ctx *c, tn_expr *x);
/* For x of at least 1. */
tn_expr *tn_fixed_log(tn_ctx *c, tn_expr *x, int whole, int result_whole);

/* As for tn_multiply_fixed. */
typedef struct {
    tn_expr *fraction, *exponent;
} tn_factor;

tn_factor tn_fixed_reciprocal(tn_ctx *c, tn_expr *x, int whole);
/* Of an integer. One below 1 counts as 1. */
tn_factor tn_fixed_inverse_root(tn_ctx *c, tn_expr *x);

#endif
