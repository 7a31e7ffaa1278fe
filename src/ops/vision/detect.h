/* The ways that detectors turn suppression's picks into their results. Slots that are left over hold zeros. Scores and
 * boxes come back in the type that their arithmetic is done in; positions, classes and counts as int64. */
#ifndef TN_OPS_VISION_DETECT_H
#define TN_OPS_VISION_DETECT_H

#include "ops/vision/nms.h"

typedef struct {
    tn_node *positions, *scores; /* [slots] */
    tn_node *count;              /* of rank 0 */
} tn_selection;

/* For one list: the boxes are [boxes, 4] and the scores [boxes]. There are `max` slots if it `pads`; otherwise as many
 * as stay, which is a new symbol. */
tn_selection tn_select_boxes(tn_ctx *c, tn_suppression of, bool pads);

typedef struct {
    tn_node *boxes;            /* [batch, slots, 4], in the form that they were given in */
    tn_node *scores, *classes; /* [batch, slots] */
    tn_node *counts;           /* [batch] */
} tn_detections;

/* Suppresses within each class, and gives the best of all that stay. Of equals, the lower class comes first. */
tn_detections tn_detect_by_class(tn_ctx *c, tn_suppression of, tn_expr *slots);
/* Suppresses once, by each box's best score. Each of `max` boxes gets `per_box` slots, for its best classes in order;
 * the counts are of boxes. The classes share their boxes. */
tn_detections tn_detect_by_box(tn_ctx *c, tn_suppression of, int64_t per_box);

#endif
