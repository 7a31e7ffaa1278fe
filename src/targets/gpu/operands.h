/* Flattens a matmul or a convolution into a batched GEMM whose operands are formulas. For a convolution this is an
 * implicit GEMM: the im2col matrix is never stored. */
#ifndef TN_TARGETS_GPU_OPERANDS_H
#define TN_TARGETS_GPU_OPERANDS_H

#include "lower/gemm.h"
#include "targets/gpu/tile.h"

/* Axes that are flattened into one dimension of the GEMM, with the last innermost. */
typedef struct {
    tn_exprs vars, extents;
} tn_axis_group;

typedef struct {
    tn_axis_group batch, side[TN_SIDES], depth;
    tn_expr *operand[TN_SIDES];
    tn_exprs position; /* in the result */
    /* The operands have the compute type if that is float16, and otherwise the accumulator's type. */
    tn_gemm_types types;
} tn_matrices;

/* Constant weights are repacked with their columns innermost. */
tn_matrices tn_as_matrices(tn_ctx *c, const tn_stage *stage, bool prefers_float16);

#endif
