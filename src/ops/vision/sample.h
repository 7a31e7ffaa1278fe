/* GridSample, AffineGrid and deformable convolution. They sample images [batch, channels, spatial axes...] at positions
 * that come from the data. */
#ifndef TN_OPS_VISION_SAMPLE_H
#define TN_OPS_VISION_SAMPLE_H

#include "ops/ops.h"

typedef struct {
    enum { TN_SAMPLE_LINEAR, TN_SAMPLE_NEAREST /* ties to even */, TN_SAMPLE_CUBIC } filter;
    enum { TN_OUTSIDE_ZEROS, TN_OUTSIDE_BORDER, TN_OUTSIDE_REFLECTION } outside;
    bool aligns_corners; /* -1 and 1 are the centres of the outermost pixels, and not their outer edges */
} tn_sampling;

/* The grid is [batch, any sizes..., spatial axes]. Its coordinates run from -1 to 1, with the image's last axis
 * first. */
tn_node *tn_grid_sample(tn_ctx *c, tn_node *x, tn_node *grid, tn_sampling how);
/* Returns such a grid with the given sizes, transformed by the affine matrices [batch, axes, axes + 1]. */
tn_node *tn_affine_grid(tn_ctx *c, tn_node *matrices, tn_exprs sizes, bool aligns_corners);

typedef struct {
    tn_node *offsets; /* [batch, groups * taps * spatial axes, output sizes...], in pixels */
    tn_node *mask;    /* [batch, groups * taps, output sizes...], or NULL */
    int64_t groups;   /* the number of channel groups, each of which has its own offsets */
} tn_deformation;

/* Like tn_conv, but each tap is moved by its offset and weighted by the mask. window.size must be set. */
tn_node *tn_deformed_conv(tn_ctx *c, tn_node *x, tn_node *weights, tn_window window, int64_t groups, tn_deformation by);

#endif
