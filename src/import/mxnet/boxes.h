/* What the rules for detectors and for region proposals share. */
#ifndef TN_IMPORT_MXNET_BOXES_H
#define TN_IMPORT_MXNET_BOXES_H

#include "import/mxnet/rule.h"
#include "ops/vision/nms.h"

/* Of [batch, boxes, columns]. */
tn_node *tn_mx_column(tn_ctx *c, tn_node *rows, int64_t nth);
tn_node *tn_mx_columns(tn_ctx *c, tn_node *rows, int64_t first, int64_t count);

/* Picks the boxes that count by falling score: at most `max`, if that is positive. Both are [batch, boxes]. */
tn_node *tn_mx_pick_best(tn_ctx *c, tn_node *scores, tn_node *counts, int64_t max);
/* Runs one contest among the picked boxes of each picture, and picks from those. The scores are [batch, boxes], and
 * `max` may be NULL. */
tn_node *tn_mx_suppress_picks(tn_ctx *c, tn_suppression of, tn_node *picks);

/* An attribute that lists the anchors' sizes or ratios, and cannot be empty. */
tn_floats tn_mx_floats_or(tn_ctx *c, tn_mx_call *op, const char *name, tn_floats otherwise);
/* The half sizes of a tn_prior_grid. */
tn_node *tn_mx_as_pairs(tn_ctx *c, tn_exprs items);

#endif
