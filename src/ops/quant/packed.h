/* Small integers, several to an int32, as the operands of a dot product. */
#ifndef TN_OPS_QUANT_PACKED_H
#define TN_OPS_QUANT_PACKED_H

#include "ops/ops.h"

typedef struct {
    tn_opcode dot;
    int64_t axis, group_size, offset;
} tn_packed_attrs;
TN_DECLARE_OP(packed)

/* Packs x - offset along an axis of fixed size, each group of it apart. A group is filled up with zeros. */
tn_node *tn_pack_for_dot(tn_ctx *c, tn_opcode dot, tn_node *x, int axis, int64_t groups, int64_t offset);

#endif
