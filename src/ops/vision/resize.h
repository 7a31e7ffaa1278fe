/* Resizing along any axes, with nearest, linear or cubic interpolation. This covers ONNX's Resize. */
#ifndef TN_OPS_VISION_RESIZE_H
#define TN_OPS_VISION_RESIZE_H

#include "ops/ops.h"

typedef enum { TN_RESIZE_NEAREST, TN_RESIZE_LINEAR, TN_RESIZE_CUBIC } tn_resize_filter;

/* How a position i in the result maps to a position in the input. */
typedef enum {
    TN_ALIGN_CENTRES, /* (i + 0.5) / scale - 0.5 */
    /* the same, but shifted so that the centres coincide even if the size was rounded. */
    TN_ALIGN_CENTRES_SYMMETRIC,
    TN_ALIGN_CENTRES_OR_FIRST, /* the same, but 0 in a result of size 1 */
    TN_ALIGN_CORNERS,          /* the first positions coincide, and so do the last */
    TN_ALIGN_ORIGINS,          /* i / scale */
    TN_ALIGN_SHIFTED,          /* (i + 0.5) / scale */
    TN_ALIGN_REGION            /* like TN_ALIGN_CORNERS, but with the corners of a region of interest */
} tn_resize_alignment;

typedef enum {
    TN_NEAREST_TIES_DOWN,
    TN_NEAREST_TIES_UP,
    TN_NEAREST_FLOOR,
    TN_NEAREST_CEIL,
    TN_NEAREST_BY_SCALE /* floor when enlarging, and ceil when shrinking */
} tn_resize_rounding;

typedef struct {
    tn_resize_filter filter;
    tn_resize_alignment alignment;
    tn_resize_rounding rounding;
    double cubic_slope;
    bool antialias;       /* the filter widens when shrinking */
    bool exclude_outside; /* taps outside the input get zero weight, instead of repeating its edge */
    double filler;        /* the value for any part of a region that is outside the input */
} tn_resize_options;

/* One axis to resize. The nodes are scalars. */
typedef struct {
    int axis;
    tn_expr *size;
    tn_node *scale;       /* NULL means the ratio of the sizes */
    tn_node *start, *end; /* for TN_ALIGN_REGION, as fractions of the input's size */
} tn_resize_axis;

typedef TN_LIST(tn_resize_axis) tn_resize_axes;

/* Integers are interpolated as floats, and rounded. */
tn_node *tn_resize(tn_ctx *c, tn_node *x, tn_resize_axes axes, const tn_resize_options *options);
/* Returns floor(size * scale). The scale is a float32, and must be positive. */
tn_expr *tn_scaled_size(tn_ctx *c, tn_expr *size, tn_node *scale);
/* Gives all the axes one common scale. With `fits_inside`, it is the largest with which no axis exceeds its requested
 * size. Otherwise it is the smallest with which every axis reaches it. */
void tn_keep_aspect_ratio(tn_ctx *c, const tn_node *x, tn_resize_axes axes, bool fits_inside);

#endif
