/* Non-maximum suppression. Boxes are taken by falling score, the first of equals first, and one stays unless it
 * overlaps another that has stayed. The frameworks differ in the details:
 *
 *                                   form          admits_threshold   drops_at_overlap
 *     ONNX                          any, centre
 *     TensorFlow                    any
 *     TFLite NON_MAX_SUPPRESSION    any                              yes
 *     TFLite_Detection_PostProcess  corners       yes
 *     MXNet box_nms                 corners, centre
 *     MXNet MultiBoxDetection       corners       yes                yes
 */
#ifndef TN_OPS_VISION_NMS_H
#define TN_OPS_VISION_NMS_H

#include "ops/vision/boxes.h"

typedef struct {
    tn_node *boxes;  /* [batch, boxes, 4], or [batch, classes or 1, boxes, 4] */
    tn_node *scores; /* [batch, classes, boxes]. Each class is a contest of its own */
    tn_box_form form;
    tn_expr *max;       /* for each class */
    tn_node *overlap;   /* a scalar. A box goes if its intersection over union with a better one is above this */
    tn_node *threshold; /* a scalar, or NULL. Only a score above it counts; a NaN never does */
    bool admits_threshold, drops_at_overlap; /* "above" includes "equal to" */
    tn_node *labels;                         /* [batch, boxes], or NULL. Only boxes with one label are rivals */
    /* A scalar, or NULL. If it is positive, each box that stays scales the others' scores by
     * exp(-overlap^2 / (2 * softness)), and a score that falls to the threshold no longer counts. */
    tn_node *softness;
    bool softens_only; /* a positive softness turns `overlap` off, as in TensorFlow but not TFLite */
} tn_suppression;

/* [batch, classes, min(most, boxes)]: the boxes that stay, best first, as picks (see compact.h). */
tn_node *tn_suppress(tn_ctx *c, tn_suppression of);
/* The scores that they had when they were chosen, and then zeros. */
tn_node *tn_kept_scores(tn_ctx *c, tn_suppression of, tn_node *kept);
/* The same boxes as rows of (batch, class, box). */
tn_node *tn_list_kept_boxes(tn_ctx *c, tn_node *kept);

/* For templates. The second input is the scores, [batch, classes, boxes]. */
typedef struct {
    bool admits_threshold; /* a score that equals the threshold counts */
    bool drops_at_overlap; /* so does an overlap that equals the limit */
    bool is_soft;
} tn_suppress_attrs;
TN_DECLARE_OP(suppress)

/* One class of one picture. These three emit their tests, for a hard suppression. */
typedef struct {
    const tn_node *n;
    const tn_source *in;
    tn_exprs list;
} tn_box_list;
tn_expr *tn_box_competes(tn_ctx *c, tn_box_list of, tn_expr *box);
tn_expr *tn_box_is_better(tn_ctx *c, tn_box_list of, tn_expr *a, tn_expr *b);
/* Whether a box goes if its rival stays. */
tn_expr *tn_box_yields(tn_ctx *c, tn_box_list of, tn_expr *box, tn_expr *rival);

#endif
