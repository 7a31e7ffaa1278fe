/* Pooling regions of pictures, [batch, channels, height, width], into [regions, channels, rows, columns]. */
#ifndef TN_OPS_VISION_ROI_H
#define TN_OPS_VISION_ROI_H

#include "ops/ops.h"

/* Along one axis of a bin. A region that would take more is an error. */
#define TN_MAX_SAMPLES (1 << 16)

typedef struct {
    tn_node *corners;  /* [regions, 4]: left, top, right, bottom */
    tn_node *pictures; /* [regions]: which of the batch each is in */
    double scale;      /* from the corners' units to pixels */
    int64_t rows, columns;
} tn_regions;

typedef struct {
    int64_t samples; /* along each axis of a bin, or 0 for its size rounded up */
    bool half_pixel; /* corners are measured from a pixel's edge. Otherwise from its centre, and a size is at least 1 */
    bool keeps_largest; /* of the weighted pixels that the samples blend, in place of the samples' mean */
} tn_alignment;

/* Pools bilinear samples. */
tn_node *tn_align_regions(tn_ctx *c, tn_node *x, tn_regions regions, tn_alignment how);
/* The largest of the whole pixels that each bin touches, or 0 if there are none. */
tn_node *tn_max_pool_regions(tn_ctx *c, tn_node *x, tn_regions regions);

#endif
