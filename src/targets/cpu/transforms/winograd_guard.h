/* A run-time check that keeps the error of each float output of Winograd's method in proportion to the magnitudes in
 * that output's own window.
 *
 * The transforms mix all the inputs of a patch, so every output picks up rounding errors, infinities and NaNs from
 * inputs outside its window. The guard therefore measures the energy of the inputs: the sum of their squares, with each
 * channel scaled by the norm of its weights. If a patch's energy is not finite, or is far above that of one of its
 * windows, the patch is computed by direct convolution. The decision depends on nothing outside the patch, so batch
 * items cannot affect each other. */
#ifndef TN_TARGETS_CPU_TRANSFORMS_WINOGRAD_GUARD_H
#define TN_TARGETS_CPU_TRANSFORMS_WINOGRAD_GUARD_H

#include "targets/cpu/transforms/winograd.h"

/* Returns whether a float convolution may use Winograd's method at all. */
bool tn_can_guard(tn_ctx *c, const tn_stage *stage);

typedef struct tn_winograd_guard tn_winograd_guard;

/* Allocates the scratch for tiles of at most `max_patches`, in the form that tn_count_patches returns. */
tn_winograd_guard *tn_prepare_guard(tn_ctx *c, const tn_machine *machine, const tn_stage *stage, const tn_winograd *w,
                                    tn_exprs max_patches);
/* Emits the check of every patch in a region. `is_staged` says that the input already contains its padding. */
void tn_test_patches(tn_ctx *c, const tn_winograd_guard *g, const tn_stage *stage, tn_region region, bool is_staged);
/* Returns whether the patch at this position in its tile passed the check. */
tn_expr *tn_is_safe_patch(tn_ctx *c, const tn_winograd_guard *g, tn_exprs position);

/* winograd_direct.c: the fallback for the patches that fail the check. */

typedef struct tn_direct_patch tn_direct_patch;

tn_direct_patch *tn_prepare_direct_patch(tn_ctx *c, const tn_machine *machine, const tn_winograd *w,
                                         const tn_points *points, tn_source weights);
/* `patch` is the part of one patch that lies inside the result, for one block of columns. */
void tn_emit_direct_patch(tn_ctx *c, const tn_direct_patch *p, const tn_stage *stage, tn_region patch);

#endif
