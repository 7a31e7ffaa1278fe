/* A sequence of tensors whose length, and whose items' sizes, may only be known at run time. It is stored as two
 * ordinary tensors, so that it can pass through branches and loops. Appending concatenates to both, which a loop does
 * in place. */
#ifndef TN_OPS_SHAPE_RAGGED_H
#define TN_OPS_SHAPE_RAGGED_H

#include "ops/ops.h"

typedef struct {
    tn_node *data;  /* [elements]: the items, each flattened in row-major order */
    tn_node *table; /* int64 [items, 1 + rank]: where each item starts in the data, and then its sizes */
    tn_exprs shape; /* for each axis, the size that all items share, or NULL if they may differ */
    bool is_dense;  /* the items are contiguous in `data`, and in order */
} tn_ragged;

static inline tn_expr *tn_ragged_length(const tn_ragged *r) { return r->table->shape.v[0]; }
/* Whether there is at least one item, and all have the same rank. */
bool tn_can_be_ragged(tn_nodes items);

tn_ragged tn_ragged_empty(tn_ctx *c, tn_dtype dtype, tn_exprs shape);
tn_ragged tn_ragged_of(tn_ctx *c, tn_nodes items);
/* Makes a sequence of the slices along the first axis. */
tn_ragged tn_ragged_of_stack(tn_ctx *c, tn_node *stack);
/* Makes a sequence by splitting an axis. `sizes` is a list of integers, which must add up to the size of the axis. */
tn_ragged tn_ragged_split(tn_ctx *c, tn_node *x, int axis, tn_node *sizes);

/* A position is a scalar, which counts from the end if it is negative, and is bounds-checked. NULL stands for the
 * end. */
tn_node *tn_ragged_at(tn_ctx *c, const tn_ragged *r, tn_node *position);
tn_ragged tn_ragged_insert(tn_ctx *c, const tn_ragged *r, tn_node *item, tn_node *position);
tn_ragged tn_ragged_erase(tn_ctx *c, const tn_ragged *r, tn_node *position);
/* Concatenates the items, or with `adds_axis`, stacks them. There must be at least one. */
tn_node *tn_ragged_join(tn_ctx *c, const tn_ragged *r, int axis, bool adds_axis);

#endif
