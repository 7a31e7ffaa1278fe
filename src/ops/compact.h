/* Keeping some elements and leaving out the rest. How many are kept is a new symbol. */
#ifndef TN_OPS_COMPACT_H
#define TN_OPS_COMPACT_H

#include "ops/ops.h"

/* The flat positions of the elements that are not zero or false, ascending, as int64. */
tn_node *tn_true_positions(tn_ctx *c, tn_node *x);
/* Flat positions in a shape, as [axes, positions]. */
tn_node *tn_coordinates(tn_ctx *c, tn_node *positions, tn_exprs shape);

#endif
