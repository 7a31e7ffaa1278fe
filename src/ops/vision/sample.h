/* Reading pictures, [batch, channels, spatial axes...], at positions that come from the data. */
#ifndef TN_OPS_VISION_SAMPLE_H
#define TN_OPS_VISION_SAMPLE_H

#include "ops/ops.h"

typedef struct {
    enum { TN_SAMPLE_LINEAR, TN_SAMPLE_NEAREST /* ties to even */, TN_SAMPLE_CUBIC } filter;
    enum { TN_OUTSIDE_ZEROS, TN_OUTSIDE_BORDER, TN_OUTSIDE_REFLECTION } outside;
    bool aligns_corners; /* a picture ends at the centres of its outer pixels, and not at their edges */
} tn_sampling;

/* The grid is [batch, any sizes..., spatial axes]: positions from -1 to 1, with the picture's last axis first. */
tn_node *tn_grid_sample(tn_ctx *c, tn_node *x, tn_node *grid, tn_sampling how);
/* Such a grid of the given sizes, moved by the matrices [batch, axes, axes + 1]. */
tn_node *tn_affine_grid(tn_ctx *c, tn_node *matrices, tn_exprs sizes, bool aligns_corners);

typedef struct {
    tn_node *offsets; /* [batch, groups * taps * spatial axes, output sizes...], in pixels */
    tn_node *mask;    /* [batch, groups * taps, output sizes...], or NULL */
    int64_t groups;   /* of channels that move alike */
} tn_deformation;

/* As tn_conv, with each tap moved and weighted. The window has its size. */
tn_node *tn_deformed_conv(tn_ctx *c, tn_node *x, tn_node *weights, tn_window window, int64_t groups, tn_deformation by);

#endif
