/* Flattens a matmul or a convolution into a batch of matrix products. For a convolution this is an implicit GEMM: the
 * im2col matrix is never stored. */
#ifndef TN_TARGETS_GPU_OPERANDS_H
#define TN_TARGETS_GPU_OPERANDS_H

#include "lower/gemm.h"

enum { TN_ROWS, TN_COLUMNS, TN_SIDES };

/* Axes that are flattened into one dimension of the GEMM, with the last innermost. Those of size 1 are left out. */
typedef struct {
    tn_exprs vars, extents;
} tn_axis_group;

typedef struct {
    tn_axis_group batch, side[TN_SIDES], depth;
    tn_exprs position; /* in the result. Substitute it for the GEMM's `at`, to have a formula in terms of these axes */
} tn_matrices;

/* Sorts the GEMM's axes into batch, rows, columns and k. The groups of a convolution become a batch axis. */
tn_matrices tn_sort_gemm_axes(tn_ctx *c, const tn_gemm *gemm);
static inline tn_expr *tn_count_of(tn_ctx *c, tn_axis_group axes) { return tn_element_count(c, axes.extents); }

#endif
