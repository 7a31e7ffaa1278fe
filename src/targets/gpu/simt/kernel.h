/* The parts of a GEMM's kernel without matrix instructions. */
#ifndef TN_TARGETS_GPU_SIMT_KERNEL_H
#define TN_TARGETS_GPU_SIMT_KERNEL_H

#include "ir/loop/blocked_sums.h"
#include "targets/gpu/simt/tile.h"
#include "targets/gpu/split_k.h"

/* Where a thread is. */
typedef struct {
    tn_exprs batch;
    tn_expr *tile[TN_SIDES];   /* which of the result's tiles its block has */
    tn_expr *thread[TN_SIDES]; /* its number along each side of the tile */
    tn_expr *slice;
} tn_simt_place;

typedef struct {
    tn_exprs sums; /* row by row */
    tn_blocked_sums blocks;
    /* With float16 arithmetic, each sum has a word of two float16 that takes its next few terms. */
    tn_exprs halves;
    tn_expr *half_terms;
} tn_simt_accumulators;

typedef struct {
    const tn_gpu_limits *gpu;
    const tn_stage *stage;
    tn_simt_gemm gemm;
    tn_simt_tile tile;
    tn_split_k split;
    tn_simt_place place;
    tn_simt_accumulators accumulators;
    tn_buffer *shared;
} tn_simt_kernel;

/* ---- accumulators.c */

/* A thread's items along a side come in groups of this many adjacent ones. Adjacent threads have adjacent groups. */
int tn_item_group(const tn_simt_kernel *k, int side);
/* Returns which of the tile's groups is a thread's nth. */
tn_expr *tn_own_group(tn_ctx *c, const tn_simt_kernel *k, const tn_simt_place *place, int side, tn_expr *nth);

void tn_begin_accumulators(tn_ctx *c, tn_simt_kernel *k);
/* Loads the elements and emits their multiply-adds. Each side's list has, item by item, a few elements along k. */
void tn_multiply_elements(tn_ctx *c, const tn_simt_kernel *k, const tn_exprs elements[TN_SIDES]);
/* Call this at the end of each step of the main loop. */
void tn_end_step(tn_ctx *c, const tn_simt_kernel *k);
/* Returns the thread's totals. Slices add theirs up, and each keeps a share of the subtile's rows. */
tn_exprs tn_end_accumulators(tn_ctx *c, const tn_simt_kernel *k);

/* ---- The main loops */

/* staged.c: through shared memory, which is free again when it ends. */
void tn_emit_staged_loop(tn_ctx *c, const tn_simt_kernel *k);
/* direct.c: from global memory straight into registers, with no barrier. */
void tn_emit_direct_loop(tn_ctx *c, const tn_simt_kernel *k);

#endif
