#include "targets/gpu/tile.h"

#include <math.h>

static int64_t tile_bytes(tn_gpu_tile t, int element_bytes) {
    int64_t partial = t.slices > 1 ? (int64_t)t.slices * t.size[TN_ROWS] * t.size[TN_COLUMNS] : 0;
    return element_bytes * (t.depth * (tn_tile_stride(t, TN_ROWS) + tn_tile_stride(t, TN_COLUMNS)) + partial);
}

/* Estimates the kernel's cycles. A step of k stalls on global memory unless the compute unit has other resident blocks
 * to run meanwhile. */
static double estimate(const tn_gpu_limits *gpu, tn_gemm_sizes p, tn_gpu_tile t) {
    const double lanes = 128, latency = 500, per_load = 10, per_shared_load = 2;
    enum { RESIDENT = 4 };
    double rows = t.size[TN_ROWS], columns = t.size[TN_COLUMNS];
    double each = 1 + per_shared_load * (1.0 / t.subtile[TN_ROWS] + 1.0 / t.subtile[TN_COLUMNS]);
    double work =
        t.depth * (rows * columns * each / (t.uses_tensor_cores ? 4 : 1) + (rows + columns) * per_load) / lanes;
    double groups =
        (double)p.batches * ceil((double)p.size[TN_ROWS] / rows) * ceil((double)p.size[TN_COLUMNS] / columns);
    double step = fmax(ceil(groups / gpu->units) * work, ceil(groups / gpu->units / RESIDENT) * (latency + work / 2));
    return step * (ceil((double)p.depth / t.depth) + 1 + (t.slices > 1));
}

static bool fits(const tn_gpu_limits *gpu, tn_gemm_sizes p, tn_gpu_tile t) {
    enum { MAX_SLICES = 8, MAX_LOADS = 16 /* per thread, each held in a register */ };
    int rows = t.size[TN_ROWS], columns = t.size[TN_COLUMNS], loads = t.depth * (rows + columns) / gpu->group_size;
    return rows >= t.subtile[TN_ROWS] && columns >= t.subtile[TN_COLUMNS] && t.slices >= 1 && t.slices <= MAX_SLICES &&
           t.depth >= t.slices * TN_MMA_DEPTH && t.depth * tn_imin(rows, columns) >= gpu->group_size &&
           loads * p.element_bytes <= MAX_LOADS * 4 && tile_bytes(t, p.element_bytes) <= gpu->shared_bytes;
}

tn_gpu_tile tn_choose_gpu_tile(const tn_gpu_limits *gpu, tn_gemm_sizes gemm) {
    static const int subtiles[2][3][TN_SIDES] = {{{2, 2}, {4, 4}, {8, 4}}, {{16, 16}, {32, 16}, {32, 32}}};
    enum { SMALLEST = 8, LARGEST = 128, MAX_DEPTH = 64 };
    int workers = gpu->group_size / (gemm.uses_tensor_cores ? TN_WARP : 1);
    tn_gpu_tile best = {0};
    double min_cycles = INFINITY;
    for (int i = 0; i < TN_COUNT(subtiles[0]); i++)
        for (int rows = SMALLEST; rows <= LARGEST; rows *= 2)
            for (int columns = SMALLEST; columns <= LARGEST; columns *= 2)
                for (int depth = SMALLEST; depth <= MAX_DEPTH; depth *= 2) {
                    const int *subtile = subtiles[gemm.uses_tensor_cores][i];
                    int slices = workers * subtile[TN_ROWS] * subtile[TN_COLUMNS] / (rows * columns);
                    tn_gpu_tile t = {{rows, columns}, {subtile[0], subtile[1]}, depth, slices, gemm.uses_tensor_cores};
                    double cycles = fits(gpu, gemm, t) ? estimate(gpu, gemm, t) : INFINITY;
                    if (cycles < min_cycles) min_cycles = cycles, best = t;
                }
    return best;
}
