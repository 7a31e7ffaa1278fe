/* A sequence whose length, and whose items' sizes, may only be known at run time. It is held in two tensors, so that it
 * can pass through branches and loops. Appending concatenates to both, which a loop does in place. */
#ifndef TN_OPS_SHAPE_RAGGED_H
#define TN_OPS_SHAPE_RAGGED_H

#include "ops/ops.h"

typedef struct {
    tn_node *data;  /* [elements]: each item, row-major */
    tn_node *table; /* int64 [items, 1 + rank]: where each item starts in the data, and then its sizes */
    tn_exprs shape; /* the size that every item has on each axis, or NULL where they may differ */
    bool is_dense;  /* the items fill the data, in order */
} tn_ragged;

static inline tn_expr *tn_ragged_length(const tn_ragged *r) { return r->table->shape.v[0]; }
/* Whether there are any items, and they have one rank. */
bool tn_can_be_ragged(tn_nodes items);

tn_ragged tn_ragged_empty(tn_ctx *c, tn_dtype dtype, tn_exprs shape);
tn_ragged tn_ragged_of(tn_ctx *c, tn_nodes items);
/* Its items are the slices along the first axis. */
tn_ragged tn_ragged_of_stack(tn_ctx *c, tn_node *stack);
/* Its items are the parts of an axis. `sizes` is a list of integers, which must add up to the axis. */
tn_ragged tn_ragged_split(tn_ctx *c, tn_node *x, int axis, tn_node *sizes);

/* A position has rank 0, counts from the end if it is negative, and is checked. NULL stands for the end. */
tn_node *tn_ragged_at(tn_ctx *c, const tn_ragged *r, tn_node *position);
tn_ragged tn_ragged_insert(tn_ctx *c, const tn_ragged *r, tn_node *item, tn_node *position);
tn_ragged tn_ragged_erase(tn_ctx *c, const tn_ragged *r, tn_node *position);
/* Concatenates the items, or with `adds_axis`, stacks them. There must be at least one. */
tn_node *tn_ragged_join(tn_ctx *c, const tn_ragged *r, int axis, bool adds_axis);

#endif
