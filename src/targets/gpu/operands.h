/* A matmul or a convolution as a batch of plain matrix products, whose operands are formulas. */
#ifndef TN_TARGETS_GPU_OPERANDS_H
#define TN_TARGETS_GPU_OPERANDS_H

#include "lower/gemm.h"
#include "targets/gpu/tile.h"

/* Some axes that are run through as one, the last innermost. */
typedef struct {
    tn_exprs vars, extents;
} tn_axis_run;

typedef struct {
    tn_axis_run batch, side[TN_SIDES], depth;
    tn_expr *operand[TN_SIDES];
    tn_exprs position; /* in the result */
    tn_gemm_types
        types; /* the operands are float16 if that is the compute type; otherwise they have the accumulator's */
} tn_matrices;

/* Constant weights are laid out anew, with their columns innermost. */
tn_matrices tn_as_matrices(tn_ctx *c, const tn_stage *stage, bool prefers_float16);

#endif
