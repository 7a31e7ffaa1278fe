/* Cutting, padding and picking as TensorFlow and TensorFlow Lite both spell them. Operands are a model's own. */
#ifndef TN_OPS_SHAPE_INDEXING_H
#define TN_OPS_SHAPE_INDEXING_H

#include "ops/shape/scatter.h"

/* A start and a size for each axis. A size of -1 runs to the end. */
tn_node *tn_slice_sized(tn_ctx *c, tn_node *x, tn_node *starts, tn_node *sizes);
/* The sizes of the parts that an axis splits into. One of -1 takes what the others leave. */
tn_exprs tn_part_sizes(tn_ctx *c, tn_node *sizes, tn_expr *total);

typedef struct {
    tn_exprs before, after;
} tn_margins;

/* From [x's axes, 2]. None is negative. */
tn_margins tn_margins_of(tn_ctx *c, tn_node *amounts, const tn_node *x);
/* A margin must not need more than one mirror image. */
tn_node *tn_mirror_pad(tn_ctx *c, tn_node *x, tn_margins margins, bool repeats_edge);

/* out[n, a, j, b] = data[n, a, picks[n, j], b], where n is the batch axes. A negative number of those is counted back
 * from the picks' rank. */
tn_node *tn_gather_batches(tn_ctx *c, tn_node *data, tn_node *picks, int axis, int batch_axes);
/* Replaces the main diagonal of each matrix. */
tn_node *tn_with_diagonal(tn_ctx *c, tn_node *x, tn_node *diagonal);
/* How many of the ascending float32 boundaries are not above each element, as int32. A NaN is in the last bucket. */
tn_node *tn_bucketize(tn_ctx *c, tn_node *x, const void *boundaries, int64_t count);
/* One more than the largest of some labels, or 0 if none is valid. */
tn_expr *tn_count_segments(tn_ctx *c, tn_node *labels);
/* From [labels' axes..., rest...] to [count, rest...]: combines what has each label, and drops what has a negative one.
 * A segment with nothing in it is 0, 1 for a product, or the far end of the type's finite range. */
tn_node *tn_total_segments(tn_ctx *c, tn_node *x, tn_node *labels, tn_expr *count, tn_scatter_mode mode);

/* These two give their operand back, with a check on it. An index does not count from the end, so reading a negative
 * one is an error. So is reading an integer divisor of 0. */
tn_node *tn_not_negative(tn_ctx *c, tn_node *indices);
tn_node *tn_checked_divisor(tn_ctx *c, tn_node *divisor);

/* ---- StridedSlice: NumPy's indexing with ranges, integers, new axes and an ellipsis (strided.c) */

/* Entry i of the index is begin[i]:end[i]:strides[i], unless bit i of a mask says otherwise. */
typedef struct {
    tn_node *begin, *end, *strides; /* lists of signed integers, all of one fixed length */
    uint64_t begin_mask, end_mask;  /* that bound is left out */
    uint64_t ellipsis_mask;         /* it stands for the axes that no other entry does. Without one, they come last */
    uint64_t new_axis_mask;         /* it adds an axis of size 1 */
    uint64_t shrink_axis_mask;      /* it is just begin[i], which must be in range, and removes the axis */
} tn_strided_index;

tn_node *tn_strided_slice(tn_ctx *c, tn_node *x, tn_strided_index index);

/* ---- SpaceToBatch and BatchToSpace, on [batch, spatial axes..., any others] (blocks.c) */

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
