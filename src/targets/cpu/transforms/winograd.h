/* Convolution with fewer multiplications, by Toom and Cook's method along each spatial axis.
 *
 * A patch is a few pixels of the result, and its points are a grid, transformed from the input that they read.
 * A stride of s splits an axis into s phases, each with every s-th input and tap. The phases count as more channels. */
#ifndef TN_TARGETS_CPU_TRANSFORMS_WINOGRAD_H
#define TN_TARGETS_CPU_TRANSFORMS_WINOGRAD_H

#include "targets/cpu/transforms/points.h"
#include "targets/cpu/transforms/toom.h"

enum { TN_MAX_WINOGRAD_AXES = 3 };

typedef struct {
    const tn_node *conv;
    int axes;
    tn_toom along[TN_MAX_WINOGRAD_AXES];
    int64_t points, pixels; /* of a patch */
    int64_t depth;          /* phases times channels, in that order */
    int64_t scale;          /* of all the axes together */
} tn_winograd;

/* For patches of this height and width. An axis with one tap in each phase is left as it is. */
tn_winograd tn_make_winograd(const tn_node *conv, int64_t height, int64_t width);
/* How many patches cover a region of these sizes: along the batch, and then each spatial axis. */
tn_exprs tn_count_patches(tn_ctx *c, const tn_winograd *w, tn_exprs counts);
/* The last axis's phases follow each other in memory, so they and the channels are read as one run of this length. */
int64_t tn_winograd_run(const tn_winograd *w);
/* Opens a loop over the phases of each other axis. */
tn_exprs tn_for_phases(tn_ctx *c, const tn_winograd *w);
/* The pixel of the input where the run starts, for a position in the result and those phases. It may be padding. */
tn_exprs tn_phase_position(tn_ctx *c, const tn_winograd *w, tn_exprs output, tn_exprs phases);

tn_tiling tn_tile_winograd(tn_ctx *c, const tn_machine *machine, const tn_stage *stage);
tn_points tn_winograd_points(const tn_winograd *w, int64_t block);
/* As [block of columns, taps..., channel, column in the block], in the model's own encoding. */
tn_source tn_store_winograd_weights(tn_ctx *c, const tn_stage *stage, const tn_points *points);
/* A formula over those, for tn_prepare_points. */
tn_source tn_transform_winograd_weights(tn_ctx *c, const tn_winograd *w, const tn_points *points, tn_source stored);

#endif
