/* Resampling along any axes. */
#ifndef TN_OPS_VISION_RESIZE_H
#define TN_OPS_VISION_RESIZE_H

#include "ops/ops.h"

typedef enum { TN_RESIZE_NEAREST, TN_RESIZE_LINEAR, TN_RESIZE_CUBIC } tn_resize_filter;

/* Where in the input a position i of the result lies. */
typedef enum {
    TN_ALIGN_CENTRES,           /* (i + 0.5) / scale - 0.5 */
    TN_ALIGN_CENTRES_SYMMETRIC, /* the same, moved so that the two middles meet though the size was rounded */
    TN_ALIGN_CENTRES_OR_FIRST,  /* the same, but 0 in a result of size 1 */
    TN_ALIGN_CORNERS,           /* the first positions meet, and so do the last */
    TN_ALIGN_ORIGINS,           /* i / scale */
    TN_ALIGN_SHIFTED,           /* (i + 0.5) / scale */
    TN_ALIGN_REGION             /* as corners, with those of a region */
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
    bool exclude_outside; /* taps beyond the input get no weight, where otherwise they repeat its edge */
    double filler;        /* for the part of a region that is beyond the input */
} tn_resize_options;

/* The nodes have rank 0. */
typedef struct {
    int axis;
    tn_expr *size;
    tn_node *scale;       /* NULL for the ratio of the sizes */
    tn_node *start, *end; /* of TN_ALIGN_REGION, as shares of the input */
} tn_resize_axis;

typedef TN_LIST(tn_resize_axis) tn_resize_axes;

/* Integers are interpolated as floats, and rounded. */
tn_node *tn_resize(tn_ctx *c, tn_node *x, tn_resize_axes axes, const tn_resize_options *options);
/* floor(size * scale), for a float32 scale, which must be positive. */
tn_expr *tn_scaled_size(tn_ctx *c, tn_expr *size, tn_node *scale);
/* Gives every axis one scale: the largest with which none exceeds its size, or the smallest with which all reach it. */
void tn_keep_aspect_ratio(tn_ctx *c, const tn_node *x, tn_resize_axes axes, bool fits_inside);

#endif
