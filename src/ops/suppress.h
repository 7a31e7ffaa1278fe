/* Non-maximum suppression. */
#ifndef TN_OPS_SUPPRESS_H
#define TN_OPS_SUPPRESS_H

#include "ops/ops.h"

typedef struct {
    tn_node *boxes;  /* [batch, boxes, 4]: any two opposite corners, or if `centered`, the centre and the two sizes */
    tn_node *scores; /* [batch, classes, boxes] */
    bool centered;
    tn_expr *most;      /* for each class */
    tn_node *overlap;   /* a scalar. A box goes if its intersection over union with a better one is above this */
    tn_node *threshold; /* a scalar, or NULL. Only a score above it counts; a NaN never does */
} tn_suppression;

/* [batch, classes, min(most, boxes)] of int64: the boxes that stay, best first, and then -1. Ties go to the first. */
tn_node *tn_suppress(tn_ctx *c, tn_suppression of);
/* The same result as rows of (batch, class, box). */
tn_node *tn_list_kept_boxes(tn_ctx *c, tn_node *kept);

#endif
