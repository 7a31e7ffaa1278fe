/* Bounding boxes, each of which is four numbers along a tensor's last axis. Unless a function says otherwise, it does
 * not matter whether x or y comes first. */
#ifndef TN_OPS_VISION_BOXES_H
#define TN_OPS_VISION_BOXES_H

#include "ops/ops.h"

enum { TN_BOX_SIZE = 4 };

typedef enum {
    TN_BOX_ANY_CORNERS, /* two opposite corners, in either order */
    TN_BOX_CENTRE,      /* the centre, then the two sizes */
    TN_BOX_CORNERS      /* the low corner, then the high one; an inverted box is empty */
} tn_box_form;

/* Converts to TN_BOX_CORNERS or TN_BOX_CENTRE. A narrow type, such as float16, is also cast to its wide type. */
tn_node *tn_convert_boxes(tn_ctx *c, tn_node *boxes, tn_box_form from, tn_box_form to);

/* For use in an operator's formula: reads the four numbers of the box at a position, which omits the last axis. */
tn_exprs tn_read_box(tn_ctx *c, tn_node *boxes, tn_exprs position);
/* Returns the intersection over union (IoU) of two boxes in TN_BOX_CORNERS. It is 0 if either is empty. */
tn_expr *tn_box_overlap(tn_ctx *c, tn_exprs a, tn_exprs b);
/* Returns the IoU of each box of a with each box of b, as [a's other axes..., b's other axes...]. */
tn_node *tn_all_overlaps(tn_ctx *c, tn_node *a, tn_node *b, tn_box_form form);

/* How a detector encodes a box relative to its anchor box. The four deltas are the offsets of the centre, in units of
 * the anchor's sizes, and then the logarithms of the ratios of the sizes. */
typedef struct {
    tn_box_form anchor_form;
    double factors[TN_BOX_SIZE]; /* the "variances", which multiply the deltas */
    bool divides;                /* the factors are "scales", which divide the deltas */
    double max_growth;           /* if positive, an upper limit on the logarithms */
} tn_box_coding;

/* Returns boxes in TN_BOX_CORNERS. The anchors broadcast to the shape of the deltas. */
tn_node *tn_decode_boxes(tn_ctx *c, tn_node *deltas, tn_node *anchors, tn_box_coding how);

/* A grid of anchor boxes. Each array holds x, and then y. */
typedef struct {
    tn_expr *cells[2];
    tn_expr *steps[2];   /* the distance between cells, as float32 expressions of symbols */
    double offsets[2];   /* the position of the centre within a cell, in steps */
    tn_node *half_sizes; /* float32 [anchors, 2]: the anchors around each cell's centre */
} tn_prior_grid;

/* Returns the anchors as [rows * columns * anchors, 4]: left, top, right, bottom. */
tn_node *tn_prior_boxes(tn_ctx *c, tn_prior_grid grid);

#endif
