/* Keeping some elements and leaving out the rest. */
#ifndef TN_OPS_SHAPE_COMPACT_H
#define TN_OPS_SHAPE_COMPACT_H

#include "ops/ops.h"

extern const tn_op tn_op_compact; /* what tn_pick_true makes */

/* The flat positions of the elements that are not zero or false, ascending, as int64. How many is a new symbol. */
tn_node *tn_true_positions(tn_ctx *c, tn_node *x);
/* The same elements' positions along each axis, as [axes, elements]. */
tn_node *tn_true_coordinates(tn_ctx *c, tn_node *x);

/* Picks keep shapes fixed instead. They are int64 [lists..., slots]: positions in each list, and then -1. */

/* Of the elements that are true along the last axis, ascending. */
tn_node *tn_pick_true(tn_ctx *c, tn_node *x);
/* [lists...] of int64. */
tn_node *tn_count_picks(tn_ctx *c, tn_node *picks);
/* From x, [lists..., items, rest...], to [lists..., slots, rest...], with the filler in the empty slots. */
tn_node *tn_take_picks(tn_ctx *c, tn_node *x, tn_node *picks, double filler);
/* [lists..., items] of bool: which are picked. */
tn_node *tn_mark_picks(tn_ctx *c, tn_node *picks, tn_expr *items);
/* Cuts an axis to a size, or fills it up to that. */
tn_node *tn_fit_axis(tn_ctx *c, tn_node *x, int axis, tn_expr *size, double filler);

#endif
