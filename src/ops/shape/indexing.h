/* Slicing, padding and gathering, with the conventions that TensorFlow and TensorFlow Lite share. Operands come
 * straight from the model, and are checked here. */
#ifndef TN_OPS_SHAPE_INDEXING_H
#define TN_OPS_SHAPE_INDEXING_H

#include "ops/shape/scatter.h"

/* Slices by a start and a size for each axis. A size of -1 runs to the end. */
tn_node *tn_slice_sized(tn_ctx *c, tn_node *x, tn_node *starts, tn_node *sizes);
/* Returns the sizes of the parts of a split. A size of -1 stands for whatever the others leave of `total`. */
tn_exprs tn_part_sizes(tn_ctx *c, tn_node *sizes, tn_expr *total);

typedef struct {
    tn_exprs before, after;
} tn_margins;

/* Reads padding amounts from a tensor [rank of x, 2]. None may be negative. */
tn_margins tn_margins_of(tn_ctx *c, tn_node *amounts, const tn_node *x);
/* Pads by reflection. The padding may not be wider than one reflection of the input. */
tn_node *tn_mirror_pad(tn_ctx *c, tn_node *x, tn_margins margins, bool repeats_edge);

/* A batched gather: out[n, a, j, b] = data[n, a, indices[n, j], b], where n stands for the batch axes. A negative
 * `batch_axes` counts back from the rank of the indices. */
tn_node *tn_gather_batches(tn_ctx *c, tn_node *data, tn_node *indices, int axis, int batch_axes);
/* Replaces the main diagonal of each matrix. */
tn_node *tn_with_diagonal(tn_ctx *c, tn_node *x, tn_node *diagonal);
/* Returns, for each element, how many of the ascending float32 boundaries are <= it, as int32. NaN gets the last
 * bucket. */
tn_node *tn_bucketize(tn_ctx *c, tn_node *x, const void *boundaries, int64_t count);
/* Returns the largest label plus one, or 0 if there are no labels or all are negative. */
tn_expr *tn_count_segments(tn_ctx *c, tn_node *labels);
/* An unsorted segment reduction, from [labels' axes..., rest...] to [count, rest...]. Slices with the same label are
 * combined, and those with a negative label are dropped. An empty segment is 0 for a sum, 1 for a product, and the
 * type's lowest or highest finite value for a maximum or minimum. */
tn_node *tn_total_segments(tn_ctx *c, tn_node *x, tn_node *labels, tn_expr *count, tn_scatter_mode mode);

/* These two return their operand with a run-time check attached. The first rejects a negative index, since TensorFlow
 * does not count indices from the end. The second rejects an integer divisor of 0. */
tn_node *tn_not_negative(tn_ctx *c, tn_node *indices);
tn_node *tn_checked_divisor(tn_ctx *c, tn_node *divisor);

/* ---- StridedSlice: NumPy's indexing with ranges, integers, new axes and an ellipsis (strided.c) */

/* Entry i of the index is begin[i]:end[i]:strides[i], unless bit i of one of the masks changes its meaning. */
typedef struct {
    tn_node *begin, *end, *strides; /* lists of signed integers, of the same static length */
    uint64_t begin_mask, end_mask;  /* that bound is omitted */
    uint64_t ellipsis_mask;         /* the entry is "..."; if no bit is set, one is implied at the end */
    uint64_t new_axis_mask;         /* the entry adds an axis of size 1 */
    uint64_t shrink_axis_mask;      /* the entry is the integer begin[i], which must be in range; it removes the axis */
} tn_strided_index;

tn_node *tn_strided_slice(tn_ctx *c, tn_node *x, tn_strided_index index);

/* ---- SpaceToBatch and BatchToSpace, on [batch, spatial axes..., any others] (blocks.c) */

/* Each list has an item for each spatial axis. SpaceToBatch pads by `before` and `after`, and BatchToSpace crops by
 * them. */
typedef struct {
    tn_exprs size, before, after;
} tn_blocks;

/* Reads the block sizes [axes] and the margins [axes, 2] from a model's integer operands. */
tn_blocks tn_blocks_of(tn_ctx *c, tn_node *sizes, tn_node *margins);

/* `filler` is the padding value, and has one element. In the new batch axis, the old batch index varies fastest. */
tn_node *tn_space_to_batch(tn_ctx *c, tn_node *x, tn_blocks blocks, tn_node *filler);
tn_node *tn_batch_to_space(tn_ctx *c, tn_node *x, tn_blocks blocks);

#endif
