/* Undoes what PyTorch's decompositions do to a matmul. They flatten its batch axes, for `mm` or `bmm`, and restore them
 * afterwards. Those reshapes keep the matmul from its epilogue, and attention from being recognised. */
#ifndef TN_PASSES_BATCHES_H
#define TN_PASSES_BATCHES_H

#include "passes/rewrite.h"

/* If a reshape only restores the batch axes of a matmul, returns a matmul that has them. Otherwise returns it as is. */
tn_node *tn_restore_batch_axes(tn_ctx *c, const tn_uses *uses, tn_node *reshape);

#endif
