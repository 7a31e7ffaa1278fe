/* Keeps each float output of Winograd's method within rounding of its own window's magnitudes.
 *
 * The transforms mix all the inputs of a patch, so each of its outputs takes on rounding errors from all of them, and
 * any infinity or NaN. The guard measures the energy of the inputs: the sum of their squares, with each channel scaled
 * by the size of its weights. Where a patch's energy is not finite, or is far above that of one of its windows, the
 * patch is computed directly. Whether it is depends on nothing outside the patch, so batch items stay apart. */
#ifndef TN_TARGETS_CPU_TRANSFORMS_WINOGRAD_GUARD_H
#define TN_TARGETS_CPU_TRANSFORMS_WINOGRAD_GUARD_H

#include "targets/cpu/transforms/winograd.h"

/* Whether a float convolution may use the method at all. */
bool tn_can_guard(tn_ctx *c, const tn_stage *stage);

typedef struct tn_winograd_guard tn_winograd_guard;

/* For boxes of at most so many patches, as tn_count_patches gives them. */
tn_winograd_guard *tn_prepare_guard(tn_ctx *c, const tn_machine *machine, const tn_stage *stage, const tn_winograd *w,
                                    tn_exprs max_patches);
/* Emits the test of a region's patches. A staged input has its padding in place. */
void tn_test_patches(tn_ctx *c, const tn_winograd_guard *g, const tn_stage *stage, tn_region region, bool is_staged);
/* The verdict on the patch at a position in its box. */
tn_expr *tn_is_safe_patch(tn_ctx *c, const tn_winograd_guard *g, tn_exprs position);

/* winograd_direct.c */

typedef struct tn_direct_patch tn_direct_patch;

tn_direct_patch *tn_prepare_direct_patch(tn_ctx *c, const tn_machine *machine, const tn_winograd *w,
                                         const tn_points *points, tn_source weights);
/* The region is the part of one patch that is inside the result, with one block of columns. */
void tn_emit_direct_patch(tn_ctx *c, const tn_direct_patch *p, const tn_stage *stage, tn_region patch);

#endif
