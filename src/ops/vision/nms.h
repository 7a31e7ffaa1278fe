/* Non-maximum suppression (NMS). Boxes are visited in order of descending score, with ties in order of index. A box is
 * kept unless it overlaps one that has already been kept. The frameworks differ in the details:
 *
 *                                   form             admits_threshold  drops_at_overlap
 *     ONNX                          any, centre
 *     TensorFlow                    any
 *     TFLite NON_MAX_SUPPRESSION    any                                yes
 *     TFLite_Detection_PostProcess  corners          yes
 *     MXNet box_nms                 corners, centre
 *     MXNet MultiBoxDetection       corners          yes               yes */
#ifndef TN_OPS_VISION_NMS_H
#define TN_OPS_VISION_NMS_H

#include "ops/vision/boxes.h"

typedef struct {
    tn_node *boxes;  /* [batch, boxes, 4], or [batch, classes or 1, boxes, 4] */
    tn_node *scores; /* [batch, classes, boxes]; each class is suppressed separately */
    tn_box_form form;
    tn_expr *max;       /* the maximum number of boxes to keep in each class */
    tn_node *overlap;   /* a scalar: a box is suppressed if its IoU with a kept box is above this */
    tn_node *threshold; /* a scalar, or NULL: only boxes that score above it are candidates; NaN never is */
    bool admits_threshold, drops_at_overlap; /* these make those two tests >= instead of > */
    tn_node *labels;                         /* [batch, boxes], or NULL: a box only suppresses others with its label */
    /* For Soft-NMS: a scalar, or NULL. If it is positive, each kept box multiplies the other boxes' scores by
     * exp(-IoU^2 / (2 * softness)), and a box whose score falls to the threshold is dropped. */
    tn_node *softness;
    bool softens_only; /* a positive softness disables `overlap`, as in TensorFlow but not in TFLite */
} tn_suppression;

/* Returns the kept boxes, best first, as padded lists of indices (compact.h): [batch, classes, min(max, boxes)]. */
tn_node *tn_suppress(tn_ctx *c, tn_suppression of);
/* Returns the score that each kept box had when it was selected, and zeros in the unused slots. */
tn_node *tn_kept_scores(tn_ctx *c, tn_suppression of, tn_node *kept);
/* Returns the kept boxes as rows of (batch, class, box). */
tn_node *tn_list_kept_boxes(tn_ctx *c, tn_node *kept);

/* The rest of this file is for the targets' NMS templates. The operator's second input is the scores, [batch, classes,
 * boxes]. */
typedef struct {
    bool admits_threshold; /* a score equal to the threshold is a candidate */
    bool drops_at_overlap; /* an IoU equal to the limit suppresses */
    bool is_soft;
} tn_suppress_attrs;
TN_DECLARE_OP(suppress)

/* The boxes of one class in one image. The three functions below emit the tests of hard NMS on such a list. */
typedef struct {
    const tn_node *n;
    const tn_source *in;
    tn_exprs list;
} tn_box_list;
tn_expr *tn_box_is_candidate(tn_ctx *c, tn_box_list of, tn_expr *box);
tn_expr *tn_box_is_better(tn_ctx *c, tn_box_list of, tn_expr *a, tn_expr *b);
/* Whether `box` is suppressed if `other` is kept. */
tn_expr *tn_box_is_suppressed(tn_ctx *c, tn_box_list of, tn_expr *box, tn_expr *other);

#endif
