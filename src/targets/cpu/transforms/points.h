/* What Winograd's and Strassen's methods share. Both turn each patch of a few rows into values at some points, take a
 * matrix product at each point with weights that were transformed at load time, and combine each patch's products.
 * The values and the products stay in scratch, for a box of patches and a block of columns at a time. */
#ifndef TN_TARGETS_CPU_TRANSFORMS_POINTS_H
#define TN_TARGETS_CPU_TRANSFORMS_POINTS_H

#include "targets/cpu/gemm/microkernel.h"

typedef struct {
    tn_dtype dtype; /* float32, or int32 for pairs of int16 */
    int64_t count, depth, blocks, block;

    /* tn_prepare_points sets these. */
    tn_cpu_gemm product;
    tn_buffer *values, *products;
} tn_points;

/* For one box, and all the blocks. INFINITY if a block is too wide for the cache. */
double tn_points_cycles(const tn_machine *machine, const tn_points *p, tn_box box);
/* For the whole kernel, given what one box takes to transform and what the rest of it takes. */
double tn_boxes_cycles(const tn_machine *machine, const tn_points *p, tn_box box, double input_transform, double rest);

/* That of the transformed weights: [block, point, k, column]. */
tn_exprs tn_points_weight_shape(tn_ctx *c, const tn_points *p);
/* `weights` has that shape, and is a formula over the stored ones. */
void tn_prepare_points(tn_ctx *c, const tn_machine *machine, tn_points *p, int64_t max_patches, tn_source weights);
/* The places in scratch. */
tn_expr *tn_point_value(tn_ctx *c, const tn_points *p, tn_expr *point, tn_expr *patch, tn_expr *k);
tn_expr *tn_point_product(tn_ctx *c, const tn_points *p, tn_expr *point, tn_expr *patch, tn_expr *column);
void tn_emit_points(tn_ctx *c, const tn_points *p, tn_expr *block, tn_expr *patches);

/* A pair of int16 is transformed as the one number low + high * 2^16, which sums and multiples keep true. These take
 * pairs to such numbers and back, and leave floats as they are. */
tn_expr *tn_as_number(tn_ctx *c, tn_expr *operand);
tn_expr *tn_as_operand(tn_ctx *c, tn_expr *number);

#endif
