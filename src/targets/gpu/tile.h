/* The tiling of a GEMM on a GPU: the tile that a thread block computes, its division among threads or warps, and the
 * accumulators that each thread keeps.
 *
 * Both operands are staged in shared memory, `depth` steps of k at a time, as [k][row] and [k][column]. A small GEMM
 * has too few tiles to fill the device, so a block may also split those steps into slices, each with its own threads
 * (CUTLASS's sliced-K). */
#ifndef TN_TARGETS_GPU_TILE_H
#define TN_TARGETS_GPU_TILE_H

#include "targets/gpu/template.h"

enum { TN_ROWS, TN_COLUMNS, TN_SIDES };
/* The tensor core instruction is m16n8k8 on float16. Its depth is counted here in 32-bit elements of two float16. */
enum { TN_WARP = 32, TN_MMA_ROWS = 16, TN_MMA_COLUMNS = 8, TN_MMA_DEPTH = 4 };

typedef struct {
    int size[TN_SIDES];    /* the thread block's tile */
    int subtile[TN_SIDES]; /* one thread's tile, or one warp's with tensor cores */
    int depth, slices;
    bool uses_tensor_cores; /* if so, an element is two float16, and k counts such elements */
} tn_gpu_tile;

typedef struct {
    int64_t size[TN_SIDES], depth, batches;
    int element_bytes;
    bool uses_tensor_cores;
} tn_gemm_sizes;

/* Returns the tile with the lowest estimated cost. Its depth is 0 if none fits the device. */
tn_gpu_tile tn_choose_gpu_tile(const tn_gpu_limits *gpu, tn_gemm_sizes gemm);
/* Returns the stride of k in shared memory. It is padded to avoid bank conflicts. */
static inline int64_t tn_tile_stride(tn_gpu_tile tile, int side) {
    return tile.size[side] + (tile.uses_tensor_cores ? 8 : 4);
}

/* ---- accumulators.c: the accumulators that one thread keeps for its part of a tile, and the multiply-adds on them. */

typedef struct {
    tn_gpu_tile tile;
    tn_expr *slice, *lane;       /* this thread's slice of k, and its lane in the warp if tensor cores are used */
    tn_expr *first[TN_SIDES];    /* where its subtile starts in the block's tile */
    tn_exprs sums, at[TN_SIDES]; /* the accumulators, and the position of each in the block's tile */
} tn_gpu_accumulators;

tn_gpu_accumulators tn_begin_accumulators(tn_ctx *c, tn_gpu_tile tile, tn_expr *thread, tn_dtype dtype);
/* Emits the multiply-adds over the operand tiles that are in shared memory. */
void tn_accumulate_tile(tn_ctx *c, const tn_gpu_accumulators *t, tn_buffer *const operands[TN_SIDES],
                        tn_opcode multiply);

#endif
