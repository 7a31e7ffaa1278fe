/* Small integers, several to an int32, as the operands of a dot product. */
#ifndef TN_OPS_QUANT_PACKED_H
#define TN_OPS_QUANT_PACKED_H

#include "ops/ops.h"

extern const tn_op tn_op_packed; /* opcode: the dot product. integer: the axis. ints: a group's size, and the offset */

/* Packs x - offset along an axis of fixed size, each group of it apart. A group is filled up with zeros. */
tn_node *tn_pack_for_dot(tn_ctx *c, tn_opcode dot, tn_node *x, int axis, int64_t groups, int64_t offset);

/* A product of pairs has these bounds on magnitudes in its `ints`. */
enum { TN_LARGEST_LEFT, TN_LARGEST_RIGHT, TN_LARGEST_SUM };

#endif
