/* Linear algebra other than plain matrix multiplication. */
#ifndef TN_OPS_MATH_ALGEBRA_H
#define TN_OPS_MATH_ALGEBRA_H

#include "ops/ops.h"

/* ---- Einstein summation (einsum.c) */

/* There is at least one operand. They are multiplied from left to right, through tn_matmul where an index is summed. */
tn_node *tn_einsum(tn_ctx *c, const char *equation, tn_nodes operands);

/* ---- Determinants (determinant.c) */

/* Of the square matrices in the last two axes, by elimination with partial pivoting in float64. */
tn_node *tn_determinant(tn_ctx *c, tn_node *x);

#endif
