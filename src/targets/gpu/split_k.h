/* Split-K across thread blocks, for a GEMM that has too few tiles to fill the device.
 *
 * Several blocks compute the same tile, each over its own part of k, and store their accumulators in a workspace. The
 * parts are then added in a fixed order, so the result is the same on every run. On a device that can order memory
 * between blocks, the last block to finish does that. Any other device runs a second kernel.
 *
 * A thread gets back the totals of the accumulators that it handed in, so they may have any layout. */
#ifndef TN_TARGETS_GPU_SPLIT_K_H
#define TN_TARGETS_GPU_SPLIT_K_H

#include "targets/gpu/template.h"

typedef struct {
    tn_grid grid;
    tn_expr *tiles, *tile; /* of the result: how many there are, and this block's */
    /* Of k. With open sizes there are fewer parts the more tiles there are, down to one, which skips the workspace. */
    tn_expr *parts, *part;
    int max_parts;
    int64_t max_blocks;          /* that there can be while k is split */
    tn_expr *first_step, *steps; /* this block's share of the main loop. It is empty only if k is open and short */
} tn_split_k;

/* Emits the epilogue for one thread's totals. It may be called in a second kernel, and more than once, so it must use
 * no variable or shared buffer of the main loop. All the threads of a block reach it together. */
typedef void (*tn_tile_epilogue)(tn_ctx *c, tn_expr *tile, tn_grid grid, tn_exprs totals, const void *state);

/* Assigns to a thread's totals so that they also cover another part's. */
typedef void (*tn_part_merger)(tn_ctx *c, tn_exprs totals, tn_exprs part);
void tn_add_part(tn_ctx *c, tn_exprs totals, tn_exprs part);

/* Returns the number of parts that gives the device about `wanted_blocks`, with at least `min_steps` in each part. */
int tn_count_k_parts(int64_t tiles, int64_t steps, int64_t wanted_blocks, int64_t min_steps);

/* Begins a kernel and sets its grid. `steps` is the length of a tile's whole main loop. `parts` is for the typical
 * sizes, and 1 gives an ordinary kernel. */
tn_split_k tn_begin_split_k(tn_ctx *c, tn_expr *tiles, tn_expr *steps, int parts, int threads);
/* Ends the kernel, and returns it along with any second one. The sums are mutable scalars of one type.
 * Splitting takes one of the kernel's buffers, and 16 bytes of its shared memory. */
tn_functions tn_end_split_k(tn_ctx *c, const tn_split_k *split, tn_exprs sums, tn_part_merger merge,
                            tn_tile_epilogue epilogue, const void *state);

#endif
