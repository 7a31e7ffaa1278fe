/* Operators on sliding windows that are built from tn_conv and tn_pool, and the ways that formats choose padding. */
#ifndef TN_OPS_NN_SLIDING_H
#define TN_OPS_NN_SLIDING_H

#include "ops/ops.h"

/* These two take a window whose lists fit x. The first pads it so that each size comes to size / stride, rounded up;
 * an odd element goes after, or if `odd_before`, before. */
tn_window tn_pad_to_same(tn_ctx *c, tn_window window, const tn_node *x, bool odd_before);
/* The second pads after, so that a last window that only partly fits is kept, unless it would start in the padding. */
tn_window tn_keep_partial_windows(tn_ctx *c, tn_window window, const tn_node *x);

/* Zeros from the padding of `counted`, which may be NULL, are part of the mean. Any other padding is not. */
tn_node *tn_average_pool(tn_ctx *c, tn_node *x, tn_window window, const tn_window *counted);
/* For each of a max pool's results, the flat index in x of the first element that has it. If `column_major`, the
 * spatial axes count in reverse. */
tn_node *tn_max_pool_indices(tn_ctx *c, tn_node *x, tn_node *maxima, tn_window window, bool column_major);

/* How many elements so many windows cover on a spatial axis, padding included. */
tn_expr *tn_covered_size(tn_ctx *c, const tn_window *window, int axis, tn_expr *count);
/* The weights are [channels, outputs / groups, spatial axes...], of the window's size. The result has the given spatial
 * sizes, and leaves out the first pad_before elements on each axis; pad_after is not read. */
tn_node *tn_conv_transpose(tn_ctx *c, tn_node *x, tn_node *weights, tn_window window, int64_t groups, tn_exprs sizes);

/* A list of one value for each of x's channels, shaped to broadcast against x. */
tn_node *tn_per_channel(tn_ctx *c, tn_node *values, const tn_node *x);

#endif
