/* The sums that one thread keeps of a product's tile, in registers or with tensor cores. */
#ifndef TN_TARGETS_GPU_SUMS_H
#define TN_TARGETS_GPU_SUMS_H

#include "targets/gpu/tile.h"

typedef struct {
    tn_gpu_tile tile;
    tn_expr *slice, *lane;
    tn_expr *first[TN_SIDES]; /* of its part */
    tn_exprs sums, at[TN_SIDES];
} tn_tile_sums;

tn_tile_sums tn_begin_sums(tn_ctx *c, tn_gpu_tile tile, tn_expr *thread, tn_dtype dtype);
/* Adds the products of what is in shared memory. */
void tn_add_to_sums(tn_ctx *c, const tn_tile_sums *t, tn_buffer *const operands[TN_SIDES], tn_opcode multiply);

#endif
