/* A warp's part of a block's tile: which sums each lane holds, the multiply-adds on them, and their epilogue. */
#ifndef TN_TARGETS_GPU_MMA_WARP_H
#define TN_TARGETS_GPU_MMA_WARP_H

#include "targets/gpu/mma/tiles.h"

/* Where a thread is in the result. */
typedef struct {
    const tn_mma_gemm *gemm;
    const tn_mma_plan *plan;
    tn_exprs batch;
    tn_expr *block_first[TN_SIDES], *warp_first[TN_SIDES]; /* The second is within the block's tile. */
    tn_expr *lane;
} tn_mma_warp;

/* Lists the numbers of tiles along the batch's axes and the two sides, in the order in which blocks take them. */
tn_exprs tn_count_mma_tiles(tn_ctx *c, const tn_mma_gemm *g, const tn_mma_plan *plan);
tn_mma_warp tn_locate_warp(tn_ctx *c, const tn_mma_gemm *g, const tn_mma_plan *plan, tn_expr *tile, tn_expr *thread);
/* Returns the row or the column of the result that an item of the block's tile in shared memory stands for. */
tn_expr *tn_result_item(tn_ctx *c, const tn_mma_warp *w, int side, tn_expr *within);

/* What a lane holds of one slice of each matrix. */
typedef struct {
    tn_exprs words[TN_MMA_MATRICES];
} tn_mma_fragments;

tn_mma_fragments tn_load_slice(tn_ctx *c, const tn_gpu_limits *gpu, const tn_mma_warp *w, const tn_mma_copier *copiers,
                               tn_expr *step, int slice);
/* The sums are listed by the instructions' rows, then by their columns, and then as each takes them. */
tn_exprs tn_begin_mma_sums(tn_ctx *c, const tn_mma_warp *w);
void tn_multiply_slice(tn_ctx *c, const tn_mma_warp *w, tn_exprs sums, tn_mma_fragments fragments);
void tn_put_mma_sums(tn_ctx *c, const tn_mma_warp *w, tn_exprs sums);

#endif
