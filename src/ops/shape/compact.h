/* Stream compaction: selecting some elements of a tensor, where the number selected depends on the data. */
#ifndef TN_OPS_SHAPE_COMPACT_H
#define TN_OPS_SHAPE_COMPACT_H

#include "ops/ops.h"

extern const tn_op tn_op_compact; /* the operator of tn_pick_true */

/* Returns the flat indices of the nonzero elements, in ascending order, as int64. Their count is a new symbol. */
tn_node *tn_true_positions(tn_ctx *c, tn_node *x);
/* Returns the coordinates of the nonzero elements as [axes, elements], like NumPy's nonzero. */
tn_node *tn_true_coordinates(tn_ctx *c, tn_node *x);

/* The functions below keep shapes static, by using padded lists of indices, called `picks`. These are int64 tensors
 * [lists..., slots], in which each list holds the selected indices, followed by -1 in its unused slots. */

/* Returns the padded indices of the true elements along the last axis, in ascending order. */
tn_node *tn_pick_true(tn_ctx *c, tn_node *x);
/* Returns the number of used slots in each list, as int64 [lists...]. */
tn_node *tn_count_picks(tn_ctx *c, tn_node *picks);
/* Gathers from x [lists..., items, rest...] into [lists..., slots, rest...], with `filler` in the unused slots. */
tn_node *tn_take_picks(tn_ctx *c, tn_node *x, tn_node *picks, double filler);
/* Returns a bool mask [lists..., items] of the selected items. */
tn_node *tn_mark_picks(tn_ctx *c, tn_node *picks, tn_expr *items);
/* Truncates an axis to `size`, or pads it to that size with `filler`. */
tn_node *tn_fit_axis(tn_ctx *c, tn_node *x, int axis, tn_expr *size, double filler);

#endif
