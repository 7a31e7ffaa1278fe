/* The post-processing of detectors: non-maximum suppression, followed by gathering the kept boxes into result tensors.
 * Unused slots hold zeros. Scores and boxes of a narrow type are returned in its wide type. Positions, classes and
 * counts are int64. */
#ifndef TN_OPS_VISION_DETECT_H
#define TN_OPS_VISION_DETECT_H

#include "ops/vision/nms.h"

typedef struct {
    tn_node *positions, *scores; /* [slots] */
    tn_node *count;              /* a scalar */
} tn_selection;

/* Suppresses within a single list, of boxes [boxes, 4] and scores [boxes]. With `pads`, the result has of.max slots.
 * Otherwise it has one for each kept box, and that count is a new symbol. */
tn_selection tn_select_boxes(tn_ctx *c, tn_suppression of, bool pads);

typedef struct {
    tn_node *boxes;            /* [batch, slots, 4], in the same form as the input boxes */
    tn_node *scores, *classes; /* [batch, slots] */
    tn_node *counts;           /* [batch] */
} tn_detections;

/* Suppresses within each class, and returns the best of all the kept boxes. On a tie, the lower class comes first. */
tn_detections tn_detect_by_class(tn_ctx *c, tn_suppression of, tn_expr *slots);
/* Suppresses once across all classes, by each box's best score. The classes share their boxes. Each of of.max boxes
 * gets `per_box` slots, for its best classes in order. `counts` counts boxes, and not slots. */
tn_detections tn_detect_by_box(tn_ctx *c, tn_suppression of, int64_t per_box);

#endif
