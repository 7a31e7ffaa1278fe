/* Resizing NHWC images as TensorFlow and TensorFlow Lite do. They compute positions in float32, and its rounding can
 * decide which pixel is read, so these functions do the same. */
#ifndef TN_OPS_VISION_PIXELS_H
#define TN_OPS_VISION_PIXELS_H

#include "ops/ops.h"

typedef struct {
    int axis;
    tn_expr *from, *to; /* the input's and the result's sizes on this axis */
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
/* Fails if both align_corners and half_pixel_centers are set. */
void tn_require_one_alignment(tn_ctx *c, const tn_picture_resize *r);
tn_node *tn_resize_nearest(tn_ctx *c, const tn_picture_resize *r);
tn_node *tn_resize_bilinear(tn_ctx *c, const tn_picture_resize *r);

/* The rest are for use in formulas. This returns the length that the scale is computed from, given the input's or the
 * result's size: the size itself, or one less if the corners are aligned. */
tn_expr *tn_pixel_span(tn_ctx *c, const tn_pixel_axis *axis, tn_expr *size);
/* These return the distance in the input between two neighbouring outputs, and the input position of an output. */
tn_expr *tn_pixel_step(tn_ctx *c, const tn_pixel_axis *axis);
tn_expr *tn_pixel_position(tn_ctx *c, const tn_pixel_axis *axis, tn_expr *index);
/* Converts an integral position to int32, and clamps it to the input. */
tn_expr *tn_pixel_inside(tn_ctx *c, const tn_pixel_axis *axis, tn_expr *position);

#endif
