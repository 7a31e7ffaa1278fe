/* Resizing pictures, [batch, height, width, channels], as TensorFlow and TensorFlow Lite do. They work positions out in
 * float32, whose rounding can decide which pixel is read. */
#ifndef TN_OPS_VISION_PIXELS_H
#define TN_OPS_VISION_PIXELS_H

#include "ops/ops.h"

typedef struct {
    int axis;
    tn_expr *from, *to; /* its sizes */
    bool aligns_corners, has_half_pixels;
} tn_pixel_axis;

typedef struct {
    tn_node *x;
    tn_exprs shape;        /* of the result */
    tn_pixel_axis axes[2]; /* the height and the width */
} tn_picture_resize;

/* Checks a model's operands. `sizes` holds the new height and width. */
tn_picture_resize tn_plan_picture_resize(tn_ctx *c, tn_node *x, tn_node *sizes, bool aligns_corners,
                                         bool has_half_pixels);
/* Requires that the resize does not both align corners and have half pixels. */
void tn_require_one_alignment(tn_ctx *c, const tn_picture_resize *r);
tn_node *tn_resize_nearest(tn_ctx *c, const tn_picture_resize *r);
tn_node *tn_resize_bilinear(tn_ctx *c, const tn_picture_resize *r);

/* For definitions: the length of the input or of the result, by its size, for the ratio between the two. */
tn_expr *tn_pixel_span(tn_ctx *c, const tn_pixel_axis *axis, tn_expr *size);
/* How far apart in the input two neighbours in the result are, and where a position of the result lies. */
tn_expr *tn_pixel_step(tn_ctx *c, const tn_pixel_axis *axis);
tn_expr *tn_pixel_position(tn_ctx *c, const tn_pixel_axis *axis, tn_expr *index);
/* A whole position as an int32, kept inside the input. */
tn_expr *tn_pixel_inside(tn_ctx *c, const tn_pixel_axis *axis, tn_expr *position);

#endif
