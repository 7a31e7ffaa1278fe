/* The tiling of a GEMM without matrix instructions: the tile that a thread block computes, its division among threads,
 * and the division of k.
 *
 * A small GEMM has too few tiles to fill the device. So a block may split each step of k into slices, each with its own
 * threads (CUTLASS's sliced-K), and k may be split among blocks too. */
#ifndef TN_TARGETS_GPU_SIMT_TILE_H
#define TN_TARGETS_GPU_SIMT_TILE_H

#include "targets/gpu/simt/gemm.h"

typedef struct {
    int subtile[TN_SIDES]; /* the accumulators of one thread */
    int threads[TN_SIDES]; /* of one slice */
    int slices, parts;     /* of k: within a block, and among blocks */
    int depth;             /* the elements of k in one step of the main loop */
    int stages;            /* the steps that shared memory holds, or 0 if threads read global memory directly */
} tn_simt_tile;

static inline int tn_tile_size(tn_simt_tile t, int side) { return t.subtile[side] * t.threads[side]; }
static inline int tn_tile_threads(tn_simt_tile t) { return t.threads[TN_ROWS] * t.threads[TN_COLUMNS] * t.slices; }
static inline int tn_tile_sums(tn_simt_tile t) { return t.subtile[TN_ROWS] * t.subtile[TN_COLUMNS]; }
/* These count elements of shared memory: in one stage, and in all. The slices' sums reuse the stages' memory. */
static inline int tn_stage_size(tn_simt_tile t) {
    return t.depth * (tn_tile_size(t, TN_ROWS) + tn_tile_size(t, TN_COLUMNS));
}
int64_t tn_shared_size(tn_simt_tile t);
/* Returns the length of the runs in which threads copy an operand's tile to shared memory. */
int tn_copied_run(const tn_simt_gemm *gemm, tn_simt_tile t, int side);
/* Without shared memory, returns the elements of k that a thread loads at once. It divides the tile's depth. */
int tn_direct_run(tn_ctx *c, const tn_simt_gemm *gemm);

/* Offers the best few tiles as candidates, and returns the one to build, or NULL if none fits the device. */
const tn_simt_tile *tn_choose_simt_tile(tn_ctx *c, const tn_gpu_limits *gpu, const tn_simt_gemm *gemm, bool may_split);

#endif
