/* RoiAlign and RoiPool. They pool regions of interest from images [batch, channels, height, width] into a grid of bins,
 * [regions, channels, rows, columns]. */
#ifndef TN_OPS_VISION_ROI_H
#define TN_OPS_VISION_ROI_H

#include "ops/ops.h"

/* The limit on samples along one axis of a bin. A region that needs more is an error. */
#define TN_MAX_SAMPLES (1 << 16)

typedef struct {
    tn_node *corners;  /* [regions, 4]: left, top, right, bottom */
    tn_node *pictures; /* [regions]: the batch index of each region */
    double scale;      /* converts the corners' coordinates to pixels */
    int64_t rows, columns;
} tn_regions;

typedef struct {
    int64_t samples; /* along each axis of a bin; 0 means the bin's size, rounded up */
    /* Coordinates are measured from a pixel's edge. Otherwise they are measured from its centre, and a region is at
     * least one pixel in size. */
    bool half_pixel;
    /* Takes the maximum of the weighted pixels that the samples interpolate, instead of the mean of the samples. */
    bool keeps_largest;
} tn_alignment;

/* RoiAlign: pools bilinearly interpolated samples. */
tn_node *tn_align_regions(tn_ctx *c, tn_node *x, tn_regions regions, tn_alignment how);
/* RoiPool: takes the maximum of the pixels that each bin touches, or 0 if there are none. */
tn_node *tn_max_pool_regions(tn_ctx *c, tn_node *x, tn_regions regions);

#endif
