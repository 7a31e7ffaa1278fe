/* What the rules for detectors and for region proposals share. */
#ifndef TN_IMPORT_MXNET_BOXES_H
#define TN_IMPORT_MXNET_BOXES_H

#include "import/mxnet/rule.h"
#include "ops/vision/nms.h"

/* One column of a tensor of the shape [batch, boxes, columns]. */
tn_node *tn_mx_column(tn_ctx *c, tn_node *rows, int64_t nth);
tn_node *tn_mx_columns(tn_ctx *c, tn_node *rows, int64_t first, int64_t count);

/* Picks the boxes for which `counts` is true, from the highest score down, and at most `max` if that is positive.
 * `scores` and `counts` are [batch, boxes]. */
tn_node *tn_mx_pick_best(tn_ctx *c, tn_node *scores, tn_node *counts, int64_t max);
/* Runs non-maximum suppression once over the picked boxes of each picture, and returns those that survive. The scores
 * are [batch, boxes], and the limit on their number may be NULL. */
tn_node *tn_mx_suppress_picks(tn_ctx *c, tn_suppression of, tn_node *picks);

/* An attribute that lists the anchors' sizes or ratios, and cannot be empty. */
tn_floats tn_mx_floats_or(tn_ctx *c, tn_mx_call *op, const char *name, tn_floats otherwise);
/* Groups a list into pairs, which is how a tn_prior_grid takes the half sizes of its boxes. */
tn_node *tn_mx_as_pairs(tn_ctx *c, tn_exprs items);

#endif
