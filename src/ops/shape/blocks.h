/* Moving the positions within blocks into the batch, and back. Tensors are [batch, spatial axes..., any others]. */
#ifndef TN_OPS_SHAPE_BLOCKS_H
#define TN_OPS_SHAPE_BLOCKS_H

#include "ops/ops.h"

/* Each list has an item for each spatial axis. The margins are padding on the way to the batch, and cropped on return.
 */
typedef struct {
    tn_exprs size, before, after;
} tn_blocks;

/* From a model's operands: integers of the shapes [axes] and [axes, 2]. */
tn_blocks tn_blocks_of(tn_ctx *c, tn_node *sizes, tn_node *margins);

/* The filler has one element. The old batch is the inner part of the new. */
tn_node *tn_space_to_batch(tn_ctx *c, tn_node *x, tn_blocks blocks, tn_node *filler);
tn_node *tn_batch_to_space(tn_ctx *c, tn_node *x, tn_blocks blocks);

#endif
