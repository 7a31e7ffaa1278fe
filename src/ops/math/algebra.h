/* Linear algebra other than plain matrix multiplication. */
#ifndef TN_OPS_MATH_ALGEBRA_H
#define TN_OPS_MATH_ALGEBRA_H

#include "ops/ops.h"

/* ---- Einstein summation (einsum.c) */

/* Evaluates an equation as NumPy's einsum does. There must be at least one operand. The operands are contracted from
 * left to right, with tn_matmul wherever an index is summed. */
tn_node *tn_einsum(tn_ctx *c, const char *equation, tn_nodes operands);

/* ---- Determinants (determinant.c) */

/* Returns the determinants of the square matrices in the last two axes. */
tn_node *tn_determinant(tn_ctx *c, tn_node *x);

#endif
