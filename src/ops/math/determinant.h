/* Determinants. */
#ifndef TN_OPS_MATH_DETERMINANT_H
#define TN_OPS_MATH_DETERMINANT_H

#include "ops/ops.h"

/* Of the square matrices in the last two axes, by elimination with partial pivoting in float64. */
tn_node *tn_determinant(tn_ctx *c, tn_node *x);

#endif
