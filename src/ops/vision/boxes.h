/* Boxes: four numbers along a tensor's last axis. Nothing here minds whether x or y comes first, unless it says so. */
#ifndef TN_OPS_VISION_BOXES_H
#define TN_OPS_VISION_BOXES_H

#include "ops/ops.h"

enum { TN_BOX_SIZE = 4 };

typedef enum {
    TN_BOX_ANY_CORNERS, /* two opposite corners, in either order */
    TN_BOX_CENTRE,      /* the centre, then the two sizes */
    TN_BOX_CORNERS      /* the low corner, then the high one. A box that is inside out is empty */
} tn_box_form;

/* To TN_BOX_CORNERS or TN_BOX_CENTRE, in the type that their arithmetic is done in. */
tn_node *tn_convert_boxes(tn_ctx *c, tn_node *boxes, tn_box_form from, tn_box_form to);

/* For definitions: the box at a position along all axes but the last. */
tn_exprs tn_read_box(tn_ctx *c, tn_node *boxes, tn_exprs position);
/* The intersection over union of two boxes in TN_BOX_CORNERS. It is 0 if either is empty. */
tn_expr *tn_box_overlap(tn_ctx *c, tn_exprs a, tn_exprs b);
/* That of each of a's boxes with each of b's, as [a's other axes..., b's other axes...]. */
tn_node *tn_all_overlaps(tn_ctx *c, tn_node *a, tn_node *b, tn_box_form form);

/* A code is how far a centre is from its anchor's, in the anchor's sizes, then the logarithms of the sizes' ratios. */
typedef struct {
    tn_box_form anchor_form;
    double factors[TN_BOX_SIZE]; /* the variances that multiply a code */
    bool divides;                /* they are scales, which divide it */
    double max_growth;           /* bounds the logarithms from above, if it is positive */
} tn_box_coding;

/* Gives TN_BOX_CORNERS. The anchors broadcast to the codes' shape. */
tn_node *tn_decode_boxes(tn_ctx *c, tn_node *codes, tn_node *anchors, tn_box_coding how);

/* A grid of anchors. Each pair is x, then y. */
typedef struct {
    tn_expr *cells[2];
    tn_expr *steps[2];   /* from one cell to the next, as float32 formulas of symbols */
    double offsets[2];   /* of a cell's centre, in steps */
    tn_node *half_sizes; /* [anchors, 2] of float32: those around every cell's centre */
} tn_prior_grid;

/* [rows * columns * anchors, 4]: left, top, right, bottom. */
tn_node *tn_prior_boxes(tn_ctx *c, tn_prior_grid grid);

#endif
