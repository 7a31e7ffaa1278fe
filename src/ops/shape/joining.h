/* Concatenation that passes over empty parts, whatever their other sizes are, as torch.cat and ONNX Runtime do. */
#ifndef TN_OPS_SHAPE_JOINING_H
#define TN_OPS_SHAPE_JOINING_H

#include "ops/ops.h"

/* A part is empty if its size along the axis is 0. */
tn_node *tn_concat_skipping_empty(tn_ctx *c, tn_nodes parts, int axis);
/* Gives a part the sizes of `shape` on every other axis. It must have them already, unless it is empty. */
tn_node *tn_conform_unless_empty(tn_ctx *c, tn_node *part, int axis, tn_exprs shape);

#endif
