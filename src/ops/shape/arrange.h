/* Operators that put values in places by a rule. */
#ifndef TN_OPS_SHAPE_ARRANGE_H
#define TN_OPS_SHAPE_ARRANGE_H

#include "ops/ops.h"

/* Has a new axis of size `depth`, along which it is `on` at the pick and `off` elsewhere; both are scalars. A negative
 * pick counts from the end if `wraps`. One that is out of range selects nothing. */
tn_node *tn_one_hot(tn_ctx *c, tn_node *picks, tn_expr *depth, int axis, tn_node *off, tn_node *on, bool wraps);
/* Ones where column - row = offset, and zeros elsewhere. */
tn_node *tn_eye(tn_ctx *c, tn_dtype dtype, tn_expr *rows, tn_expr *columns, int64_t offset);
/* Reverses the first lengths[n] steps of each sequence n, and leaves the rest. */
tn_node *tn_reverse_sequences(tn_ctx *c, tn_node *x, tn_node *lengths, int batch_axis, int time_axis);
/* Crops or pads with zeros, at both ends of each axis. An odd element goes or comes at the far end. */
tn_node *tn_center_in(tn_ctx *c, tn_node *x, tn_exprs shape);
/* Sums the windows in `columns`, [batch, channels * taps, windows], into a picture of the given spatial sizes.
 * `taps` is the window's size, which may depend on symbols; window.size is not read. */
tn_node *tn_sum_windows(tn_ctx *c, tn_node *columns, tn_exprs sizes, tn_exprs taps, tn_window window);

#endif
