/* The tile of a product that one group computes, and how its threads divide it.
 *
 * Both operands pass through shared memory, `depth` steps of k at a time, as [k][row] and [k][column]. A small product
 * has too few tiles to fill a device, so a group may also split k into slices, each with threads of its own. */
#ifndef TN_TARGETS_GPU_TILE_H
#define TN_TARGETS_GPU_TILE_H

#include "targets/gpu/template.h"

enum { TN_ROWS, TN_COLUMNS, TN_SIDES };
/* A warp's tensor core multiplies 16 rows by 8 columns over 4 pairs of k. */
enum { TN_WARP = 32, TN_MMA_ROWS = 16, TN_MMA_COLUMNS = 8, TN_MMA_DEPTH = 4 };

typedef struct {
    int size[TN_SIDES]; /* the group's */
    int part[TN_SIDES]; /* a thread's, or with tensor cores a warp's */
    int depth, slices;
    bool uses_tensor_cores; /* then an element is two float16, and k counts those */
} tn_gpu_tile;

typedef struct {
    int64_t size[TN_SIDES], depth, batches;
    int element_bytes;
    bool uses_tensor_cores;
} tn_gemm_sizes;

/* Its depth is 0 if none fits. */
tn_gpu_tile tn_choose_gpu_tile(const tn_gpu_limits *gpu, tn_gemm_sizes product);
/* From one k to the next in shared memory. The padding spreads a column over the memory's banks. */
static inline int64_t tn_tile_stride(tn_gpu_tile tile, int side) {
    return tile.size[side] + (tile.uses_tensor_cores ? 8 : 4);
}

#endif
