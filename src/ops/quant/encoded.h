/* Weights that keep the encoding of their file.
 *
 * A model may store a weight as float16, as float8, or as small integers with scales, and compute with it in float32.
 * In the graph that is a constant, and a few nodes that decode it. Those nodes are not folded, since that would make
 * the weight up to eight times larger. Its readers inline them instead, and a GEMM decodes as it goes. */
#ifndef TN_OPS_QUANT_ENCODED_H
#define TN_OPS_QUANT_ENCODED_H

#include "ops/ops.h"

/* Whether a node decodes such a weight, or broadcasts its block scales. Small tensors, such as biases, do not count. */
bool tn_is_encoded_weight(tn_ctx *c, const tn_node *n);

#endif
