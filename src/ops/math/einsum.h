/* Einstein summation, as NumPy's. */
#ifndef TN_OPS_MATH_EINSUM_H
#define TN_OPS_MATH_EINSUM_H

#include "ops/ops.h"

/* There is at least one operand. They are multiplied from left to right, through tn_matmul where an index is summed. */
tn_node *tn_einsum(tn_ctx *c, const char *equation, tn_nodes operands);

#endif
